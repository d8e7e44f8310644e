"""Changes of each place's normalized chart vector, and their lagged dot products between places."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from groundswell.places.chart_matrices import ChartMatrices

WINDOW_WEEKS = 4
MAX_STEP_RATIO = 8  # Relative to the place's mean absolute step in that week.
DENSE_SHARE = 1 / 20  # Dense multiplication is faster for artists who chart in more than this share of places.

type PlaceVectors = tuple[csr_array, np.ndarray]  # One week's place x artist matrix, and a mask of the valid places.


@dataclass(frozen=True)
class LaggedProducts:
    """Dot products of a follower's change in one week and a leader's change `lag` weeks earlier.

    Arrays are lag x week x follower x leader, with NaN where either change includes a masked week or the places are not
    comparable. `velocities` uses four-week windows, and `steps` single weeks.
    """

    velocities: np.ndarray
    steps: np.ndarray

    def slice_weeks(self, start_week: int, end_week: int) -> LaggedProducts:
        """Keep the products whose follower's change lies within the week indices [`start_week`, `end_week`)."""
        return LaggedProducts(
            self.velocities[:, start_week + 2 * WINDOW_WEEKS - 1 : end_week], self.steps[:, start_week + 1 : end_week]
        )


def iter_normalized_windows(
    matrices: ChartMatrices, window_weeks: int = WINDOW_WEEKS, power: float = 1
) -> Iterator[PlaceVectors]:
    """Yield each week's listen matrix, as the paper defines it: the sum of the last `window_weeks` charts.

    The sum is raised to `power`, and each row scaled to unit length. A row with a masked week is zero and invalid.
    """
    for week in range(len(matrices.weeks)):
        window = slice(max(week - window_weeks + 1, 0), week + 1)
        first, *others = matrices.charts[window]
        total = sum(others, first).power(power)
        norms = np.sqrt(total.power(2).sum(axis=1))
        is_valid = (matrices.is_used[window].sum(axis=0) == window_weeks) & (norms > 0)
        total.data *= np.repeat(is_valid / np.where(is_valid, norms, 1), np.diff(total.indptr))
        yield total, is_valid


def iter_differences(vectors: Iterable[PlaceVectors], lag_weeks: int) -> Iterator[PlaceVectors]:
    """Yield each week's vectors minus those of `lag_weeks` earlier. A row is valid if both of its operands are."""
    recent: deque[PlaceVectors] = deque(maxlen=lag_weeks + 1)
    for current, is_valid in vectors:
        recent.append((current, is_valid))
        earlier, was_valid = recent[0]
        yield current - earlier, is_valid & was_valid & (len(recent) > lag_weeks)


def compute_lagged_products(
    differences: Iterable[PlaceVectors], week_count: int, pair_mask: np.ndarray, max_lag: int
) -> np.ndarray:
    """Return lag x week x follower x leader dot products, with NaN outside `pair_mask` and for invalid rows.

    Only `max_lag` + 1 weeks of `differences` are held in memory.
    """
    products = np.full((max_lag + 1, week_count, *pair_mask.shape), np.nan, np.float32)
    recent: deque[PlaceVectors] = deque(maxlen=max_lag + 1)
    with threadpool_limits(1):  # BLAS threads contend on matrices this small when the machine is busy.
        for week, (difference, is_valid) in enumerate(differences):
            sparse_part = difference.astype(np.float32)
            by_artist = sparse_part.T.tocsr()
            recent.appendleft((by_artist, is_valid))
            place_counts = np.diff(by_artist.indptr)
            common_artists = np.flatnonzero(place_counts > max(DENSE_SHARE * len(is_valid), 2))
            dense_part = by_artist[common_artists].toarray().T
            sparse_part.data[np.isin(sparse_part.indices, common_artists)] = 0
            sparse_part.eliminate_zeros()
            for lag, (earlier, was_valid) in enumerate(recent):
                if (is_valid_pair := is_valid[:, None] & was_valid & pair_mask).any():
                    product = dense_part @ earlier[common_artists].toarray() + (sparse_part @ earlier).toarray()
                    np.copyto(products[lag, week], product, where=is_valid_pair)
    return products


def compute_velocity_products(matrices: ChartMatrices, max_lag: int) -> np.ndarray:
    """Return the lagged products of the paper's velocities: each four-week window minus the preceding one."""
    velocities = iter_differences(iter_normalized_windows(matrices), WINDOW_WEEKS)
    return compute_lagged_products(velocities, len(matrices.weeks), matrices.is_comparable, max_lag)


def compute_products(matrices: ChartMatrices, max_lag: int) -> LaggedProducts:
    """Return the lagged products of velocities and of steps.

    A step is the one-week change of the square-rooted chart. It resolves lags better than a velocity, and is less
    dominated by the top artists.
    """
    steps = map(_clip_steps, iter_differences(iter_normalized_windows(matrices, 1, power=0.5), 1))
    return LaggedProducts(
        compute_velocity_products(matrices, max_lag),
        compute_lagged_products(steps, len(matrices.weeks), matrices.is_comparable, max_lag),
    )


def _clip_steps(steps: PlaceVectors) -> PlaceVectors:
    """Clip each artist's step in place, so that one release-week spike cannot dominate the dot product."""
    differences, is_valid = steps
    sizes = np.diff(differences.indptr)
    limit = np.repeat(MAX_STEP_RATIO * abs(differences).sum(axis=1) / np.maximum(sizes, 1), sizes)
    np.clip(differences.data, -limit, limit, out=differences.data)
    return differences, is_valid
