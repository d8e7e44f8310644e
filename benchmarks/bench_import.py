"""Importing simulated listens and metrics from CSV, beside DuckDB's bare copy of the same file to Parquet."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa

from benchmarks.harness import Result, get_seed, time_call, time_command
from benchmarks.listening import build_paper_simulator
from groundswell.popularity.demo import simulate_roster

LISTEN_COUNT, ARTIST_COUNT, DAY_COUNT = 30_000_000, 2700, 365
REPEAT_COUNT = 3


def write_listens(directory: Path, listen_count: int) -> tuple[Path, Path]:
    """Write `listen_count` listens as two CSV files: all but the last day, and the last day."""
    history, last_day = directory / "history.csv", directory / "day.csv"
    with duckdb.connect() as db:
        db.register("listens", pa.concat_tables(build_paper_simulator(listen_count, get_seed()).generate_listens()))
        for file, operator in ((history, "<"), (last_day, ">=")):
            db.sql(f"FROM listens WHERE listened_at {operator} (SELECT max(listened_at)::DATE FROM listens)").to_csv(
                str(file)
            )
    return history, last_day


def write_metrics(file: Path) -> int:
    """Write whole-number observations, and return their count."""
    rows = duckdb.from_df(simulate_roster(ARTIST_COUNT, DAY_COUNT, seed=get_seed()).to_frame())
    rows.select("date::DATE AS date, artist, metric, value::BIGINT AS value").to_csv(str(file))
    return len(rows)


def compare_with_copy(task: str, kind: str, file: Path, target: str) -> Result:
    """Import `file` into a new sibling directory `home`."""
    shutil.rmtree(home := file.with_name("home"), ignore_errors=True)
    os.sync()  # Otherwise the import's first fsync also waits for earlier files to be flushed.
    bare_copy = time_call(lambda: duckdb.execute(f"COPY (FROM '{file}') TO '{file.with_suffix('.parquet')}'"))
    os.sync()
    return Result(task, time_command("import", kind, file, "--home", home), "DuckDB's bare copy", bare_copy, target)


def run_benchmarks() -> Iterator[Result]:
    with TemporaryDirectory() as directory:
        task = f"`import` {write_metrics(file := Path(directory, 'metrics.csv')):,} metric observations from CSV"
        yield from (compare_with_copy(task, "metrics", file, "0.25x") for _ in range(REPEAT_COUNT))
        history, last_day = write_listens(Path(directory), LISTEN_COUNT)
        for _ in range(REPEAT_COUNT):
            yield (
                result := compare_with_copy(f"`import` {LISTEN_COUNT:,} listens from CSV", "listens", history, "0.4x")
            )
        timing = time_command("import", "listens", last_day, "--home", Path(directory, "home"))
        yield Result("`import` one more day into that lake", timing, "The first import", result.ours, "")
