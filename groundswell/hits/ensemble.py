"""The hit-song paper's models: a majority vote of seven classifiers, and the mean of the matching regressors."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn import ensemble, neighbors, neural_network, svm
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from groundswell.hits.ensemble_model import (
    EnsembleModel,
    Estimator,
    Forest,
    KernelMachine,
    Member,
    NearestNeighbors,
    Network,
)
from groundswell.hits.model import Tree
from groundswell.hits.settings import HitsSettings
from groundswell.hits.trainer import export_boosted_trees

_MIN_SAMPLE_HIT_SHARE = 0.1


def build_classifiers(settings: HitsSettings) -> list[Any]:
    """Return the seven unfitted classifiers, with the paper's hyperparameters."""
    seed_options = {"random_state": settings.seed}
    return [
        svm.SVC(C=1, class_weight="balanced"),
        ensemble.RandomForestClassifier(100, class_weight="balanced", **seed_options),
        ensemble.AdaBoostClassifier(n_estimators=100, **seed_options),
        ensemble.GradientBoostingClassifier(n_estimators=100, learning_rate=1, max_depth=1, **seed_options),
        ensemble.HistGradientBoostingClassifier(max_iter=100, learning_rate=0.1, max_depth=3, **seed_options),
        neighbors.KNeighborsClassifier(5, algorithm="brute"),
        neural_network.MLPClassifier((100, 100), max_iter=settings.ensemble_epochs, **seed_options),
    ]


def build_regressors(settings: HitsSettings) -> list[Any]:
    """Return the unfitted regression counterpart of each classifier."""
    seed_options = {"random_state": settings.seed}
    return [
        svm.SVR(C=1),
        ensemble.RandomForestRegressor(100, max_features="sqrt", **seed_options),
        ensemble.AdaBoostRegressor(n_estimators=100, **seed_options),
        ensemble.GradientBoostingRegressor(n_estimators=100, learning_rate=1, max_depth=1, **seed_options),
        ensemble.HistGradientBoostingRegressor(max_iter=100, learning_rate=0.1, max_depth=3, **seed_options),
        neighbors.KNeighborsRegressor(5, algorithm="brute"),
        neural_network.MLPRegressor(hidden_layer_sizes=(100, 100), max_iter=settings.ensemble_epochs, **seed_options),
    ]


def fit_ensemble(
    train: pd.DataFrame, features: list[str], threshold: int, settings: HitsSettings, is_regression: bool = False
) -> tuple[EnsembleModel, pd.DataFrame]:
    """Return the vote or the regression, and the sample of `train` that it was fitted to."""
    is_hit = (train["outcome"] >= threshold).to_numpy()
    if is_regression:
        sample = train.sample(min(len(train), settings.ensemble_songs), random_state=settings.seed)
        target = np.log1p(sample["outcome"].to_numpy(float))
    else:
        rows = _sample_with_hit_quota(is_hit, settings)
        sample, target = train.iloc[rows], is_hit[rows]
    values = sample[features].astype(float)
    medians = values.median().fillna(0)
    scaler = StandardScaler().fit(values.fillna(medians))
    model = EnsembleModel(
        features=features,
        medians=list(medians),
        means=list(scaler.mean_),
        deviations=list(scaler.scale_),
        members=[],
        is_regression=is_regression,
        hit_threshold=threshold,
    )
    standardized = model.standardize_features(sample).astype(np.float32)
    for estimator in (build_regressors if is_regression else build_classifiers)(settings):
        member = export_member(_fit_estimator(estimator, standardized, target), standardized, target)
        # Prior correction: oversampling hits inflates the odds of each estimator that does not balance the classes.
        # AdaBoost's output is a transformed margin, not a probability, so the correction does not apply.
        is_exempt = getattr(estimator, "class_weight", None) or isinstance(estimator, ensemble.AdaBoostClassifier)
        if not is_regression and not is_exempt:
            member.odds_correction = _to_odds(is_hit.mean()) / _to_odds(target.mean())
        model.members.append(member)
    return model, sample


