"""Features of each candidate song, from its earliest listens and the listener snapshots taken by then."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from scipy.sparse import csr_array

from groundswell.hits.settings import HitsSettings
from groundswell.hits.tables import SOCIAL_COLUMNS
from groundswell.parallel import map_in_threads
from groundswell.social.listen_arrays import (
    SECOND_US,
    ListenerIndex,
    ListenHistories,
    filter_songs,
    get_max_listens,
    read_histories,
)

WEEK_S = 7 * 86_400
MEASURES = [column.name for column in SOCIAL_COLUMNS]
_LISTENS_PER_CHUNK = 200_000


@dataclass(frozen=True)
class ListenerSnapshots:
    """Each listener's measures on each snapshot day."""

    days: np.ndarray
    # Shape (days, listeners, measures + 1). The last column is 1 where homophily is defined.
    measures: np.ndarray

    @classmethod
    def from_tables(
        cls, listener_index: ListenerIndex, days: np.ndarray, friends: pd.DataFrame, *snapshot_tables: pd.DataFrame
    ) -> ListenerSnapshots:
        """Build from rows of `friend_measures` and of the snapshot tables. A missing measure is 0."""
        measures = np.zeros((len(days), len(listener_index), len(MEASURES) + 1))
        for snapshot, day in enumerate(days):
            parts = [friends, *(rows[rows["snapshot"] == day] for rows in snapshot_tables)]
            table = pd.concat([part.set_index("listener_id").reindex(listener_index.ids) for part in parts], axis=1)
            measures[snapshot] = table[MEASURES].assign(has_homophily=table["homophily"].notna()).fillna(0)
        return cls(days, measures)

    def average_measures(self, as_of: np.ndarray, listeners: np.ndarray, is_included: np.ndarray) -> pd.DataFrame:
        """Return one row per song: each measure's mean over its included listeners, at the last snapshot up to `as_of`.

        `listeners` and `is_included` have shape (songs, listens). Listeners with undefined homophily are excluded from
        its mean.
        """
        snapshot_indices = np.searchsorted(self.days, as_of, side="right") - 1
        rows = (snapshot_indices[:, None] * self.measures.shape[1] + listeners)[is_included]
        values = self.measures.reshape(-1, len(MEASURES) + 1)
        starts = np.concatenate([[0], np.cumsum(is_included.sum(axis=1))])
        sums = csr_array((np.ones(len(rows)), rows, starts), (len(as_of), len(values))) @ values
        counts = np.where(np.equal(MEASURES, "homophily"), sums[:, -1:], np.diff(starts)[:, None])
        means = _divide_or_nan(sums[:, :-1], counts)
        return pd.DataFrame(means, columns=MEASURES)


