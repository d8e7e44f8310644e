"""Opens a home's Dagster instance: SQLite on one machine, and PostgreSQL on a cluster."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import dagster as dg
import yaml
from filelock import Timeout

from resources import cluster
from resources.lake.locks import get_file_lock
from resources.lake.transactions import Lake

OWNER_LOCK_TAG = ".dagster/groundswell_lock"  # The UI hides tags with this prefix.
_STORAGE_KEY = "event_log_storage"
_STORAGE_CONFIG = f"""{_STORAGE_KEY}:
  module: resources.event_log
  class: PooledEventLogStorage
  config:
    base_dir:
"""
_BASE_DIR_PATTERN = re.compile(r"(?m)(class: PooledEventLogStorage\n\s+config:\n\s+base_dir:).*$")


@contextmanager
def open_instance(lake: Lake) -> Iterator[dg.DagsterInstance]:
    with lake.get_lock("dagster"):  # Two processes must not both create the databases.
        _write_config(lake.home.dagster)
        directory = _write_cluster_config(lake) if lake.settings.cluster.is_on else lake.home.dagster
        instance = dg.DagsterInstance.from_config(str(directory))
    with instance:
        yield instance


@contextmanager
def hold_run_lock(lake: Lake, instance: dg.DagsterInstance) -> Iterator[dict[str, str]]:
    """Yield a run tag that names a lock of this process. A started run whose lock is free was killed, and is failed."""
    for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])):
        if re.fullmatch(r"run-\w+", lock_name := run.tags.get(OWNER_LOCK_TAG, "")):
            with suppress(Timeout), _hold_temporary_lock(lake, lock_name):
                if (current := instance.get_run_by_id(run.run_id)) and not current.is_finished:
                    instance.report_run_failed(current, "The command that started this run was killed.")
    with _hold_temporary_lock(lake, lock_name := f"run-{uuid4().hex}"):
        yield {OWNER_LOCK_TAG: lock_name}


@contextmanager
def _hold_temporary_lock(lake: Lake, name: str) -> Iterator[None]:
    lock = get_file_lock(lake.home, name)
    with lock.acquire(timeout=0):
        try:
            yield
        finally:
            Path(lock.lock_file).unlink(missing_ok=True)


def _write_config(directory: Path) -> None:
    """`dagster.yaml` starts as the project's, and is then the user's to edit. The event log's path follows the home."""
    package = Path(__file__).parent  # A wheel holds the file here, and a checkout one level up.
    template = next(
        path for parent in (package, package.parent) if (path := parent / "dagster.yaml").exists()
    ).read_text()
    directory.mkdir(exist_ok=True)
    config_file = directory / "dagster.yaml"
    stored_text = config_file.read_text(encoding="utf-8") if config_file.exists() else None
    text = template if stored_text is None else stored_text
    if not {_STORAGE_KEY, "storage"} & set(yaml.safe_load(text) or ()):
        text = f"{text.rstrip()}\n{_STORAGE_CONFIG}"
    text = _BASE_DIR_PATTERN.sub(lambda match: f"{match[1]} {json.dumps(str(directory), ensure_ascii=False)}", text)
    if text != stored_text:
        _replace_file(config_file, text)


def _write_cluster_config(lake: Lake) -> Path:
    """Return a directory whose `dagster.yaml` is the home's, with storage in PostgreSQL."""
    config = yaml.safe_load((lake.home.dagster / "dagster.yaml").read_bytes())
    config.pop(_STORAGE_KEY, None)
    config["storage"] = {"postgres": {"postgres_db": cluster.get_postgres_config(lake.settings)}}
    directory = lake.home.dagster / "cluster"
    directory.mkdir(exist_ok=True)
    header = "# Generated from ../dagster.yaml and [cluster]. Edit those.\n"
    _replace_file(directory / "dagster.yaml", header + yaml.safe_dump(config))
    return directory


def _replace_file(path: Path, text: str) -> None:
    temporary_path = path.with_suffix(".next")
    temporary_path.write_text(text, encoding="utf-8")
    temporary_path.replace(path)
