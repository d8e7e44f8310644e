"""The examples that forecasts are fitted on. Every quantity is on the scale log(1 + rate)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from groundswell.popularity.cleaning import LEVEL
from groundswell.popularity.series import MetricSeries
from groundswell.popularity.signals import get_sorted_median, insert_sorted

HORIZON_DAYS = (7, 28)
YEAR_DAYS = 364  # Whole weeks, so that weekdays align.
FLOW_FEATURE_COUNT, LEVEL_FEATURE_COUNT = 19, 6


@dataclass(frozen=True)
class Examples:
    """One row per artist and origin day. `rule` and `outcome` are per horizon, and relative to `reference`."""

    artists: np.ndarray
    days: np.ndarray
    features: np.ndarray
    reference: np.ndarray  # A flow's median over 28 days, or a level's last value.
    scale: np.ndarray  # Proportional to the expected error.
    rule: np.ndarray  # A flow repeats its last days, and a level does not change.
    outcome: np.ndarray  # NaN where it is not observed.

    def select_rows(self, rows: np.ndarray) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))


def build_examples(series: MetricSeries, cells: np.ndarray, origin_days: np.ndarray | None = None) -> Examples:
    """Build an example from the history up to each of `cells`. Horizons follow `origin_days`, or else the cell."""
    artists, days = series.locate_cells(cells)
    origin_days = days if origin_days is None else origin_days
    features = np.zeros((len(cells), LEVEL_FEATURE_COUNT if series.kind == LEVEL else FLOW_FEATURE_COUNT))
    reference, scale = np.empty((2, len(cells)))
    rule, outcome = np.zeros((2, len(cells), len(HORIZON_DAYS)))
    _fill_examples(series, artists, cells, origin_days - days, features, reference, scale, rule, outcome)
    return Examples(artists, origin_days, np.nan_to_num(features), reference, scale, rule, outcome)


@njit(cache=True, nogil=True)
def _fill_examples(
    series: MetricSeries,
    artists: np.ndarray,
    cells: np.ndarray,
    delays: np.ndarray,
    features: np.ndarray,
    reference: np.ndarray,
    scale: np.ndarray,
    rule: np.ndarray,
    outcome: np.ndarray,
) -> None:
    logs, window = np.empty(0), np.empty(91)
    for row in range(len(cells)):
        start, end = series.offsets[artists[row]], series.offsets[artists[row] + 1]
        rates, day, period = series.rates[start:end], cells[row] - start, int(series.periods[cells[row]])
        if series.kind == LEVEL:
            reference[row], scale[row] = _describe_level(rates, day, features[row])
        else:
            if row == 0 or artists[row] != artists[row - 1]:
                logs = np.log1p(rates)
            reference[row], scale[row] = _describe_flow(rates, logs, day, period, features[row], window)
        for column, horizon in enumerate(HORIZON_DAYS):
            last_day = day + delays[row] + horizon
            actual = rates[last_day] if last_day < len(rates) else np.nan
            if series.kind != LEVEL:
                rule[row, column] = np.log1p(_compute_mean(rates, day, horizon, 1)) - reference[row]
                actual += _compute_mean(rates, last_day, horizon, 0.75 * horizon) - actual  # NaN stays NaN.
            outcome[row, column] = np.log1p(actual) - reference[row]


# With a signature, numba compiles one version instead of one per literal argument.
@njit("float64(float64[::1], int64, int64, float64)", cache=True, nogil=True)
def _compute_mean(values: np.ndarray, last_day: int, day_count: int, min_count: float) -> float:
    """Return the mean of the known values in the `day_count` days to `last_day`, or NaN with under `min_count`."""
    total, count = 0.0, 0
    for day in range(max(last_day - day_count + 1, 0), min(last_day + 1, len(values))):
        if not np.isnan(values[day]):
            total, count = total + values[day], count + 1
    return total / count if count >= min_count else np.nan


@njit(cache=True, nogil=True)
def _describe_level(levels: np.ndarray, day: int, features: np.ndarray) -> tuple[float, float]:
    """Fill `features` with past changes and the distances from recent means, and return the reference and scale."""
    reference = np.log1p(levels[day])
    for column, lag in enumerate((1, 7, 14, 28)):
        features[column] = reference - np.log1p(levels[max(day - lag, 0)])
        if np.isnan(features[column]) and column:
            features[column] = features[column - 1]
    features[4] = reference - np.log1p(_compute_mean(levels, day, 7, 1))
    features[5] = reference - np.log1p(_compute_mean(levels, day, 56, 1))
    total, weight = 0.0, 0.0
    for week in range(min(8, day // 7)):
        change = abs(np.log((levels[day - 7 * week] + 1) / (levels[day - 7 * week - 7] + 1)))
        if not np.isnan(change):
            total, weight = total + change * 0.75**week, weight + 0.75**week
    return reference, (total / weight if weight else 0.01) + 0.3 / (levels[day] + 1) + 1e-5


@njit(cache=True, nogil=True)
def _describe_flow(
    rates: np.ndarray, logs: np.ndarray, day: int, period: int, features: np.ndarray, window: np.ndarray
) -> tuple[float, float]:
    """Fill `features` with recent levels, their excess over medians, the weekday and the season.

    The positive parts let a linear model decay a spike faster than a dip. Returns the reference and scale.
    """
    size, week_min, week_median, week_max = 0, 0.0, 0.0, 0.0
    reference, volatility, step_count = 0.0, 0.0, 0
    for lag in range(len(window)):
        if lag <= day and not np.isnan(logs[day - lag]):
            insert_sorted(window, size, logs[day - lag])
            size += 1
            if lag + period <= day and not np.isnan(logs[day - lag - period]):
                volatility += min(abs(logs[day - lag] - logs[day - lag - period]), 0.5)
                step_count += 1
        if lag == 6:
            week_min, week_median, week_max = window[0], get_sorted_median(window, size), window[size - 1]
        elif lag == 27:
            reference = get_sorted_median(window, size)
    volatility = volatility / step_count if step_count else 0.2
    weekday_effect = 0.0
    for earlier in range(day - 7, max(day - 57, 0), -7):
        deviation = logs[earlier] - _compute_mean(logs, earlier + 3, 7, 7)
        weekday_effect += 0 if np.isnan(deviation) else min(max(deviation, -0.3), 0.3) / 8
    last_year = _compute_seasonal_change(logs, day - YEAR_DAYS, 28)
    year_before = _compute_seasonal_change(logs, day - 2 * YEAR_DAYS, 28)
    latest, week_mean = logs[day] - reference, _compute_mean(logs, day, 7, 1) - reference
    values = (
        1.0,
        latest,
        logs[day - 1] - reference,
        week_mean,
        np.log1p(_compute_mean(rates, day, 28, 1)) - reference,
        get_sorted_median(window, size) - reference,
        min(get_sorted_median(window, size) - reference, 0.0),
        _compute_mean(logs, day, YEAR_DAYS, 1) - reference,
        week_max - logs[day],
        max(logs[day] - week_median, 0.0),
        max(latest - 0.7, 0.0),
        max(week_mean, 0.0),
        max(week_min - reference, 0.0),
        min(latest - weekday_effect - week_mean, 0.0),
        weekday_effect,
        volatility,
        min(max(last_year, -0.2), 0.2),
        min(max(_compute_seasonal_change(logs, day - YEAR_DAYS, 7), -0.3), 0.3),
        max(min(last_year, year_before), 0.0)
        + min(max(last_year, year_before), 0.0),  # The part that both years share.
    )
    for column in range(len(values)):
        features[column] = values[column]
    return reference, volatility + 0.25 * abs(week_mean) + 0.1 * abs(latest) + 0.01


@njit(cache=True, nogil=True)
def _compute_seasonal_change(logs: np.ndarray, day: int, day_count: int) -> float:
    """Return the change from the `day_count` days up to `day` to the 28 after it, or 0 if either is unknown."""
    change = _compute_mean(logs, day + 28, 28, 14) - _compute_mean(logs, day, day_count, day_count / 2)
    return 0.0 if np.isnan(change) else change
