"""Each listener's measures in the friendship graph."""

from functools import partial
from operator import call

import numpy as np
import pandas as pd

from groundswell.graphs import measures
from groundswell.parallel import map_in_threads


def compute_friend_measures(listener_ids: np.ndarray, friend_ids: np.ndarray) -> pd.DataFrame:
    """Return degree, PageRank, mean neighbour degree and clustering coefficient from an edge list of friendships.

    There is one row per id in either array, in ascending order.
    """
    is_present = np.zeros(max(listener_ids.max(initial=0), friend_ids.max(initial=0)) + 1, bool)
    is_present[listener_ids] = is_present[friend_ids] = True
    node_by_id = np.cumsum(is_present, dtype=np.int32) - 1
    adjacency = measures.build_undirected_adjacency(node_by_id[listener_ids], node_by_id[friend_ids], is_present.sum())
    tasks = [
        partial(measures.compute_weighted_pagerank, adjacency, is_symmetric=True),
        partial(measures.compute_clustering, adjacency),
    ]
    pagerank, clustering = map_in_threads(call, tasks)
    return pd.DataFrame(
        {
            "listener_id": np.flatnonzero(is_present),
            "friend_degree": np.diff(adjacency.indptr),
            "friend_pagerank": pagerank,
            "friend_neighbor_degree": measures.compute_neighbor_degree(adjacency),
            "friend_clustering": clustering,
        }
    )
