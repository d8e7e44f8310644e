"""The five aggregation methods of "GAP: Geometric Aggregation of Popularity Metrics", and `popularity_index`.

The last two axes of an input array are metric x artist, and NaN marks an unknown value.
"""

import numpy as np
import pandas as pd
from numba import njit

from groundswell.parallel import map_in_threads
from groundswell.popularity.panel import Panel

METHODS = ("gap0", "gap1", "aap", "topsis", "promethee")


def scale_amounts(amounts: np.ndarray, maxima: np.ndarray | None = None, ceiling: float = 100) -> np.ndarray:
    """Map amounts to [0, 1] with the power curve of Equation 1, where `ceiling` is the paper's T.

    `maxima` defaults to each metric's maximum over artists. The mapping is linear where the maximum is at most 1.
    """
    if maxima is None:
        maxima = np.fmax.reduce(amounts, axis=-1, keepdims=True)
    with np.errstate(divide="ignore"):
        power = np.where(maxima > 1, np.log(ceiling) / np.log(maxima), 1)
    shares = amounts / np.where(maxima > 0, maxima, 1)
    return np.power(shares, power, out=shares)


def compute_scores(amounts: np.ndarray, ceiling: float = 100) -> np.ndarray:
    """Return the five scores of day x metric x artist `amounts`, as day x method x artist in the order of `METHODS`."""
    scores = np.empty((len(amounts), len(METHODS), amounts.shape[-1]))

    def score_day(day: int) -> None:
        scores[day] = aggregate_metrics(scale_amounts(amounts[day], ceiling=ceiling))

    map_in_threads(score_day, range(len(amounts)))
    return scores


def aggregate_metrics(scaled: np.ndarray) -> np.ndarray:
    """Return one day's five scores as method x artist. An artist with no known metric in `scaled` gets NaN."""
    # Replace NaN with 2, which sorts last: NaN disables NumPy's fast sort.
    unknown_last = np.fmin(scaled, 2.0, order="C")
    return np.concatenate(
        [compute_gap_scores(scaled), _compute_topsis_and_promethee(unknown_last, np.argsort(unknown_last))]
    )


def compute_gap_scores(scaled: np.ndarray) -> np.ndarray:
    """Return GAP0, GAP1 and AAP (the mean), 0 to 100, as method x artist. Each artist is scored independently."""
    return _compute_polygon_scores(np.sort(np.fmin(scaled.T, 2.0, order="C")))


