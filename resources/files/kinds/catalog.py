"""The import kinds that describe artists and songs."""

import os
from dataclasses import replace

import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyRelation

from groundswell.inputs import raw, tables
from resources.files.kinds.declaration import (
    ARTIST,
    ISRC,
    MIN_HISTORICAL_DATE,
    TRACK,
    ImportKind,
    RawRows,
    SheetContext,
    build_total_rule,
)
from resources.files.readers.identifiers import NORMALIZED_ISRC_SQL
from resources.files.readers.schemas import Field
from resources.files.readers.wide_tables import iterate_roster_cells

_NAMED_ARTIST = replace(ARTIST, options=())
PATH = Field("path", "text", "file filename filepath audiofile audio")


def _build_roster(context: SheetContext, rows: DuckDBPyRelation) -> RawRows:
    sheet, artists = context.sheet, dict(rows.select("line, artist").fetchall())
    groups: list[tuple[str | None, ...]] = [(artist, None, None) for artist in artists.values()]
    accounts = []
    for line, name, text, is_account in iterate_roster_cells(sheet, context.headers["artist"], set(artists)):
        if not is_account:
            groups.append((artists[line], name, text))
        elif text:
            accounts.append((artists[line], name, text))
        else:
            context.notes.append(f"{sheet.label}, line {line}: the {name} cell is not an id or an artist URL.")
    yield "roster", pa.table(pd.DataFrame(groups, columns=["artist", "attribute", "label"], dtype="string"))
    account_rows = pd.DataFrame(accounts, columns=["artist", "service", "account"], dtype="string")
    yield "accounts", pa.table(account_rows.assign(is_given=True))


def _build_songs(context: SheetContext, rows: DuckDBPyRelation) -> RawRows:
    """Keep the last row of each song id, and resolve `path` from the file's directory."""
    if invalid_count := len(rows.filter(f"isrc IS NOT NULL AND {NORMALIZED_ISRC_SQL} IS NULL")):
        context.notes.append(f"{context.sheet.label}: ignored {invalid_count:,} isrc cells that are not ISRCs.")
    columns = f"song, artist, title, {NORMALIZED_ISRC_SQL} AS isrc, released::DATE AS released, path"
    last_lines = rows.aggregate("max(line) AS line", "song").set_alias("last_lines")
    songs = rows.join(last_lines, "line", how="semi").select(columns).to_arrow_table()
    paths = [path and _resolve_audio_path(context.sheet.label, path) for path in songs["path"].to_pylist()]
    yield "songs", songs.drop_columns("path").append_column("path", pa.array(paths, pa.string()))


def _resolve_audio_path(table_path: str, path: str) -> str:
    """Resolve symbolic links in the directory only, as the audio import does. These functions accept any string."""
    expanded = os.path.expanduser(path.replace("\\", "/"))  # noqa: PTH111
    directory, name = os.path.split(os.path.join(os.path.dirname(table_path), expanded))  # noqa: PTH118, PTH120
    return f"{os.path.realpath(directory)}/{name}"


def _build_events(_: SheetContext, rows: DuckDBPyRelation) -> RawRows:
    yield "events", rows.select("artist, date::DATE AS date, name, lower(kind) AS kind")


TAGS = ImportKind(
    "tags",
    (ARTIST, Field("tag", "text", "tagname genre"), Field("weight", "number", "count score tagweight")),
    tables.TAGS,
    "The latest weight of an artist's tag wins.",
    rules=(("weight < 0", "weight is negative"), build_total_rule("artist", condition="tag IS NULL")),
    outlier_groups={"weight": ()},
)
ROSTER = ImportKind(
    "roster",
    (_NAMED_ARTIST.add_synonyms("name"),),
    tables.ROSTER,
    "The latest cell of an artist and column wins.",
    # The rows are read twice, and every column is used.
    convert_sheet=lambda sheet, _: replace(sheet, chunks=list(sheet.chunks), ignored_columns=[]),
    rules=(build_total_rule("artist"),),
    build_raw_rows=_build_roster,
    detail_tables=(tables.ROSTER_GROUPS, tables.ARTIST_ACCOUNTS),
)
ALIASES = ImportKind(
    "aliases",
    (
        _NAMED_ARTIST.add_synonyms("alias"),
        Field("same_as", "text", "sameasartist canonical"),
        TRACK.as_nullable(),
        Field("same_as_track", "text").as_nullable(),
    ),
    tables.ALIASES,
    "The latest alias of a name wins.",
    rules=(("track IS NULL AND same_as_track IS NOT NULL", "no track"),),
)
SONGS = ImportKind(
    "songs",
    (
        Field("song", "text", "songid trackid itemid item id"),
        ARTIST,
        Field("title", "text", "track trackname tracktitle songname songtitle name"),
        ISRC,
        Field(
            "released",
            "date",
            "releasedate releasedat releasedon date year",
            is_required=False,
            min_date=MIN_HISTORICAL_DATE,
            allows_future=True,
            month_day="first",
        ),
        PATH.as_nullable(),
    ),
    raw.RAW_SONGS,
    "The latest row of a song id wins.",
    build_raw_rows=_build_songs,
)
EVENTS = ImportKind(
    "events",
    (
        ARTIST,
        Field(
            "date",
            "date",
            "eventdate day startdate releasedate",
            options=("date",),
            min_date=MIN_HISTORICAL_DATE,
            allows_future=True,
        ),
        Field("name", "text", "eventname event title description"),
        Field("kind", "text", "type eventtype category").as_nullable(),
    ),
    tables.EVENTS,
    "An event is identified by its artist, date and name, and its latest kind wins.",
    build_raw_rows=_build_events,
)
