"""Similar artists, by nearest neighbours: of their audience today, or of their last twelve weeks in the past."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from duckdb import DuckDBPyRelation
from scipy.spatial import KDTree

from groundswell.entities.places import get_place_name
from groundswell.trends.signals import OUTCOME_WEEKS, Signal, format_amount, format_growth
from groundswell.trends.tables import SIMILAR_ARTISTS

MATCH_COUNT = 5
TRAJECTORY_WEEKS = 12
MAX_WINDOW_COUNT = 50_000
AUDIENCE_WEEKS = 12
SIZE_WEIGHT = 0.15  # Of the log of an artist's size, beside a unit vector of places.

type Row = tuple[object, ...]


def find_similar_artists(signals: Sequence[Signal], song_chart_history: DuckDBPyRelation) -> pd.DataFrame:
    """The rows of `similar_artists`. For each basis, an artist's matches come from the first source that has them."""
    by_coverage = sorted(signals, key=lambda signal: -len(signal.artists))
    sources = (
        _match_chart_audiences(song_chart_history),
        _match_metric_audiences([signal for signal in signals if signal.place_counts is None]),
        *map(_match_trajectories, by_coverage),
    )
    rows = pd.DataFrame(
        chain.from_iterable(((*row, index) for row in source) for index, source in enumerate(map(list, sources))),
        columns=[*SIMILAR_ARTISTS.column_names, "source"],
    )
    return rows[rows.source == rows.groupby(["artist", "basis"]).source.transform("min")]


def _iter_neighbours(
    queries: np.ndarray, query_artists: np.ndarray, points: np.ndarray, point_artists: np.ndarray, candidate_count: int
) -> Iterator[tuple[int, int, float]]:
    """Yield (query, point, distance) for each query's nearest points of `MATCH_COUNT` other artists."""
    if not len(queries) or not len(points):
        return
    distances, indices = KDTree(points).query(queries, range(1, min(candidate_count, len(points)) + 1))
    for query, (artist, neighbours) in enumerate(zip(query_artists.tolist(), point_artists[indices], strict=True)):
        seen_artists = {artist}
        for position, neighbour in enumerate(neighbours.tolist()):
            if len(seen_artists) > MATCH_COUNT:
                break
            if neighbour not in seen_artists:
                seen_artists.add(neighbour)
                yield query, indices[query, position], distances[query, position]


def _match_chart_audiences(song_chart_history: DuckDBPyRelation) -> Iterator[Row]:
    rows = (
        song_chart_history.select("*, max(last_week) OVER (PARTITION BY service) - last_week AS age_days")
        .filter(f"age_days < {7 * AUDIENCE_WEEKS}")
        .aggregate(f"artist, place, sum(round(1000 * least(week_count, {AUDIENCE_WEEKS}) / sqrt(peak_rank))) AS weight")
        .df()
    )
    if rows.place.nunique() < 2:
        return
    weights = rows.pivot(index="artist", columns="place", values="weight").fillna(0)
    artists, totals = weights.index.to_numpy(object), weights.sum(axis=1).to_numpy()
    shares, names = weights.to_numpy() / totals[:, None], [get_place_name(place) for place in weights.columns]
    points, is_listed = np.column_stack([np.sqrt(shares), SIZE_WEIGHT * np.log(totals)]), shares > 0
    place_counts = is_listed.sum(axis=1)
    for query, point, distance in _iter_neighbours(points, artists, points, artists, MATCH_COUNT + 1):
        shared = np.minimum(shares[query], shares[point])
        if shared_count := np.count_nonzero(shared):
            main = shared.argmax()
            reasons = (
                f"Charts in {shared_count} of the artist's {place_counts[query]} places; {names[main]} is "
                f"{shares[point, main]:.0%} of their chart presence, and {shares[query, main]:.0%} of the artist's"
            )
            if place_counts[query] == place_counts[point] == 1:
                reasons = f"Both chart only in {names[main]}, at {totals[point] / totals[query]:.1f} times the strength"
            yield artists[query], artists[point], "audience", np.exp(-distance), reasons, None, None


def _match_metric_audiences(signals: Sequence[Signal]) -> Iterator[Row]:
    means = pd.DataFrame({signal.label: pd.Series(signal.means[-1], signal.artists) for signal in signals})
    means = means.dropna(thresh=2).sort_index()
    log_means = np.log1p(means)
    points = ((log_means - log_means.mean()) / log_means.std()).fillna(0).to_numpy(float)
    artists, values, labels = means.index.to_numpy(object), means.to_numpy(float), list(means.columns)
    for query, point, distance in _iter_neighbours(points, artists, points, artists, MATCH_COUNT + 1):
        shared = np.flatnonzero(~np.isnan(values[query] + values[point]))
        closest = shared[np.argsort(np.abs(points[query] - points[point])[shared], kind="stable")[:3]]
        if len(closest) >= 2:
            reasons = "; ".join(
                f"{labels[index]} {format_amount(values[point, index])} against {format_amount(values[query, index])}"
                for index in closest
            )
            score = np.exp(-distance / np.sqrt(len(labels)))
            yield artists[query], artists[point], "audience", score, f"Close on {reasons}", None, None


def _match_trajectories(signal: Signal) -> Iterator[Row]:
    """Compare the latest weeks with earlier windows whose outcome is known. A window is six two-week means."""
    last_week = len(signal.values) - 1
    window_ends = range(last_week - OUTCOME_WEEKS, TRAJECTORY_WEEKS - 2, -2)
    if not window_ends:
        return

    def build_windows(end_week: int, outcome_week: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        window = signal.log_values[end_week - TRAJECTORY_WEEKS + 1 : end_week + 1]
        points = (window[::2] + window[1::2]).T / 2
        is_known = ~np.isnan(points.sum(axis=1) + signal.means[outcome_week])
        columns = np.flatnonzero(is_known & (signal.means[end_week] > 0))
        return points[columns], columns, np.full(len(columns), end_week)

    queries, query_columns, _ = build_windows(last_week, last_week)
    windows = [build_windows(end_week, end_week + OUTCOME_WEEKS) for end_week in window_ends]
    points, columns, weeks = (np.concatenate(parts)[:MAX_WINDOW_COUNT] for parts in zip(*windows, strict=True))
    mondays = {week: signal.get_monday(week) for week in window_ends}
    for query, point, distance in _iter_neighbours(queries, query_columns, points, columns, 5 * MATCH_COUNT):
        column, week = columns[point], weeks[point]
        start, end, later = (signal.means[week + offset, column] for offset in (1 - TRAJECTORY_WEEKS, 0, OUTCOME_WEEKS))
        course = (
            f"stood at {signal.format_amount(end)}"
            if np.isnan(start)
            else f"went from {signal.format_amount(start)} to {signal.format_amount(end)}"
        )
        outcome = f"{format_growth(end, later)}, at {signal.format_amount(later)}" if later else "0"
        reasons = (
            f"Their {signal.label} {course} in the twelve weeks to {mondays[week]:%B %Y}; twelve weeks later: {outcome}"
        )
        names = signal.artists[query_columns[query]], signal.artists[column]
        score = np.exp(-distance / np.sqrt(queries.shape[1]))
        yield *names, "trajectory", score, reasons, mondays[week], later / end - 1
