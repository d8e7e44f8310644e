"""Launches through the GraphQL API of `groundswell ui`, as the browser makes them. The tests share a server."""

import json
import signal
import socket
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx2
import pandas as pd
import psutil
import pytest

from groundswell.subjects import get_group_name, get_tables
from pipeline import status
from tests.conftest import wait_until

TODAY = datetime.now(UTC).date()
POLL_INTERVAL_S = 2  # Each query takes the server's CPU time from the other tests.
LOCATION = {"repositoryLocationName": "groundswell", "repositoryName": "__repository__"}
ASSETS_QUERY = """{ assetNodes { assetKey { path } description groupName staleStatus isPartitioned
    partitionKeys partitionStats { numMaterialized } } }"""


def get_day(days_ago):
    return str(TODAY - timedelta(days_ago))


def make_metrics(days_ago, base_value=1000):
    rows = [
        (get_day(ago), artist, base_value + 9 * rank - ago) for ago in days_ago for rank, artist in enumerate("ABC")
    ]
    return pd.DataFrame(rows, columns=["date", "artist", "value"]).assign(metric="deezer_fans")


class DagsterUi:
    def __init__(self, project, client, process):
        self.project, self.client, self.process = project, client, process

    def query(self, text, **variables):
        body = self.client.post("/graphql", json={"query": text, "variables": variables}).json()
        assert "errors" not in body, body
        return next(iter(body["data"].values()))

    def is_loaded(self):
        with suppress(httpx2.TransportError):
            return self.get_assets()

    def get_assets(self):
        return {node["assetKey"]["path"][-1]: node for node in self.query(ASSETS_QUERY)}

    def list_runs(self, tag, value=None):
        runs = self.query("{ runsOrError { ... on Runs { results { id status tags { key value } } } } }")["results"]
        return [run for run in runs if any(t["key"] == tag and value in (None, t["value"]) for t in run["tags"])]

    def wait_for_runs(self, tag, value=None):
        def get_final_states():
            states = [run["status"] for run in self.list_runs(tag, value)]
            return states if set(states) <= {"SUCCESS", "FAILURE", "CANCELED"} else None

        return wait_until(get_final_states, interval_s=POLL_INTERVAL_S)

    def launch_backfill(self, **parameters):
        """Return the states of its runs."""
        mutation = """mutation($p: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $p) {
            ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message } } }"""
        backfill_id = self.query(mutation, p=parameters)["backfillId"]
        query = """query($id: String!) {
            partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } } }"""
        wait_until(lambda: self.query(query, id=backfill_id)["status"] != "REQUESTED", interval_s=POLL_INTERVAL_S)
        return self.wait_for_runs("dagster/backfill", backfill_id)

    def launch_run(self, run_config, tags, asset_names=None):
        selection = asset_names and [{"path": [name]} for name in asset_names]
        parameters = {
            "selector": LOCATION | {"jobName": "daily", "assetSelection": selection},
            "runConfigData": run_config,
            "executionMetadata": {"tags": tags},
        }
        mutation = "mutation($p: ExecutionParams!) { launchRun(executionParams: $p) { __typename } }"
        return self.query(mutation, p=parameters)["__typename"]


@pytest.fixture(scope="module")
def ui(module_project):
    project = module_project
    project.import_rows("metrics", make_metrics(range(3, 13)))
    # The schedules never fire by themselves, so that the tests decide what runs.
    settings = ["crawl.history_days = 15", 'schedule.daily = "0 0 29 2 *"', 'schedule.report = "0 0 29 2 *"']
    settings.append('services.apple.url = "http://127.0.0.1:9"')  # The only source that can work without a roster.
    project.home.settings_file.write_text("\n".join([*settings, ""]))
    with socket.create_server(("127.0.0.1", 0)) as unused_socket:
        port = unused_socket.getsockname()[1]
    with (
        (project.directory / "ui.log").open("w") as log,
        subprocess.Popen(project.build_command("ui", "--port", port), stdout=log, stderr=log) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):
        try:
            server = DagsterUi(project, client, process)
            wait_until(server.is_loaded, interval_s=0.5)
            yield server
        finally:
            process.terminate()


def test_a_sensor_records_an_import_and_the_graph_is_described(ui):
    assert ui.wait_for_runs("dagster/sensor_name", "input_changes") == ["SUCCESS"]
    assets = ui.get_assets()
    assert assets["metrics"]["staleStatus"] == "FRESH" and assets["popularity_movers"]["staleStatus"] == "MISSING"
    assert assets["artist_popularity"]["partitionKeys"] == [get_day(ago) for ago in range(15, -1, -1)]
    assert {name for name, asset in assets.items() if asset["isPartitioned"]} == {
        "artist_popularity",
        "crawl_wikipedia",
    }
    assert all(asset["description"] for asset in assets.values()) and len(assets) < 72


