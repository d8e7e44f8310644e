"""Which place each spelling refers to: a country under any name or code, or a city within its country."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.entities import gazetteer
from groundswell.entities.gazetteer import Location, find_country_code, fold_name


@dataclass(frozen=True, order=True)
class PlaceKey:
    city: str = ""  # Folded. Empty for a country.
    country: str = ""  # A code, or the folded name of a country that the gazetteer lacks.
    region: str = ""  # Only where one file lists namesakes within a country.


@dataclass(frozen=True)
class PlaceSpelling:
    place: str
    country: str
    region: str
    population: int | None
    batch: int


@cache
def get_place_name(place: str) -> str:
    """The full name: "United Kingdom" for `gb`, and "Pune" for `pune`. An unknown place keeps its spelling."""
    if code := find_country_code(place):
        return gazetteer.get_country_name(code)
    city, country_code = _split_country(place)
    if city.islower() or city.isupper():
        location = gazetteer.find_city(city, country_code)
        city = location.name if location and fold_name(location.name) == fold_name(city) else city.title()
    return f"{city}, {gazetteer.get_country_name(country_code)}" if country_code else city


def is_name_of_city(text: str, place: str) -> bool:
    """Whether `text` is a name of the city `place`, as Bombay is of Mumbai.

    `text` is looked up in that city's country, because a former name can be another country's town, as Calcutta is.
    """
    city = None if find_country_code(place) else gazetteer.find_city(*_split_country(place))
    name, country_code = _split_country(text)
    return city is not None and gazetteer.find_city(name, country_code or city.country_code) == city


def resolve_places(db: DuckDBPyConnection) -> pd.DataFrame:
    """Return the rows of `place_names`. A place shows as `places` spells it, else as it was first imported."""
    rows = db.execute("""
        SELECT place, coalesce(country, ''), coalesce(region, ''), population, batch FROM (
            SELECT place, country, region, population, batch, 0 AS priority FROM raw_places
            UNION ALL SELECT place, country, NULL, NULL, min(batch), 1 FROM raw_charts GROUP BY place, country
        ) ORDER BY priority, batch, place, country, region""").fetchall()
    spellings = [PlaceSpelling(*row) for row in rows]
    keys = _assign_keys(spellings)
    first_spellings = {key: spelling for spelling, key in reversed(list(zip(spellings, keys, strict=True)))}
    namesake_counts = Counter(key.city for key in first_spellings)
    resolved_rows = {}
    for spelling, key in zip(spellings, keys, strict=True):
        first_spelling = first_spellings[key]
        place = first_spelling.place
        if key.city and namesake_counts[key.city] > 1 and (key.region or key.country):
            place = f"{_strip_qualifiers(first_spelling)}, {first_spelling.region if key.region else key.country}"
        location = _locate_place(key, first_spelling)
        coordinates = (location.country_code, location.latitude, location.longitude) if location else (None, None, None)
        resolved_rows[spelling.place, spelling.country, spelling.region] = (place, get_place_name(place), *coordinates)
    columns = [
        "spelling",
        "country_spelling",
        "region_spelling",
        "place",
        "name",
        "country_code",
        "latitude",
        "longitude",
    ]
    return pd.DataFrame([(*spelled, *values) for spelled, values in resolved_rows.items()], columns=columns)


def _assign_keys(spellings: list[PlaceSpelling]) -> list[PlaceKey]:
    """A spelling that omits the country or the region joins the most populous of its namesakes."""
    keys = list(map(_parse_key, spellings))
    regions_by_file = defaultdict(set)
    for spelling, key in zip(spellings, keys, strict=True):
        regions_by_file[key, spelling.batch].add(fold_name(spelling.region))
    ambiguous_keys = {key for (key, _), regions in regions_by_file.items() if key.city and len(regions - {""}) > 1}
    keys = [
        replace(key, region=fold_name(spelling.region)) if key in ambiguous_keys else key
        for spelling, key in zip(spellings, keys, strict=True)
    ]
    populations: dict[PlaceKey, int] = defaultdict(int)
    for spelling, key in zip(spellings, keys, strict=True):
        location = _locate_place(key, spelling) if key.city and key.country and not spelling.population else None
        populations[key] = max(populations[key], spelling.population or (location.population if location else 0))

    def complete_key(key: PlaceKey) -> PlaceKey:
        if not key.city or key.region:
            return key
        namesakes = [
            other
            for other in populations
            if (other.city == key.city and key.country in ("", other.country) and (other.country or other.region))
            or (other.region and key.city == f"{other.city} {other.region}")
        ]
        return max(namesakes, key=lambda other: (bool(other.region), populations[other], other), default=key)

    return list(map(cache(complete_key), keys))


def _parse_key(spelling: PlaceSpelling) -> PlaceKey:
    stated_code = find_country_code(spelling.country) if spelling.country else None
    if (code := find_country_code(spelling.place)) and (not spelling.country or stated_code == code):
        return PlaceKey(country=code)
    country = stated_code or (fold_name(spelling.country) if spelling.country else _split_country(spelling.place)[1])
    return PlaceKey(fold_name(_strip_qualifiers(spelling)), country or "")


def _split_country(place: str) -> tuple[str, str | None]:
    """Split "London, CA" into the city and its country's code. "San Diego, CA" stays, as Canada has no such city."""
    city, _, suffix = place.rpartition(", ")
    code = find_country_code(suffix) if city else None
    return (city, code) if code and (len(suffix) > 3 or gazetteer.find_city(city, code)) else (place, None)


def _strip_qualifiers(spelling: PlaceSpelling) -> str:
    """The city's name without a country or region after a comma."""
    city, _, suffix = spelling.place.rpartition(", ")
    is_own_qualifier = city and fold_name(suffix) in (fold_name(spelling.region), fold_name(spelling.country))
    return city if is_own_qualifier else _split_country(spelling.place)[0]


def _locate_place(key: PlaceKey, spelling: PlaceSpelling) -> Location | None:
    if not key.city:
        return gazetteer.locate_country(key.country)
    return gazetteer.find_city(key.city, key.country or None, spelling.population if key.region else None)
