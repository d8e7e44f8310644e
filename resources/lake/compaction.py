"""Daily maintenance: removes a site's oldest snapshots, and merges the small files that crawls and imports leave."""

from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa

from groundswell.inputs import raw
from groundswell.inputs.snapshots import SITE_SNAPSHOTS
from groundswell.storage.manifest import DataFile
from groundswell.storage.schema import Table
from groundswell.subjects import get_tables
from resources.lake.parquet import is_intact
from resources.lake.transactions import Lake, Transaction
from resources.lake.undo import remove_batches
from resources.normalization import normalize_inputs

MAX_SMALL_FILE_BYTES = 8_000_000


@dataclass(frozen=True)
class CompactionResult:
    merged_file_count: int
    removed_snapshot_count: int


def compact_lake(lake: Lake, min_file_count: int = 2) -> CompactionResult:
    """Merge the small files of each table and month that has at least `min_file_count`.

    Merging changes no row, so it makes no table stale. Corrupt files are left for `check` to report.
    """
    with lake.defer_catalog_refresh():
        with lake.get_lock("batches"), lake.begin_transaction() as transaction:
            if expired_batches := _find_expired_snapshots(transaction, lake.settings.site.max_snapshots):
                remove_batches(transaction, expired_batches)
                transaction.append_rows(raw.UNDONE_BATCHES, pa.table({"undone_batch": expired_batches}))
                transaction.commit()
            merged_file_count = sum(
                _merge_small_files(transaction, table, min_file_count) for table in get_tables().values()
            )
            if merged_file_count:
                transaction.commit()
        if expired_batches:
            normalize_inputs(lake)
    return CompactionResult(merged_file_count, len(expired_batches))


def _find_expired_snapshots(transaction: Transaction, max_snapshots: int) -> list[int]:
    """All but the latest `max_snapshots` of each table. The one in force stays, however many later ones are held."""
    transaction.read(SITE_SNAPSHOTS)
    query = """
        SELECT batch FROM site_snapshots
        QUALIFY row_number() OVER (PARTITION BY kind ORDER BY batch DESC) > ? AND state <> 'current'"""
    return [batch for (batch,) in transaction.db.execute(query, [max_snapshots]).fetchall()]


def _merge_small_files(transaction: Transaction, table: Table, min_file_count: int) -> int:
    """Merge each month's small files, and return their count."""
    if table.kind == "derived" and table.dated_by:  # Its asset rewrites a month at a time.
        return 0
    lake_directory = transaction.lake.home.lake
    files_by_month: dict[str, list[DataFile]] = defaultdict(list)
    for file in transaction.list_files(table):
        files_by_month[file.month].append(file)
    merged_file_count = 0
    for files in (files for files in files_by_month.values() if len(files) >= min_file_count):
        small_files = [
            file
            for file in files
            if is_intact(lake_directory, file) and (lake_directory / file.path).stat().st_size < MAX_SMALL_FILE_BYTES
        ]
        if len(small_files) >= min_file_count and (
            table.kind != "derived" or small_files == files[-len(small_files) :]
        ):
            # A derived table keeps its row order, so only its last files are merged.
            rows = transaction.read_files(table, small_files)
            transaction.rewrite_files(table, small_files, rows, is_compaction=True)
            merged_file_count += len(small_files)
    return merged_file_count
