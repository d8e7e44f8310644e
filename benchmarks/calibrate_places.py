"""Both edge tests on simulated datasets: `python -m benchmarks.calibrate_places [DATASET_COUNT] [FIRST_SEED]`."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from groundswell import places
from groundswell.places.demo import SimulatedCharts, SimulationConfig, simulate_charts
from groundswell.places.edges import compute_pair_statistics, select_edges
from groundswell.places.lagged_products import compute_products


def simulate_trends(config: SimulationConfig, seed: int, max_delay_weeks: int) -> SimulatedCharts:
    shared_trend = 1 if max_delay_weeks else config.shared_trend  # Delays apply only to the shared trend.
    return simulate_charts(replace(config, max_delay_weeks=max_delay_weeks, shared_trend=shared_trend), seed=seed)


def simulate_releases(seed: int, max_delay_weeks: int, place_count: int = 8) -> SimulatedCharts:
    """Simulate hits that peak on release and decay. Places differ only in delay, release spike and chart length."""
    rng = np.random.default_rng(seed)
    weeks = pd.date_range("2020-01-06", periods=104, freq="7D")
    release_weeks = rng.integers(-20, 104, 600)
    base_popularity = rng.lognormal(0, 1, 600)
    decay_weeks = rng.uniform(3, 20)
    delays = pd.Series(np.arange(place_count) % (max_delay_weeks + 1)).rename("Place {}".format)
    charts = []
    for place, delay in delays.items():
        age = np.arange(len(weeks))[:, None] - release_weeks - delay
        listen_rate = base_popularity * (0.01 + (age >= 0) * np.exp(-np.abs(age) / decay_weeks))
        counts = rng.poisson(1e4 * listen_rate * (1 + rng.choice([0, 1, 4]) * (age == 0)))
        top = np.argsort(-counts, axis=1)[:, : rng.choice([30, 100, 600])]
        entries = {"artist": top.ravel(), "count": np.take_along_axis(counts, top, 1).ravel()}
        charts.append(pd.DataFrame({"place": place, "week": weeks.repeat(top.shape[1]), **entries}))
    return SimulatedCharts(pd.concat(charts, ignore_index=True), delays, pd.Series(1e4, delays.index))


SCENARIOS: dict[str, Callable[[int, int], SimulatedCharts]] = {
    "A shared trend": partial(simulate_trends, SimulationConfig()),
    "Independent trends": partial(simulate_trends, SimulationConfig(shared_trend=0, local_trend=1)),
    "Sizes 300 to 1": partial(simulate_trends, SimulationConfig(size_ratio=300)),
    "Charts cut at 25 to 200": partial(simulate_trends, SimulationConfig(depth_ratio=8)),
    "Release-day spikes": partial(simulate_trends, SimulationConfig(spike_strength=3)),
    "8% of weeks missing": partial(simulate_trends, SimulationConfig(missing_share=0.08)),
    "Ranks only": partial(simulate_trends, SimulationConfig(has_counts=False)),
    "All at once": partial(
        simulate_trends, SimulationConfig(size_ratio=30, depth_ratio=4, spike_strength=2, missing_share=0.04)
    ),
    "Hits that peak on release": simulate_releases,
}
TEST_SETTINGS = [places.PlacesSettings(test="robust"), places.PlacesSettings(test="paper")]


def count_edges(charts: SimulatedCharts) -> list[tuple[int, int, int]]:
    """Return the numbers of true, detected and correctly detected edges, for each of `TEST_SETTINGS`."""
    matrices = places.from_frame(charts.rows)
    products = compute_products(matrices, 5)
    detected = (select_edges(compute_pair_statistics(products, test), matrices.places, test) for test in TEST_SETTINGS)
    pairs = [set(zip(edges.follower, edges.leader, strict=True)) for edges in detected]
    return [(len(charts.true_lags), len(edges), len(edges & set(charts.true_lags))) for edges in pairs]


def print_row(name: str, null_counts: np.ndarray, lagged_counts: np.ndarray) -> None:
    """Print one Markdown row from dataset x test x (true, detected, correct) edge counts, without and with leaders."""
    cells = [
        f"{np.count_nonzero(null_counts[:, test, 1])} of {len(null_counts)} | "
        f"{correct_count / true_count:.1%} | {correct_count / max(detected_count, 1):.1%}"
        for test, (true_count, detected_count, correct_count) in enumerate(lagged_counts.sum(axis=0))
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main(dataset_count: int = 21, first_seed: int = 700_000) -> None:
    print("| World | Null worlds with an edge | Recall | Precision | Paper: with an edge | Recall | Precision |")
    null_counts, lagged_counts = [], []
    for index, (scenario, simulate_scenario) in enumerate(SCENARIOS.items()):
        seeds = range(first_seed + index * dataset_count, first_seed + (index + 1) * dataset_count)
        null_counts.append(np.array([count_edges(simulate_scenario(seed, 0)) for seed in seeds]))
        lagged_counts.append(
            np.array([count_edges(simulate_scenario(seed, 3)) for seed in seeds[: dataset_count // 3]])
        )
        print_row(scenario, null_counts[-1], lagged_counts[-1])
    print_row("All", np.concatenate(null_counts), np.concatenate(lagged_counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
