"""Each candidate's outcome, the threshold that defines a hit, and the selection of training examples."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.errors import InsufficientDataError
from groundswell.hits.settings import HitsSettings
from groundswell.hits.tables import PARTIAL_OUTCOMES
from groundswell.social.listen_arrays import filter_songs, partition_song_ids

OUTCOME_WINDOW_DAYS = 30
LATE_ARRIVAL_DAYS = 14  # last.fm accepts a listen up to this long after it was played.
_MAX_SILENT_GAPS = 20
MIN_EXAMPLES_PER_CLASS = 5  # The minimum number of hits, and of other songs, for training.


def find_data_end(listener_months: DuckDBPyRelation, crawled_listeners: DuckDBPyRelation | None = None) -> datetime:
    """Return the time up to which the listens are complete enough to judge an outcome.

    It is the latest listen, unless half of the last year's listeners, weighted by their active months, have a history
    that stops earlier, as in an unfinished crawl. It is then the weighted median of the histories' ends. A crawled
    history ends at `crawled_until`. Another has stopped if its silence exceeds `_MAX_SILENT_GAPS` of its mean gaps.
    """
    listeners = listener_months.aggregate(
        """listener_id, least(count(*), 12) AS weight, sum(listen_count) AS listen_count,
        min(first_listened_at) AS first_at, max(last_listened_at) AS last_at"""
    ).df()
    last_listen = listeners["last_at"].max()
    listeners = listeners[listeners["last_at"] > last_listen - timedelta(days=365)].set_index("listener_id")
    mean_gap_s = (listeners["last_at"] - listeners["first_at"]).dt.total_seconds() / listeners["listen_count"]
    has_stopped = (last_listen - listeners["last_at"]).dt.total_seconds() > _MAX_SILENT_GAPS * mean_gap_s
    ends = listeners["last_at"].where(has_stopped, last_listen)
    if crawled_listeners is not None:
        crawled_until = crawled_listeners.df().set_index("listener_id")["crawled_until"].reindex(ends.index)
        ends = crawled_until.clip(lower=listeners["last_at"]).fillna(ends).clip(upper=last_listen)
    cumulative_weights = listeners["weight"][ends.sort_values().index].cumsum()
    return ends[(cumulative_weights > cumulative_weights.iloc[-1] / 2).idxmax()].to_pydatetime()


def compute_song_outcomes(
    db: DuckDBPyConnection, matured: pd.DataFrame, listens: DuckDBPyRelation, memory_gb: float
) -> Iterator[pd.DataFrame]:
    """Yield the rows of `matured` (song_id, as_of, matured_at) in batches, with the column `outcome` added.

    The outcome is the maximum number of listens in any 30 days between `as_of` and `matured_at`. A song may have
    several rows, if they have the same `as_of`.
    """
    for songs in partition_song_ids(listens, memory_gb):
        batch = matured[matured["song_id"].between(songs.start, songs.stop - 1)]
        db.register("matured", batch.groupby(["song_id", "as_of"], as_index=False)["matured_at"].max())
        db.register("batch_listens", filter_songs(listens, songs))
        # The key packs song id and seconds since `as_of`, so that one sort and one search cover all songs.
        sort_keys = db.sql("""
            SELECT (song_id::BIGINT << 32) + (epoch_ms(listened_at) - epoch_ms(as_of)) // 1000 AS sort_key
            FROM batch_listens JOIN matured USING (song_id)
            WHERE listened_at >= as_of + INTERVAL 1 SECOND AND listened_at <= matured_at""").fetchnumpy()["sort_key"]
        sort_keys.sort()
        window_starts = np.searchsorted(sort_keys, sort_keys - OUTCOME_WINDOW_DAYS * 86_400, side="right")
        # Packed likewise: the song id, and its highest count so far in the 30 days up to a listen.
        max_counts = np.maximum.accumulate((sort_keys >> 32 << 32) + np.arange(1, len(sort_keys) + 1) - window_starts)
        song_keys = batch["song_id"].to_numpy(np.int64) << 32
        horizons_s = (batch["matured_at"] - batch["as_of"]).to_numpy("timedelta64[s]").astype(np.int64)
        ends = np.searchsorted(sort_keys, song_keys + horizons_s, side="right")
        yield batch.assign(outcome=np.maximum(np.r_[0, max_counts][ends] - song_keys, 0))


def list_checkpoints(songs: pd.DataFrame, horizon_days: int) -> pd.DataFrame:
    """Return a row (song_id, as_of, quarter, matured_at) for the end of each quarter of each song's horizon."""
    rows = songs[["song_id", "as_of"]].merge(pd.DataFrame({"quarter": [1, 2, 3, 4]}), how="cross")
    return rows.assign(matured_at=rows["as_of"] + rows["quarter"] * np.timedelta64(6 * horizon_days, "h"))


