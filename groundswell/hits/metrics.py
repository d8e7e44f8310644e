"""Ranking and classification metrics with 95% intervals. Tied scores are treated as randomly ordered."""

import numpy as np
import pandas as pd
from scipy import stats

from groundswell.hits.feature_sets import SPEED_RULE, WITHOUT_SOCIAL
from groundswell.hits.settings import HitsSettings

BOOTSTRAP_SAMPLES = 400
PROBABILITY_BIN_EDGES = [0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8]
REFERENCE_MODEL = ("combined", "ensemble")
TEST_SHARE = 0.4


class Ranking:
    """One model's test predictions, preprocessed so that metrics are cheap to recompute under bootstrap weights."""

    def __init__(self, predictions: pd.DataFrame, settings: HitsSettings) -> None:
        self.is_hit, self.is_predicted = (
            predictions["is_hit"].to_numpy(bool),
            predictions["is_predicted_hit"].to_numpy(bool),
        )
        self.equal_recall = settings.equal_recall
        scores = -predictions["score"].to_numpy(float)
        # Precision is needed only at the scores of hits, so bin each song at the next lower or equal hit score.
        thresholds = np.unique(scores[self.is_hit])
        self.threshold_count, self.threshold_indices = len(thresholds), np.searchsorted(thresholds, scores)
        by_period = predictions.groupby("period")["score"]
        min_rank, max_rank = (by_period.rank(method=method, ascending=False).to_numpy() for method in ("min", "max"))
        top_k_weight = ((settings.top_k - min_rank + 1) / (max_rank - min_rank + 1)).clip(0, 1)
        correct = self.is_hit == self.is_predicted
        indicators = [
            top_k_weight * self.is_hit,
            top_k_weight,
            self.is_predicted & self.is_hit,
            self.is_predicted,
            correct,
        ]
        self.indicators = np.array(indicators, float)

    def compute_metrics(self, weights: np.ndarray) -> dict[str, float]:
        """Return the metrics under one weight per song. The result is empty if no hit has a positive weight."""
        hits = np.bincount(self.threshold_indices[self.is_hit], weights[self.is_hit], self.threshold_count)
        if not hits.sum():
            return {}
        cumulative_weight = np.cumsum(np.bincount(self.threshold_indices, weights, self.threshold_count + 1))
        precisions = np.cumsum(hits) / np.maximum(cumulative_weight[:-1], 1)
        hits_in_top, top_k_total, true_positives, predicted, correct = self.indicators @ weights
        return {
            "average_precision": min(precisions @ hits / hits.sum(), 1),
            "precision_at_k": hits_in_top / top_k_total if top_k_total else np.nan,
            "precision_at_recall": precisions[np.argmax(np.cumsum(hits) >= self.equal_recall * hits.sum())],
            "precision": true_positives / max(predicted, 1),
            "recall": true_positives / hits.sum(),
            "accuracy": correct / cumulative_weight[-1],
        }


def evaluate_rolling(predictions: pd.DataFrame, settings: HitsSettings) -> pd.DataFrame:
    """Return one row per feature set and model, pooled over the periods.

    Intervals come from a cluster bootstrap over artists, because an artist's songs have correlated outcomes.
    """
    rankings = _build_rankings(predictions, settings)
    artists, names = pd.factorize(next(iter(predictions.groupby(["feature_set", "model"])))[1]["artist"])
    rng = np.random.default_rng(settings.seed)
    draws = (
        np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names)) for _ in range(BOOTSTRAP_SAMPLES)
    )
    resampled = pd.DataFrame(
        [row for draw in draws for row in _compute_metric_rows(rankings, draw[artists].astype(float))]
    )
    bootstrap = resampled.groupby(["feature_set", "model"])
    metric_values = pd.DataFrame(_compute_metric_rows(rankings, np.ones(len(artists)))).set_index(
        ["feature_set", "model"]
    )
    return _build_evaluation_table(
        predictions, metric_values, bootstrap.quantile(0.025), bootstrap.quantile(0.975), len(artists)
    )


