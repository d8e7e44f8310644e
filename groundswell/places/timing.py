"""Which places get songs early or late, and which move together. These are descriptions, and need no edge test."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from groundswell.trends.panel import ChartPanel
from groundswell.trends.snapshot import ChartHistory, Snapshot

BURN_IN_WEEKS = 4  # A song first seen sooner after a place's first chart may be returning there.
MAX_DELAY_WEEKS = 26  # A later entry is a revival, and not the song's spread.
MIN_DEBUT_WEEKS = 4  # An interval needs songs from this many different weeks.


def estimate_timing(panels: Iterable[ChartPanel]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `place_timing` and `place_pairs`. Places are compared only within a panel."""
    timings, pairs = [pd.DataFrame()], [pd.DataFrame()]
    for panel in (panel for panel in panels if len(panel.places) > 1):
        place_count = len(panel.places)
        by_place, by_pair = _ClusteredMean(place_count), _ClusteredMean((place_count, place_count))
        first_counts = np.zeros(place_count)
        debut_weeks, start_weeks = panel.first_weeks.min(axis=1), panel.has_chart.argmax(axis=0)
        has_known_debut = (panel.is_entry | (panel.first_weeks > debut_weeks[:, None])).all(axis=1)
        for week in np.unique(debut_weeks[has_known_debut]):
            songs = np.flatnonzero((debut_weeks == week) & has_known_debut)
            delays = (panel.first_weeks[songs] - week).astype(float)
            is_used = panel.is_entry[songs] & (delays <= MAX_DELAY_WEEKS) & (start_weeks + BURN_IN_WEEKS <= week)
            is_used &= is_used.sum(axis=1, keepdims=True) > 1
            delays, used = delays * is_used, is_used.astype(float)
            other_means = (delays.sum(axis=1, keepdims=True) - delays) / np.maximum(used.sum(axis=1) - 1, 1)[:, None]
            by_place.add_cluster(((delays - other_means) * used).sum(axis=0), used.sum(axis=0))
            by_pair.add_cluster(delays.T @ used - used.T @ delays, used.T @ used)
            first_counts += (is_used & (delays == 0)).sum(axis=0)
        columns = {"place": panel.places, "source": panel.service, **by_place.get_columns()}
        timing = pd.DataFrame(columns | {"first_share": first_counts / np.maximum(by_place.counts, 1)})
        timings.append(timing[timing.song_count > 0])
        names = {"place": panel.places.repeat(place_count), "other_place": np.tile(panel.places, place_count)}
        pair = pd.DataFrame(names | by_pair.get_columns() | {"comovement": _correlate_changes(panel).ravel()})
        pairs.append(pair[pair.place != pair.other_place].dropna(subset=["weeks_later", "comovement"], how="all"))
    return pd.concat(timings, ignore_index=True), pd.concat(pairs, ignore_index=True)


class _ClusteredMean:
    """Elementwise means with cluster-robust 95% intervals. A cluster is a debut week, as an album's songs share one."""

    def __init__(self, shape: int | tuple[int, int]) -> None:
        self._sums = np.zeros((6, *np.atleast_1d(shape)))

    @property
    def counts(self) -> np.ndarray:
        return self._sums[1]

    def add_cluster(self, totals: np.ndarray, counts: np.ndarray) -> None:
        self._sums += [totals, counts, totals**2, totals * counts, counts**2, counts > 0]

    def get_columns(self) -> dict[str, np.ndarray]:
        totals, counts, total_squares, products, count_squares, cluster_counts = self._sums.reshape(6, -1)
        means = totals / np.where(counts > 0, counts, np.nan)
        residual_squares = np.maximum(total_squares - 2 * means * products + means**2 * count_squares, 0)
        degrees_of_freedom = np.where(cluster_counts >= MIN_DEBUT_WEEKS, cluster_counts - 1, np.nan)
        errors = np.sqrt(residual_squares * cluster_counts / degrees_of_freedom) / np.maximum(counts, 1)
        margins = stdtrit(degrees_of_freedom, 0.975) * errors
        return {"weeks_later": means, "low": means - margins, "high": means + margins, "song_count": counts.astype(int)}


def _correlate_changes(panel: ChartPanel) -> np.ndarray:
    """Place x place: the cosine between weekly changes in songs' strength, over the weeks that both have."""
    history, place_count = ChartHistory(panel), len(panel.places)
    products, squares = np.zeros((2, place_count, place_count))
    for week in range(1, panel.week_count):
        snapshot = Snapshot(history, week)
        size = snapshot.place_count
        is_valid = panel.has_chart[week - 1 : week + 1, :size].all(axis=0)
        changes = (snapshot.get_strength(0) - snapshot.get_strength(1)) * is_valid
        week_products = changes.T @ changes
        products[:size, :size] += week_products
        squares[:size, :size] += np.outer(week_products.diagonal(), is_valid)
    norms = np.sqrt(squares * squares.T)
    return products / np.where(norms > 0, norms, np.nan)
