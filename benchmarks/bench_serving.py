"""Request-time recommendations for a simulated site: scoring beside `implicit`, and HTTP beside an empty route."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import groundswell
from benchmarks.bench_web import run_client
from benchmarks.harness import Result, Timing, time_command
from benchmarks.servers import start_server
from groundswell.recommend import Recommender

MEMBERS, SONGS, PLAYS, SONGS_PER_ARTIST, COMMUNITIES = 100_000, 50_000, 3_000_000, 10, 200
REQUESTS, REQUESTS_PER_ROUND = 2000, 100


def generate_plays() -> pd.DataFrame:
    """Skewed activity and popularity, mostly in one community per member."""
    rng = np.random.default_rng(0)
    activity = rng.lognormal(0, 0.8, MEMBERS)
    members = np.r_[np.arange(MEMBERS), rng.choice(MEMBERS, PLAYS - MEMBERS, p=activity / activity.sum())]
    communities = np.where(rng.random(PLAYS) < 0.7, members % COMMUNITIES, rng.integers(COMMUNITIES, size=PLAYS))
    songs = communities + COMMUNITIES * (SONGS // COMMUNITIES * rng.random(PLAYS) ** 2.5).astype(int)
    return pd.DataFrame({"member": members, "song": songs}).drop_duplicates()


def format_song(song: int) -> str:
    return f"a{song // SONGS_PER_ARTIST} - t{song}"


def generate_requests() -> list[list[int]]:
    """Each has a member, three liked songs, five excluded songs, and a song whose artist is excluded."""
    rng = np.random.default_rng(1)
    return np.c_[rng.integers(MEMBERS, size=REQUESTS), rng.integers(SONGS, size=(REQUESTS, 9))].tolist()


def time_median(call: Callable[[list[int]], object]) -> Timing:
    seconds = []
    for request in generate_requests():
        start = time.process_time()
        call(request)
        seconds.append(time.process_time() - start)
    return Timing(float(np.median(seconds)))


def measure_scoring(home: Path, plays: pd.DataFrame) -> Result:
    from implicit.als import AlternatingLeastSquares

    model = Recommender.from_home(groundswell.connect(home))
    matrix = csr_matrix((np.ones(len(plays), np.float32), (plays.member, plays.song)), shape=(MEMBERS, SONGS))

    def recommend_with_ours(request: list[int]) -> object:
        songs, artists = list(map(format_song, request[1:9])), [f"a{request[9] // SONGS_PER_ARTIST}"]
        return model.recommend(str(request[0]), liked_songs=songs[:3], exclude_songs=songs[3:], exclude_artists=artists)

    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(iterations=1, random_state=0)  # Scoring time does not depend on convergence.
        peer.fit(matrix, show_progress=False)
        peer_timing = time_median(
            lambda request: peer.recommend(
                request[0], matrix[request[0]], filter_items=request[4:], recalculate_user=True
            )
        )
    return Result("Score one profile, median CPU time", time_median(recommend_with_ours), "implicit", peer_timing, "2x")


def measure_http(home: Path) -> Iterator[Result]:
    urls = [
        f"/api/recommend/songs?member={member}&exclude_artist=a{songs[8] // SONGS_PER_ARTIST}&"
        + "&".join(f"{'liked' if i < 3 else 'exclude'}_song={format_song(song)}" for i, song in enumerate(songs[:8]))
        for member, *songs in generate_requests()
    ]
    urls = [url.replace(" ", "+") for url in urls]

    def measure_latency(task: str, is_done: Callable[[int], bool]) -> Iterator[Result]:
        ours: list[float] = []
        empty: list[float] = []
        while not is_done(len(ours)):
            start = len(ours) % REQUESTS
            ours += asyncio.run(run_client(port, urls[start : start + REQUESTS_PER_ROUND]))
            empty += asyncio.run(run_client(port, ["/api/health"] * REQUESTS_PER_ROUND))
        for percentile, target in ((50, "0.1 or more"), (99, "0.033 or more")):
            timing, baseline = (Timing(np.percentile(samples, percentile)) for samples in (ours, empty))
            yield Result(
                f"A request with likes and filters{task}, percentile {percentile}",
                timing,
                "An empty route",
                baseline,
                target,
            )

    with start_server(home) as (port, _):
        asyncio.run(run_client(port, urls[:10]))
        yield from measure_latency("", lambda count: count >= REQUESTS)
        command = (
            Path(sys.executable).with_name("groundswell"),
            "run",
            "recommend",
            "--set=recommend.seed=1",
            "--home",
            home,
        )
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
            yield from measure_latency(" during a run", lambda _: run.poll() is not None)


def run_benchmarks() -> Iterator[Result]:
    with TemporaryDirectory() as directory:
        home, plays = Path(directory, "home"), generate_plays()
        feedback = plays.assign(member=plays.member.astype(str), song=plays.song.map(format_song), kind="play")
        feedback.to_parquet(file := Path(directory, "feedback.parquet"))
        time_command("import", "feedback", file, "--home", home)
        time_command("run", "recommend", "--home", home)
        yield measure_scoring(home, plays)
        yield from measure_http(home)
