"""Filters on one series' observations. `days` holds ascending day numbers, and `values` one value for each."""

import numpy as np
from numba import njit

LEVEL, COUNTER, COUNT = 0, 1, 2  # Metric kinds, as the kernels take them.
# An observation's state. The filters for FALSE_ZERO and REPEAT read no later observation; the one for GLITCH does.
MISSING, VALID, REPEAT, GLITCH, HELD_BACK, FALSE_ZERO = range(6)

CONFIRM_DAYS = 7  # A spike or dip that reverts within this many days is a glitch.
REFERENCE_DAYS = 21  # The maximum age of the daily observations that a value is compared with.
MAX_BATCH_DAYS = 14  # The longest interval between a counter's batch updates.
MIN_LARGE_COUNT = 30  # A smaller count can fall to zero by chance.
MIN_MONTH_DAYS, MAX_MONTH_DAYS = 28, 31


@njit(cache=True, nogil=True)
def infer_periods(days: np.ndarray, default_period: int) -> np.ndarray:
    """Return each observation's period in days (1, 7, or 28 to 31), from the shortest of its four preceding gaps.

    The first three observations use the first three gaps. A single observation gets `default_period`.
    """
    periods = np.full(len(days), default_period, np.int8)
    for index in range(len(days) if len(days) > 1 else 0):
        min_gap = 10_000
        for later in range(max(index - 3, 1), min(max(index, 3) + 1, len(days))):
            min_gap = min(min_gap, days[later] - days[later - 1])
        if min_gap >= MIN_MONTH_DAYS - 1:
            gap = days[index] - days[index - 1] if index else 0
            periods[index] = gap if MIN_MONTH_DAYS <= gap <= MAX_MONTH_DAYS else 30
        else:
            periods[index] = 7 if min_gap >= 6 else 1
    return periods


@njit(cache=True, nogil=True)
def mark_false_zeros(days: np.ndarray, values: np.ndarray, states: np.ndarray, kind: int) -> None:
    """Mark each 0 that follows a large value, because services return 0 on failure. A count needs two large values."""
    last_positive, large_count = -1, 0
    for index in range(len(days)):
        if values[index] > 0:
            last_positive, large_count = index, large_count + 1 if values[index] >= MIN_LARGE_COUNT else 0
        elif large_count >= (2 if kind == COUNT else 1) and days[index] - days[last_positive] <= REFERENCE_DAYS:
            states[index] = FALSE_ZERO


@njit(cache=True, nogil=True)
def mark_repeats(days: np.ndarray, values: np.ndarray, states: np.ndarray) -> None:
    """Mark the unchanged values of a counter that its service updates in batches, so that a batch is one step.

    An unchanged value is a repeat for `MAX_BATCH_DAYS` after an increase too large to be followed by none.
    """
    last_change, is_batched, has_changed = -1, False, False
    for index in range(len(days)):
        if states[index] != VALID:
            continue
        if last_change < 0:
            last_change = index
            continue
        increase, elapsed_days = values[index] - values[last_change], days[index] - days[last_change]
        if increase == 0:
            if is_batched and elapsed_days <= MAX_BATCH_DAYS and days[index] - days[index - 1] < 6:
                states[index] = REPEAT
            continue
        is_batched = increase >= MIN_LARGE_COUNT or (increase >= 7 and elapsed_days >= 6)
        if not has_changed and is_batched and elapsed_days <= MAX_BATCH_DAYS:
            is_beside_repeat = index > last_change + 1 or (index + 1 < len(days) and values[index + 1] == values[index])
            if is_beside_repeat:  # The first batch began at an unknown date, so the series starts at its end.
                for earlier in range(index):
                    states[earlier] = REPEAT
        last_change, has_changed = index, True


@njit(cache=True, nogil=True)
def find_spikes(days: np.ndarray, values: np.ndarray, periods: np.ndarray, is_counter: bool) -> np.ndarray:
    """Return True for each jump from the preceding three to six observations that the next one does not confirm.

    A weekly or monthly jump stands until an observation contradicts it, as a confirmation would come too late.
    """
    is_spike = np.zeros(len(days), np.bool_)
    for index in range(1, len(days)):
        value, previous, period = values[index], values[index - 1], int(periods[index])
        jump = abs(value - previous)
        has_next = index + 1 < len(days) and days[index + 1] - days[index] < CONFIRM_DAYS + period
        next_value = values[index + 1] if has_next else np.nan
        if is_counter:
            is_spike[index] = previous <= next_value < value
        if jump < 5 or jump < 0.05 * previous or (period > 1 and not has_next):
            continue
        low, high, reference_count = np.inf, -np.inf, 0
        for earlier in range(max(index - 6, 0), index):
            if days[index] - days[earlier] <= REFERENCE_DAYS * period:
                low, high, reference_count = min(low, values[earlier]), max(high, values[earlier]), reference_count + 1
        is_sudden = reference_count >= 3 and jump > 8 * (high - low)
        if is_counter:
            is_spike[index] |= not has_next and is_sudden and value > previous
        else:
            is_large = jump >= 0.2 * max(value, previous) and high - low <= 0.1 * previous
            is_extreme = reference_count == 6 and value > 4 * high and high < 2 * low and jump >= 100
            is_spike[index] = ((is_sudden and is_large) or is_extreme) and not abs(next_value - previous) > jump / 4
    return is_spike


@njit(cache=True, nogil=True)
def mark_dips(days: np.ndarray, values: np.ndarray, is_glitch: np.ndarray) -> None:
    """Set `is_glitch` for each counter drop that recovers within `CONFIRM_DAYS`, so that the recovery is not a gain."""
    peak_index = 0
    for index in range(1, len(days)):
        if is_glitch[index]:
            continue
        if values[index] < values[peak_index] and days[index] - days[peak_index] <= CONFIRM_DAYS:
            for later in range(index + 1, min(index + CONFIRM_DAYS + 1, len(days))):
                if days[later] - days[index] <= CONFIRM_DAYS and values[later] >= values[peak_index]:
                    is_glitch[index] = True
        if not is_glitch[index]:
            peak_index = index
