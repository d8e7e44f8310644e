"""Holds a snapshot of a site's table that has lost over half of its rows, as a failed export would."""

import pyarrow as pa
from duckdb import DuckDBPyRelation

from groundswell.errors import UserError
from groundswell.inputs.snapshots import SITE_SNAPSHOTS, SNAPSHOT_HOLDS
from groundswell.storage.views import quote_literal
from resources.lake.transactions import Lake, Transaction
from resources.normalization import normalize_inputs


def hold_if_shrunk(transaction: Transaction, batch: int, kind: str, row_count: int) -> None:
    """Stage a hold on the new snapshot `batch` if it has under half of the rows of the one in force."""
    current = transaction.read(SITE_SNAPSHOTS).filter(f"kind = {quote_literal(kind)} AND state = 'current'")
    for (previous_row_count,) in current.select("row_count").fetchall():
        if row_count < previous_row_count / 2:
            _append_hold(transaction, batch, previous_row_count, is_accepted=False)


def describe_held_snapshots(site_snapshots: DuckDBPyRelation) -> list[str]:
    """One message for each table whose latest snapshot is held."""
    held = site_snapshots.filter("state = 'held'")
    latest = held.aggregate("kind, max(batch), arg_max((row_count, previous_row_count), batch)", "kind").order("kind")
    return [
        f"The site's latest snapshot of {kind} is held: it has {row_count:,} rows, against {previous_row_count:,} "
        f"before. If that is correct, run `groundswell accept {batch}`."
        for kind, batch, (row_count, previous_row_count) in latest.fetchall()
    ]


def accept_snapshot(lake: Lake, batch: int) -> None:
    """Put a held snapshot in force, and update the input tables."""
    with lake.get_lock("batches"), lake.begin_transaction() as transaction:
        held = transaction.read(SITE_SNAPSHOTS).filter(f"batch = {batch} AND state = 'held'")
        if not (rows := held.select("previous_row_count").fetchall()):
            raise UserError(f"Batch {batch} is not a held snapshot. `groundswell status` lists those.")
        _append_hold(transaction, batch, rows[0][0], is_accepted=True)
        transaction.commit()
    normalize_inputs(lake)


def _append_hold(transaction: Transaction, batch: int, previous_row_count: int, *, is_accepted: bool) -> None:
    row = {"batch": batch, "previous_row_count": previous_row_count, "is_accepted": is_accepted}
    transaction.append_rows(SNAPSHOT_HOLDS, pa.Table.from_pylist([row]), batch)
