"""Validates the song ids in a file's rows, and spells them as `raw_song_identifiers` does."""

from collections.abc import Iterator

import pyarrow as pa
from duckdb import DuckDBPyRelation

NORMALIZED_ISRC_SQL = r"nullif(regexp_extract(upper(translate(isrc, '- ', '')), '^[A-Z]{2}[A-Z0-9]{3}\d{7}$'), '')"
_IDENTIFIER_SQL = {
    "isrc": f"'isrc:' || {NORMALIZED_ISRC_SQL}",
    "mbid": "'mbid:' || nullif(regexp_extract(lower(mbid), '^[0-9a-f]{8}-[0-9a-f-]{27}$'), '')",
    "spotify_id": r"'spotify:' || nullif(regexp_extract(spotify_id, '(?:^|track[:/])([0-9A-Za-z]+)(?:\?|$)', 1), '')",
}


def select_song_identifiers(rows: DuckDBPyRelation) -> Iterator[tuple[str, pa.Table]]:
    """Yield the distinct valid ids in the columns isrc, mbid and spotify_id, if `rows` has any."""
    if names := [name for name in _IDENTIFIER_SQL if name in rows.columns]:
        songs = rows.filter(f"track IS NOT NULL AND coalesce({', '.join(names)}) IS NOT NULL")
        identifiers = f"unnest([{', '.join(_IDENTIFIER_SQL[name] for name in names)}]) AS identifier"
        distinct_songs = songs.select("artist", "track", *names).distinct()
        result = distinct_songs.select(f"artist, track, {identifiers}").filter("identifier IS NOT NULL").distinct()
        if len(table := result.to_arrow_table()):
            yield "song_identifiers", table
