"""The display names of the songs in charts, the catalog, audio, reports, ratings and feedback.

A song that was heard has the name that `songs` gives it, so that (artist, track) identifies it in every subject.
"""

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.entities.song_merges import add_song_keys, define_song_keys
from groundswell.entities.sql import NAMED_SONGS_SQL, SITE_SPELLINGS_SQL


def resolve_song_names(db: DuckDBPyConnection) -> tuple[DuckDBPyRelation, DuckDBPyRelation]:
    """Return the rows of `song_names` and of `site_songs`."""
    define_song_keys(db)
    spellings = f"""
        SELECT artist, track, min((priority, batch)) AS precedence FROM (
            {NAMED_SONGS_SQL}
            UNION ALL SELECT same_as, coalesce(same_as_track, track), 0, -batch FROM raw_aliases
        ) WHERE artist IS NOT NULL AND track IS NOT NULL GROUP BY ALL"""
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE keyed_songs AS FROM {add_song_keys(spellings)};
        CREATE OR REPLACE TEMP TABLE resolved_songs AS
        WITH heard AS (
            SELECT DISTINCT artist_key, track_key, artist, track
            FROM (FROM song_keys SEMI JOIN keyed_songs USING (artist_key, track_key)) JOIN songs USING (song_id)
        ), named AS (
            SELECT k.*, coalesce(n.artist, k.artist) AS own_artist,
                first((own_artist, track_name_of(artist_key, track))) OVER (
                PARTITION BY artist_key, track_key
                ORDER BY merge_reason IS NOT DISTINCT FROM 'alias', precedence, k.artist, track) AS first_name
            FROM keyed_songs k LEFT JOIN artist_names n ON n.spelling = k.artist
        )
        SELECT k.artist AS artist_spelling, k.track AS track_spelling, own_artist,
            coalesce(h.artist, first_name[1]) AS artist, coalesce(h.track, first_name[2]) AS track,
            coalesce(merge_reason, 'spelling') AS reason
        FROM named k LEFT JOIN heard h USING (artist_key, track_key)""")
    song_names = db.sql("FROM resolved_songs WHERE (artist, track) <> (own_artist, track_spelling)")
    return song_names, db.sql(_SITE_SONGS_SQL)


# An id of the catalog is always a song of its own. Any other name joins the first id, else the first name, of its song.
_SITE_SONGS_SQL = f"""
    WITH catalog AS (
        SELECT song AS spelling, artist, title AS track, batch, isrc, released, path, true AS is_in_catalog
        FROM raw_songs QUALIFY row_number() OVER (PARTITION BY song ORDER BY batch DESC, artist, title) = 1
    ), spellings AS (
        FROM catalog
        UNION ALL BY NAME SELECT *, false AS is_in_catalog FROM ({SITE_SPELLINGS_SQL})
    ), resolved AS (
        SELECT s.* REPLACE (r.artist AS artist, r.track AS track), coalesce(r.track, title_key(spelling)) AS title
        FROM spellings s LEFT JOIN resolved_songs r ON (artist_spelling, track_spelling) = (s.artist, s.track)
    )
    SELECT spelling, if(is_in_catalog, spelling, first(spelling) OVER (
            PARTITION BY artist, title ORDER BY NOT is_in_catalog, batch, spelling)) AS song,
        artist, track AS title, isrc, released, path
    FROM resolved QUALIFY artist IS NOT NULL OR song <> spelling"""
