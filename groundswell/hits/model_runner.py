"""Fits one model on one fold of a backtest, and predicts the fold's test songs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn
from sklearn.impute import SimpleImputer
from threadpoolctl import threadpool_limits

from groundswell.hits import ensemble
from groundswell.hits.ensemble_model import EnsembleModel
from groundswell.hits.feature_sets import RULE_FEATURES
from groundswell.hits.model import HitModel
from groundswell.hits.outcomes import compute_hit_threshold
from groundswell.hits.registry import describe_model
from groundswell.hits.settings import HitsSettings
from groundswell.hits.trainer import MAX_TRAINING_SONGS, calibrate_on_open_songs, train_model


@dataclass(frozen=True)
class ModelSpec:
    feature_set: str
    model: str
    features: list[str]
    estimator: Any = None  # The caller's unfitted scikit-learn classifier or regressor.


class Fold(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    open_songs: pd.DataFrame  # Songs with only a partial outcome when the test period starts.


def fit_and_predict(spec: ModelSpec, fold: Fold, settings: HitsSettings) -> tuple[pd.DataFrame, dict[str, Any] | None]:
    """Return one row per test song with its prediction and label, and the columns that store a built-in model."""
    train, test, open_songs = fold
    threshold, names = (
        compute_hit_threshold(train["outcome"], settings),
        {"feature_set": spec.feature_set, "model": spec.model},
    )
    model: HitModel | EnsembleModel
    # One thread is fastest on matrices this small, and keeps the summation order the same on every machine.
    with threadpool_limits(1):
        if spec.estimator is not None:
            rows, stored = _predict_with_estimator(spec, train, test, threshold), None
        else:
            with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
                if spec.model in ("ensemble", "regression"):
                    is_regression = spec.model == "regression"
                    model, train = ensemble.fit_ensemble(train, spec.features, threshold, settings, is_regression)
                else:
                    train = train.tail(MAX_TRAINING_SONGS)
                    model = train_model(train, spec.features, threshold, settings.seed)
                    model = calibrate_on_open_songs(model, train, open_songs)
            rows, stored = (
                model.predict_probabilities(test),
                names | describe_model(model, train, spec.features, settings),
            )
    if spec.estimator is None and spec.model in RULE_FEATURES:  # A rule ranks by its feature, with nothing fitted.
        rows["score"] = -test[RULE_FEATURES[spec.model]]
    labels = {"artist": test["artist"], "is_hit": test["outcome"] >= threshold}
    return rows.assign(**names, **labels, training_songs=len(train)), stored


def _predict_with_estimator(spec: ModelSpec, train: pd.DataFrame, test: pd.DataFrame, threshold: int) -> pd.DataFrame:
    """Fit a clone on median-imputed features: a classifier to `is_hit`, any other estimator to the log outcome."""
    imputer = SimpleImputer(strategy="median", keep_empty_features=True).set_output(transform="pandas")
    train_features = imputer.fit_transform(train[spec.features].astype(float))
    test_features = imputer.transform(test[spec.features].astype(float))
    estimator, probability = sklearn.clone(spec.estimator), np.full(len(test), np.nan)
    if sklearn.base.is_classifier(estimator):
        is_predicted = estimator.fit(train_features, train["outcome"] >= threshold).predict(test_features)
        if hasattr(estimator, "predict_proba"):
            score = probability = estimator.predict_proba(test_features)[:, 1]
        else:
            score = estimator.decision_function(test_features)
    else:
        score = estimator.fit(train_features, np.log1p(train["outcome"])).predict(test_features)
        is_predicted = score >= np.log1p(threshold)
    return pd.DataFrame({"score": score, "probability": probability, "is_predicted_hit": is_predicted}, test.index)
