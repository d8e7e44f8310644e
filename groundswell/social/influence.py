"""Influence events: a listener's first listen of a song within a time window after a friend's listen of it.

Songs are independent, so the results for disjoint ranges of songs sum to the result for all songs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from scipy.sparse import csr_array

from groundswell.date_range import get_week_start
from groundswell.parallel import THREAD_COUNT, map_in_threads
from groundswell.social.influence_kernels import (
    NO_LAG,
    InfluencePairs,
    compute_earlier_lags,
    find_pairs,
    permute_new_listeners,
)
from groundswell.social.listen_arrays import DAY_US, ListenerIndex, ListenHistories, read_histories

HOUR_S = 3600
MAX_NULL_WINDOW_HOURS = 7 * 24  # The null model permutes within a week, so it is invalid for longer windows.
MONTHLY_COLUMNS = ["month", "window_hours", "first_listens", "influenced", "by_chance"]
_LISTENS_PER_CHUNK = 1_000_000


@dataclass(frozen=True)
class InfluenceResult:
    events: list[pa.Table]  # Rows of `influence_events`.
    months: list[pd.DataFrame]  # Partial counts of `influence_months`, for `sum_monthly_counts`.


def detect_influence(
    listens: DuckDBPyRelation,
    listener_index: ListenerIndex,
    friends: csr_array,
    windows_hours: Sequence[int],
    *,
    start_date: date = date.min,
    null_seed: int | None = None,
) -> InfluenceResult:
    """Find the influence events from `start_date` on. `listens` must hold every listen of its songs.

    `friends` is the adjacency matrix over `listener_index`. With a `null_seed`, the result also has monthly counts of
    first listens, observed and under the null model.
    """
    window_s, start_us = max(windows_hours) * HOUR_S, (start_date - date(1970, 1, 1)).days * DAY_US

    def process_chunk(chunk: ListenHistories) -> tuple[pa.Table, pd.DataFrame | None]:
        pairs = find_pairs(chunk, friends, window_s, start_us)
        if null_seed is None:
            return _build_event_table(chunk, pairs, listener_index), None
        null_pairs = find_pairs(permute_new_listeners(chunk, pairs.is_first, null_seed), friends, window_s, start_us)
        return _build_event_table(chunk, pairs, listener_index), _count_first_listens(
            chunk.times, pairs, null_pairs, windows_hours, start_us
        )

    histories = read_histories(listens, listener_index)
    results = map_in_threads(
        process_chunk, histories.split_chunks(THREAD_COUNT + len(histories.times) // _LISTENS_PER_CHUNK)
    )
    return InfluenceResult([events for events, _ in results], [months for _, months in results if months is not None])


def sum_monthly_counts(partial_counts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return one row per month and window. `by_chance` is null for windows over `MAX_NULL_WINDOW_HOURS`."""
    if not partial_counts:
        return pd.DataFrame(columns=MONTHLY_COLUMNS)
    months = pd.concat(partial_counts).groupby(["month", "window_hours"], as_index=False).sum()
    return months.assign(
        by_chance=months["by_chance"].astype("Int64").where(months["window_hours"] <= MAX_NULL_WINDOW_HOURS)
    )


def get_lookback_start(start_date: date, windows_hours: Sequence[int]) -> date:
    """Return the first day whose listens can influence those from `start_date` on.

    It is rounded down to a Monday, because the null model permutes complete weeks.
    """
    lookback_days = timedelta(hours=max(windows_hours) + 23).days
    return get_week_start(date.fromordinal(max(start_date.toordinal() - lookback_days, 1)))


def prepend_prior_listens(
    db: DuckDBPyConnection, recent: DuckDBPyRelation, past: DuckDBPyRelation, start_date: date
) -> DuckDBPyRelation:
    """Return `recent`, which begins at `start_date`, preceded by one placeholder per (song, listener) also in `past`.

    Detection needs earlier listens only to tell which recent listens are not first listens.
    """
    db.register("recent_listens", recent)
    db.register("past_listens", past)
    db.execute(
        """CREATE OR REPLACE TEMP TABLE prior_listens AS
        SELECT DISTINCT song_id, ?::TIMESTAMP - INTERVAL 1 SECOND AS listened_at, listener_id
        FROM (FROM past_listens SEMI JOIN (SELECT DISTINCT song_id FROM recent_listens) USING (song_id))  -- Prefilter.
        SEMI JOIN recent_listens USING (song_id, listener_id) ORDER BY song_id, listener_id""",
        [start_date],
    )
    return db.sql("FROM prior_listens UNION ALL FROM recent_listens")


