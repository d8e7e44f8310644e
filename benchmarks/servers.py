"""The installed command's two servers, on free loopback ports."""

import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import httpx2
from dagster_graphql import DagsterGraphQLClient

from assets.inputs import INPUT_ASSETS
from pipeline.jobs import DAILY_JOB_NAME
from pipeline.selection import list_required_assets

COMMAND = Path(sys.executable).with_name("groundswell")
TOKEN = secrets.token_urlsafe()


@contextmanager
def start_server(home: Path) -> Iterator[tuple[int, int]]:
    """The explorer's port and process id. Requests need `TOKEN`."""
    with subprocess.Popen(
        [COMMAND, "serve", "--port", "0", "--home", home],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"GROUNDSWELL_TOKEN": TOKEN},
    ) as server:
        try:
            yield int(re.findall(r"127.0.0.1:(\d+)", server.stderr.readline())[0]), server.pid
        finally:
            server.terminate()


@dataclass(frozen=True)
class DagsterUi:
    client: DagsterGraphQLClient
    process_id: int

    def materialize_subject(self, subject: str) -> None:
        """Launch a subject and its inputs as the UI's button does, and wait for the end."""
        tables = [table for asset in list_required_assets([subject]) for table in asset.asset_tables]
        is_partitioned = any(asset.is_partitioned for asset in list_required_assets([subject]))
        tags = {"dagster/partition": str(datetime.now(UTC).date())} if is_partitioned else {}
        names = [table.name for table in (*tables, *(group[0] for group in INPUT_ASSETS))]
        run = self.client.submit_job_execution(DAILY_JOB_NAME, tags=tags, asset_selection=names)
        while (status := self.client.get_run_status(run)) != dg.DagsterRunStatus.SUCCESS:
            if status == dg.DagsterRunStatus.FAILURE:
                raise RuntimeError(f"The UI's run of {subject} failed.")
            time.sleep(0.25)


@contextmanager
def start_dagster_ui(home: Path) -> Iterator[DagsterUi]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [COMMAND, "ui", "--port", str(port), "--home", home]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not _is_responding(port):
                if server.poll() is not None:
                    raise RuntimeError("`groundswell ui` did not start.")
                time.sleep(0.5)
            yield DagsterUi(DagsterGraphQLClient("127.0.0.1", port), server.pid)
        finally:
            server.terminate()


def _is_responding(port: int) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(f"http://127.0.0.1:{port}/server_info", trust_env=False).is_success
    return False
