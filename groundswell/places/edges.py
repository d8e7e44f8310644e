"""Significance tests for leader-follower edges: the paper's, and a robust one that controls the false discovery rate.

Matrices are follower x leader. A velocity is the change between consecutive four-week windows of a place's chart, and a
step is the change between consecutive weeks.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from groundswell.places.lagged_products import LaggedProducts
from groundswell.places.settings import PlacesSettings
from groundswell.places.standard_errors import MeanEstimate, estimate_autocorrelated_mean, estimate_iid_mean

PAPER_ALPHA = 0.01
# Thresholds relative to the correlation of two places' steps at lag 0.
MIN_LAGGED_RATIO, MIN_ASYMMETRY_RATIO = 0.1, 0.25
MIN_PEAK_RATIO = 3  # The step correlation at the best lag, relative to that at the worst lag.
MIN_T_STATISTIC = 3


@dataclass(frozen=True)
class PairStatistics:
    """Test statistics for each follower and leader. `effect` is the correlation minus that in the reverse direction."""

    lag: np.ndarray
    correlation: MeanEstimate
    effect: MeanEstimate
    p_value: np.ndarray  # Before any adjustment for the number of pairs.
    is_eligible: np.ndarray  # Whether the pair meets the test's other conditions.
    is_tested: np.ndarray


def compute_pair_statistics(products: LaggedProducts, settings: PlacesSettings) -> PairStatistics:
    """Run the test that `settings.test` selects on every pair of places."""
    return run_paper_test(products.velocities) if settings.test == "paper" else run_robust_test(products)


def select_edges(
    statistics: PairStatistics, places: np.ndarray, settings: PlacesSettings, place_indices: Iterable[int] = ()
) -> pd.DataFrame:
    """Return one row per significant edge among `place_indices`, or among all places if that is empty.

    The robust test adjusts p-values with the Benjamini-Hochberg procedure.
    """
    is_member = np.isin(np.arange(len(places)), list(place_indices) or np.arange(len(places)))
    is_tested = statistics.is_tested & is_member & is_member[:, None]
    p_values = np.where(statistics.is_eligible, statistics.p_value, 1)
    if settings.test == "robust" and is_tested.any():
        p_values[is_tested] = false_discovery_control(p_values[is_tested])
    alpha = PAPER_ALPHA if settings.test == "paper" else settings.false_discovery_rate
    follower, leader = pairs = np.nonzero(is_tested & (p_values < alpha))
    effect, margin = statistics.effect.value[pairs], statistics.effect.margin[pairs]
    return pd.DataFrame(
        {
            "follower": places[follower],
            "leader": places[leader],
            "lag_weeks": statistics.lag[pairs],
            "correlation": statistics.correlation.value[pairs],
            "effect": effect,
            "low": effect - margin,
            "high": effect + margin,
            "adjusted_p_value": p_values[pairs],
            "week_count": statistics.correlation.count[pairs],
        }
    )


def run_paper_test(velocities: np.ndarray) -> PairStatistics:
    """Run a one-sample t-test at each pair's best lag, and a paired t-test where both directions are significant."""
    lag = _find_best_lag([estimate_iid_mean(series) for series in velocities])
    best_products = _select_series_at_lag(velocities, lag)
    correlation, contrast = estimate_iid_mean(best_products), estimate_iid_mean(best_products - best_products.mT)
    p_value = np.minimum(2 * correlation.p_value, 1)
    is_reverse_significant = p_value.T < PAPER_ALPHA
    p_value = np.where(is_reverse_significant, np.maximum(p_value, np.minimum(2 * contrast.p_value, 1)), p_value)
    effect = estimate_iid_mean(best_products - _select_series_at_lag(velocities.mT, lag))
    return PairStatistics(
        lag, correlation, effect, p_value, correlation.value > 0, ~np.isnan(correlation.standard_error)
    )


