"""`Sheet`, the format-independent representation of a table: a header and chunks of rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, islice
from typing import Annotated, Any, Literal, NamedTuple

import pyarrow as pa
from pydantic import BeforeValidator

from groundswell.errors import UserError

CHUNK_ROWS = 100_000
HEADER_SEARCH_ROWS = 50
MAX_COLUMNS = 2_000
PEEKED_ROWS = 20
CONTROL_CHARACTERS = r"[\x00-\x08\x0b\x0c\x0e-\x1f]"  # XML, and so SVG and xlsx, cannot hold them.


# TOML has a date type of its own, so an options file can give either.
type DateText = Annotated[str, BeforeValidator(str)]


class KindMismatchError(UserError):
    """The file does not contain the requested kind of table. Inside a directory or archive, it is skipped."""

    @property
    def summary(self) -> str:
        """The message without its list of columns and the hint that follows it."""
        return str(self).partition(" Its columns are:")[0]


class NoRowsError(KindMismatchError):
    """The header matches, but there are no data rows."""


@dataclass(frozen=True)
class ReadOptions:
    """The user's options: how to parse a file, and the values that it does not state."""

    listener: str | None = None
    place: str | None = None
    timezone: str | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # Maps a field name to the file's header for it.
    artist: str | None = None
    platform: str | None = None
    date: DateText | None = None
    week: DateText | None = None
    service: str | None = None


class Row(NamedTuple):
    line: int
    cells: Sequence[Any]
    problem: str | None = None  # The reason that the row is rejected.


class _PeekableChunks:
    """Chunks that can be iterated once, and whose first one copies of a sheet can inspect before that."""

    def __init__(self, chunks: Iterator[pa.Table]) -> None:
        self.chunks = chunks
        self.peeked_chunks: list[pa.Table] = []

    def peek(self) -> pa.Table | None:
        self.peeked_chunks = self.peeked_chunks or list(islice(self.chunks, 1))
        return next(iter(self.peeked_chunks), None)

    def __iter__(self) -> Iterator[pa.Table]:
        if self.peeked_chunks:
            yield self.peeked_chunks.pop()
        yield from self.chunks


@dataclass
class Sheet:
    """Each chunk has the columns `line`, `problem`, and `c0`, `c1`... in the header's order."""

    label: str
    header: list[str]
    chunks: Iterable[pa.Table]
    preamble: list[str] = field(default_factory=list)  # The lines above the header.
    separator: str | None = None  # Set only for delimited text.
    read_lines: Callable[[], list[str]] | None = None  # Likewise.
    is_hidden: bool = False
    is_empty_export: bool = False  # A well-formed export that lists no records.
    kind: str | None = None  # Overrides the requested kind, if the file format determines it.
    format: str = "table"

    # What the recognition of an export adds.
    columns: dict[str, str] = field(default_factory=dict)  # By field name, the normalized header of its column.
    constants: dict[str, str] = field(default_factory=dict)  # By field name, the value in the file's name or metadata.
    metric_names: dict[str, str] = field(default_factory=dict)  # By header, where the metric has another name.
    is_converted: bool = False  # Whether `header` is no longer the file's, so that `--column` does not apply.
    ignored_columns: list[str] | None = None  # None means those that match no field.
    is_daily: bool = False
    is_dated_by_last_day: bool = False
    precision_s: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.chunks, Iterator):
            self.chunks = _PeekableChunks(self.chunks)

    @property
    def keys(self) -> list[str]:
        return [normalize_header(name) for name in self.header]

    def peek_chunk(self) -> pa.Table | None:
        """Return the first chunk, without consuming it."""
        return self.chunks.peek() if isinstance(self.chunks, _PeekableChunks) else next(iter(self.chunks), None)

    def peek_values(self, column_index: int) -> list[str]:
        """Return the non-empty cells of a column in the first rows, as text."""
        chunk = self.peek_chunk()
        cells = [] if chunk is None else chunk[f"c{column_index}"][:PEEKED_ROWS].to_pylist()
        return [str(cell).strip() for cell in cells if cell]

    def iterate_rows(self) -> Iterator[Row]:
        for chunk in self.chunks:
            for line, problem, *cells in zip(*(column.to_pylist() for column in chunk.columns), strict=True):
                yield Row(line, cells, problem)


def normalize_header(name: str) -> str:
    """Casefold `name`, and remove whitespace and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def score_header(cells: Iterable[Any], known_headers: Mapping[str, str]) -> int:
    """Count the distinct fields that `cells` name. `known_headers` maps a normalized header to its field."""
    return len({known_headers[key] for cell in cells if (key := normalize_header(str(cell))) in known_headers})


def build_chunks(rows: Iterable[Row], column_count: int) -> Iterator[pa.Table]:
    """Yield `rows` as chunks of string columns, padded or truncated to `column_count`."""
    for batch in batched(rows, CHUNK_ROWS, strict=False):
        columns = {
            "line": pa.array([row.line for row in batch], pa.int64()),
            "problem": pa.array([row.problem for row in batch], pa.string()),
        }
        for index in range(column_count):
            cells = [_format_cell(row.cells[index]) if index < len(row.cells) else None for row in batch]
            columns[f"c{index}"] = pa.array(cells, pa.string())
        yield pa.table(columns)


def build_numbered_chunk(cells: pa.Table, first_line: int) -> pa.Table:
    """Return `cells` as a chunk whose rows have consecutive line numbers from `first_line`."""
    return pa.table(
        [pa.arange(first_line, first_line + len(cells)), pa.nulls(len(cells), pa.string()), *cells.columns],
        names=["line", "problem", *(f"c{index}" for index in range(cells.num_columns))],
    )


def _format_cell(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        # Pad to four decimals, so that the float 1.234 is not parsed as having a thousands separator.
        return str(int(cell)) if cell.is_integer() else re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell))
    return str(cell)
