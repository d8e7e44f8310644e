"""Songs whose keys differ, and that an alias or a shared identifier makes one song."""

import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.entities.artists import define_artist_key
from groundswell.entities.keys import combine_merges
from groundswell.storage.views import quote_literal

MAX_SONGS_PER_IDENTIFIER = 5  # An identifier that more songs share is a placeholder.
# Every identifier that a raw row gives a song. A chart's id that is not Spotify's holds only within its import.
IDENTIFIERS_SQL = """
    SELECT artist, track, identifier FROM raw_song_identifiers
    UNION SELECT artist, title, 'isrc:' || isrc FROM raw_songs WHERE isrc IS NOT NULL
    UNION SELECT artist, track, if(regexp_matches(track_id, '^(spotify:track:.*|[0-9A-Za-z]{22})$'),
        'spotify:' || replace(track_id, 'spotify:track:', ''), concat(lower(service), ':', batch, ':', track_id))
    FROM (SELECT DISTINCT artist, track, track_id, service, batch FROM raw_charts WHERE track_id IS NOT NULL)"""


def define_song_keys(db: DuckDBPyConnection) -> None:
    """Define `artist_key_of`, and `track_key_of(artist_key, track)` and `track_name_of(artist_key, track)`.

    A title that the user split keeps its edition suffix in both.
    """
    define_artist_key(db)
    splits = db.execute("""
        SELECT artist_key_of(coalesce(n.artist, a.artist)) || chr(0) || name_key(track) AS split_key
        FROM raw_aliases a LEFT JOIN artist_names n ON n.spelling = a.artist WHERE track IS NOT NULL GROUP BY split_key
        HAVING arg_max(a.artist = same_as AND track = coalesce(same_as_track, track), (batch, same_as_track))""")
    keys = ", ".join(quote_literal(key).replace("\0", "' || chr(0) || '") for (key,) in splits.fetchall())
    is_split = f"artist_key || chr(0) || name_key(track) IN ({keys})" if keys else "false"
    db.execute(f"""
        CREATE OR REPLACE TEMP MACRO track_name_of(artist_key, track) AS if({is_split}, track, plain_title(track));
        CREATE OR REPLACE TEMP MACRO track_key_of(artist_key, track) AS name_key(track_name_of(artist_key, track))""")


def add_own_keys(spellings_sql: str) -> str:
    """Rows that have `artist` and `track`, with `artist_key` and `track_key` before any song merge."""
    return f"""(
        SELECT *, track_key_of(artist_key, track) AS track_key FROM (
            SELECT s.*, artist_key_of(coalesce(n.artist, s.artist)) AS artist_key,
                n.reason IS NOT NULL AND n.reason <> 'spelling' AS is_redirected
            FROM ({spellings_sql}) s LEFT JOIN artist_names n ON n.spelling = s.artist))"""


def add_song_keys(spellings_sql: str) -> str:
    """Likewise, with the keys of the song. `merge_reason` is NULL if no merge applied."""
    return f"""(
        SELECT k.* REPLACE (
            coalesce(target_artist_key, artist_key) AS artist_key, coalesce(target_track_key, track_key) AS track_key,
            is_redirected OR reason IS NOT NULL AS is_redirected), reason AS merge_reason
        FROM {add_own_keys(spellings_sql)} k LEFT JOIN song_merges USING (artist_key, track_key))"""


def find_song_merges(db: DuckDBPyConnection) -> pd.DataFrame:
    """Return the rows of `song_merges`. The latest alias of a song wins, also over an identifier."""
    define_song_keys(db)
    aliases = "SELECT DISTINCT * FROM raw_aliases WHERE track IS NOT NULL"
    alias_id = "(a.batch, a.artist, a.same_as, a.track, a.same_as_track) AS alias_id"
    sources = add_own_keys(f"SELECT {alias_id}, artist, track FROM ({aliases}) a")
    targets = add_own_keys(
        f"SELECT {alias_id}, same_as AS artist, coalesce(same_as_track, track) AS track FROM ({aliases}) a"
    )
    alias_links = dict(
        db.execute(f"""
        SELECT (s.artist_key, s.track_key), (t.artist_key, t.track_key)
        FROM {sources} s JOIN {targets} t USING (alias_id) ORDER BY alias_id""").fetchall()
    )
    identified = add_own_keys(f"""
        FROM ({IDENTIFIERS_SQL}) WHERE artist IS NOT NULL AND track IS NOT NULL
        QUALIFY count(*) OVER (PARTITION BY identifier) > 1""")
    groups = db.execute(f"""
        SELECT list(DISTINCT (artist_key, track_key)) AS keys FROM {identified}
        GROUP BY identifier HAVING len(keys) BETWEEN 2 AND {MAX_SONGS_PER_IDENTIFIER}""").fetchall()
    links = combine_merges(alias_links, [group for (group,) in groups])
    rows = [
        (*key, *target, "alias" if key in alias_links else "identifier")
        for key, target in links.items()
        if key != target
    ]
    columns = ["artist_key", "track_key", "target_artist_key", "target_track_key", "reason"]
    return pd.DataFrame(rows, columns=columns, dtype="string")
