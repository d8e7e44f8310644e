"""Kills, a full disk, and many users of one home at once."""

import contextlib
import errno
import os
import random
import resource
import signal
import subprocess
import sys
from itertools import count

import duckdb
import numpy as np
import pandas as pd
import pytest

from pipeline.instance import open_instance
from resources.lake import transactions as lake_module
from resources.lake.transactions import Lake
from tests.conftest import Project, start_server

# Runs the command line, and dies without any clean-up at its nth flush to disk: before, within or after a commit.
SELF_KILLING_CLI = """
import itertools, os, signal, sys
from pipeline.cli import main
flushes, fsync, fatal = itertools.count(1), os.fsync, int(sys.argv.pop(1))
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(flushes) == fatal else fsync(file)
main()
"""
VIEWS = ("listens", "metrics", "artist_popularity", "popularity_movers")


def write_listens(directory, seed, rows=3000):
    rng = np.random.default_rng(seed)
    columns = {name: rng.integers(0, 30, rows).astype(str) for name in ("listener", "artist", "track")}
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.choice(70 * 86400, rows, replace=False), "s")
    pd.DataFrame(columns | {"listened_at": times}).to_csv(path := directory / f"listens-{seed}.csv", index=False)
    return path


def make_metrics(days=12):
    index = pd.MultiIndex.from_product(
        [pd.date_range("2024-01-25", periods=days), list("abc"), ["deezer_fans", "spotify_followers"]],
        names=["date", "artist", "metric"],
    )
    return pd.DataFrame({"value": 1000 + np.arange(len(index)) ** 1.2 // 1}, index).reset_index()


def read_results(project):
    return {view: project.sql(f"FROM {view} ORDER BY ALL").to_csv() for view in VIEWS}


def run_until_killed(project, flush, *arguments):
    command = [sys.executable, "-c", SELF_KILLING_CLI, str(flush), *project.build_command(*arguments)[1:]]
    assert subprocess.run(command, capture_output=True, check=False).returncode == -signal.SIGKILL


@pytest.fixture(scope="module")
def expected_results(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("expected_results"))
    for seed in (1, 2):
        project.import_rows("listens", write_listens(project.directory, seed))
    project.import_rows("metrics", make_metrics())
    project.run("popularity")
    return read_results(project)


@pytest.mark.usefixtures("with_catalog")
def test_killed_imports_and_runs_leave_complete_tables(project, expected_results, monkeypatch):
    rng = random.Random(0)
    project.import_rows("listens", write_listens(project.directory, 1))
    project.import_rows("metrics", make_metrics())
    file = write_listens(project.directory, 2)
    for flush in (rng.randint(1, 8), rng.randint(9, 14), rng.randint(15, 22), rng.randint(1, 6)):
        run_until_killed(project, flush, "import", "listens", file)
        assert len(project.sql("FROM listens")) in (3000, 6000)
    project.import_rows("listens", file)
    for flush in (rng.randint(1, 4), rng.randint(6, 12)):
        run_until_killed(project, flush, "run", "popularity")
        assert len(project.sql("FROM artist_popularity")) in (0, 36)
    project.run("popularity")
    assert read_results(project) == expected_results and len(project.sql("FROM raw_listens")) == 6000

    with open_instance(Lake(project.home)) as instance:
        assert [run.status.value for run in instance.get_runs()] == ["SUCCESS", "FAILURE", "FAILURE"]

    monkeypatch.setattr(lake_module, "RETENTION_S", 0)
    Lake(project.home)
    listed = {file.path for state in project.home.read_manifest().tables.values() for file in state.files}
    assert {str(file.relative_to(project.home.lake)) for file in project.home.lake.glob("[!_]*/*.parquet")} == listed
    with duckdb.connect(project.home.catalog_file, read_only=True) as catalog:
        assert len(catalog.sql("FROM artist_popularity")) == 36


def test_a_file_that_cannot_be_written_gives_one_message(project):
    project.import_rows("listens", write_listens(project.directory, 1))
    file = write_listens(project.directory, 2, rows=60_000)
    process = project.run_cli(
        "import", "listens", file, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    )
    assert (
        process.returncode == 1
        and "Nothing that was stored is lost" in process.stderr
        and "Traceback" not in process.stderr
    )
    assert len(project.sql("FROM listens")) == 3000
    assert project.import_rows("listens", file).imported[0].added_count == 60_000


def test_a_disk_that_fills_during_a_commit_loses_nothing(project, expected_results, monkeypatch):
    project.import_rows("listens", write_listens(project.directory, 1))
    file, fsync = write_listens(project.directory, 2), os.fsync

    def make_failing_fsync(successful_flush_count):
        def flush_or_fail(descriptor, flushes=count()):  # noqa: B008
            if next(flushes) >= successful_flush_count:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        return flush_or_fail

    for flush_count in (0, 7, 11, 14, 16, 3):
        monkeypatch.setattr(os, "fsync", make_failing_fsync(flush_count))
        with pytest.raises(OSError, match="No space"):
            project.import_rows("listens", file)
        assert len(project.sql("FROM listens")) in (3000, 6000)
    monkeypatch.undo()
    project.import_rows("listens", file)
    assert (
        read_results(project)["listens"] == expected_results["listens"] and len(project.sql("FROM raw_listens")) == 6000
    )


@pytest.mark.usefixtures("with_catalog")
def test_imports_runs_the_explorer_and_a_notebook_share_a_home(project, expected_results):
    project.import_rows("metrics", make_metrics())
    commands = [
        *(("import", "listens", write_listens(project.directory, seed)) for seed in (1, 2)),
        ("run", "popularity", "--from", "2024-01-28", "--to", "2024-02-02"),
        ("run", "popularity"),
    ]
    with duckdb.connect(project.home.catalog_file) as notebook, start_server(project.home) as explorer:
        notebook.execute("CREATE TABLE notes AS FROM metrics")
        processes = [
            subprocess.Popen(project.build_command(*command), stdout=subprocess.DEVNULL) for command in commands
        ]
        while any(process.poll() is None for process in processes):
            assert len(project.sql("FROM listens")) in (0, 3000, 6000) and len(notebook.sql("FROM metrics")) == 72
            assert explorer.get("/api/popularity/leaderboard").status_code == 200
            with contextlib.suppress(subprocess.TimeoutExpired):
                processes[-1].wait(0.5)
    assert [process.returncode for process in processes] == [0] * 4 and read_results(project) == expected_results
    Lake(project.home)
    with duckdb.connect(project.home.catalog_file, read_only=True) as catalog:
        assert len(catalog.sql("FROM listens")) == 6000
