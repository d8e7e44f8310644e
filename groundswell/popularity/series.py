"""One metric's series, as ragged daily arrays: each artist has a contiguous segment that spans their own dates.

A series is always derived from its whole history, so a day's values do not depend on the range that is requested.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from groundswell.popularity import cleaning
from groundswell.popularity.cleaning import COUNT, COUNTER, LEVEL, MAX_MONTH_DAYS, MIN_MONTH_DAYS, REPEAT, VALID


class MetricSeries(NamedTuple):
    """Element `offsets[artist] + day - start_days[artist]` of each daily array is that artist and day number."""

    kind: int
    offsets: np.ndarray
    start_days: np.ndarray
    values: np.ndarray  # As observed, with NaN where missing.
    states: np.ndarray  # One of the states in `cleaning`.
    periods: np.ndarray  # The observation's period in days, and 0 where missing.
    rates: np.ndarray  # The interpolated level, or the count per day. NaN where unknown.
    amounts: np.ndarray  # The level, or the total over the window, carried forward. NaN where unknown.

    def locate_cells(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the artist indices and day numbers of indices into the daily arrays."""
        artists = np.searchsorted(self.offsets, cells, side="right") - 1
        return artists, cells - self.offsets[artists] + self.start_days[artists]

    def gather_days(self, array: np.ndarray, days: np.ndarray, fill_value: float = np.nan) -> np.ndarray:
        """Return a daily `array` as day x artist, with `fill_value` outside an artist's segment."""
        result = np.full((len(days), len(self.start_days)), fill_value, array.dtype)
        _gather_days(array, self.offsets, self.start_days, days, result)
        return result


@njit(cache=True, nogil=True)
def _gather_days(
    array: np.ndarray, offsets: np.ndarray, start_days: np.ndarray, days: np.ndarray, result: np.ndarray
) -> None:
    for row in range(len(days)):
        for artist in range(len(start_days)):
            cell = offsets[artist] + days[row] - start_days[artist]
            if offsets[artist] <= cell < offsets[artist + 1]:
                result[row, artist] = array[cell]


