"""The lagged correlations and t-tests of "The Geographic Flow of Music", pair by pair in SciPy."""

import sys
from itertools import chain, combinations

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed
from scipy import sparse, stats

# By place: a week x artist matrix, and a mask of the valid weeks.
Velocities = dict[str, tuple[sparse.csr_array, np.ndarray]]


def compute_velocities(charts: pd.DataFrame) -> Velocities:
    """Compute each place's velocities from rows of place, week, artist and count."""
    charts = charts.assign(row=(charts.week - charts.week.min()).dt.days // 7, column=pd.factorize(charts.artist)[0])
    week_count, artist_count = charts.row.max() + 1, charts.column.max() + 1
    window_matrix = sparse.diags_array([1.0] * 4, offsets=range(4), shape=(week_count - 3, week_count))
    velocities = {}
    for place, rows in charts.groupby("place"):
        weekly = sparse.csr_array((rows["count"], (rows.row, rows.column)), (week_count, artist_count))
        windows, is_complete = window_matrix @ weekly, window_matrix @ (weekly.sum(axis=1) > 0) == 4
        normalized = (sparse.diags_array(1 / np.maximum(sparse.linalg.norm(windows, axis=1), 1e-9)) @ windows).tocsr()
        normalized.sort_indices()
        velocities[place] = normalized[4:] - normalized[:-4], is_complete[4:] & is_complete[:-4]
    return velocities


def find_best_lag(velocities: Velocities, follower: str, leader: str) -> tuple[int, np.ndarray]:
    """Return the lag of 1 to 5 weeks with the largest mean dot product, and the weekly dot products at that lag."""
    (later, has_later), (earlier, has_earlier) = velocities[follower], velocities[leader]
    dots = np.full((5, len(has_later)), np.nan)
    for lag in range(1, 6):
        products = later[lag:].multiply(earlier[:-lag]).sum(axis=1)
        dots[lag - 1, lag:] = np.where(has_later[lag:] & has_earlier[:-lag], products, np.nan)
    best = np.nanmean(dots, axis=1).argmax()
    return best + 1, dots[best]


def find_edge(velocities: Velocities, place_a: str, place_b: str) -> dict[tuple[str, str], tuple[int, float]]:
    """Return {(follower, leader): (lag, correlation)} for the pair's edge, or {} if it has none."""
    significant = {}
    for pair in ((place_a, place_b), (place_b, place_a)):
        lag, dots = find_best_lag(velocities, *pair)
        if np.nanmean(dots) > 0 and stats.ttest_1samp(dots[~np.isnan(dots)], 0).pvalue < 0.01:
            significant[pair] = lag, dots
    if len(significant) == 2:
        (first, (_, forward)), (second, (_, backward)) = significant.items()
        is_paired = ~np.isnan(forward + backward)
        test = stats.ttest_rel(forward[is_paired], backward[is_paired])
        if test.pvalue >= 0.01:
            return {}
        del significant[second if test.statistic > 0 else first]
    return {pair: (lag, np.nanmean(dots)) for pair, (lag, dots) in significant.items()}


def find_all_edges(charts: pd.DataFrame, process_count: int = 1) -> dict[tuple[str, str], tuple[int, float]]:
    velocities = compute_velocities(charts)
    pairs = list(combinations(velocities, 2))

    def find_edges(share: list[tuple[str, str]]) -> list[tuple[tuple[str, str], tuple[int, float]]]:
        return [edge for pair in share for edge in find_edge(velocities, *pair).items()]

    shares = Parallel(process_count)(delayed(find_edges)(pairs[start::process_count]) for start in range(process_count))
    return dict(chain.from_iterable(shares))


if __name__ == "__main__":
    edges = find_all_edges(pd.read_parquet(sys.argv[1]), cpu_count())
    rows = [(*pair, *values) for pair, values in edges.items()]
    pd.DataFrame(rows, columns=["follower", "leader", "lag", "correlation"]).to_parquet(sys.argv[2])
