"""The hubness study: each method's k-occurrence distribution, artist R-precision and artist consistency."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc

from groundswell import progress
from groundswell.audio import tables
from groundswell.audio.distances import compute_distance_matrix, select_mixtures
from groundswell.audio.model_store import deserialize_tracks
from groundswell.audio.settings import AudioSettings, Method

MIN_TRACKS = 4
# Scaled from the blog Beyond Bag of Frames, which uses the top 100 of about 1,000 tracks: a hub is in over 200 lists,
# and an anti-hub in under 5.
_NEIGHBOR_SHARE, _HUB_RATIO, _ANTI_HUB_RATIO = 0.1, 2.0, 0.05
_MAX_TRACKS_PER_ARTIST = 50
_OUTLIER_RATIO = 2
_PERMUTATION_COUNT = 9999
_UNHOMOGENISED_METHODS: tuple[Method, ...] = ("plain", "mutual_proximity", "default")
_HOMOGENISED_METHODS: tuple[Method, ...] = ("by_distance", "by_activation")


class HubnessStudy(NamedTuple):
    evaluation: pd.DataFrame
    hubness: pd.DataFrame
    consistency: pd.DataFrame
    distances: pd.DataFrame


def run_hubness_study(modelled_tracks: pd.DataFrame, settings: AudioSettings | None = None) -> HubnessStudy:
    """Return the study's four tables for the rows of `modelled_tracks`; all empty for fewer than `MIN_TRACKS`.

    The p-values of the homogenised variants are Bonferroni-corrected.
    """
    settings = settings or AudioSettings()
    if len(modelled_tracks) < MIN_TRACKS:
        return HubnessStudy(*(pd.DataFrame(columns=table.column_names) for table in tables.STUDY))
    sample = _sample_tracks(modelled_tracks, settings)
    tracks, labels = deserialize_tracks(sample), sample[["path", "artist", "album"]]
    variants = [(method, 0.0) for method in _UNHOMOGENISED_METHODS]
    variants += [(method, share) for method in _HOMOGENISED_METHODS for share in sorted(set(settings.swept_shares))]
    summaries, by_track, by_artist, pairs = [], [], [], []
    for method, share in progress.track_items(variants, "Studying hubness"):
        variant = {"method": method, "dropped_share": share}
        distances = compute_distance_matrix(tracks, method, share)
        rows = score_tracks(distances, labels).assign(**variant, components_removed=0)
        mixtures, threshold = select_mixtures(tracks, method, share)
        if threshold is not None:
            rows["components_removed"] = [
                len(track.plain.weights) - len(mixture.weights) for track, mixture in zip(tracks, mixtures, strict=True)
            ]
        by_track.append(rows)
        artist_pairs = _list_artist_pairs(distances, labels)
        artists = _compute_consistency(artist_pairs, rows)
        gains = (rows.r_precision - by_track[0].r_precision).groupby(rows.artist).sum(min_count=1).dropna()
        p_value = compute_paired_p_value(gains.to_numpy(), settings.seed) if method != "plain" else np.nan
        summaries.append(
            variant | {"threshold": threshold, "p_value": p_value} | _summarize_method(distances, rows, artists)
        )
        if method in _UNHOMOGENISED_METHODS:
            by_artist.append(artists.assign(method=method))
            pairs.append(artist_pairs.assign(method=method))
    evaluation = pd.DataFrame(summaries).astype({"threshold": float})
    is_swept = evaluation.method.isin(_HOMOGENISED_METHODS)
    evaluation.loc[is_swept, "p_value"] = (evaluation.p_value[is_swept] * is_swept.sum()).clip(upper=1)
    return HubnessStudy(evaluation, *(pd.concat(frames, ignore_index=True) for frames in (by_track, by_artist, pairs)))


def compute_k_occurrence(distances: np.ndarray, k: int) -> np.ndarray:
    """Return, for each track, the number of other tracks that have it among their `k` nearest neighbours."""
    return np.bincount(_rank_neighbors(distances)[:, :k].ravel(), minlength=len(distances))


def compute_r_precision(distances: np.ndarray, artists: np.ndarray, albums: np.ndarray | None = None) -> np.ndarray:
    """Return each track's share of same-artist tracks among its R nearest, where the artist has R other tracks.

    The result is NaN where R is 0. With `albums` (integer codes, -1 for unknown), tracks of the same album are first
    removed from the ranking.
    """
    order = _rank_neighbors(distances)
    is_same_artist = artists[order] == artists[:, None]
    is_ranked = np.ones(order.shape, bool)
    if albums is not None:
        is_ranked = ~(is_same_artist & (albums[order] == albums[:, None]) & (albums >= 0)[:, None])
    relevant_count = (is_same_artist & is_ranked).sum(axis=1)
    hit_count = (is_same_artist & is_ranked & (is_ranked.cumsum(axis=1) <= relevant_count[:, None])).sum(axis=1)
    return hit_count / np.where(relevant_count > 0, relevant_count, np.nan)


def score_tracks(distances: np.ndarray, labels: pd.DataFrame) -> pd.DataFrame:
    """Return one row per track with its hubness, R-precision and outlier flag. `labels` has path, artist and album."""
    artists, albums = pd.factorize(labels.artist)[0], pd.factorize(labels.album)[0]
    k = choose_neighbor_count(len(distances))
    occurrence = compute_k_occurrence(distances, k)
    artist_distances, is_outlier = _find_outliers(distances, artists)
    return labels[["path", "artist"]].assign(
        k_occurrence=occurrence,
        is_hub=occurrence > _HUB_RATIO * k,
        is_anti_hub=occurrence < _ANTI_HUB_RATIO * k,
        r_precision=compute_r_precision(distances, artists),
        other_album_r_precision=np.where(albums >= 0, compute_r_precision(distances, artists, albums), np.nan),
        artist_distance=artist_distances,
        is_outlier=is_outlier,
    )


def choose_neighbor_count(track_count: int) -> int:
    """Return k: a tenth of `track_count`, but at least 5 and at most half. A smaller k gives spurious anti-hubs."""
    return min(max(5, round(_NEIGHBOR_SHARE * track_count)), track_count // 2)


def compute_paired_p_value(gains: np.ndarray, seed: int) -> float:
    """Return the two-sided p-value of a sign-flip permutation test; NaN for fewer than two `gains`.

    `gains` has one sum per artist, because the tracks of one artist are not independent.
    """
    if len(gains) < 2:
        return np.nan
    flipped = np.random.default_rng(seed).choice([-1.0, 1.0], (_PERMUTATION_COUNT, len(gains))) @ gains
    return float((np.sum(np.abs(flipped) >= abs(gains.sum()) - 1e-9) + 1) / (_PERMUTATION_COUNT + 1))


def compute_skew(values: np.ndarray) -> float:
    """Return the moment coefficient of skewness, or 0 for constant `values`."""
    return float(np.mean((values - values.mean()) ** 3) / (values.std() or 1) ** 3)


def compute_correlation(x: pd.Series, y: pd.Series) -> tuple[float, float]:
    """Return Pearson's r and its two-sided p-value. Importing `scipy.stats` for this would add 0.4 s to a run."""
    correlation = np.corrcoef(x, y)[0, 1]
    return correlation, betainc(len(x) / 2 - 1, 0.5, 1 - correlation**2)


