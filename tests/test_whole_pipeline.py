"""Every subject at once."""

import os
import subprocess

import pandas as pd

from groundswell.subjects import SUBJECTS, get_tables
from tests.conftest import COMMAND, DEMO, Project

CLOCK_COLUMNS = ("modified_at", "made_at", "predicted_at", "trained_at")


def test_results_are_the_same_in_another_time_zone_on_one_thread(project, demo_home):
    one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})}
    environment = os.environ | {"TZ": "Pacific/Chatham", "PYTHONHASHSEED": "7", "LC_ALL": "C"}
    process = project.run_cli(*DEMO, env=environment, **one_core if hasattr(os, "sched_setaffinity") else {})
    assert process.returncode == 0 and "Simulated results" in process.stdout and "report.html" in process.stderr, (
        process.stderr
    )
    assert all(
        subject in process.stdout and project.home.read_manifest().count_rows(s.headline)
        for subject, s in SUBJECTS.items()
    )
    first = Project(demo_home.path.parent)
    first.home = demo_home
    differing = []
    for name, table in get_tables().items():
        # These say where the home is, or when it was made.
        columns = [f'"{c.name}"' for c in table.columns if not c.name.endswith(("path", *CLOCK_COLUMNS))]
        if table.kind != "raw":
            rows = [one.sql(f"SELECT {', '.join(columns)} FROM {name} ORDER BY ALL") for one in (first, project)]
            differing += [name] * (not rows[0].equals(rows[1]))
    assert not differing


def test_the_demo_never_mixes_with_a_users_data(project, demo_home):
    project.import_rows("friends", pd.DataFrame({"listener": ["ann"], "friend": ["bo"]}))
    assert "never mixes" in project.run_cli("demo").stderr and len(project.sql("FROM friendships")) == 1
    for command in (("import", "friends", project.directory / "friends-1.parquet"), ("crawl",), ("track", "Band")):
        process = subprocess.run(
            [COMMAND, *command, "--home", demo_home.path], capture_output=True, text=True, check=False
        )
        assert process.returncode == 1 and "simulated" in process.stderr


def test_a_mistake_gives_one_message_and_changes_nothing(project):
    project.import_rows("friends", pd.DataFrame({"listener": ["ann"], "friend": ["bo"]}))
    (project.directory / "bad.csv").write_text("listener,artist\nann,A\n")
    (project.directory / "bad.parquet").write_bytes(b"PAR1 and no more")
    before = project.home.read_manifest()
    for arguments, expected_text in {
        ("import", "listens", project.directory / "bad.csv"): "no column for track",
        ("import", "listens", project.directory / "bad.parquet"): "bad.parquet",
        ("run", "--set", "hits.first_listen=3"): "Did you mean hits.first_listens",
        ("run", "hits"): "groundswell import listens",
        ("crawl", "lastfm"): "Set LASTFM_API_KEY",
    }.items():
        process = project.run_cli(*arguments, env={key: os.environ[key] for key in ("PATH", "HOME")})
        assert process.returncode == 1 and expected_text in process.stderr and len(process.stderr.splitlines()) == 1, (
            process.stderr
        )
    assert project.home.read_manifest() == before
