"""Builds a `Site` from the views, or from DataFrames with the same columns."""

from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection
from scipy.sparse import csr_array

from groundswell import community
from groundswell.audio.tables import SIMILAR_TRACKS
from groundswell.entities.keys import define_name_macros
from groundswell.entities.tables import ARTIST_NAMES, SITE_SONGS
from groundswell.inputs import tables
from groundswell.inputs.interactions import CONNECTION_KINDS, FEEDBACK_KINDS, build_is_kind_sql, build_kind_sql
from groundswell.inputs.raw import RAW_FEEDBACK
from groundswell.recommend.dataset import EventFlag, Site
from groundswell.recommend.settings import RecommendSettings
from groundswell.storage.schema import Table
from groundswell.storage.views import build_scan_sql, create_connection

_TAGS_PER_ARTIST = 10
_DAYS_PER_EVENT = 7  # One member's listens of a song are summed over this period, which bounds memory.

_CREATE_INDICES_SQL = """
    -- A song that the site names has the site's name for it, wherever it was heard or recorded.
    CREATE OR REPLACE TEMP TABLE named_songs AS
        SELECT artist, title, min(song) AS song FROM site_songs WHERE artist IS NOT NULL GROUP BY ALL;
    CREATE OR REPLACE TEMP TABLE listened_songs AS
        SELECT song_id, coalesce(song, s.artist || ' - ' || track) AS song, s.artist, track AS title
        FROM songs s LEFT JOIN named_songs n ON (n.artist, n.title) = (s.artist, s.track);
    CREATE OR REPLACE TEMP TABLE all_songs AS
        SELECT song FROM site_songs UNION SELECT song FROM ratings
        UNION SELECT song FROM feedback UNION SELECT song FROM listened_songs;

    -- Match audio files to songs by entity, else by name.
    -- An unmatched file is a new song, named by the commonest matching variant.
    CREATE OR REPLACE TEMP TABLE recorded_songs AS
    WITH name_variants AS (
        SELECT path, artist, title, generate_subscripts(names, 1) AS variant, unnest(names) AS name FROM (
            SELECT *, [artist || ' - ' || title, title, parse_filename(path, true), parse_filename(path), path] AS names
            FROM audio_files)
    ), matches AS (
        SELECT path, variant, song FROM name_variants
        JOIN (FROM all_songs WHERE EXISTS (FROM audio_files)) ON name_key(song) = name_key(name)
        QUALIFY row_number() OVER (PARTITION BY path ORDER BY variant, song <> name, song) = 1
    )
    SELECT path, artist, title, coalesce(resolved_song, song, name) AS song
    FROM name_variants s LEFT JOIN matches USING (path) LEFT JOIN (
        SELECT f.path, coalesce(min(c.song), min(n.song)) AS resolved_song FROM audio_files f
        LEFT JOIN site_songs c ON c.path = f.path LEFT JOIN named_songs n ON (n.artist, n.title) = (f.artist, f.title)
        GROUP BY f.path
    ) USING (path)
    WHERE s.variant = coalesce((SELECT variant FROM matches GROUP BY variant ORDER BY count(*) DESC, variant LIMIT 1),
        if(resolved_song IS NOT NULL, 1, NULL));

    CREATE OR REPLACE TEMP TABLE song_indices AS SELECT song, (row_number() OVER (ORDER BY song) - 1)::INT AS song_index
    FROM (FROM all_songs UNION SELECT song FROM recorded_songs);
    CREATE OR REPLACE TEMP TABLE member_indices AS
    SELECT member, (row_number() OVER (ORDER BY member) - 1)::INT AS member_index
    FROM (
        SELECT member FROM members UNION SELECT member FROM ratings UNION SELECT member FROM feedback
        UNION SELECT unnest([source, target]) FROM connections UNION SELECT unnest([listener, friend]) FROM friends
        UNION SELECT listener FROM listener_names SEMI JOIN listen_events USING (listener_id));

    -- A site's song has a known artist if it is named as a tagged artist, or as "Artist - Title".
    CREATE OR REPLACE TEMP TABLE song_artists AS
    SELECT song_index, label.artist, label.title, name_key(label.artist) AS artist_key,
        (dense_rank() OVER (ORDER BY artist_key) - 1)::INT AS artist_index
    FROM (
        SELECT song_index, min({priority: priority, artist: artist, title: title}) AS label FROM (
            SELECT song, artist, title, 0 AS priority FROM listened_songs
            UNION ALL SELECT song, artist, title, 0 FROM site_songs WHERE artist IS NOT NULL
            UNION ALL SELECT song, artist, title, 1 FROM recorded_songs WHERE artist IS NOT NULL
            UNION ALL SELECT song, song, NULL, 2 FROM all_songs
                WHERE name_key(song) IN (SELECT name_key(artist) FROM tags)
            UNION ALL SELECT song, split_part(song, ' - ', 1), song[strpos(song, ' - ') + 3:], 3 FROM all_songs
                WHERE contains(song, ' - ')
        ) JOIN song_indices USING (song) GROUP BY song_index)"""

