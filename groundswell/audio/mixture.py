"""Diagonal-covariance Gaussian mixtures: fitting, homogenisation (dropping components) and KL divergence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_KMEANS_STEPS, _MAX_EM_STEPS, _TOLERANCE = 3, 25, 0.02
_PADDING_LOG_WEIGHT = -1e30  # For the components that pad a mixture to the common size.


@dataclass(frozen=True)
class Mixture:
    """A Gaussian mixture. `activations` is each component's median log-likelihood over the training frames."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    activations: np.ndarray

    def compute_log_likelihoods(self, frames: np.ndarray) -> np.ndarray:
        """Return unweighted log-densities of shape (components, frames)."""
        return _compute_coefficients(self.means, self.variances) @ _compute_moments(frames.astype(np.float64)).T

    def to_bytes(self) -> bytes:
        return np.column_stack([self.weights, self.activations, self.means, self.variances]).astype("<f4").tobytes()

    @staticmethod
    def from_bytes(buffer: bytes, dimensions: int) -> Mixture:
        rows = np.frombuffer(buffer, "<f4").reshape(-1, 2 + 2 * dimensions)
        return Mixture(rows[:, 0], rows[:, 2 : 2 + dimensions], rows[:, 2 + dimensions :], rows[:, 1])

    @property
    def distances_from_centroid(self) -> np.ndarray:
        return np.linalg.norm(self.means - self.weights @ self.means, axis=1)

    def homogenise_by_distance(self, threshold: float) -> Mixture:
        """Repeatedly drop the component farthest from the centroid until all are within `threshold` of it."""
        mixture = self
        while len(mixture.weights) > 1:
            distances = mixture.distances_from_centroid
            if distances.max() <= threshold:
                break
            mixture = mixture._select_components(np.arange(len(distances)) != distances.argmax())
        return mixture

    def homogenise_by_activation(self, threshold: float) -> Mixture:
        """Drop the components whose activation is under `threshold`, keeping at least the most active."""
        return self._select_components(self.activations >= min(threshold, self.activations.max()))

    def _select_components(self, mask: np.ndarray) -> Mixture:
        weights = self.weights[mask]
        return Mixture(weights / weights.sum(), self.means[mask], self.variances[mask], self.activations[mask])


def fit_mixture(frames: np.ndarray, component_count: int, *, variance_floor: float, seed: int = 0) -> Mixture:
    """Fit `frames` (frames, dimensions) by expectation maximisation, initialized by k-means. Drop empty components."""
    centre = frames.mean(axis=0, dtype=np.float64)
    # A low-variance component far from the centre, such as one for silence, needs double precision.
    dtype = np.float32 if variance_floor > 0.1 else np.float64
    moments = _compute_moments((frames - centre).astype(dtype))
    dimensions = frames.shape[1]
    means = moments[np.random.default_rng(seed).permutation(len(frames))[:component_count], dimensions:-1]
    for _ in range(_KMEANS_STEPS):
        nearest = (_compute_coefficients(means, np.ones_like(means)).astype(dtype) @ moments.T).argmax(axis=0)
        responsibilities = (nearest == np.arange(len(means))[:, None]).astype(dtype)
        weights, means, variances = _run_m_step(responsibilities, moments, variance_floor)
    log_likelihood = -np.inf
    for _ in range(_MAX_EM_STEPS):
        responsibilities = _compute_coefficients(means, variances, np.log(weights)).astype(dtype) @ moments.T
        max_terms = responsibilities.max(axis=0)
        # Clip the exponent, because arithmetic on subnormal numbers is slow.
        responsibilities = np.exp(np.maximum(responsibilities - max_terms, -40))
        totals = responsibilities.sum(axis=0)
        weights, means, variances = _run_m_step(responsibilities / totals, moments, variance_floor)
        previous_log_likelihood, log_likelihood = log_likelihood, np.mean(max_terms + np.log(totals))
        if log_likelihood - previous_log_likelihood < _TOLERANCE:
            break
    activations = np.median(_compute_coefficients(means, variances).astype(dtype) @ moments.T, axis=1)
    return Mixture(weights, means + centre, variances, activations)


class MixtureBatch:
    """Mixtures padded to one size, for the variational approximation of KL divergence (Hershey and Olsen 2007)."""

    def __init__(self, mixtures: Sequence[Mixture]) -> None:
        max_components, dimensions = max(len(m.weights) for m in mixtures), mixtures[0].means.shape[1]
        self.weights = np.zeros((len(mixtures), max_components))
        self.moments = np.zeros((len(mixtures), max_components, 2 * dimensions + 1))
        self.coefficients = np.zeros_like(self.moments)
        self.coefficients[..., -1] = _PADDING_LOG_WEIGHT
        for row, mixture in enumerate(mixtures):
            count, means = len(mixture.weights), mixture.means.astype(np.float64)
            self.weights[row, :count] = mixture.weights
            self.moments[row, :count] = _compute_moments(means)
            self.moments[row, :count, :dimensions] += mixture.variances
            self.coefficients[row, :count] = _compute_coefficients(means, mixture.variances, np.log(mixture.weights))
        self.self_log_likelihood = np.array(
            [self._bound_log_likelihood([row], [row])[0] for row in range(len(mixtures))]
        )

    def compute_divergences(self, row: int, others: np.ndarray) -> np.ndarray:
        """Return the symmetric KL divergence in nats between mixture `row` and each of `others`."""
        forward, backward = (
            self.self_log_likelihood[row] - self._bound_log_likelihood([row], others),
            self.self_log_likelihood[others] - self._bound_log_likelihood(others, [row]),
        )
        return np.maximum(forward + backward, 0)

    def _bound_log_likelihood(
        self, sources: Sequence[int] | np.ndarray, models: Sequence[int] | np.ndarray
    ) -> np.ndarray:
        """Return a lower bound on the expected log-likelihood of `sources` under `models`. One must have length 1."""
        terms = self.coefficients[models] @ self.moments[sources].transpose(0, 2, 1)
        max_terms = terms.max(axis=1, keepdims=True)
        terms -= max_terms
        totals = np.exp(np.maximum(terms, -40, dtype=np.float32)).sum(axis=1)
        return ((max_terms[:, 0] + np.log(totals)) * self.weights[sources]).sum(axis=1)


def _compute_moments(points: np.ndarray) -> np.ndarray:
    """Return [x², x, 1] for each row x of `points`."""
    return np.hstack([points**2, points, np.ones((len(points), 1), points.dtype)])


def _compute_coefficients(means: np.ndarray, variances: np.ndarray, log_weights: np.ndarray | float = 0) -> np.ndarray:
    """Return the matrix that maps `_compute_moments(points)` to each component's log-density, in one product."""
    variances = variances.astype(means.dtype)
    constants = log_weights - (np.log(2 * np.pi * variances) + means**2 / variances).sum(axis=1) / 2
    return np.column_stack([-0.5 / variances, means / variances, constants])


def _run_m_step(
    responsibilities: np.ndarray, moments: np.ndarray, variance_floor: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the weights, means and floored variances of the non-empty components."""
    sums = (responsibilities @ moments).astype(np.float64)
    sums = sums[sums[:, -1] > 0.5]
    squares, means = np.hsplit(sums[:, :-1] / sums[:, -1:], 2)
    return sums[:, -1] / sums[:, -1].sum(), means, np.maximum(squares - means**2, variance_floor)
