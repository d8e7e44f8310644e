"""Causal scans of one metric's series for rises and spikes. A flow is a count per period or a counter's increase.

Each scan returns its signals as rows of (cell, start cell, reference cell, signal, baseline, value, usual growth,
excess log growth, standard deviation), and a daily array of log growth. Other artists' growth is compared on the day of
the reference cell.
"""

import numpy as np
from numba import njit

from groundswell.popularity.cleaning import COUNTER, GLITCH, HELD_BACK, MIN_LARGE_COUNT, MIN_MONTH_DAYS, VALID
from groundswell.popularity.series import MetricSeries

RISE, SPIKE, UNCONFIRMED_RISE, LEVEL_GROWTH = range(4)
RISE_RATIO, SPIKE_RATIO = 2.0, 4.0
# Relative to RISE_RATIO: the lowest step of a rise, and its latest steps. The latter bound grows with the decay from
# the peak. These three were chosen on Wikipedia views up to 2018.
MIN_STEP_SHARE, MIN_LATEST_SHARE, DECAY_EXPONENT = 0.85, 0.95, 0.1
MIN_BASELINE = 0.5  # Keeps ratios finite.
MIN_LEVEL_STD, MIN_FLOW_STD = 0.003, 0.04  # Lower bounds on the standard deviation of log growth.


@njit(cache=True, nogil=True)
def _get_windows(period: int) -> tuple[int, int, int]:
    """Return the observations that confirm a flow's rise, the days of a baseline, and its minimum observations."""
    if period >= MIN_MONTH_DAYS:
        return 1, 125, 3
    return (2, 56, 4) if period > 1 else (8, 56, 14)


# With a signature, numba compiles one version instead of one per literal argument.
@njit("float64[:, ::1](float64[:, ::1], int64, UniTuple(float64, 9))", cache=True, nogil=True)
def _append_row(rows: np.ndarray, row_count: int, row: tuple[float, ...]) -> np.ndarray:
    """Write `row` at index `row_count`, and return `rows` or an enlarged copy."""
    if row_count == len(rows):
        rows = np.concatenate((rows, rows))
    for column in range(len(row)):
        rows[row_count, column] = row[column]
    return rows


@njit("void(float64[::1], int64, float64)", cache=True, nogil=True)
def insert_sorted(window: np.ndarray, size: int, value: float) -> None:
    """Insert `value` among the first `size` elements of `window`, which are in ascending order."""
    while size and window[size - 1] > value:
        window[size], size = window[size - 1], size - 1
    window[size] = value


