"""Runs `dagster dev` for a home, and reloads its definitions when the home's first day or settings change."""

import os
import signal
import sys
from contextlib import suppress

import httpx2
import psutil

from groundswell.errors import UserError
from groundswell.storage.home import Home
from groundswell.storage.partitions import find_partitions_start
from pipeline.health import get_heartbeat_path

POLL_INTERVAL_S = 1
SHUTDOWN_TIMEOUT_S = 20
_RELOAD_MUTATION = "mutation { reloadWorkspace { __typename } }"


def serve_dagster(home: Home, dagster_home: str, port: int) -> int:
    """Block until Dagster exits or a signal arrives, then end every process that it started. Return an exit status."""
    workspace_file = home.dagster / "workspace.yaml"
    workspace_file.write_text(
        "load_from:\n  - python_module: {module_name: pipeline.definitions, location_name: groundswell}\n"
    )
    command = [
        sys.executable,
        "-m",
        "dagster",
        "dev",
        "-w",
        str(workspace_file),
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    environment = os.environ | {"DAGSTER_HOME": dagster_home, "GROUNDSWELL_HOME": str(home.path)}
    environment.setdefault("PYTHONWARNINGS", "ignore:Function `dev_command` is superseded")  # `dg dev` needs a project.
    # Set before the child starts, as a shell starts a background job with SIGINT ignored, and children inherit that.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    loaded_state = _read_definition_state(home)
    # In the user's own directory, a pipeline.py would shadow this package.
    process = psutil.Popen(command, cwd=dagster_home, env=environment)
    descendants: set[psutil.Process] = set()
    try:
        while process.poll() is None:
            with suppress(psutil.TimeoutExpired):
                return process.wait(POLL_INTERVAL_S)
            descendants = {child for child in descendants if child.is_running()} | _list_descendants(process)
            state = _read_definition_state(home)
            if state and state != loaded_state and _reload_definitions(port):
                loaded_state = state
    except KeyboardInterrupt:
        pass
    finally:
        _stop_processes(process, descendants | _list_descendants(process))
        with suppress(FileNotFoundError):  # So that `status` shows the daemon as stopped at once.
            os.utime(get_heartbeat_path(home), (0, 0))
    return 0


def _read_definition_state(home: Home) -> object | None:
    """What `build_definitions` depends on. None while the settings or the manifest cannot be read."""
    with suppress(UserError):
        settings = home.load_settings()
        return settings, find_partitions_start(home, settings.crawl.history_days)
    return None


def _reload_definitions(port: int) -> bool:
    with suppress(httpx2.TransportError):
        url = f"http://127.0.0.1:{port}/graphql"
        return httpx2.post(url, json={"query": _RELOAD_MUTATION}, timeout=120, trust_env=False).is_success
    return False


def _list_descendants(process: psutil.Process) -> set[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return set(process.children(recursive=True))
    return set()


def _stop_processes(process: psutil.Process, descendants: set[psutil.Process]) -> None:
    """Dagster's code server would wait for its runs, so each process gets an interrupt, which cancels a run."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    processes = [process, *descendants]
    for target in processes:
        with suppress(psutil.NoSuchProcess):
            target.send_signal(signal.SIGINT)
    for target in psutil.wait_procs(processes, timeout=SHUTDOWN_TIMEOUT_S)[1]:
        with suppress(psutil.NoSuchProcess):
            target.kill()
