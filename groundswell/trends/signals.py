"""The weekly series on which artists are compared: one per metric, and their share of each service's charts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import pandas as pd
from duckdb import ColumnExpression, ConstantExpression, DuckDBPyRelation

from groundswell.date_range import get_week_start
from groundswell.trends.history import SCOUTING_WEEKS
from groundswell.trends.panel import UNSPECIFIED_SERVICE

SIZE_WEEKS = 4  # An artist's size is their mean over this many weeks.
OUTCOME_WEEKS = 12
CHART_FLOOR = 0.25  # Relative to a chart's mean entry: about half of its last entry.


@dataclass(frozen=True)
class Signal:
    name: str
    label: str  # For sentences.
    artists: np.ndarray
    last_monday: date
    values: np.ndarray  # Week x artist. NaN is unknown, and 0 is off the charts.
    floor: float  # Added before taking logs.
    place_counts: np.ndarray | None = None  # Week x artist, for charts.
    best_ranks: np.ndarray | None = None  # Likewise, and NaN off the charts. The values are then percentages.
    is_flow: bool = False  # Whether it counts plays or views per period, where a surge usually decays.

    @cached_property
    def means(self) -> np.ndarray:
        padded = np.pad(self.values, ((SIZE_WEEKS - 1, 0), (0, 0)), constant_values=np.nan)
        windows = np.stack([padded[offset : offset + len(self.values)] for offset in range(SIZE_WEEKS)])
        counts = (~np.isnan(windows)).sum(axis=0)
        return np.nansum(windows, axis=0) / np.where(counts > 0, counts, np.nan)

    @cached_property
    def log_sizes(self) -> np.ndarray:
        return np.log(self.means + self.floor)

    @cached_property
    def log_values(self) -> np.ndarray:
        return np.log(self.values + self.floor)

    def format_amount(self, value: float) -> str:
        if self.best_ranks is not None:
            return f"{value:.1f}%" if value >= 1 else f"{value:.2g}%"
        return format_amount(value)

    def get_monday(self, week: int) -> date:
        return self.last_monday - timedelta(weeks=len(self.values) - 1 - int(week))


def iter_chart_signals(artist_chart_weeks: DuckDBPyRelation) -> Iterator[Signal]:
    for service, rows in artist_chart_weeks.df().groupby("service"):
        columns, artists = pd.factorize(rows.artist, sort=True)
        weeks = ((rows.week - rows.week.min()).dt.days // 7).to_numpy()
        shares, place_counts, best_ranks = np.zeros((3, weeks.max() + 1, len(artists)))
        shares[weeks, columns], place_counts[weeks, columns] = rows.share, rows.place_count
        best_ranks[:] = np.nan
        best_ranks[weeks, columns] = rows.best_rank
        shares[~shares.any(axis=1)] = np.nan
        floor = 100 * CHART_FLOOR / rows.groupby("week").entry_count.sum().median()
        label = "chart share" if service == UNSPECIFIED_SERVICE else f"share of the {service} charts"
        names, last_monday = (f"{service} charts", label), rows.week.max().date()
        yield Signal(*names, artists.to_numpy(object), last_monday, 100 * shares, floor, place_counts, best_ranks)


def iter_metric_signals(metrics: DuckDBPyRelation, get_kind: Callable[[str], str]) -> Iterator[Signal]:
    """Weeks end on each metric's latest day. A lifetime counter enters as its weekly increase."""
    summaries = metrics.aggregate("metric, max(date), mode(period)", "metric").order("metric").fetchall()
    for metric, last_date, period in summaries:
        kind = get_kind(metric)
        if kind == "ignored":
            continue
        is_counter = kind == "counter" and period is None
        rows = (
            metrics.filter(ColumnExpression("metric") == ConstantExpression(metric))
            .select(f"artist, value, DATE '{last_date}' - date AS age_days")
            .filter(f"value >= 0 AND age_days < {7 * SCOUTING_WEEKS}")
            .aggregate("artist, age_days // 7 AS age_weeks, fsum(value) / count(*) AS value, avg(age_days) AS age_days")
            .df()
        )
        if rows.empty:
            continue
        weeks = range(rows.age_weeks.max(), -1, -1)
        values, ages = (
            rows.pivot(index="age_weeks", columns="artist", values=name).reindex(weeks)
            for name in ("value", "age_days")
        )
        if is_counter:
            increases = 7 * (values - values.ffill().shift()) / (ages.ffill().shift() - ages)
            values = increases.where(increases >= 0)  # A counter that falls was reset.
        values = values.ffill(limit=4 if period == "month" else 1)
        label = metric.replace("_", " ") + (" a week" if is_counter else "")
        artists, last_monday = values.columns.to_numpy(object), get_week_start(last_date)
        yield Signal(metric, label, artists, last_monday, values.to_numpy(), 1, is_flow=kind != "level")


def format_amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def format_growth(start: float, end: float) -> str:
    """Such as `up 40%`. `start` must be positive."""
    change = end / start - 1
    return "unchanged" if abs(change) < 0.005 else f"{'up' if change > 0 else 'down'} {abs(change):,.0%}"
