"""A home with two real workers, on the Redis and PostgreSQL that `.ci/services` starts."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from uuid import uuid4

import pytest
import sqlalchemy as sql

from resources.cluster import POSTGRES_PASSWORD, count_workers
from tests.conftest import Project, wait_until
from tests.fake_services import KEYS, FakeServices

TIMEOUT_S = 240


class Process:
    """A command with its log, in a process group of its own, so that nothing that it starts outlives it."""

    def __init__(self, project, *arguments):
        self.log_file = project.directory / f"{arguments[0]}-{uuid4().hex[:6]}.log"
        with self.log_file.open("w") as log:
            self.child = subprocess.Popen(
                project.build_command(*arguments), stdout=log, stderr=log, start_new_session=True
            )

    @property
    def log(self):
        return self.log_file.read_text()

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, number)

    def kill_group(self):
        self.send_signal(signal.SIGKILL)
        self.child.wait()

    def assert_success(self):
        assert self.child.wait(TIMEOUT_S) == 0, self.log


class Cluster(Project):
    def __init__(self, directory, services):
        super().__init__(directory)
        self.services, self.processes, self.workers = services, [], []

    def start_command(self, *arguments):
        self.processes.append(Process(self, *arguments))
        return self.processes[-1]

    def start_workers(self, count):
        """Start workers until `count` are alive."""
        self.workers = [worker for worker in self.workers if worker.child.poll() is None]
        self.workers += [self.start_command("worker") for _ in range(count - len(self.workers))]
        wait_until(lambda: count_workers(self.home, self.home.load_settings(), count) == count)


@contextmanager
def create_database(server_url):
    url, name = sql.make_url(server_url), f"cluster_{uuid4().hex}"
    engine = sql.create_engine(url.set(drivername="postgresql+psycopg2"), isolation_level="AUTOCOMMIT")
    with engine.connect() as server:
        server.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield url.set(database=name)
        finally:
            server.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    redis, postgres = map(os.environ.get, ("GROUNDSWELL_TEST_REDIS", "GROUNDSWELL_TEST_POSTGRESQL"))
    if not (redis and postgres):
        pytest.skip("GROUNDSWELL_TEST_REDIS and GROUNDSWELL_TEST_POSTGRESQL name no servers; `source .ci/services`")
    with create_database(postgres) as url, FakeServices() as services, pytest.MonkeyPatch.context() as patch:
        for name, secret in (KEYS | {POSTGRES_PASSWORD: url.password}).items():
            patch.setenv(name, secret)
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), services)
        cluster.home.path.mkdir()
        cluster_settings = f'cluster.redis = "{redis}"\ncluster.postgres = "{url._replace(password=None)}"\n'
        cluster_settings += "cluster.redelivery_timeout_s = 5\n"
        cluster.home.settings_file.write_text(cluster_settings + services.build_settings_toml())
        try:
            yield cluster
        finally:
            for process in cluster.processes:
                process.kill_group()


@pytest.fixture
def cluster(module_cluster):
    module_cluster.start_workers(2)
    return module_cluster
