import gc
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import httpx2
import pandas as pd
import pytest
from filelock import FileLock
from hypothesis import settings

from groundswell.date_range import ALL_DATES
from groundswell.storage.home import Home
from groundswell.storage.views import create_connection, create_views
from groundswell.subjects import get_declarations
from resources.lake.duckdb_catalog import refresh_catalog

COMMAND = Path(sys.executable).with_name("groundswell")
DEMO = ("demo", "--scale", "0.5")
# The demo compiles every kernel. Files that need no kernel run beside it, so that none is compiled twice. The longest
# files follow, so that the processes end together.
FIRST_TEST_PATHS = (
    *("test_whole_pipeline.py", "crawler/test_contract.py", "inputs/", "crawler/test_listeners.py", "entities/"),
    *("orchestration/test_ui.py", "cluster/", "test_docs.py", "hits/", "crawler/test_cli.py", "orchestration/", "web/"),
)
SLOW_FIXTURES = {"project", "module_project", "demo_home", "data", "full_build", "incremental_build"}
SLOW_TEST_PATHS = ("tests/cluster/", "tests/lake/", "tests/web/", "tests/entities/test_resolution.py")

gc.set_threshold(50_000)  # As in the command, for the libraries' long-lived objects.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def wait_until(get_result, *, timeout_s=600, interval_s=0.01):
    """Poll until `get_result` returns a true value, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := get_result()):
        assert time.monotonic() < deadline, f"The condition did not hold within timeout_s={timeout_s}."
        time.sleep(interval_s)
    return result


@cache
def _get_database(thread_id):
    return create_connection()


def _list_op_keys(job, key):
    return job.asset_layer.get(key).execution_set_asset_keys


class Project:
    """A home, driven as a user would drive it. Only `run_cli` pays for a new process."""

    def __init__(self, directory):
        self.directory = directory
        self.home = Home(directory / "home")
        self.file_count = 0

    def import_rows(self, kind, rows, **options):
        """Import a path, or a DataFrame by way of a Parquet file."""
        from resources.files.importer import import_files
        from resources.files.readers.sheets import ReadOptions
        from resources.lake.transactions import Lake

        if isinstance(rows, pd.DataFrame):
            self.file_count += 1
            path = self.directory / f"{kind}-{self.file_count}.parquet"
            rows.to_parquet(path, index=False)
            rows = path
        return import_files(Lake(self.home), kind, [rows], ReadOptions(**options))

    def run(self, *subjects, date_range=ALL_DATES, settings=()):
        from pipeline.runner import run_subjects

        result = run_subjects(self.home, subjects, date_range, settings)
        assert not result.failures, "\n".join(result.failures.values())
        return result

    def materialize(self, *asset_names, partitions=None, settings=()):
        """Run these assets of the `daily` job as the UI's Launchpad would, and return Dagster's result."""
        import dagster as dg

        from pipeline.build import build_definitions
        from pipeline.instance import open_instance
        from resources.lake.io_manager import LakeResource
        from resources.lake.transactions import Lake

        job = build_definitions(LakeResource(str(self.home.path))).resolve_job_def("daily")
        # The UI adds the other assets of the same op.
        keys = [key for name in asset_names for key in _list_op_keys(job, dg.AssetKey(name))]
        keys = list(dict.fromkeys(keys)) or list(job.asset_layer.executable_asset_keys)
        start_key, end_key = partitions or 2 * [str(datetime.now(UTC).date())]
        tags = {"dagster/asset_partition_range_start": start_key, "dagster/asset_partition_range_end": end_key}
        with open_instance(Lake(self.home)) as instance:
            return job.execute_in_process(
                {"resources": {"lake": {"config": {"settings": list(settings)}}}},
                instance=instance,
                asset_selection=keys,
                tags=tags if any(job.asset_layer.get(key).is_partitioned for key in keys) else {},
                raise_on_error=False,
            )

    def undo_crawls(self):
        from resources.lake.transactions import Lake
        from resources.lake.undo import undo_import

        for batch in self.sql("FROM imports WHERE kind = 'crawl'").batch:
            undo_import(Lake(self.home), batch)

    def sql(self, query, *values):
        """Only the views that `query` names are created, as all of them cost more than most queries."""
        names = set(re.findall(r"\w+", query))
        declarations = [declaration for name, declaration in get_declarations().items() if name in names]
        with _get_database(threading.get_ident()).cursor() as db:
            create_views(db, self.home, self.home.read_manifest(), declarations)
            return db.execute(query, values).df()

    def build_command(self, *arguments):
        return [COMMAND, *map(str, arguments), "--home", self.home.path]

    def run_cli(self, *arguments, **options):
        return subprocess.run(self.build_command(*arguments), capture_output=True, text=True, check=False, **options)


@pytest.fixture(scope="session", autouse=True)
def skip_catalog_and_plots():
    """In this process, neither the DuckDB catalog nor Dagster's plots are made, as they cost most of a small test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("resources.lake.transactions.refresh_catalog", lambda *_: None)
        patch.setattr("assets.metadata.render_plots", lambda *_: {})
        yield


