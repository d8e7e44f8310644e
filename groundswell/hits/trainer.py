"""Trains a `HitModel`: a linear model, gradient-boosted trees on its residuals, and a probability calibration.

Regression on the outcome uses every song, whereas a classifier would learn mostly from the 1% that are hits.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV
from sklearn.model_selection import KFold

from groundswell.hits.feature_sets import CUMULATIVE_FEATURES, PACE_FEATURES
from groundswell.hits.model import Drift, FeatureScaler, HitModel, Tree, to_days
from groundswell.hits.tables import PARTIAL_OUTCOMES

MAX_TREES = 80
MAX_TRAINING_SONGS = 50_000
VALIDATION_FOLDS = 3
MAX_TIME_CORRELATION = 0.5
_RECENT_SHARE = 1 / 8  # The half-life of a song's weight in the calibration, as a share of the training songs.
_OFFSET_PRECISION = 0.5


@dataclass(frozen=True)
class _Regressors:
    intercept: float
    slopes: np.ndarray
    drift_slope: float
    trees: HistGradientBoostingRegressor | None

    def predict_linear(self, scaled: np.ndarray, days: np.ndarray) -> np.ndarray:
        return self.intercept + scaled @ self.slopes + self.drift_slope * days


def train_model(examples: pd.DataFrame, features: list[str], hit_threshold: int, seed: int = 0) -> HitModel:
    """Fit a model to the last `MAX_TRAINING_SONGS` rows of `examples`, which must be in time order.

    Out-of-fold predictions from contiguous folds select the number of trees, which can be 0, and fit the calibration.
    A model of one feature, which is a rule, has no trees.
    """
    examples = examples.tail(MAX_TRAINING_SONGS)
    scaling = FeatureScaler.fit(examples[_drop_drifting_features(examples, features)].astype(float))
    scaled, target = scaling.transform(examples), _compute_target(examples["outcome"])
    is_pace, all_days = np.isin(scaling.features, PACE_FEATURES), to_days(examples["as_of"])
    days, max_trees = all_days - all_days.max(), MAX_TREES if len(features) > 1 else 0
    out_of_fold = np.empty((max_trees + 1, len(target)))
    for train, validation in KFold(VALIDATION_FOLDS).split(scaled):
        fitted = _fit_regressors(scaled[train], is_pace, days[train], target[train], max_trees, seed)
        stages = [np.zeros(len(validation)), *(fitted.trees.staged_predict(scaled[validation]) if fitted.trees else ())]
        out_of_fold[:, validation] = fitted.predict_linear(scaled[validation], days[validation]) + stages
    tree_count = int(((out_of_fold - target) ** 2).mean(axis=1).argmin())
    fitted = _fit_regressors(scaled, is_pace, days, target, tree_count, seed)
    trees = export_boosted_trees(fitted.trees) if fitted.trees else []

    predicted, is_hit = out_of_fold[tree_count], examples["outcome"].to_numpy() >= hit_threshold
    intercept, slope = _fit_platt_scaling(predicted, is_hit)
    offset, offset_error = _fit_recent_offset(intercept + slope * predicted, is_hit)
    return HitModel(
        scaling=scaling,
        intercept=fitted.intercept + sum(tree.value[0] for tree in trees),
        slopes=list(fitted.slopes),
        trees=trees,
        log_odds_intercept=intercept + offset,
        log_odds_error=offset_error,
        log_odds_slope=slope,
        predicted_hit_from=np.quantile(predicted, 1 - is_hit.mean()),
        hit_threshold=hit_threshold,
        drift=Drift(start_day=all_days.min(), end_day=all_days.max(), slope=fitted.drift_slope),
    )


def calibrate_on_open_songs(model: HitModel, examples: pd.DataFrame, open_songs: pd.DataFrame) -> HitModel:
    """Shift the log odds, so that as many of `open_songs` are expected to be hits already as are.

    Their partial outcomes are up to a horizon more recent than the labels. `examples` gives the share of hits that
    reach the threshold in each quarter of the horizon.
    """
    if open_songs.empty:
        return model
    early_hits, hit_count = ((examples[name] >= model.hit_threshold).sum() for name in (PARTIAL_OUTCOMES, "outcome"))
    reached_shares = (early_hits.to_numpy() + np.array([0.25, 0.5, 0.75])) / (hit_count + 1)
    partial = open_songs[PARTIAL_OUTCOMES]
    weights = reached_shares[partial.notna().sum(axis=1) - 1]
    observed_count = (partial.max(axis=1) >= model.hit_threshold).sum()
    log_odds = logit(model.predict_probabilities(open_songs)["probability"].to_numpy())
    offset, error = _solve_offset(log_odds, weights, observed_count)
    return model.model_copy(update={"log_odds_intercept": model.log_odds_intercept + offset, "log_odds_error": error})


def export_boosted_trees(booster: Any) -> list[Tree]:
    """scikit-learn has no public API for a histogram booster's trees; tests compare the export with its predictions."""
    return [_export_tree(stage[0].nodes) for stage in booster._predictors]


