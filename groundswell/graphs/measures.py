"""Graph measures on sparse adjacency matrices. They follow NetworkX's definitions and scale to larger graphs."""

import numba
import numpy as np
from scipy.sparse import csgraph, csr_array

DAMPING = 0.85
_TOLERANCE = 1e-11
_BITSET_WORDS = 4
_SOURCES_PER_BATCH = 64 * _BITSET_WORDS


def build_undirected_adjacency(sources: np.ndarray, targets: np.ndarray, node_count: int) -> csr_array:
    """Return the symmetric boolean adjacency matrix of an edge list, with sorted indices.

    Self-loops and duplicate edges are dropped.
    """
    is_edge = sources != targets
    adjacency = csr_array(
        (np.ones(is_edge.sum(), bool), (sources[is_edge], targets[is_edge])), shape=(node_count, node_count)
    )
    return adjacency + adjacency.T


def to_undirected(adjacency: csr_array) -> csr_array:
    """Return the undirected, unweighted form of a directed graph."""
    return (adjacency + adjacency.T).astype(bool)


def round_mantissas(values: np.ndarray) -> np.ndarray:
    """Round to 34 mantissa bits, about ten digits.

    Lower bits depend on summation order, and so on the order of imports.
    """
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas * 2.0**34), exponents - 34)


def compute_weighted_pagerank(adjacency: csr_array, *, is_symmetric: bool = False) -> np.ndarray:
    """Return each node's PageRank, with edges from row to column in proportion to their weight.

    A dangling node distributes its rank uniformly. An empty graph gives an empty array.
    """
    node_count = adjacency.shape[0]
    if not node_count:
        return np.zeros(0)
    incoming = (adjacency if is_symmetric else adjacency.T.tocsr()).astype(np.float64)
    strength = incoming.sum(axis=0)
    dangling_nodes = np.flatnonzero(strength == 0)
    transition_scale = np.divide(DAMPING, strength, out=np.zeros(node_count), where=strength > 0)
    previous_rank = rank = np.full(node_count, 1 / node_count)
    omega = 2.0
    while True:
        next_rank = (
            incoming @ (rank * transition_scale) + (1 - DAMPING + DAMPING * rank[dangling_nodes].sum()) / node_count
        )
        if np.abs(next_rank - rank).sum() < _TOLERANCE:
            return round_mantissas(next_rank)
        if is_symmetric and previous_rank is not rank:
            # Real eigenvalues allow Chebyshev acceleration, which needs a third of the iterations.
            omega = 1 / (1 - DAMPING**2 * omega / 4)
            next_rank = previous_rank + omega * (next_rank - previous_rank)
        previous_rank, rank = rank, next_rank


def compute_neighbor_degree(adjacency: csr_array) -> np.ndarray:
    """Return the mean degree of each node's neighbours in an undirected graph; 0 for an isolated node."""
    degree = np.diff(adjacency.indptr)
    return (adjacency @ degree.astype(np.int64)) / np.maximum(degree, 1)


def compute_clustering(adjacency: csr_array) -> np.ndarray:
    """Return each node's local clustering coefficient in an undirected graph; 0 below degree 2."""
    degree = np.diff(adjacency.indptr)
    degree_rank = rank_by_degree(degree)
    is_forward = np.repeat(degree_rank, degree) < degree_rank[adjacency.indices]
    forward_offsets = np.concatenate([[0], np.cumsum(is_forward, dtype=np.int64)])
    indices = adjacency.indices[is_forward]
    node_counts, _ = count_triangles(forward_offsets[adjacency.indptr], indices, np.ones(len(indices), np.int8))
    return 2 * node_counts / np.maximum(degree * (degree - 1.0), 1)


def rank_by_degree(degree: np.ndarray) -> np.ndarray:
    """Return each node's rank by ascending degree.

    Orienting edges from lower to higher rank bounds the work at hubs.
    """
    degree_rank = np.empty(len(degree), np.int32)
    degree_rank[np.argsort(degree, kind="stable")] = np.arange(len(degree))
    return degree_rank