def compute_song_features(
    db: DuckDBPyConnection,
    candidates: pd.DataFrame,
    listens: DuckDBPyRelation,
    events: DuckDBPyRelation,
    *,
    listener_index: ListenerIndex,
    snapshots: ListenerSnapshots,
    data_start: datetime,
    settings: HitsSettings,
    memory_gb: float,
) -> Iterator[pd.DataFrame]:
    """Yield rows of `candidate_features` for the output of `find_candidates`, in batches that fit `memory_gb`.

    Songs first heard within `burn_in_days`, or with fewer than `min_listeners`, are dropped.
    """
    burn_in_end = np.datetime64(data_start, "s") + np.timedelta64(settings.burn_in_days, "D")
    for _, batch in candidates.groupby(candidates["listen_count"].cumsum() // get_max_listens(memory_gb)):
        songs = range(batch["song_id"].min(), batch["song_id"].max() + 1)
        db.register("batch_candidates", batch[["song_id", "until"]])
        db.register("batch_listens", filter_songs(listens, songs))
        db.register("batch_events", filter_songs(events, songs))
        early_listens = db.sql("""
            SELECT song_id, date_trunc('second', listened_at) AS listened_at, listener_id
            FROM batch_listens JOIN batch_candidates USING (song_id) WHERE listened_at < until""")
        histories = read_histories(early_listens, listener_index)
        as_of = histories.times[histories.starts[:-1] + settings.first_listens - 1].view("datetime64[us]")
        db.register("song_cutoffs", pd.DataFrame({"song_id": histories.song_ids, "as_of": as_of}))
        early_events = db.sql("FROM batch_events JOIN song_cutoffs USING (song_id) WHERE listened_at < as_of")
        pairs = early_events.select("song_id, follower_id").fetchnumpy()
        follower_keys = np.sort(
            pairs["song_id"].astype(np.int64) << 32 | listener_index.get_indices(pairs["follower_id"])
        )
        compute_features = partial(
            _compute_chunk_features,
            listen_count=settings.first_listens,
            follower_keys=follower_keys,
            snapshots=snapshots,
        )
        rows = pd.concat(
            map_in_threads(compute_features, histories.split_chunks(1 + len(histories.times) // _LISTENS_PER_CHUNK))
        )
        is_kept = (rows["first_heard_at"] >= burn_in_end) & (rows["listener_count"] >= settings.min_listeners)
        yield rows[is_kept].merge(batch, on="song_id")


def compute_time_features(seconds: np.ndarray) -> dict[str, np.ndarray]:
    """Return features of the cumulative listen curve. `seconds` has shape (songs, listens), ascending in each row."""
    listen_count, duration_s = seconds.shape[1], seconds[:, -1] - seconds[:, 0]
    area = (seconds[:, -1:] - seconds).sum(axis=1)
    return {
        "seconds_to_n": duration_s,
        "area": area,
        "mean_height": _divide_or_nan(area, duration_s),
        "area_below_diagonal": duration_s * (listen_count - 1) / 2 - area,
        "first_quarter_s": seconds[:, listen_count // 4] - seconds[:, 0],
        "last_half_s": seconds[:, -1] - seconds[:, (listen_count - 1) // 2],
        "last_tenth_s": seconds[:, -1] - seconds[:, (listen_count - 1) * 9 // 10],
    }


def compute_replay_features(seconds: np.ndarray, positions: np.ndarray, is_first: np.ndarray) -> dict[str, np.ndarray]:
    """Return features of repeat listening, from arrays of shape (songs, listens) sorted by listener and then time.

    `positions` is each listen's index in time order, and `is_first` marks each listener's first listen.
    """
    listen_count, gaps_s = seconds.shape[1], np.diff(seconds, axis=1, prepend=0)
    columns = np.arange(listen_count, dtype=np.int32)
    first_listen_column = np.maximum.accumulate(columns * is_first, axis=1)
    first_seconds = np.take_along_axis(seconds, first_listen_column, axis=1)
    is_replay_within_week = ~is_first & (gaps_s <= WEEK_S)
    last_replay_column = np.maximum.accumulate(columns * is_replay_within_week, axis=1)
    exposure_weeks = np.minimum(seconds.max(axis=1, keepdims=True) - seconds, WEEK_S) * is_first / WEEK_S
    return {
        "listener_count": is_first.sum(axis=1),
        "replay_gap_s": _divide_or_nan((gaps_s * ~is_first).sum(axis=1), (~is_first).sum(axis=1)),
        "replayer_count": (
            is_replay_within_week[:, 1:] & (last_replay_column[:, :-1] <= first_listen_column[:, 1:])
        ).sum(axis=1),
        "replay_rate": _divide_or_nan(
            (~is_first & (seconds - first_seconds <= WEEK_S)).sum(axis=1), exposure_weeks.sum(axis=1)
        ),
        "late_newcomer_share": (is_first & (positions >= listen_count // 2)).sum(axis=1)
        / (listen_count - listen_count // 2),
        "top_listener_share": ((columns - first_listen_column).max(axis=1) + 1) / listen_count,
    }


def _compute_chunk_features(
    histories: ListenHistories, *, listen_count: int, follower_keys: np.ndarray, snapshots: ListenerSnapshots
) -> pd.DataFrame:
    """Return one row per song.

    `follower_keys` is the sorted `song_id << 32 | listener index` of each influence event.
    """
    rows = histories.starts[:-1, None] + np.arange(listen_count)
    seconds = histories.times[rows] // SECOND_US
    as_of = seconds[:, -1].astype("datetime64[s]")
    listeners, positions = np.divmod(
        np.sort(histories.listeners[rows] * np.int64(listen_count) + np.arange(listen_count)), listen_count
    )
    is_first = np.diff(listeners, axis=1, prepend=-1) != 0
    keys = (histories.song_ids[:, None].astype(np.int64) << 32 | listeners)[is_first]
    is_follower = np.zeros_like(is_first)
    is_follower[is_first] = np.searchsorted(follower_keys, keys) < np.searchsorted(follower_keys, keys, side="right")
    return snapshots.average_measures(as_of, listeners, is_first).assign(
        song_id=histories.song_ids,
        as_of=as_of,
        first_heard_at=seconds[:, 0].astype("datetime64[s]"),
        influenced_share=is_follower.sum(axis=1) / is_first.sum(axis=1),
        seed_influence=snapshots.average_measures(as_of, listeners, is_first & ~is_follower)["influence_long"],
        **compute_time_features(seconds),
        **compute_replay_features(np.take_along_axis(seconds, positions, axis=1), positions, is_first),
    )


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(numerator.shape, np.nan), where=denominator > 0)
