"""Launches the `daily` job from the command line, into the same run history as the Dagster UI."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from typing import Any

import dagster as dg

from assets.materialization import NOTES
from assets.metadata import get_asset_key
from assets.partitions import RANGE_END_TAG, RANGE_START_TAG
from assets.publishing import PUBLISHED_ASSET_NAME
from groundswell.date_range import ALL_DATES, DateRange
from groundswell.errors import UserError
from groundswell.inputs.tables import METRICS
from groundswell.storage.home import Home
from groundswell.storage.staleness import get_subject_status, has_input
from groundswell.subjects import SUBJECTS
from pipeline.build import build_daily_job
from pipeline.instance import hold_run_lock, open_instance
from pipeline.selection import list_required_assets, select_stale_keys
from resources import cluster
from resources.lake.transactions import Lake
from resources.normalization import normalize_inputs


@dataclass
class RunResult:
    built: set[str] = field(default_factory=set)  # The tables that are now current, without the skipped ones.
    skipped: dict[str, str] = field(default_factory=dict)  # For each table that has too little data, the reason.
    notes: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # By step or subject.


def run_subjects(
    home: Home, names: Sequence[str] = (), date_range: DateRange = ALL_DATES, overrides: Sequence[str] = ()
) -> RunResult:
    """Materialize what is stale in the named subjects, or in all that have input, and in what they depend on.

    `date_range` is a backfill of the partitioned assets. The others always use their entire history.
    """
    for name in names:
        if name not in SUBJECTS:
            raise UserError(f"There is no subject {name!r}. Choose from {', '.join(SUBJECTS)}.")
    lake = Lake(home, overrides)
    notes = normalize_inputs(lake)
    subject_names = _choose_subjects(lake, names)
    if date_range != ALL_DATES and "popularity" in subject_names:
        if (clipped_range := _clip_to_metrics(lake, date_range)) is None:
            notes.append("Skipped popularity: `metrics` has no rows in that range; see `groundswell status`.")
            subject_names.remove("popularity")
            if names or not subject_names:
                raise UserError(notes[-1])
        date_range = clipped_range or ALL_DATES
    else:
        date_range = ALL_DATES
    required_assets = list_required_assets(subject_names)
    with open_instance(lake) as instance:
        keys = select_stale_keys(lake, instance, required_assets, is_backfill=date_range != ALL_DATES)
        if lake.settings.publish.url:
            keys.add(get_asset_key(PUBLISHED_ASSET_NAME, lake.settings))
        result = launch_run(lake, instance, keys, date_range, overrides) if keys else RunResult()
    result.notes[:0] = notes
    manifest = home.read_manifest()
    for asset in (asset for asset in required_assets if has_input(manifest, asset.spec.group_name)):
        for table in asset.spec.outputs:
            build = manifest.get_state(table).build
            if not build or not build.skip_reason:
                result.built.add(table.name)
            elif table in asset.asset_tables or table.name == SUBJECTS[asset.spec.group_name].headline:
                result.skipped[table.name] = build.skip_reason
    for name in names if not result.failures else ():
        if reason := result.skipped.get(SUBJECTS[name].headline):
            result.failures[name] = f"{name} cannot run. {reason}"
    return result


def launch_run(
    lake: Lake,
    instance: dg.DagsterInstance,
    keys: Collection[dg.AssetKey],
    date_range: DateRange = ALL_DATES,
    overrides: Sequence[str] = (),
) -> RunResult:
    """Run `keys` as the UI would: for the latest partition, or for the partitions of `date_range`."""
    is_backfill = date_range != ALL_DATES
    job_arguments: Any = (str(lake.home.path), str(date_range.start_date if is_backfill else date.max), *overrides)
    if is_backfill:
        tags = {RANGE_START_TAG: str(date_range.start_date), RANGE_END_TAG: str(date_range.end_date)}
    else:
        tags = {"dagster/partition": str(datetime.now(UTC).date())}
    job = build_daily_job(*job_arguments)
    if not any(job.asset_layer.get(key).is_partitioned for key in keys):
        tags = {}
    execute: Any = job.execute_in_process
    if lake.settings.cluster.is_on:
        _require_worker(lake)
        entry_point = (build_daily_job.__module__, build_daily_job.__name__)
        execute = partial(
            dg.execute_job, dg.build_reconstructable_job(*entry_point, job_arguments, {}, str(lake.home.dagster))
        )
    run_config = {
        "resources": {"lake": {"config": {"settings": list(overrides)}}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    with hold_run_lock(lake, instance) as lock_tag:
        execution = execute(
            run_config=run_config,
            instance=instance,
            asset_selection=list(keys),
            tags=tags | lock_tag,
            raise_on_error=False,
        )
    return _summarize_execution(execution)


def _choose_subjects(lake: Lake, names: Sequence[str]) -> list[str]:
    """A subject whose input was undone runs too, which empties its tables."""
    manifest = lake.home.read_manifest()
    runnable = [name for name in SUBJECTS if get_subject_status(name, manifest, lake.settings).state != "no input"]
    for name in names:
        if name not in runnable:
            raise UserError(f"{name} has no input yet. {SUBJECTS[name].how_to_start}")
    if not runnable:
        raise UserError("There is nothing to run yet. Add data with `groundswell import`, or `track` and `crawl`.")
    return list(dict.fromkeys(names or runnable))


def _clip_to_metrics(lake: Lake, date_range: DateRange) -> DateRange | None:
    """The days of `date_range` within the metrics' dates; `ALL_DATES` if that is all of them, and None if none."""
    with lake.begin_transaction() as transaction:
        [(min_date, max_date)] = transaction.read(METRICS).aggregate("min(date), max(date)").fetchall()
    if min_date is None or date_range.contains(DateRange(min_date, max_date)):
        return ALL_DATES
    start_date = max(date_range.start_date, min_date)
    end_date = min(date_range.end_date, max_date, datetime.now(UTC).date())
    return DateRange(start_date, end_date) if start_date <= end_date else None


def _require_worker(lake: Lake) -> None:
    cluster.require_redis(lake.settings)
    if not cluster.count_workers(lake.home, lake.settings):
        raise UserError(
            f"No worker is running for {lake.home.path}. Start `groundswell worker`, "
            "or add --set cluster.redis= to use this machine alone."
        )


def _summarize_execution(execution: dg.ExecuteInProcessResult | dg.JobExecutionResult) -> RunResult:
    result = RunResult()
    for event in execution.get_asset_materialization_events():
        if notes := event.step_materialization_data.materialization.metadata.get(NOTES):
            result.notes += str(notes.value).splitlines()
    for check in execution.get_asset_check_evaluations():
        if not check.passed:
            examples = check.metadata["examples"].value if "examples" in check.metadata else ""
            message = f"{check.asset_key.path[-1]} failed the check {check.check_name}: {check.description}"
            result.notes.append(f"{message}\n{examples}".strip())
    for event in execution.all_events:
        if event.is_step_failure or event.is_resource_init_failure:
            result.failures[str(event.step_key)] = _describe_failure(event)
    if not execution.success and not result.failures:
        result.failures["run"] = f"Run {execution.run_id} did not finish. The Dagster UI has its log."
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _describe_failure(event: dg.DagsterEvent) -> str:
    if event.is_step_failure and (failure := event.step_failure_data.user_failure_data):
        return failure.description or ""
    error = event.step_failure_data.error if event.is_step_failure else event.engine_event_data.error
    return f"{event.step_key} failed. {(error.cause or error).to_string() if error else ''}"