def _drop_drifting_features(examples: pd.DataFrame, features: list[str]) -> list[str]:
    """Return `features` without the cumulative ones that correlate with time.

    Later songs would be outside their training range.
    """
    ranks = examples[["as_of", *(name for name in features if name in CUMULATIVE_FEATURES)]].rank()
    drift = ranks.corr()["as_of"].abs()
    return [name for name in features if not drift.get(name, 0) > MAX_TIME_CORRELATION]


def _compute_target(outcomes: pd.Series) -> np.ndarray:
    """Return the log outcome, clipped below at the first quartile.

    Differences among low outcomes say little about hits.
    """
    return np.log1p(outcomes.to_numpy(float).clip(min=outcomes.quantile(0.25)))


def _fit_regressors(
    scaled: np.ndarray, is_pace: np.ndarray, days: np.ndarray, target: np.ndarray, tree_count: int, seed: int
) -> _Regressors:
    """Fit least squares on pace and time, a ridge regression on its residuals, and trees on what remains.

    Pace is not penalized, because shrinking it overrates every song once songs become slower than in training.
    """
    day_scale = days.std() or 1
    pace = LinearRegression().fit(pace_features := np.c_[scaled[:, is_pace], days / day_scale], target)
    residuals = target - pace.predict(pace_features)
    ridge = RidgeCV(alphas=np.logspace(1.5, 4, 6)).fit(scaled, residuals)
    slopes = ridge.coef_.copy()
    slopes[is_pace] += pace.coef_[:-1]
    trees = None
    if tree_count:
        trees = HistGradientBoostingRegressor(
            max_iter=tree_count, max_depth=4, max_bins=63, l2_regularization=10, early_stopping=False, random_state=seed
        ).fit(scaled, residuals - ridge.predict(scaled))
    return _Regressors(pace.intercept_ + ridge.intercept_, slopes, pace.coef_[-1] / day_scale, trees)


def _fit_recent_offset(log_odds: np.ndarray, is_hit: np.ndarray) -> tuple[float, float]:
    """Return the shift of `log_odds` that calibrates the most recent labels, and its standard error."""
    weights = np.exp2(-np.arange(len(is_hit))[::-1] / (_RECENT_SHARE * len(is_hit)))
    return _solve_offset(log_odds, weights, weights @ is_hit)


def _solve_offset(log_odds: np.ndarray, weights: np.ndarray, hit_count: float) -> tuple[float, float]:
    """Return the shift of `log_odds` at which the weighted probabilities sum to `hit_count`, and its standard error.

    The shift has a Gaussian prior, and the error is that of the Laplace approximation.
    """
    bound = (weights.sum() + hit_count + 1) / _OFFSET_PRECISION
    offset = brentq(
        lambda offset: weights @ expit(log_odds + offset) - hit_count + _OFFSET_PRECISION * offset, -bound, bound
    )
    probabilities = expit(log_odds + offset)
    return offset, float(weights @ (probabilities * (1 - probabilities)) + _OFFSET_PRECISION) ** -0.5


def _fit_platt_scaling(predicted: np.ndarray, is_hit: np.ndarray) -> tuple[float, float]:
    """Return the intercept and slope of the log odds. Platt's label smoothing prevents overconfidence with few hits."""
    smoothed_labels = np.where(is_hit, 1 - 1 / (is_hit.sum() + 2), 1 / ((~is_hit).sum() + 2))
    duplicated_examples = np.tile(predicted, 2)[:, None], np.repeat([True, False], len(predicted))
    weights = 100 * np.append(
        smoothed_labels, 1 - smoothed_labels
    )  # Large weights make the default L2 penalty negligible.
    logistic = LogisticRegression(solver="newton-cholesky").fit(*duplicated_examples, weights)
    if logistic.coef_[0, 0] <= 0:  # No better than random: predict the base rate.
        return float(logit(smoothed_labels.mean())), 0
    return logistic.intercept_[0], logistic.coef_[0, 0]


def _export_tree(nodes: np.ndarray) -> Tree:
    """Convert scikit-learn's node records. An internal node's value is the count-weighted mean of its children."""
    left, right = (np.where(nodes["is_leaf"], np.arange(len(nodes)), nodes[side]) for side in ("left", "right"))
    value = nodes["value"].copy()
    for node in np.flatnonzero(nodes["is_leaf"] == 0)[::-1]:
        children = [left[node], right[node]]
        value[node] = value[children] @ nodes["count"][children] / nodes["count"][node]
    return Tree(
        feature=nodes["feature_idx"].tolist(),
        threshold=nodes["num_threshold"].tolist(),
        left=left.tolist(),
        right=right.tolist(),
        value=value.tolist(),
    )
