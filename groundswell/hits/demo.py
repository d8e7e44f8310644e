"""The synthetic dataset of the `hits` demo. It uses the same simulation as `social`."""

from pathlib import Path

import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.simulation import Finding, SyntheticDataset
from groundswell.social.demo import build_demo_simulator


def generate_dataset(directory: Path, *, seed: int, scale: float) -> SyntheticDataset:
    """Write the input files to `directory`, and return them with a comparison of results to the ground truth."""
    simulator = build_demo_simulator(seed, scale)

    def get_findings(db: DuckDBPyConnection) -> list[Finding]:
        artists = simulator.artists.take(simulator.songs["artist"].to_numpy())
        ground_truth = pd.DataFrame({"artist": artists, "track": simulator.titles, "wave": simulator.songs["wave"]})
        songs = db.sql("SELECT artist, track, probability FROM hit_predictions").df().merge(ground_truth)
        top_count = max(len(songs) // 20, 1)
        overlap = songs.nlargest(top_count, "wave").index.intersection(songs.nlargest(top_count, "probability").index)
        scores = dict(db.sql("SELECT model || ' ' || feature_set, average_precision FROM hit_evaluation").fetchall())

        def format_score(name: str) -> str:
            return f"{scores[name]:.2f}" if name in scores else "unknown"

        return [
            Finding(
                "Which songs will take off?",
                f"{top_count} of {len(songs):,} get the biggest second wave",
                f"{len(overlap)} of them among the {top_count} likeliest",
            ),
            Finding(
                "Is there more to a hit than speed?",
                "Yes: appeal, and who listens first",
                f"average precision {format_score('groundswell extended')}; "
                f"speed alone {format_score('speed baseline')}, "
                f"the paper's ensemble {format_score('ensemble combined')}",
            ),
        ]

    settings = ("hits.first_listens = 50", "hits.horizon_days = 90", "hits.top_share = 0.05", "hits.folds = 1")
    return SyntheticDataset(simulator.write_files(directory), get_findings, settings)
