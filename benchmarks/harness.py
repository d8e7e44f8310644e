"""Timing, peak memory and the shape of a result."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SEED_VARIABLE = "GROUNDSWELL_BENCH_SEED"


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float | None = None  # Known for work that ran in a process of its own.


@dataclass(frozen=True)
class Result:
    task: str
    ours: Timing
    peer_name: str
    peer: Timing
    target: str


def get_seed() -> int:
    return int(os.environ.get(SEED_VARIABLE, 0))


def add_timings(timings: Sequence[Timing]) -> Timing:
    """The timing of consecutive commands."""
    return Timing(sum(timing.seconds for timing in timings), max(timing.peak_gb or 0 for timing in timings))


def time_in_server(work: Callable[[], object], process_id: int) -> Timing:
    """Time `work`, while sampling the memory of the largest among a server's process and its descendants."""
    server, peak_bytes = psutil.Process(process_id), 0
    with ThreadPoolExecutor(1) as pool:
        timing = pool.submit(time_call, work)
        while True:
            for process in (server, *server.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    peak_bytes = max(peak_bytes, process.memory_info().rss)
            if wait([timing], timeout=0.2).done:
                return Timing(timing.result().seconds, peak_bytes / 1e9)


def time_call(work: Callable[[], object], repeats: int = 1) -> Timing:
    """The best of some runs, in this process."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return Timing(min(seconds))


# A process starts with its parent's peak memory on record, so a small one stands between it and the benchmark.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def time_process(*command: object) -> Timing:
    seconds, peak = subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]).split()
    return Timing(float(seconds), int(peak) / (1e9 if sys.platform == "darwin" else 1e6))


def time_command(*arguments: object) -> Timing:
    """The installed `groundswell` command, start-up included."""
    return time_process(Path(sys.executable).with_name("groundswell"), *arguments)
