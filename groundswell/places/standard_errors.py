"""Means and standard errors of weekly series. The first axis is the week, and NaN is a missing value."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

MIN_WEEKS = 8
WEEKS_PER_DEGREE_OF_FREEDOM = 4


@dataclass(frozen=True)
class MeanEstimate:
    """The elementwise mean of `count` weekly values, with its standard error."""

    value: np.ndarray
    standard_error: np.ndarray  # NaN with under `MIN_WEEKS` values.
    degrees_of_freedom: np.ndarray
    count: np.ndarray

    @property
    def t_statistic(self) -> np.ndarray:
        return self.value / np.maximum(self.standard_error, 1e-12)

    @property
    def p_value(self) -> np.ndarray:
        """The one-sided p-value for a positive mean, or 1 if there is no standard error."""
        return np.nan_to_num(stdtr(self.degrees_of_freedom, -self.t_statistic), nan=1)

    @property
    def margin(self) -> np.ndarray:
        """The half-width of the 95% confidence interval."""
        unique_degrees, inverse = np.unique(self.degrees_of_freedom, return_inverse=True)
        return stdtrit(unique_degrees, 0.975)[inverse] * self.standard_error


def estimate_iid_mean(series: np.ndarray) -> MeanEstimate:
    """Estimate the mean with the t-test's standard error, which assumes independent weeks."""
    value, count, deviations = _centre_series(series)
    degrees_of_freedom = np.where(count >= MIN_WEEKS, count - 1, np.nan)
    return MeanEstimate(
        value, np.sqrt((deviations**2).sum(axis=0) / (count * degrees_of_freedom)), degrees_of_freedom, count
    )


def estimate_autocorrelated_mean(series: np.ndarray) -> MeanEstimate:
    """Estimate the mean with a standard error that allows for autocorrelation.

    Uses the equal-weighted cosine (EWC) estimator of the long-run variance (Lazarus, Lewis, Stock and Watson, 2018),
    under which the t-statistic follows Student's t distribution.
    """
    value, count, deviations = _centre_series(series)
    week_count = len(series)
    frequencies = np.arange(1, max(week_count // WEEKS_PER_DEGREE_OF_FREEDOM, 2) + 1)
    cosines = np.cos(np.pi * np.outer(frequencies, np.arange(week_count) + 0.5) / max(week_count, 1)).astype(
        deviations.dtype
    )
    powers = 2 * np.tensordot(cosines, deviations, 1).astype(float) ** 2
    # A slow trend concentrates power in the lowest frequencies, which the mean over all would underestimate.
    power = np.maximum(powers.mean(axis=0), powers[: max(len(frequencies) // 4, 2)].mean(axis=0))
    degrees_of_freedom = np.where(count >= MIN_WEEKS, np.maximum(count // WEEKS_PER_DEGREE_OF_FREEDOM, 2), np.nan)
    # Correct for the power that centring removes from a series with gaps.
    lost_share = (1 - count / max(week_count, 1)) / (degrees_of_freedom + 1)
    return MeanEstimate(value, np.sqrt(power / (1 - lost_share)) / np.maximum(count, 1), degrees_of_freedom, count)


def _centre_series(series: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean, the number of observed weeks, and the deviations from the mean, with 0 for missing weeks."""
    is_observed = ~np.isnan(series)
    count, deviations = is_observed.sum(axis=0), np.where(is_observed, series, 0)
    mean = deviations.sum(axis=0, dtype=float) / np.maximum(count, 1)
    deviations -= mean.astype(series.dtype)
    deviations *= is_observed
    return np.where(count > 0, mean, np.nan), count, deviations
