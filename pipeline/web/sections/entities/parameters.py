"""The parameters that select an entity, a date and a set of artists, and the SQL conditions that apply them."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any

from groundswell.entities.gazetteer import find_country_code, get_country_name
from groundswell.entities.places import is_name_of_city
from pipeline.web.context import QueryContext
from pipeline.web.names import EXACT, TYPO, NameIndex, build_match_sql, build_match_values, fold_text
from pipeline.web.queries import Row, UnknownValueError
from pipeline.web.specs import Parameter, make_enum_parameter

MAX_SUGGESTIONS = 3

ARTIST_INDEX = NameIndex(
    "artist_index",
    """WITH artists AS (
        SELECT artist, sum(weight)::DOUBLE AS weight FROM (
            SELECT artist, count(*) AS weight FROM charts GROUP BY artist
            UNION ALL SELECT artist, count(*) FROM metrics GROUP BY artist
            UNION ALL SELECT artist, 1 FROM roster UNION ALL SELECT artist, 1 FROM events
            UNION ALL SELECT artist, 1 FROM songs UNION ALL SELECT artist, 1 FROM site_songs
            UNION ALL SELECT artist, 1 FROM audio_files
        ) WHERE artist <> '' GROUP BY artist
    )
    SELECT artist AS name, NULL::VARCHAR AS detail, weight, text, NULL::VARCHAR AS qualifier FROM artists JOIN (
        SELECT artist, artist AS text FROM artists
        UNION SELECT artist, spelling FROM artist_names WHERE reason <> 'joint credit'
    ) USING (artist)""",
)
SONG_INDEX = NameIndex(
    "song_index",
    """SELECT track AS name, artist AS detail, sum(weight)::DOUBLE AS weight, track AS text, artist AS qualifier,
        artist, track
    FROM (
        SELECT artist, track, count(*) AS weight FROM charts GROUP BY ALL
        UNION ALL SELECT artist, track, 1 FROM songs UNION ALL SELECT artist, title, 1 FROM site_songs
        UNION ALL SELECT artist, title, 1 FROM audio_files
    ) WHERE artist <> '' AND track <> '' GROUP BY artist, track""",
)
PLACES_SQL = """SELECT place FROM place_locations UNION SELECT DISTINCT place FROM place_weeks"""
PLACE_INDEX = NameIndex(
    "place_index",
    f"""SELECT coalesce(name, place) AS name, NULL::VARCHAR AS detail, 1e9 AS weight,
        unnest([place, name]) AS text, NULL::VARCHAR AS qualifier, place
    FROM ({PLACES_SQL}) LEFT JOIN place_locations USING (place)""",
)


def expand_country_code(text: str) -> str:
    """Return the full name of the country that `text` is a code or another name of, or else `text`."""
    code = find_country_code(text)
    return get_country_name(code) if code else text


def normalize_place_text(context: QueryContext, text: str) -> str:
    """Return the name under which `PLACE_INDEX` has the country or city that `text` names, or else `text`."""
    if find_country_code(text):
        return expand_country_code(text)
    places = [place for (place,) in context.fetch_all(f"SELECT place FROM {PLACE_INDEX.load(context)}")]
    if fold_text(text) in map(fold_text, places):
        return text
    cities = {place for place in places if is_name_of_city(text, place)}
    return cities.pop() if len(cities) == 1 else text


def _find_entity(context: QueryContext, source: str, noun: str, text: str, accepts_typos: bool, *keys: str) -> Row:
    """Return the `keys` columns of the row of `source` that `text` names.

    Among equal spellings the largest weight wins. A typo is accepted only if no other name is as close.
    """
    sql = f"""SELECT min((match_tier, typo_count)) AS closeness, max(weight) AS weight,
            concat_ws(', by ', name, detail) AS label, {", ".join(keys)}
        FROM ({build_match_sql(source)}) GROUP BY ALL ORDER BY closeness, weight DESC, label LIMIT {MAX_SUGGESTIONS}"""
    matches = context.fetch_all(sql, **build_match_values(text))
    rows = {label: dict(zip(keys, values, strict=True)) for _, _, label, *values in matches}
    tiers = [closeness for closeness, *_ in matches]
    if tiers and (tiers[0][0] == EXACT or (accepts_typos and tiers[0][0] == TYPO and tiers.count(tiers[0]) == 1)):
        return rows[matches[0][2]]
    raise UnknownValueError(f"There are no results for the {noun} “{text}”.", rows)


def _fetch_first(context: QueryContext, sql: str, **values: Any) -> Any:
    rows = context.fetch_all(f"{sql} ORDER BY weight DESC, name LIMIT 1", **values)
    return rows[0][0] if rows else None


def _resolve_artist(context: QueryContext, requested: Mapping[str, Any], accepts_typos: bool) -> str | None:
    table, text = ARTIST_INDEX.load(context), requested.get("name")
    name = _fetch_first(context, f"SELECT name FROM {table} WHERE name = coalesce($text, name)", text=text)
    if name or text is None:
        return name
    return _find_entity(context, table, "artist", text, accepts_typos, "name")["name"]


def _resolve_place(context: QueryContext, requested: Mapping[str, Any], accepts_typos: bool) -> str | None:
    table, text = PLACE_INDEX.load(context), requested.get("name")
    place = _fetch_first(context, f"SELECT place FROM {table} WHERE place = coalesce($text, place)", text=text)
    if place or text is None:
        return place
    source = f"(SELECT * REPLACE (place AS name) FROM {table})"
    text = normalize_place_text(context, text)
    try:
        return _find_entity(context, source, "place", text, accepts_typos, "name")["name"]
    except UnknownValueError as error:
        suggestions = {expand_country_code(label): values for label, values in error.suggestions.items()}
        raise UnknownValueError(error.cause, suggestions) from None


def _resolve_song(context: QueryContext, requested: Mapping[str, Any], accepts_typos: bool) -> Row:
    """Either part may be missing: a title alone, or an artist alone, selects the most charted such song."""
    table, artist, track = SONG_INDEX.load(context), requested.get("artist"), requested.get("track")
    sql = f"""SELECT {{'artist': artist, 'track': track}} FROM {table}
        WHERE artist = coalesce($artist, artist) AND track = coalesce($track, track)"""
    song = _fetch_first(context, sql, artist=artist, track=track)
    if song or not (artist or track):
        return song or {"artist": None, "track": None}
    text = " ".join(filter(None, (track, artist)))
    return _find_entity(context, table, "song", text, accepts_typos, "artist", "track")


ARTIST_NAME = Parameter(
    "name", "Artist", "The artist's name, in any case and with or without accents and punctuation.",
    control="name", suggestion_kind="artist", resolve=_resolve_artist,
)  # fmt: skip
PLACE_NAME = Parameter(
    "name", "Place", "A city, or a country's name or code.", choices_sql=PLACES_SQL, resolve=_resolve_place
)
SONG_TRACK = Parameter(
    "track", "Song", "The song's title.", control="name", suggestion_kind="song",
    resolve=lambda *arguments: _resolve_song(*arguments)["track"],
)  # fmt: skip
SONG_ARTIST = Parameter(
    "artist", "Artist", "The song's artist.", control="name", suggestion_kind="artist",
    resolve=lambda *arguments: _resolve_song(*arguments)["artist"],
)  # fmt: skip

DATE = Parameter("date", "As of", "Leave out all that is dated later. Default: the latest.", date, None, control="date")
END_DATE_SQL = "coalesce($date::DATE, DATE '9999-01-01')"
# For results that exist for the latest week only, which an earlier `date` must not show.
IS_LATEST_SQL = f"""($date IS NULL OR {END_DATE_SQL} >= greatest(
    (SELECT max(first_day) FROM charts), (SELECT max(date) FROM metrics)))"""

GENRES_SQL = """SELECT artist, tag AS genre FROM tags
    UNION SELECT artist, lower(label) FROM popularity_groups WHERE lower(attribute) = 'genre'"""
GENRE = Parameter(
    "genre", "Genre", "Only artists with this tag, or this genre on the roster.", default=None,
    choices_sql=f"SELECT genre FROM ({GENRES_SQL}) GROUP BY genre ORDER BY count(*) DESC, genre",
)  # fmt: skip
ROSTER = replace(
    make_enum_parameter(
        "roster", "Artists", "`exclude` leaves out the roster, and `only` keeps it alone.", "include", "exclude", "only"
    ),
    option_labels={"include": "All", "exclude": "Not on my roster", "only": "My roster"},
)
ARTIST_FILTER_SQL = f"""($genre IS NULL OR artist IN (SELECT artist FROM ({GENRES_SQL}) WHERE genre = $genre))
    AND ($roster = 'include' OR coalesce(artist IN (SELECT artist FROM roster), false) = ($roster = 'only'))"""