def run_robust_test(products: LaggedProducts) -> PairStatistics:
    """Test whether, at some lag, velocities or steps correlate positively and more than in the reverse direction."""
    velocities, steps = (
        [estimate_autocorrelated_mean(series) for series in by_lag] for by_lag in (products.velocities, products.steps)
    )
    velocity_asymmetries, step_asymmetries = (
        [estimate_autocorrelated_mean(s - s.mT) for s in by_lag[1:]] for by_lag in (products.velocities, products.steps)
    )
    tests = list(zip(velocities[1:] + steps[1:], velocity_asymmetries + step_asymmetries, strict=True))
    p_values = [np.maximum(mean.p_value, asymmetry.p_value) for mean, asymmetry in tests]
    # Simes's method corrects for testing every lag, and gains power where several tests agree.
    simes_factors = len(tests) / np.arange(1, len(tests) + 1)
    p_value = (np.sort(p_values, axis=0) * simes_factors[:, None, None]).min(axis=0)

    # A trend shared by all places biases the velocities' best lag towards 1, but not the steps' best lag.
    lag, step_lag = _find_best_lag(velocities), _find_best_lag(steps)
    is_step_lag_better = (
        estimate_autocorrelated_mean(
            _select_series_at_lag(products.steps, step_lag) - _select_series_at_lag(products.steps, lag)
        ).t_statistic
        > MIN_T_STATISTIC
    )
    lag = np.where(is_step_lag_better & (_select_mean_at(velocities, step_lag) > 0), step_lag, lag)
    best_products = _select_series_at_lag(products.velocities, lag)
    correlation = estimate_autocorrelated_mean(best_products)
    effect = estimate_autocorrelated_mean(best_products - _select_series_at_lag(products.velocities.mT, lag))

    is_eligible = _is_delayed_copy(velocities, steps, step_asymmetries) & (correlation.value > 0) & (effect.value > 0)
    is_eligible &= ~(is_eligible.T & (p_value >= p_value.T))
    return PairStatistics(lag, correlation, effect, p_value, is_eligible, ~np.isnan(steps[1].standard_error))


def _is_delayed_copy(
    velocities: list[MeanEstimate], steps: list[MeanEstimate], step_asymmetries: list[MeanEstimate]
) -> np.ndarray:
    """Return where the follower's steps repeat the leader's at a specific lag.

    A shorter chart or a larger release-week spike distorts a shared trend into a small but significant lead. In that
    case the lagged step correlation is absent, symmetric, or equal at all lags because hits decay slowly.
    """
    lag = _find_best_lag(steps)
    lagged_correlation, error = _select_mean_at(steps, lag), np.choose(lag, [mean.standard_error for mean in steps])
    zero_lag_correlation, asymmetry = np.nan_to_num(steps[0].value), _select_mean_at(step_asymmetries, lag - 1)
    peaks_later = _select_mean_at(velocities, _find_best_lag(velocities)) > velocities[0].value
    is_asymmetric = asymmetry > np.minimum(
        MIN_ASYMMETRY_RATIO * np.maximum(zero_lag_correlation, lagged_correlation), 0.75 * lagged_correlation
    )
    may_correlate = lagged_correlation + 2 * error > MIN_LAGGED_RATIO * zero_lag_correlation
    is_correlated = lagged_correlation > np.maximum(MIN_LAGGED_RATIO * zero_lag_correlation, MIN_T_STATISTIC * error)
    has_peak = lagged_correlation > MIN_PEAK_RATIO * np.fmin.reduce([mean.value for mean in steps[1:]])
    return has_peak & ((peaks_later & may_correlate) | (is_asymmetric & is_correlated))


def _find_best_lag(by_lag: list[MeanEstimate]) -> np.ndarray:
    """Return each pair's lag of at least 1 with the largest mean."""
    return 1 + np.argmax([np.nan_to_num(mean.value, nan=-np.inf) for mean in by_lag[1:]], axis=0)


def _select_series_at_lag(products: np.ndarray, lag: np.ndarray) -> np.ndarray:
    """Return week x follower x leader products, each pair at its own `lag`."""
    series = products[1].copy()
    for candidate_lag in range(2, len(products)):
        np.copyto(series, products[candidate_lag], where=lag == candidate_lag)
    return series


def _select_mean_at(means: list[MeanEstimate], index: np.ndarray) -> np.ndarray:
    """Return `means[index].value`, with a separate `index` for each pair."""
    return np.choose(index, [mean.value for mean in means])
