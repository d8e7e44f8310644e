"""`social` and `hits` beside a DuckDB range join, and beside a straightforward implementation of the paper."""

import sys
from collections.abc import Iterator

import pandas as pd
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

import groundswell
from benchmarks import skewed
from benchmarks.harness import Result, Timing, get_seed, time_call, time_command, time_process
from benchmarks.listening import build_paper_simulator, clone_home, count_influence_by_range_join, create_simulated_home
from groundswell import social
from groundswell.storage.home import Home

WINDOWS_HOURS = (6, 12, 24)
RANGE_JOIN_LABEL = "DuckDB range join, one window"


def count_influence(db: DuckDBPyConnection) -> list[int]:
    """Each window's total influence, from the lake's Parquet files."""
    listener_ids = db.table("listen_events").select("listener_id").distinct()
    listener_index = social.ListenerIndex.from_rows(
        db.table("listener_names").join(listener_ids, "listener_id", how="semi")
    )
    friends = listener_index.build_adjacency(db.table("friendships"))
    events = social.detect_influence(db.table("listen_events"), listener_index, friends, WINDOWS_HOURS).events
    return [sum(pc.sum(pc.less(chunk["lag_s"], hours * 3600)).as_py() for chunk in events) for hours in WINDOWS_HOURS]


def time_full_build(home: Home, *options: str) -> Timing:
    return time_command("run", "social", "hits", "--home", home.path, *options)


def compare_with_range_join(home: Home) -> Iterator[Result]:
    with groundswell.connect(home.path) as db:
        totals = []
        join_timing = time_call(lambda: totals.append(count_influence_by_range_join(db, WINDOWS_HOURS[-1])), 2)
        timing = time_call(lambda: totals.append(count_influence(db)[-1]), 4)
    if len(set(totals)) != 1:
        raise AssertionError(f"The sweep and the range join disagree: {totals}")
    yield Result("Kernel: influence at three windows, 30 million listens", timing, RANGE_JOIN_LABEL, join_timing, "")
    total_timing = time_full_build(clone_home(home, "built"))
    yield Result(
        "`groundswell run social hits`, 30 million listens", total_timing, RANGE_JOIN_LABEL, join_timing, "0.33x"
    )
    timing = time_full_build(clone_home(home, "built"), "--set", "hits.with_ensemble=false")
    yield Result("The same with `hits.with_ensemble = false`", timing, RANGE_JOIN_LABEL, join_timing, "")
    low_memory_timing = time_full_build(clone_home(home, "built"), "--set", "compute.memory_limit_gb=0.25")
    yield Result(
        "The same with `compute.memory_limit_gb = 0.25`", low_memory_timing, "The default limit", total_timing, ""
    )


def compare_with_reference(home: Home, size: str) -> Iterator[Result]:
    """The peer takes no triad census, and ours takes the fewest that it allows: three, not 101."""
    timing = time_full_build(clone_home(home, "built"), "--set", "social.shuffles=2")
    peer_timing = time_process(sys.executable, "-m", "benchmarks.peers.hit_songs", home.path.parent)
    task = f"`groundswell run social hits`, {size} listens, two shuffles"
    yield Result(task, timing, "pandas, NetworkX and scikit-learn", peer_timing, "4x")


def compare_skewed_with_uniform(home: Home, simulator: social.ListeningSimulator) -> Iterator[Result]:
    def build_with(tables: dict[str, pd.DataFrame]) -> Timing:
        copy = clone_home(home, "built")
        skewed.import_tables(copy, tables)
        return time_full_build(copy)

    workloads = skewed.WorkloadGenerator(simulator)
    uniform_timing = build_with(workloads.generate_uniform())
    for label, generate_tables in (
        ("one giant hit", workloads.generate_dominant_song),
        ("one listener with a million listens", workloads.generate_dominant_listener),
        ("one listener with 100,000 friends", workloads.generate_hub_listener),
    ):
        task = f"6 million listens, with {label}"
        yield Result(task, build_with(generate_tables()), "As many, spread evenly", uniform_timing, "")


def run_benchmarks() -> Iterator[Result]:
    small_simulator = build_paper_simulator(5_000_000, get_seed())
    with create_simulated_home(small_simulator) as home:
        yield from compare_with_reference(home, "5 million")
        yield from compare_skewed_with_uniform(home, small_simulator)
    with create_simulated_home(build_paper_simulator(30_000_000, get_seed())) as home:
        yield from compare_with_range_join(home)
        yield from compare_with_reference(home, "30 million")
