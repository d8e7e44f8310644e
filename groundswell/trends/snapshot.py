"""The state of the charts as of one week: dense song x place matrices, and how places relate.

Nothing here reads an entry after that week. Every array's shape also depends only on earlier charts, so that
appending charts cannot change even the rounding of a result.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from duckdb import DuckDBPyRelation

from groundswell.trends.panel import NEVER, ChartPanel, load_panels

MAX_CARRY_WEEKS = 2  # A missing chart is replaced by the place's previous one, for this long.
RELATION_WEEKS = 26
ARTIST_HISTORY_WEEKS = 520
CLOSEST_PLACE_COUNT = 5
RIDGE_PENALTY = 0.1


@dataclass(frozen=True)
class PlaceRelations:
    """Source x target matrices over the last `RELATION_WEEKS`, with zero diagonals."""

    similarity: np.ndarray  # The cosine between the two places' charts.
    adoption_rate: np.ndarray  # The weekly rate at which the source's songs enter the target.
    regression: np.ndarray  # Ridge coefficients that predict a song's strength in the target from the others.
    is_closest: np.ndarray  # Whether the source is among the target's most similar places.
    adoption_counts: np.ndarray  # By target: weekly entries of songs that were already on another chart.


@dataclass(frozen=True)
class Events:
    """Song and place pairs in order of week."""

    week: np.ndarray
    artist: np.ndarray
    place: np.ndarray


class ChartHistory:
    """A panel with the lookups that all its snapshots share."""

    def __init__(self, panel: ChartPanel) -> None:
        self.panel = panel
        weeks = np.arange(panel.week_count)[:, None]
        latest_chart_weeks = np.maximum.accumulate(np.where(panel.has_chart, weeks, -NEVER), axis=0)
        self.effective_weeks = np.where(weeks - latest_chart_weeks <= MAX_CARRY_WEEKS, latest_chart_weeks, weeks)
        self.debut_weeks = panel.first_weeks.min(axis=1)
        self.get_pair_counts = lru_cache(2 * RELATION_WEEKS)(self._count_pairs)

    @cached_property
    def entry_strength(self) -> np.ndarray:
        """By entry: the log of the chart's length over the rank, plus a constant for being on the chart at all."""
        panel = self.panel
        lengths = panel.chart_lengths.max(axis=1).astype(np.float32)[panel.entry_week]
        return np.log(np.maximum(lengths / panel.entry_rank, 1)) + np.float32(0.5)

    @cached_property
    def entry_relative_volume(self) -> np.ndarray:
        """By entry: the volume over the mean volume of its chart."""
        lengths = self.panel.chart_lengths[self.panel.has_chart]
        totals = np.add.reduceat(self.panel.entry_volume, np.cumsum(lengths) - lengths, dtype=float)
        return self.panel.entry_volume / np.repeat((totals / lengths).astype(np.float32), lengths)

    @cached_property
    def entry_events(self) -> Events:
        return self._list_events(self.panel.first_weeks)

    @cached_property
    def top_ten_events(self) -> Events:
        return self._list_events(self.panel.first_top_ten_weeks)

    def get_entries(self, week: int) -> slice | np.ndarray:
        """The entries of `week`, with missing charts carried forward. A week before the first is the first."""
        panel, week = self.panel, max(week, 0)
        effective_weeks = self.effective_weeks[week]
        if (effective_weeks == week).all():
            return panel.get_week_slice(week)
        charts = effective_weeks * len(panel.places) + np.arange(len(panel.places))
        return np.concatenate([np.arange(*panel.chart_offsets[chart : chart + 2]) for chart in charts])

    def _list_events(self, first_weeks: np.ndarray) -> Events:
        song, place = np.nonzero(first_weeks != NEVER)
        order = np.argsort(week := first_weeks[song, place], kind="stable")
        return Events(week[order].astype(np.int64), self.panel.song_artist[song[order]], place[order])

    def _count_pairs(self, week: int) -> tuple[np.ndarray, ...]:
        """For the songs of `week - 1`, source x target sums of: shared strength, entries in `week`, and exposure."""
        previous = Snapshot(self, week - 1)
        strength, first_weeks = previous.get_strength(0), previous.first_weeks
        is_observed = self.panel.has_chart[week - 1 : week + 1, : previous.place_count].all(axis=0)
        has_entered, is_exposed = (first_weeks == week) & is_observed, (first_weeks >= week) & is_observed
        shared, entered, exposed = (
            strength.T @ other.astype(np.float32) for other in (strength, has_entered, is_exposed)
        )
        return shared, entered, exposed, has_entered.sum(axis=0)


def load_histories(charts: DuckDBPyRelation) -> list[ChartHistory]:
    """One per service, from a relation with the columns of `charts`."""
    return [ChartHistory(panel) for panel in load_panels(charts)]


