"""Raw listens become one row per listen of one song, a month at a time."""

from collections.abc import Callable
from datetime import timedelta

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.date_range import DateRange

_SECOND_BITS = 22  # For the second within a month.
_MOST_PRECISE_LISTENS_SQL = """
    SELECT song_id, listened_at, listener_id FROM month_listens WHERE precision_s = 1
    UNION ALL SELECT song_id, listened_at, listener_id FROM month_listens v
    WHERE precision_s > 1 AND NOT EXISTS (
        FROM month_listens o WHERE o.listener_id = v.listener_id AND o.song_id = v.song_id
            AND o.listened_at < v.listened_at + to_seconds(v.precision_s)
            AND v.listened_at < o.listened_at + to_seconds(o.precision_s)
            AND (o.precision_s < v.precision_s
                OR o.precision_s = v.precision_s AND o.batch <> v.batch AND o.listened_at < v.listened_at))"""


def read_month(
    db: DuckDBPyConnection,
    read_raw_listens: Callable[[DateRange], DuckDBPyRelation],
    song_ids: np.ndarray,
    month: DateRange,
) -> tuple[DateRange, pa.Table]:
    """`month`, and the rows of song_id, listened_at and listener_id from which `deduplicate_listens` takes its own.

    A listen timed to the minute is dropped when a more precise one, or an earlier one from another batch,
    could be the same play of the same song.
    """

    def read_rows(date_range: DateRange) -> pa.Table:
        rows = read_raw_listens(date_range).to_arrow_table()
        return rows.append_column("song_id", pa.array(song_ids[rows["spelling_id"].to_numpy()]))

    rows = read_rows(month)
    if rows["precision_s"].to_numpy().max(initial=1) == 1:
        return month, rows
    margin = timedelta(days=1)  # A listen timed to the minute can straddle midnight.
    db.register("month_listens", read_rows(DateRange(month.start_date - margin, month.end_date + margin)))
    return month, db.sql(_MOST_PRECISE_LISTENS_SQL).to_arrow_table()


def deduplicate_listens(month_and_rows: tuple[DateRange, pa.Table]) -> pa.Table:
    """A month's listens in order of song, second and listener, each once."""
    month, rows = month_and_rows
    month_start = np.datetime64(month.start_date, "us")
    seconds = (rows["listened_at"].to_numpy() - month_start).view(np.int64) // 1_000_000
    is_in_month = (seconds >= 0) & (seconds < month.end_date.day * 86_400)
    songs, seconds, listeners = _sort_distinct(
        rows["song_id"].to_numpy()[is_in_month], seconds[is_in_month], rows["listener_id"].to_numpy()[is_in_month]
    )
    return pa.table({"song_id": songs, "listened_at": month_start + seconds * 1_000_000, "listener_id": listeners})


def _sort_distinct(songs: np.ndarray, seconds: np.ndarray, listeners: np.ndarray) -> tuple[np.ndarray, ...]:
    """The distinct rows, in order. They are sorted as packed 64-bit integers, in blocks of the song ids that fit."""
    listener_bits = int(listeners.max(initial=0)).bit_length()
    song_shift = listener_bits + _SECOND_BITS
    block_size = 1 << min(63 - song_shift, 30)
    keys = (songs % block_size).astype(np.int64) << song_shift | seconds << listener_bits | listeners
    block_indices, blocks = songs // block_size, []
    for block_index in range(block_indices.max(initial=0) + 1):
        block = np.sort(keys[block_indices == block_index])
        blocks.append(block[np.diff(block, prepend=-1) != 0])
    keys = np.concatenate(blocks)
    first_songs = np.repeat(np.arange(len(blocks)) * block_size, list(map(len, blocks)))
    return (
        (first_songs + (keys >> song_shift)).astype(np.int32),
        keys >> listener_bits & (1 << _SECOND_BITS) - 1,
        (keys & (1 << listener_bits) - 1).astype(np.int32),
    )
