"""A year's popularity at the paper's size, from a Parquet file to stored scores, beside pymcdm."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import Result, get_seed, time_call, time_command, time_process
from groundswell import popularity
from groundswell.popularity.demo import simulate_roster

ARTIST_COUNT, DAY_COUNT = 2349, 365


def run_benchmarks() -> Iterator[Result]:
    roster = simulate_roster(ARTIST_COUNT, DAY_COUNT, seed=get_seed())
    size, peer_name = f"{ARTIST_COUNT:,} artists x 12 metrics x {DAY_COUNT} days", "pymcdm, two scores, all cores"
    with TemporaryDirectory() as directory:
        file, home = Path(directory, "metrics.parquet"), Path(directory, "home")
        roster.to_frame().to_parquet(file)
        time_command("import", "metrics", file, "--home", home)
        timing = time_command("run", "popularity", "--home", home)
        peer = time_process(sys.executable, "-m", "benchmarks.peers.mcda", file, Path(directory, "scores.parquet"))
    yield Result(f"`groundswell run popularity`, with forecasts, {size}", timing, peer_name, peer, "16x")
    amounts = np.nan_to_num(roster.observations)
    kernel_timing = time_call(lambda: popularity.compute_scores(amounts), 3)
    yield Result("Its kernel alone: five scores from an array in memory", kernel_timing, peer_name, peer, "")
