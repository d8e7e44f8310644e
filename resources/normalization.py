"""Keeps the input tables current with the raw tables. Imports, crawls and the input assets all call it."""

import re
from datetime import date, timedelta
from functools import partial

from duckdb import DuckDBPyRelation

from groundswell import progress
from groundswell.date_range import ALL_DATES, DateRange, get_range_before
from groundswell.entities import artists, places, song_merges, song_names, songs
from groundswell.entities import tables as entities
from groundswell.inputs import listens, metrics, raw, tables
from groundswell.inputs.metric_queries import OBSERVATIONS_SQL
from groundswell.inputs.queries import QUERIES
from groundswell.inputs.snapshots import SNAPSHOT_HOLDS
from groundswell.parallel import map_ahead
from groundswell.storage.schema import Table, View
from groundswell.subjects import get_group_declarations
from resources.lake.builds import BuildSpec, TableBuild, build_tables
from resources.lake.parquet import mark_as_sorted
from resources.lake.transactions import Lake

# Inputs of several input tables, which alone are no reason to build one.
_SHARED_INPUTS = (raw.LISTENER_NAMES, raw.IMPORTS, SNAPSHOT_HOLDS)
_NAMED_SONG_TABLES = (raw.RAW_SONGS, raw.RAW_CHARTS, raw.RAW_STREAMS, raw.RAW_AUDIO, raw.RAW_RATINGS, raw.RAW_FEEDBACK)


def normalize_inputs(lake: Lake, *, verifies_outputs: bool = True) -> list[str]:
    """Bring every input table up to date, and return notes for the user. One that never had a raw row stays unbuilt."""
    stored_names = lake.home.read_manifest().tables
    notes = []
    with lake.defer_catalog_refresh():
        for spec in INPUT_SPECS:
            raw_tables = (table for table in spec.input_tables if table.kind == "raw" and table not in _SHARED_INPUTS)
            if any(table.name in stored_names for table in raw_tables):
                with build_tables(lake, spec, verifies_outputs=verifies_outputs) as build:
                    if build.is_blocked:
                        failures = [result for result in build.check_results if result.bad_row_count]
                        raise RuntimeError(f"{spec.name} failed its checks: {failures}")
                    notes += build.notes
    return notes


def _build_artist_names(build: TableBuild) -> None:
    artist_names, credits = artists.resolve_artists(build.db)
    build.replace_rows(entities.ARTIST_NAMES, artist_names)
    build.replace_rows(entities.ARTIST_CREDITS, credits)


def _build_song_merges(build: TableBuild) -> None:
    build.replace_rows(entities.SONG_MERGES, song_merges.find_song_merges(build.db))


def _build_song_names(build: TableBuild) -> None:
    names, site_songs = song_names.resolve_song_names(build.db)
    build.replace_rows(entities.SONG_NAMES, names)
    build.replace_rows(entities.SITE_SONGS, site_songs)


def _build_place_names(build: TableBuild) -> None:
    build.replace_rows(entities.PLACE_NAMES, places.resolve_places(build.db))


def _build_listen_events(build: TableBuild) -> None:
    # New spellings come with new listens. New names and merges seldom change an earlier listen's song.
    rule_tables = (entities.ARTIST_NAMES, entities.SONG_MERGES)
    start_date = build.find_first_change(ignoring=(raw.SONG_SPELLINGS, raw.RAW_SONG_MENTIONS, *rule_tables))
    stored_keys = build.read(tables.SONG_KEYS)
    if (
        start_date > date.min
        and any(map(build.has_changed, rule_tables))
        and songs.is_any_key_changed(build.db, stored_keys)
    ):
        start_date = date.min
    if date.min < start_date < date.max and _ends_with_imprecise_listen(build, start_date - timedelta(days=1)):
        start_date = (start_date - timedelta(days=1)).replace(day=1)
    is_full_build = start_date == date.min
    new_keys = songs.resolve_songs(build.db, stored_keys.limit(0) if is_full_build else stored_keys)
    song_ids = songs.get_song_ids(build.db)
    stored_months = progress.track_items(build.list_months(raw.RAW_LISTENS, DateRange(start_date)), "Months of listens")
    read_raw_listens = partial(build.read, raw.RAW_LISTENS)
    months = map_ahead(
        listens.deduplicate_listens,
        (listens.read_month(build.db, read_raw_listens, song_ids, month) for month in stored_months),
    )
    build.replace_rows(tables.LISTEN_EVENTS, months, DateRange(start_date))
    _update_songs(build, start_date)
    if is_full_build:
        build.replace_rows(tables.SONG_KEYS, new_keys)
    else:
        build.append_rows(tables.SONG_KEYS, new_keys)


