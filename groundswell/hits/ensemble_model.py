"""The hit-song paper's ensembles as plain data. Loading one parses JSON, and needs neither pickle nor scikit-learn.

`ensemble.py` fits them. The field names are the stored keys.
"""

from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field
from scipy.spatial.distance import cdist
from scipy.special import expit

from groundswell.hits.model import StoredModel, Tree

_ROWS_PER_BATCH = 2000  # Bounds the distance matrices.


class KernelMachine(BaseModel):
    """A support vector machine with an RBF kernel."""

    kind: Literal["kernel"] = "kernel"
    support_vectors: list[list[float]]
    coefficients: list[float]
    intercept: float
    gamma: float

    def predict(self, features: np.ndarray) -> np.ndarray:
        if not self.coefficients:
            return np.full(len(features), self.intercept)
        kernel = np.exp(-self.gamma * cdist(features, self.support_vectors, "sqeuclidean"))
        return kernel @ self.coefficients + self.intercept


class Forest(BaseModel):
    """The weighted sum, or weighted median, of trees."""

    kind: Literal["forest"] = "forest"
    trees: list[Tree]
    weights: list[float]
    intercept: float = 0
    is_median: bool = False

    def predict(self, features: np.ndarray) -> np.ndarray:
        values = np.column_stack([tree.predict(features) for tree in self.trees])
        if not self.is_median:
            return values @ self.weights + self.intercept
        order = np.argsort(values, axis=1)
        cumulative_weights = np.cumsum(np.array(self.weights)[order], axis=1)
        rows, median_ranks = np.arange(len(values)), (cumulative_weights >= cumulative_weights[:, -1:] / 2).argmax(1)
        return values[rows, order[rows, median_ranks]]


class NearestNeighbors(BaseModel):
    kind: Literal["neighbors"] = "neighbors"
    points: list[list[float]]
    targets: list[float]
    neighbor_count: int

    def predict(self, features: np.ndarray) -> np.ndarray:
        nearest = np.argpartition(cdist(features, self.points, "sqeuclidean"), self.neighbor_count - 1, axis=1)
        return np.array(self.targets)[nearest[:, : self.neighbor_count]].mean(axis=1)


class Network(BaseModel):
    """A multilayer perceptron with ReLU activations and one linear output."""

    kind: Literal["network"] = "network"
    weights: list[list[list[float]]]
    biases: list[list[float]]

    def predict(self, features: np.ndarray) -> np.ndarray:
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            features = np.maximum(features @ np.array(weights) + biases, 0)
        return (features @ np.array(self.weights[-1]) + self.biases[-1])[:, 0]


type Estimator = KernelMachine | Forest | NearestNeighbors | Network


class Member(BaseModel):
    estimator: Annotated[KernelMachine | Forest | NearestNeighbors | Network, Field(discriminator="kind")]
    is_log_odds: bool = False
    odds_correction: float | None = None

    def predict(self, features: np.ndarray) -> np.ndarray:
        values = self.estimator.predict(features)
        values = expit(values) if self.is_log_odds else values
        if self.odds_correction is None:
            return values
        return values * self.odds_correction / (values * self.odds_correction + 1 - values)


class EnsembleModel(StoredModel):
    """Seven classifiers that vote, or seven regressors of the log outcome that are averaged."""

    features: list[str]
    medians: list[float]
    means: list[float]
    deviations: list[float]
    members: list[Member]
    is_regression: bool
    hit_threshold: int

    def standardize_features(self, songs: pd.DataFrame) -> np.ndarray:
        """The values are rounded to float32, as scikit-learn's trees round them."""
        values = songs[self.features].to_numpy(float, na_value=np.nan)
        standardized = (np.where(np.isnan(values), self.medians, values) - self.means) / self.deviations
        return np.ascontiguousarray(standardized, np.float32).astype(float)

    def predict_probabilities(self, songs: pd.DataFrame) -> pd.DataFrame:
        """Return `score`, `probability` (NaN for the regression) and `is_predicted_hit`."""
        batches = np.array_split(self.standardize_features(songs), 1 + len(songs) // _ROWS_PER_BATCH)
        values = np.hstack([[member.predict(batch) for member in self.members] for batch in batches])
        score = values.mean(axis=0)
        if self.is_regression:
            columns = {"probability": np.nan, "is_predicted_hit": score >= np.log1p(self.hit_threshold)}
        else:
            columns = {"probability": score.clip(0, 1), "is_predicted_hit": (values > 0.5).mean(axis=0) > 0.5}
        return pd.DataFrame({"score": score, **columns}, index=songs.index)

    def predict(self, songs: pd.DataFrame) -> pd.DataFrame:
        """Return `songs` with the same columns as `HitModel.predict`."""
        columns = self.predict_probabilities(songs)
        reasons = "the paper's ensemble gives no reasons"
        return songs.assign(**columns, reasons=reasons, hit_threshold=self.hit_threshold, model_version=self.version)
