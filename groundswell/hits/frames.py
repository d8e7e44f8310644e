"""Builds the point-in-time feature table from DataFrames, with the methods that the assets use and no home."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell import social
from groundswell.date_range import DateRange, get_month_range
from groundswell.errors import InsufficientDataError, UserError
from groundswell.hits import tables
from groundswell.hits.candidates import find_candidates
from groundswell.hits.features import ListenerSnapshots, compute_song_features
from groundswell.hits.outcomes import compute_song_outcomes, find_data_end, list_checkpoints
from groundswell.hits.settings import HitsSettings
from groundswell.inputs.tables import FRIENDS, LISTENS, TAGS
from groundswell.social import tables as social_tables
from groundswell.storage.schema import Table
from groundswell.storage.views import build_scan_sql, create_connection

_MEMORY_GB = 2
_ENCODE_SQL = """
    CREATE TABLE listener_names AS SELECT listener, (row_number() OVER (ORDER BY listener) - 1)::INT AS listener_id
    FROM (SELECT listener FROM listens UNION SELECT unnest([listener, friend]) FROM friends);
    CREATE TABLE songs AS SELECT *, (row_number() OVER (ORDER BY first_heard_at, artist, track) - 1)::INT AS song_id
    FROM (SELECT artist, track, min(listened_at) AS first_heard_at FROM listens GROUP BY ALL);
    CREATE TABLE listen_events AS SELECT DISTINCT song_id, listened_at, listener_id
    FROM listens JOIN listener_names USING (listener) JOIN songs USING (artist, track) ORDER BY ALL;
    CREATE TABLE friendships AS
    SELECT DISTINCT least(a.listener_id, b.listener_id) AS listener_id,
        greatest(a.listener_id, b.listener_id) AS friend_id
    FROM friends JOIN listener_names a USING (listener) JOIN listener_names b ON b.listener = friend
    WHERE a.listener_id <> b.listener_id ORDER BY ALL;
    CREATE TABLE listener_months AS SELECT date_trunc('month', listened_at)::DATE AS month, listener_id,
        count(*) AS listen_count, min(listened_at) AS first_listened_at, max(listened_at) AS last_listened_at
    FROM listen_events GROUP BY ALL"""


def build_examples(
    listens: pd.DataFrame,
    friends: pd.DataFrame | None = None,
    tags: pd.DataFrame | None = None,
    settings: HitsSettings | None = None,
    social_settings: social.SocialSettings | None = None,
) -> pd.DataFrame:
    """Return one row per candidate in time order: artist, track, `as_of`, the features, `matured_at` and `outcome`.

    The frames have the columns of the views of the same names. Names are used as they are spelt. `outcome` is missing
    while the horizon is open.
    """
    settings, social_settings = settings or HitsSettings(), social_settings or social.SocialSettings()
    with create_connection() as db:
        for declaration, frame in ((LISTENS, listens), (FRIENDS, friends), (TAGS, tags)):
            _create_table(db, Table(declaration.name, "", declaration.columns), frame)
        if not len(db.table("listens")):
            raise InsufficientDataError("`listens` has no rows.")
        db.execute(_ENCODE_SQL)
        features = _compute_features(db, settings, social_settings)
        songs = (
            db.sql("SELECT song_id, artist, track FROM songs").df().merge(features.astype({"as_of": "datetime64[us]"}))
        )
        songs["matured_at"] = songs["as_of"] + timedelta(days=settings.horizon_days)
        checkpoints = list_checkpoints(songs, settings.horizon_days)
        checkpoints = checkpoints[checkpoints["matured_at"] <= find_data_end(db.table("listener_months"))]
        outcomes = pd.concat(compute_song_outcomes(db, checkpoints, db.table("listen_events"), _MEMORY_GB))
    by_quarter = outcomes.pivot(index="song_id", columns="quarter", values="outcome").reindex(columns=[1, 2, 3, 4])
    songs = songs.join(by_quarter.set_axis([*tables.PARTIAL_OUTCOMES, "outcome"], axis=1), on="song_id")
    return songs.sort_values(["as_of", "artist", "track"], ignore_index=True)[tables.HIT_EXAMPLES.column_names]


def _create_table(db: DuckDBPyConnection, table: Table, frame: pd.DataFrame | None) -> None:
    """Create `table` with the complete rows of `frame`."""
    db.execute(f"CREATE TABLE {table.name} AS {build_scan_sql(Path(), table, [])}")
    if frame is not None:
        if missing_columns := set(table.column_names) - set(frame.columns):
            raise UserError(f"`{table.name}` lacks the columns {sorted(missing_columns)}.")
        db.register("frame", frame[table.column_names].dropna())
        db.execute(f"INSERT INTO {table.name} BY NAME FROM frame")


def _compute_features(
    db: DuckDBPyConnection, settings: HitsSettings, social_settings: social.SocialSettings
) -> pd.DataFrame:
    def read_listens(date_range: DateRange) -> DuckDBPyRelation:
        return db.table("listen_events").filter(date_range.to_sql("listened_at"))

    def read_events(date_range: DateRange) -> DuckDBPyRelation:
        return db.table("influence_events").filter(date_range.to_sql("listened_at"))

    def read_empty(table: Table) -> DuckDBPyRelation:
        return db.sql(build_scan_sql(Path(), table, []))

    month_names = db.sql("SELECT DISTINCT strftime(month, '%Y-%m') FROM listener_months ORDER BY 1").fetchall()
    months = [get_month_range(name) for (name,) in month_names]
    listener_index = social.ListenerIndex.from_rows(db.sql("FROM listener_names SEMI JOIN listens USING (listener)"))
    friends, windows_hours = listener_index.build_adjacency(db.table("friendships")), social_settings.windows_hours
    read_empty(social_tables.INFLUENCE_EVENTS).create("influence_events")
    for events in social.detect_influence(db.table("listen_events"), listener_index, friends, windows_hours).events:
        db.from_arrow(events).insert_into("influence_events")
    tags = social.filter_tags(
        db.sql("SELECT artist, lower(tag) AS tag, max(weight) AS weight FROM tags GROUP BY ALL"),
        social_settings.blocked_tags,
    )
    artist_index = social.ArtistIndex.from_tables(db.table("songs"), tags)
    snapshot_months = social_settings.snapshot_months
    networks = social.update_networks(
        social.InfluenceNetworks(listener_index, windows_hours),
        read_events,
        read_empty(social_tables.INFLUENCE_CHECKPOINT),
        months=months,
        first_changed_date=date.min,
        snapshot_months=snapshot_months,
    )
    tastes = social.update_tastes(
        social.TasteAccumulator(listener_index, artist_index),
        read_listens,
        read_empty(social_tables.TASTE_CHECKPOINT),
        listener_index=listener_index,
        friends=friends,
        months=months,
        first_changed_date=date.min,
        snapshot_months=snapshot_months,
    )
    snapshot_dates = social.get_snapshot_dates([month.start_date for month in months], snapshot_months)
    snapshots = ListenerSnapshots.from_tables(
        listener_index,
        np.array(snapshot_dates, "datetime64[s]"),
        social.compute_friend_measures(*db.table("friendships").fetchnumpy().values()),
        *(pd.concat(update.snapshots).astype({"snapshot": "datetime64[s]"}) for update in (tastes, networks)),
    )
    candidates = find_candidates(
        ((month, read_listens(month)) for month in months), artist_index, first_listens=settings.first_listens
    )
    batches = compute_song_features(
        db,
        candidates,
        db.table("listen_events"),
        db.table("influence_events"),
        listener_index=listener_index,
        snapshots=snapshots,
        data_start=db.table("listen_events").min("listened_at").fetchall()[0][0],
        settings=settings,
        memory_gb=_MEMORY_GB,
    )
    return pd.concat(list(batches) or [read_empty(tables.CANDIDATE_FEATURES).df()])
