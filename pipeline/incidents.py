"""Tells the webhook when a source or a run starts to fail, and when it recovers, once each."""

import dagster as dg
from pydantic import BaseModel

from assets.sources import CRAWL_CHECKS_OP_NAME
from pipeline.health import SourceHealth
from pipeline.jobs import DAILY_JOB_NAME

_RUN_PREFIX, _SOURCE_PREFIX = "run", "source "


class Incidents(BaseModel):
    """A sensor's cursor."""

    messages: dict[str, str] = {}  # The open incidents, by subject.
    failed_steps: set[str] = set()  # Those that have not succeeded since. Empty if the run itself failed.
    checked_until: float = 0  # The update time of the last run that was examined.


def update_incidents(previous: Incidents, instance: dg.DagsterInstance, sources: list[SourceHealth]) -> Incidents:
    current = previous.model_copy(deep=True)
    for source in sources:
        current.messages.pop(f"{_SOURCE_PREFIX}{source.name}", None)
        if source.needs_attention:
            verb = "is failing" if source.state == "failed" else "is stale"
            current.messages[f"{_SOURCE_PREFIX}{source.name}"] = f"The source {source.name} {verb}. {source.message}"
    statuses = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]
    records = instance.get_run_records(dg.RunsFilter(job_name=DAILY_JOB_NAME, statuses=statuses), limit=20)
    for record in sorted(records, key=lambda record: record.end_time or 0):
        if (record.end_time or 0) > previous.checked_until:
            _apply_run(current, instance, record.dagster_run)
            current.checked_until = record.end_time or 0
    return current


def describe_changes(previous: Incidents, current: Incidents) -> list[dict[str, str]]:
    """One event for each incident that opened or closed."""
    failures = [
        {"subject": subject, "state": "failing", "message": message}
        for subject, message in current.messages.items()
        if subject not in previous.messages
    ]
    recoveries = [
        {"subject": subject, "state": "recovered", "message": f"The {subject} has recovered."}
        for subject in previous.messages
        if subject not in current.messages
    ]
    return failures + recoveries


def _apply_run(incidents: Incidents, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """A run that failed only because a source did is that source's incident."""

    def list_steps(event_type: dg.DagsterEventType) -> set[str]:
        records = instance.get_records_for_run(run.run_id, of_type=event_type).records
        return {str(record.event_log_entry.step_key) for record in records}

    failed_steps = list_steps(dg.DagsterEventType.STEP_FAILURE)
    incidents.failed_steps -= list_steps(dg.DagsterEventType.STEP_SUCCESS)
    incidents.failed_steps |= failed_steps - {CRAWL_CHECKS_OP_NAME}
    if incidents.failed_steps or (run.is_failure and not failed_steps):
        steps = f" in {', '.join(sorted(incidents.failed_steps))}" if incidents.failed_steps else ""
        incidents.messages.setdefault(_RUN_PREFIX, f"Run {run.run_id[:8]} failed{steps}. The Dagster UI has its log.")
    else:
        incidents.messages.pop(_RUN_PREFIX, None)
