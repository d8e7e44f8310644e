"""Simulated weekly charts, with or without leading places."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.simulation import Finding, SyntheticDataset

PLACE_NAMES = [
    start + end for end, start in product(("ford", "mouth", "wick"), ("Ash", "Bran", "Cul", "Dun", "Elm", "Fen"))
]
ARTIST_NAMES = [
    f"{first} {second}"
    for second in ("Atlas", "Bureau", "Canal", "Depot", "Estate", "Foundry", "Garage", "Harbour", "Junction", "Kiosk")
    for first in ("Autumn", "Borrowed", "Chalk", "Distant", "Eastern", "Folded", "Glass", "Hollow", "Iron", "Late")
]


@dataclass(frozen=True)
class SimulationConfig:
    """The parameters of `simulate_charts`. `places`, `weeks` and `artists` are counts; trends are amplitudes."""

    places: int = 12
    weeks: int = 104
    artists: int = 500
    chart_length: int = 200
    max_delay_weeks: int = 0  # Each place lags the shared trend by 0 to this many weeks.
    shared_trend: float = 1
    local_trend: float = 0.3
    size_ratio: float = 3  # Of the largest place to the smallest.
    depth_ratio: float = 1  # Of the longest chart to the shortest.
    spike_strength: float = 0  # Release-week spikes: simultaneous in all places, with different amplitudes.
    missing_share: float = 0
    has_counts: bool = True


@dataclass(frozen=True)
class SimulatedCharts:
    """Simulated chart rows, with each place's true delay in weeks and expected weekly listens."""

    rows: pd.DataFrame
    delays: pd.Series
    sizes: pd.Series

    @property
    def true_lags(self) -> dict[tuple[str, str], int]:
        """The ground truth: the lag in weeks for each (follower, leader) pair."""
        pairs = product(self.delays.items(), repeat=2)
        return {
            (follower, leader): follower_delay - leader_delay
            for (follower, follower_delay), (leader, leader_delay) in pairs
            if follower_delay > leader_delay
        }


def simulate_charts(config: SimulationConfig, *, seed: int) -> SimulatedCharts:
    """Simulate charts as Poisson samples of each place's listen rates, truncated to the top artists.

    Places alternate between two taste clusters. Half of `missing_share` is outages and half is missing charts.
    """
    rng = np.random.default_rng(seed)
    shape = config.weeks + config.max_delay_weeks, config.artists
    places, artists = _generate_names(PLACE_NAMES, config.places), _generate_names(ARTIST_NAMES, config.artists)
    base_popularity, shared_trend = rng.normal(0, 1, config.artists), config.shared_trend * _simulate_trend(shape, rng)
    spikes = config.spike_strength * _apply_ar1_filter(rng.exponential(1, shape) * (rng.random(shape) < 0.01), 0.3)
    cluster_tastes = rng.normal(0, 0.6, (2, config.artists))
    delays = rng.permutation(np.arange(config.places) % (config.max_delay_weeks + 1))
    sizes = 300 * config.artists / config.size_ratio ** rng.random(config.places)
    weeks = pd.date_range(end="2025-06-23", periods=config.weeks, freq="7D")
    is_outage = rng.random(config.weeks) < config.missing_share / 2
    charts = []
    for place, (delay, size) in enumerate(zip(delays, sizes, strict=True)):
        local = (
            config.local_trend * _simulate_trend(shape, rng)
            + cluster_tastes[place % 2]
            + rng.normal(0, 0.4, config.artists)
        )
        listen_rate = np.exp(
            base_popularity + local[: config.weeks] + shared_trend[config.max_delay_weeks - delay :][: config.weeks]
        )
        listen_rate *= 1 + rng.uniform(0.3, 1.5) * spikes[: config.weeks]
        counts = rng.poisson(
            np.where(is_outage, 0.02, 1)[:, None] * size * listen_rate / listen_rate.sum(1, keepdims=True)
        )
        length = round(config.chart_length / config.depth_ratio ** rng.random())
        top = np.argsort(-counts, axis=1, kind="stable")[:, :length]
        counts = np.take_along_axis(counts, top, 1) * (rng.random((config.weeks, 1)) >= config.missing_share / 2)
        week, position = cells = np.nonzero(counts)
        entries = {"week": weeks[week], "artist": top[cells], "rank": position + 1, "count": counts[cells]}
        charts.append(pd.DataFrame({"place": place, **entries}))
    rows = pd.concat(charts, ignore_index=True).drop(columns=[] if config.has_counts else "count")
    rows["place"] = pd.Categorical.from_codes(rows.place, places)
    rows["artist"] = pd.Categorical.from_codes(rows.artist, artists)
    return SimulatedCharts(rows, pd.Series(delays, places), pd.Series(sizes, places))


def generate_dataset(directory: Path, *, seed: int, scale: float) -> SyntheticDataset:
    """Write the demo's charts and places files to `directory`. `scale` multiplies the number of places."""
    config = SimulationConfig(
        max(round(10 * scale), 4), artists=300, chart_length=100, max_delay_weeks=3, missing_share=0.02
    )
    charts = simulate_charts(config, seed=seed)
    charts.rows.to_parquet(directory / "charts.parquet")
    regions = np.resize(["Coast", "Uplands"], config.places)
    place_attributes = {"place": charts.sizes.index, "region": regions, "population": (20 * charts.sizes).astype(int)}
    pd.DataFrame(place_attributes).to_csv(directory / "places.csv", index=False)

    def compute_findings(db: DuckDBPyConnection) -> list[Finding]:
        edges = db.sql(
            "SELECT follower, leader FROM leadership_edges WHERE region = 'all' AND genre = 'all'"
        ).fetchall()
        detected = {edge for edge in edges if edge[0] in charts.delays}
        correct_count = len(detected & set(charts.true_lags))
        gains = db.sql(
            "SELECT place, gain FROM leader_forecast_gains WHERE horizon_weeks = 1 AND baseline = 'global_trend'"
        ).df()
        gains = gains.gain[gains.place.isin(charts.delays.index[charts.delays > 0])]
        return [
            Finding(
                "Who follows whom?",
                f"{len(charts.true_lags)} pairs",
                f"{correct_count} of them, {len(detected) - correct_count} false",
            ),
            Finding("Do leaders predict next week?", "yes", f"{gains.mean():.0%} less error in the followers"),
        ]

    return SyntheticDataset(
        [("charts", directory / "charts.parquet"), ("places", directory / "places.csv")], compute_findings
    )


def _simulate_trend(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return week x artist log popularity: releases that rise fast and decay slowly, plus a slow drift."""
    padded_shape = shape[0] + 40, shape[1]  # The first 40 weeks are burn-in.
    releases = _apply_ar1_filter(rng.exponential(0.5, padded_shape) * (rng.random(padded_shape) < 0.015), 0.5)
    return (
        _apply_ar1_filter(np.minimum(releases, 1), 0.9) + _apply_ar1_filter(rng.normal(0, 0.06, padded_shape), 0.97)
    )[40:]


def _apply_ar1_filter(shocks: np.ndarray, coefficient: float) -> np.ndarray:
    """Filter week x artist `shocks` in place with a first-order autoregression."""
    for week in range(1, len(shocks)):
        shocks[week] += coefficient * shocks[week - 1]
    return shocks


def _generate_names(names: list[str], count: int) -> list[str]:
    return [f"{names[i % len(names)]} {i // len(names) or ''}".strip() for i in range(count)]
