"""A pipeline that a team leaves running: outages, a shared Dagster deployment, and the DuckDB catalog."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import duckdb
import pandas as pd

from groundswell.subjects import get_declarations
from pipeline import health, status
from pipeline.build import build_definitions
from pipeline.instance import open_instance
from resources import webhook
from resources.crawler import crawl
from resources.lake.io_manager import LakeResource
from resources.lake.transactions import Lake
from tests.crawler.conftest import roster, services  # noqa: F401
from tests.fake_services import FakeResponse

DEPLOY_PAGE = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text(encoding="utf-8")
TODAY = datetime.now(UTC).date()


def find_example(language, text):
    return next(block for block in re.findall(rf"```{language}\n(.*?)```", DEPLOY_PAGE, re.DOTALL) if text in block)


def test_a_week_with_a_missed_day_and_an_outage(project, services, roster, monkeypatch):  # noqa: F811
    """The crawler's clock is moved through the past week, while Dagster's stays."""
    monkeypatch.setenv(webhook.URL_VARIABLE, services.get_url("hook"))
    with project.home.settings_file.open("a") as settings:
        settings.write("crawl.history_days = 9\n")
    days, clock, failing_services = [TODAY - timedelta(ago) for ago in range(6, -1, -1)], [], set()
    monkeypatch.setattr(crawl, "datetime", SimpleNamespace(now=lambda _: clock[-1]))
    monkeypatch.setattr("assets.sources.get_launch_time", lambda _: clock[-1])
    services.override_response = lambda request: (
        FakeResponse("ok")
        if request.service == "hook"
        else request.service in failing_services and FakeResponse("", 500)
    )
    definitions, cursors = build_definitions(LakeResource(str(project.home.path))), [None]

    def tick_sensor(name):
        with open_instance(Lake(project.home)) as instance:
            context = dg.build_sensor_context(instance, cursors[-1], definitions=definitions)
            result = definitions.resolve_sensor_def(name)(context)
        cursors.append(context.cursor)
        return result

    def run_day(day, hour=5):
        clock.append(datetime(day.year, day.month, day.day, hour))
        is_success = project.materialize("crawl_deezer", "crawl_wikipedia", "metrics", "artist_popularity").success
        tick_sensor("incidents")
        return is_success

    assert run_day(days[0]) and run_day(days[2])
    failing_services.add("deezer")
    assert not run_day(days[3]) and isinstance(tick_sensor("failed_sources"), dg.SkipReason)
    clock.append(clock[-1] + timedelta(hours=2))
    retried_keys = [key.path[0] for key in tick_sensor("failed_sources").asset_selection]
    assert [name for name in retried_keys if name.startswith("crawl_")] == ["crawl_deezer"]
    assert not run_day(days[3], hour=7) and not run_day(days[4])
    assert any("deezer is failed" in line for line in status.build_report(project.home)["attention"])
    failing_services.clear()
    assert run_day(days[5]) and run_day(days[6])

    events = [event for request in services.get_requests("hook") for event in json.loads(request.body)["incidents"]]
    assert [(event["subject"], event["state"]) for event in events] == [
        ("source deezer", state) for state in ("failing", "recovered")
    ]
    missed_days = {row[0]: row[3] for row in status.list_sources(project.home)}
    assert (missed_days["deezer"], missed_days["wikipedia"]) == (f"{days[1]}, {days[3]} to {days[4]}", "")
    assert project.materialize("crawl_wikipedia", "metrics", partitions=(str(days[0]), str(days[5]))).success
    stored_days = project.sql("FROM metrics").groupby("metric").date.agg(lambda dates: set(dates.dt.date))
    assert stored_days["wikipedia_views"] >= set(days[:6]) and len(stored_days["deezer_fans"]) == 4

    (project.home.inbox / "tags.csv").write_text("a,b\n")
    monkeypatch.setattr("resources.files.inbox.MIN_FILE_AGE_S", 0)
    for is_success, state in ((False, "failing"), (True, "recovered")):
        assert project.materialize("inbox").success == is_success
        tick_sensor("incidents")
        [event] = json.loads(services.get_requests("hook")[-1].body)["incidents"]
        assert (event["subject"], event["state"]) == ("run", state)
        clock.append(datetime.now(UTC).replace(tzinfo=None) + timedelta(seconds=2))


def test_status_check_notices_a_stopped_daemon(project):
    project.import_rows("roster", pd.DataFrame({"artist": ["A"]}))
    health.get_heartbeat_path(project.home).touch()
    assert project.run_cli("status", "--check").returncode == 0
    os.utime(health.get_heartbeat_path(project.home), (0, 0))
    process = project.run_cli("status", "--check", "--format", "json")
    assert process.returncode == 1 and json.loads(process.stdout)["daemon"] == "stopped"


def test_another_code_location_depends_on_a_day_of_popularity(project):
    day = str(TODAY - timedelta(1))
    project.import_rows(
        "metrics", pd.DataFrame({"date": [day, TODAY - timedelta(2)], "artist": "A", "deezer_fans": 7}).astype(str)
    )
    project.home.settings_file.write_text(find_example("toml", "key_prefix"))
    team = project.directory / "team"
    (team / "assets").mkdir(parents=True)
    (team / "assets" / "__init__.py").write_text(
        find_example("python", "read_view") + "\n@dg.asset\ndef songs(): pass\n", encoding="utf-8"
    )
    entries = find_example("yaml", "pipeline.definitions").replace("/srv/groundswell", str(project.home.path))
    entries = entries.replace("/opt/groundswell/bin/python", sys.executable)
    (team / "workspace.yaml").write_text(f"{entries}  - python_module: assets\n")
    environment = os.environ | {"GROUNDSWELL_HOME": str(project.home.path), "DAGSTER_HOME": str(team)}

    def run_dagster(*arguments, cwd=team):
        command = [sys.executable, "-m", "dagster", *arguments]
        process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stderr
        return process.stdout + process.stderr

    assert "All code locations passed" in run_dagster("definitions", "validate", "-w", "workspace.yaml")
    selection = ("--select", "music/artist_popularity", "--partition", day)
    run_dagster("asset", "materialize", "-m", "pipeline.definitions", *selection, cwd=project.home.path)
    run_dagster("asset", "materialize", "-m", "assets", "--select", "top_artists", "--partition", day)
    with dg.DagsterInstance.from_config(str(team)) as instance:
        materialization = instance.get_latest_materialization_event(dg.AssetKey("top_artists")).asset_materialization
    assert materialization.metadata["artist_count"].value == 1
    assert "dagster/input_event_pointer/music/artist_popularity" in materialization.tags


def test_the_catalog_has_comments_and_a_users_table_is_saved(project, capsys, with_catalog):
    # DuckDB 1.4 has no function `if`, which a newer release stores in a view for that spelling of CASE.
    assert not [name for name, view in get_declarations().items() if re.search(r"\bif\(", getattr(view, "sql", ""))]
    project.import_rows("roster", pd.DataFrame({"artist": ["A"]}))
    with duckdb.connect(project.home.catalog_file) as db:
        assert db.sql("SELECT tags['storage_version'] FROM duckdb_databases() WHERE path NOT NULL").fetchall() == [
            ("v1.0.0+",)
        ]
        assert not db.sql("FROM duckdb_columns() WHERE NOT internal AND comment IS NULL").fetchall()
        db.execute("CREATE TABLE mine AS SELECT 7")
    project.import_rows("roster", pd.DataFrame({"artist": ["B"]}))
    [saved_path] = project.home.path.glob("groundswell.saved-*.duckdb")
    assert str(saved_path) in capsys.readouterr().err and str(saved_path) in status.list_problems(project.home)[0]
    with duckdb.connect(saved_path) as db:
        assert db.sql("FROM mine").fetchall() == [(7,)]
    with duckdb.connect() as db:
        db.execute(find_example("sql", "ATTACH").replace("/srv/groundswell", str(project.home.path)))
        assert len(db.sql("FROM groundswell.roster")) == 2
