"""Statistics of a leadership network: centrality, minimum feedback arc set, and correlation with population."""

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata

MAX_EXACT_SIZE, MAX_EXACT_NULL_SIZE = 20, 12  # The largest strongly connected component that is solved exactly.
NULL_DRAWS, RESAMPLES, MIN_PLACES_WITH_POPULATION = 20, 1000, 5


def build_weight_matrix(edges: pd.DataFrame, places: np.ndarray) -> np.ndarray:
    """Return the edges' correlations as a follower x leader matrix over `places`, with 0 for no edge."""
    weights, index = np.zeros((len(places), len(places))), pd.Index(places)
    weights[index.get_indexer(edges.follower), index.get_indexer(edges.leader)] = edges.correlation
    return weights


def compute_centralities(weights: np.ndarray, places: np.ndarray) -> pd.DataFrame:
    """Return one row per place, with its PageRank and degrees in the follower x leader matrix `weights`."""
    pagerank = nx.pagerank(nx.from_numpy_array(weights, create_using=nx.DiGraph), tol=1e-10, max_iter=1000)
    return pd.DataFrame(
        {
            "place": places,
            "pagerank": list(pagerank.values()),
            "weighted_in_degree": weights.sum(axis=0),
            "follower_count": (weights > 0).sum(axis=0),
            "leader_count": (weights > 0).sum(axis=1),
        }
    )


def measure_hierarchy(weights: np.ndarray, seed: int) -> dict[str, float]:
    """Return the feedback arc set's share of the total weight, and its mean with randomized edge directions.

    Both shares are NaN for a network without edges.
    """
    rng, total = np.random.default_rng(seed), weights.sum() or np.nan
    reversed_samples = (weights * (rng.random(weights.shape) < 0.5) for _ in range(NULL_DRAWS))
    null_weights = [
        compute_feedback_weight(weights - reversed_weights + reversed_weights.T, MAX_EXACT_NULL_SIZE)[0]
        for reversed_weights in reversed_samples
    ]
    weight, is_exact = compute_feedback_weight(weights)
    return {
        "place_count": len(weights),
        "edge_count": int(np.count_nonzero(weights)),
        "feedback_share": weight / total,
        "is_exact": is_exact,
        "null_feedback_share": np.mean(null_weights) / total,
    }


def compute_feedback_weight(weights: np.ndarray, max_exact_size: int = MAX_EXACT_SIZE) -> tuple[float, bool]:
    """Return the weight of the minimum feedback arc set, and whether it is exact.

    It is an upper bound if a strongly connected component has more than `max_exact_size` places.
    """
    _, labels = connected_components(weights > 0, connection="strong")
    components = [
        weights[np.ix_(labels == label, labels == label)] for label in np.flatnonzero(np.bincount(labels) > 1)
    ]
    weight = sum(
        _solve_feedback_exactly(component)
        if len(component) <= max_exact_size
        else _solve_feedback_heuristically(component)
        for component in components
    )
    return weight, all(len(component) <= max_exact_size for component in components)


def correlate_with_population(
    weights: np.ndarray, centralities: pd.DataFrame, populations: np.ndarray, seed: int
) -> pd.DataFrame:
    """Return the paper's Table II, one row per measure, with 95% bootstrap intervals over places.

    The result is empty without edges, or with fewer than `MIN_PLACES_WITH_POPULATION` populations.
    """
    with_population = np.flatnonzero(~np.isnan(populations))
    if len(with_population) < MIN_PLACES_WITH_POPULATION:
        return pd.DataFrame()
    samples = np.vstack(
        [with_population, np.random.default_rng(seed).choice(with_population, (RESAMPLES, len(with_population)))]
    )

    def compute_centred_ranks(values: np.ndarray) -> np.ndarray:
        return rankdata(values[samples].round(12), axis=1) - (len(with_population) + 1) / 2

    population_ranks, estimates = compute_centred_ranks(populations), {}
    multiplicities = np.stack([np.bincount(sample, minlength=len(weights)) for sample in samples])
    with np.errstate(invalid="ignore"):
        for measure in ("pagerank", "weighted_in_degree"):
            ranks = compute_centred_ranks(centralities[measure].to_numpy())
            estimates[measure] = (ranks * population_ranks).sum(1) / np.sqrt(
                (ranks**2).sum(1) * (population_ranks**2).sum(1)
            )
        to_larger_weights = weights * (populations > populations[:, None])
        estimates["larger_leads"] = (multiplicities @ to_larger_weights * multiplicities).sum(1) / (
            multiplicities @ weights * multiplicities
        ).sum(1)
    rows = [
        (measure, values[0], *np.nanquantile(values[1:], [0.025, 0.975]))
        for measure, values in estimates.items()
        if not np.isnan(values[0])
    ]
    return pd.DataFrame(rows, columns=["measure", "estimate", "low", "high"])


def _solve_feedback_exactly(weights: np.ndarray) -> float:
    """Return the minimum weight of backward edges over all orderings, by dynamic programming over bitmasks."""
    place_count, half = len(weights), len(weights) // 2
    subsets = np.arange(1 << place_count)
    members = (subsets[: 1 << (place_count - half), None] >> np.arange(place_count - half)) & 1
    to_low, to_high = members[:, :half] @ weights[:, :half].T, members @ weights[:, half:].T
    min_cost, sizes = np.where(subsets == 0, 0, np.inf), np.bitwise_count(subsets)
    for size in range(place_count):
        layer = subsets[sizes == size]
        for place in range(place_count):
            prefixes = layer[(layer >> place) & 1 == 0]
            cost = min_cost[prefixes] + to_low[prefixes & ((1 << half) - 1), place] + to_high[prefixes >> half, place]
            min_cost[prefixes | 1 << place] = np.minimum(min_cost[prefixes | 1 << place], cost)
    return min_cost[-1]


def _solve_feedback_heuristically(weights: np.ndarray) -> float:
    """Return the weight of backward edges after a local search that moves one place at a time to its best position."""
    net_weights = weights - weights.T
    order, has_improved = np.argsort(-net_weights.sum(axis=1), kind="stable"), True
    while has_improved:
        has_improved = False
        for place in range(len(weights)):
            position = np.flatnonzero(order == place)[0]
            others = np.delete(order, position)
            costs = np.append(0, np.cumsum(net_weights[place, others]))
            if costs.min() < costs[position] - 1e-9 * weights.max():
                order, has_improved = np.insert(others, costs.argmin(), place), True
    return np.tril(weights[np.ix_(order, order)]).sum()
