"""The default model as plain data. It predicts a song's log outcome and calibrates that to a hit probability.

`trainer.train_model` fits one. Loading one parses JSON and executes no code, and its field names are the stored keys.
"""

import numpy as np
import pandas as pd
import xxhash
from pydantic import BaseModel
from scipy.special import expit, logit

from groundswell.hits.feature_sets import FEATURE_GROUPS

REASON_COUNT = 3
_MIN_REPORTED_EFFECT = 0.03
_DRIFT_DAMPING = 0.5
_Z_95 = 1.96


def to_days(times: pd.Series) -> np.ndarray:
    """Return whole days since 1970, so that a model stores no listen's exact time."""
    return times.to_numpy("datetime64[D]").astype(float)


class FeatureScaler(BaseModel):
    """Applies arcsinh to each heavy-tailed feature and standardizes it on the training songs.

    A missing value becomes 0.
    """

    features: list[str]
    units: list[float]
    means: list[float]
    deviations: list[float]

    @classmethod
    def fit(cls, songs: pd.DataFrame) -> FeatureScaler:
        # arcsinh is logarithmic far above a feature's unit, and linear near zero.
        units = (songs.abs().where(songs != 0).median() / 10).fillna(1)
        transformed = np.arcsinh(songs / units)
        return cls(
            features=list(songs.columns),
            units=list(units),
            means=list(transformed.mean().fillna(0)),
            deviations=list(transformed.std().fillna(0).where(lambda deviation: deviation > 1e-9, 1)),
        )

    def transform(self, songs: pd.DataFrame) -> np.ndarray:
        transformed = np.arcsinh(songs[self.features].to_numpy(float, na_value=np.nan) / self.units)
        return np.nan_to_num((transformed - self.means) / self.deviations).clip(-6, 6)


class Tree(BaseModel):
    """A regression tree as lists indexed by node.

    A leaf is its own child. A node's value is the mean over its training songs.
    """

    feature: list[int]
    threshold: list[float]
    left: list[int]
    right: list[int]
    value: list[float]

    def predict(self, features: np.ndarray) -> np.ndarray:
        contributions = np.zeros(features.shape)
        return self.add_contributions(features, contributions)

    def add_contributions(self, scaled: np.ndarray, contributions: np.ndarray) -> np.ndarray:
        """Add each split's change in value to the feature that it tests, in place (Saabas's path attribution).

        Return each row's leaf value.
        """
        feature, threshold, value = np.array(self.feature), np.array(self.threshold), np.array(self.value)
        children = np.column_stack([self.left, self.right]).ravel()
        row_offsets, node = np.arange(len(scaled)) * scaled.shape[1], np.zeros(len(scaled), int)
        while True:
            flat_indices = row_offsets + feature[node]
            child = children[2 * node + (scaled.take(flat_indices) > threshold[node])]
            if (child == node).all():
                return value[node]
            contributions.reshape(-1)[flat_indices] += value[child] - value[node]
            node = child


class StoredModel(BaseModel):
    @property
    def version(self) -> str:
        """A digest of the JSON. Defaults are omitted, so that a new field leaves earlier models' versions unchanged."""
        return xxhash.xxh3_64_hexdigest(self.model_dump_json(exclude_defaults=True).encode())


class Drift(BaseModel):
    """A linear trend of the log outcome over time, at equal features. Days count from 1970."""

    start_day: float
    end_day: float
    slope: float  # Per day.

    def compute_effect(self, songs: pd.DataFrame) -> np.ndarray:
        """After `end_day` the trend continues at half its slope, for at most the length of the training period."""
        days = to_days(songs["as_of"]) - self.end_day
        return self.slope * np.where(days > 0, _DRIFT_DAMPING * np.minimum(days, self.end_day - self.start_day), days)


class HitModel(StoredModel):
    """A linear model plus gradient-boosted trees on the log outcome, with Platt scaling."""

    scaling: FeatureScaler
    intercept: float
    slopes: list[float]
    trees: list[Tree]
    log_odds_intercept: float
    log_odds_slope: float
    # The log outcome above which the predicted share of hits equals the training share.
    predicted_hit_from: float
    hit_threshold: int
    drift: Drift | None = None
    log_odds_error: float | None = None  # The standard error of `log_odds_intercept`. Earlier releases stored none.

    def compute_contributions(self, songs: pd.DataFrame) -> np.ndarray:
        """Return each feature's additive contribution to the log outcome, beyond `intercept`.

        The shape is (songs, features).
        """
        scaled = np.ascontiguousarray(self.scaling.transform(songs))
        contributions = scaled * self.slopes
        for tree in self.trees:
            tree.add_contributions(scaled, contributions)
        return contributions

    def predict_probabilities(self, songs: pd.DataFrame) -> pd.DataFrame:
        """Return `score`, `probability` and `is_predicted_hit` for rows of `song_features`."""
        return self._calibrate_predictions(songs, self.compute_contributions(songs))

    def predict(self, songs: pd.DataFrame) -> pd.DataFrame:
        """Return `songs` with `probability`, `is_predicted_hit`, `reasons`, `hit_threshold` and `model_version`.

        `probability_low` and `probability_high` are a 95% interval, which is wide if few hits calibrated the model.
        """
        contributions = self.compute_contributions(songs)
        predictions = self._calibrate_predictions(songs, contributions)
        log_odds, margin = logit(predictions["probability"]), _Z_95 * (self.log_odds_error or np.nan)
        metadata = {
            "probability_low": expit(log_odds - margin),
            "probability_high": expit(log_odds + margin),
            "reasons": self._format_reasons(contributions),
            "hit_threshold": self.hit_threshold,
            "model_version": self.version,
        }
        return songs.assign(**predictions, **metadata)

    def _calibrate_predictions(self, songs: pd.DataFrame, contributions: np.ndarray) -> pd.DataFrame:
        log_outcome = (
            self.intercept + contributions.sum(axis=1) + (self.drift.compute_effect(songs) if self.drift else 0)
        )
        probability = expit(self.log_odds_intercept + self.log_odds_slope * log_outcome)
        is_predicted = (log_outcome >= self.predicted_hit_from) & (self.log_odds_slope > 0)
        return pd.DataFrame(
            {"score": probability, "probability": probability, "is_predicted_hit": is_predicted}, songs.index
        )

    def _format_reasons(self, contributions: np.ndarray) -> list[str]:
        """Name each song's top feature groups, with the factor by which each multiplies the predicted outcome."""
        other_features = set(self.scaling.features).difference(*FEATURE_GROUPS.values())
        features_by_group = FEATURE_GROUPS | {name: [name] for name in sorted(other_features)}
        groups = list(features_by_group)
        sums = np.column_stack(
            [contributions[:, np.isin(self.scaling.features, features_by_group[group])].sum(axis=1) for group in groups]
        )
        strongest = np.argsort(-np.abs(sums), axis=1, kind="stable")[:, :REASON_COUNT]
        factors = np.exp(np.take_along_axis(sums, strongest, axis=1))
        return [
            "; ".join(
                f"{groups[group]} ×{factor:.2f}"
                for group, factor in zip(*song, strict=True)
                if abs(factor - 1) >= _MIN_REPORTED_EFFECT
            )
            or "nothing stands out"
            for song in zip(strongest.tolist(), factors.tolist(), strict=True)
        ]
