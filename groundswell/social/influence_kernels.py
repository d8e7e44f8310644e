"""Numba kernels that detect influence events, and the permutation null model for their expected count."""

from dataclasses import dataclass

import numba
import numpy as np
from scipy.sparse import csr_array

from groundswell.social.listen_arrays import DAY_US, SECOND_US, ListenHistories

NO_LAG = np.iinfo(np.int32).max
_BINARY_SEARCH_COST = 16  # The cost of one binary search in a friend list, relative to checking one friend.


@dataclass(frozen=True)
class InfluencePairs:
    """Rows of a `ListenHistories`: each influenced first listen, ascending, and a friend's latest prior listen."""

    follower_rows: np.ndarray
    influencer_rows: np.ndarray
    lags_s: np.ndarray
    is_first: np.ndarray  # For every row: whether it is its listener's first listen of the song.


def find_pairs(histories: ListenHistories, friends: csr_array, window_s: int, start_us: int) -> InfluencePairs:
    """Pair each first listen from `start_us` on with every friend who listened less than `window_s` before it."""
    capacity = len(histories.times)
    is_first = np.zeros(capacity, bool)
    # With unsigned indices, numba omits the check for a negative index.
    friend_arrays = friends.indptr.astype(np.int64), friends.indices.astype(np.int32, copy=False).view(np.uint32)
    listen_arrays = histories.starts, histories.times, histories.listeners.view(np.uint32)
    while True:
        pair_rows = np.empty((2, capacity), np.int64)
        rows_by_listener = np.full((2, friends.shape[0]), -1, np.int32)
        pair_count = _scan_windows(
            *listen_arrays, *friend_arrays, window_s * SECOND_US, start_us, rows_by_listener, is_first, pair_rows
        )
        if pair_count <= capacity:
            follower_rows, influencer_rows = pair_rows[:, :pair_count]
            lags_s = (histories.times[follower_rows] - histories.times[influencer_rows]) // SECOND_US
            return InfluencePairs(follower_rows, influencer_rows, lags_s.astype(np.int32), is_first)
        capacity = pair_count


def compute_earlier_lags(
    songs: np.ndarray, influencers: np.ndarray, lags_s: np.ndarray, listener_count: int
) -> np.ndarray:
    """Return, for each event, the minimum lag of earlier events with the same song and influencer, or `NO_LAG`.

    Events must be sorted by song.
    """
    earlier_lags_s = np.empty_like(lags_s)
    _compute_running_minima(songs, influencers, lags_s, np.full((2, listener_count), -1, np.int32), earlier_lags_s)
    return earlier_lags_s


