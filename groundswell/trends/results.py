"""Turns a week's predictions into rows: the likeliest candidates with the facts of their reasons, and their record."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from groundswell.trends.arrow import repeat_string, take_strings
from groundswell.trends.backtest import WeekPrediction
from groundswell.trends.panel import TOP_TEN
from groundswell.trends.settings import TrendsSettings
from groundswell.trends.snapshot import Events, Snapshot
from groundswell.trends.tables import PICK_COUNT
from groundswell.trends.tasks import ENTRY, Task

RELIABILITY_EDGES = np.array([0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8])

type ArrowColumns = dict[str, np.ndarray | pa.Array]


@dataclass
class WeekResults:
    prediction: WeekPrediction
    task: Task
    settings: TrendsSettings

    def __post_init__(self) -> None:
        self.candidates = self.prediction.candidates
        self.snapshot, self.features = self.candidates.snapshot, self.candidates.features
        self.panel, self.week = self.snapshot.panel, self.snapshot.week

    def build_scores(self) -> pa.Table:
        """The rows of `entry_scores` or `top_ten_scores`, by place."""
        snapshot, panel = self.snapshot, self.panel
        ranks = np.zeros(snapshot.shape, np.int32)
        np.put_along_axis(ranks.T, self._likeliest_rows, np.arange(1, self._likeliest_rows.shape[1] + 1)[None], 1)
        is_selected = ranks > 0
        if self.task is ENTRY and (count := min(self.settings.places_per_song, snapshot.place_count)):
            np.put_along_axis(is_selected, np.argpartition(-self._probabilities, count - 1)[:, :count], True, 1)
        places, rows = np.nonzero((is_selected & (self._probabilities >= 0)).T)
        songs, ranks = snapshot.songs[rows], ranks[rows, places]
        sources = self._find_sources(rows, places) if self.task is ENTRY else places
        chart_ranks = self._chart_ranks[rows, sources]
        last_ranks = snapshot.get_matrix(panel.entry_rank, 1)[rows, sources]
        source_weeks = self.week + 1 - snapshot.first_weeks[rows, sources].astype(np.int32)
        columns: ArrowColumns = {
            "week": panel.first_days[self.week, places],
            "service": repeat_string(panel.service, len(rows)),
            "place": take_strings(panel.places, places),
            "artist": take_strings(panel.artists[panel.song_artist[snapshot.songs]], rows),
            "track": take_strings(panel.tracks[snapshot.songs], rows),
            "probability": self._probabilities[rows, places],
            "method": repeat_string(self.prediction.method, len(rows)),
            "rank": pa.array(ranks, mask=ranks == 0),
            "source_place": take_strings(panel.places, sources),
            "source_name": take_strings(panel.place_names, sources),
            "source_rank": chart_ranks.astype(np.int32),
            "rank_change": pa.array((last_ranks - chart_ranks).astype(np.int32), mask=last_ranks == 0),
            "source_week": pa.array(source_weeks, mask=~panel.is_entry[songs, sources]),
        }
        add_facts = self._list_entry_facts if self.task is ENTRY else self._list_top_ten_facts
        return pa.table(columns | add_facts(rows, places))

    def build_track_record(self) -> pa.Table:
        """The rows of `backtest_weeks`."""
        places = np.flatnonzero(np.bincount(self.features.places))
        picks = self._likeliest_rows[places, :PICK_COUNT]
        rule_picks = _select_top_rows(self._to_grid(self.prediction.rule_scores, -np.inf), PICK_COUNT)[places]
        probabilities, outcomes = (
            self._probabilities[picks, places[:, None]],
            self._to_grid(self.candidates.outcomes, 0),
        )
        is_open = ~self.task.find_judged_places(self.panel, self.week)[places]
        return pa.table(
            self._list_keys(len(places))
            | {
                "week": self.panel.first_days[self.week, places],
                "place": pa.array(self.panel.places[places], pa.string()),
                "method": repeat_string(self.prediction.method, len(places)),
                "pick_count": (probabilities >= 0).sum(axis=1),
                "expected_count": np.maximum(probabilities, 0).sum(axis=1),
                "hit_count": pa.array(outcomes[picks, places[:, None]].sum(axis=1), mask=is_open),
                "rule_hit_count": pa.array(outcomes[rule_picks, places[:, None]].sum(axis=1), mask=is_open),
            }
        )

    def build_reliability(self) -> pa.Table:
        """The rows of `backtest_reliability`."""
        is_judged = self.candidates.is_judged
        probabilities = self.prediction.probabilities[is_judged]
        bins = np.searchsorted(RELIABILITY_EDGES, probabilities, "right") - 1
        counts = np.bincount(bins)
        filled = np.flatnonzero(counts)
        return pa.table(
            self._list_keys(len(filled))
            | {
                "week": self.panel.mondays[self.week].repeat(len(filled)),
                "min_probability": RELIABILITY_EDGES[filled],
                "candidate_count": counts[filled],
                "expected_count": np.bincount(bins, probabilities)[filled].astype(float),
                "hit_count": np.bincount(bins[self.candidates.outcomes[is_judged]], minlength=len(counts))[filled],
            }
        )

    @cached_property
    def _probabilities(self) -> np.ndarray:
        """Song x place, and -1 where the pair is no candidate."""
        return self._to_grid(self.prediction.probabilities, -1)

    @cached_property
    def _likeliest_rows(self) -> np.ndarray:
        count = self.settings.songs_per_place if self.task is ENTRY else len(self.snapshot.songs)
        return _select_top_rows(self._probabilities, count)

    @cached_property
    def _chart_ranks(self) -> np.ndarray:
        """Song x place, from this week's charts alone: a reason never cites a chart that was carried forward."""
        has_chart = self.panel.has_chart[self.week, : self.snapshot.place_count]
        return self.snapshot.get_matrix(self.panel.entry_rank, 0) * has_chart

    def _to_grid(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        grid = np.full(self.snapshot.shape, fill_value, values.dtype)
        grid[self.features.rows, self.features.places] = values
        return grid

    def _list_keys(self, row_count: int) -> ArrowColumns:
        return {
            "task": repeat_string(self.task.name, row_count),
            "service": repeat_string(self.panel.service, row_count),
        }

    def _find_sources(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """For each candidate, the listing place that adds most to its affinity. `places` is sorted."""
        strength = self.snapshot.get_strength(0) * (self._chart_ranks > 0)
        weights = self.snapshot.relations.similarity**2 + np.float32(1e-9)
        groups = np.split(rows, np.searchsorted(places, np.arange(1, self.snapshot.place_count)))
        return np.concatenate([(strength[group] * weights[place]).argmax(axis=1) for place, group in enumerate(groups)])

    def _list_entry_facts(self, rows: np.ndarray, places: np.ndarray) -> ArrowColumns:
        snapshot, is_listed = self.snapshot, self._chart_ranks > 0
        is_closest = snapshot.relations.is_closest.astype(np.float32)
        is_new = (snapshot.first_weeks == self.week) & self.panel.is_entry[snapshot.songs, : snapshot.place_count]
        return {
            "artist_song_count": _count_artist_songs(snapshot, snapshot.history.entry_events, rows, places),
            "place_name": take_strings(self.panel.place_names, places),
            "closest_count": is_closest.sum(axis=0).astype(np.int32)[places],
            "closest_listing_count": (is_listed.astype(np.float32) @ is_closest)[rows, places].astype(np.int32),
            "place_count": is_listed.sum(axis=1, dtype=np.int32)[rows],
            "new_place_count": is_new.sum(axis=1, dtype=np.int32)[rows],
        }

    def _list_top_ten_facts(self, rows: np.ndarray, places: np.ndarray) -> ArrowColumns:
        snapshot, panel = self.snapshot, self.panel
        volumes = snapshot.get_matrix(panel.entry_volume, 0)
        tenth_volumes = np.where(self._chart_ranks == TOP_TEN, volumes, 0).max(axis=0)[places]
        is_unknown = ~panel.has_counts[self.week, places] | (tenth_volumes == 0)
        percents = 100 * volumes[rows, places] / np.where(is_unknown, np.inf, tenth_volumes)
        top_ten_place_counts = (panel.first_top_ten_weeks[snapshot.songs] <= self.week).sum(axis=1, dtype=np.int32)
        return {
            "artist_song_count": _count_artist_songs(snapshot, snapshot.history.top_ten_events, rows, places),
            "tenth_count_percent": pa.array(percents.round().astype(np.int32), mask=is_unknown),
            "top_ten_place_count": top_ten_place_counts[rows],
        }


def _count_artist_songs(snapshot: Snapshot, events: Events, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    (counts,) = snapshot.count_artist_events(events, np.inf)
    return counts[snapshot.artist_rows[1][rows], places].astype(np.int32)


def _select_top_rows(grid: np.ndarray, count: int) -> np.ndarray:
    """Place x position: the rows of each place's `count` highest values in a song x place grid, highest first."""
    negated = np.negative(grid.T, order="C")
    count = min(count, len(grid))
    rows = np.sort(np.argpartition(negated, count - 1)[:, :count])
    return np.take_along_axis(rows, np.argsort(np.take_along_axis(negated, rows, 1), kind="stable"), 1)
