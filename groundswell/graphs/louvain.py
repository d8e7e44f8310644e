"""Communities by the Louvain method (Blondel, Guillaume, Lambiotte and Lefebvre 2008)."""

import numba
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

_MAX_PASSES = 50


def detect_communities(undirected_adjacency: csr_array, *, resolution: float = 1, seed: int = 0) -> np.ndarray:
    """Return each node's community in a symmetric graph, numbered from 1 by descending size.

    Each community is connected. A `resolution` above 1 gives smaller communities.
    """
    rng = np.random.default_rng(seed)
    labels, graph = np.arange(undirected_adjacency.shape[0]), undirected_adjacency.astype(np.float64)
    while True:
        node_count = graph.shape[0]
        communities = np.arange(node_count)
        csr_arrays = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data
        _move_nodes(*csr_arrays, graph.sum(axis=1), rng.permutation(node_count), resolution / graph.sum(), communities)
        # A move can disconnect a community, so each connected component becomes its own community.
        sources, neighbors = graph.nonzero()
        is_internal = communities[sources] == communities[neighbors]
        internal_edges = csr_array(
            (np.ones(is_internal.sum()), (sources[is_internal], neighbors[is_internal])), shape=graph.shape
        )
        component_count, communities = connected_components(internal_edges, directed=False)
        if component_count == node_count:
            break
        labels, graph = communities[labels], aggregate_by_community(graph, communities)
    by_size = np.argsort(-np.bincount(labels), kind="stable")
    return np.argsort(by_size)[labels] + 1


def aggregate_by_community(undirected_adjacency: csr_array, communities: np.ndarray) -> csr_array:
    """Return the summed edge weight between each pair of `communities`, which are numbered from 0."""
    membership = csr_array((np.ones(len(communities)), (np.arange(len(communities)), communities)))
    return csr_array(membership.T @ undirected_adjacency @ membership)


@numba.njit(cache=True)
def _move_nodes(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    strength: np.ndarray,
    node_order: np.ndarray,
    penalty: float,
    communities: np.ndarray,
) -> None:
    """Move each node to the adjacent community with the highest modularity gain, until no node moves.

    Updates `communities` in place. `strength` is the weighted degree, and `penalty` is resolution / total weight.
    """
    community_strength, weight_to_community = strength.copy(), np.zeros(len(strength))
    for _ in range(_MAX_PASSES):
        move_count = 0
        for node in node_order:
            for edge in range(indptr[node], indptr[node + 1]):
                if indices[edge] != node:
                    weight_to_community[communities[indices[edge]]] += weights[edge]
            best_community = communities[node]
            community_strength[best_community] -= strength[node]
            best_gain = (
                weight_to_community[best_community] - penalty * strength[node] * community_strength[best_community]
            )
            for edge in range(indptr[node], indptr[node + 1]):
                community = communities[indices[edge]]
                gain = weight_to_community[community] - penalty * strength[node] * community_strength[community]
                if gain > best_gain + 1e-9:
                    best_community, best_gain = community, gain
                weight_to_community[community] = 0
            move_count += best_community != communities[node]
            communities[node] = best_community
            community_strength[best_community] += strength[node]
        if move_count == 0:
            return
