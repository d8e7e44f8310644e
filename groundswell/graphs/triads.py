"""The triad census of a directed graph, and its null distribution under degree-preserving edge swaps."""

from functools import cache
from itertools import combinations, product

import networkx as nx
import numba
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from groundswell.graphs.measures import count_triangles, rank_by_degree
from groundswell.parallel import map_in_threads

# Dyad types, from the point of view of one endpoint.
OUT, IN, MUTUAL = 1, 2, 3
DYAD_TYPES = (OUT, IN, MUTUAL)
REVERSED = {OUT: IN, IN: OUT, MUTUAL: MUTUAL}

CHAIN_COUNT = 4
# One round proposes two swaps per edge on average.
BURN_IN_ROUNDS, THINNING_ROUNDS = 10, 1
_MAX_HUBS, _MIN_HUB_DEGREE = 64, 256


def count_triads(sources: np.ndarray, targets: np.ndarray, node_count: int) -> dict[str, int]:
    """Count the 16 triad types among nodes 0 to `node_count - 1`. Edges must be distinct, without self-loops.

    Only triangles are enumerated; the other types follow from them and the degrees.
    """
    degree_rank = rank_by_degree(
        np.bincount(sources, minlength=node_count) + np.bincount(targets, minlength=node_count)
    )
    source_ranks, target_ranks = degree_rank[sources], degree_rank[targets]
    # Duplicate entries sum: OUT + IN == MUTUAL.
    dyad_types = np.where(source_ranks < target_ranks, np.int8(OUT), np.int8(IN))
    forward = csr_array(
        (dyad_types, (np.minimum(source_ranks, target_ranks), np.maximum(source_ranks, target_ranks))),
        shape=(node_count, node_count),
    )
    _, triangle_counts = count_triangles(forward.indptr, forward.indices, forward.data)
    lower_nodes = np.repeat(np.arange(node_count), np.diff(forward.indptr))
    counts_as_lower, counts_as_upper = (
        np.bincount(nodes * 4 + forward.data, minlength=4 * node_count) for nodes in (lower_nodes, forward.indices)
    )
    degrees = {
        dyad_type: counts_as_lower[dyad_type::4] + counts_as_upper[REVERSED[dyad_type] :: 4] for dyad_type in DYAD_TYPES
    }

    census = dict.fromkeys(nx.triadic_census(nx.DiGraph()), 0)
    for dyad_type in DYAD_TYPES:
        census[_get_triad_name(dyad_type, dyad_type, 0)] += int(
            (degrees[dyad_type] * (degrees[dyad_type] - 1) // 2).sum()
        )
    for first_type, second_type in combinations(DYAD_TYPES, 2):
        census[_get_triad_name(first_type, second_type, 0)] += int(degrees[first_type] @ degrees[second_type])
    for ab, ac, bc in product(DYAD_TYPES, repeat=3):
        census[_get_triad_name(ab, ac, bc)] += int(triangle_counts[ab, ac, bc])
        for wedge in ((ab, ac), (REVERSED[ab], bc), (REVERSED[ac], REVERSED[bc])):
            census[_get_triad_name(*wedge, 0)] -= int(triangle_counts[ab, ac, bc])
    # A triad name's first two digits count its mutual and asymmetric dyads. Each dyad is in node_count - 2 triads.
    for name, digit, dyad_count in (("102", 0, degrees[MUTUAL].sum() // 2), ("012", 1, degrees[OUT].sum())):
        census[name] = int(dyad_count) * (node_count - 2) - sum(
            int(other[digit]) * count for other, count in census.items()
        )
    census["003"] = node_count * (node_count - 1) * (node_count - 2) // 6 - sum(census.values())
    return census


def compare_triads_with_null(
    sources: np.ndarray, targets: np.ndarray, node_count: int, *, shuffle_count: int = 100, seed: int = 0
) -> pd.DataFrame:
    """Return one row per triad type: its count, its mean over `shuffle_count` shuffled graphs, and its z-score.

    The z-score is NaN where the shuffled counts have no variance.
    """

    def sample_chain(chain_index: int) -> list[dict[str, int]]:
        rng, shuffled, censuses = np.random.default_rng([seed, chain_index]), targets, []
        for sample in range(chain_index, shuffle_count, CHAIN_COUNT):
            shuffled = swap_targets(sources, shuffled, BURN_IN_ROUNDS if sample < CHAIN_COUNT else THINNING_ROUNDS, rng)
            censuses.append(count_triads(sources, shuffled, node_count))
        return censuses

    observed = pd.Series(count_triads(sources, targets, node_count))
    null_censuses = pd.DataFrame(
        [census for censuses in map_in_threads(sample_chain, range(CHAIN_COUNT)) for census in censuses], dtype=float
    )
    z_score = (observed - null_censuses.mean()) / null_censuses.std().replace(0, np.nan)
    return pd.DataFrame({"observed": observed, "expected": null_censuses.mean(), "z_score": z_score}).reset_index(
        names="triad"
    )


def swap_targets(sources: np.ndarray, targets: np.ndarray, round_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `targets` after random double-edge swaps, which preserve every in-degree and out-degree.

    A swap that would create a self-loop or a duplicate edge is rejected.
    """
    order = np.argsort(sources, kind="stable")
    edge_sources, edge_targets = sources[order].astype(np.int32), targets[order].astype(np.int32)
    degree = np.bincount(edge_sources)
    indptr = np.concatenate([[0], np.cumsum(degree)])
    # A linear search at each edge of a hub is quadratic in its degree, so hubs get a dense adjacency row.
    hubs = np.flatnonzero(degree >= _MIN_HUB_DEGREE)
    hubs = hubs[np.argsort(-degree[hubs])[:_MAX_HUBS]]
    hub_rows, hub_adjacency = np.full(len(degree), -1, np.int8), np.zeros((len(hubs), edge_targets.max() + 1), bool)
    for row, hub in enumerate(hubs):
        hub_rows[hub], hub_adjacency[row, edge_targets[indptr[hub] : indptr[hub + 1]]] = row, True
    for _ in range(round_count):
        _run_swap_round(
            indptr,
            edge_sources,
            edge_targets,
            hub_rows,
            hub_adjacency,
            rng.integers(len(edge_sources), size=len(edge_sources)),
        )
    swapped = np.empty_like(edge_targets)
    swapped[order] = edge_targets
    return swapped


@cache
def _get_triad_name(ab: int, ac: int, bc: int) -> str:
    """Return NetworkX's name for the triad with these dyad types; 0 means no edge."""
    triad = nx.empty_graph(3, nx.DiGraph)
    for (source, target), dyad_type in zip(combinations(range(3), 2), (ab, ac, bc), strict=True):
        triad.add_edges_from(edge for edge, bit in (((source, target), OUT), ((target, source), IN)) if dyad_type & bit)
    return nx.triad_type(triad)


@numba.njit(cache=True, nogil=True, inline="always")
def _contains_node(nodes: np.ndarray, node: int) -> bool:
    is_found = False
    for index in range(len(nodes)):  # No early exit, so that the loop is vectorized.
        is_found |= nodes[index] == node
    return is_found


@numba.njit(cache=True, nogil=True)
def _run_swap_round(
    indptr: np.ndarray,
    edge_sources: np.ndarray,
    edge_targets: np.ndarray,
    hub_rows: np.ndarray,
    hub_adjacency: np.ndarray,
    partners: np.ndarray,
) -> None:
    """Propose to replace each edge a→b and its partner c→d with a→d and c→b, in place."""
    for edge in range(len(edge_sources)):
        partner = partners[edge]
        a, b, c, d = edge_sources[edge], edge_targets[edge], edge_sources[partner], edge_targets[partner]
        if a == d or c == b:
            continue
        row_a, row_c = hub_rows[a], hub_rows[c]
        if hub_adjacency[row_a, d] if row_a >= 0 else _contains_node(edge_targets[indptr[a] : indptr[a + 1]], d):
            continue
        if hub_adjacency[row_c, b] if row_c >= 0 else _contains_node(edge_targets[indptr[c] : indptr[c + 1]], b):
            continue
        edge_targets[edge], edge_targets[partner] = d, b
        if row_a >= 0:
            hub_adjacency[row_a, b], hub_adjacency[row_a, d] = False, True
        if row_c >= 0:
            hub_adjacency[row_c, d], hub_adjacency[row_c, b] = False, True
