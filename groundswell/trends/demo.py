"""Simulated song charts in which songs spread along known routes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.simulation import Finding, SyntheticDataset

SERVICE = "radio"
REGIONS = ("North", "South", "East", "West")
TOWNS = ("Haven", "Market", "Bridge", "Cross", "Point", "Valley")
ARTIST_WORDS = ("Amber", "Brass", "Cedar", "Dusk", "Ember", "Fable", "Gale", "Haze", "Ivory", "Jade")
ARTIST_NOUNS = ("Arcade", "Ballet", "Comet", "Dynamo", "Echoes", "Ferry", "Gallery", "Hotel", "Island", "Jubilee")
TITLE_WORDS = ("After", "Before", "Beyond", "Into", "Over", "Under", "Until", "Without")
TITLE_NOUNS = ("Dawn", "June", "Midnight", "Rain", "Silence", "Snow", "Summer", "Sunday", "Water", "You")
BURN_IN_WEEKS = 15
WEEKS_PER_STEP = 2


@dataclass(frozen=True)
class SimulatedSpread:
    rows: pd.DataFrame
    routes: set[tuple[str, str]]  # The pairs of neighbouring places, both ways.


def simulate_spread(
    *, place_count: int = 8, week_count: int = 60, chart_length: int = 40, seed: int = 0
) -> SimulatedSpread:
    """Places lie on a ring. A song starts in its artist's home, and each step takes two weeks and loses strength."""
    rng = np.random.default_rng(seed)
    names = [f"{region} {town}" for town in TOWNS for region in REGIONS]
    places = np.array([f"{names[i % len(names)]} {i // len(names) or ''}".strip() for i in range(place_count)])
    artists = np.array([f"{word} {noun}" for noun in ARTIST_NOUNS for word in ARTIST_WORDS])
    titles = [f"{word} {noun}" for noun in TITLE_NOUNS for word in TITLE_WORDS]
    song_count = (week_count + BURN_IN_WEEKS) * place_count * chart_length // 30
    song_artists = rng.integers(len(artists), size=song_count)
    title_indices = pd.Series(song_artists).groupby(song_artists).cumcount() + song_artists
    tracks = np.array([f"{titles[i % len(titles)]} {i // len(titles) or ''}".strip() for i in title_indices])
    release_weeks = rng.uniform(-BURN_IN_WEEKS, week_count, song_count)
    appeal = rng.normal(0, 0.5, len(artists))[song_artists] + rng.normal(0, 0.6, song_count)
    rise_weeks, step_loss = rng.uniform(2, 7, song_count), rng.uniform(0.2, 1.2, song_count)
    offsets = (np.arange(place_count)[:, None] - song_artists) % place_count
    steps = np.minimum(offsets, place_count - offsets)
    strength = np.exp(appeal - step_loss * steps + rng.normal(0, 0.2, steps.shape))
    frames = []
    for week, first_day in enumerate(pd.date_range(end="2025-06-20", periods=week_count, freq="7D")):
        age = np.maximum(week - release_weeks - WEEKS_PER_STEP * steps, 0) / rise_weeks
        counts = rng.poisson(20_000 * strength * age**2 * np.exp(-2 * age) * rng.lognormal(0, 0.08, age.shape))
        songs = np.argsort(-counts, axis=1, kind="stable")[:, :chart_length]
        columns = {
            "place": places.repeat(chart_length),
            "week": first_day,
            "artist": artists[song_artists[songs.ravel()]],
            "track": tracks[songs.ravel()],
            "rank": np.tile(np.arange(1, chart_length + 1), place_count),
            "count": np.take_along_axis(counts, songs, 1).ravel(),
        }
        frames.append(pd.DataFrame(columns))
    routes = {(str(places[index - 1]), str(place)) for index, place in enumerate(places)}
    rows = pd.concat(frames, ignore_index=True).assign(service=SERVICE)
    return SimulatedSpread(rows, routes | {route[::-1] for route in routes})


def generate_dataset(directory: Path, *, seed: int, scale: float) -> SyntheticDataset:
    """Write the demo's song charts to `directory`. `scale` multiplies the number of places."""
    spread = simulate_spread(place_count=max(round(10 * scale), 6), seed=seed)
    spread.rows.to_parquet(directory / "song_charts.parquet")

    def compute_findings(db: DuckDBPyConnection) -> list[Finding]:
        sources = db.execute(
            """SELECT place, source_place FROM entry_scores WHERE service = ? AND rank <= 10 GROUP BY 1, 2
            QUALIFY row_number() OVER (PARTITION BY place ORDER BY sum(probability) DESC) <= 2""",
            [SERVICE],
        ).fetchall()
        precisions = db.execute(
            """SELECT sum(hit_count) / sum(pick_count), sum(rule_hit_count) / sum(pick_count) FROM backtest_weeks
            WHERE service = ? AND hit_count IS NOT NULL GROUP BY task ORDER BY task""",
            [SERVICE],
        ).fetchall()
        questions = ("Can the next market be predicted?", "Can the top ten be predicted?")
        found = f"{len(spread.routes.intersection(sources))} of them, {len(set(sources) - spread.routes)} false"
        return [
            Finding("Along which routes do songs spread?", f"{len(spread.routes)} routes", found),
            *(
                Finding(question, "yes", f"{precision:.0%} of picks right; the rule, {rule_precision:.0%}")
                for question, (precision, rule_precision) in zip(questions, precisions, strict=False)
            ),
        ]

    return SyntheticDataset([("charts", directory / "song_charts.parquet")], compute_findings)
