"""Removes batches from the raw tables."""

from collections.abc import Collection

import pyarrow as pa

from groundswell.errors import UserError
from groundswell.inputs import raw
from groundswell.storage.manifest import DataFile
from groundswell.subjects import get_tables
from resources.lake.transactions import Lake, Transaction
from resources.normalization import normalize_inputs


def undo_import(lake: Lake, batch: int) -> None:
    """Remove a batch, and update the input tables. Rows that another batch also holds remain."""
    with lake.get_lock("batches"), lake.begin_transaction() as transaction:
        is_known = len(transaction.read(raw.IMPORTS).filter(f"batch = {batch}")) > 0
        if not is_known and not any(
            file.batch_range == (batch, batch) for file in transaction.manifest.iterate_files()
        ):
            raise UserError(f"There is no import {batch}. `groundswell imports` lists them.")
        remove_batches(transaction, [batch])
        transaction.append_rows(raw.UNDONE_BATCHES, pa.table({"undone_batch": [batch]}))
        transaction.commit()
    normalize_inputs(lake)


def remove_batches(transaction: Transaction, batches: Collection[int]) -> None:
    """Stage the removal of every row of `batches`. The caller holds the `batches` lock."""
    if not batches:
        return
    is_removed = f"batch IN ({', '.join(map(str, batches))})"

    def is_entirely_removed(file: DataFile) -> bool:
        return any(file.batch_range == (batch, batch) for batch in batches)

    for table in get_tables().values():
        for file in transaction.list_files(table):
            if is_entirely_removed(file):  # It is not read, so a corrupt file can be removed too.
                transaction.rewrite_files(table, [file], [])
            elif any(map(file.may_contain_batch, batches)):
                rows = transaction.read_files(table, [file])
                if len(rows.filter(is_removed)):
                    transaction.rewrite_files(table, [file], rows.filter(f"NOT {is_removed}"))
    transaction.discarded_lost_files += filter(is_entirely_removed, transaction.manifest.lost_files)
