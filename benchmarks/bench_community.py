"""The centralities and communities of the LastFM Asia friendships, beside igraph, whose values must agree."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import igraph
import numpy as np
import pandas as pd

from benchmarks.harness import Result, time_call, time_command, time_process
from groundswell import community
from groundswell.graphs.paths import compute_path_centralities

PEER_PATH = Path(__file__).parent / "peers/centralities.py"


def run_benchmarks() -> Iterator[Result]:
    path = Path(os.environ["GROUNDSWELL_TEST_DATA"]) / "lastfm-asia/friends.csv.gz"
    links = pd.read_csv(path).set_axis(["source", "target"], axis=1)
    with TemporaryDirectory() as directory:
        file, home = Path(directory, "links.csv"), Path(directory, "home")
        links.assign(kind="friend").to_csv(file, index=False)
        time_command("import", "connections", file, "--home", home)
        timing = time_command("run", "community", "--home", home)
        peer = time_process(sys.executable, PEER_PATH, file, Path(directory, "peer.parquet"))
    yield Result("`groundswell run community`, 7,624 members", timing, "igraph", peer, "2x")
    closeness = {}

    def run_groundswell() -> None:
        _, matrix = community.build_adjacency(links)
        closeness["ours"] = compute_path_centralities(matrix + matrix.T)[1]

    def run_igraph() -> None:
        graph = igraph.Graph(links.to_numpy())
        _, closeness["igraph"] = graph.betweenness(), graph.closeness()

    timing = time_call(run_groundswell, repeats=3)
    yield Result("Its kernel alone: betweenness and closeness", timing, "igraph", time_call(run_igraph, 2), "")
    np.testing.assert_allclose(closeness["ours"], closeness["igraph"], atol=1e-12)