_EVENTS_SQL = f"""
    -- Aggregated to a list, or the filter on `spelling` would be pushed down and evaluated for every row of `feedback`.
    WITH spellings AS (
        SELECT list(spelling) AS spellings FROM (SELECT kind AS spelling FROM feedback UNION SELECT 'play')
    ), kinds AS (
        SELECT spelling, kind = 'play' AS is_play, ({EventFlag.SAVED:d} * (kind = 'save')::INT
            + {EventFlag.SPOTLIT:d} * (kind = 'spotlight')::INT
            + {EventFlag.MARKED:d} * (kind NOT IN ('play', 'rating', 'dislike', 'skip', 'block'))::INT
            + {EventFlag.REJECTED:d} * (kind IN ('dislike', 'block'))::INT
            + {EventFlag.NOT_SKIPPED:d} * (kind <> 'skip')::INT
            + {EventFlag.PUBLIC:d} * (kind <> 'skip' AND NOT list_contains($private::VARCHAR[], rtrim(kind, 's')))::INT
        )::UTINYINT AS flags
        FROM (
            SELECT spelling, {build_kind_sql("spelling", FEEDBACK_KINDS)} AS kind
            FROM (SELECT unnest(spellings) AS spelling FROM spellings)
            WHERE {build_is_kind_sql("spelling", FEEDBACK_KINDS)} UNION ALL SELECT 'rating', 'rating')
    ), all_ratings AS (
        SELECT member, song, rating, rated_at FROM ratings
        -- The ratings that a later one replaced, so that a split by time sees the rating of its time.
        UNION ALL SELECT latest.member, latest.song, max(earlier.rating), earlier.rated_at
        FROM raw_ratings earlier LEFT JOIN site_songs s ON s.spelling = earlier.song
        JOIN ratings latest ON (latest.member, latest.song) = (earlier.member, coalesce(s.song, earlier.song))
        WHERE earlier.rated_at < latest.rated_at GROUP BY ALL
    ), repeats AS (
        -- `feedback` has only the first time. Later events make a song recent again, and add nothing to its count.
        SELECT f.member, f.song, f.kind, min(occurred_at) AS occurred_at
        FROM raw_feedback r LEFT JOIN site_songs s ON s.spelling = r.song
        JOIN feedback f ON (f.member, f.song) = (r.member, coalesce(s.song, r.song))
            AND f.kind = {build_kind_sql("r.kind", FEEDBACK_KINDS)}
        WHERE is_event AND occurred_at IS NOT NULL AND f.first_at IS NOT NULL
            AND occurred_at > f.first_at AND f.count > 0 AND f.kind <> 'rating'
        GROUP BY f.member, f.song, f.kind, floor(epoch(occurred_at) / 86400 / {_DAYS_PER_EVENT})
    ), interactions AS (
        -- A count of `feedback` has no end date.
        SELECT member, song, kind, count, NULL::DOUBLE AS rating, first_at,
            if(first_at IS NULL, NULL, 'Infinity'::FLOAT) AS until_day
        FROM feedback WHERE count > 0 AND kind <> 'rating'
        UNION ALL SELECT member, song, kind, 0, NULL, occurred_at, NULL FROM repeats
        UNION ALL SELECT member, song, 'rating', NULL, rating, rated_at, NULL FROM all_ratings
        UNION ALL SELECT listener, song, 'play', count, NULL, first_at, until_day FROM (
            SELECT listener_id, song_id, count(*) AS count, min(listened_at) AS first_at,
                (floor(epoch(listened_at) / 86400 / {_DAYS_PER_EVENT}) + 1) * {_DAYS_PER_EVENT} AS until_day
            FROM listen_events GROUP BY ALL
        ) JOIN listener_names USING (listener_id) JOIN listened_songs USING (song_id)
    )
    SELECT member_index AS member, song_index AS song, if(is_play, count, 0)::FLOAT AS plays,
        coalesce(rating, 'NaN')::FLOAT AS rating, flags, coalesce(epoch(first_at) / 86400, 'NaN') AS day,
        coalesce(until_day, 'NaN')::FLOAT AS until_day
    FROM interactions JOIN kinds ON spelling = kind JOIN member_indices USING (member) JOIN song_indices USING (song)
    ORDER BY (member_index::BIGINT << 32) + song_index, day"""