def hide_outcomes_from(songs: pd.DataFrame, cutoff: datetime, horizon_days: int) -> pd.DataFrame:
    """Return the songs with a partial or final outcome before `cutoff`. Their later outcomes become missing."""
    elapsed_quarters = (cutoff - songs["as_of"]) / timedelta(days=horizon_days / 4)
    names = enumerate([*PARTIAL_OUTCOMES, "outcome"], start=1)
    songs = songs.assign(**{name: songs[name].where(elapsed_quarters > quarter) for quarter, name in names})
    return songs.dropna(subset=PARTIAL_OUTCOMES[0])


def compute_hit_threshold(outcomes: pd.Series, settings: HitsSettings) -> int:
    """Return the minimum outcome of a hit.

    Songs tied at the `top_share` boundary are hits, unless that would include all songs.
    """
    if settings.hit_listens:
        return settings.hit_listens
    if outcomes.empty:
        return 1
    sorted_outcomes = np.sort(outcomes)
    hit_count = max(round(settings.top_share * len(sorted_outcomes)), 1)
    return int(max(sorted_outcomes[-hit_count], sorted_outcomes[0] + 1))


def has_enough_examples(examples: pd.DataFrame, settings: HitsSettings) -> bool:
    hit_count = (examples["outcome"] >= compute_hit_threshold(examples["outcome"], settings)).sum()
    return min(hit_count, len(examples) - hit_count) >= MIN_EXAMPLES_PER_CLASS


def select_training_examples(songs: pd.DataFrame, last_listen: datetime, settings: HitsSettings) -> pd.DataFrame:
    """Return the examples among `songs`, in time order. Those with only a partial outcome have no `outcome`.

    Labels are added every `retrain_days`, once late listens can no longer change them, so that most runs need no
    training. If that delay would exclude over 10% of the labels, all are used. Raises `InsufficientDataError` if either
    class is too small.
    """
    songs = songs.sort_values(["as_of", "artist", "track"], ignore_index=True)
    matured = songs.dropna(subset="outcome")
    if not has_enough_examples(matured, settings):
        raise InsufficientDataError(_format_insufficient_data_message(len(songs), matured["outcome"], settings))
    day = (last_listen - timedelta(days=LATE_ARRIVAL_DAYS)).toordinal()
    final = hide_outcomes_from(songs, datetime.fromordinal(day - day % settings.retrain_days), settings.horizon_days)
    labelled = final.dropna(subset="outcome")
    if len(labelled) >= 0.9 * len(matured) and has_enough_examples(labelled, settings):
        return final
    return songs.dropna(subset=PARTIAL_OUTCOMES[0])


def _format_insufficient_data_message(candidate_count: int, outcomes: pd.Series, settings: HitsSettings) -> str:
    hit_count = (outcomes >= compute_hit_threshold(outcomes, settings)).sum()
    if candidate_count < 4 * MIN_EXAMPLES_PER_CLASS:
        hint = "Lower hits.first_listens, hits.burn_in_days or hits.min_listeners"
    elif len(outcomes) < candidate_count / 2:
        hint = f"Lower hits.horizon_days (now {settings.horizon_days})"
    elif settings.hit_listens:
        direction = "Lower" if hit_count < MIN_EXAMPLES_PER_CLASS else "Raise"
        hint = f"{direction} hits.hit_listens (now {settings.hit_listens})"
    else:
        hint = f"Raise hits.top_share (now {settings.top_share}) or lower hits.first_listens"
    return (
        f"Too few songs to learn from. Candidates (new songs with {settings.first_listens} listens): "
        f"{candidate_count:,}; with a known outcome: {len(outcomes):,}; hits: {hit_count:,}. A model needs "
        f"{MIN_EXAMPLES_PER_CLASS} hits and {MIN_EXAMPLES_PER_CLASS} other songs. {hint}, or add more listens."
    )
