"""`publish`, to a directory and to the S3 server that `.ci/services` starts."""

import os
import signal
import subprocess
import sys
from uuid import uuid4

import duckdb
import pandas as pd
import pyarrow.dataset as ds
import pytest

from groundswell.errors import UserError
from resources.files.publisher import open_destination, publish_views
from resources.lake.erasure import forget_person
from resources.lake.transactions import Lake
from resources.lake.undo import undo_import

# Runs the command line, and dies without any clean-up after its third upload.
SELF_KILLING_CLI = """
import itertools, os, signal
from pipeline.cli import main
from resources.files.publisher import Destination
uploads, upload_file = itertools.count(), Destination.upload_file
Destination.upload_file = lambda *a: os.kill(os.getpid(), signal.SIGKILL) if next(uploads) == 3 else upload_file(*a)
main()
"""


def make_metrics(*days):
    return pd.DataFrame(
        [(day, artist, "deezer_fans", 5) for day in days for artist in "AB"],
        columns=["date", "artist", "metric", "value"],
    )


def read_modification_times(directory):
    return {str(path.relative_to(directory)): path.stat().st_mtime_ns for path in directory.rglob("*.parquet")}


def test_only_changed_months_are_rewritten_and_foreign_files_stay(project, tmp_path):
    destination = tmp_path / "out"
    batch = project.import_rows("metrics", make_metrics("2024-01-05", "2024-02-05")).imported[0].batch
    project.import_rows("metrics", make_metrics("2024-03-05"))
    publish_views(Lake(project.home), str(destination))
    before = read_modification_times(destination)
    project.import_rows("metrics", make_metrics("2024-03-06"))
    publish_views(Lake(project.home), str(destination))
    changed_paths = [path for path, time in read_modification_times(destination).items() if before.get(path) != time]
    assert changed_paths == ["metrics/year_month=2024-03/data.parquet"]
    assert (
        len(pd.read_parquet(destination / "metrics"))
        == len(duckdb.read_parquet(f"{destination}/metrics/**/*.parquet"))
        == 8
    )
    (notes := destination / "metrics" / "year_month=2024-01" / "_notes.txt").touch()
    undo_import(Lake(project.home), batch)
    assert publish_views(Lake(project.home), str(destination)).deleted_count == 2
    assert len(pd.read_parquet(destination / "metrics")) == 4 and notes.exists()
    (destination / "roster").mkdir()
    (destination / "roster" / "data.parquet").touch()
    project.import_rows("roster", pd.DataFrame({"artist": ["A"]}))
    with pytest.raises(UserError, match="did not write"):
        publish_views(Lake(project.home), str(destination))


def test_people_are_published_only_when_listed_by_name_and_forget_reaches_them(project, tmp_path):
    destination = tmp_path / "out"
    listens = pd.DataFrame(
        {"listener": ["zelda", "bob"], "artist": "A", "track": "T", "listened_at": "2024-01-01 10:00:01"}
    )
    project.import_rows("listens", listens)
    project.materialize("listener_months")

    def find_name():
        return {
            path.relative_to(destination).parts[0]
            for path in destination.rglob("*.parquet")
            if "zelda" in pd.read_parquet(path).to_csv()
        }

    publish_views(Lake(project.home), str(destination))
    assert not find_name() and list(pd.read_parquet(destination / "songs").columns)[:2] == ["artist", "track"]
    publish_views(Lake(project.home), str(destination), ["listens", "listener_months"])
    assert find_name() == {"listens", "listener_months"}
    forget_person(Lake(project.home), "zelda")
    publish_views(Lake(project.home), str(destination), ["listens"])
    assert not find_name() and list(pd.read_parquet(destination / "listens").listener) == ["bob"]


def test_the_daily_job_publishes_last_even_if_today_has_no_rows(project, tmp_path):
    project.import_rows("metrics", make_metrics("2024-01-05"))
    project.home.settings_file.write_text(f'publish.url = "{tmp_path / "out"}"')
    project.run()
    assert len(pd.read_parquet(tmp_path / "out" / "artist_popularity")) == 2


def test_a_killed_publish_to_s3_is_completed_by_the_next(project, monkeypatch):
    if "GROUNDSWELL_TEST_S3" not in os.environ:
        pytest.skip("GROUNDSWELL_TEST_S3 names no server; `source .ci/services`")
    variables = {
        "ENDPOINT_URL": os.environ["GROUNDSWELL_TEST_S3"],
        "REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in (variables | {"ACCESS_KEY_ID": "tester", "SECRET_ACCESS_KEY": "only-for-tests"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    url = f"s3://music/{uuid4().hex}"
    batch = project.import_rows("metrics", make_metrics("2023-12-05")).imported[0].batch
    project.import_rows("metrics", make_metrics(*(f"2024-{month:02}-05" for month in range(1, 7))))
    command = [sys.executable, "-c", SELF_KILLING_CLI, *project.build_command("publish", url)[1:]]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    destination = open_destination(url)
    assert len(destination.list_files()) == 3
    undo_import(Lake(project.home), batch)
    assert project.run_cli("publish", url).returncode == 0
    metrics = ds.dataset(destination.resolve_path("metrics"), filesystem=destination.filesystem, partitioning="hive")
    assert metrics.count_rows() == 12
    assert duckdb.from_arrow(metrics).aggregate("count(*), count(DISTINCT year_month)").fetchall() == [(12, 6)]