@njit("float64(float64[::1], int64)", cache=True, nogil=True)
def get_sorted_median(window: np.ndarray, size: int) -> float:
    return (window[(size - 1) // 2] + window[size // 2]) / 2


@njit(cache=True, nogil=True)
def _list_steps(series: MetricSeries, artist: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the cells and daily rates of a flow's steps, and the cell of the last counter fall before each step.

    Glitches stay in, because detecting one takes a later observation.
    """
    start, end = series.offsets[artist], series.offsets[artist + 1]
    cells, rates, fall_cells = np.empty(end - start, np.int64), np.empty(end - start), np.empty(end - start, np.int64)
    count, previous, last_fall = 0, -1, -1000
    for cell in range(start, end):
        if series.states[cell] not in (VALID, GLITCH, HELD_BACK):
            continue
        rate = series.values[cell] / series.periods[cell]
        if series.kind == COUNTER:
            rate = (series.values[cell] - series.values[previous]) / (cell - previous) if previous >= 0 else np.nan
            previous, last_fall = cell, cell if rate < 0 else last_fall
        if rate >= 0:
            cells[count], rates[count], fall_cells[count], count = cell, rate, last_fall, count + 1
    return cells[:count], rates[:count], fall_cells[:count]


@njit(cache=True, nogil=True)
def _is_significant(rate: float, baseline: float, day_count: int) -> bool:
    """Whether `rate` exceeds `baseline` over `day_count` days by more than Poisson noise in small counts."""
    return (rate - baseline) * day_count >= 5 * np.sqrt(baseline * day_count) + MIN_LARGE_COUNT


@njit(cache=True, nogil=True)
def scan_flows(series: MetricSeries) -> tuple[np.ndarray, np.ndarray]:
    """Signal the steps at which a flow has stayed near twice its baseline, or has returned from a spike."""
    rows, row_count = np.empty((64, 9)), 0
    growth, recent = np.full(len(series.values), np.nan, np.float32), np.empty(8)
    for artist in range(len(series.start_days)):
        cells, rates, fall_cells = _list_steps(series, artist)
        window, size, oldest = np.empty(len(cells)), 0, 0  # The sorted rates of steps `oldest` to `oldest + size - 1`.
        run_start, peak, baseline_before_run = -1, 0, 0.0
        for step in range(len(cells)):
            cell, rate, period = cells[step], rates[step], int(series.periods[cells[step]])
            confirm_count, baseline_days, min_count = _get_windows(period)
            first = step - confirm_count + 1
            while oldest + size < first:
                insert_sorted(window, size, rates[oldest + size])
                size += 1
            while size and cells[oldest] < cells[max(first, 0)] - baseline_days:
                for index in range(size - 1):
                    window[index] = window[index + 1] if window[index] >= rates[oldest] else window[index]
                oldest, size = oldest + 1, size - 1
            if size < min_count:
                run_start = -1
                continue
            baseline = get_sorted_median(window, size)
            base = max(baseline, MIN_BASELINE)
            growth[cell] = np.log(max(rate, MIN_BASELINE) / base)
            signal, start, value, reference = -1, step, rate, step
            if rate >= RISE_RATIO * base:
                if run_start < 0:
                    run_start, peak, baseline_before_run = step, step, baseline
                peak = step if rate > rates[peak] else peak
                if step > run_start and _is_significant(rate, baseline, period):
                    signal, start = UNCONFIRMED_RISE, run_start
            elif run_start >= 0:
                is_brief = step - run_start < max(confirm_count - 1, 1) + (period > 1) and rate < rates[peak] / 2
                is_large = rates[peak] >= SPIKE_RATIO * base and _is_significant(rates[peak], baseline, period)
                if is_brief and is_large and cells[run_start] - fall_cells[step] > 14 * period:
                    signal, start, value, reference = SPIKE, run_start, rates[peak], peak
                    baseline = baseline_before_run
                run_start = -1
            if rate >= MIN_STEP_SHARE * RISE_RATIO * base:
                for index in range(confirm_count):
                    insert_sorted(recent, index, rates[first + index])
                median = get_sorted_median(recent, confirm_count)
                latest = min(rate, rates[step - 1]) if period == 1 else rate
                decay = recent[confirm_count - 1] / max(latest, MIN_BASELINE)
                if (
                    recent[0] >= MIN_STEP_SHARE * RISE_RATIO * base
                    and median >= RISE_RATIO * base
                    and latest >= MIN_LATEST_SHARE * RISE_RATIO * base * decay**DECAY_EXPONENT
                    and _is_significant(median, baseline, confirm_count * period)
                    and (period < MIN_MONTH_DAYS or cell - fall_cells[step] > 2 * period)
                ):
                    signal, start, value, reference = RISE, first, median, step
                    baseline = get_sorted_median(window, size)
            if signal >= 0:
                # The interquartile range of a normal distribution is 1.35 standard deviations.
                std = np.log((window[3 * size // 4] + 1) / (window[size // 4] + 1)) / 1.35
                std = np.sqrt(std**2 + MIN_FLOW_STD**2 + 1 / (base * period + 1))
                excess = np.log(value / max(baseline, MIN_BASELINE))
                positions = float(cell), float(cells[start] - period + 1), float(cells[reference]), float(signal)
                rows = _append_row(rows, row_count, positions + (baseline, value, 0.0, excess, std))  # noqa: RUF005
                row_count += 1
    return rows[:row_count], growth


@njit(cache=True, nogil=True)
def _estimate_rounding_unit(before: float, after: float) -> float:
    """Return the power of ten that two counts are rounded to, assuming three significant digits: 1,000 for 123,000."""
    unit = 1.0
    while after >= 1000 * unit and after % (10 * unit) == 0 and before % unit == 0:
        unit *= 10
    return unit


@njit(cache=True, nogil=True)
def scan_levels(series: MetricSeries, min_z_score: float) -> tuple[np.ndarray, np.ndarray]:
    """Signal the observations at which a level's growth over a week, or a month, is an outlier among its last eight.

    Daily growth must hold on two consecutive observations. Only observations of a week ago or more are compared with,
    and whether those are glitches is known by then.
    """
    rows, row_count = np.empty((64, 9)), 0
    excesses = np.full(len(series.values), np.nan, np.float32)
    for artist in range(len(series.start_days)):
        start, end = series.offsets[artist], series.offsets[artist + 1]
        values, states, growth = series.values[start:end], series.states[start:end], np.full(end - start, np.nan)
        reference, earlier_reference, added, removed = -1, -1, 0, 0
        count, total, squares, previous_excess = 0, 0.0, 0.0, np.nan
        for day in range(end - start):
            if states[day] not in (VALID, GLITCH, HELD_BACK):
                continue
            period = int(series.periods[start + day])
            lag_days, min_lag_days = (period, 27) if period >= MIN_MONTH_DAYS else (7, 7 if period == 1 else 6)
            while added <= day - min_lag_days:
                if states[added] == VALID:
                    reference, earlier_reference = added, reference
                    if not np.isnan(growth[added]):
                        count, total, squares = count + 1, total + growth[added], squares + growth[added] ** 2
                added += 1
            while removed < added - 8 * lag_days:
                if states[removed] == VALID and not np.isnan(growth[removed]):
                    count, total, squares = count - 1, total - growth[removed], squares - growth[removed] ** 2
                removed += 1
            if reference < 0:
                continue
            before = values[reference]
            if earlier_reference >= 0 and period == 1:  # The recovery from a one-day dip is not growth.
                before = max(before, values[earlier_reference])
            growth[day] = np.log((values[day] + 1) / (before + 1)) * min(lag_days / (day - reference), 1)
            if count < _get_windows(period)[2]:
                continue
            mean = total / count
            excess = growth[day] - max(mean, 0)
            if period == 1:
                excess, previous_excess = excess if excess < previous_excess else previous_excess, excess
            excesses[start + day] = excess
            if excess >= min_z_score * MIN_LEVEL_STD:
                # Inflate the variance of a small sample, and add that of rounding.
                variance = max(squares / count - mean**2, 0) * (1 + (3 * lag_days / period / count) ** 2)
                variance += (_estimate_rounding_unit(before, values[day]) / (before + 1)) ** 2 + MIN_LEVEL_STD**2
                if excess >= min_z_score * np.sqrt(variance):
                    cell = float(start + day)
                    positions = cell, cell - max(period - 1, 1), cell, float(LEVEL_GROWTH)
                    measures = before, values[day], np.expm1(mean), excess, np.sqrt(variance)
                    rows = _append_row(rows, row_count, positions + measures)
                    row_count += 1
    return rows[:row_count], excesses
