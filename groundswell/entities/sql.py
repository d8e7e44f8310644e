"""SQL subqueries over raw rows: where songs are named, and the rows with their entities' display names."""

# The names in ratings and feedback that are no catalog ids. One without a space could be a case-sensitive id.
SITE_SPELLINGS_SQL = r"""
    SELECT spelling, batch, nullif(regexp_extract(credited, '^(.+?) +[-–—] ', 1), '') AS artist,
        nullif(regexp_extract(credited, ' [-–—] +(.+)$', 1), '') AS track
    FROM (
        SELECT song AS spelling, min(batch) AS batch,
            if(regexp_matches(plain_title(song), ' [-–—] '), song, NULL) AS credited
        FROM (SELECT song, batch FROM raw_ratings UNION ALL SELECT song, batch FROM raw_feedback)
        WHERE contains(song, ' ') AND song NOT IN (SELECT song FROM raw_songs) GROUP BY song)"""
# The song spellings outside listens. The lowest `priority`, then the earliest batch, becomes the display name.
NAMED_SONGS_SQL = f"""
    SELECT artist, title AS track, 1 AS priority, batch FROM raw_songs
    UNION ALL SELECT artist, track, 2, min(batch) FROM raw_charts GROUP BY ALL
    UNION ALL SELECT artist, track, 2, min(batch) FROM raw_streams GROUP BY ALL
    UNION ALL SELECT artist, title, 2, batch FROM raw_audio
    UNION ALL SELECT artist, track, 3, batch FROM ({SITE_SPELLINGS_SQL})"""
SONG_SPELLINGS_SQL = f"""
    SELECT artist, track FROM ({NAMED_SONGS_SQL})
    UNION ALL SELECT artist, track FROM song_spellings SEMI JOIN raw_song_mentions USING (spelling_id)"""


def resolve_artists(raw_sql: str) -> str:
    """The rows of a table or subquery, with `artist` as its display name."""
    return f"""(
        SELECT r.* REPLACE (coalesce(n.artist, r.artist) AS artist)
        FROM {raw_sql} r LEFT JOIN artist_names n ON n.spelling = r.artist)"""


def resolve_songs(raw_sql: str, title_column: str = "track") -> str:
    """The rows of a table or subquery, with `artist` and `title_column` as their song's display name."""
    return f"""(
        SELECT r.* REPLACE (
            coalesce(s.artist, n.artist, r.artist) AS artist, coalesce(s.track, r.{title_column}) AS {title_column})
        FROM {raw_sql} r LEFT JOIN artist_names n ON n.spelling = r.artist
        LEFT JOIN song_names s ON s.artist_spelling = r.artist AND s.track_spelling = r.{title_column})"""


def resolve_site_songs(raw_sql: str) -> str:
    """Rows of ratings or feedback, with one `song` for all of a song's spellings."""
    return f"""(
        SELECT r.* REPLACE (coalesce(s.song, r.song) AS song)
        FROM {raw_sql} r LEFT JOIN site_songs s ON s.spelling = r.song)"""


def resolve_place_rows(raw_sql: str, region_sql: str = "r.region") -> str:
    """Rows that have `place` and `country`, with `place` as its display name."""
    return f"""(
        SELECT r.* REPLACE (p.place AS place) FROM {raw_sql} r JOIN place_names p ON p.spelling = r.place
            AND p.country_spelling = coalesce(r.country, '') AND p.region_spelling = coalesce({region_sql}, ''))"""


def resolve_chart_entries(raw_sql: str) -> str:
    """Rows of `raw_charts`, with `place`, `artist` and `track` as display names. A track id fills in a missing song."""
    return f"""(
        WITH entries AS (FROM {resolve_place_rows(resolve_songs(raw_sql), "''")}), by_id AS (
            SELECT track_id, min((artist, track)) AS song FROM entries
            WHERE artist IS NOT NULL AND track_id IS NOT NULL GROUP BY ALL
        )
        SELECT entries.* REPLACE (coalesce(artist, song[1]) AS artist, coalesce(track, song[2]) AS track)
        FROM entries LEFT JOIN by_id USING (track_id))"""
