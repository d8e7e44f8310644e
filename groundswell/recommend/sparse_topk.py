"""Selected entries of sparse matrix products that are too large to materialize.

Rows are independent, so results do not depend on the thread count.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy.sparse import csr_array

from groundswell.parallel import map_in_threads
from groundswell.recommend.prefetch import prefetch_element

NO_INDEX = -1  # Pads a row of column indices.
_ROWS_PER_TASK = 256
_PREFETCH_DISTANCE, _PREFETCH_ENTRIES, _ENTRIES_PER_CACHE_LINE = 3, 208, 16
_MAX_COLUMN = 2**31 - 1
_MAX_COLUMNS_PER_TERM = 16  # Up to this ratio, scanning a whole accumulator is faster than listing its nonzeros.


class CsrArrays(NamedTuple):
    """A CSR matrix with fixed dtypes, so that a kernel compiles once. Unsigned indices need no negative-index check."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: csr_array) -> CsrArrays:
        indptr, indices = (
            part.astype(np.int32, copy=False).view(np.uint32) for part in (matrix.indptr, matrix.indices)
        )
        return cls(indptr, indices, matrix.data.astype(np.float32, copy=False))


class TopK(NamedTuple):
    """Each row's highest positive entries in descending order; the lower column wins a tie."""

    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def create_empty(cls, row_count: int, k: int) -> TopK:
        return cls(np.full((row_count, k), NO_INDEX, np.int32), np.zeros((row_count, k), np.float32))

    def to_sparse(self, column_count: int) -> csr_array:
        is_filled = self.columns != NO_INDEX
        indptr = np.r_[0, is_filled.sum(axis=1).cumsum()].astype(np.int32)
        return csr_array(
            (self.values[is_filled], self.columns[is_filled], indptr), shape=(len(is_filled), column_count)
        )


def multiply_top_k(
    left: csr_array, right: csr_array, k: int, excluded: csr_array, set_sizes: np.ndarray | None = None
) -> TopK:
    """Return the `k` highest positive entries in each row of `left @ right`, except the stored entries of `excluded`.

    With `set_sizes`, the entries are sizes of set intersections, and are converted to Jaccard similarities.
    """
    top_k = TopK.create_empty(left.shape[0], k)
    set_sizes = np.zeros(0, np.float32) if set_sizes is None else set_sizes.astype(np.float32)
    matrices = map(CsrArrays.from_matrix, (left, right, excluded))
    run_row_batches(_compute_top_k, left.shape[0], *matrices, right.shape[1], set_sizes, *top_k)
    return top_k


def select_row_top_k(matrix: np.ndarray, k: int) -> TopK:
    """Return the `k` highest positive entries in each row of a dense float32 `matrix`."""
    top_k = TopK.create_empty(len(matrix), k)
    _select_dense_top_k(np.ascontiguousarray(matrix), *top_k)
    return top_k


def compute_gram_matrix(data: csr_array) -> np.ndarray:
    """Return `data.T @ data` as a dense array."""
    gram = np.zeros((data.shape[1], data.shape[1]), np.float32)
    run_row_batches(_multiply_into_dense, len(gram), *map(CsrArrays.from_matrix, (data.T.tocsr(), data)), gram)
    return gram


