"""API latency with 16 concurrent clients on a simulated home, and page times on real charts, relative to no data."""

import asyncio
import os
import random
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urlencode

import httpx2
import numpy as np
import pandas as pd
import psutil

import groundswell
from benchmarks.harness import Result, Timing, get_seed, time_command
from benchmarks.servers import TOKEN, start_server
from groundswell.popularity.demo import simulate_roster

ARTISTS, DAYS, MEMBERS, SONGS, PLAYS = 2349, 365, 100_000, 10_000, 1_000_000
CLIENTS, ROUNDS, REQUESTS = 16, 3, 4000  # Requests for each route and round.
PAGE_VISITS = 7


def build_home(home: Path) -> None:
    rng = np.random.default_rng(0)
    members, songs = rng.integers(MEMBERS, size=PLAYS), (SONGS * rng.random(PLAYS) ** 2).astype(int)
    plays = pd.DataFrame({"member": members, "song": songs}).astype(str).radd(["member ", "song "])
    with TemporaryDirectory() as directory:
        for kind, rows in (
            ("metrics", simulate_roster(ARTISTS, DAYS, seed=get_seed()).to_frame()),
            ("feedback", plays.assign(kind="play")),
        ):
            rows.to_parquet(file := Path(directory, f"{kind}.parquet"))
            time_command("import", kind, file, "--home", home)
    time_command("run", "popularity", "recommend", "--home", home)


async def run_client(port: int, urls: list[str]) -> list[float]:
    """Request `urls` until the shared list is empty, and return the latencies in seconds.

    Uses raw sockets, because an HTTP client library costs more than the server, which would bias the ratio towards 1.
    """
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    latencies_s = []
    while urls:
        start = time.perf_counter()
        writer.write(f"GET {urls.pop()} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        latencies_s.append(time.perf_counter() - start)
        if not head.startswith(b"HTTP/1.1 200") or body.startswith(b'{"items":[]'):
            raise RuntimeError(f"A request failed: {head + body!r}")
    writer.close()
    return latencies_s


async def run_load_test(port: int, urls: list[str]) -> list[float]:
    pending_urls = random.choices(urls, k=REQUESTS)
    return [
        latency
        for latencies in await asyncio.gather(*(run_client(port, pending_urls) for _ in range(CLIENTS)))
        for latency in latencies
    ]


def measure_latency(home: Path) -> Iterator[Result]:
    with groundswell.connect(home) as db:
        members = [quote(name) for (name,) in db.sql("SELECT DISTINCT member FROM recommendations").fetchall()]
        artists = [quote(name) for (name,) in db.sql("SELECT DISTINCT artist FROM artist_popularity").fetchall()]
    routes = {
        "empty": ["/api/health"],
        f"a top ten, of {len(members):,} members": [f"/api/recommend/songs?member={name}" for name in members],
        **{
            f"{days} days of a timeline, of {len(artists):,} artists": [
                f"/api/popularity/timeline?artist={name}&limit={days}" for name in artists
            ]
            for days in (100, DAYS)
        },
    }
    random.seed(0)
    latencies_s: dict[str, list[float]] = {task: [] for task in routes}
    with start_server(home) as (port, process_id):
        for urls in routes.values():  # Warm-up: the first requests make the server build its caches.
            asyncio.run(run_load_test(port, urls))
        for _ in range(ROUNDS):
            for task, urls in routes.items():
                latencies_s[task] += asyncio.run(run_load_test(port, urls))
        memory_gb = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process_id)])) / 1e6
    baseline = Timing(np.percentile(latencies_s.pop("empty"), 95))
    for task, samples in latencies_s.items():
        timing = Timing(np.percentile(samples, 95), memory_gb)
        yield Result(
            f"95th percentile with {CLIENTS} clients: {task}", timing, "An empty route", baseline, "0.2 or more"
        )


def iter_page_urls(home: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each kind of page with URLs that all differ, for the most charted entities, so that no cache has them."""
    with groundswell.connect(home) as db:

        def list_largest(columns: str) -> list[tuple[str, ...]]:
            return db.sql(f"""SELECT {columns} FROM charts WHERE artist <> '' AND track <> ''
                GROUP BY ALL ORDER BY count(*) DESC, {columns} LIMIT {PAGE_VISITS}""").fetchall()

        artists, songs, places = map(list_largest, ("artist", "artist, track", "place"))
        weeks = db.sql(
            f"SELECT DISTINCT first_day FROM charts ORDER BY ALL DESC LIMIT {PAGE_VISITS} OFFSET 9"
        ).fetchall()
    yield "the briefing", [f"/?{urlencode({'place': place})}" for (place,) in places]
    yield "the briefing of an earlier date", [f"/?date={week}" for (week,) in weeks]
    yield "an artist", [f"/artist?{urlencode({'name': artist})}" for (artist,) in artists]
    yield "a song", [f"/song?{urlencode({'artist': artist, 'track': track})}" for artist, track in songs]
    yield "a place", [f"/place?{urlencode({'name': place})}" for (place,) in places]
    yield "a search with a typo", [f"/search?{urlencode({'q': f'{track}x'})}" for _, track in songs]


def time_requests(port: int, process_id: int, urls: list[str]) -> Timing:
    """Return the median of the server's CPU seconds per request, which other load on the machine does not inflate."""
    server, seconds = psutil.Process(process_id), []
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False) as client:
        for url in urls:
            start_s = sum(server.cpu_times()[:2])
            client.get(url).raise_for_status()
            seconds.append(sum(server.cpu_times()[:2]) - start_s)
    return Timing(float(np.median(seconds)))


def measure_pages(home: Path) -> Iterator[Result]:
    with TemporaryDirectory() as empty_home, start_server(Path(empty_home)) as server:
        baseline = time_requests(*server, ["/"] * 3 * PAGE_VISITS)
    with start_server(home) as server:
        for task, urls in iter_page_urls(home):
            timing = time_requests(*server, urls)
            yield Result(f"Page of {task}, CPU", timing, "An empty home's front page", baseline, "0.05 or more")


def run_benchmarks() -> Iterator[Result]:
    with TemporaryDirectory() as directory:
        build_home(Path(directory))
        yield from measure_latency(Path(directory))
    if data_directory := os.environ.get("GROUNDSWELL_TEST_DATA"):
        with TemporaryDirectory() as directory:
            time_command("import", "charts", Path(data_directory, "charts/world.parquet"), "--home", directory)
            time_command("run", "trends", "places", "--home", directory)
            yield from measure_pages(Path(directory))