_ARTIST_KEYS_SQL = """
    SELECT name_key(spelling), min(artist_index)
    FROM artist_names n JOIN song_artists ON artist_key = name_key(n.artist)
    WHERE name_key(spelling) NOT IN (SELECT artist_key FROM song_artists) GROUP BY ALL
    UNION SELECT artist_key, artist_index FROM song_artists ORDER BY ALL"""

_FOLLOWS_SQL = f"""
    SELECT DISTINCT a.member_index, b.member_index, 1 FROM member_links
    JOIN member_indices a ON a.member = source JOIN member_indices b ON b.member = target
    WHERE NOT list_contains($private::VARCHAR[], rtrim({build_kind_sql("kind", CONNECTION_KINDS)}, 's'))"""

_TAGS_SQL = f"""
    SELECT artist_index, dense_rank() OVER (ORDER BY tag) - 1, weight FROM (
        SELECT artist_index, tag, max(weight) AS weight FROM tags t
        JOIN (SELECT DISTINCT artist_index, artist_key FROM song_artists) ON artist_key = name_key(t.artist)
        WHERE weight > 0 GROUP BY artist_index, tag
        QUALIFY row_number() OVER (PARTITION BY artist_index ORDER BY max(weight) DESC, tag) <= {_TAGS_PER_ARTIST})"""

_AUDIO_SIMILARITY_SQL = """
    WITH indexed_paths AS (SELECT path, song_index FROM recorded_songs JOIN song_indices USING (song)), neighbors AS (
        SELECT a.song_index AS source, b.song_index AS target, rank FROM similar_tracks t
        JOIN indexed_paths a ON a.path = t.path JOIN indexed_paths b ON b.path = t.neighbor_path
        WHERE a.song_index <> b.song_index AND rank <= 10)
    SELECT source, target, 1 / min(rank)
    FROM (FROM neighbors UNION ALL SELECT target, source, rank FROM neighbors) GROUP BY ALL"""

_DERIVE_FROM_FRAMES_SQL = """
    CREATE TABLE ratings AS FROM raw_ratings
    QUALIFY row_number() OVER (PARTITION BY member, song ORDER BY rated_at DESC NULLS FIRST, rowid DESC) = 1;
    CREATE TABLE listener_names AS
    SELECT listener, row_number() OVER () AS listener_id FROM (SELECT DISTINCT listener FROM listens);
    CREATE TABLE songs AS
    SELECT artist, track, row_number() OVER () AS song_id FROM (SELECT DISTINCT artist, track FROM listens);
    CREATE VIEW listen_events AS
    SELECT song_id, listened_at, listener_id
    FROM listens JOIN listener_names USING (listener) JOIN songs USING (artist, track)"""