@njit(cache=True, nogil=True)
def find_last_observations(series: MetricSeries, artists: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return the cell of each artist's last valid observation with a known rate, on or before each day, or -1."""
    cells = np.full(len(artists), -1)
    for row in range(len(artists)):
        start, end = series.offsets[artists[row]], series.offsets[artists[row] + 1]
        for cell in range(min(start + days[row] - series.start_days[artists[row]], end - 1), start - 1, -1):
            if series.states[cell] == VALID and not np.isnan(series.rates[cell]):
                cells[row] = cell
                break
    return cells


@njit(cache=True, nogil=True)
def find_held_amounts(series: MetricSeries, day: int, latest_day: int) -> np.ndarray:
    """Return each artist's last known amount on or before `day`, else their first one up to `latest_day`, else NaN."""
    held = np.full(len(series.start_days), np.nan)
    for artist in range(len(held)):
        start, end = series.offsets[artist], series.offsets[artist + 1]
        origin = start - series.start_days[artist]
        for cell in range(min(origin + day, end - 1), start - 1, -1):
            if not np.isnan(series.amounts[cell]):
                held[artist] = series.amounts[cell]
                break
        for cell in range(start, min(origin + latest_day + 1, end)):
            if not np.isnan(held[artist]):
                break
            held[artist] = series.amounts[cell]
    return held


@njit(cache=True, nogil=True)
def derive_series(
    series: MetricSeries, default_period: int, window_days: int, carry_days: int, drop_glitches: bool
) -> np.ndarray:
    """Fill `states`, `rates`, `amounts` and the unstated `periods` from `values`.

    Returns each artist's first day number with a known amount, or the maximum integer.
    """
    first_days = np.full(len(series.start_days), np.iinfo(np.int64).max)
    for artist in range(len(first_days)):
        segment = slice(series.offsets[artist], series.offsets[artist + 1])
        values, states, periods = series.values[segment], series.states[segment], series.periods[segment]
        rates, amounts = series.rates[segment], series.amounts[segment]
        days = _classify_observations(values, states, periods, series.kind, default_period, drop_glitches)
        if series.kind == COUNT:
            _sum_counts(days, values, periods, rates, amounts, window_days, carry_days)
        else:
            _interpolate_values(days, values, periods, rates, amounts, series.kind, window_days, carry_days)
        _carry_amounts(states, periods, amounts, series.kind, carry_days)
        for day in range(len(amounts)):
            if not np.isnan(amounts[day]):
                first_days[artist] = series.start_days[artist] + day
                break
    return first_days


@njit(cache=True, nogil=True)
def _classify_observations(
    values: np.ndarray, states: np.ndarray, periods: np.ndarray, kind: int, default_period: int, drop_glitches: bool
) -> np.ndarray:
    """Fill one segment's `states` and `periods`, and return the days of its valid observations."""
    days, observed, count = np.empty(len(values), np.int64), np.empty(len(values)), 0
    for day in range(len(values)):
        if not np.isnan(values[day]):
            days[count], observed[count], count = day, values[day], count + 1
    observed_states = np.full(count, VALID, np.int8)
    if drop_glitches:
        cleaning.mark_false_zeros(days[:count], observed[:count], observed_states, kind)
    if kind == COUNTER:
        cleaning.mark_repeats(days[:count], observed[:count], observed_states)
    count = 0
    for index in range(len(observed_states)):
        states[days[index]] = observed_states[index]
        if observed_states[index] == VALID:
            days[count], observed[count], count = days[index], observed[index], count + 1
    inferred_periods = cleaning.infer_periods(days[:count], default_period)
    is_glitch = np.zeros(count, np.bool_)
    if drop_glitches and kind != COUNT:  # A one-day spike in a count is real.
        is_glitch = cleaning.find_spikes(days[:count], observed[:count], inferred_periods, kind == COUNTER)
        if kind == COUNTER:
            cleaning.mark_dips(days[:count], observed[:count], is_glitch)
    count = 0
    for index in range(len(is_glitch)):
        day = days[index]
        periods[day] = periods[day] or inferred_periods[index]
        if is_glitch[index]:
            states[day] = cleaning.HELD_BACK if index == len(is_glitch) - 1 else cleaning.GLITCH
        else:
            days[count], count = day, count + 1
    return days[:count]


@njit(cache=True, nogil=True)
def _sum_window(rates: np.ndarray, end: int, window_days: int, min_known_days: int) -> float:
    """Return the sum of the rates in the window that ends at `end`, extrapolated from at least `min_known_days`."""
    total, known_days = 0.0, 0
    for day in range(max(end - window_days + 1, 0), end + 1):
        if not np.isnan(rates[day]):
            total, known_days = total + rates[day], known_days + 1
    return total * (window_days / known_days) if known_days >= max(min_known_days, 1) else np.nan


@njit(cache=True, nogil=True)
def _sum_counts(
    days: np.ndarray,
    values: np.ndarray,
    periods: np.ndarray,
    rates: np.ndarray,
    amounts: np.ndarray,
    window_days: int,
    carry_days: int,
) -> None:
    """Spread each count over its period, carry the rate through short gaps, and sum complete windows."""
    for day in days:
        rates[day - periods[day] + 1 : day + 1] = values[day] / periods[day]
    for index in range(len(days)):
        day = days[index]
        next_day = days[index + 1] if index + 1 < len(days) else len(rates)
        # February alone is two days short of the default window.
        min_known_days = window_days - 2 if periods[day] >= MIN_MONTH_DAYS else window_days
        amounts[day] = _sum_window(rates, day, window_days, min_known_days)
        for gap_day in range(day + 1, min(day + carry_days + 1, next_day)):
            if np.isnan(rates[gap_day]):
                rates[gap_day] = rates[day]
                if periods[day] == 1:
                    amounts[gap_day] = _sum_window(rates, gap_day, window_days, window_days)
    if len(days):
        rates[days[-1] + 1 :] = np.nan


@njit(cache=True, nogil=True)
def _interpolate_values(
    days: np.ndarray,
    values: np.ndarray,
    periods: np.ndarray,
    rates: np.ndarray,
    amounts: np.ndarray,
    kind: int,
    window_days: int,
    carry_days: int,
) -> None:
    """Interpolate a level or a counter between observations. A counter's fall is a reset, with an unknown rate."""
    first_day = 0  # The first observation since the last gap that was too long to interpolate.
    for index in range(len(days)):
        day, previous_day = days[index], days[max(index - 1, 0)]
        if index == 0 or day - previous_day > max(window_days + carry_days, 2 * periods[day] + 2):
            first_day = day
        else:
            slope = (values[day] - values[previous_day]) / (day - previous_day)
            for gap_day in range(previous_day + 1, day + 1):
                if kind == LEVEL:
                    rates[gap_day] = values[previous_day] + slope * (gap_day - previous_day)
                elif slope >= 0:
                    rates[gap_day] = slope
        if kind == LEVEL:
            rates[day] = amounts[day] = values[day]
        elif day - first_day >= (window_days - 2 if periods[day] >= MIN_MONTH_DAYS else window_days):
            amounts[day] = _sum_window(rates, day, window_days, (window_days + 1) // 2)


@njit(cache=True, nogil=True)
def _carry_amounts(states: np.ndarray, periods: np.ndarray, amounts: np.ndarray, kind: int, carry_days: int) -> None:
    """Carry each amount until `carry_days` after the next observation was due. Daily counts are already carried."""
    amount, last_day = np.nan, -1
    for day in range(len(amounts)):
        if states[day] == VALID and not np.isnan(amounts[day]):
            amount, period = amounts[day], MAX_MONTH_DAYS if periods[day] >= MIN_MONTH_DAYS else int(periods[day])
            last_day = day if kind == COUNT and period == 1 else day + period - 1 + carry_days
        elif states[day] == REPEAT and day <= last_day:
            last_day = max(last_day, day + carry_days)
        if day <= last_day:
            amounts[day] = amount