@pytest.fixture(scope="session", autouse=True)
def shrink_ensembles():
    """In this process, the paper's ensembles have a tenth of their trees. Tests of the command train them in full."""
    from groundswell.hits import ensemble

    def shrink_members(build_members):
        def build_small_members(settings):
            members = build_members(settings)
            for member in members:
                if "n_estimators" in member.get_params():
                    member.set_params(n_estimators=10)
            return members

        return build_small_members

    with pytest.MonkeyPatch.context() as patch:
        for name in ("build_classifiers", "build_regressors"):
            patch.setattr(ensemble, name, shrink_members(getattr(ensemble, name)))
        yield


@pytest.fixture
def with_catalog(monkeypatch):
    monkeypatch.setattr("resources.lake.transactions.refresh_catalog", refresh_catalog)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    """One home for a whole test file."""
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="session")
def data():
    """The directory of real, third-party test data."""
    if "GROUNDSWELL_TEST_DATA" not in os.environ:
        pytest.skip("GROUNDSWELL_TEST_DATA does not name the directory of real test data")
    return Path(os.environ["GROUNDSWELL_TEST_DATA"]).resolve()


@contextmanager
def start_server(home, env=None):
    """Run `groundswell serve` on a free loopback port, and yield a client that has the generated token, if any."""
    home.path.mkdir(exist_ok=True)
    command = [COMMAND, "serve", "--port", "0", "--home", home.path]
    log = home.path.with_name(f"{home.path.name}-server.log")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as server, log.open("a") as file:
        try:
            url = re.search(r"http://127.0.0.1:\d+", server.stderr.readline())[0]
            headers = {}
            if "GROUNDSWELL_TOKEN" not in (env or {}):
                headers["Authorization"] = f"Bearer {server.stderr.readline().strip().rpartition('token=')[2]}"
            subprocess.Popen(["cat"], stdin=server.stderr, stdout=file)  # Ends with the server.
            with httpx2.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def demo_home(tmp_path_factory, worker_id):
    """One demo for all test processes. Leave it as it is."""
    base = tmp_path_factory.getbasetemp()
    home = Home((base if worker_id == "master" else base.parent) / "demo")
    with FileLock(f"{home.path}.lock"):
        if not (home.path / "report.html").exists():
            subprocess.run([COMMAND, *DEMO, "--home", home.path], check=True)
    return home


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that `make test-quick` leaves out, and order the files by `FIRST_TEST_PATHS`."""
    for item in items:
        if not SLOW_FIXTURES.isdisjoint(item.fixturenames) or item.nodeid.startswith(SLOW_TEST_PATHS):
            item.add_marker("slow")
    paths = (*FIRST_TEST_PATHS, "")
    items.sort(key=lambda item: [item.nodeid.startswith(f"tests/{path}") for path in paths].index(True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("GROUNDSWELL_TEST_NO_SKIPS"):
        report.result, report.longrepr = "failed", f"No test may skip here. {report.longrepr[-1]}"
    return report
