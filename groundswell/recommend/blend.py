"""The default ranker: a weighted sum of signals, with weights fitted on a validation split."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax

from groundswell.parallel import map_in_threads
from groundswell.recommend import kernels, metrics
from groundswell.recommend.candidates import Workspace, get_max_candidates
from groundswell.recommend.dataset import Site
from groundswell.recommend.ranking import Histories, RankedLists, RankingRequest
from groundswell.recommend.ratings import RatingModel
from groundswell.recommend.settings import RecommendSettings
from groundswell.recommend.signals import Signal, SignalModels, fit_signal_models
from groundswell.recommend.sparse_topk import NO_INDEX
from groundswell.recommend.splits import select_held_out_pairs

# The prior mean of the weights. A site with too few validation pairs uses them unchanged.
_PRIOR_WEIGHTS = {
    Signal.NEIGHBOURS: 1.5,
    Signal.NEIGHBOURS_RECENT: 1.0,
    Signal.SEQUENCE: 0.5,
    Signal.SEQUENCE_RECENT: 0.5,
    Signal.EASE_SHARP: 2.5,
    Signal.EASE_SMOOTH: 1.5,
    Signal.POPULARITY: 0.3,
    Signal.TREND_SHORT: 0.5,
    Signal.TREND_LONG: 0.5,
    Signal.FRIENDS: 0.5,
    Signal.RATING: 2.0,
    Signal.ARTIST: 0.5,
    Signal.TAGS: 0.3,
    Signal.SOUND: 0.3,
}
_COLD_START_WEIGHTS = {Signal.TREND_SHORT: 3.0, Signal.FRIENDS: 3.0}
_SINGLE_SIGNAL_WEIGHT = 5  # About the range of a fitted score, so that `artist_penalty` keeps its meaning.
_VALIDATION_SHARE, _MAX_VALIDATION_MEMBERS, _MIN_VALIDATION_PAIRS = 0.125, 4000, 100
_MIN_SHARE_TO_REFIT = 0.01  # Below this validation share, refitting on all pairs gains nothing.


@dataclass(frozen=True)
class BlendRanker:
    """A softmax regression over each member's candidates.

    A single signal replaces it if its validation NDCG is higher by over one standard error.
    """

    models: SignalModels
    ratings: RatingModel | None
    weights: np.ndarray  # See `kernels.rank_members`.
    validation_ndcg: np.ndarray  # By `Signal`; NaN without validation.
    artist_penalty: float
    new_song_ranks: tuple[int, int]

    @classmethod
    def fit(cls, site: Site, settings: RecommendSettings) -> Self:
        weights, ndcg = np.zeros((2, len(Signal), 2), np.float32), np.full(len(Signal), np.nan)
        weights[0, list(_PRIOR_WEIGHTS), 0] = list(_PRIOR_WEIGHTS.values())
        weights[1, list(_COLD_START_WEIGHTS), 1] = list(_COLD_START_WEIGHTS.values())
        rng = np.random.default_rng([settings.seed, 1])
        active_members = rng.permutation(np.flatnonzero(site.pair_counts > 1))
        is_sampled = np.isin(np.arange(len(site.members)), active_members[:_MAX_VALIDATION_MEMBERS])
        held_out = select_held_out_pairs(site, _VALIDATION_SHARE, settings.seed + 1, is_member_sampled=is_sampled)
        train, relevant = (
            site.hold_out(held_out.mask, held_out.cutoff_day),
            site.build_matrix(held_out.mask & site.is_liked),
        )
        is_scored = (np.diff(relevant.indptr) > 0) & (train.pair_counts > 0)
        members = np.sort(active_members[is_scored[active_members]][:_MAX_VALIDATION_MEMBERS])
        fitted = None
        if relevant[members].nnz >= _MIN_VALIDATION_PAIRS:
            fitted = fit_signal_models(train, settings)
            songs, signals = _collect_signals(fitted[0], Histories.from_site(train), members)
            is_used = fitted[0].is_available
            weights[0, is_used], ndcg[is_used] = _fit_weights(
                songs,
                signals[..., is_used],
                metrics.mark_relevant(songs, relevant[members]),
                np.diff(relevant.indptr)[members],
                weights[0, is_used],
            )
        if fitted is None or held_out.kind != "random" or held_out.mask.mean() >= _MIN_SHARE_TO_REFIT:
            del fitted, train
            fitted = fit_signal_models(site, settings)
        weights[0, ~fitted[0].is_available] = 0
        new_song_ranks = max(settings.count - settings.new_song_slots, 0), settings.count
        return cls(*fitted, weights, ndcg, float(settings.artist_penalty), new_song_ranks)

    def rank(self, histories: Histories, request: RankingRequest, k: int, workspace: Workspace) -> RankedLists:
        ranked = RankedLists.create_empty(len(request.members), k)
        kernels.rank_members(
            self.models, histories, self.weights, request, self.artist_penalty, self.new_song_ranks, workspace, ranked
        )
        return ranked

    def predict_ratings(self, members: np.ndarray, songs: np.ndarray) -> np.ndarray:
        return self.ratings.predict(members, songs) if self.ratings else np.full(len(songs), np.nan)

    def summarize_signals(self) -> pd.DataFrame:
        """Return the rows of `recommendation_signals`."""
        rows = [
            (signal.name.lower(), float(self.weights[0, signal].sum()), self.validation_ndcg[signal])
            for signal in Signal
            if self.models.is_available[signal] and signal is not Signal.RARE
        ]
        return pd.DataFrame(rows, columns=["signal", "weight", "validation_ndcg"]).round(4)


def _collect_signals(models: SignalModels, histories: Histories, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates (members, candidates), padded with `NO_INDEX`, and their signals on a third axis."""
    songs = np.full((len(members), get_max_candidates(metrics.EVALUATION_K)), NO_INDEX, np.int32)
    signals = np.zeros((*songs.shape, len(Signal)), np.float32)

    def collect_batch(start: int) -> None:
        rows, workspace = slice(start, start + 500), Workspace.create(len(models.is_unplayed))
        kernels.collect_signals(
            models,
            histories,
            RankingRequest(members[rows]),
            metrics.EVALUATION_K,
            workspace,
            songs[rows],
            signals[rows],
        )

    map_in_threads(collect_batch, range(0, len(members), 500))
    width = max((songs != NO_INDEX).sum(axis=1).max(), metrics.EVALUATION_K)
    return songs[:, :width], signals[:, :width]