def multiply_row_pairs(left: csr_array, right: csr_array, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    """Return the dot product of `left[rows[i]]` and `right[other_rows[i]]` for each i."""
    batch_starts = range(0, len(rows), 20_000)
    batches = [
        left[rows[start : start + 20_000]].multiply(right[other_rows[start : start + 20_000]]).sum(axis=1)
        for start in batch_starts
    ]
    return np.concatenate([np.zeros(0, np.float32), *batches])


def scale_matrix(matrix: csr_array, rows: np.ndarray | float = 1, columns: np.ndarray | float = 1) -> csr_array:
    """Return a float32 matrix with each row and column multiplied by its factor."""
    values = np.broadcast_to(np.float32(rows), matrix.shape[0]).repeat(np.diff(matrix.indptr))
    values *= np.broadcast_to(np.float32(columns), matrix.shape[1])[matrix.indices]
    values *= matrix.data
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def normalize_rows(matrix: csr_array) -> csr_array:
    """Scale each non-empty row to unit L2 norm."""
    return scale_matrix(matrix, rows=1 / np.maximum(np.sqrt(matrix.power(2).sum(axis=1)), 1e-9))


def run_row_batches(kernel: Callable[..., None], row_count: int, *arguments: object) -> None:
    """Call `kernel(start, stop, *arguments)` for each batch of rows, in threads if there are several."""

    def run_batch(start: int) -> None:
        kernel(start, min(start + _ROWS_PER_TASK, row_count), *arguments)

    if row_count <= _ROWS_PER_TASK:
        run_batch(0)
    else:
        map_in_threads(run_batch, range(0, row_count, _ROWS_PER_TASK))


@numba.njit(cache=True, nogil=True, inline="always")
def _prefetch_row(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, row: int) -> None:
    for entry in range(indptr[row], min(indptr[row + 1], indptr[row] + _PREFETCH_ENTRIES), _ENTRIES_PER_CACHE_LINE):
        prefetch_element(indices, entry)
        prefetch_element(data, entry)


@numba.njit(cache=True, nogil=True)
def accumulate_rows(matrix: CsrArrays, rows: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    """Add each of `rows` of `matrix`, times its weight, to `totals`."""
    indptr, indices, data = matrix
    for index in range(len(rows)):
        _prefetch_row(indptr, indices, data, rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)])
        weight = weights[index]
        for entry in range(indptr[rows[index]], indptr[rows[index] + 1]):
            totals[indices[entry]] += weight * data[entry]


@numba.njit(cache=True, nogil=True)
def _find_lower_bound(bits: np.ndarray, k: int) -> np.int32:
    """Return a positive lower bound of the `k`-th highest of `bits`, the int32 view of float32 values.

    Positive floats order like their bit patterns. The bisection's counting vectorizes, unlike a partial sort.
    """
    threshold = np.int32(1)
    for bit in range(30, 19, -1):
        trial, count = np.int32(threshold + (1 << bit)), np.int32(0)
        for index in range(len(bits)):
            count = np.int32(count + np.int32(bits[index] >= trial))
        if count >= k:
            threshold = trial
    return threshold


@numba.njit(cache=True, nogil=True)
def select_top_k(columns: np.ndarray, values: np.ndarray, top_columns: np.ndarray, top_values: np.ndarray) -> None:
    """Write the highest positive `values` and their `columns` in descending order, padded with 0 and `NO_INDEX`."""
    k, bits, top_bits = len(top_values), values.view(np.int32), top_values.view(np.int32)
    # A key orders by value, then by descending column. The keys are distinct, as the columns are.
    threshold, keys = _find_lower_bound(bits, k), np.empty(len(bits), np.int64)
    count: Any = np.int64(0)  # A plain 0 would compile the callee again, for the literal.
    for index in range(len(bits)):
        if bits[index] >= threshold:
            keys[count] = np.int64(bits[index]) << 32 | _MAX_COLUMN - columns[index]
            count += 1
    min_key = 0
    if count > 2 * k + 64:  # Many values are nearly equal: find the k-th highest key, to skip the others.
        for bit in range(62, -1, -1):
            if _count_higher_keys(keys, count, min_key + (1 << bit) - 1) >= k:
                min_key += 1 << bit
    for rank in range(k):
        top_columns[rank], top_bits[rank] = NO_INDEX, 0
    for index in range(count):
        rank = _count_higher_keys(keys, count, keys[index]) if keys[index] >= min_key else k
        if rank < k:
            top_columns[rank], top_bits[rank] = _MAX_COLUMN - (keys[index] & _MAX_COLUMN), keys[index] >> 32


@numba.njit(cache=True, nogil=True)
def _count_higher_keys(keys: np.ndarray, key_count: int, key: int) -> int:
    count = 0
    for index in range(key_count):
        count += keys[index] > key
    return count


