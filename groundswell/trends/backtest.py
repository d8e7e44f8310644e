"""Rolling predictions: each week's come from its charts, and from outcomes that were known by then.

The same code makes backtests and live predictions. It can resume from a `Checkpoint`, with identical results.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from groundswell.errors import UserError
from groundswell.trends import calibration
from groundswell.trends.features import Features
from groundswell.trends.model import BlendedModel, EstimatorModel, Scorer
from groundswell.trends.settings import DEFAULT_SETTINGS, TrendsSettings
from groundswell.trends.snapshot import ChartHistory, Snapshot
from groundswell.trends.tasks import Task

# From each week index on, models are trained at multiples of this interval.
TRAINING_INTERVALS = ((0, 3), (12, 6), (26, 13), (104, 26))
MIN_TRAINING_WEEKS, MAX_TRAINING_WEEKS, TARGET_TRAINING_POSITIVES = 78, 416, 5000
MIN_TRAINING_POSITIVES = 30
MAX_WEEKLY_NEGATIVES, MAX_TRAINING_ROWS = 3000, 250_000
MIN_CALIBRATION_WEEKS, MAX_CALIBRATION_WEEKS, TARGET_CALIBRATION_POSITIVES = 26, 156, 200
MIN_RULE_POSITIVES, MIN_EVIDENCE_POSITIVES = 1, 10
RULE, MODEL = 0, 1  # Indices into a week's pair of histograms.

type ExtraFeature = Callable[[pd.DataFrame], Any]


@dataclass(frozen=True)
class TrainedModel:
    scorer: Scorer
    sampling_factor: float  # A negative was sampled with probability min(1, this x its sampling weight).


@dataclass
class Checkpoint:
    """What later weeks need of earlier ones, by week index."""

    models: dict[int, TrainedModel | None] = field(default_factory=dict)  # None: too few outcomes to train on.
    histograms: dict[int, np.ndarray] = field(default_factory=dict)  # Of the rule's and the model's scores.


@dataclass(frozen=True)
class Candidates:
    """One week's candidates. `outcomes` is meaningful only where `is_judged`."""

    snapshot: Snapshot
    features: Features
    outcomes: np.ndarray
    is_judged: np.ndarray

    def to_frame(self) -> pd.DataFrame:
        """The candidates' identifying columns and features."""
        panel, places = self.snapshot.panel, self.features.places
        songs = self.snapshot.songs[self.features.rows]
        return pd.DataFrame(
            {
                "week": panel.first_days[self.snapshot.week, places],
                "place": panel.places[places],
                "artist": panel.artists[panel.song_artist[songs]],
                "track": panel.tracks[songs],
            }
        ).join(pd.DataFrame(self.features.to_matrix(), columns=self.features.names))


@dataclass(frozen=True)
class WeekPrediction:
    candidates: Candidates
    method: str  # `model` or `rule`.
    probabilities: np.ndarray
    rule_scores: np.ndarray


@dataclass(frozen=True)
class _Sample:
    """A week's positives, and the negatives whose random key is under `max_key`. A positive's key is 0."""

    matrix: np.ndarray
    outcomes: np.ndarray
    keys: np.ndarray
    max_key: float


