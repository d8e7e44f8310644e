"""The source assets: one per crawled service, and the inbox.

A source that fails blocks nothing. Its check runs as a separate step, and fails the run while the results still land.
"""

from collections.abc import Iterator
from datetime import UTC
from typing import Any

import dagster as dg

from assets import metadata
from assets.inputs import INPUT_ASSETS
from assets.materialization import report_user_errors
from assets.partitions import get_launch_time, get_partition_range
from groundswell.inputs.crawls import SOURCE_STATUS
from groundswell.inputs.snapshots import SITE_SNAPSHOTS
from groundswell.settings import Settings
from resources.crawler.account_store import ACCOUNT_SOURCE
from resources.crawler.runner import describe_terms, get_sources, run_crawl
from resources.crawler.source import Source
from resources.files import inbox
from resources.lake.snapshots import describe_held_snapshots
from resources.lake.transactions import Lake
from resources.normalization import normalize_inputs

GROUP_NAME, INBOX_NAME = "sources", "inbox"
CRAWL_CHECK_NAME, INBOX_CHECK_NAME = "is_answering", "files_accepted"
CRAWL_CHECKS_OP_NAME = "check_crawls"
# A source's raw rows are outside Dagster's versioning: the input assets' data versions show what changed.
_SOURCE_VERSION = dg.DataVersion("source")


def get_crawl_key(source_name: str, settings: Settings) -> dg.AssetKey:
    return metadata.get_asset_key(f"crawl_{source_name}", settings)


def list_crawl_keys(settings: Settings) -> list[dg.AssetKey]:
    return [get_crawl_key(name, settings) for name in get_sources()]


def map_inputs_to_sources(settings: Settings) -> dict[str, list[dg.AssetKey]]:
    """By input asset name, the source assets that write its raw rows."""
    source_keys = {tables[0].name: [metadata.get_asset_key(INBOX_NAME, settings)] for tables in INPUT_ASSETS}
    for source in get_sources().values():
        for name in source.input_assets:
            source_keys[name].append(get_crawl_key(source.name, settings))
    return source_keys


