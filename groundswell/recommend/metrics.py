"""Ranking metrics and top-k selection."""

import numpy as np
from scipy.sparse import csr_array

from groundswell.recommend.sparse_topk import NO_INDEX

EVALUATION_K = 10


def mark_relevant(song_ids: np.ndarray, relevant: csr_array) -> np.ndarray:
    """Return whether each entry of `song_ids` is nonzero in the same row of `relevant`. Padding is never relevant."""
    rows = np.arange(len(song_ids)).repeat(song_ids.shape[1])
    return (relevant[rows, song_ids.ravel()].reshape(song_ids.shape) > 0) & (song_ids != NO_INDEX)


def compute_ndcg(is_hit: np.ndarray, relevant_counts: np.ndarray) -> np.ndarray:
    """Return each row's NDCG with binary relevance, at k = the row length.

    Each of `relevant_counts` must be positive.
    """
    discounts = 1 / np.log2(np.arange(is_hit.shape[1]) + 2)
    return is_hit @ discounts / discounts.cumsum()[np.minimum(relevant_counts, len(discounts)) - 1]


def select_top_k_indices(scores: np.ndarray, song_ids: np.ndarray, k: int) -> np.ndarray:
    """Return the column indices of each row's `k` highest scores. Padding sorts last, and ties keep their order."""
    return np.argsort(np.where(song_ids == NO_INDEX, np.inf, -scores), axis=1, kind="stable")[:, :k]
