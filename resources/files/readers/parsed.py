"""The result of parsing: accepted and rejected rows, by sheet."""

from collections import Counter
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation


@dataclass
class ParsedSheet:
    label: str
    parts: dict[str, pa.Table | DuckDBPyRelation]  # Keyed by raw table name, without `raw_`.
    row_count: int
    rejected: pa.Table | None = None  # With the columns line, reason and file.
    ignored_columns: list[str] = field(default_factory=list)
    temporary_table: str | None = None  # The table that the relations in `parts` read.
    content_digest: str = ""  # Identifies the sheet, and the values that options or its file's name supplied.
    format: str = "table"
    format_1_key: tuple[str, str] = ("", "")  # The file's digest and name, from which format 1 made fingerprints.
    is_always_stored: bool = False  # Whether it changes the stored rows even if it was imported before.


@dataclass
class ParsedImport:
    """The sheets of one kind and format, which become one batch."""

    kind: str
    format: str
    sheets: list[ParsedSheet] = field(default_factory=list)
    format_1_keys: list[tuple[str, str]] = field(default_factory=list)  # Of all input files, skipped ones too.

    @property
    def row_count(self) -> int:
        return sum(sheet.row_count for sheet in self.sheets)

    @property
    def rejected(self) -> list[pa.Table]:
        return [sheet.rejected for sheet in self.sheets if sheet.rejected is not None]

    def combine_parts(self, db: DuckDBPyConnection) -> dict[str, DuckDBPyRelation]:
        """Return one relation per raw table, as the union of the sheets' parts."""
        combined = {}
        for name in dict.fromkeys(name for sheet in self.sheets for name in sheet.parts):
            parts = [sheet.parts[name] for sheet in self.sheets if name in sheet.parts]
            arrow_parts = [part for part in parts if isinstance(part, pa.Table)]
            relations = [part for part in parts if not isinstance(part, pa.Table)]
            if arrow_parts:
                merged = pa.concat_tables(arrow_parts, promote_options="permissive").combine_chunks()
                relations.insert(0, db.from_arrow(merged))
            combined[name] = reduce(DuckDBPyRelation.union, relations)
        return combined

    def count_rejection_reasons(self) -> Counter[str]:
        return Counter(reason for rejected in self.rejected for reason in rejected["reason"].to_pylist())
