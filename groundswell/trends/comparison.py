"""Compares predictors on the same rolling backtest: ours, the simple rules, and a researcher's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from groundswell.errors import InsufficientDataError, UserError
from groundswell.trends.backtest import ExtraFeature, RollingPredictor
from groundswell.trends.features import Features
from groundswell.trends.frames import find_start_week, get_task
from groundswell.trends.panel import build_panel
from groundswell.trends.settings import DEFAULT_SETTINGS, TrendsSettings
from groundswell.trends.snapshot import ChartHistory
from groundswell.trends.tables import PICK_COUNT

OURS = "groundswell"
RESAMPLE_COUNT = 500
RULES: dict[str, dict[str, Callable[[Features], np.ndarray]]] = {
    "entry": {
        "rule: place count": lambda features: features.get_column("place_count"),
        "rule: summed strength": lambda features: features.get_column("total_strength"),
        "rule: momentum": lambda features: (
            np.expm1(total := features.get_column("total_strength"))
            - np.expm1(total - features.get_column("total_strength_change"))
        ),
        "rule: affinity": lambda features: features.get_column("affinity"),
    },
    "top_ten": {
        "rule: rank": lambda features: -features.get_column("log_rank"),
        "rule: projected rank": lambda features: features.get_column("rank_change") - features.get_column("log_rank"),
    },
}


@dataclass
class _Scores:
    """One predictor's scores, with an element per judged week."""

    positives: list[np.ndarray] = field(default_factory=list)
    sorted_scores: list[np.ndarray] = field(default_factory=list)
    totals: list[tuple[float, int]] = field(default_factory=list)  # Hits among the picks, and picks.

    def add_week(self, scores: np.ndarray, outcomes: np.ndarray, place_groups: list[np.ndarray]) -> None:
        scores, hit_count, pick_count = scores.astype(np.float32), 0.0, 0
        for group in place_groups:
            values, count = scores[group], min(PICK_COUNT, len(group))
            threshold = np.partition(values, -count)[-count]
            above, tied = outcomes[group[values > threshold]], outcomes[group[values == threshold]]
            hit_count += above.sum() + (count - len(above)) * tied.mean()  # Ties count at their expectation.
            pick_count += count
        self.positives.append(scores[outcomes])
        self.sorted_scores.append(np.sort(scores))
        self.totals.append((hit_count, pick_count))

    def compute_measures(self, week_weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each measure for each row of a resample x week matrix of weights."""
        thresholds = np.unique(np.concatenate(self.positives))[::-1]
        selected_counts, true_counts = (
            week_weights @ np.array([len(values) - np.searchsorted(values, thresholds) for values in weeks])
            for weeks in (self.sorted_scores, map(np.sort, self.positives))
        )
        gains = np.diff(true_counts, prepend=0) * true_counts / np.maximum(selected_counts, 1)
        hit_counts, pick_counts = (week_weights @ np.array(self.totals)).T
        return {
            "average_precision": gains.sum(axis=1) / np.maximum(true_counts[:, -1], 1),
            "precision_at_ten": hit_counts / pick_counts,
        }


def compare_models(
    charts: pd.DataFrame,
    task: str = "entry",
    *,
    start: date | str | None = None,
    estimators: Mapping[str, Any] | None = None,
    features: Mapping[str, ExtraFeature] | None = None,
    settings: TrendsSettings = DEFAULT_SETTINGS,
) -> pd.DataFrame:
    """Backtest every predictor on all the judged candidates from `start`, by default those of the later half.

    Args:
        charts: One service's rows of place, week, artist, track, and rank or count.
        task: `entry` or `top_ten`.
        start: The first week that is scored. Earlier weeks are still trained on.
        estimators: scikit-learn classifiers by name. Each is cloned, trained and calibrated as our model is.
        features: Functions by name. Each gets one week's rows of `compute_features`, without `outcome`, and returns
            a number per row. It is added to our model's features, and must use nothing later than that week.
        settings: `seed` and `method` apply.

    Returns:
        One row per model and measure: `value`, and `difference` from ours, each with a 95% interval. The intervals
        resample blocks of weeks as long as the horizon. `calibration` is the mean probability over the true share.
    """
    history, definition = ChartHistory(build_panel(charts)), get_task(task)
    start_week = history.panel.week_count // 2 if start is None else find_start_week(history.panel, start)
    forced = settings.model_copy(update={"method": "model"})
    predictors = {OURS: RollingPredictor(history, definition, settings)}
    for name, estimator in (estimators or {}).items():
        if name in (OURS, *RULES[task]):
            raise UserError(f"estimators uses the reserved name {name!r}.")
        predictors[name] = RollingPredictor(history, definition, forced, estimator=estimator)
    for name, feature in (features or {}).items():
        predictors[f"{OURS} + {name}"] = RollingPredictor(history, definition, settings, extra_features={name: feature})

    scores = {name: _Scores() for name in (*predictors, *RULES[task])}
    probability_sums: dict[str, list[float]] = {name: [] for name in predictors}
    judged_weeks: set[int] = set()
    for name, predictor in predictors.items():
        for prediction in predictor.iter_predictions():
            candidates, week = prediction.candidates, prediction.candidates.snapshot.week
            rows = np.flatnonzero(candidates.is_judged)
            if week < start_week or not len(rows) or (name != OURS and week not in judged_weeks):
                continue
            judged_weeks.add(week)
            outcomes, places = candidates.outcomes[rows], candidates.features.places[rows]
            groups = list(pd.Series(places).groupby(places).indices.values())
            scores[name].add_week(prediction.probabilities[rows], outcomes, groups)
            probability_sums[name].append(prediction.probabilities[rows].sum())
            for rule_name, score_rule in RULES[task].items() if name == OURS else ():
                scores[rule_name].add_week(score_rule(candidates.features)[rows], outcomes, groups)
    positive_counts = np.array([len(values) for values in scores[OURS].positives])
    if not positive_counts.any():
        raise InsufficientDataError(f"No prediction for task={task!r} from start={start} has a positive outcome yet.")

    weights = _resample_weeks(len(judged_weeks), definition.horizon_weeks, settings.seed)
    measures = {name: item.compute_measures(weights) for name, item in scores.items()}
    for name, sums in probability_sums.items():
        measures[name]["calibration"] = weights @ sums / np.maximum(weights @ positive_counts, 1)
    summaries = [
        (name, measure, *_summarize_resamples(values), *_summarize_resamples(values - measures[OURS][measure]))
        for name, by_measure in measures.items()
        for measure, values in by_measure.items()
    ]
    estimates = ["value", "low", "high", "difference", "difference_low", "difference_high"]
    return pd.DataFrame(summaries, columns=["model", "measure", *estimates])


def _resample_weeks(week_count: int, block_weeks: int, seed: int) -> np.ndarray:
    """Weights of a circular block bootstrap, after a row of ones. With under three blocks, only that row."""
    resample_count = RESAMPLE_COUNT if week_count >= 3 * block_weeks else 0
    starts = np.random.default_rng(seed).integers(week_count, size=(resample_count, week_count // block_weeks + 1))
    samples = (((row[:, None] + np.arange(block_weeks)) % week_count).ravel()[:week_count] for row in starts)
    return np.array([np.ones(week_count), *(np.bincount(sample, minlength=week_count) for sample in samples)])


def _summarize_resamples(values: np.ndarray) -> tuple[float, ...]:
    return values[0], *(np.quantile(values[1:], [0.025, 0.975]) if len(values) > 1 else (np.nan, np.nan))
