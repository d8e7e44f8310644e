"""The costs of the lake and of Dagster's bookkeeping: partitions, five years of daily crawls, and publishing."""

import os
import sys
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from benchmarks.harness import Result, Timing, time_call, time_command, time_process
from groundswell.storage.home import Home
from resources.files.publisher import publish_views
from resources.lake.batches import Batch, stage_batch
from resources.lake.compaction import compact_lake
from resources.lake.transactions import Lake
from resources.normalization import normalize_inputs

DAY_COUNT, ARTIST_COUNT = 5 * 365, 200
START_DATE = date(2021, 1, 1)
EMPTY_ASSET_SCRIPT = """
import sys, dagster as dg
@dg.asset(partitions_def=dg.DailyPartitionsDefinition("2023-01-01", "2024-01-01"))
def empty() -> None: ...
tags = {"dagster/asset_partition_range_start": "2023-01-01", "dagster/asset_partition_range_end": "2023-12-31"}
config = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
dg.materialize([empty], config, instance=dg.DagsterInstance.local_temp(sys.argv[1]), tags=tags)
"""


def commit_days(lake: Lake, offsets: range) -> None:
    """Commit one batch with a simulated observation for each artist and day."""
    rows = [
        {"date": START_DATE + timedelta(offset), "artist": f"Band {n}", "metric": "deezer_fans", "value": n * offset}
        for offset in offsets
        for n in range(ARTIST_COUNT)
    ]
    with lake.get_lock("batches"), lake.begin_transaction() as transaction:
        stage_batch(transaction, Batch("crawl", "deezer", {"metrics": pa.Table.from_pylist(rows)}))
        transaction.commit()


def time_commands(home: Home) -> Timing:
    commands = (("status",), ("sql", "SELECT count(*) FROM raw_metrics"), ("run",))
    time_command("run", "--home", home.path)
    return Timing(sum(time_command(*command, "--home", home.path).seconds for command in commands))


def time_partitions(directory: Path) -> Iterator[Result]:
    file = Path(os.environ["GROUNDSWELL_TEST_DATA"], "metrics", "wikipedia_daily.csv.gz")
    for name in ("warm", "wikipedia"):  # The first compiles the kernels.
        time_command("import", "metrics", file, "--home", directory / name)
        first_run = time_command("run", "--home", directory / name)
    (directory / "dagster").mkdir()
    baseline = time_process(sys.executable, "-c", EMPTY_ASSET_SCRIPT, directory / "dagster")
    yield Result("`run` on Wikipedia views, 2,011 partitions", first_run, "Dagster, 365 empty ones", baseline, "0.67x")
    yield Result(
        "`run` with nothing to do", time_command("run", "--home", directory / name), "The first", first_run, ""
    )


def run_benchmarks() -> Iterator[Result]:
    with TemporaryDirectory() as name:
        directory = Path(name)
        yield from time_partitions(directory)
        daily, bulk = (Lake(Home(directory / home_name)) for home_name in ("daily", "bulk"))
        with daily.defer_catalog_refresh():
            for offset in range(DAY_COUNT):
                commit_days(daily, range(offset, offset + 1))
                if offset % 30 == 0 or offset == DAY_COUNT - 1:  # Daily compaction ends in the same files.
                    compact_lake(daily)
                    daily.delete_replaced_files()
        commit_days(bulk, range(DAY_COUNT))
        timings = [time_commands(lake.home) for lake in (daily, bulk)]
        yield Result(
            "`status`, `sql` and `run` after five years of daily batches", timings[0], "One import", timings[1], "0.67x"
        )
        first_publish = time_call(lambda: publish_views(bulk, str(directory / "published")))
        commit_days(bulk, range(DAY_COUNT, DAY_COUNT + 1))
        normalize_inputs(bulk)
        time_command("run", "--home", bulk.home.path)
        next_publish = time_call(lambda: publish_views(bulk, str(directory / "published")))
        yield Result("Publishing one more day of five years", next_publish, "The first publish", first_publish, "10x")
