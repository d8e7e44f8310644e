"""Distances between tracks: for all pairs or, in a large collection, for each track's candidate neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri
from threadpoolctl import threadpool_limits

from groundswell.audio.analysis import Track
from groundswell.audio.features import SKETCH_PARTS
from groundswell.audio.mixture import Mixture, MixtureBatch
from groundswell.audio.settings import AudioSettings, Method
from groundswell.parallel import map_in_threads

_WHITENING_VARIANCE_SHARE = 0.02  # Principal components with more than this share of the variance are scaled down.
_SMOOTHING_NEIGHBOURS = 3
_MIXTURE_WEIGHT = 0.5  # Relative to a weight of 1 for the sketch distance.
_REFERENCE_TRACK_COUNT = 100  # The sample size for each track's distance statistics in a large collection.
_CHUNK_ROWS = 500
_HUB_TOP_K = 5
_MAX_OCCURRENCE = 6  # A track in more top-5 lists than this is penalized as a hub.
_HUB_PENALTY_ITERATIONS = 20


class MixtureSelection(NamedTuple):
    mixtures: list[Mixture]
    threshold: float | None


class _DistanceStats(NamedTuple):
    """The mean and standard deviation of each track's distances to the other tracks."""

    mean: np.ndarray
    std: np.ndarray

    @staticmethod
    def from_distances(distances: np.ndarray, columns: np.ndarray) -> _DistanceStats:
        is_other = columns != np.arange(len(distances))[:, None]
        return _DistanceStats(distances.mean(axis=1, where=is_other), distances.std(axis=1, where=is_other) + 1e-9)

    def compute_z_scores(self, distances: np.ndarray, columns: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Return shape (2, rows, columns): z-scores under the row track's statistics, then the column track's."""
        row_z_scores = (distances - self.mean[rows, None]) / self.std[rows, None]
        return np.array([row_z_scores, (distances - self.mean[columns]) / self.std[columns]])


def select_mixtures(tracks: Sequence[Track], method: Method, dropped_share: float) -> MixtureSelection:
    """Return the mixtures that `method` compares, and its homogenisation threshold or None.

    The threshold is the quantile beyond which `dropped_share` of all components lie.
    """
    plain = [track.plain for track in tracks]
    if method == "by_distance":
        threshold = float(np.quantile(np.concatenate([m.distances_from_centroid for m in plain]), 1 - dropped_share))
        return MixtureSelection([mixture.homogenise_by_distance(threshold) for mixture in plain], threshold)
    if method == "by_activation":
        threshold = float(np.quantile(np.concatenate([m.activations for m in plain]), dropped_share))
        return MixtureSelection([mixture.homogenise_by_activation(threshold) for mixture in plain], threshold)
    return MixtureSelection([track.mixture for track in tracks] if method == "default" else plain, None)


def compute_distance_matrix(
    tracks: Sequence[Track], method: Method = "default", dropped_share: float = 0.1
) -> np.ndarray:
    """Return the symmetric (n, n) distance matrix of n >= 2 `tracks`, with a zero diagonal."""
    all_columns = np.broadcast_to(np.arange(len(tracks)), (len(tracks), len(tracks)))
    mixtures = MixtureBatch(select_mixtures(tracks, method, dropped_share).mixtures)
    upper_rows = _compute_divergences(mixtures, [columns[row + 1 :] for row, columns in enumerate(all_columns)])
    upper = np.zeros(all_columns.shape)
    upper[np.triu_indices(len(tracks), 1)] = np.concatenate(upper_rows)
    vectors = embed_sketches(tracks) if method == "default" else np.zeros((len(tracks), 1))
    distances = _combine_distances(method, upper + upper.T, 1 - vectors @ vectors.T, all_columns, slice(None))
    if method == "default":
        distances = _penalize_hubs(distances, all_columns)
    np.fill_diagonal(distances, 0)
    return distances


def nearest_tracks(tracks: Sequence[Track], settings: AudioSettings | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the neighbour indices and distances of n >= 2 `tracks`, nearest first.

    Both have shape (n, min(settings.neighbors, n - 1)). Above `settings.exact_up_to_tracks`, the search is approximate.
    """
    settings, track_count = settings or AudioSettings(), len(tracks)
    if track_count <= settings.exact_up_to_tracks:
        distances = compute_distance_matrix(tracks, settings.method, settings.dropped_share)
        columns = np.broadcast_to(np.arange(track_count), distances.shape)
    else:
        columns, distances = _compute_candidate_distances(tracks, settings)
    distances = np.where(columns == np.arange(track_count)[:, None], np.inf, distances)
    order = np.lexsort((columns, distances))[:, : min(settings.neighbors, track_count - 1)]
    return np.take_along_axis(columns, order, axis=1), np.take_along_axis(distances, order, axis=1)


def embed_sketches(tracks: Sequence[Track]) -> np.ndarray:
    """Return a unit vector per track: its sketch with equally weighted parts, partially whitened.

    Each vector is then smoothed with its nearest neighbours, weighted by cosine similarity.
    """
    sketches = np.array([track.sketch for track in tracks], np.float64)
    parts = np.hsplit(sketches - sketches.mean(axis=0), np.cumsum(list(SKETCH_PARTS.values()))[:-1])
    vectors = np.hstack([part / np.sqrt(part.var(axis=0).sum() + 1e-9) for part in parts])
    variances, eigenvectors = np.linalg.eigh(vectors.T @ vectors)
    # Fully whitening a few tracks would make them all equidistant.
    floor = max(_WHITENING_VARIANCE_SHARE, 2 / len(tracks)) * variances.sum() + 1e-9
    vectors = _normalize_rows(vectors @ (eigenvectors / np.sqrt(variances + floor))).astype(np.float32)
    smoothed, neighbor_count = vectors.astype(np.float64), min(_SMOOTHING_NEIGHBOURS, len(tracks) - 1)
    for start in range(0, len(vectors), _CHUNK_ROWS):
        cosines = vectors[start : start + _CHUNK_ROWS] @ vectors.T
        np.fill_diagonal(cosines[:, start:], -1)
        nearest = np.argpartition(-cosines, neighbor_count - 1, axis=1)[:, :neighbor_count]
        neighbor_weights = np.take_along_axis(cosines, nearest, axis=1).clip(0)
        smoothed[start : start + _CHUNK_ROWS] += np.einsum("rn,rnf->rf", neighbor_weights, vectors[nearest])
    return _normalize_rows(smoothed)


def _compute_candidate_distances(tracks: Sequence[Track], settings: AudioSettings) -> tuple[np.ndarray, np.ndarray]:
    """Select each track's candidates by sketch distance, and return their indices and full distances."""
    track_count, vectors = len(tracks), embed_sketches(tracks).astype(np.float32)
    candidate_count = min(max(settings.shortlist, 2 * settings.neighbors, 2 * _HUB_TOP_K) + 1, track_count)
    references = np.random.default_rng(settings.seed).permutation(track_count)[:_REFERENCE_TRACK_COUNT]
    distance_stats = _DistanceStats.from_distances(1 - vectors @ vectors[references].T, references)
    columns = np.hstack(
        [np.zeros((track_count, candidate_count), int), np.broadcast_to(references, (track_count, len(references)))]
    )
    cosine_distances = np.zeros(columns.shape)
    for start in range(0, track_count, _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        block = 1 - vectors[rows] @ vectors.T
        summed_z_scores = distance_stats.compute_z_scores(block, np.arange(track_count), rows).sum(axis=0)
        columns[rows, :candidate_count] = np.argpartition(summed_z_scores, candidate_count - 1, axis=1)[
            :, :candidate_count
        ]
        cosine_distances[rows] = np.take_along_axis(block, columns[rows], axis=1)
    mixtures = MixtureBatch(select_mixtures(tracks, settings.method, settings.dropped_share).mixtures)
    divergences = np.array(_compute_divergences(mixtures, list(columns)))
    distances = _combine_distances(
        settings.method, divergences, cosine_distances, columns, slice(candidate_count, None)
    )[:, :candidate_count]
    columns = columns[:, :candidate_count]
    if settings.method == "default":
        distances = _penalize_hubs(distances, columns)
    return columns, distances


def _combine_distances(
    method: Method, divergences: np.ndarray, cosine_distances: np.ndarray, columns: np.ndarray, references: slice
) -> np.ndarray:
    """Return the `method` distances to `columns`. The `references` slice of them is a uniform sample of tracks."""

    def standardize_distances(distances: np.ndarray) -> np.ndarray:
        return _DistanceStats.from_distances(distances[:, references], columns[:, references]).compute_z_scores(
            distances, columns
        )

    if method not in ("default", "mutual_proximity"):
        return divergences
    distances = np.log1p(divergences)
    if method == "default":
        distances = standardize_distances(cosine_distances).mean(axis=0) + _MIXTURE_WEIGHT * standardize_distances(
            distances
        ).mean(axis=0)
    # One minus mutual proximity (Schnitzer et al. 2012), with independent Gaussians: the probability that a random
    # third track is closer to either track than they are to each other.
    return -np.expm1(log_ndtr(-standardize_distances(distances)).sum(axis=0))


def _penalize_hubs(probabilities: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Iteratively increase all distances of each track that is in more than `_MAX_OCCURRENCE` top-5 lists."""
    track_count = len(probabilities)
    if track_count <= 2 * _MAX_OCCURRENCE:
        return probabilities
    z_scores = ndtri(probabilities.clip(1e-300, 1 - 1e-15))
    z_scores[columns == np.arange(track_count)[:, None]] = np.inf
    ordered = np.sort(z_scores, axis=1)
    step, penalties = np.median(ordered[:, _HUB_TOP_K] - ordered[:, _HUB_TOP_K - 1]), np.zeros(track_count)
    for _ in range(_HUB_PENALTY_ITERATIONS):
        nearest = np.argpartition(z_scores + penalties[columns], _HUB_TOP_K - 1, axis=1)[:, :_HUB_TOP_K]
        occurrence = np.bincount(np.take_along_axis(columns, nearest, axis=1).ravel(), minlength=track_count)
        penalties += step * np.log(np.maximum(occurrence / _MAX_OCCURRENCE, 1))
    return ndtr(z_scores + (penalties[:, None] + penalties[columns]))


def _compute_divergences(mixtures: MixtureBatch, columns: list[np.ndarray]) -> list[np.ndarray]:
    with threadpool_limits(1):
        return map_in_threads(
            lambda row: mixtures.compute_divergences(row, columns[row]), range(len(columns)), "Comparing tracks"
        )


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
