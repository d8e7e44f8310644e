"""Listens as NumPy arrays grouped by song: the input of the influence and feature kernels."""

from dataclasses import dataclass
from itertools import pairwise

import numba
import numpy as np
from duckdb import DuckDBPyRelation
from scipy.sparse import csr_array

from groundswell.graphs.measures import build_undirected_adjacency
from groundswell.parallel import THREAD_COUNT, map_in_threads

SECOND_US = 1_000_000  # Times are microseconds since 1970.
DAY_US = 86_400 * SECOND_US
_LISTENS_PER_GB = 8_000_000
_BLOCK_BITS = 8
_BATCH_ROWS = 1 << 17


@dataclass(frozen=True)
class ListenerIndex:
    """Maps the ids of listeners with listens to dense indices.

    Indices follow name order, so that no result depends on ids.
    """

    ids: np.ndarray
    index_by_id: np.ndarray  # -1 for an id that is not indexed.

    @classmethod
    def from_rows(cls, listeners: DuckDBPyRelation) -> ListenerIndex:
        """Build the index from rows of `listener_id` and `listener`."""
        ids = listeners.order("listener").select("listener_id").fetchnumpy()["listener_id"].astype(np.int32)
        index_by_id = np.full(ids.max(initial=0) + 2, -1, np.int32)
        index_by_id[ids] = np.arange(len(ids))
        return cls(ids, index_by_id)

    def __len__(self) -> int:
        return len(self.ids)

    def get_indices(self, ids: np.ndarray) -> np.ndarray:
        """Return the index of each listener id, or -1 if it is not indexed."""
        return self.index_by_id.take(ids, mode="clip")

    def build_adjacency(self, friendships: DuckDBPyRelation) -> csr_array:
        """Return the symmetric adjacency matrix of the friendships between indexed listeners."""
        is_indexed, edge_batches = self.index_by_id >= 0, [np.zeros((2, 0), np.int32)]
        # Most friendships end in the crawl frontier and are dropped, so filter in batches that fit the CPU cache.
        for batch in friendships.select("listener_id, friend_id").to_arrow_reader(_BATCH_ROWS):
            endpoints = np.array([column.to_numpy() for column in batch.columns])
            edge_batches.append(self.get_indices(endpoints[:, is_indexed.take(endpoints, mode="clip").all(axis=0)]))
        sources, targets = np.concatenate(edge_batches, axis=1)
        return build_undirected_adjacency(sources, targets, len(self))


@dataclass(frozen=True)
class ListenHistories:
    """The listens of `song_ids[i]` are rows `starts[i]` to `starts[i + 1]`, sorted by time and then listener."""

    song_ids: np.ndarray
    starts: np.ndarray
    times: np.ndarray
    listeners: np.ndarray  # Indices into a `ListenerIndex`.

    def split_chunks(self, max_chunks: int) -> list[ListenHistories]:
        """Split at song boundaries into at most `max_chunks` views with about equal numbers of listens."""
        boundaries = np.unique(np.searchsorted(self.starts, np.linspace(0, len(self.times), max_chunks + 1)))
        return [self._slice_songs(first, end) for first, end in pairwise(boundaries)]

    def _slice_songs(self, first: int, end: int) -> ListenHistories:
        rows = slice(self.starts[first], self.starts[end])
        starts = self.starts[first : end + 1] - rows.start
        return ListenHistories(self.song_ids[first:end], starts, self.times[rows], self.listeners[rows])


def get_max_listens(memory_gb: float) -> int:
    """Return how many listens can be processed at once in `memory_gb`."""
    return int(memory_gb * _LISTENS_PER_GB)


