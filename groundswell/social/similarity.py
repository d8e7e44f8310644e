"""Homophily: the cosine similarity of friends' tastes, and permutation tests of it.

`tastes` has one row of tag weights per listener, and `friends` is the adjacency matrix of the same listeners.
"""

from itertools import pairwise

import numba
import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from groundswell.graphs.measures import round_mantissas
from groundswell.parallel import THREAD_COUNT, map_in_threads

MAX_SHUFFLED_LISTENERS = 1000
MAX_TESTED_PAIRS = 1000
PERMUTATION_COUNT = 999


def compute_cosines(tastes: csr_array, left_rows: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
    """Return the cosine similarity of each pair of non-empty rows. Fastest if equal `left_rows` are adjacent."""
    csr_arrays = tastes.indptr.astype(np.int64), tastes.indices.astype(np.int32, copy=False), tastes.data

    def multiply_pairs(pairs: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        left, right = np.array(pairs, np.int64)
        dot_products = np.zeros(len(left))
        _compute_dot_products(*csr_arrays, left, right, np.zeros(tastes.shape[1]), dot_products)
        return dot_products

    all_rows = np.arange(tastes.shape[0])
    norms = np.sqrt(multiply_pairs((all_rows, all_rows)))
    chunks = zip(np.array_split(left_rows, THREAD_COUNT), np.array_split(right_rows, THREAD_COUNT), strict=True)
    return np.concatenate(map_in_threads(multiply_pairs, chunks)) / (norms[left_rows] * norms[right_rows])


def compute_homophily(tastes: csr_array, friends: csr_array) -> np.ndarray:
    """Return each listener's mean cosine with those friends who have tag weights.

    It is NaN if the listener, or every friend, has none.
    """
    left_rows, right_rows = _get_friend_pairs(tastes, friends)
    similarities = compute_cosines(tastes, left_rows, right_rows)
    return _average_by_row(np.concatenate([left_rows, right_rows]), np.tile(similarities, 2), tastes.shape[0])


def compare_with_strangers(tastes: csr_array, friends: csr_array, seed: int = 0) -> pd.DataFrame:
    """Return one row per listener: the mean cosine with friends, and two baselines.

    `with_strangers` uses as many random listeners as the listener has friends. `with_shuffled` also shuffles the tags,
    and is NaN outside a sample of `MAX_SHUFFLED_LISTENERS`.
    """
    rng, listener_count = np.random.default_rng(seed), tastes.shape[0]
    left_rows = np.sort(np.concatenate(_get_friend_pairs(tastes, friends)))
    with_taste = np.flatnonzero(np.diff(tastes.indptr))
    offsets = rng.integers(1, max(len(with_taste), 2), len(left_rows))
    strangers = with_taste[(np.searchsorted(with_taste, left_rows) + offsets) % max(len(with_taste), 1)]

    # Shuffling the listener's tags is equivalent to shuffling each stranger's, and much cheaper.
    sample = np.sort(rng.permutation(np.unique(left_rows))[:MAX_SHUFFLED_LISTENERS])
    shuffled = tastes[sample].sorted_indices()
    for start, end in pairwise(shuffled.indptr):
        shuffled.indices[start:end] = rng.choice(tastes.shape[1], end - start, replace=False)
    is_sampled = np.isin(left_rows, sample)
    shuffled_rows = listener_count + np.searchsorted(sample, left_rows[is_sampled])
    shuffled_similarities = compute_cosines(
        vstack([tastes, shuffled], format="csr"), shuffled_rows, strangers[is_sampled]
    )
    return pd.DataFrame(
        {
            "homophily": compute_homophily(tastes, friends),
            "with_strangers": _average_by_row(left_rows, compute_cosines(tastes, left_rows, strangers), listener_count),
            "with_shuffled": _average_by_row(left_rows[is_sampled], shuffled_similarities, listener_count),
        }
    )


def compute_homophily_p_value(tastes: csr_array, friends: csr_array, seed: int = 0) -> float:
    """Return the one-sided p-value of friends' mean cosine, on a sample of `MAX_TESTED_PAIRS` pairs.

    The null hypothesis keeps the graph and reassigns tastes to listeners at random.
    """
    rng = np.random.default_rng(seed)
    pairs = np.array(_get_friend_pairs(tastes, friends))
    listeners = np.unique(pairs)
    sample = pairs[:, np.sort(rng.permutation(pairs.shape[1])[:MAX_TESTED_PAIRS])]
    sampled, sample_indices = np.unique(sample, return_inverse=True)
    assignments = [
        sample,
        *(rng.choice(listeners, len(sampled), replace=False)[sample_indices] for _ in range(PERMUTATION_COUNT)),
    ]
    left_rows, right_rows = np.concatenate(assignments, axis=1)
    order = np.argsort(left_rows)
    similarities = np.empty(len(left_rows))
    similarities[order] = compute_cosines(tastes, left_rows[order], right_rows[order])
    means = round_mantissas(similarities.reshape(len(assignments), -1).mean(axis=1))
    return float((means >= means[0]).mean())


def summarize_homophily(listeners: pd.DataFrame, p_value: float, seed: int = 0) -> pd.DataFrame:
    """Return the rows of `homophily_statistics`, from `compare_with_strangers` joined with `influence_measures`.

    The column `community` has each listener's community in the friendship graph.
    """
    rows = [
        ("cosine_with_friends", listeners["homophily"].mean(), p_value),
        ("cosine_with_strangers", listeners["with_strangers"].mean(), np.nan),
        ("cosine_with_shuffled", listeners["with_shuffled"].mean(), np.nan),
    ]
    similarities = {"friends": listeners["homophily"], "strangers": listeners["with_strangers"]}
    influence_counts = {"influencing": listeners["influence_degree"], "being_influenced": listeners["times_influenced"]}
    correlations, p_values = _compute_rank_correlations(
        pd.DataFrame(similarities), pd.DataFrame(influence_counts).fillna(0), listeners["community"].to_numpy(), seed
    )
    names = [f"correlation_{comparison}_{direction}" for comparison in similarities for direction in influence_counts]
    rows += zip(names, correlations.ravel(), p_values.ravel(), strict=True)
    return pd.DataFrame(rows, columns=["statistic", "value", "p_value"])


def _compute_rank_correlations(
    left: pd.DataFrame, right: pd.DataFrame, clusters: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return Spearman's correlation of each `left` column with each `right` column, and two-sided p-values.

    Friends' values are dependent, so the test flips the sign of each cluster's sum of rank products, where permuting
    listeners would overstate significance. Both results are NaN for a constant column.
    """
    rng = np.random.default_rng(seed)
    # Doubled, centred ranks are integers, so their products are exact.
    x, y = ((2 * values.rank().to_numpy() - len(values) - 1).astype(np.int64) for values in (left, right))
    observed = x.T @ y
    cluster_sums = np.zeros((clusters.max() + 1, *observed.shape), np.int64)
    np.add.at(cluster_sums, clusters, x[:, :, None] * y[:, None, :])
    shuffled = (np.tensordot(rng.choice([-1, 1], len(cluster_sums)), cluster_sums, 1) for _ in range(PERMUTATION_COUNT))
    extreme_counts = sum(abs(null_products) >= abs(observed) for null_products in shuffled)
    norms = np.outer(np.linalg.norm(x, axis=0), np.linalg.norm(y, axis=0))
    norms[norms == 0] = np.nan
    return observed / norms, np.where(np.isnan(norms), np.nan, (extreme_counts + 1) / (PERMUTATION_COUNT + 1))


def _get_friend_pairs(tastes: csr_array, friends: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair of friends once, if both have tag weights."""
    has_taste = np.diff(tastes.indptr) > 0
    left_rows, right_rows = friends.nonzero()
    is_kept = (left_rows < right_rows) & has_taste[left_rows] & has_taste[right_rows]
    return left_rows[is_kept], right_rows[is_kept]


def _average_by_row(rows: np.ndarray, values: np.ndarray, listener_count: int) -> np.ndarray:
    """Return the mean of `values` for each index in `rows`; NaN for an absent index."""
    counts = np.bincount(rows, minlength=listener_count)
    return round_mantissas(
        np.divide(
            np.bincount(rows, values, listener_count), counts, out=np.full(listener_count, np.nan), where=counts > 0
        )
    )


@numba.njit(cache=True, nogil=True)
def _compute_dot_products(
    indptr: np.ndarray,
    tags: np.ndarray,
    weights: np.ndarray,
    left_rows: np.ndarray,
    right_rows: np.ndarray,
    dense_row: np.ndarray,
    dot_products: np.ndarray,
) -> None:
    """Fill `dot_products` for pairs of CSR rows. The zeroed work array `dense_row` caches the current left row."""
    for pair in range(len(left_rows)):
        left_row, right_row = left_rows[pair], right_rows[pair]
        if pair == 0 or left_rows[pair - 1] != left_row:
            for entry in range(indptr[left_row], indptr[left_row + 1]):
                dense_row[tags[entry]] = weights[entry]
        total = 0.0
        for entry in range(indptr[right_row], indptr[right_row + 1]):
            total += dense_row[tags[entry]] * weights[entry]
        dot_products[pair] = total
        if pair + 1 == len(left_rows) or left_rows[pair + 1] != left_row:
            for entry in range(indptr[left_row], indptr[left_row + 1]):
                dense_row[tags[entry]] = 0
