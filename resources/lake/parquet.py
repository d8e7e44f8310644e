"""Writes rows as a table's Parquet files, and verifies files against their checksums."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.date_range import ALL_DATES, DateRange, get_month_range
from groundswell.parallel import THREAD_COUNT, map_in_threads
from groundswell.storage.manifest import UNDATED, DataFile
from groundswell.storage.schema import Table
from groundswell.storage.views import build_select_list, quote_identifier, quote_literal

type Chunk = pd.DataFrame | pa.Table | DuckDBPyRelation
type TableRows = Chunk | Iterable[Chunk]

FOOTER_KEY = "groundswell"
_SORTED_METADATA = {b"order": b"key"}
_INTEGER_TYPES = ("TINYINT", "INTEGER", "BIGINT", "DATE", "TIMESTAMP")


def write_files(
    db: DuckDBPyConnection,
    directory: Path,
    table: Table,
    rows: TableRows,
    date_range: DateRange = ALL_DATES,
    footer: Mapping[str, Any] | None = None,
) -> list[DataFile]:
    """Write the declared columns of the rows in `date_range`, as one file per chunk and month under `directory`.

    `footer` is stored as JSON in each file's key-value metadata.
    """
    (directory / table.name).mkdir(exist_ok=True)
    options = _build_copy_options(table, footer)
    files = []
    for chunk in [rows] if isinstance(rows, pd.DataFrame | pa.Table | DuckDBPyRelation) else rows:
        if isinstance(chunk, pd.DataFrame | pa.Table) and not len(chunk):
            continue
        if isinstance(chunk, pd.DataFrame):
            chunk = pa.Table.from_pandas(chunk[table.column_names], preserve_index=False)
        db.register("chunk_to_write", chunk)
        query = f"FROM (SELECT {build_select_list(table, table.column_names)} FROM chunk_to_write)"
        if table.dated_by and date_range != ALL_DATES:
            query += f" WHERE {date_range.to_sql(table.dated_by)}"
        if table.key and not (isinstance(chunk, pa.Table) and chunk.schema.metadata == _SORTED_METADATA):
            query += f" ORDER BY {', '.join(map(quote_identifier, table.key))}"
        copies = _copy_by_month(db, directory / uuid4().hex, table, query, options, _find_single_month(table, chunk))
        for month, written_path, row_count in copies:
            if row_count:
                path = f"{table.name}/{uuid4().hex}.parquet"
                written_path.rename(directory / path)
                files.append(DataFile(path=path, rows=row_count, digest=compute_digest(directory / path), month=month))
        db.unregister("chunk_to_write")
    return files


def mark_as_sorted(rows: pa.Table) -> pa.Table:
    """Tell `write_files` that `rows` are already in the order of their table's key."""
    return rows.replace_schema_metadata(_SORTED_METADATA)


def compute_digest(path: Path) -> str:
    """The XXH3-128 of a file, cached by its size and change time."""
    stat = path.stat()
    return _hash_file(path, stat.st_size, stat.st_ctime_ns)


def is_intact(directory: Path, file: DataFile) -> bool:
    return (directory / file.path).exists() and compute_digest(directory / file.path) == file.digest


def find_corrupt_files(directory: Path, files: list[DataFile]) -> list[DataFile]:
    """Those of `files` that are missing or differ from their checksum."""
    groups = [files[index::THREAD_COUNT] for index in range(min(THREAD_COUNT, len(files)))]
    results = map_in_threads(lambda group: [file for file in group if not is_intact(directory, file)], groups)
    return [file for result in results for file in result]


@lru_cache(maxsize=100_000)
def _hash_file(path: Path, size: int, changed_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _build_copy_options(table: Table, footer: Mapping[str, Any] | None) -> str:
    options = ["FORMAT parquet", "RETURN_STATS"]
    if all(column.type in _INTEGER_TYPES for column in table.columns):
        # Delta encoding of ids and times is smaller than dictionary encoding, and faster to write and read.
        options += ["PARQUET_VERSION v2", "DICTIONARY_SIZE_LIMIT 0"]
    if table.kind == "raw":  # Raw rows are read whole.
        options.append("WRITE_BLOOM_FILTER false")
    if footer:
        options.append(f"KV_METADATA {{{FOOTER_KEY}: {quote_literal(json.dumps(footer))}}}")
    return ", ".join(options)


def _find_single_month(table: Table, chunk: Chunk) -> str | None:
    """The month of all the rows, or None if there are several or if finding out would need a query."""
    if not table.dated_by:
        return UNDATED
    if not isinstance(chunk, pa.Table):
        return None
    min_month, max_month = (str(bound)[:7] for bound in pc.min_max(chunk[table.dated_by]).as_py().values())
    return min_month if min_month == max_month and not chunk[table.dated_by].null_count else None


def _copy_by_month(
    db: DuckDBPyConnection, target: Path, table: Table, query: str, options: str, single_month: str | None
) -> Iterator[tuple[str, Path, int]]:
    """Yield each file's month, path and row count. The caller moves a file away before it takes the next."""

    def copy_rows(source: str, extra_options: str = "") -> list[tuple[str, int]]:
        statistics = db.execute(f"COPY ({source}) TO {quote_literal(target)} ({options} {extra_options})").fetchall()
        return [(row[0], row[1]) for row in statistics]

    dated_by = table.dated_by or ""
    month_number = f"year({dated_by}) * 100 + month({dated_by})"
    if single_month is not None:
        for _, row_count in copy_rows(query):
            yield single_month, target, row_count
    elif table.kind == "raw":  # Raw rows have no order, so one streaming pass is enough.
        for path, row_count in copy_rows(f"SELECT *, {month_number} AS m FROM ({query})", ", PARTITION_BY (m)"):
            yield _format_month(int(Path(path).parent.name.removeprefix("m="))), Path(path), row_count
    else:
        db.execute(f"CREATE OR REPLACE TEMP TABLE rows_to_write AS {query}")
        for (number,) in db.execute(f"SELECT DISTINCT {month_number} FROM rows_to_write ORDER BY 1").fetchall():
            month = _format_month(number)
            for _, row_count in copy_rows(f"FROM rows_to_write WHERE {get_month_range(month).to_sql(dated_by)}"):
                yield month, target, row_count
        db.execute("DROP TABLE rows_to_write")


def _format_month(number: int) -> str:
    """202403 as `2024-03`."""
    return f"{number // 100:04}-{number % 100:02}"
