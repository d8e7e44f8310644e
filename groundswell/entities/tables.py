"""The tables that say which entity each spelling refers to, and why."""

from groundswell.storage.columns import ARTIST, PATH, PLACE, SONG, TRACK
from groundswell.storage.schema import Column, Table, View

_SPELLING = Column("spelling", "VARCHAR", "The name as a source spelt it.")
_REASON = Column("reason", "VARCHAR", "`alias`, `identifier`, `spelling`, or `joint credit` with its evidence.")
ARTIST_KEY = Column("artist_key", "VARCHAR", "The artist without case, commas or quotes.")
TRACK_KEY = Column("track_key", "VARCHAR", "The title likewise, and without its edition suffix.")

ARTIST_NAMES = Table(
    "artist_names",
    "One row per spelling of an artist, in any source, that shows as another name.",
    (_SPELLING, ARTIST, _REASON),
    key=("spelling",),
)
ARTIST_CREDITS = Table(
    "artist_credits",
    "One row per joint credit and credited artist. Its rows elsewhere count for the first.",
    (
        Column("credit", "VARCHAR", "The joint credit as a source spelt it."),
        Column("position", "INTEGER", "1 for the lead artist, then the guests in order."),
        ARTIST,
    ),
    key=("credit", "position"),
)
SONG_MERGES = Table(
    "song_merges",
    "One row per song key that an alias or a shared identifier merges into another.",
    (
        ARTIST_KEY,
        TRACK_KEY,
        ARTIST_KEY.with_name("target_artist_key", "The artist key of the song that it joins."),
        TRACK_KEY.with_name("target_track_key", "The title key of that song."),
        _REASON,
    ),
    key=("artist_key", "track_key"),
)
SONG_NAMES = Table(
    "song_names",
    "One row per spelling of a song outside listens whose title, or whose artist through a merge, shows otherwise.",
    (
        _SPELLING.with_name("artist_spelling", "The artist as a source spelt it."),
        _SPELLING.with_name("track_spelling", "The title as that source spelt it."),
        ARTIST,
        TRACK,
        _REASON,
    ),
    key=("artist_spelling", "track_spelling"),
)
SITE_SONGS = Table(
    "site_songs",
    "One row per id from `import songs`, and per name in ratings or feedback that gives an artist or shows as another.",
    (
        _SPELLING,
        SONG,
        ARTIST.as_nullable(),
        Column("title", "VARCHAR", "The song's title, as `track` shows it elsewhere.", nullable=True),
        Column("isrc", "VARCHAR", "The recording's ISRC.", nullable=True),
        Column("released", "DATE", "The release date.", nullable=True),
        PATH.as_nullable(),
    ),
    key=("spelling",),
)
PLACE_NAMES = Table(
    "place_names",
    "One row per spelling of a place in charts and `import places`.",
    (
        _SPELLING,
        _SPELLING.with_name("country_spelling", "The country that the source gave with it, or an empty string."),
        _SPELLING.with_name("region_spelling", "The region likewise."),
        PLACE,
        Column("name", "VARCHAR", "The full name, such as United Kingdom for `gb`."),
        Column("country_code", "VARCHAR", "Its country, as ISO 3166-1 alpha-2.", nullable=True),
        Column("latitude", "DOUBLE", "In degrees; for a country, its capital's.", nullable=True),
        Column("longitude", "DOUBLE", "In degrees.", nullable=True),
    ),
    key=("spelling", "country_spelling", "region_spelling"),
)
PLACE_LOCATIONS = View(
    "place_locations",
    "One row per place, with its full name and coordinates from GeoNames.",
    PLACE_NAMES.columns[3:],
    "SELECT DISTINCT place, name, country_code, latitude, longitude FROM place_names",
    (PLACE_NAMES,),
)