def _fit_weights(
    songs: np.ndarray, signals: np.ndarray, is_hit: np.ndarray, relevant_counts: np.ndarray, prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return weights of the shape of `prior`, (signals, 2), and the NDCG of each signal alone."""

    def evaluate_scores(scores: np.ndarray) -> np.ndarray:
        top_indices = metrics.select_top_k_indices(scores, songs, metrics.EVALUATION_K)
        return metrics.compute_ndcg(np.take_along_axis(is_hit, top_indices, axis=1), relevant_counts)

    features = np.stack([np.sqrt(signals), signals], axis=-1, dtype=np.float64).reshape(*songs.shape, -1)
    has_hit = is_hit.any(axis=1)
    # NDCG is a mean over members, so downweight those with many validation songs.
    targets = is_hit[has_hit] / np.sqrt(relevant_counts[has_hit, None] / relevant_counts.mean())
    weights = _fit_softmax_regression(features[has_hit], targets, songs[has_hit] != NO_INDEX, prior.ravel())
    signal_ndcg = np.array([evaluate_scores(values) for values in np.moveaxis(signals, -1, 0)])
    best_signal = signal_ndcg.mean(axis=1).argmax()
    ndcg_gain = signal_ndcg[best_signal] - evaluate_scores(features @ weights)
    if ndcg_gain.mean() > ndcg_gain.std() / np.sqrt(len(ndcg_gain)):
        weights = _SINGLE_SIGNAL_WEIGHT * (np.arange(prior.size) == 2 * best_signal + 1)
    return weights.reshape(prior.shape), signal_ndcg.mean(axis=1)


def _fit_softmax_regression(
    features: np.ndarray, targets: np.ndarray, is_filled: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Minimize the softmax cross-entropy over each row's candidates, with an L2 penalty centred on `prior`."""
    flat_features, totals = features.reshape(-1, len(prior)), targets.sum(axis=1, keepdims=True)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(
            np.where(is_filled, (flat_features @ weights).reshape(targets.shape), -1e4), axis=1
        )
        deviation = weights - prior
        gradient = (np.exp(log_probabilities) * totals - targets).ravel() @ flat_features
        return deviation @ deviation / 2 - (targets * log_probabilities).sum(), gradient + deviation

    return minimize(compute_loss, prior.astype(float), jac=True, method="L-BFGS-B", options={"maxcor": 30}).x.round(3)
