"""The schedules and sensors. All are on from the start, and run while `groundswell ui` does."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg
import xxhash

from assets import inputs, metadata, sources
from groundswell.errors import UserError
from groundswell.settings import Settings
from pipeline import health, jobs
from pipeline.incidents import Incidents, describe_changes, update_incidents
from pipeline.selection import is_recorded
from resources import webhook
from resources.crawler import crawl
from resources.files import inbox
from resources.lake.io_manager import LakeResource

_ACTIVE_RUN_STATUSES = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]


def define_schedules(daily_job: Any, settings: Settings) -> list[dg.ScheduleDefinition]:
    options: dict[str, Any] = {"execution_timezone": "UTC", "default_status": dg.DefaultScheduleStatus.RUNNING}

    @dg.schedule(settings.schedule.daily, job=daily_job, **options)
    def every_day() -> dg.RunRequest:
        """Crawl, compact the lake, and update every stale day."""
        run_config = dg.RunConfig(ops={inputs.OP_NAME: inputs.InputsConfig(min_files_to_merge=2)})
        return dg.RunRequest(partition_key=_get_latest_partition(), run_config=run_config)

    @dg.schedule(settings.schedule.report, job=jobs.report, **options)
    def monday_report() -> dg.RunRequest:
        """Write the report."""
        return dg.RunRequest()

    return [every_day, monday_report]


def define_sensors(
    daily_job: Any, assets: Sequence[dg.AssetsDefinition], lake: LakeResource, settings: Settings
) -> list[dg.SensorDefinition]:
    is_running = dg.DefaultSensorStatus.RUNNING
    offline_keys = {key for definition in assets for key in definition.keys} - set(sources.list_crawl_keys(settings))

    @dg.sensor(job=daily_job, default_status=is_running)
    def inbox_files() -> dg.RunRequest | dg.SkipReason:
        """Import the files that arrive in the home's inbox, and update the results without crawling."""
        files = [(path, path.stat().st_ctime_ns) for path in inbox.list_pending_files(lake.find_home())]
        if not files:
            return dg.SkipReason("The inbox is empty.")
        return dg.RunRequest(
            _build_run_key(files), partition_key=_get_latest_partition(), asset_selection=sorted(offline_keys)
        )

    @dg.sensor(job=daily_job, default_status=is_running)
    def input_changes(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Record each import, crawl, `undo` and `forget` on its input assets, so that stale results show as stale."""
        versions = {
            metadata.get_asset_key(name, settings): version
            for name, version in inputs.get_input_versions(lake.find_home().read_manifest()).items()
            if version != "0"
        }
        changed = {key: version for key, version in versions.items() if not is_recorded(context.instance, key, version)}
        if not changed:
            return dg.SkipReason("The input assets are current.")
        if _has_active_run(context.instance):
            return dg.SkipReason("A run is in progress, and may record the changes.")
        return dg.RunRequest(_build_run_key(changed), asset_selection=[*changed])

    @dg.sensor(job=jobs.send_alerts, default_status=is_running, minimum_interval_seconds=300)
    def breakouts() -> dg.RunRequest | dg.SkipReason:
        """Post new breakout alerts, if GROUNDSWELL_WEBHOOK_URL is set."""
        if alerts := webhook.list_unsent_alerts(lake.open_lake()):
            return dg.RunRequest(_build_run_key(alerts))
        return dg.SkipReason("There are no new alerts, or GROUNDSWELL_WEBHOOK_URL is not set.")

    @dg.sensor(job=daily_job, default_status=is_running, minimum_interval_seconds=120)
    def failed_sources(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Crawl a source again on the day that it failed, as most have no history, and update the results."""
        now, delay = crawl.utc_now(), timedelta(minutes=settings.schedule.retry_minutes)
        attempts = {
            source.name: source.last_attempt_at
            for source in health.list_source_health(lake.find_home(), settings)
            if source.state in ("failed", "partial") and source.last_attempt_at
            if source.last_attempt_at.date() == now.date() and source.last_attempt_at <= now - delay
        }
        if not attempts or _has_active_run(context.instance):
            return dg.SkipReason("No source is due for a retry, or a run is in progress.")
        keys = offline_keys | {sources.get_crawl_key(name, settings) for name in attempts}
        return dg.RunRequest(
            _build_run_key(attempts), partition_key=_get_latest_partition(), asset_selection=sorted(keys)
        )

    @dg.sensor(default_status=is_running)
    def incidents(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Post failures and recoveries of sources and runs to the webhook. It is also the daemon's heartbeat."""
        home, source_health = lake.find_home(), []
        if home.is_initialized:
            health.get_heartbeat_path(home).touch()
        if not webhook.is_configured():
            return dg.SkipReason(f"{webhook.URL_VARIABLE} is not set.")
        with suppress(UserError):  # With a missing or corrupt home, the runs fail, and that is reported.
            source_health = health.list_source_health(home, settings) if home.is_initialized else []
        previous = Incidents.model_validate_json(context.cursor or "{}")
        current = update_incidents(previous, context.instance, source_health)
        if events := describe_changes(previous, current):
            webhook.post_message([event["message"] for event in events], {"incidents": events})
        context.update_cursor(current.model_dump_json())  # After the post, so that a failed one is repeated.
        return dg.SkipReason(f"Posted {len(events)} changes.")

    return [inbox_files, input_changes, breakouts, failed_sources, incidents]


def _has_active_run(instance: dg.DagsterInstance) -> bool:
    return bool(instance.get_runs(dg.RunsFilter(job_name=jobs.DAILY_JOB_NAME, statuses=_ACTIVE_RUN_STATUSES), limit=1))


def _get_latest_partition() -> str:
    return str(datetime.now(UTC).date())


def _build_run_key(work: object) -> str:
    """The same work gets one run an hour: if it is still there after that, its run failed or was killed."""
    return f"{xxhash.xxh3_64_hexdigest(repr(work).encode())}-{time.time() // 3600:.0f}"
