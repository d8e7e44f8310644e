"""The fitted matrices behind the blend's signals. `kernels.py` scores profiles with them."""

from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from groundswell.recommend import ease, neighbours
from groundswell.recommend.dataset import Site
from groundswell.recommend.ranking import TREND_HALF_LIVES_DAYS, append_empty_row, rank_by_trend
from groundswell.recommend.ratings import RatingModel
from groundswell.recommend.settings import RecommendSettings
from groundswell.recommend.sparse_topk import CsrArrays, multiply_row_pairs, normalize_rows, scale_matrix

_MIN_TRUST = 0.02  # The weight of a followed member with no shared taste.
_MAX_SONGS_PER_ARTIST = 200


class Signal(IntEnum):
    """The rows of a signal matrix. The first four are the columns of `SignalModels.song_signals`."""

    POPULARITY, TREND_SHORT, TREND_LONG, RARE = range(4)
    NEIGHBOURS, NEIGHBOURS_RECENT, SEQUENCE, SEQUENCE_RECENT, EASE_SHARP, EASE_SMOOTH = range(4, 10)
    FRIENDS, RATING, ARTIST, TAGS, SOUND = range(10, 15)


class SignalModels(NamedTuple):
    """Arrays only, so that compiled code can read it. A signal without data has an empty matrix."""

    is_available: np.ndarray  # By `Signal`.
    song_signals: np.ndarray  # Shape (songs, 4), from 0 to 1. A rare song is one outside the EASE model.
    popular_songs: np.ndarray  # The played songs, from the most popular now.
    is_unplayed: np.ndarray
    artist_by_song: np.ndarray
    neighbours: CsrArrays  # This and the next four have shape (songs, songs).
    sequence: CsrArrays
    ease_sharp: CsrArrays
    ease_smooth: CsrArrays
    sound: CsrArrays
    trust: CsrArrays  # Shape (members + 1, members).
    public_taste: CsrArrays
    artist_songs: CsrArrays  # Each artist's most liked songs. The last row, the unknown artist's, is empty.
    similar_artists: CsrArrays  # By tags.
    # The dot product of two rows is the predicted rating less the member's baseline, in standard deviations.
    member_factors: np.ndarray
    song_factors: np.ndarray


def fit_signal_models(site: Site, settings: RecommendSettings) -> tuple[SignalModels, RatingModel | None]:
    song_count, artist_count = len(site.songs), site.artist_tags.shape[0]
    ease_songs = ease.select_ease_songs(site.taste, settings.ease_songs)
    with ThreadPoolExecutor(1) as pool:  # Each model's single-threaded steps overlap with the other's kernels.
        ease_matrices = pool.submit(ease.fit_ease, site.taste, ease_songs)
        nearest = neighbours.find_song_neighbours(site, max(neighbours.NEIGHBOUR_COUNT, settings.count))
    popular_songs, short_trend = rank_by_trend(site)
    counts = site.like_count, short_trend, site.compute_decayed_like_count(TREND_HALF_LIVES_DAYS[1])
    song_signals = [np.log1p(values) / max(np.log1p(values.max()), 1e-9) for values in counts]
    song_signals.append(~np.isin(np.arange(song_count), ease_songs))

    ratings, member_factors, song_factors = None, np.zeros((len(site.members) + 1, 0)), np.zeros((song_count, 0))
    if len(site.rating_triples[0]):
        ratings = RatingModel.fit(*site.rating_triples, site.taste.shape, settings.seed)
        member_factors = np.c_[ratings.factors.member_factors, np.ones(len(member_factors))] / ratings.rating_std
        song_factors = np.c_[ratings.factors.song_factors, ratings.factors.song_bias]

    trust, similar_artists = _compute_trust(site), csr_array((artist_count, artist_count))
    if site.artist_tags.nnz:
        inverse_frequency = np.log1p(artist_count / np.maximum(site.artist_tags.count_nonzero(axis=0), 1))
        vectors = normalize_rows(scale_matrix(site.artist_tags, columns=inverse_frequency))
        similar_artists = neighbours.find_nearest_rows(vectors, neighbours.NEIGHBOUR_COUNT).to_sparse(artist_count)
    artist_songs = _build_artist_songs(site)

    is_available = np.ones(len(Signal), bool)
    dated_signals = [Signal.TREND_SHORT, Signal.TREND_LONG, Signal.NEIGHBOURS_RECENT]
    is_available[[*dated_signals, Signal.SEQUENCE, Signal.SEQUENCE_RECENT]] = site.is_dated
    is_available[[Signal.FRIENDS, Signal.RATING]] = trust.nnz, ratings is not None
    is_available[Signal.ARTIST] = np.diff(artist_songs.indptr).max() > 1
    is_available[[Signal.TAGS, Signal.SOUND]] = site.artist_tags.nnz, site.audio_similarity.nnz
    ease_sharp, ease_smooth = map(CsrArrays.from_matrix, ease_matrices.result())
    models = SignalModels(
        is_available=is_available,
        song_signals=np.column_stack(song_signals).astype(np.float32),
        popular_songs=popular_songs,
        is_unplayed=site.is_unplayed,
        artist_by_song=site.artist_by_song.astype(np.uint32),
        neighbours=CsrArrays.from_matrix(nearest.to_sparse(song_count)),
        sequence=CsrArrays.from_matrix(neighbours.find_sequence_neighbours(site)),
        ease_sharp=ease_sharp,
        ease_smooth=ease_smooth,
        sound=CsrArrays.from_matrix(site.audio_similarity),
        trust=append_empty_row(CsrArrays.from_matrix(trust)),
        public_taste=CsrArrays.from_matrix(site.public_taste if trust.nnz else csr_array(site.taste.shape)),
        artist_songs=CsrArrays.from_matrix(artist_songs),
        similar_artists=CsrArrays.from_matrix(similar_artists),
        member_factors=np.ascontiguousarray(member_factors, np.float32),
        song_factors=np.ascontiguousarray(song_factors, np.float32),
    )
    return models, ratings


def _build_artist_songs(site: Site) -> csr_array:
    """Return an (artists, songs) matrix of the log like count of each known artist's most liked songs."""
    artist_count = site.artist_tags.shape[0]
    songs = np.lexsort((-site.like_count, site.artist_by_song))
    artists = site.artist_by_song[songs]
    ranks = np.arange(len(songs)) - np.searchsorted(artists, artists)
    is_kept = (artists < artist_count - 1) & (ranks < _MAX_SONGS_PER_ARTIST)
    entries = np.log1p(site.like_count[songs[is_kept]]), (artists[is_kept], songs[is_kept])
    return csr_array(entries, shape=(artist_count, len(site.songs)))


def _compute_trust(site: Site) -> csr_array:
    """Return the follow matrix, weighted by the cosine similarity of the two members' tastes."""
    follows = site.follows.tocoo()
    if not follows.nnz:
        return site.follows
    vectors = neighbours.build_taste_vectors(site)
    weights = multiply_row_pairs(vectors, vectors, follows.row, follows.col) + _MIN_TRUST
    return csr_array((weights, follows.coords), shape=follows.shape)
