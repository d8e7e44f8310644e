"""`ImportKind`, the declaration of one kind of import, and the fields and rules that several kinds share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.storage.schema import Table
from resources.files.readers.schemas import Field
from resources.files.readers.sheets import ReadOptions, Sheet

if TYPE_CHECKING:
    from resources.files.readers.reader import Reader
    from resources.lake.transactions import Transaction

type Rule = tuple[str, str]  # A SQL condition, and the reason for which a row that meets it is rejected.
type RawRows = Iterator[tuple[str, pa.Table | DuckDBPyRelation]]  # By raw table name, without `raw_`.

MIN_HISTORICAL_DATE = date(1900, 1, 1)
TOTAL_REASON = "not data: a total of other rows"

PERSON_SYNONYMS = "user username userid listenername listenerid"
ARTIST = Field("artist", "text", "artistname artists artistnames performer band act", options=("artist",))
TRACK = Field("track", "text", "trackname tracktitle title song songname songtitle")
COUNTRY = Field("country", "text", "countryname countrycode").as_nullable()
ISRC = Field("isrc", "text", "isrccode trackisrc").as_nullable()
IDENTIFIERS = tuple(
    replace(identifier.as_nullable(), is_omitted_if_absent=True)
    for identifier in (
        ISRC,
        Field("mbid", "text", "trackmbid recordingmbid musicbrainztrackid"),
        Field("spotify_id", "text", "spotifytrackuri spotifyuri spotifytrackid trackuri"),
    )
)


@dataclass(frozen=True)
class SheetContext:
    """What a kind's functions get beside the rows."""

    db: DuckDBPyConnection
    sheet: Sheet
    options: ReadOptions
    headers: dict[str, str]  # By field name, the normalized header of its column.
    file_index: int
    notes: list[str]
    read_stored: Callable[[Table], DuckDBPyRelation] | None  # None if the rows replace all stored ones.


@dataclass(frozen=True)
class ImportKind:
    """Everything that is particular to one kind of import, in the order in which an import uses it."""

    name: str
    fields: tuple[Field, ...]
    table: Table  # Where the rows appear. Its query in `inputs.queries` applies `conflict_rule`.
    conflict_rule: str  # Shown when an import replaces rows.

    # Detect and parse.
    read_paths: Callable[[Reader, Sequence[Path]], None] | None = None  # For input that is not only tables.
    export_keys: frozenset[str] = frozenset()  # Normalized headers of known exports, beside those of `fields`.
    convert_sheet: Callable[[Sheet, ReadOptions], Sheet] = lambda sheet, _: sheet
    convertible_to: tuple[str, ...] = ()  # The other kinds that `convert_sheet` can assign to a sheet.
    alternatives: tuple[tuple[str, ...], ...] = ()  # The file needs a column for one field of each tuple.

    # Validate.
    rules: tuple[Rule, ...] = ()
    outlier_groups: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By count field, its series' key.
    timeline_field: str | None = None  # The date field whose extremes define the data's time range.
    find_rules: Callable[[SheetContext, DuckDBPyRelation], Sequence[Rule]] = lambda *_: ()  # From the valid rows.

    # Normalize and commit.
    build_raw_rows: Callable[[SheetContext, DuckDBPyRelation], RawRows] | None = None
    is_batch_per_format: bool = False
    check_conflicts: Callable[[Transaction, int, Sequence[int]], None] = lambda *_: None  # Batch, replaced batches.

    # Report.
    count_entries: Callable[[Transaction, int], int] | None = None  # The rows of `table` that a batch sums into.
    detail_tables: tuple[Table, ...] = ()  # A change in these counts as a change of their row of `table`.
    uncompared_columns: tuple[str, ...] = ()
    describe_batch: Callable[[Transaction, int], list[str]] = lambda *_: []


def build_total_rule(*names: str, condition: str = "true") -> Rule:
    """Reject a row that meets `condition` and has a word like "Total" in one of the text columns `names`."""
    pattern = "(?i)((grand|sub)[ -]?)?(totals?|totaal|totalt|total général|gesamt|gesamtsumme|summe):?"
    # The substring tests keep the regular expression off nearly all rows, and are several times as fast.
    tests = " OR ".join(
        f"""CASE WHEN contains({name}, 'ota') OR contains({name}, 'OTA') OR prefix({name}, 'Gesamt')
            OR prefix({name}, 'Summe') THEN regexp_full_match({name}, '{pattern}') END"""
        for name in names
    )
    return f"({tests}) AND ({condition})", TOTAL_REASON