def load_site(db: DuckDBPyConnection, settings: RecommendSettings | None = None) -> Site:
    """Read a site from a connection with the views. Listens count as plays of the song "Artist - Title"."""
    parameters = {"private": [kind.lower().rstrip("s") for kind in (settings or RecommendSettings()).private_kinds]}
    define_name_macros(db)
    db.execute(_CREATE_INDICES_SQL)
    members = pd.Index(db.execute("SELECT member FROM member_indices ORDER BY member_index").df().member, dtype="str")
    songs = pd.Index(db.execute("SELECT song FROM song_indices ORDER BY song_index").df().song, dtype="str")
    events = db.sql(_EVENTS_SQL, params=parameters).to_arrow_table().to_pandas(split_blocks=True, self_destruct=True)
    song_artists = db.execute("FROM song_artists").df()
    artist_count = song_artists.artist_index.nunique()
    artist_by_song = np.full(len(songs), artist_count, dtype=np.int32)
    artist_by_song[song_artists.song_index] = song_artists.artist_index
    return Site(
        members,
        songs,
        events,
        follows=_build_sparse_matrix(db.execute(_FOLLOWS_SQL, parameters).df(), len(members), len(members)),
        song_labels=song_artists.set_index("song_index")[["artist", "title"]].reindex(range(len(songs))),
        artist_by_song=artist_by_song,
        artist_tags=_build_sparse_matrix(db.execute(_TAGS_SQL).df(), artist_count + 1),
        audio_similarity=_build_sparse_matrix(db.execute(_AUDIO_SIMILARITY_SQL).df(), len(songs), len(songs)),
        song_by_spelling=dict(
            db.sql("SELECT spelling, song FROM site_songs WHERE spelling <> song ORDER BY 1").fetchall()
        ),
        artist_by_key=dict(db.sql(_ARTIST_KEYS_SQL).fetchall()),
    )


def site_from_frames(settings: RecommendSettings | None = None, **frames: pd.DataFrame) -> Site:
    """Build a site from DataFrames named after views, such as `ratings`, `feedback`, `listens` and `connections`.

    `songs` has song, artist and title. An omitted frame is empty, and an unknown name raises `TypeError`.
    """
    tables_by_frame = {
        **{table.name: table for table in (tables.FEEDBACK, tables.CONNECTIONS, tables.MEMBERS, tables.TAGS)},
        **{table.name: table for table in (tables.AUDIO_FILES, SIMILAR_TRACKS)},
        **{view.name: Table(view.name, "", view.columns) for view in (tables.FRIENDS, tables.LISTENS)},
        "ratings": Table("raw_ratings", "", tables.RATINGS.columns),
        "songs": SITE_SONGS,
    }
    if unknown_names := set(frames) - set(tables_by_frame):
        raise TypeError(f"Unknown frames {sorted(unknown_names)}; choose from {sorted(tables_by_frame)}.")
    with create_connection() as db:
        for table in (*tables_by_frame.values(), ARTIST_NAMES, RAW_FEEDBACK):
            db.execute(f"CREATE TABLE {table.name} AS {build_scan_sql(Path(), table, [])}")
        for name, frame in frames.items():
            table = tables_by_frame[name]
            if name == "feedback":
                frame = frame.rename(columns={} if "first_at" in frame else {"occurred_at": "first_at"})
                frame = frame.assign(count=frame.get("count", 1), kind=frame.get("kind", "play"))
            elif name == "songs":
                frame = frame.assign(spelling=frame["song"])
            db.register("frame", frame.filter(table.column_names))
            db.execute(f"INSERT INTO {table.name} BY NAME FROM frame")
        db.execute(_DERIVE_FROM_FRAMES_SQL)
        community.filter_member_links(db, community.CommunitySettings())[0].create("member_links")
        return load_site(db, settings)


def _build_sparse_matrix(entries: pd.DataFrame, row_count: int, column_count: int | None = None) -> csr_array:
    """Build a matrix from a frame whose columns are row index, column index and value."""
    rows, columns = (entries.iloc[:, position].to_numpy(np.int32) for position in (0, 1))
    if column_count is None:
        column_count = columns.max(initial=0) + 1
    shape = row_count, column_count
    return csr_array((entries.iloc[:, 2].to_numpy(np.float32), (rows, columns)), shape=shape)