def define_source_assets(settings: Settings, partitions: dg.PartitionsDefinition) -> list[dg.AssetsDefinition]:
    @dg.asset(
        key=metadata.get_asset_key(INBOX_NAME, settings),
        group_name=GROUP_NAME,
        freshness_policy=metadata.FRESHNESS_POLICY,
        required_resource_keys={"lake"},
    )
    def import_inbox(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        """Imports the files in the home's inbox directory."""
        with report_user_errors():
            imported_count, refused_count = inbox.import_inbox(context.resources.lake)
        values = {"imported_files": imported_count, "refused_files": refused_count}
        return dg.MaterializeResult(metadata=values, data_version=_SOURCE_VERSION)

    return [import_inbox, *(_define_crawl_asset(source, settings, partitions) for source in get_sources().values())]


def define_source_checks(settings: Settings) -> list[dg.AssetChecksDefinition]:
    """The checks read what is stored, so a run that calls no source cannot turn a failed check green."""
    source_names = {get_crawl_key(name, settings): name for name in get_sources()}
    specs = [
        dg.AssetCheckSpec(CRAWL_CHECK_NAME, asset=key, description="Its last crawl succeeded.") for key in source_names
    ]

    @dg.multi_asset_check(name=CRAWL_CHECKS_OP_NAME, specs=specs, can_subset=True, required_resource_keys={"lake"})
    def check_crawls(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        lake: Lake = context.resources.lake
        with report_user_errors(), lake.begin_transaction() as transaction:
            rows = transaction.read(SOURCE_STATUS).select("source, state, last_attempt_at, message").fetchall()
            held_snapshots = describe_held_snapshots(transaction.read(SITE_SNAPSHOTS))
        latest_crawls = {name: values for name, *values in rows}
        launch_time, failures = get_launch_time(context.op_execution_context), []
        for check_key in sorted(context.selected_asset_check_keys):
            name = source_names[check_key.asset_key]
            state, attempted_at, message = latest_crawls.get(name, ("ok", None, "It has not been crawled."))
            if hint := get_sources()[name].get_enable_hint(lake.settings):
                state, message = "ok", f"It is off. {hint}"
            elif state != "ok":
                message = f"{name}: {message} `crawl_problems` lists the items, and `groundswell crawl {name}` retries."
            elif name == "site" and held_snapshots:
                state, message = "held", " ".join(held_snapshots)
            if state == "failed" and attempted_at and attempted_at >= launch_time.replace(microsecond=0):
                failures.append(message)
            yield dg.AssetCheckResult(
                passed=state == "ok", asset_key=check_key.asset_key, check_name=CRAWL_CHECK_NAME, description=message
            )
        if failures:
            raise dg.Failure("\n".join(failures), allow_retries=False)

    @dg.multi_asset_check(
        name="check_inbox",
        specs=[
            dg.AssetCheckSpec(
                INBOX_CHECK_NAME,
                asset=metadata.get_asset_key(INBOX_NAME, settings),
                description="inbox/failed is empty.",
            )
        ],
        required_resource_keys={"lake"},
    )
    def check_inbox(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        refusals = inbox.list_refusals(context.resources.lake.home)
        yield dg.AssetCheckResult(passed=not refusals, description="\n".join(refusal.message for refusal in refusals))
        launch_time = get_launch_time(context.op_execution_context).replace(microsecond=0, tzinfo=UTC)
        if new_messages := [refusal.message for refusal in refusals if refusal.refused_at >= launch_time]:
            raise dg.Failure("\n".join(new_messages), allow_retries=False)

    return [check_crawls, check_inbox]


def _define_crawl_asset(source: Source, settings: Settings, partitions: dg.PartitionsDefinition) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        get_crawl_key(source.name, settings),
        description=source.description,
        group_name=GROUP_NAME,
        deps=[get_crawl_key(ACCOUNT_SOURCE, settings)] if source.account else [],
        freshness_policy=metadata.FRESHNESS_POLICY,
        partitions_def=partitions if source.has_history else None,
    )

    @dg.multi_asset(
        name=f"crawl_{source.name}",
        specs=[spec],
        backfill_policy=dg.BackfillPolicy.single_run() if source.has_history else None,
        required_resource_keys={"lake"},
    )
    def crawl_source(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        lake: Lake = context.resources.lake
        values: dict[str, Any] = {"state": "off", "message": _get_skip_reason(context, lake, source)}
        if not values["message"]:
            if terms := describe_terms(lake.settings, [source]):
                context.log.info(terms)
            date_range = get_partition_range(context.op_execution_context) if source.has_history else None
            with report_user_errors():
                crawl = run_crawl(lake, source, date_range, _get_required_account_services(context, lake))
                normalize_inputs(lake)
            if crawl.message:
                context.log.warning(crawl.message)
            values = {
                "state": crawl.state,
                "rows": crawl.row_count,
                "failures": crawl.failure_count,
                "message": crawl.message,
            }
        return dg.MaterializeResult(metadata=values, data_version=_SOURCE_VERSION)

    return crawl_source


def _get_skip_reason(context: dg.AssetExecutionContext, lake: Lake, source: Source) -> str | None:
    """Return why this run must not crawl `source`, or None."""
    if lake.home.read_manifest().is_simulated:
        return "This home holds the demo's simulated data."
    date_range = get_partition_range(context.op_execution_context)
    is_past = date_range and date_range.end_date < get_launch_time(context.op_execution_context).date()
    if is_past and not source.has_history and source.name != ACCOUNT_SOURCE:
        return "The source has no history, and this run covers past dates."
    selected_keys = context.run.asset_selection
    is_backfill = "dagster/backfill" in context.run.tags  # Each of its runs selects only a part of the assets.
    is_default_crawl = is_backfill or not selected_keys or selected_keys >= set(list_crawl_keys(lake.settings))
    if source.needs_roster and is_default_crawl and not lake.home.read_manifest().count_rows("roster"):
        return f"The roster is empty. Track an artist, or select crawl_{source.name}."
    return source.get_enable_hint(lake.settings)


def _get_required_account_services(context: dg.AssetExecutionContext, lake: Lake) -> set[str]:
    """Return the services whose account ids the run's sources require; if none does, those of all enabled sources."""
    enabled = [
        source for source in get_sources().values() if source.account and not source.get_enable_hint(lake.settings)
    ]
    selected_keys = context.run.asset_selection or ()
    selected = [source for source in enabled if get_crawl_key(source.name, lake.settings) in selected_keys]
    return {source.account for source in selected or enabled if source.account}