def test_a_range_of_the_job_is_one_run(ui):
    selector = {"partitionSetName": "daily_partition_set", "repositorySelector": LOCATION}
    assert ui.launch_backfill(selector=selector, partitionNames=[get_day(ago) for ago in (8, 7, 6)]) == ["SUCCESS"]
    assert sorted(set(ui.project.sql("FROM artist_popularity").date.astype(str))) == [get_day(ago) for ago in (8, 7, 6)]
    assert ui.get_assets()["artist_popularity"]["partitionStats"]["numMaterialized"] == 3


def test_materialize_all_gives_the_tables_of_the_command(ui, project):
    selection = [{"path": [name]} for name in ui.get_assets()]
    states = ui.launch_backfill(assetSelection=selection, allPartitions=True)
    assert set(states) == {"SUCCESS"} and len(states) <= 4
    assert "apple" not in set(ui.project.sql("FROM crawls").source)  # The roster is empty.
    project.import_rows("metrics", make_metrics(range(3, 13)))
    project.run()
    for name in (
        name for name, table in get_tables().items() if table.kind == "derived" and get_group_name(name) != "inputs"
    ):
        pd.testing.assert_frame_equal(
            *(one.sql(f"FROM {name} ORDER BY ALL") for one in (ui.project, project)), obj=name
        )
    assert ("popularity", "current") in [row[:2] for row in status.list_subjects(ui.project.home)]
    assert {asset["staleStatus"] for asset in ui.get_assets().values()} == {"FRESH"}


def test_the_inbox_takes_options_and_earlier_data_extends_the_partitions(ui):
    inbox = ui.project.home.inbox
    (inbox / "metrics.csv.toml").write_text('[column]\nvalue = "Wert"\n')
    make_metrics([20]).rename(columns={"value": "Wert"}).to_csv(inbox / "metrics.csv", index=False)
    (inbox / "tags.csv").write_text("listener,friend\nann,bo\n")
    assert ui.wait_for_runs("dagster/sensor_name", "inbox_files") == ["FAILURE"]
    assert (inbox / "done" / "metrics.csv.toml").exists() and (inbox / "failed" / "tags.csv").exists()
    assert str(ui.project.sql("FROM artist_popularity").date.min().date()) == get_day(20)
    query = """query($id: ID!) { logsForRun(runId: $id) { ... on EventConnection {
        events { ... on ExecutionStepFailureEvent { error { message } } } } } }"""
    log = json.dumps(ui.query(query, id=ui.list_runs("dagster/sensor_name", "inbox_files")[0]["id"]))
    assert "tags.csv was refused" in log and "tags.csv.toml" in log
    wait_until(
        lambda: ui.get_assets().get("artist_popularity", {}).get("partitionKeys", [""])[0] == get_day(20), interval_s=1
    )


def test_the_schedule_updates_every_stale_day_and_the_launchpad_cannot_change_the_home(ui):
    ui.project.import_rows("metrics", make_metrics([2, 1]))
    mutation = """mutation($s: ScheduleSelector!, $t: Float) { scheduleDryRun(selectorData: $s, timestamp: $t) {
        ... on DryRunInstigationTick { evaluationResult { runRequests { runConfigYaml tags { key value } } } } } }"""
    tick = ui.query(mutation, s=LOCATION | {"scheduleName": "every_day"}, t=time.time())
    [request] = tick["evaluationResult"]["runRequests"]
    assert (
        ui.launch_run({"resources": {"lake": {"config": {"home": "/"}}}}, request["tags"])
        == "RunConfigValidationInvalid"
    )
    assert (
        ui.launch_run(request["runConfigYaml"], [*request["tags"], {"key": "test", "value": ""}]) == "LaunchRunSuccess"
    )
    assert ui.wait_for_runs("test") == ["SUCCESS"]
    assert str(ui.project.sql("FROM artist_popularity").date.max().date()) == get_day(1)
    assert len(ui.project.home.read_manifest().tables["imports"].files) == 1  # It compacted the lake.


def test_a_changed_setting_shows_as_stale_and_ctrl_c_ends_every_process(ui):
    with ui.project.home.settings_file.open("a") as settings:
        settings.write("popularity.drop_glitches = false\n")
    assert next(status.list_subjects(ui.project.home))[1] == "stale"
    wait_until(lambda: ui.get_assets().get("popularity_movers", {}).get("staleStatus") == "STALE", interval_s=1)
    ui.launch_run({}, [{"key": "dagster/partition", "value": get_day(0)}, {"key": "last", "value": ""}])
    wait_until(lambda: ui.list_runs("last")[0]["status"] == "STARTED", interval_s=0.2)
    descendants = psutil.Process(ui.process.pid).children(recursive=True)
    ui.process.send_signal(signal.SIGINT)
    assert ui.process.wait(60) == 0
    assert not [child for child in psutil.wait_procs(descendants, 5)[1] if child.status() != psutil.STATUS_ZOMBIE]