def scale_held_amounts(panel: Panel, day_index: int) -> np.ndarray:
    """Return one day's inputs of `popularity_index` as metric x artist: held amounts against fixed ceilings.

    Metrics that never had a value are left out, but count as 0 where under half of the scored metrics would remain.
    """
    ceilings = np.array([[panel.settings.get_index_ceiling(metric)] for metric in panel.metrics])
    scaled = scale_amounts(np.minimum(panel.held_amounts[day_index], ceilings), ceilings, panel.settings.ceiling)
    is_unknown = np.isnan(scaled)
    is_scored_metric = ~is_unknown.all(axis=1, keepdims=True)
    is_unknown &= is_scored_metric
    scaled[is_unknown & (is_unknown.cumsum(axis=0) > is_scored_metric.sum() // 2)] = 0
    return scaled


def compute_daily_scores(panel: Panel) -> pd.DataFrame:
    """Return the rows of `artist_popularity`. The paper's five scores are NaN where no metric is known."""
    is_known = panel.is_known
    known_count = is_known.sum(axis=1)
    scores = compute_scores(get_scored_amounts(panel), panel.settings.ceiling)

    def rank_day(day_index: int) -> np.ndarray:
        """Return each scored artist's index, and the number of artists with the same or a lower one."""
        index = compute_gap_scores(scale_held_amounts(panel, day_index))[0, panel.is_scored[day_index]]
        return np.stack([index, np.searchsorted(np.sort(index), index, side="right")])

    index, ascending_rank = np.concatenate(map_in_threads(rank_day, range(len(panel.days))), axis=1)
    day, artist = cells = np.nonzero(panel.is_scored)
    artist_count = panel.is_scored.sum(axis=1)[day]
    return pd.DataFrame(
        {
            "date": panel.days.astype("datetime64[s]")[day],
            "artist": pd.Categorical.from_codes(artist, panel.artists),
            **dict(zip(METHODS, scores[day, :, artist].T, strict=True)),
            "metric_count": np.where(known_count, (~np.isnan(panel.amounts)).sum(axis=1), 0)[cells],
            "coverage": known_count[cells] / panel.has_account.sum(axis=1)[cells],
            "carried_count": (is_known & ~panel.is_observed).sum(axis=1)[cells],
            "rank": (artist_count - ascending_rank + 1).astype(int),
            "percentile": 100 * ascending_rank / artist_count,
            "popularity_index": index,
        }
    )


def get_scored_amounts(panel: Panel, metrics: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return the amounts of the selected `metrics`, with NaN for an artist on days when none of them is known."""
    return np.where(panel.is_known[:, metrics].any(axis=1, keepdims=True), panel.amounts[:, metrics], np.nan)


def find_uneven_artists(breakdown: pd.DataFrame, *, candidate_count: int = 100, count: int = 10) -> pd.DataFrame:
    """Return the `count` artists whose scaled metrics have the lowest normalized entropy (Equation 5).

    The candidates are the `candidate_count` artists nearest to the metrics' maxima (Equation 4), less those with fewer
    than two known metrics or only zeros.
    """
    scaled = breakdown.pivot(index=["date", "artist"], columns="metric", values="scaled")
    top = scaled.loc[(scaled - scaled.max()).mean(axis=1).nlargest(candidate_count).index]
    top = top[(top.count(axis=1) > 1) & (top.sum(axis=1) > 0)]
    shares = top.div(top.sum(axis=1), axis=0)
    entropy = -(shares * np.log(shares.where(shares > 0))).sum(axis=1)
    return (entropy / np.log(top.count(axis=1))).astype(float).nsmallest(count).reset_index(name="evenness")


@njit(cache=True, nogil=True)
def _compute_polygon_scores(sorted_values: np.ndarray) -> np.ndarray:
    """Return GAP0, GAP1 and AAP from artist x metric values in ascending order.

    A value above 1 marks an unknown metric.
    """
    scores = np.full((3, len(sorted_values)), np.nan)
    for artist in range(len(sorted_values)):
        count, total, variance_sum, squared_steps = 0, 0.0, 0.0, 0.0
        previous = sorted_values[artist, 0]
        for value in sorted_values[artist]:
            if value <= 1:
                count += 1
                total += value
                variance_sum += value * (1 - value)
                squared_steps += (value - previous) ** 2
                previous = value
        if count:
            # Each score is the previous one plus a non-negative term, so rounding preserves aap <= gap1 <= gap0.
            squared_steps += (previous - sorted_values[artist, 0]) ** 2
            scores[2, artist] = 100 * (total / count)
            scores[1, artist] = min(100 * ((total + variance_sum) / count), 100.0)
            scores[0, artist] = min(100 * ((total + variance_sum + squared_steps / 2) / count), 100.0)
    return scores


@njit(cache=True, nogil=True)
def _compute_topsis_and_promethee(scaled: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Return TOPSIS closeness and PROMETHEE II net flow (usual criterion, from average ranks), as method x artist.

    `orders` is the argsort of each row of `scaled`, in which a value above 1 marks an unknown metric.
    """
    artist_count = scaled.shape[1]
    to_best = np.zeros(artist_count)
    to_worst = np.zeros(artist_count)
    net_flow = np.zeros(artist_count)
    metric_count = np.zeros(artist_count)
    for metric in range(len(scaled)):
        values, order, known_count = scaled[metric], orders[metric], artist_count
        while known_count and values[order[known_count - 1]] > 1:
            known_count -= 1
        worst, best, start = values[order[0]], values[order[known_count - 1]], 0
        while start < known_count:
            value, end = values[order[start]], start + 1
            while end < known_count and values[order[end]] == value:
                end += 1
            net_share = (start + end - known_count) / max(known_count - 1, 1)
            for position in range(start, end):
                artist = order[position]
                to_best[artist] += (best - value) ** 2
                to_worst[artist] += (value - worst) ** 2
                net_flow[artist] += net_share
                metric_count[artist] += 1
            start = end
    scores = np.full((2, artist_count), np.nan)
    for artist in range(artist_count):
        if metric_count[artist]:
            best_distance, worst_distance = np.sqrt(to_best[artist]), np.sqrt(to_worst[artist])
            scores[0, artist] = (
                worst_distance / (best_distance + worst_distance) if best_distance + worst_distance else 0.5
            )
            scores[1, artist] = net_flow[artist] / metric_count[artist]
    return scores
