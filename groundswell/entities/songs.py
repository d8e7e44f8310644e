"""Which song each spelling in listens is, and each song's display name. New listens cost work on their songs only."""

from datetime import date

import numpy as np
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.entities.artists import ARTIST_MENTIONS_SQL
from groundswell.entities.song_merges import add_song_keys, define_song_keys


def is_any_key_changed(db: DuckDBPyConnection, stored_keys: DuckDBPyRelation) -> bool:
    """Whether new evidence or identifiers move a stored spelling to another song. Only redirected ones can move."""
    define_song_keys(db)
    db.register("stored_keys", stored_keys)
    candidates = """
        FROM song_spellings SEMI JOIN (
            SELECT spelling_id FROM stored_keys WHERE is_redirected
            UNION ALL SELECT spelling_id FROM stored_keys SEMI JOIN song_merges USING (artist_key, track_key)
            UNION ALL SELECT spelling_id FROM song_spellings
            WHERE artist IN (SELECT spelling FROM artist_names WHERE reason <> 'spelling')
        ) USING (spelling_id)"""
    query = f"""
        FROM {add_song_keys(candidates)} k JOIN stored_keys s USING (spelling_id)
        WHERE (k.artist_key, k.track_key, k.is_redirected) <> (s.artist_key, s.track_key, s.is_redirected) LIMIT 1"""
    return bool(db.execute(query).fetchall())


def resolve_songs(db: DuckDBPyConnection, stored_keys: DuckDBPyRelation) -> DuckDBPyRelation:
    """The rows of `song_keys` that follow the stored ones, which must be current. Defines `all_song_keys`.

    A song's id is the lowest id among its spellings, so new spellings never change it; only merges and splits do.
    """
    define_song_keys(db)
    db.register("stored_keys", stored_keys)
    new_spellings = "FROM song_spellings WHERE spelling_id > (SELECT coalesce(max(spelling_id), -1) FROM stored_keys)"
    db.execute(f"""
        CREATE TEMP TABLE new_spellings AS
        SELECT spelling_id, merge_reason IS NOT DISTINCT FROM 'alias' AS is_aliased, is_redirected,
            artist_key, track_key
        FROM {add_song_keys(new_spellings)};

        CREATE TEMP TABLE new_keys AS
        FROM new_spellings JOIN (
            SELECT artist_key, track_key, min(spelling_id) AS song_id FROM (
                FROM new_spellings
                UNION ALL BY NAME FROM stored_keys SEMI JOIN new_spellings USING (artist_key, track_key)
            ) GROUP BY ALL
        ) USING (artist_key, track_key);

        DROP TABLE new_spellings;
        CREATE TEMP VIEW all_song_keys AS FROM stored_keys UNION ALL BY NAME FROM new_keys
    """)
    return db.sql("FROM new_keys ORDER BY spelling_id")


def get_song_ids(db: DuckDBPyConnection) -> np.ndarray:
    """Each spelling id's song id."""
    pairs = db.execute("SELECT spelling_id, song_id FROM all_song_keys").fetchnumpy()
    ids = np.zeros(pairs["spelling_id"].max(initial=0) + 1, np.int32)
    ids[pairs["spelling_id"]] = pairs["song_id"]
    return ids


def select_songs_since(db: DuckDBPyConnection, start_date: date, earlier: DuckDBPyRelation) -> DuckDBPyRelation:
    """The rows of `songs` from `start_date` on, given the earlier ones."""
    db.register("earlier_songs", earlier)
    recent = f"(FROM raw_song_mentions WHERE first_heard_at >= DATE '{start_date}')"
    return _select_display_names(
        db, f"FROM {recent} JOIN all_song_keys USING (spelling_id) ANTI JOIN earlier_songs USING (song_id)"
    )


def is_any_retitled(db: DuckDBPyConnection, stored: DuckDBPyRelation) -> bool:
    """A song that was heard only under an alias changes its title once it is heard under its own."""
    db.register("stored_songs", stored)
    aliased = "SELECT song_id FROM all_song_keys WHERE is_aliased"
    if not db.execute(f"{aliased} LIMIT 1").fetchall():
        return False
    mentions = f"FROM raw_song_mentions JOIN all_song_keys USING (spelling_id) WHERE song_id IN ({aliased})"
    return (
        len(db.sql(f"FROM stored_songs WHERE song_id IN ({aliased})").except_(_select_display_names(db, mentions))) > 0
    )


def is_any_artist_renamed(db: DuckDBPyConnection, stored: DuckDBPyRelation) -> bool:
    db.register("stored_songs", stored)
    spellings = f"SELECT artist FROM ({ARTIST_MENTIONS_SQL}) UNION ALL SELECT artist FROM artist_names"
    display_names = f"FROM ({spellings}) mention ANTI JOIN artist_names ON spelling = mention.artist"
    return bool(db.execute(f"FROM stored_songs ANTI JOIN ({display_names}) USING (artist) LIMIT 1").fetchall())


def _select_display_names(db: DuckDBPyConnection, mentions: str) -> DuckDBPyRelation:
    """From all mentions of some songs: each under its earliest-heard spelling, or the one that an alias points to."""
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE first_mentions AS
        SELECT song_id, min(first_heard_at) AS first_heard_at,
            -- One number orders by alias, then time, then id, and is far cheaper than a struct.
            (min(is_aliased::HUGEINT * (1::HUGEINT << 100) + epoch_us(first_heard_at)::HUGEINT * 4294967296
                + spelling_id) % 4294967296)::INTEGER AS spelling_id,
            bool_and(is_aliased) AS is_aliased
        FROM ({mentions}) GROUP BY song_id
    """)
    return db.sql("""
        WITH spelled AS (
            SELECT song_id, artist, track, first_heard_at
            FROM first_mentions JOIN song_spellings USING (spelling_id) WHERE NOT is_aliased
            UNION ALL
            SELECT song_id, coalesce(arg_max(a.same_as, a.batch), any_value(s.artist)),
                coalesce(arg_max(a.same_as_track, a.batch), any_value(s.track)), any_value(first_heard_at)
            FROM (FROM first_mentions WHERE is_aliased) JOIN song_spellings s USING (spelling_id)
            LEFT JOIN raw_aliases a
                ON name_key(a.artist) = name_key(s.artist) AND title_key(a.track) = title_key(s.track)
            GROUP BY song_id
        )
        SELECT song_id, coalesce(n.artist, s.artist) AS artist,
            track_name_of(artist_key_of(coalesce(n.artist, s.artist)), track) AS track, first_heard_at
        FROM spelled s LEFT JOIN artist_names n ON n.spelling = s.artist
        ORDER BY date_trunc('month', first_heard_at), song_id
    """)