def _rank_neighbors(distances: np.ndarray) -> np.ndarray:
    return np.argsort(np.where(np.eye(len(distances), dtype=bool), np.inf, distances), axis=1, kind="stable")[:, :-1]


def _sample_tracks(modelled_tracks: pd.DataFrame, settings: AudioSettings) -> pd.DataFrame:
    """Return up to `settings.study_tracks` rows sorted by path, sampling by artist if there are more."""
    rows = modelled_tracks.sort_values("path", ignore_index=True)
    if len(rows) > settings.study_tracks:
        rows = rows.sample(frac=1, random_state=settings.seed).groupby("artist").head(_MAX_TRACKS_PER_ARTIST)
        rows = rows.iloc[np.argsort(pd.factorize(rows.artist)[0], kind="stable")[: settings.study_tracks]]
    return rows.sort_values("path", ignore_index=True)


def _find_outliers(distances: np.ndarray, artists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each track's median distance to its artist's other tracks, and whether it is an outlier among them."""
    artist_distances, is_outlier = np.full(len(artists), np.nan), np.zeros(len(artists), bool)
    min_distances = np.quantile(distances, 0.1, axis=1)
    for artist in np.unique(artists):
        if len(tracks := np.flatnonzero(artists == artist)) < 2:
            continue
        block = distances[np.ix_(tracks, tracks)]
        artist_distances[tracks] = np.median(block[~np.eye(len(tracks), dtype=bool)].reshape(len(tracks), -1), axis=1)
        rows, columns = np.triu_indices(len(tracks), 1)
        pair_distances = block[rows, columns]
        for index, track in enumerate(tracks):
            if len(tracks) > 2 and artist_distances[track] > min_distances[track]:
                median_among_others = np.median(pair_distances[(rows != index) & (columns != index)])
                is_outlier[track] = artist_distances[track] > _OUTLIER_RATIO * median_among_others
    return artist_distances, is_outlier


def _list_artist_pairs(distances: np.ndarray, labels: pd.DataFrame) -> pd.DataFrame:
    artists = pd.factorize(labels.artist)[0]
    row_indices, column_indices = np.nonzero(np.triu(artists[:, None] == artists, 1))
    paths = labels.path.array
    columns = {
        "artist": labels.artist.array[row_indices],
        "path": paths[row_indices],
        "other_path": paths[column_indices],
    }
    return pd.DataFrame(columns | {"distance": distances[row_indices, column_indices]})


def _compute_consistency(pairs: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    within_artist_distances = pairs.groupby("artist").distance.agg(mean_distance="mean", median_distance="median")
    tracks = scores.groupby("artist").agg(
        track_count=("path", "size"), r_precision=("r_precision", "mean"), outlier_count=("is_outlier", "sum")
    )
    rows = within_artist_distances.join(tracks).reset_index()
    return rows.assign(rank=rows.median_distance.rank(method="first").astype(int))


def _summarize_method(distances: np.ndarray, scores: pd.DataFrame, artists: pd.DataFrame) -> dict[str, float]:
    five_occurrence = compute_k_occurrence(distances, 5)
    summary = {
        "track_count": len(scores),
        "k": choose_neighbor_count(len(scores)),
        "hub_count": scores.is_hub.sum(),
        "anti_hub_count": scores.is_anti_hub.sum(),
        "max_occurrence": scores.k_occurrence.max(),
        "five_occurrence_skew": compute_skew(five_occurrence),
        "never_in_top_five": np.sum(five_occurrence == 0),
        "r_precision": scores.r_precision.mean(),
        "other_album_r_precision": scores.other_album_r_precision.mean(),
    }
    for name in ("mean", "median"):
        within_artist_distances = artists[f"{name}_distance"]
        is_defined = len(artists) > 2 and within_artist_distances.nunique() > 1 and artists.r_precision.nunique() > 1
        result = compute_correlation(within_artist_distances, artists.r_precision) if is_defined else (np.nan, np.nan)
        summary[f"{name}_correlation"], summary[f"{name}_correlation_p_value"] = result
    return summary
