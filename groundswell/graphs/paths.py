"""Betweenness and closeness from one breadth-first search per source (Brandes 2001)."""

from typing import NamedTuple

import numba
import numpy as np
from scipy.sparse import csr_array

from groundswell.parallel import map_in_threads

# Sources are summed in fixed batches, so that the result is independent of the thread count.
# A jackknife over the batches gives the standard error of a sampled estimate.
_BATCH_COUNT = 32


class PathCentralities(NamedTuple):
    """One value per node. The errors are standard errors, and 0 where the values are exact."""

    betweenness: np.ndarray
    closeness: np.ndarray
    betweenness_error: np.ndarray
    closeness_error: np.ndarray


def compute_path_centralities(
    adjacency: csr_array, *, source_count: int | None = None, seed: int = 0
) -> PathCentralities:
    """Return betweenness and closeness of a directed graph, as NetworkX defines them by default.

    A symmetric `adjacency` gives the undirected values. If `source_count` is less than the node count, both are
    estimated from that many random sources.
    """
    node_count = adjacency.shape[0]
    is_sampled = source_count is not None and source_count < node_count
    sources = (
        np.random.default_rng(seed).choice(node_count, source_count, replace=False)
        if is_sampled
        else np.arange(node_count)
    )
    indptr, indices = adjacency.indptr.astype(np.uint32), adjacency.indices.astype(np.uint32)
    batches = np.array_split(sources.astype(np.uint32), _BATCH_COUNT)
    sums = map_in_threads(lambda batch: _accumulate_shortest_paths(indptr, indices, batch), batches, "Shortest paths")
    total = np.sum(sums, axis=0)
    estimate = _normalize_sums(total)
    error = np.zeros_like(estimate)
    if is_sampled:
        variance = (_BATCH_COUNT - 1) * np.var([_normalize_sums(total - batch) for batch in sums], axis=0)
        # A sample that misses the few nodes behind a bridge has no variance, so add that of one such source.
        error = np.sqrt((variance + len(sources) ** -2.0) * (1 - len(sources) / node_count))
    return PathCentralities(*estimate, *error)


def _normalize_sums(sums: np.ndarray) -> np.ndarray:
    """Convert the output of `_accumulate_shortest_paths` to betweenness and closeness in [0, 1]."""
    dependency, reaching_sources, distance_sum, is_source = sums
    other_sources = np.maximum(is_source.sum() - is_source, 1)
    betweenness = dependency / (other_sources * max(len(dependency) - 2, 1))
    closeness = reaching_sources / other_sources * reaching_sources / np.maximum(distance_sum, 1)
    return np.clip([betweenness, closeness], 0, 1)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _accumulate_shortest_paths(indptr: np.ndarray, indices: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return four rows by node: summed dependency, sources that reach it, their summed distance, and 1 for a source."""
    node_count = len(indptr) - 1
    sums = np.zeros((4, node_count))
    depth, queue = np.empty(node_count, np.uint32), np.empty(node_count + 1, np.uint32)
    path_count, dependency = np.empty(node_count), np.empty(node_count)
    dag_sources, dag_targets = np.empty(len(indices) + 1, np.uint32), np.empty(len(indices) + 1, np.uint32)
    unvisited = np.uint32(node_count + 1)
    for source in sources:
        for node in range(node_count):
            depth[node], path_count[node], dependency[node] = unvisited, 0.0, 0.0
        depth[source], path_count[source], queue[0] = 0, 1.0, source
        queue_start, queue_end, dag_edge_count, level = 0, 1, np.uint64(0), np.uint32(0)
        while queue_start < queue_end:
            level, level_start = np.uint32(level + 1), dag_edge_count
            # Write every edge and count only those to unvisited nodes, because a branch is often mispredicted.
            for queue_index in range(queue_start, queue_end):
                predecessor = queue[queue_index]
                for edge in range(indptr[predecessor], indptr[predecessor + 1]):
                    successor = indices[edge]
                    dag_sources[dag_edge_count], dag_targets[dag_edge_count] = predecessor, successor
                    dag_edge_count += np.uint64(depth[successor] == unvisited)
            queue_start = queue_end
            for edge in range(level_start, dag_edge_count):
                successor = dag_targets[edge]
                path_count[successor] += path_count[dag_sources[edge]]
                queue[queue_end] = successor
                queue_end += depth[successor] == unvisited
                depth[successor] = level
        for edge in range(np.int64(dag_edge_count) - 1, -1, -1):
            predecessor, successor = dag_sources[edge], dag_targets[edge]
            dependency[predecessor] += path_count[predecessor] / path_count[successor] * (1 + dependency[successor])
        for queue_index in range(1, queue_end):
            node = queue[queue_index]
            sums[0, node] += dependency[node]
            sums[1, node] += 1
            sums[2, node] += depth[node]
        sums[3, source] = 1
    return sums