def export_member(estimator: Any, features: np.ndarray, target: np.ndarray) -> Member:
    """Convert an estimator that was fitted to `features` and `target`. A classifier's member gives a probability."""
    exported: Estimator
    is_log_odds = is_classifier(estimator)  # SVC gives no probability; the logistic of its margin agrees with its vote.
    match estimator:
        case svm.SVC() | svm.SVR():
            exported = KernelMachine(
                support_vectors=_to_short_lists(estimator.support_vectors_),
                coefficients=estimator.dual_coef_[0].tolist(),
                intercept=estimator.intercept_[0],
                gamma=1 / (features.shape[1] * variance) if (variance := features.var(dtype=float)) else 1,
            )
        case neighbors.KNeighborsClassifier() | neighbors.KNeighborsRegressor():
            points, targets, is_log_odds = _to_short_lists(features), target.astype(float).tolist(), False
            exported = NearestNeighbors(points=points, targets=targets, neighbor_count=estimator.n_neighbors)
        case neural_network.MLPClassifier() | neural_network.MLPRegressor():
            weights, biases = (
                [_to_short_lists(layer) for layer in part] for part in (estimator.coefs_, estimator.intercepts_)
            )
            exported = Network(weights=weights, biases=biases)
        case ensemble.RandomForestClassifier() | ensemble.RandomForestRegressor():
            trees, is_log_odds = [_export_decision_tree(tree) for tree in estimator.estimators_], False
            exported = Forest(trees=trees, weights=[1 / len(trees)] * len(trees))
        case ensemble.AdaBoostClassifier() | ensemble.AdaBoostRegressor():
            trees = [_export_decision_tree(tree) for tree in estimator.estimators_]
            tree_weights = estimator.estimator_weights_[: len(trees)] / estimator.estimator_weights_.sum()
            if is_log_odds:  # SAMME's margin for two classes.
                trees = [
                    tree.model_copy(update={"value": [2.0 if p > 0.5 else -2.0 for p in tree.value]}) for tree in trees
                ]
            exported = Forest(trees=trees, weights=tree_weights.tolist(), is_median=not is_log_odds)
        case _:
            if hasattr(estimator, "estimators_"):
                trees = [_export_decision_tree(tree) for tree in estimator.estimators_[:, 0]]
                exported = Forest(trees=trees, weights=[estimator.learning_rate] * len(trees))
            else:
                exported = Forest(trees=(trees := export_boosted_trees(estimator)), weights=[1] * len(trees))
            intercept = logit(target.mean()) if is_log_odds else target.mean()
            exported.intercept = float(intercept)
    return Member(estimator=exported, is_log_odds=is_log_odds)


def _export_decision_tree(estimator: Any) -> Tree:
    """A classifier's node value is the share of its last class."""
    tree, nodes = estimator.tree_, np.arange(estimator.tree_.node_count)
    is_leaf = tree.children_left < 0
    return Tree(
        feature=np.where(is_leaf, 0, tree.feature).tolist(),
        threshold=np.where(is_leaf, 0, tree.threshold).tolist(),
        left=np.where(is_leaf, nodes, tree.children_left).tolist(),
        right=np.where(is_leaf, nodes, tree.children_right).tolist(),
        value=np.where(is_leaf, tree.value[:, 0, -1], 0).tolist(),
    )


def _to_short_lists(values: np.ndarray) -> Any:
    """Round to about float32's precision, which halves the JSON."""
    return values.astype(float).round(7).tolist()


def _sample_with_hit_quota(is_hit: np.ndarray, settings: HitsSettings) -> np.ndarray:
    """Return at most `ensemble_songs` sorted row indices, oversampling hits up to `_MIN_SAMPLE_HIT_SHARE`."""
    sample_size = min(settings.ensemble_songs, len(is_hit))
    rng = np.random.default_rng(settings.seed)
    hits, non_hits = (rng.permutation(np.flatnonzero(is_hit == label)) for label in (True, False))
    hits = hits[: min(round(sample_size * max(is_hit.mean(), _MIN_SAMPLE_HIT_SHARE)), sample_size - 1)]
    return np.sort(np.append(hits, non_hits[: sample_size - len(hits)]))


def _fit_estimator(estimator: Any, train_features: np.ndarray, target: np.ndarray) -> Any:
    # `ensemble_epochs` limits the training.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator.fit(train_features, target)


def _to_odds(share: float) -> float:
    return share / (1 - share)
