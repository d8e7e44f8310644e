"""Snapshots of a site's database. The latest one of each table is in force, unless it is held."""

from groundswell.inputs.raw import BATCH, IMPORTS
from groundswell.storage.schema import Column, Table, View

_PREVIOUS_ROW_COUNT = Column("previous_row_count", "BIGINT", "Rows of the snapshot that was in force when it arrived.")

SNAPSHOT_HOLDS = Table(
    "snapshot_holds",
    "One row per snapshot that lost over half of its table's rows, and another when the user accepts it.",
    (BATCH, _PREVIOUS_ROW_COUNT, Column("is_accepted", "BOOLEAN", "Whether this row is the acceptance.")),
    kind="record",
)
SITE_SNAPSHOTS = View(
    "site_snapshots",
    "One row per stored snapshot of a table of the site's database.",
    (
        BATCH,
        Column("kind", "VARCHAR", "The table."),
        Column("row_count", "BIGINT", "Its rows."),
        _PREVIOUS_ROW_COUNT.as_nullable(),
        Column("state", "VARCHAR", "`current`, `superseded`, or `held` until `groundswell accept` takes it."),
    ),
    """WITH holds AS (
        SELECT batch, max(previous_row_count) AS previous_row_count, NOT bool_or(is_accepted) AS is_held
        FROM snapshot_holds GROUP BY batch
    ), snapshots AS (
        SELECT batch, kind, row_count, previous_row_count,
            coalesce(max(batch) FILTER (is_held IS NOT true) OVER (PARTITION BY kind, origin), 0) AS current_batch
        FROM imports LEFT JOIN holds USING (batch) WHERE is_snapshot
    )
    SELECT batch, kind, row_count, previous_row_count,
        CASE WHEN batch = current_batch THEN 'current' WHEN batch > current_batch THEN 'held' ELSE 'superseded' END
            AS state
    FROM snapshots""",
    (IMPORTS, SNAPSHOT_HOLDS),
)
