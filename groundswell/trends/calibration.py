"""Histograms of scores by outcome, and what is estimated from them: Platt scaling and average precision.

A histogram has a row of candidate counts and a row of positive counts. Those of several weeks add up.
"""

import numpy as np
from scipy.special import expit

BIN_WIDTH, MIN_SCORE, BIN_COUNT = 0.1, -20, 280
BIN_CENTRES = MIN_SCORE + BIN_WIDTH * np.arange(BIN_COUNT)
PRIOR_PRECISIONS = np.array([0.01, 5])  # Of the intercept around 0, and of the slope around its prior.
MIN_SLOPE = 0.05  # Calibration never reverses a ranking.
BREAKPOINT_LOGIT, UPPER_SLOPE_PRIOR = -1, 0.7  # The breakpoint is a probability of 27%.


def build_histogram(scores: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    bins = np.clip((scores - MIN_SCORE) / BIN_WIDTH + 0.5, 0, BIN_COUNT - 1).astype(np.intp)
    return np.array([np.bincount(bins, minlength=BIN_COUNT), np.bincount(bins[outcomes], minlength=BIN_COUNT)])


def compute_average_precision(histogram: np.ndarray) -> float:
    """Scores in one bin count as tied."""
    counts, positive_counts = histogram[:, ::-1]
    precisions = positive_counts.cumsum() / np.maximum(counts.cumsum(), 1e-9)
    return float(precisions @ positive_counts / max(positive_counts.sum(), 1e-9))


def calibrate_scores(scores: np.ndarray, histogram: np.ndarray) -> np.ndarray:
    """Probabilities for `scores`, from the `histogram` of earlier ones. They increase with the score.

    Platt scaling is dominated by the many unlikely candidates, and overstates the few likeliest. So the slope above
    `BREAKPOINT_LOGIT` is fitted again, with a prior that flattens it.
    """
    intercept, slope = fit_platt_scaling(histogram) if histogram[1].any() else (0, 1)
    bin_logits, logits = intercept + slope * BIN_CENTRES, intercept + slope * scores.astype(float)
    bin_excess, excess = np.maximum(bin_logits - BREAKPOINT_LOGIT, 0), np.maximum(logits - BREAKPOINT_LOGIT, 0)
    shift, upper_slope = 0.0, UPPER_SLOPE_PRIOR
    if histogram[1].any():
        shift, upper_slope = _fit_logistic(histogram, bin_excess, bin_logits - bin_excess, UPPER_SLOPE_PRIOR)
    return expit(shift + logits + (upper_slope - 1) * excess)


def fit_platt_scaling(histogram: np.ndarray) -> tuple[float, float]:
    """The intercept and slope that turn a score into a calibrated logit (Platt, 1999)."""
    return _fit_logistic(histogram, BIN_CENTRES, np.zeros(BIN_COUNT), 1)


def _fit_logistic(
    histogram: np.ndarray, feature: np.ndarray, offset: np.ndarray, slope_prior: float
) -> tuple[float, float]:
    """Fit logit = `offset` + intercept + slope x `feature`, whose arrays are by bin, with damped Newton steps."""
    is_filled = histogram[0] > 0
    counts, positive_counts = histogram[:, is_filled]
    design, prior = np.array([np.ones(len(counts)), feature[is_filled]]), np.array([0.0, slope_prior])
    coefficients = prior.copy()
    for _ in range(100):
        probabilities = expit(offset[is_filled] + coefficients @ design)
        gradient = design @ (positive_counts - counts * probabilities) - PRIOR_PRECISIONS * (coefficients - prior)
        hessian = (design * counts * probabilities * (1 - probabilities)) @ design.T + np.diag(PRIOR_PRECISIONS)
        step = np.linalg.solve(hessian, gradient)
        if coefficients[1] + step[1] < MIN_SLOPE:
            slope_step = MIN_SLOPE - coefficients[1]
            step = np.array([(gradient[0] - hessian[0, 1] * slope_step) / hessian[0, 0], slope_step])
        max_logit_change = np.abs(step @ design).max()
        coefficients += step / max(max_logit_change / 2, 1)
        if max_logit_change < 1e-4:
            break
    return float(coefficients[0]), float(coefficients[1])
