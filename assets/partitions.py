"""The one daily partitions definition, and which days a run asks for."""

from datetime import UTC, date, datetime

import dagster as dg

from groundswell.date_range import MIN_DATE, DateRange
from groundswell.storage.home import Home
from groundswell.storage.partitions import find_partitions_start

RANGE_START_TAG, RANGE_END_TAG = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"


def define_partitions(home: Home, history_days: int, min_start_date: date = date.max) -> dg.DailyPartitionsDefinition:
    """From the home's first day, or `min_start_date` if that is earlier, to today."""
    start_date = max(min(find_partitions_start(home, history_days), min_start_date), MIN_DATE)
    return dg.DailyPartitionsDefinition(start_date=str(start_date), end_offset=1)


def get_partition_range(context: dg.OpExecutionContext) -> DateRange | None:
    """The days that a backfill asks for. None for the default launch: no partition, or only the latest one."""
    tags = context.run.tags
    start_key, end_key = (tags.get(tag) or tags.get("dagster/partition") for tag in (RANGE_START_TAG, RANGE_END_TAG))
    if not start_key or not end_key:
        return None
    date_range = DateRange(date.fromisoformat(start_key), date.fromisoformat(end_key))
    return None if date_range.start_date >= get_launch_time(context).date() else date_range


def get_launch_time(context: dg.OpExecutionContext) -> datetime:
    """When the run was created, in UTC. It is the same for every step of a run that spans midnight."""
    record = context.instance.get_run_record_by_id(context.run_id)
    return (record.create_timestamp if record else datetime.now(UTC)).astimezone(UTC).replace(tzinfo=None)