def permute_new_listeners(histories: ListenHistories, is_first: np.ndarray, seed: int) -> ListenHistories:
    """Randomly permute, within each song and week, the listeners whose first listen is in that week.

    This preserves every timestamp, and each song's set of listeners per week. Weeks are also split at month boundaries,
    so that later listens never change an earlier month.
    """
    first_day = int(histories.times.min()) // DAY_US
    days = np.arange(first_day, histories.times.max() // DAY_US + 1).astype("datetime64[D]")
    weeks = np.cumsum(np.is_busday(days, weekmask="Mon") | (days == days.astype("datetime64[M]")))
    permutation = np.arange(histories.listeners.max() + 1, dtype=np.int32)
    permuted_listeners = np.empty_like(histories.listeners)
    listen_arrays = histories.starts, histories.times, histories.listeners
    _permute_within_weeks(
        *listen_arrays, is_first, weeks, first_day, seed, permutation, np.empty_like(permutation), permuted_listeners
    )
    return ListenHistories(histories.song_ids, histories.starts, histories.times, permuted_listeners)


@numba.njit(cache=True, nogil=True)
def _scan_windows(
    starts: np.ndarray,
    times: np.ndarray,
    listeners: np.ndarray,
    friend_starts: np.ndarray,
    friends: np.ndarray,
    window_us: int,
    start_us: int,
    rows_by_listener: np.ndarray,
    is_first: np.ndarray,
    pair_rows: np.ndarray,
) -> int:
    """Write pairs to `pair_rows` up to its capacity, and return the total number of pairs."""
    first_row, latest_row = rows_by_listener[0], rows_by_listener[1]
    pair_count = 0
    for song in range(len(starts) - 1):
        # Rows [window_start, window_end) precede the listen by more than 0 and less than `window_us`.
        start = window_start = window_end = starts[song]
        for row in range(start, starts[song + 1]):
            listener = listeners[row]
            if first_row[listener] >= start:
                continue
            first_row[listener], is_first[row] = row, True
            while times[window_end] < times[row]:
                latest_row[listeners[window_end]] = window_end
                window_end += 1
            while times[window_start] <= times[row] - window_us:
                window_start += 1
            if window_start == window_end or times[row] < start_us:
                continue
            # Iterate over the window or the friend list, whichever is cheaper, to bound the work for hits and hubs.
            listener_friends = friends[friend_starts[listener] : friend_starts[listener + 1]]
            if (window_end - window_start) * _BINARY_SEARCH_COST < len(listener_friends):
                for influencer_row in range(window_start, window_end):
                    if (
                        _contains_sorted(listener_friends, listeners[influencer_row])
                        and latest_row[listeners[influencer_row]] == influencer_row
                    ):
                        pair_count = _append_pair(pair_rows, pair_count, row, influencer_row)
            else:
                for index in range(len(listener_friends)):
                    if latest_row[listener_friends[index]] >= window_start:
                        pair_count = _append_pair(pair_rows, pair_count, row, latest_row[listener_friends[index]])
    return pair_count


@numba.njit(cache=True, nogil=True, inline="always")
def _contains_sorted(sorted_values: np.ndarray, value: int) -> bool:
    """Branchless binary search. `sorted_values` must not be empty."""
    low, length = 0, len(sorted_values)
    while length > 1:
        low += length // 2 * (sorted_values[low + length // 2] <= value)
        length -= length // 2
    return sorted_values[low] == value


@numba.njit(cache=True, nogil=True, inline="always")
def _append_pair(pair_rows: np.ndarray, pair_count: int, follower_row: int, influencer_row: int) -> int:
    """Store the pair if `pair_rows` has capacity for it, and return the new count."""
    if pair_count < pair_rows.shape[1]:
        pair_rows[0, pair_count], pair_rows[1, pair_count] = follower_row, influencer_row
    return pair_count + 1


@numba.njit(cache=True, nogil=True)
def _compute_running_minima(
    songs: np.ndarray, influencers: np.ndarray, lags_s: np.ndarray, state: np.ndarray, earlier_lags_s: np.ndarray
) -> None:
    """Fill `earlier_lags_s`. Per influencer, `state[0]` is the current song and `state[1]` its minimum lag."""
    for event in range(len(songs)):
        influencer = influencers[event]
        earlier_lags_s[event] = state[1, influencer] if state[0, influencer] == songs[event] else NO_LAG
        state[0, influencer] = songs[event]
        state[1, influencer] = lags_s[event] if lags_s[event] < earlier_lags_s[event] else earlier_lags_s[event]


@numba.njit(cache=True, nogil=True)
def _permute_within_weeks(
    starts: np.ndarray,
    times: np.ndarray,
    listeners: np.ndarray,
    is_first: np.ndarray,
    weeks: np.ndarray,
    first_day: int,
    seed: int,
    permutation: np.ndarray,
    new_listeners: np.ndarray,
    permuted_listeners: np.ndarray,
) -> None:
    """Fill `permuted_listeners` by a Fisher-Yates shuffle with an inline generator.

    `permutation` starts as the identity.
    """
    for song in range(len(starts) - 1):
        week_start = week_end = starts[song]
        while week_start < starts[song + 1]:
            week, new_count = weeks[times[week_start] // DAY_US - first_day], 0
            # Seed from the week's first timestamp, so that the result is independent of how songs are chunked.
            rng_state = times[week_start] + seed
            while week_end < starts[song + 1] and weeks[times[week_end] // DAY_US - first_day] == week:
                if is_first[week_end]:
                    new_listeners[new_count] = listeners[week_end]
                    new_count += 1
                    rng_state = (rng_state ^ rng_state >> 29) * 6364136223846793005 + 1442695040888963407
                    random_index = (rng_state >> 32 & 0x7FFFFFFF) * new_count >> 31
                    current, other = listeners[week_end], new_listeners[random_index]
                    permutation[current], permutation[other] = permutation[other], permutation[current]
                week_end += 1
            for row in range(week_start, week_end):
                permuted_listeners[row] = permutation[listeners[row]]
            for index in range(new_count):
                permutation[new_listeners[index]] = new_listeners[index]
            week_start = week_end
