"""Each subject through each interface, on ten renamed copies of a real data set, beside the data set itself."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import pandas as pd

from benchmarks.harness import Result, Timing, add_timings, time_call, time_command, time_in_server, time_process
from benchmarks.listening import clone_home
from benchmarks.servers import TOKEN, start_dagster_ui, start_server
from groundswell.storage.home import Home
from groundswell.subjects import SUBJECTS
from pipeline.web.sections import SECTIONS

COPY_COUNT = 10
RENAMED_COLUMNS = ("artist", "track_id", "place", "listener", "friend", "member", "song", "source", "target")


@dataclass(frozen=True)
class Dataset:
    files: dict[str, str]  # Paths under GROUNDSWELL_TEST_DATA, by import kind.
    settings: tuple[str, ...] = ()


DATASETS = {
    "popularity": Dataset({"metrics": "metrics/wikipedia_daily.csv.gz"}),
    "trends": Dataset({"charts": "charts/cities.csv.gz"}),
    "places": Dataset({"charts": "charts/cities.csv.gz"}),
    "hits": Dataset(
        {kind: f"lastfm-2k/{kind}.csv.gz" for kind in ("listens", "friends", "tags")},
        (
            "social.windows_hours = [768, 1536, 2304]",
            *("hits.first_listens = 10", "hits.top_share = 0.2", "hits.horizon_days = 365"),
        ),
    ),
    "community": Dataset({"connections": "lastfm-asia/friends.csv.gz"}),
    "recommend": Dataset({"feedback": "lastfm-2k/feedback.csv.gz"}),
}


def write_copies(kind: str, source: Path, target: Path, copy_count: int) -> Path:
    """Write the rows of `source` `copy_count` times. Each further copy has artists, places and people of its own."""
    rows = pd.read_csv(source, dtype=str)
    if kind == "connections":
        rows = rows.set_axis(["source", "target"], axis=1).assign(kind="friend")
    names = rows.columns.intersection(RENAMED_COLUMNS)
    copies = (rows.assign(**{name: f"c{index}" + rows[name] for name in names}) for index in range(1, copy_count))
    pd.concat([rows, *copies]).to_csv(target, index=False)
    return target


def time_interfaces(subject: str, copy_count: int) -> Iterator[tuple[str, Timing]]:
    dataset, data_directory = DATASETS[subject], Path(os.environ["GROUNDSWELL_TEST_DATA"])
    with TemporaryDirectory() as directory:
        home = Home(Path(directory, "home"))
        files = {
            kind: write_copies(kind, data_directory / path, Path(directory, f"{kind}.csv"), copy_count)
            for kind, path in dataset.files.items()
        }
        yield "`import`", add_timings([time_command("import", *file, "--home", home.path) for file in files.items()])
        home.settings_file.write_text("\n".join(dataset.settings))
        ui_home = clone_home(home, "ui")
        yield "`run`", time_command("run", subject, "--home", home.path)
        yield "library", time_process(sys.executable, "-m", "benchmarks.library_calls", subject, home.path)
        with start_dagster_ui(ui_home.path) as ui:
            yield "Dagster run", time_in_server(lambda: ui.materialize_subject(subject), ui.process_id)
        if len({one.read_manifest().count_rows(SUBJECTS[subject].headline) for one in (home, ui_home)}) > 1:
            raise AssertionError(f"The UI and the command gave different results for {subject}.")
        yield "slowest page", time_slowest_page(subject, home)
        commands = (("check",), ("backup", Path(directory, "backup")), ("publish", Path(directory, "published")))
        timings = [time_command(*command, "--home", home.path) for command in commands]
        yield "`check`, `backup` and `publish`", add_timings(timings)


def time_slowest_page(subject: str, home: Home) -> Timing:
    """Among the first visits to the subject's pages in the explorer, on a server that has just started."""
    section = next(section for section in SECTIONS if section.name == subject)
    with (
        start_server(home.path) as (port, process_id),
        httpx2.Client(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=600, trust_env=False) as client,
    ):

        def time_request(path: str) -> float:
            return time_call(lambda: client.get(f"http://127.0.0.1:{port}{path}").raise_for_status()).seconds

        time_request("/api/health")
        seconds: list[float] = []
        paths = map(section.get_page_path, section.pages)
        timing = time_in_server(lambda: seconds.extend(map(time_request, paths)), process_id)
    return Timing(max(seconds), timing.peak_gb)


def run_benchmarks() -> Iterator[Result]:
    for subject, dataset in DATASETS.items():
        real_timings, name = dict(time_interfaces(subject, 1)), next(iter(dataset.files.values()))
        for interface, timing in time_interfaces(subject, COPY_COUNT):
            yield Result(f"{subject}, {interface}, {COPY_COUNT} copies", timing, name, real_timings[interface], "0.1x")
