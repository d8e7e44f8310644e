"""The synthetic dataset of the `social` demo, with known influencers and shared tastes."""

from dataclasses import replace
from pathlib import Path

from duckdb import DuckDBPyConnection

from groundswell.simulation import Finding, SyntheticDataset
from groundswell.social.simulator import ListeningSimulator


def build_demo_simulator(seed: int, scale: float) -> ListeningSimulator:
    """Return the default simulator with its sizes multiplied by `scale`, or by 0.3 if that is more."""
    defaults = ListeningSimulator()
    size_fields = ("listen_count", "listener_count", "song_count", "frontier_count", "friendship_count")
    return replace(
        defaults, seed=seed, **{name: round(getattr(defaults, name) * max(scale, 0.3)) for name in size_fields}
    )


def generate_dataset(directory: Path, *, seed: int, scale: float) -> SyntheticDataset:
    """Write the input files to `directory`, and return them with a comparison of results to the ground truth."""
    simulator = build_demo_simulator(seed, scale)
    true_influencers = set(simulator.listener_names[: simulator.influencer_count].to_pylist())

    def get_findings(db: DuckDBPyConnection) -> list[Finding]:
        query = "SELECT listener FROM listener_features ORDER BY influence_degree DESC, listener LIMIT ?"
        top_influencers = {name for (name,) in db.execute(query, [len(true_influencers)]).fetchall()}
        cosine = dict(db.sql("SELECT statistic, value FROM homophily_statistics").fetchall())
        hours, _, share, null_share, _ = db.sql("FROM influenced_shares").fetchall()[-1]
        return [
            Finding(
                "Who gets friends listening?",
                f"{len(true_influencers)} influencers among {simulator.listener_count:,}",
                f"{len(true_influencers & top_influencers)} of them among the top {len(true_influencers)}",
            ),
            Finding(
                "Do friends pass songs on?",
                "Yes, within hours",
                f"{share:.0%} of first listens follow a friend's within {hours} h; chance gives {null_share:.0%}",
            ),
            Finding(
                "Do friends share taste?",
                "Most share a genre",
                f"cosine {cosine['cosine_with_friends']:.2f} with friends, "
                f"{cosine['cosine_with_strangers']:.2f} with strangers",
            ),
        ]

    return SyntheticDataset(simulator.write_files(directory), get_findings)