def _update_songs(build: TableBuild, start_date: date) -> None:
    """Rewrite the songs first heard from `start_date` on, or all songs if an earlier one's display name changed."""
    earlier_songs = build.read(tables.SONGS, get_range_before(start_date))
    if (
        start_date == date.min
        or songs.is_any_retitled(build.db, earlier_songs)
        or _is_any_artist_renamed(build, earlier_songs)
    ):
        start_date, earlier_songs = date.min, earlier_songs.limit(0)
    build.replace_rows(
        tables.SONGS, songs.select_songs_since(build.db, start_date, earlier_songs), DateRange(start_date)
    )


def _is_any_artist_renamed(build: TableBuild, stored_songs: DuckDBPyRelation) -> bool:
    if not build.has_changed(entities.ARTIST_NAMES):
        return False
    for table in (raw.RAW_ARTIST_MENTIONS, raw.RAW_ROSTER):  # Undeclared, as they matter only through `artist_names`.
        build.transaction.read(table)
    return songs.is_any_artist_renamed(build.db, stored_songs)


def _ends_with_imprecise_listen(build: TableBuild, day: date) -> bool:
    """Whether a listen in the last minute of `day` could be the same play as one on the next day."""
    is_in_last_minute = "precision_s > 1 AND listened_at::TIME > TIME '23:59:00'"
    return len(build.read(raw.RAW_LISTENS, DateRange(day, day)).filter(is_in_last_minute)) > 0


def _build_metrics(build: TableBuild) -> None:
    date_range = DateRange(build.find_first_change())
    months = metrics.iter_metric_months(build.db, date_range)
    build.replace_rows(tables.METRICS, map(mark_as_sorted, months), date_range)


def _find_query_inputs(query: str) -> tuple[Table | View, ...]:
    source_names = set(re.findall(r"(?:FROM|JOIN) (\w+)", query))
    return tuple(item for name, item in get_group_declarations("inputs").items() if name in source_names)


def _declare_query_build(table: Table, query: str) -> BuildSpec:
    """The inputs are the tables that `query` names. A dated table is rewritten from its first changed month."""

    def build_from_query(build: TableBuild) -> None:
        date_range = DateRange(build.find_first_change()) if table.dated_by else ALL_DATES
        build.replace_rows(table, build.db.sql(query), date_range)

    return BuildSpec(table.name, build_from_query, (table,), _find_query_inputs(query))


INPUT_SPECS = [
    BuildSpec(
        "artist_names",
        _build_artist_names,
        outputs=(entities.ARTIST_NAMES, entities.ARTIST_CREDITS),
        inputs=(
            *(raw.RAW_ARTIST_MENTIONS, raw.RAW_ALIASES, raw.RAW_ROSTER, raw.RAW_ACCOUNTS, raw.IMPORTS),
            *(raw.SONG_SPELLINGS, raw.RAW_SONG_MENTIONS, *_NAMED_SONG_TABLES),
        ),
    ),
    BuildSpec(
        "song_merges",
        _build_song_merges,
        outputs=(entities.SONG_MERGES,),
        inputs=(raw.RAW_ALIASES, raw.RAW_SONG_IDENTIFIERS, raw.RAW_SONGS, raw.RAW_CHARTS, entities.ARTIST_NAMES),
    ),
    BuildSpec(
        "listen_events",
        _build_listen_events,
        outputs=(tables.LISTEN_EVENTS, tables.SONGS, tables.SONG_KEYS),
        inputs=(
            raw.SONG_SPELLINGS,
            raw.RAW_SONG_MENTIONS,
            raw.RAW_ALIASES,
            entities.ARTIST_NAMES,
            entities.SONG_MERGES,
        ),
        lazy_inputs=(raw.RAW_LISTENS,),
    ),
    BuildSpec(
        "song_names",
        _build_song_names,
        outputs=(entities.SONG_NAMES, entities.SITE_SONGS),
        inputs=(
            *(raw.RAW_ALIASES, *_NAMED_SONG_TABLES),
            *(entities.ARTIST_NAMES, entities.SONG_MERGES, tables.SONG_KEYS, tables.SONGS),
        ),
    ),
    BuildSpec(
        "place_names", _build_place_names, outputs=(entities.PLACE_NAMES,), inputs=(raw.RAW_CHARTS, raw.RAW_PLACES)
    ),
    BuildSpec("metrics", _build_metrics, outputs=(tables.METRICS,), inputs=_find_query_inputs(OBSERVATIONS_SQL)),
    *(_declare_query_build(table, query) for table, query in QUERIES.items()),
]
