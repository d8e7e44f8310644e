"""Which predictions enter the track record, and their outcomes. A logged row's key never changes."""

from datetime import datetime, timedelta

import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.hits.outcomes import compute_song_outcomes
from groundswell.hits.settings import HitsSettings

# A logged `song_id` is the id of one of the song's spellings, which survives merges and splits. Only `forget` removes
# a spelling, and the name then finds the song.
_RESOLVED_LOG_SQL = """
    WITH logged_keys AS MATERIALIZED (
        SELECT spelling_id, song_id FROM song_keys WHERE spelling_id IN (SELECT song_id FROM stored_log)
    ), keyed AS MATERIALIZED (
        SELECT log.*, k.song_id AS keyed_song_id FROM stored_log log
        LEFT JOIN (FROM logged_keys SEMI JOIN songs USING (song_id)) k ON k.spelling_id = log.song_id
    )
    SELECT keyed.* EXCLUDE (keyed_song_id), coalesce(keyed_song_id, named.song_id) AS current_song_id
    FROM keyed LEFT JOIN (
        SELECT artist, track, min(song_id) AS song_id
        FROM songs SEMI JOIN (FROM keyed WHERE keyed_song_id IS NULL) USING (artist, track) GROUP BY ALL
    ) named USING (artist, track)"""


def select_new_predictions(
    db: DuckDBPyConnection, predictions: pd.DataFrame, log: DuckDBPyRelation, data_end: datetime, settings: HitsSettings
) -> pd.DataFrame:
    """Return the open `predictions` of songs that are not in `log`, from the `max_delay_days` up to `data_end`."""
    db.register("stored_log", log)
    logged_ids = db.execute(
        f"SELECT current_song_id FROM ({_RESOLVED_LOG_SQL}) WHERE n_listens = ? AND horizon_days = ?",
        [settings.first_listens, settings.horizon_days],
    ).df()["current_song_id"]
    delay = data_end - predictions["as_of"]
    is_recent = delay.between(timedelta(0), timedelta(days=settings.max_delay_days))
    is_new = is_recent & predictions["outcome"].isna() & ~predictions["song_id"].isin(logged_ids)
    columns = {"n_listens": settings.first_listens, "horizon_days": settings.horizon_days, "delay_days": delay.dt.days}
    return predictions.assign(**columns)[is_new]


def judge_predictions(
    db: DuckDBPyConnection,
    log: DuckDBPyRelation,
    judged: DuckDBPyRelation,
    listens: DuckDBPyRelation,
    data_end: datetime,
    memory_gb: float,
) -> pd.DataFrame:
    """Return the new rows of `hit_outcome_log`: those of `log` whose own horizon closed by `data_end`.

    A prediction whose song has no listens at all, as after `undo`, stays open.
    """
    db.register("stored_log", log)
    db.register("stored_outcomes", judged)
    due = db.execute(
        f"""SELECT song_id AS logged_song_id, current_song_id AS song_id, n_listens, horizon_days, as_of,
            as_of + to_days(horizon_days) AS matured_at, row_number() OVER (PARTITION BY current_song_id) AS repeat
        FROM ({_RESOLVED_LOG_SQL}) ANTI JOIN stored_outcomes USING (song_id, n_listens, horizon_days)
        WHERE current_song_id IS NOT NULL AND matured_at <= ?""",
        [data_end],
    ).df()
    # `compute_song_outcomes` takes each song once, and merged songs can have several predictions.
    batches = [
        batch
        for _, rows in due.groupby("repeat")
        for batch in compute_song_outcomes(db, rows, listens.filter(f"listened_at >= '{rows.as_of.min()}'"), memory_gb)
    ]
    outcomes = due.merge(pd.concat(batches), how="left").fillna({"outcome": 0}) if batches else due.assign(outcome=0)
    return outcomes.assign(song_id=outcomes["logged_song_id"])
