"""Keeps a partitioned asset's status true when the default launch updates days other than its own partition."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import dagster as dg

from assets import metadata
from groundswell.storage.manifest import DataFile, Manifest
from groundswell.storage.schema import Table
from resources.lake.builds import TableBuild
from resources.lake.parquet import is_intact


def report_days(
    context: dg.OpExecutionContext,
    build: TableBuild,
    table: Table,
    previous_manifest: Manifest,
    values: dict[str, Any],
    tags: dict[str, str],
) -> Iterator[dg.Output[None]]:
    """Record a materialization for each day whose rows changed, or that has rows and no materialization yet.

    A range of partitions is materialized entirely. The latest partition alone is materialized only if it has rows.
    The last event carries `values`.
    """
    key = metadata.get_asset_key(table.name, build.transaction.lake.settings)
    files, previous_files = build.transaction.list_files(table), previous_manifest.get_state(table).files
    new_hashes = _hash_days(build, table, [file for file in files if file not in previous_files])
    old_hashes = _hash_days(build, table, [file for file in previous_files if file not in files])
    restated_days = {day for day in new_hashes | old_hashes if new_hashes.get(day) != old_hashes.get(day)}
    counts = build.transaction.read(table).aggregate(f"{table.dated_by}::VARCHAR, count(*)", str(table.dated_by))
    row_counts: dict[str, int] = dict(counts.fetchall())
    days = set(map(str, restated_days)) | (row_counts.keys() - context.instance.get_materialized_partitions(key))
    latest = context.instance.get_latest_materialization_event(key)
    latest_tags = latest.asset_materialization.tags if latest and latest.asset_materialization else None
    if row_counts and (days or not tags.items() <= (latest_tags or {}).items()):
        days.add(max(row_counts))  # So that the asset's Overview shows the latest day, under the current versions.
    days &= set(context.assets_def.partitions_def.get_partition_keys())  # type: ignore[union-attr]

    def log_day(day: str, day_values: dict[str, Any]) -> None:
        day_values = {"dagster/partition_row_count": row_counts.get(day, 0)} | day_values
        context.log_event(dg.AssetMaterialization(key, metadata=day_values, partition=day, tags=tags))

    own_days = context.partition_keys
    # Dagster skips whatever depends on a partition that was not materialized, and publishing must not be skipped.
    has_output = len(own_days) > 1 or own_days[0] in row_counts or bool(build.transaction.lake.settings.publish.url)
    other_days = sorted(days.difference(own_days) if has_output else days)
    for day in other_days:
        log_day(day, values if day == other_days[-1] and not has_output else {})
    if has_output:
        # Dagster repeats an output's metadata for every partition of a range, so then a separate event carries it.
        data_version = dg.DataVersion(tags[metadata.DATA_VERSION_TAG])
        yield dg.Output(None, table.name, values if len(own_days) == 1 else {}, data_version, tags=tags)
        if len(own_days) > 1:
            log_day(own_days[-1], values)


def _hash_days(build: TableBuild, table: Table, files: list[DataFile]) -> dict[date, int]:
    """A hash of each day's rows, independent of their order. A corrupt file's days are missing, so they differ."""
    intact_files = [file for file in files if is_intact(build.transaction.lake.home.lake, file)]
    rows = build.transaction.read_files(table, intact_files)
    return dict(rows.aggregate(f"{table.dated_by}, sum(hash(*COLUMNS(*)))", str(table.dated_by)).fetchall())
