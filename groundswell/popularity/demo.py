"""A simulated roster with ground-truth breakouts, outages, counter resets, glitches and rounded counts."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.popularity.settings import DEFAULT_SETTINGS
from groundswell.simulation import Finding, SyntheticDataset

# Each metric's magnitude relative to the artist's audience size.
METRIC_SCALES = {
    "deezer_fans": 0.2,
    "facebook_fans": 0.8,
    "facebook_mentions": 0.01,
    "lastfm_listeners": 0.3,
    "lastfm_plays": 0.02,
    "soundcloud_followers": 0.1,
    "spotify_followers": 1,
    "spotify_popularity": 1,
    "twitter_followers": 0.5,
    "twitter_listed": 0.004,
    "youtube_subscribers": 0.6,
    "youtube_views": 0.4,
}
FIRST_WORDS = "Amber Brisk Cobalt Dusky Ember Fallow Gilded Hazy Indigo Jade Kindred Lunar Misty Nimble Opal"
SECOND_WORDS = "Anchors Badgers Comets Dials Echoes Ferries Gables Herons Inlets Kites Lanterns Moths Oars"
END_DATE = "2025-06-29"
OUTAGE_DAYS = 12


@dataclass(frozen=True)
class SimulatedRoster:
    """Simulated observations, with the start date of each artist's breakout and of the Spotify outage."""

    observations: np.ndarray  # Day x metric x artist.
    days: pd.DatetimeIndex
    artists: list[str]
    breakouts: dict[str, pd.Timestamp]
    outage_start: pd.Timestamp

    def to_frame(self) -> pd.DataFrame:
        """Return one row of (date, artist, metric, value) per observation."""
        day, metric, artist = cells = np.nonzero(~np.isnan(self.observations))
        labels = {
            "artist": pd.Categorical.from_codes(artist, self.artists),
            "metric": pd.Categorical.from_codes(metric, list(METRIC_SCALES)),
        }
        return pd.DataFrame({"date": self.days[day], **labels, "value": self.observations[cells]})

    def evaluate_alerts(self, alerts: pd.DataFrame) -> tuple[int, int]:
        """Return the number of breakouts detected within 7 days, and of alerts outside any breakout's first 56 days."""
        delay = (alerts.date - pd.to_datetime(alerts.artist.map(self.breakouts))).dt.days
        return alerts.artist[delay.between(0, 7)].nunique(), int((~delay.between(0, 56)).sum())


