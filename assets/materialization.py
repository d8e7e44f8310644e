"""The body of every subject's asset: build its tables, then report the materializations and checks to Dagster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from assets import metadata
from assets.declaration import TableAsset
from assets.partition_events import report_days
from assets.partitions import get_launch_time, get_partition_range
from groundswell import progress
from groundswell.date_range import DateRange
from groundswell.errors import UserError
from groundswell.storage.schema import Rule, Table
from groundswell.storage.staleness import describe_setting_differences, dump_sections
from resources.lake.builds import TableBuild, build_tables, may_be_personal
from resources.lake.checks import CheckResult, get_rules
from resources.lake.transactions import Lake

NOTES, SKIP_REASON = "notes", "skip_reason"


@contextmanager
def report_user_errors() -> Iterator[None]:
    """A `UserError` fails the step with its message, and is not retried."""
    try:
        yield
    except UserError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


def list_checks(asset: TableAsset) -> dict[tuple[Table, str], list[tuple[Table, Rule]]]:
    """Each check, by asset table and name, with the rules that it covers.

    The blocking rules of the tables that are not assets belong to the first asset's first check.
    """
    checks = {(table, rule.name): [(table, rule)] for table in asset.asset_tables for rule in get_rules(table)}
    first_check = next(iter(checks))
    for table in (table for table in asset.spec.outputs if table not in asset.asset_tables):
        for rule in get_rules(table):
            key = first_check if rule.is_blocking else (asset.asset_tables[0], rule.name)
            checks.setdefault(key, []).append((table, rule))
    return checks


def get_requested_range(context: dg.OpExecutionContext, asset: TableAsset) -> DateRange | None:
    """The days of a backfill, or None to update every stale day, as any launch that includes the latest partition does.

    The UI's "All" selects only the last 90 days, and would otherwise leave an earlier history without results.
    """
    date_range = get_partition_range(context) if asset.is_partitioned else None
    return date_range if date_range and date_range.end_date < get_launch_time(context).date() else None


def materialize_tables(
    context: dg.OpExecutionContext, asset: TableAsset, load_shards: Callable[[TableBuild], bool] | None = None
) -> Iterator[dg.Output[None] | dg.AssetCheckResult]:
    """`load_shards` sets `shard_results` from other steps' work, and returns whether it could."""
    lake: Lake = context.resources.lake

    def prepare_build(build: TableBuild) -> None:
        if asset.split and not (load_shards and load_shards(build)):
            shards = asset.split(build, 1)
            build.shard_results = progress.track_items(
                map(shards.compute, shards.items), shards.description, len(shards.items)
            )

    requested_range = get_requested_range(context, asset)
    reports_each_day = asset.is_partitioned and requested_range is None
    previous_manifest = lake.home.read_manifest()
    with report_user_errors(), build_tables(lake, asset.spec, requested_range, prepare=prepare_build) as build:
        for message in filter(None, (*build.notes, build.skip_reason)):
            context.log.warning(message)
        for table in () if build.is_blocked else asset.asset_tables:
            values, tags = _describe_materialization(context, asset, build, table)
            if reports_each_day:
                yield from report_days(context, build, table, previous_manifest, values, tags)
                continue
            # Dagster repeats an output's metadata for every partition of a range, so only the last day gets it.
            data_version = dg.DataVersion(tags[metadata.DATA_VERSION_TAG])
            yield dg.Output(None, table.name, {} if asset.is_partitioned else values, data_version, tags=tags)
            if asset.is_partitioned:
                key, last_day = metadata.get_asset_key(table.name, lake.settings), context.partition_key_range.end
                context.log_event(dg.AssetMaterialization(key, metadata=values, partition=last_day, tags=tags))
        for (table, name), rules in list_checks(asset).items():
            yield _report_check(build, table, name, rules)


def _describe_materialization(
    context: dg.OpExecutionContext, asset: TableAsset, build: TableBuild, table: Table
) -> tuple[dict[str, Any], dict[str, str]]:
    """The metadata and tags of one asset's materialization."""
    spec, lake, manifest = asset.spec, build.transaction.lake, build.transaction.manifest
    key = metadata.get_asset_key(table.name, lake.settings)
    is_first = table is asset.asset_tables[0]
    settings_values = dump_sections(lake.settings, spec.section_names)
    tags = {
        metadata.DATA_VERSION_TAG: metadata.get_data_version(manifest, spec.outputs if is_first else [table]),
        # With overridden settings this differs from the definition's version, so the UI shows the asset as stale.
        metadata.CODE_VERSION_TAG: metadata.get_code_version(spec, lake.settings),
    }
    values: dict[str, Any] = {}
    if not build.is_recomputed and (latest := context.instance.get_latest_materialization_event(key)):
        materialization = latest.asset_materialization
        if materialization and tags.items() <= (materialization.tags or {}).items():
            values = {name: value for name, value in materialization.metadata.items() if name != NOTES}
    if not values and manifest.count_rows(table.name):
        if not may_be_personal(spec.group_name):
            values["preview"] = metadata.build_preview(build.transaction.read(table))
        if is_first and asset.plots:
            values |= metadata.render_plots(lake, spec.group_name, asset.plots)
    values |= build.metadata if is_first else {}
    values |= {metadata.ROW_COUNT: manifest.count_rows(table.name), "is_recomputed": build.is_recomputed}
    optional_values = {
        "is_simulated": manifest.is_simulated,
        "differs_from_home": ", ".join(describe_setting_differences(settings_values, lake.home.load_settings())),
        NOTES: "\n".join(build.notes),
        SKIP_REASON: build.skip_reason,
    }
    if may_be_personal(spec.group_name):
        values["rows"] = dg.MetadataValue.url(f"http://127.0.0.1:8000/{spec.group_name}")
    return values | {name: value for name, value in optional_values.items() if value}, tags


def _report_check(build: TableBuild, table: Table, name: str, rules: list[tuple[Table, Rule]]) -> dg.AssetCheckResult:
    """Stored rows passed their blocking rules when they were committed. Other rules are evaluated on all rows."""
    results = [result for result in build.check_results if (result.table, result.rule) in rules]
    if not results and not build.is_blocked:
        results = [
            CheckResult(source, rule, len(build.transaction.read(source).filter(f"NOT ({rule.condition})")))
            for source, rule in rules
            if not rule.is_blocking
        ]
    failure = next((result for result in results if result.bad_row_count), None)
    is_blocking = rules[0][1].is_blocking
    description = rules[0][1].description
    values: dict[str, Any] = {}
    if failure:
        description = (
            f"{failure.bad_row_count:,} rows of {failure.table.name} break the rule: {failure.rule.description}"
        )
        if is_blocking:
            description += " Nothing was stored. Undo the import that caused it, or report this as a bug."
        values = {"bad_rows": failure.bad_row_count, "examples": failure.examples}
    return dg.AssetCheckResult(
        passed=failure is None,
        asset_key=metadata.get_asset_key(table.name, build.transaction.lake.settings),
        check_name=name,
        description=description,
        severity=dg.AssetCheckSeverity.ERROR if is_blocking else dg.AssetCheckSeverity.WARN,
        metadata=values,
    )