class Snapshot:
    """The songs that are on some chart in `week`, by the places that have had a chart by then."""

    def __init__(self, history: ChartHistory, week: int) -> None:
        self.history, self.panel, self.week = history, history.panel, week
        self.place_count = int(self.panel.place_counts[week])
        self.songs = np.unique(self.panel.entry_song[self.panel.get_week_slice(week)])
        self.shape = len(self.songs), self.place_count
        self._song_rows = np.full(len(self.panel.tracks), len(self.songs), np.int32)
        self._song_rows[self.songs] = np.arange(len(self.songs))
        self._strengths: dict[int, np.ndarray] = {}

    @cached_property
    def first_weeks(self) -> np.ndarray:
        """It holds later weeks too, so a feature may only compare it with `week` or an earlier one."""
        return self.panel.first_weeks[self.songs, : self.place_count]

    @cached_property
    def artist_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct artists, and each song's index among them."""
        return np.unique(self.panel.song_artist[self.songs], return_inverse=True)

    @cached_property
    def relations(self) -> PlaceRelations:
        count = self.place_count
        shared, entered, exposed = np.zeros((3, count, count))
        adoption_counts = np.zeros(count)
        weeks = range(max(self.week - RELATION_WEEKS, 0) + 1, self.week + 1) if count > 1 else range(0)
        for week in weeks:
            *matrices, week_adoption_counts = self.history.get_pair_counts(week)
            size = len(week_adoption_counts)
            adoption_counts[:size] += week_adoption_counts
            for total, matrix in zip((shared, entered, exposed), matrices, strict=True):
                total[:size, :size] += matrix
        strength = self.get_strength(0)
        shared += strength.T @ strength
        norms = np.sqrt(np.maximum(shared.diagonal(), 1e-6))
        similarity = shared / np.outer(norms, norms)
        precision = np.linalg.inv(similarity + RIDGE_PENALTY * np.eye(count))
        regression = -precision / precision.diagonal()
        mean_rates = (entered.sum(axis=0) + 0.1) / (exposed.sum(axis=0) + 100)
        adoption_rate = (entered + 100 * mean_rates) / (exposed + 100)
        for matrix in (similarity, regression, adoption_rate):
            np.fill_diagonal(matrix, 0)
        positions = np.argsort(np.argsort(-similarity, axis=0, kind="stable"), axis=0)
        return PlaceRelations(
            similarity.astype(np.float32),
            adoption_rate.astype(np.float32),
            regression.astype(np.float32),
            (positions < CLOSEST_PLACE_COUNT) & (similarity > 0),
            adoption_counts / max(len(weeks), 1),
        )

    def get_matrix(self, entry_values: np.ndarray, lag_weeks: int) -> np.ndarray:
        """Song x place: `entry_values` as of `lag_weeks` earlier, and 0 off the chart."""
        entries = self.history.get_entries(self.week - lag_weeks)
        matrix = np.zeros((len(self.songs) + 1, self.place_count), np.float32)
        matrix[self._song_rows[self.panel.entry_song[entries]], self.panel.entry_place[entries]] = entry_values[entries]
        return matrix[:-1]

    def get_strength(self, lag_weeks: int) -> np.ndarray:
        if lag_weeks not in self._strengths:
            self._strengths[lag_weeks] = self.get_matrix(self.history.entry_strength, lag_weeks)
        return self._strengths[lag_weeks]

    def sum_by_artist(self, song_values: np.ndarray) -> np.ndarray:
        """Artist x place sums of a song x place matrix."""
        artists, rows = self.artist_rows
        cells = (rows[:, None] * self.place_count + np.arange(self.place_count)).ravel()
        totals = np.bincount(cells, song_values.ravel(), len(artists) * self.place_count)
        return totals.reshape(-1, self.place_count).astype(np.float32)

    def count_artist_events(self, events: Events, *half_lives_weeks: float) -> list[np.ndarray]:
        """For each half-life, artist x place: the decayed number of events in the last `ARTIST_HISTORY_WEEKS`."""
        artists, _ = self.artist_rows
        window = slice(*np.searchsorted(events.week, [self.week - ARTIST_HISTORY_WEEKS, self.week], "right"))
        artist_rows = np.full(len(self.panel.artists), -1)
        artist_rows[artists] = np.arange(len(artists))
        rows = artist_rows[events.artist[window]]
        selected = np.flatnonzero(rows >= 0)
        cells = rows[selected] * self.place_count + events.place[window][selected]
        ages = self.week - events.week[window][selected]
        decays = (0.5 ** (np.arange(ARTIST_HISTORY_WEEKS) / half_life) for half_life in half_lives_weeks)
        totals = (np.bincount(cells, decay[ages], len(artists) * self.place_count) for decay in decays)
        return [total.reshape(-1, self.place_count).astype(np.float32) for total in totals]
