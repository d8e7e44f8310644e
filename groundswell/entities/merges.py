"""The view of every merge, for a user who wants to see or correct one."""

from groundswell.entities.tables import ARTIST_NAMES, PLACE_NAMES, SITE_SONGS, SONG_MERGES, SONG_NAMES
from groundswell.inputs.raw import SONG_SPELLINGS
from groundswell.inputs.tables import SONG_KEYS, SONGS
from groundswell.storage.schema import Column, View

MERGES = View(
    "merges",
    "One row per spelling that shows under another name, with the reason.",
    (
        Column("kind", "VARCHAR", "`artist`, `song` or `place`."),
        Column("spelling", "VARCHAR", "The name as a source spelt it. A song is `Artist - Title`."),
        Column("name", "VARCHAR", "The name that it shows under."),
        ARTIST_NAMES.columns[-1],
    ),
    """SELECT 'artist' AS kind, spelling, artist AS name, reason FROM artist_names
    UNION SELECT 'song', artist_spelling || ' - ' || track_spelling, artist || ' - ' || track, reason FROM song_names
    UNION SELECT 'song', p.artist || ' - ' || p.track, s.artist || ' - ' || s.track,
        CASE WHEN is_aliased THEN 'alias' WHEN is_redirected AND n.reason IS NULL AND m.reason IS NOT NULL
            THEN m.reason ELSE 'spelling' END
    FROM song_keys k JOIN song_spellings p USING (spelling_id) JOIN songs s USING (song_id)
    LEFT JOIN artist_names n ON n.spelling = p.artist AND n.reason <> 'spelling'
    LEFT JOIN song_merges m ON (m.target_artist_key, m.target_track_key) = (k.artist_key, k.track_key)
        AND m.reason = 'identifier'
    WHERE p.track <> s.track
    UNION SELECT 'song', spelling, song, 'spelling' FROM site_songs WHERE spelling <> song
    UNION SELECT 'place', concat_ws(', ', spelling, nullif(country_spelling, '')), place, 'spelling'
    FROM place_names WHERE spelling <> place""",
    (ARTIST_NAMES, SONG_NAMES, SONG_MERGES, SITE_SONGS, PLACE_NAMES, SONG_KEYS, SONG_SPELLINGS, SONGS),
)