@dataclass
class RollingPredictor:
    history: ChartHistory
    task: Task
    settings: TrendsSettings = DEFAULT_SETTINGS
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    estimator: Any = None  # A scikit-learn classifier to use in place of `BlendedModel`.
    extra_features: Mapping[str, ExtraFeature] = field(default_factory=dict)
    _samples: dict[int, _Sample | None] = field(default_factory=dict)

    def iter_predictions(self, start_week: int = 0) -> Iterator[WeekPrediction]:
        """Predict the weeks from `start_week`, and before them those whose outcomes depend on its charts.

        The checkpoint must be that of the same charts before `start_week`, and is updated. A week is skipped if no
        outcome was known by then, as it has no basis for a probability.
        """
        checkpoint, horizon, week_count = self.checkpoint, self.task.horizon_weeks, self.history.panel.week_count
        checkpoint.models = {week: model for week, model in checkpoint.models.items() if week < start_week}
        checkpoint.histograms = {
            week: histograms for week, histograms in checkpoint.histograms.items() if week + horizon < start_week
        }
        with threadpool_limits(1):  # The products are small, and their rounding must not depend on the machine's cores.
            for week in range(max(start_week - horizon, 0), week_count):
                is_required = week >= start_week or week + horizon < week_count
                if is_required and (prediction := self._predict_week(week)):
                    yield prediction

    def build_candidates(self, week: int) -> Candidates | None:
        panel = self.history.panel
        if not panel.has_chart[week].any() or panel.place_counts[week] < self.task.min_place_count:
            return None
        snapshot = Snapshot(self.history, week)
        features = self.task.compute_features(snapshot)
        if not len(features.rows):
            return None
        outcomes = self.task.get_outcomes(panel, week, snapshot.songs[features.rows], features.places)
        candidates = Candidates(
            snapshot, features, outcomes, self.task.find_judged_places(panel, week)[features.places]
        )
        return self._add_extra_features(candidates) if self.extra_features else candidates

    def _predict_week(self, week: int) -> WeekPrediction | None:
        if not (candidates := self.build_candidates(week)):
            self._samples[week] = None
            return None
        features, is_judged = candidates.features, candidates.is_judged
        sampling_weights = self.task.compute_sampling_weights(features)
        self._samples[week] = self._draw_sample(candidates, sampling_weights)
        self._samples.pop(week - MAX_TRAINING_WEEKS - 52, None)
        scores = [self.task.compute_rule_scores(features)]
        if self.settings.method != "rule" and (model := self._get_model(get_training_week(week))):
            # Undo the sampling of negatives, as in local case-control sampling (Fithian and Hastie, 2014).
            sampling_rates = np.minimum(model.sampling_factor * sampling_weights, 1)
            scores.append(model.scorer.compute_logits(features) + np.log(sampling_rates))
        if is_judged.any():
            histograms = np.zeros((2, 2, calibration.BIN_COUNT), np.int64)
            for index, values in enumerate(scores):
                histograms[index] = calibration.build_histogram(values[is_judged], candidates.outcomes[is_judged])
            self.checkpoint.histograms[week] = histograms

        recent = self._list_recent_histograms(week)
        method_index = MODEL if len(scores) > MODEL and self._prefers_model(recent) else RULE
        histogram = recent[:, method_index].sum(axis=0)
        if method_index == RULE and histogram[1].sum() < MIN_RULE_POSITIVES:
            return None
        probabilities = calibration.calibrate_scores(scores[method_index], histogram)
        return WeekPrediction(candidates, ("rule", "model")[method_index], probabilities, scores[RULE])

    def _list_recent_histograms(self, week: int) -> np.ndarray:
        """Week x method x 2 x bin, for the latest weeks whose outcomes were known in `week`."""
        last_week, positive_count = week - self.task.horizon_weeks, 0
        recent: list[np.ndarray] = []
        for earlier_week in range(last_week, max(last_week - MAX_CALIBRATION_WEEKS, -1), -1):
            if len(recent) >= MIN_CALIBRATION_WEEKS and positive_count >= TARGET_CALIBRATION_POSITIVES:
                break
            if (histograms := self.checkpoint.histograms.get(earlier_week)) is not None:
                recent.append(histograms)
                positive_count += histograms[RULE, 1].sum()
        return np.array(recent).reshape(-1, 2, 2, calibration.BIN_COUNT)

    def _prefers_model(self, recent: np.ndarray) -> bool:
        if self.settings.method == "model":
            return True
        totals = recent[recent[:, MODEL, 0].any(axis=1)].sum(axis=0)
        rule_precision, model_precision = map(calibration.compute_average_precision, totals)
        return totals[MODEL, 1].sum() >= MIN_EVIDENCE_POSITIVES and model_precision > rule_precision

    def _get_model(self, training_week: int) -> TrainedModel | None:
        if training_week not in self.checkpoint.models:
            self.checkpoint.models[training_week] = self._train_model(training_week)
        return self.checkpoint.models[training_week]

    def _train_model(self, training_week: int) -> TrainedModel | None:
        last_week, positive_count = training_week - self.task.horizon_weeks, 0
        samples: list[_Sample] = []
        for week in range(last_week, max(last_week - MAX_TRAINING_WEEKS, -1), -1):
            if len(samples) >= MIN_TRAINING_WEEKS and positive_count >= TARGET_TRAINING_POSITIVES:
                break
            if sample := self._get_sample(week):
                samples.append(sample)
                positive_count += sample.outcomes.sum()
        if positive_count < MIN_TRAINING_POSITIVES:
            return None
        sampling_factor = float(np.quantile([sample.max_key for sample in samples], 0.2, method="lower"))
        rows = np.flatnonzero(np.concatenate([sample.keys for sample in samples]) < sampling_factor)
        rows = np.random.default_rng(self.settings.seed).permutation(rows)[:MAX_TRAINING_ROWS]
        matrix = np.concatenate([sample.matrix for sample in samples])[rows]
        outcomes = np.concatenate([sample.outcomes for sample in samples])[rows]
        if (~outcomes).sum() < MIN_TRAINING_POSITIVES:
            return None
        if self.estimator is not None:
            return TrainedModel(EstimatorModel.fit(self.estimator, matrix, outcomes), sampling_factor)
        return TrainedModel(BlendedModel.fit(matrix, outcomes, self.settings.seed), sampling_factor)

    def _get_sample(self, week: int) -> _Sample | None:
        if week not in self._samples:
            self._samples[week] = None
            if candidates := self.build_candidates(week):
                weights = self.task.compute_sampling_weights(candidates.features)
                self._samples[week] = self._draw_sample(candidates, weights)
        return self._samples[week]

    def _draw_sample(self, candidates: Candidates, sampling_weights: np.ndarray) -> _Sample | None:
        """Most negatives are obvious, so the likelier ones are sampled more often."""
        rows = np.flatnonzero(candidates.is_judged)
        if not len(rows):
            return None
        outcomes = candidates.outcomes[rows]
        rng = np.random.default_rng([self.settings.seed, candidates.snapshot.week])
        keys = np.where(outcomes, 0, rng.random(len(rows), np.float32) / sampling_weights[rows])
        size = outcomes.sum() + MAX_WEEKLY_NEGATIVES
        max_key = float(np.partition(keys, size)[size]) if len(rows) > size else np.inf
        is_kept = keys < max_key
        return _Sample(candidates.features.to_matrix(rows[is_kept]), outcomes[is_kept], keys[is_kept], max_key)

    def _add_extra_features(self, candidates: Candidates) -> Candidates:
        features = candidates.features
        frame = candidates.to_frame()
        columns = {}
        for name, compute_feature in self.extra_features.items():
            columns[name] = np.asarray(compute_feature(frame), np.float32)
            if columns[name].shape != (len(frame),) or not np.isfinite(columns[name]).all():
                raise UserError(f"The feature {name!r} must return one finite number for each of {len(frame)} rows.")
        return replace(candidates, features=replace(features, by_candidate=features.by_candidate | columns))


def get_training_week(week: int) -> int:
    """The week in which the model for `week` is trained. The calendar counts from the service's first chart."""
    start_week, interval = next(item for item in reversed(TRAINING_INTERVALS) if item[0] <= week)
    return week - (week - start_week) % interval
