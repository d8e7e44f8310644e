"""Changes of `popularity_index`, and the metrics that caused them."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from groundswell.date_range import DateRange
from groundswell.popularity.events import name_recent_events
from groundswell.popularity.loader import MetricLoader
from groundswell.popularity.panel import Panel
from groundswell.popularity.scores import compute_gap_scores, get_scored_amounts, scale_amounts, scale_held_amounts

PERIOD_DAYS = (7, 28, 90)


def compute_score_changes(
    loader: MetricLoader, day: date | None = None, events: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `popularity_movers` and `move_causes`, for periods that end on `day`, by default the latest.

    An artist has a row if they have a score at both ends.
    """
    day = day or loader.date_range.end_date
    after = loader.load_panel(DateRange(day, day))
    end = scale_held_amounts(after, 0)
    changes, causes = [], []
    for days in PERIOD_DAYS:
        before = loader.load_panel(DateRange(day - timedelta(days), day - timedelta(days)))
        start, is_scored = scale_held_amounts(before, 0), before.is_scored[0] & after.is_scored[0]
        period = {"date": pd.Timestamp(day), "days": days}
        scores = {
            "index_before": compute_gap_scores(start)[0],
            "index_after": compute_gap_scores(end)[0],
            "gap0_before": _compute_gap0(before),
            "gap0_after": _compute_gap0(after),
            "metric_count": (~np.isnan(end)).sum(axis=0),
        }
        rows = pd.DataFrame(period | {"artist": loader.artists} | scores)[is_scored]
        event = name_recent_events(events, rows.artist, rows.date - pd.Timedelta(days=days), rows.date)
        changes.append(rows.assign(change=rows.index_after - rows.index_before, event=event))
        metric, artist = changed = np.nonzero((np.abs(end - start) > 1e-12) & is_scored)
        contributions = {
            "artist": loader.artists[artist],
            "metric": loader.metrics[metric],
            "amount_before": before.held_amounts[0][changed],
            "amount_after": after.held_amounts[0][changed],
            "change": attribute_change(start, end)[changed],
        }
        causes.append(pd.DataFrame(period | contributions))
    return pd.concat(changes, ignore_index=True), pd.concat(causes, ignore_index=True)


def _compute_gap0(panel: Panel) -> np.ndarray:
    return compute_gap_scores(scale_amounts(get_scored_amounts(panel)[0], ceiling=panel.settings.ceiling))[0]


def attribute_change(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return each metric's Aumann-Shapley contribution to the change of GAP0 from `start` to `end`, as metric x artist.

    Integrates the gradient along the straight line between the scaled values. GAP0 is quadratic between the points at
    which two metrics cross, so the midpoint rule is exact on each segment.
    """
    change = end - start
    first, second = np.triu_indices(len(start), 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = (start[second] - start[first]) / (change[first] - change[second])
    crossings = np.sort(np.where((crossings > 0) & (crossings < 1), crossings, 1), axis=0)
    ones = np.ones((1, start.shape[1]))
    times = np.concatenate([0 * ones, crossings[(crossings < 1).any(axis=1)], ones])
    metric_count = np.maximum((~np.isnan(start)).sum(axis=0), 1)
    positions = np.arange(len(start))[:, None]
    mean_gradient, gradient = np.zeros(start.shape), np.empty(start.shape)
    for time, length in zip(times, np.diff(times, axis=0), strict=False):
        midpoint = start + change * (time + length / 2)
        order = np.argsort(midpoint, axis=0, kind="stable")
        uncovered = 1 - np.take_along_axis(midpoint, order, axis=0)
        neighbors = sum(np.take_along_axis(uncovered, (positions + side) % metric_count, axis=0) for side in (-1, 1))
        np.put_along_axis(gradient, order, neighbors, axis=0)
        mean_gradient += gradient * length
    return 100 * mean_gradient * change / metric_count