@numba.njit(cache=True, nogil=True)
def multiply_row(
    matrix: CsrArrays, rows: np.ndarray, weights: np.ndarray, totals: np.ndarray, touched: np.ndarray
) -> np.int64:
    """Like `accumulate_rows` on zeroed `totals`. List the nonzero columns in `touched`, and return their count."""
    (indptr, indices, data), count = matrix, np.uint64(0)
    for index in range(len(rows)):
        _prefetch_row(indptr, indices, data, rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)])
        weight = weights[index]
        for entry in range(indptr[rows[index]], indptr[rows[index] + 1]):
            column = indices[entry]
            before = totals[column]
            totals[column] = after = before + weight * data[entry]
            touched[count] = column
            count += np.uint64((before == 0) & (after != 0))
    return np.int64(count)


@numba.njit(cache=True, nogil=True)
def list_top_entries(totals: np.ndarray, k: int, columns: np.ndarray, values: np.ndarray) -> np.int64:
    """Write a small superset of the `k` highest positive `totals` to `columns` and `values`, and return its size.

    The k-th highest of the blocks' maxima is a lower bound of the k-th highest entry, so most blocks are read once.
    """
    bits, block_size = totals.view(np.int32), 64 * (1 + int(np.sqrt(len(totals) / k)) // 64)
    maxima = np.empty(-(-len(bits) // block_size), np.int32)
    for block_index in range(len(maxima)):
        block, maximum = bits[block_index * block_size : (block_index + 1) * block_size], np.int32(0)
        for offset in range(len(block)):
            maximum = max(maximum, block[offset])
        maxima[block_index] = maximum
    threshold, count = _find_lower_bound(maxima, k), np.uint64(0)
    for block_index in range(len(maxima)):
        if maxima[block_index] >= threshold:
            block = bits[block_index * block_size : (block_index + 1) * block_size]
            for offset in range(len(block)):
                if block[offset] >= threshold:
                    columns[count] = block_index * block_size + offset
                    count += np.uint64(1)
    for index in range(count):
        values[index] = totals[columns[index]]
    return np.int64(count)


@numba.njit(cache=True, nogil=True)
def is_dense_product(matrix: CsrArrays, rows: np.ndarray, column_count: int) -> bool:
    """Whether the sum of `rows` has enough terms to use `list_top_entries` instead of `multiply_row`."""
    term_count = np.int64(0)
    for row in rows:
        term_count += np.int64(matrix.indptr[row + 1]) - np.int64(matrix.indptr[row])
    return bool(term_count * _MAX_COLUMNS_PER_TERM >= column_count)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _compute_top_k(
    start: int,
    stop: int,
    left: CsrArrays,
    right: CsrArrays,
    excluded: CsrArrays,
    column_count: int,
    set_sizes: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """Gustavson's row-wise product, with a dense accumulator."""
    totals, sums = np.zeros(column_count, np.float32), np.empty(column_count, np.float32)
    touched = np.empty(column_count + 1, np.uint32)
    for row in range(start, stop):
        first, end = left.indptr[row], left.indptr[row + 1]
        rows, weights = left.indices[first:end], left.data[first:end]
        if is_dense := not len(set_sizes) and is_dense_product(right, rows, column_count):
            accumulate_rows(right, rows, weights, totals)
        else:
            count = multiply_row(right, rows, weights, totals, touched)
        for entry in range(excluded.indptr[row], excluded.indptr[row + 1]):
            totals[excluded.indices[entry]] = 0
        if is_dense:
            count = list_top_entries(totals, values.shape[1], touched, sums)
            totals.fill(0)
        else:
            for index in range(count):
                column = touched[index]
                sums[index], totals[column] = totals[column], 0
                if len(set_sizes):
                    sums[index] /= set_sizes[row] + set_sizes[column] - sums[index]
        select_top_k(touched[:count], sums[:count], columns[row], values[row])


@numba.njit(cache=True, nogil=True)
def _multiply_into_dense(start: int, stop: int, left: CsrArrays, right: CsrArrays, product: np.ndarray) -> None:
    for row in range(start, stop):
        first, end = left.indptr[row], left.indptr[row + 1]
        accumulate_rows(right, left.indices[first:end], left.data[first:end], product[row])


@numba.njit(cache=True, nogil=True)
def _select_dense_top_k(matrix: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    all_columns = np.arange(matrix.shape[1]).astype(np.uint32)
    for row in range(len(matrix)):
        select_top_k(all_columns, matrix[row], columns[row], values[row])
