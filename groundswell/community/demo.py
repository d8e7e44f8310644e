"""A synthetic music site: four communities with one hub each, a founder whom all follow, and one bridging fan."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.simulation import Finding, SyntheticDataset

COMMUNITY_COUNT = 4
FOUNDER, BRIDGE = "site.founder", "wren.between"
_FIRST_NAMES = (
    "ada",
    "bo",
    "cleo",
    "dev",
    "eli",
    "fern",
    "gus",
    "hana",
    "ivo",
    "juno",
    "kit",
    "lior",
    "mae",
    "nico",
    "oona",
)
_LAST_NAMES = (
    "amp",
    "bass",
    "cello",
    "drum",
    "echo",
    "fuzz",
    "gong",
    "horn",
    "keys",
    "loop",
    "mono",
    "reed",
    "tape",
    "wah",
)


def generate_names(prefixes: tuple[str, ...], suffixes: tuple[str, ...], count: int, separator: str) -> list[str]:
    """Return `count` names from pairs of a prefix and a suffix. Repeated pairs get a number."""
    pairs = [separator.join(pair) for pair in product(prefixes, suffixes)]
    numbered = (f"{pairs[n * 17 % len(pairs)]}{separator}{n // len(pairs) + 1}" for n in range(count))
    return [name.removesuffix(f"{separator}1") for name in numbered]


def generate_members(scale: float) -> pd.DataFrame:
    """Return one row per member, with role and community. Each community's first member is its hub."""
    indices = np.arange(max(80, round(200 * scale)))
    return pd.DataFrame(
        {
            "member": generate_names(_FIRST_NAMES, _LAST_NAMES, len(indices), "."),
            "role": np.where(indices < len(indices) // 10, "artist", "fan"),
            "community": indices % COMMUNITY_COUNT,
        }
    )


def generate_dataset(directory: Path, *, seed: int, scale: float) -> SyntheticDataset:
    """Write the input files to `directory`, and return them with a comparison of results to the ground truth."""
    rng, members = np.random.default_rng([seed, 8]), generate_members(scale)
    links = []
    for _, community_members in members.groupby("community"):
        names, is_artist = community_members.member.to_numpy(), (community_members.role == "artist").to_numpy()
        for kind, links_per_member, artist_weight in (
            ("follow", 5, 4),
            ("message", 2, 1),
            ("view", 3, 40),
            ("link_click", 1, 20),
        ):
            target_weights = np.where(is_artist, float(artist_weight), 1)
            target_weights[0] = target_weights.sum() / 4
            targets = rng.choice(names, len(names) * links_per_member, p=target_weights / target_weights.sum())
            links += [
                (source, target, kind) for source, target in zip(names.repeat(links_per_member), targets, strict=True)
            ]
    hubs = members.member[:COMMUNITY_COUNT].tolist()
    links += [link for hub in hubs[:2] for link in ((hub, BRIDGE, "message"), (BRIDGE, hub, "message"))]
    links += [(a, b, "follow") for a, b in rng.choice(members.member, (len(members) // 5, 2))]
    links += [(member, FOUNDER, "follow") for member in members.member]
    special_members = pd.DataFrame({"member": [FOUNDER, BRIDGE], "role": ["staff", "fan"]})
    pd.concat([members[["member", "role"]], special_members]).to_csv(directory / "members.csv", index=False)
    pd.DataFrame(links, columns=["source", "target", "kind"]).to_csv(directory / "connections.csv", index=False)

    def get_findings(db: DuckDBPyConnection) -> list[Finding]:
        def format_names(query: str) -> str:
            return ", ".join(sorted(str(name) for (name,) in db.execute(query).fetchall())) or "nobody"

        follows = "FROM centralities WHERE kind = 'follow'"
        return [
            Finding(
                "Whom does the site make everyone follow?",
                FOUNDER,
                format_names("SELECT member FROM automatic_links WHERE kind = 'follow'"),
            ),
            Finding(
                "Who are the scenes' stars?",
                ", ".join(sorted(hubs)),
                format_names(f"SELECT member {follows} ORDER BY in_degree DESC, member LIMIT {COMMUNITY_COUNT}"),
            ),
            Finding(
                "Which fan carries messages between scenes?",
                BRIDGE,
                format_names("""SELECT member FROM member_ranks
                    WHERE (kind, role, measure, rank) = ('message', 'fan', 'betweenness', 1)"""),
            ),
            Finding(
                "How many scenes are there?", str(COMMUNITY_COUNT), format_names(f"SELECT max(community) {follows}")
            ),
        ]

    return SyntheticDataset([(kind, directory / f"{kind}.csv") for kind in ("members", "connections")], get_findings)