def merge_earlier_lags(db: DuckDBPyConnection, events: pa.Table, past: DuckDBPyRelation) -> pa.Table:
    """Lower `earlier_lag_s` in `events` to the minimum lag of the same song and influencer in `past`."""
    db.register("new_events", events)
    db.register("past_events", past)
    return db.sql("""
        SELECT new_events.* REPLACE (least(earlier_lag_s, min_lag_s) AS earlier_lag_s) FROM new_events LEFT JOIN (
            SELECT song_id, influencer_id, min(lag_s) AS min_lag_s
            FROM past_events SEMI JOIN new_events USING (song_id, influencer_id) GROUP BY ALL
        ) USING (song_id, influencer_id) ORDER BY song_id, listened_at, follower_id, influencer_id
    """).to_arrow_table()


def influence_edges(
    listens: pd.DataFrame, friends: pd.DataFrame, windows_hours: Sequence[int] = (6, 12, 24)
) -> pd.DataFrame:
    """Return one row per window, influencer and follower. `weight` is the number of songs.

    `listens` and `friends` have the columns of the views with those names.
    """
    with duckdb.connect() as db:
        db.execute("SET TimeZone = 'UTC'")
        db.register("listens", listens)
        db.register("friends", friends)
        db.execute("""CREATE TABLE names AS
            SELECT listener, row_number() OVER () AS listener_id FROM (SELECT DISTINCT listener FROM listens)""")
        listener_index = ListenerIndex.from_rows(db.table("names"))
        friendships = db.sql("""SELECT a.listener_id, b.listener_id AS friend_id
            FROM friends JOIN names a USING (listener) JOIN names b ON b.listener = friend""")
        db.execute("""CREATE TABLE songs AS
            SELECT *, row_number() OVER () AS song_id FROM (SELECT DISTINCT artist, track FROM listens)""")
        listens_by_id = db.sql("""SELECT song_id, listened_at, listener_id
            FROM listens JOIN names USING (listener) JOIN songs s
                ON s.artist IS NOT DISTINCT FROM listens.artist AND s.track IS NOT DISTINCT FROM listens.track
            ORDER BY song_id, listened_at""")
        events = detect_influence(
            listens_by_id, listener_index, listener_index.build_adjacency(friendships), windows_hours
        ).events
        if not events:
            return pd.DataFrame(columns=["window_hours", "influencer", "follower", "weight"])
        db.register("events", pa.concat_tables(events))
        return db.execute(
            """SELECT window_hours, a.listener AS influencer, b.listener AS follower, count(*) AS weight
            FROM events JOIN (SELECT DISTINCT unnest(?) AS window_hours) ON lag_s < window_hours * 3600
            JOIN names a ON a.listener_id = influencer_id JOIN names b ON b.listener_id = follower_id
            GROUP BY ALL ORDER BY ALL""",
            [list(windows_hours)],
        ).df()


def _build_event_table(histories: ListenHistories, pairs: InfluencePairs, listener_index: ListenerIndex) -> pa.Table:
    """Convert `pairs` to rows of `influence_events`."""
    songs = np.repeat(histories.song_ids, np.diff(np.searchsorted(pairs.follower_rows, histories.starts)))
    influencers = histories.listeners.take(pairs.influencer_rows)
    earlier_lags_s = compute_earlier_lags(songs, influencers, pairs.lags_s, len(listener_index))
    return pa.table(
        {
            "song_id": songs,
            "listened_at": histories.times.take(pairs.follower_rows).view("datetime64[us]"),
            "follower_id": listener_index.ids.take(histories.listeners.take(pairs.follower_rows)),
            "influencer_id": listener_index.ids.take(influencers),
            "lag_s": pairs.lags_s,
            "earlier_lag_s": pa.array(earlier_lags_s, mask=earlier_lags_s == NO_LAG),
        }
    )


def _count_first_listens(
    times: np.ndarray,
    observed_pairs: InfluencePairs,
    null_pairs: InfluencePairs,
    windows_hours: Sequence[int],
    start_us: int,
) -> pd.DataFrame:
    """Return one row per day with first listens and window, labelled by month, from `start_us` on."""
    first_day = times.min() // DAY_US
    days = np.arange(first_day, times.max() // DAY_US + 1)

    def count_by_day(rows: np.ndarray) -> np.ndarray:
        return np.bincount(times[rows] // DAY_US - first_day, minlength=len(days))

    def count_influenced(pairs: InfluencePairs) -> np.ndarray:
        rows_by_window = (pairs.follower_rows[pairs.lags_s < hours * HOUR_S] for hours in windows_hours)
        return np.concatenate([count_by_day(rows[np.diff(rows, prepend=-1) > 0]) for rows in rows_by_window])

    first_listen_counts = np.where(days * DAY_US >= start_us, count_by_day(observed_pairs.is_first), 0)
    window_count = len(windows_hours)
    counts = pd.DataFrame(
        {
            "month": np.tile(days.astype("datetime64[D]").astype("datetime64[M]"), window_count),
            "window_hours": np.repeat(windows_hours, len(days)),
            "first_listens": np.tile(first_listen_counts, window_count),
            "influenced": count_influenced(observed_pairs),
            "by_chance": count_influenced(null_pairs),
        }
    )
    return counts[counts["first_listens"] > 0]
