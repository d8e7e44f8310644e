"""Counts what an import changed, by comparing its table before and after, and formats the result."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

from duckdb import DuckDBPyRelation

from groundswell.storage.manifest import Manifest
from groundswell.storage.schema import Table
from groundswell.storage.views import quote_identifier
from resources.files.kinds.declaration import ImportKind
from resources.lake.parquet import is_intact
from resources.lake.transactions import Transaction


@dataclass
class ImportedBatch:
    """The row counts of one batch. `batch` is None if there was no row to store.

    `added_count + replaced_count + unchanged_count + summed_count` is the number of accepted rows.
    """

    kind: str
    batch: int | None
    rejection_counts: Counter[str]  # By reason.
    ignored_columns: list[str]
    added_count: int = 0
    replaced_count: int = 0
    unchanged_count: int = 0
    summed_count: int = 0  # Rows that were added to another row of the import.
    removed_count: int = 0  # Stored rows that are gone, with no row in their place.


@dataclass
class ImportReport:
    imported: list[ImportedBatch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def format_summary(self) -> Iterator[str]:
        """Yield a line of counts per batch, followed by indented details."""
        for result in self.imported:
            counts = (
                f"{result.added_count:,} added, {result.replaced_count:,} replaced, "
                f"{result.unchanged_count:,} unchanged, {result.rejection_counts.total():,} rejected"
            )
            yield f"{result.kind}: {counts}{f' (import {result.batch})' if result.batch else ''}"
            yield from (f"  {count:,}: {reason}" for reason, count in result.rejection_counts.most_common())
            if result.summed_count:
                yield f"  Summed into those rows: {result.summed_count:,} more"
            if result.removed_count:
                yield f"  Earlier rows removed: {result.removed_count:,}"
            if result.ignored_columns:
                yield f"  Ignored columns: {', '.join(result.ignored_columns)}"


def count_changes(transaction: Transaction, kind: ImportKind, before: Manifest) -> tuple[int, int, int]:
    """Return the (added, replaced, removed) row counts of `kind.table`, from `before` to the transaction's manifest."""
    old_rows, new_rows = _read_changed_rows(transaction, kind.table, before)
    old_count, new_count = len(old_rows), len(new_rows)
    added_count = max(0, new_count - old_count)
    if kind.detail_tables:
        key = ", ".join(kind.table.key)
        changes = [_read_changed_rows(transaction, table, before) for table in (kind.table, *kind.detail_tables)]
        changed_keys = [new.except_(old).select(key) for old, new in changes]
        changed_count = len(reduce(DuckDBPyRelation.union, changed_keys).distinct())
    elif old_count:
        names = [name for name in new_rows.columns if name not in kind.uncompared_columns]
        row_hash = f"hash(({', '.join(map(quote_identifier, names))})) AS row_hash"
        signed_rows = new_rows.select(f"{row_hash}, 1 AS sign").union(old_rows.select(f"{row_hash}, -1"))
        surpluses = signed_rows.aggregate("greatest(sum(sign), 0) AS surplus", "row_hash")
        [(changed_count,)] = surpluses.aggregate("sum(surplus)::BIGINT").fetchall()
    else:
        changed_count = new_count
    return added_count, changed_count - added_count, max(0, old_count - new_count)


def _read_changed_rows(
    transaction: Transaction, table: Table, before: Manifest
) -> tuple[DuckDBPyRelation, DuckDBPyRelation]:
    """The rows of the files that were dropped, and of those that were added."""
    old_files, new_files = before.get_state(table).files, transaction.list_files(table)
    if table.kind == "raw":  # It has no normalized table, and the latest batch wins by its first column.
        _, key, *names = table.column_names
        latest_values = ", ".join([key, *(f"arg_max_null({name}, batch) AS {name}" for name in names)])
        old_rows, new_rows = (
            transaction.read_files(table, files).aggregate(latest_values, key) for files in (old_files, new_files)
        )
        return old_rows, new_rows
    common_paths = {file.path for file in old_files} & {file.path for file in new_files}
    dropped_files = [
        file for file in old_files if file.path not in common_paths and is_intact(transaction.lake.home.lake, file)
    ]
    added_files = [file for file in new_files if file.path not in common_paths]
    return transaction.read_files(table, dropped_files), transaction.read_files(table, added_files)