def simulate_roster(artist_count: int, day_count: int, *, seed: int, breakout_share: float = 0.08) -> SimulatedRoster:
    """Simulate daily metrics driven by each artist's latent attention, an AR(1) process on the log scale.

    `breakout_share` of the artists get a breakout, which multiplies attention by 3 to 10 and then decays.
    """
    rng = np.random.default_rng(seed)
    time = np.arange(day_count)[:, None]
    audience_size = 10 ** rng.uniform(3, 7, artist_count)
    log_attention = np.zeros((day_count, artist_count))
    for day in range(1, day_count):
        log_attention[day] = 0.97 * log_attention[day - 1] + rng.normal(0, 0.03, artist_count)
    breakout_artists = rng.choice(artist_count, round(breakout_share * artist_count), replace=False)
    breakout_starts = rng.integers(min(60, day_count // 2), day_count - 8, len(breakout_artists))
    breakout_profile = np.clip((time - breakout_starts + 1) / 4, 0, 1) * np.exp(
        -np.maximum(time - breakout_starts - 14, 0) / 30
    )
    log_attention[:, breakout_artists] += breakout_profile * np.log(rng.uniform(3, 10, len(breakout_artists)))
    observations = np.stack(
        [_simulate_metric(metric, audience_size, log_attention, rng) for metric in METRIC_SCALES], axis=1
    )
    outage_index = int(0.6 * day_count)
    observations[
        outage_index : outage_index + OUTAGE_DAYS, [metric.startswith("spotify") for metric in METRIC_SCALES]
    ] = np.nan
    observations[day_count // 3 : day_count // 3 + 3] = np.nan
    dates, names = pd.date_range(end=END_DATE, periods=day_count), _generate_artist_names(artist_count)
    breakout_dates = {
        names[artist]: dates[start] for artist, start in zip(breakout_artists, breakout_starts, strict=True)
    }
    return SimulatedRoster(observations, dates, names, breakout_dates, dates[outage_index])


def generate_dataset(directory: Path, *, seed: int, scale: float) -> SyntheticDataset:
    """Write the demo's metrics, roster and events to `directory`. `scale` multiplies the number of artists."""
    roster = simulate_roster(max(round(120 * scale), 20), 140, seed=seed)
    roster.to_frame().to_parquet(directory / "metrics.parquet")
    stages = np.random.default_rng(seed).choice(["new", "developing", "established"], len(roster.artists))
    pd.DataFrame({"artist": roster.artists, "stage": stages}).to_csv(directory / "roster.csv", index=False)
    releases = pd.DataFrame(roster.breakouts.items(), columns=["artist", "date"])
    releases.assign(name="New single", kind="release").to_csv(directory / "events.csv", index=False)

    def compute_findings(db: DuckDBPyConnection) -> list[Finding]:
        detected_count, false_alert_count = roster.evaluate_alerts(db.sql("FROM breakout_alerts").df())
        query = "SELECT date, avg(popularity_index) AS score FROM artist_popularity GROUP BY ALL"
        means = db.sql(query).df().set_index("date").score
        before, during = (means[roster.outage_start + pd.Timedelta(days=days)] for days in (-1, OUTAGE_DAYS - 1))
        return [
            Finding(
                "Who broke out?",
                f"{len(roster.breakouts)} artists",
                f"{detected_count} within a week, {false_alert_count} false",
            ),
            Finding(
                "Does an outage look like a collapse?",
                f"Spotify silent for {OUTAGE_DAYS} days",
                f"mean score {before:.1f} before, {during:.1f} at its end",
            ),
        ]

    file_names = {"metrics": "metrics.parquet", "roster": "roster.csv", "events": "events.csv"}
    return SyntheticDataset([(kind, directory / name) for kind, name in file_names.items()], compute_findings)


def _simulate_metric(
    metric: str, audience_size: np.ndarray, log_attention: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return one metric's day x artist observations, with false zeros, spikes, gaps and missing accounts (NaN)."""
    day_count, artist_count = log_attention.shape
    time = np.arange(day_count)[:, None]
    size = audience_size * METRIC_SCALES[metric] * rng.lognormal(0, 0.8, artist_count)
    attention = np.exp(
        log_attention + 0.1 * np.sin(2 * np.pi * time / 7) + 0.06 * rng.standard_t(5, log_attention.shape)
    )
    if metric == "spotify_popularity":
        values = np.clip(np.round(5 * (np.log(size) + log_attention) - 10), 0, 100)
    elif metric == "facebook_mentions":
        values = rng.poisson(size * attention).astype(float)
    elif DEFAULT_SETTINGS.get_kind(metric) == "counter":
        values = np.round(500 * size) + np.cumsum(rng.poisson(size * attention), axis=0)
        reset_days = rng.integers(0, 50 * day_count, artist_count)
        values -= (time >= reset_days) * np.round(400 * size)
    else:
        values = np.round(size) + np.cumsum(rng.poisson(0.0007 * size * attention), axis=0)
    if metric == "youtube_subscribers":
        unit = 10 ** np.maximum(np.floor(np.log10(values + 1)) - 2, 0)
        values = values // unit * unit
    fault_draws = rng.random(log_attention.shape)
    values = np.select(
        [fault_draws < 0.0005, fault_draws < 0.001, fault_draws < 0.02], [0, 10 * values, np.nan], values
    )
    return np.where(rng.random(artist_count) < 0.12, np.nan, values)


def _generate_artist_names(count: int) -> list[str]:
    pairs = [f"{first} {second}" for first, second in product(FIRST_WORDS.split(), SECOND_WORDS.split())]
    return [f"{pairs[7 * i % len(pairs)]} {i // len(pairs) or ''}".strip() for i in range(count)]
