"""Two workers beside one, each held to a core of its own to simulate a machine. `source .ci/services` first."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy

from benchmarks.harness import Result, Timing, get_seed, time_command
from benchmarks.listening import clone_home, import_simulated_files
from benchmarks.servers import COMMAND
from groundswell.storage.home import Home
from resources.cluster import POSTGRES_PASSWORD, count_workers

# The demo's scale, and what that makes.
DATASETS = {"social": (40, "16 million listens"), "audio": (50, "1,000 tracks"), "popularity": (60, "7,200 artists")}


def time_on_workers(subject: str, home: Home, count: int) -> Timing:
    postgres = sqlalchemy.make_url(os.environ["GROUNDSWELL_TEST_POSTGRESQL"])
    os.environ[POSTGRES_PASSWORD] = postgres.password
    urls = {"redis": os.environ["GROUNDSWELL_TEST_REDIS"], "postgres": postgres._replace(password=None)}
    home.settings_file.unlink()  # Clones share it.
    home.settings_file.write_text("".join(f'cluster.{key} = "{value}"\n' for key, value in urls.items()))
    with ExitStack() as stack:
        workers = []
        for core in sorted(os.sched_getaffinity(0))[:count]:
            command = ["taskset", "--cpu-list", str(core), COMMAND, "worker", "--home", home.path]
            workers.append(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)))
            stack.callback(workers[-1].terminate)
        while count_workers(home, home.load_settings(), count) < count:
            if len(workers) < count or any(worker.poll() is not None for worker in workers):
                raise RuntimeError(f"Could not start {count} workers, each on a core of its own.")
            time.sleep(0.5)
        return Timing(time_command("run", subject, "--home", home.path).seconds)


def run_benchmarks() -> Iterator[Result]:
    for subject, (scale, size) in DATASETS.items():
        with TemporaryDirectory() as directory:
            dataset = import_module(f"groundswell.{subject}.demo").generate_dataset(
                Path(directory), seed=get_seed(), scale=scale
            )
            home = import_simulated_files(Home(Path(directory, "home")), dataset.files)
            one, two = (time_on_workers(subject, clone_home(home, f"for-{count}"), count) for count in (1, 2))
        yield Result(f"`groundswell run {subject}` on two workers, {size}", two, "One worker", one, "1.7x")