def partition_song_ids(listens: DuckDBPyRelation, memory_gb: float, min_range_count: int = 1) -> list[range]:
    """Return ranges of song ids that cover `listens`, each with about as many listens as fit in `memory_gb`.

    There are at least `min_range_count` ranges, if the songs divide that evenly.
    """
    counts = listens.aggregate(f"song_id >> {_BLOCK_BITS} AS block, count(*) AS listens").order("block").fetchnumpy()
    listens_per_range = min(get_max_listens(memory_gb), counts["listens"].sum() // min_range_count + 1)
    range_indices = (np.cumsum(counts["listens"]) - counts["listens"]) // listens_per_range
    blocks = [counts["block"][range_indices == range_index] for range_index in np.unique(range_indices)]
    return [
        range(int(range_blocks[0]) << _BLOCK_BITS, int(range_blocks[-1] + 1) << _BLOCK_BITS) for range_blocks in blocks
    ]


def filter_songs(rows: DuckDBPyRelation, songs: range) -> DuckDBPyRelation:
    """Return the rows whose `song_id` is in `songs`."""
    return rows.filter(f"song_id >= {songs.start} AND song_id < {songs.stop}")


def read_histories(listens: DuckDBPyRelation, listener_index: ListenerIndex) -> ListenHistories:
    """Group rows of `song_id`, `listened_at` and `listener_id` by song.

    Fastest if each song's rows are in time order.
    """
    table = listens.select("song_id::INTEGER, epoch_us(listened_at), listener_id::INTEGER").to_arrow_table()
    batches = [[column.to_numpy() for column in batch.columns] for batch in table.to_batches() if len(batch)]
    min_song_id = min((int(songs.min()) for songs, _, _ in batches), default=0)
    max_song_id = max((int(songs.max()) for songs, _, _ in batches), default=0)
    # Parallel counting sort: each thread scatters its batches into its own slice of each song's rows.
    thread_batches = [
        batches[thread * len(batches) // THREAD_COUNT : (thread + 1) * len(batches) // THREAD_COUNT]
        for thread in range(THREAD_COUNT)
    ]
    thread_counts = np.zeros((THREAD_COUNT, max_song_id - min_song_id + 1), np.int32)
    map_in_threads(
        lambda thread: [
            _count_by_song(songs, min_song_id, thread_counts[thread]) for songs, _, _ in thread_batches[thread]
        ],
        range(THREAD_COUNT),
    )
    counts = thread_counts.sum(axis=0)
    starts = np.concatenate([[0], np.cumsum(counts)])
    times, listeners = np.empty(len(table), np.int64), np.empty(len(table), np.int32)

    def scatter_batches(thread: int) -> None:
        write_offsets = starts[:-1] + thread_counts[:thread].sum(axis=0)
        for songs, input_times, ids in thread_batches[thread]:
            _scatter_by_song(
                songs, input_times, ids, listener_index.index_by_id, min_song_id, write_offsets, times, listeners
            )

    map_in_threads(scatter_batches, range(THREAD_COUNT))
    if listeners.min(initial=0) < 0:
        raise ValueError(f"`listens` has {(listeners < 0).sum():,} rows whose listener_id is not in `listener_index`.")
    nonempty_songs = np.flatnonzero(counts)
    starts = np.append(starts[nonempty_songs], len(table))
    histories = ListenHistories((nonempty_songs + min_song_id).astype(np.int32), starts, times, listeners)
    map_in_threads(_sort_each_song, histories.split_chunks(THREAD_COUNT))
    return histories


def _sort_each_song(chunk: ListenHistories) -> None:
    if not _sort_if_nearly_sorted(chunk.starts, chunk.times, chunk.listeners):
        order = np.lexsort((chunk.listeners, chunk.times, np.repeat(chunk.song_ids, np.diff(chunk.starts))))
        chunk.times[:], chunk.listeners[:] = chunk.times[order], chunk.listeners[order]


@numba.njit(cache=True, nogil=True)
def _count_by_song(songs: np.ndarray, min_song_id: int, counts: np.ndarray) -> None:
    for song in songs:
        counts[song - min_song_id] += 1


@numba.njit(cache=True, nogil=True)
def _scatter_by_song(
    songs: np.ndarray,
    input_times: np.ndarray,
    ids: np.ndarray,
    index_by_id: np.ndarray,
    min_song_id: int,
    write_offsets: np.ndarray,
    times: np.ndarray,
    listeners: np.ndarray,
) -> None:
    """Write each listen at its song's next offset, and advance `write_offsets`."""
    for input_row in range(len(songs)):
        row = write_offsets[songs[input_row] - min_song_id]
        write_offsets[songs[input_row] - min_song_id] = row + 1
        times[row] = input_times[input_row]
        listeners[row] = index_by_id[ids[input_row]] if ids[input_row] < len(index_by_id) else -1


@numba.njit(cache=True, nogil=True)
def _sort_if_nearly_sorted(starts: np.ndarray, times: np.ndarray, listeners: np.ndarray) -> bool:
    """Insertion-sort each song in place. Return False once that costs as much as a general sort would."""
    moves_left = 50 * len(times)
    for song in range(len(starts) - 1):
        for row in range(starts[song] + 1, starts[song + 1]):
            time, listener, insert_at = times[row], listeners[row], row
            if times[row - 1] < time:
                continue
            while insert_at > starts[song] and (times[insert_at - 1], listeners[insert_at - 1]) > (time, listener):
                times[insert_at], listeners[insert_at] = times[insert_at - 1], listeners[insert_at - 1]
                insert_at -= 1
            times[insert_at], listeners[insert_at] = time, listener
            moves_left -= row - insert_at
            if moves_left < 0:
                return False
    return True
