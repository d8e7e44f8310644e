"""The classifier: a blend of an additive logistic regression and a small neural network, both fitted by scikit-learn.

The regression is the better one with few outcomes, and the network with many. Scoring uses their coefficients
directly, so that a song's or a place's share of the work is done once, and a stored model is plain numbers.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from scipy.special import logit

from groundswell.trends.features import Features, stack_columns

MAX_Z_SCORE = 6
HIDDEN_UNIT_COUNT = 48
BATCH_SIZE, BATCH_COUNT, MAX_EPOCH_COUNT = 1024, 600, 12
ROUND_COUNT = 12
LEARNING_RATE, NETWORK_PENALTY = 0.01, 0.2
EQUAL_WEIGHT_POSITIVE_COUNT = 4000  # With this many positive examples, the two parts weigh the same.
MAX_REGRESSION_ROW_COUNT = 40_000
CHUNK_ROW_COUNT = 4096  # A chunk's hidden layer fits the CPU's cache.


class Scorer(Protocol):
    def compute_logits(self, features: Features) -> np.ndarray: ...


@dataclass(frozen=True)
class BlendedModel:
    """`parameters` has a row per feature, then one of biases and one of output weights.

    Its columns are the mean, the scale, the weights of z and of |z|, and the hidden units.
    """

    parameters: np.ndarray

    @classmethod
    def fit(cls, matrix: np.ndarray, outcomes: np.ndarray, seed: int) -> Self:
        """Fit to a candidate x feature `matrix` whose rows are in random order."""
        # Importing scikit-learn takes most of a second, and most runs fit nothing.
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        mean, scale = matrix.mean(axis=0, dtype=float), matrix.std(axis=0, dtype=float)
        scale[scale < 1e-4] = np.inf  # A constant feature stays 0, whatever its later values.
        z_scores = _compute_z_scores(matrix, mean.astype(np.float32), scale.astype(np.float32))
        regression = LogisticRegression(alpha=50, solver="newton-cholesky", tol=1e-3)
        subset = slice(MAX_REGRESSION_ROW_COUNT)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # The budget is deliberate.
            regression.fit(np.hstack([z_scores[subset], np.abs(z_scores[subset])]), outcomes[subset])
        hidden_weights, output_weights, hidden_biases, output_bias = _fit_network(z_scores, outcomes, seed)
        share = outcomes.sum() / (outcomes.sum() + EQUAL_WEIGHT_POSITIVE_COUNT)
        bias = (1 - share) * regression.intercept_[0] + share * output_bias[0]
        by_feature = np.column_stack([mean, scale, *(1 - share) * regression.coef_.reshape(2, -1), hidden_weights])
        biases = np.concatenate([[0, 0, bias, 0], hidden_biases])
        output_weights = np.concatenate([np.zeros(4), share * output_weights[:, 0]])
        return cls(np.vstack([by_feature, biases, output_weights]).astype(np.float32))

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        """The inverse of `parameters.ravel()`."""
        return cls(np.asarray(values, np.float32).reshape(-1, 4 + HIDDEN_UNIT_COUNT))

    def compute_logits(self, features: Features) -> np.ndarray:
        boundaries = np.cumsum([len(features.by_song), len(features.by_place)])
        song_parameters, place_parameters, candidate_parameters = np.split(self.parameters[:-2], boundaries)
        biases, output_weights = self.parameters[-2:]
        song_logits, song_hidden = _apply_first_layer(stack_columns(features.by_song), song_parameters)
        place_logits, place_hidden = _apply_first_layer(stack_columns(features.by_place), place_parameters)
        place_hidden += biases[4:]
        logits = song_logits[features.rows] + place_logits[features.places] + biases[2]
        by_candidate = stack_columns(features.by_candidate)
        for start in range(0, len(logits), CHUNK_ROW_COUNT):
            chunk = slice(start, start + CHUNK_ROW_COUNT)
            additive_logits, hidden = _apply_first_layer(by_candidate[chunk], candidate_parameters)
            hidden += song_hidden.take(features.rows[chunk], axis=0)
            hidden += place_hidden.take(features.places[chunk], axis=0)
            logits[chunk] += additive_logits + np.maximum(hidden, 0, out=hidden) @ output_weights[4:]
        return logits


@dataclass(frozen=True)
class EstimatorModel:
    """A user's scikit-learn classifier, in the role of `BlendedModel`."""

    estimator: Any

    @classmethod
    def fit(cls, estimator: Any, matrix: np.ndarray, outcomes: np.ndarray) -> Self:
        from sklearn.base import clone

        return cls(clone(estimator).fit(matrix, outcomes))

    def compute_logits(self, features: Features) -> np.ndarray:
        if not hasattr(self.estimator, "predict_proba"):
            return self.estimator.decision_function(features.to_matrix())
        probabilities = self.estimator.predict_proba(features.to_matrix())[:, 1].astype(float)
        return logit(np.clip(probabilities, 1e-7, 1 - 1e-7))


def _fit_network(z_scores: np.ndarray, outcomes: np.ndarray, seed: int) -> list[np.ndarray]:
    """The two layers' weights and then their biases, averaged over the second half of training.

    The average has less of the optimizer's noise than the last step (Polyak and Juditsky, 1992).
    """
    from sklearn.neural_network import MLPClassifier

    network = MLPClassifier(
        (HIDDEN_UNIT_COUNT,),
        alpha=NETWORK_PENALTY,
        batch_size=BATCH_SIZE,
        learning_rate_init=LEARNING_RATE,
        shuffle=False,
        random_state=seed,
    )
    round_row_count = max(min(BATCH_COUNT * BATCH_SIZE, MAX_EPOCH_COUNT * len(outcomes)) // ROUND_COUNT, BATCH_SIZE)
    snapshots = []
    for rows in np.arange(ROUND_COUNT * round_row_count).reshape(ROUND_COUNT, -1) % len(outcomes):
        network.partial_fit(z_scores[rows], outcomes[rows], classes=[False, True])
        snapshots.append([array.copy() for array in (*network.coefs_, *network.intercepts_)])
    return [np.mean(arrays, axis=0) for arrays in zip(*snapshots[ROUND_COUNT // 2 :], strict=True)]


def _compute_z_scores(matrix: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    z_scores = matrix - mean
    z_scores /= scale
    return np.clip(z_scores, -MAX_Z_SCORE, MAX_Z_SCORE, out=z_scores)


def _apply_first_layer(matrix: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some features' contributions to the additive logit and to the hidden units."""
    mean, scale, weights, absolute_weights = np.ascontiguousarray(parameters[:, :4].T)
    z_scores = _compute_z_scores(matrix, mean, scale)
    return z_scores @ weights + np.abs(z_scores) @ absolute_weights, z_scores @ parameters[:, 4:]
