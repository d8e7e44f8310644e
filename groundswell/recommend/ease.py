"""EASE (Steck 2019): each song predicted from the others by ridge regression, solved in closed form."""

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array

from groundswell.parallel import map_in_threads
from groundswell.recommend.sparse_topk import compute_gram_matrix, scale_matrix, select_row_top_k

# A weak and a strong L2 penalty. The blend weights the two models on validation data.
PENALTIES = (15, 120)
WEIGHTS_PER_SONG = 200  # Keeping only the largest weights cost no NDCG on validation data.
# Columns are scaled by their member count to this power, which also makes one penalty suit any site size.
_POPULARITY_EXPONENT = -0.25


def select_ease_songs(taste: csr_array, song_count: int) -> np.ndarray:
    """Return the sorted indices of the `song_count` songs with the most members, without those that have one."""
    member_counts = np.bincount(taste.indices, minlength=taste.shape[1])
    top_songs = np.argsort(-member_counts, kind="stable")[:song_count]
    return np.sort(top_songs[member_counts[top_songs] > 1]).astype(np.int32)


def fit_ease(taste: csr_array, songs: np.ndarray) -> list[csr_array]:
    """Return a (songs, songs) matrix for each of `PENALTIES`, with the largest weights from each of `songs`."""
    shape = taste.shape[1], taste.shape[1]
    if not len(songs):
        return [csr_array(shape, dtype=np.float32) for _ in PENALTIES]
    scale = (np.bincount(taste.indices)[songs] ** _POPULARITY_EXPONENT).astype(np.float32)
    data = scale_matrix(taste[:, songs], columns=scale)
    is_wide = data.shape[0] < len(songs)  # The member Gram matrix is then the smaller one to invert.
    gram = compute_gram_matrix(data.T.tocsr() if is_wide else data)

    def solve_weights(penalty: float) -> csr_array:
        inverse = _invert_regularized(gram, penalty)
        if is_wide:  # Woodbury's identity, up to a factor that cancels below.
            inverse = data.T @ np.ascontiguousarray((data.T @ inverse).T)
            inverse[np.diag_indices(len(songs))] -= 1
        inverse /= -inverse.diagonal() * scale
        weights = select_row_top_k(inverse, WEIGHTS_PER_SONG).to_sparse(len(songs)).tocoo()
        return csr_array((weights.data * scale[weights.row], (songs[weights.row], songs[weights.col])), shape=shape)

    return map_in_threads(solve_weights, PENALTIES)


def _invert_regularized(gram: np.ndarray, penalty: float) -> np.ndarray:
    """Return the inverse of `gram + penalty * I`, by Cholesky factorization."""
    matrix = gram.copy()
    matrix[np.diag_indices(len(matrix))] += penalty
    cholesky, _ = lapack.spotrf(matrix.T, overwrite_a=True)
    triangle, _ = lapack.spotri(cholesky, overwrite_c=True)
    inverse = np.add(triangle, triangle.T, order="C")
    np.fill_diagonal(inverse, triangle.diagonal())
    return inverse
