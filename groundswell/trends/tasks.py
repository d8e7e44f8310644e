"""The two prediction tasks: their candidates, outcomes and simple rules."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from groundswell.trends.features import Features, compute_entry_features, compute_top_ten_features
from groundswell.trends.panel import ChartPanel
from groundswell.trends.snapshot import Snapshot


@dataclass(frozen=True)
class Task:
    name: str
    horizon_weeks: int
    min_place_count: int
    compute_features: Callable[[Snapshot], Features]
    get_event_weeks: Callable[[ChartPanel], np.ndarray]  # Song x place: the week of the predicted event.
    compute_rule_scores: Callable[[Features], np.ndarray]  # On a log scale; higher is likelier.
    compute_sampling_weights: Callable[[Features], np.ndarray]  # How often to sample a negative, up to a factor.
    rule_description: str
    lookback_weeks: int  # A place is judged if it has charts from this long before a week to the horizon,
    max_missing_weeks: int  # apart from this many.

    def find_judged_places(self, panel: ChartPanel, week: int) -> np.ndarray:
        """By place: whether the outcomes of the predictions for `week` are known."""
        if week + self.horizon_weeks >= panel.week_count:
            return np.zeros(len(panel.places), bool)
        has_chart = panel.has_chart[max(week - self.lookback_weeks, 0) : week + self.horizon_weeks + 1]
        return (~has_chart).sum(axis=0) <= self.max_missing_weeks

    def get_outcomes(self, panel: ChartPanel, week: int, songs: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Whether each song had its event in its place by the end of the horizon."""
        return self.get_event_weeks(panel)[songs, places] <= week + self.horizon_weeks


def _score_by_affinity(features: Features) -> np.ndarray:
    """The log of the song's strength in the other places, each weighted by its similarity to the candidate place."""
    return features.get_column("affinity")


def _score_by_projected_rank(features: Features) -> np.ndarray:
    """Minus the log of the rank, moved once more by last week's ratio."""
    return features.get_column("rank_change") - features.get_column("log_rank")


ENTRY = Task(
    name="entry",
    horizon_weeks=4,
    min_place_count=2,
    compute_features=compute_entry_features,
    get_event_weeks=attrgetter("first_weeks"),
    compute_rule_scores=_score_by_affinity,
    compute_sampling_weights=lambda features: np.exp(0.4 * features.get_column("affinity")),
    rule_description="the song's strength in similar places",
    lookback_weeks=4,
    max_missing_weeks=0,
)
TOP_TEN = Task(
    name="top_ten",
    horizon_weeks=12,
    min_place_count=1,
    compute_features=compute_top_ten_features,
    get_event_weeks=attrgetter("first_top_ten_weeks"),
    compute_rule_scores=_score_by_projected_rank,
    compute_sampling_weights=lambda features: np.exp(-features.get_column("log_rank")),
    rule_description="the rank, moved once more by last week's ratio",
    lookback_weeks=0,
    max_missing_weeks=2,
)
TASKS = {task.name: task for task in (ENTRY, TOP_TEN)}