def count_triangles(indptr: np.ndarray, indices: np.ndarray, edge_types: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count triangles a < b < c per node, and by the types (1 to 3) of their edges ab, ac and bc.

    The CSR arrays hold each edge once, at its lower node in some total order.
    """
    node_counts, type_counts = np.zeros(len(indptr) - 1, np.int64), np.zeros((4, 4, 4), np.int64)
    edge_type_from_a = np.zeros(len(node_counts), np.int8)
    _accumulate_triangles(
        indptr.astype(np.int64),
        indices.astype(np.int32, copy=False),
        edge_types,
        edge_type_from_a,
        node_counts,
        type_counts,
    )
    return node_counts, type_counts


@numba.njit(cache=True, nogil=True)
def _accumulate_triangles(
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_types: np.ndarray,
    edge_type_from_a: np.ndarray,
    node_counts: np.ndarray,
    type_counts: np.ndarray,
) -> None:
    """Add to `node_counts` and `type_counts` in place. `edge_type_from_a` is a zeroed work array."""
    for a in range(len(indptr) - 1):
        for ac in range(indptr[a], indptr[a + 1]):
            edge_type_from_a[indices[ac]] = edge_types[ac]
        for ab in range(indptr[a], indptr[a + 1]):
            b = indices[ab]
            for bc in range(indptr[b], indptr[b + 1]):
                c = indices[bc]
                if edge_type_from_a[c]:
                    node_counts[a] += 1
                    node_counts[b] += 1
                    node_counts[c] += 1
                    type_counts[edge_types[ab], edge_type_from_a[c], edge_types[bc]] += 1
        for ac in range(indptr[a], indptr[a + 1]):
            edge_type_from_a[indices[ac]] = 0


def extract_largest_component(adjacency: csr_array) -> csr_array:
    """Return the adjacency matrix of the largest connected component, ignoring edge direction."""
    _, labels = csgraph.connected_components(adjacency, directed=False)
    nodes = np.flatnonzero(labels == np.bincount(labels).argmax())
    return adjacency[nodes][:, nodes]


def compute_diameter(adjacency: csr_array) -> int:
    """Return the exact diameter of a connected, undirected graph, by bounding eccentricities.

    A node's eccentricity is at most a neighbour's plus one. Breadth-first searches from central nodes therefore lower
    the upper bounds around them, and searches from peripheral nodes raise the lower bound.
    """
    degree = np.diff(adjacency.indptr)
    depth = csgraph.shortest_path(adjacency, unweighted=True, indices=degree.argmax()).astype(np.int32)
    lower_bound = int(depth.max())
    upper_bounds, is_searched = depth + lower_bound, np.zeros(len(depth), bool)
    # Both endpoints of a longer path are candidates, and their distance is at most the sum of their depths.
    while (is_candidate := upper_bounds > lower_bound).any() and 2 * depth[is_candidate].max() > lower_bound:
        peripheral = np.argsort(-depth * is_candidate, kind="stable")[: _SOURCES_PER_BATCH // 4]
        nearby_candidates = adjacency @ (adjacency @ is_candidate.astype(np.float32))
        central = np.argsort(-nearby_candidates * ~is_searched, kind="stable")[: _SOURCES_PER_BATCH - len(peripheral)]
        sources = np.union1d(peripheral, central)
        upper_bounds[sources], is_searched[sources] = _compute_eccentricities(adjacency, sources), True
        lower_bound = max(lower_bound, int(upper_bounds[sources].max()))
        while (
            (neighbor_bounds := np.minimum.reduceat(upper_bounds[adjacency.indices], adjacency.indptr[:-1]) + 1)
            < upper_bounds
        ).any():
            upper_bounds = np.minimum(upper_bounds, neighbor_bounds)
    return lower_bound


def _compute_eccentricities(adjacency: csr_array, sources: np.ndarray) -> np.ndarray:
    """Return each source's eccentricity by a bit-parallel breadth-first search, with one bit per node and source."""
    reached, eccentricities = np.zeros((adjacency.shape[0], _BITSET_WORDS), np.uint64), np.zeros(len(sources), np.int32)
    reached[sources] = np.packbits(np.eye(len(sources), 64 * _BITSET_WORDS, dtype=bool), axis=1).view(np.uint64)
    csr_arrays, next_reached = (
        (adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.uint32)),
        np.empty_like(reached),
    )
    completed = np.bitwise_and.reduce(reached)
    while (is_active := np.unpackbits(completed.view(np.uint8), count=len(sources)) == 0).any():
        completed = _expand_frontiers(*csr_arrays, reached, next_reached)
        reached, next_reached = next_reached, reached
        eccentricities += is_active
    return eccentricities


@numba.njit(cache=True, nogil=True)
def _expand_frontiers(
    indptr: np.ndarray, indices: np.ndarray, reached: np.ndarray, next_reached: np.ndarray
) -> np.ndarray:
    """OR each node's bitset with its neighbours' into `next_reached`, and return the bits that all nodes have."""
    completed = ~np.zeros(_BITSET_WORDS, np.uint64)
    for node in range(len(reached)):
        a, b, c, d = reached[node]
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor = indices[edge]
            a, b, c, d = (
                a | reached[neighbor, 0],
                b | reached[neighbor, 1],
                c | reached[neighbor, 2],
                d | reached[neighbor, 3],
            )
        for word, bits in enumerate((a, b, c, d)):
            next_reached[node, word] = bits
            completed[word] &= bits
    return completed