def evaluate_splits(predictions: pd.DataFrame, settings: HitsSettings) -> pd.DataFrame:
    """Return one row per feature set and model, averaged over the splits.

    The splits overlap, so the t-interval uses Nadeau and Bengio's variance correction.
    """
    rows = []
    for _, split in predictions.groupby("period"):
        rankings = _build_rankings(split, settings)
        song_count = len(split) // len(rankings)
        rows += _compute_metric_rows(rankings, np.ones(song_count))
    by_model = pd.DataFrame(rows).groupby(["feature_set", "model"])
    mean, count = by_model.mean(), by_model.count()
    margin = stats.t.ppf(0.975, count - 1) * by_model.std() * np.sqrt(1 / count + TEST_SHARE / (1 - TEST_SHARE))
    low, high = mean - margin, mean + margin
    proportion_columns = mean.columns.drop(["ratio_to_ensemble", "social_gain", "gain_over_speed"])
    low[proportion_columns], high[proportion_columns] = (
        low[proportion_columns].clip(lower=0),
        high[proportion_columns].clip(upper=1),
    )
    return _build_evaluation_table(predictions, mean, low, high, song_count)


def compute_calibration(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the share of hits per feature set, model and probability bin, with its Jeffreys interval."""
    rows = predictions.dropna(subset="probability")
    rows = rows.assign(
        band_from=np.take(
            PROBABILITY_BIN_EDGES, np.searchsorted(PROBABILITY_BIN_EDGES, rows["probability"], side="right") - 1
        )
    )
    bins = rows.groupby(["feature_set", "model", "band_from"], as_index=False).agg(
        song_count=("score", "size"), mean_probability=("probability", "mean"), hit_count=("is_hit", "sum")
    )
    share = bins["hit_count"] / bins["song_count"]
    posterior = stats.beta(bins["hit_count"] + 0.5, bins["song_count"] - bins["hit_count"] + 0.5)
    low, high = np.minimum(posterior.ppf(0.025), share), np.maximum(posterior.ppf(0.975), share)
    return bins.assign(hit_share=share, hit_share_low=low, hit_share_high=high)


def _build_rankings(predictions: pd.DataFrame, settings: HitsSettings) -> dict[tuple[str, str], Ranking]:
    return {name: Ranking(rows, settings) for name, rows in predictions.groupby(["feature_set", "model"])}


def _compute_metric_rows(rankings: dict[tuple[str, str], Ranking], weights: np.ndarray) -> list[dict[str, object]]:
    metric_values = {name: ranking.compute_metrics(weights) for name, ranking in rankings.items()}
    precisions = {name: values["average_precision"] for name, values in metric_values.items() if values}
    # Without friendships there is no combined set, and the baseline is the paper's best.
    reference = precisions.get(REFERENCE_MODEL, precisions.get(("baseline", "ensemble"), np.nan))
    return [
        {
            "feature_set": feature_set,
            "model": model,
            "ratio_to_ensemble": precision / reference,
            "social_gain": precision - precisions.get((WITHOUT_SOCIAL.get(feature_set, ""), model), np.nan),
            "gain_over_speed": precision - precisions.get(SPEED_RULE, np.nan),
            **metric_values[feature_set, model],
        }
        for (feature_set, model), precision in precisions.items()
    ]


def _build_evaluation_table(
    predictions: pd.DataFrame, metric_values: pd.DataFrame, low: pd.DataFrame, high: pd.DataFrame, test_songs: int
) -> pd.DataFrame:
    squared_errors = (predictions["probability"] - predictions["is_hit"]) ** 2
    summary = (
        predictions.assign(error=squared_errors)
        .groupby(["feature_set", "model"])
        .agg(
            brier=("error", "mean"),
            mean_probability=("probability", "mean"),
            hit_share=("is_hit", "mean"),
            training_songs=("training_songs", "max"),
        )
    )
    table = metric_values.join([low.add_suffix("_low"), high.add_suffix("_high"), summary])
    return table.reset_index().assign(test_songs=test_songs)
