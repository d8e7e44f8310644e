"""Synthetic ratings, saves, spotlights and plays. Members mostly choose songs of their own community."""

from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.community.demo import COMMUNITY_COUNT, generate_members, generate_names
from groundswell.simulation import Finding, SyntheticDataset

_TITLE_ADJECTIVES = (
    "Amber",
    "Brittle",
    "Copper",
    "Distant",
    "Electric",
    "Folded",
    "Gentle",
    "Hollow",
    "Idle",
    "Late",
    "Minor",
)
_TITLE_NOUNS = ("Anchor", "Balcony", "Compass", "Daylight", "Ferry", "Garden", "Harbour", "Island", "Lantern", "Meadow")
_SONGS_PER_MEMBER, _OWN_COMMUNITY_ODDS = 22, 12


def generate_song_titles(scale: float) -> list[str]:
    """Return the song titles. Song i belongs to community `i % COMMUNITY_COUNT`."""
    return generate_names(_TITLE_ADJECTIVES, _TITLE_NOUNS, max(160, round(220 * scale)), " ")


def generate_dataset(directory: Path, *, seed: int, scale: float) -> SyntheticDataset:
    """Write the input files to `directory`, and return them with a comparison of results to the ground truth."""
    rng, members = np.random.default_rng([seed, 9]), generate_members(scale)
    songs = np.array(generate_song_titles(scale))
    song_communities = np.arange(len(songs)) % COMMUNITY_COUNT
    popularity, quality = rng.lognormal(0, 0.6, len(songs)), rng.normal(0, 0.4, len(songs))
    chosen_songs = []
    for community in members.community:
        odds = popularity * np.where(song_communities == community, _OWN_COMMUNITY_ODDS, 1)
        chosen_songs.append(rng.choice(len(songs), _SONGS_PER_MEMBER, replace=False, p=odds / odds.sum()))
    member_indices, song_indices = np.arange(len(members)).repeat(_SONGS_PER_MEMBER), np.concatenate(chosen_songs)
    preference = (
        2.6
        + 1.6 * (members.community.to_numpy()[member_indices] == song_communities[song_indices])
        + quality[song_indices]
    )
    interactions = pd.DataFrame({"member": members.member.to_numpy()[member_indices], "song": songs[song_indices]})
    ratings = interactions.assign(rating=rng.normal(preference, 0.6).round().clip(1, 5).astype(int))
    ratings.sample(frac=0.7, random_state=rng).to_csv(directory / "ratings.csv", index=False)
    feedback = [
        interactions.assign(kind="play", count=1 + rng.poisson(preference**2 / 3)),
        interactions[rng.normal(preference) > 4.8].assign(kind="save", count=1),
        interactions[rng.normal(preference) > 5.4].assign(kind="spotlight", count=1),
    ]
    pd.concat(feedback).to_csv(directory / "feedback.csv", index=False)

    def get_findings(db: DuckDBPyConnection) -> list[Finding]:
        recommendations = db.execute("SELECT member, song FROM recommendations").df().merge(members)
        share = (
            recommendations.song.map(dict(zip(songs, song_communities, strict=True))) == recommendations.community
        ).mean()
        ndcg = dict(db.execute("SELECT method, ndcg FROM recommendation_evaluation").fetchall())
        return [
            Finding("Do members get their own scene's songs?", "they prefer them", f"{share:.0%} of recommendations"),
            Finding(
                "Does the blend beat popularity?",
                "yes, as tastes differ",
                f"NDCG {ndcg['blend']:.2f} against {ndcg['popularity']:.2f}",
            ),
        ]

    return SyntheticDataset([(kind, directory / f"{kind}.csv") for kind in ("ratings", "feedback")], get_findings)
