"""Compiled candidate generation, and the value of each signal for each candidate of one profile."""

from typing import Any, NamedTuple

import numba
import numpy as np

from groundswell.recommend.dataset import MARKED_STRENGTH
from groundswell.recommend.ranking import Histories
from groundswell.recommend.signals import Signal, SignalModels
from groundswell.recommend.sparse_topk import NO_INDEX, CsrArrays, accumulate_rows, multiply_row, select_top_k

_NEIGHBOUR_CANDIDATES, _OTHER_CANDIDATES = 100, 30
_SIGNAL_COUNT = len(Signal)
STEERING_ROW = _SIGNAL_COUNT  # The extra row of a signal matrix: similarity to the request's liked songs.


class Profile(NamedTuple):
    """A member's history, followed by the request's liked songs from `history_length` on."""

    member: int
    history_length: int
    songs: np.ndarray
    strengths: np.ndarray
    recent_strengths: np.ndarray
    liked_strengths: np.ndarray  # 0 for a disliked song.


class Workspace(NamedTuple):
    """One thread's arrays, with an element per song or artist. The first three are all 0 between profiles."""

    totals: np.ndarray
    is_blocked: np.ndarray
    slots: np.ndarray
    stale_totals: np.ndarray  # Only the elements that are about to be read are cleared.
    sums: np.ndarray
    touched: np.ndarray

    @classmethod
    def create(cls, size: int) -> Workspace:
        return cls(*(np.zeros(size + 1, dtype) for dtype in ("f4", "?", "i2", "f4", "f4", "u4")))


@numba.njit(cache=True, nogil=True)
def get_max_candidates(k: int) -> int:
    return 2 * max(_NEIGHBOUR_CANDIDATES, 2 * k) + 7 * max(_OTHER_CANDIDATES, k)


@numba.njit(cache=True, nogil=True)
def build_profile(histories: Histories, member: int, liked_songs: np.ndarray) -> Profile:
    start = np.int64(histories.taste.indptr[member])
    history_length = histories.taste.indptr[member + 1] - start
    songs = np.empty(history_length + len(liked_songs), np.uint32)
    strengths = np.full((3, len(songs)), MARKED_STRENGTH, np.float32)
    for index in range(history_length):
        songs[index], strength = histories.taste.indices[start + index], histories.taste.data[start + index]
        strengths[0, index], strengths[1, index] = strength, strength * histories.recency[start + index]
        strengths[2, index] = strength * histories.is_liked[start + index]
    for index in range(len(liked_songs)):
        songs[history_length + index] = liked_songs[index]
    return Profile(member, history_length, songs, strengths[0], strengths[1], strengths[2])


@numba.njit(cache=True, nogil=True)
def set_blocked(is_blocked: np.ndarray, songs: np.ndarray, value: bool) -> None:
    for song in songs:
        is_blocked[song] = value


@numba.njit(cache=True, nogil=True, error_model="numpy")
def score_candidates(models: SignalModels, profile: Profile, k: int, workspace: Workspace) -> tuple:
    """Return the candidate songs, and a (signals + 1, candidates) matrix of values from 0 to 1.

    No candidate is blocked in `workspace`. Those most similar to the request's liked songs come first.
    """
    candidates = np.empty(get_max_candidates(k), np.uint32)
    count: Any = np.int64(0)  # A plain 0 would compile each callee again, for the literal.
    other_count, is_available = max(_OTHER_CANDIDATES, k), models.is_available
    songs, strengths, recent_strengths = profile.songs, profile.strengths, profile.recent_strengths
    is_blocked, is_unplayed, artists = workspace.is_blocked, models.is_unplayed, models.artist_by_song
    unknown_artist = len(models.artist_songs.indptr) - 2
    signals = np.zeros((_SIGNAL_COUNT + 1, len(candidates)), np.float32)

    liked_songs = songs[profile.history_length :]
    similar = _stack_similar_songs((models.neighbours, models.sound), liked_songs)
    like_rows = np.arange(len(liked_songs)).astype(np.uint32)
    like_weights = strengths[profile.history_length :]
    follows = slice(models.trust.indptr[profile.member], models.trust.indptr[profile.member + 1])
    friends, trust = models.trust.indices[follows], models.trust.data[follows]
    profile_artists, artist_strengths = _sum_by_artist(songs, strengths, artists, unknown_artist, workspace.totals)

    # Each source is a matrix, the rows to sum, their weights, and the number of candidates to take.
    sources = (
        (similar, like_rows, like_weights, other_count),
        (models.neighbours, songs, strengths, max(_NEIGHBOUR_CANDIDATES, 2 * k)),
        (models.sequence, songs, recent_strengths, other_count * is_available[Signal.SEQUENCE.value]),
        (models.public_taste, friends, trust, other_count),
        (models.artist_songs, profile_artists, artist_strengths, other_count * is_available[Signal.ARTIST.value]),
        (models.sound, songs, strengths, other_count * is_available[Signal.SOUND.value]),
    )
    for source_index, (matrix, rows, weights, limit) in enumerate(sources):
        if not limit or not len(rows):
            continue
        touched_count = multiply_row(matrix, rows, weights, workspace.totals, workspace.touched)
        touched, sums = workspace.touched[:touched_count], workspace.sums[:touched_count]
        for index, song in enumerate(touched):
            sums[index] = workspace.totals[song] * (not is_blocked[song]) * (source_index == 0 or not is_unplayed[song])
            workspace.totals[song] = 0
        start, count = count, _append_top_songs(touched, sums, limit, candidates, count, is_blocked)
        if source_index == 1 and count > start:
            # If one artist has most of these candidates, also take the best of the other artists.
            artist, artist_count = artists[candidates[start]], 0
            for song in candidates[start:count]:
                artist_count += artists[song] == artist
            if 2 * artist_count > limit and artist != unknown_artist:
                for index, song in enumerate(touched):
                    sums[index] *= artists[song] != artist and not is_blocked[song]
                count = _append_top_songs(touched, sums, other_count, candidates, count, is_blocked)
    count = _append_popular_songs(
        models.popular_songs, artists, unknown_artist, other_count, k, candidates, count, workspace
    )
    candidates = candidates[:count]
    set_blocked(is_blocked, candidates, False)

    candidate_artists = np.empty(count, np.uint32)
    for index, song in enumerate(candidates):
        candidate_artists[index] = artists[song]
    products = (
        (STEERING_ROW, similar, like_rows, like_weights, candidates),
        (Signal.NEIGHBOURS.value, models.neighbours, songs, strengths, candidates),
        (Signal.NEIGHBOURS_RECENT.value, models.neighbours, songs, recent_strengths, candidates),
        (Signal.SEQUENCE.value, models.sequence, songs, strengths, candidates),
        (Signal.SEQUENCE_RECENT.value, models.sequence, songs, recent_strengths, candidates),
        (Signal.EASE_SHARP.value, models.ease_sharp, songs, strengths, candidates),
        (Signal.EASE_SMOOTH.value, models.ease_smooth, songs, strengths, candidates),
        (Signal.FRIENDS.value, models.public_taste, friends, trust, candidates),
        (Signal.TAGS.value, models.similar_artists, profile_artists, artist_strengths, candidate_artists),
        (Signal.SOUND.value, models.sound, songs, strengths, candidates),
    )
    totals = workspace.stale_totals
    for signal, matrix, rows, weights, columns in products:
        if signal == STEERING_ROW or is_available[signal]:
            for column in columns:
                totals[column] = 0
            accumulate_rows(matrix, rows, weights, totals)
            _gather_normalized(totals, columns, signals[signal])
    if is_available[Signal.ARTIST.value]:
        for artist in candidate_artists:
            totals[artist] = 0
        for index, artist in enumerate(profile_artists):
            totals[artist] = artist_strengths[index]
        _gather_normalized(totals, candidate_artists, signals[Signal.ARTIST.value])
    for index, song in enumerate(candidates):
        for signal in range(models.song_signals.shape[1]):
            signals[signal, index] = models.song_signals[song, signal]
        if signals[Signal.RARE.value, index]:
            signals[Signal.EASE_SHARP.value, index] = signals[Signal.NEIGHBOURS.value, index]
            signals[Signal.EASE_SMOOTH.value, index] = signals[Signal.NEIGHBOURS.value, index]
        if is_available[Signal.RATING.value]:
            offset = 0.0
            for factor in range(models.song_factors.shape[1]):
                offset += models.member_factors[profile.member, factor] * models.song_factors[song, factor]
            signals[Signal.RATING.value, index] = 1 / (1 + np.exp(-offset))
    return candidates, signals


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _gather_normalized(totals: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    maximum = np.float32(1e-12)
    for column in columns:
        maximum = max(maximum, totals[column])
    for index, column in enumerate(columns):
        values[index] = totals[column] / maximum


@numba.njit(cache=True, nogil=True)
def _append_top_songs(
    songs: np.ndarray, values: np.ndarray, limit: int, candidates: np.ndarray, count: int, is_blocked: np.ndarray
) -> int:
    """Append and block up to `limit` of `songs`, by positive `values`. Return the new candidate count."""
    top_songs = np.empty(limit, np.int32)
    select_top_k(songs, values, top_songs, np.empty(limit, np.float32))
    for song in top_songs:
        if song != NO_INDEX:
            candidates[count], is_blocked[song] = song, True
            count += 1
    return count


@numba.njit(cache=True, nogil=True)
def _append_popular_songs(
    popular_songs: np.ndarray,
    artist_by_song: np.ndarray,
    unknown_artist: int,
    limit: int,
    max_per_artist: int,
    candidates: np.ndarray,
    count: int,
    workspace: Workspace,
) -> int:
    """Append up to `limit` of the most popular unblocked songs. Return the new candidate count."""
    start, artist_counts = count, workspace.slots
    for song in popular_songs:
        if count == start + limit:
            break
        artist = artist_by_song[song]
        if not workspace.is_blocked[song] and artist_counts[artist] < max_per_artist:
            candidates[count] = song
            count += 1
            artist_counts[artist] += artist != unknown_artist
    for song in candidates[start:count]:
        artist_counts[artist_by_song[song]] = 0
    return count


@numba.njit(cache=True, nogil=True)
def _sum_by_artist(
    songs: np.ndarray, strengths: np.ndarray, artist_by_song: np.ndarray, unknown_artist: int, totals: np.ndarray
) -> tuple:
    """Return the known artists of `songs`, and the sum of each one's `strengths`. `totals` starts and ends at 0."""
    artists, sums, count = np.empty(len(songs), np.uint32), np.empty(len(songs), np.float32), 0
    for index, song in enumerate(songs):
        artist = artist_by_song[song]
        if artist != unknown_artist:
            artists[count] = artist
            count += totals[artist] == 0
            totals[artist] += strengths[index]
    for index in range(count):
        sums[index], totals[artists[index]] = totals[artists[index]], 0
    return artists[:count], sums[:count]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _stack_similar_songs(matrices: tuple[CsrArrays, CsrArrays], songs: np.ndarray) -> CsrArrays:
    """Return a row for each of `songs`: its entries in each of `matrices`, each scaled to a maximum of 1."""
    size = 0
    for song in songs:
        for matrix in matrices:
            size += matrix.indptr[song + 1] - np.int64(matrix.indptr[song])
    stacked = CsrArrays(np.zeros(len(songs) + 1, np.uint32), np.empty(size, np.uint32), np.empty(size, np.float32))
    size = 0
    for row, song in enumerate(songs):
        for matrix in matrices:
            maximum = np.float32(0)
            for entry in range(matrix.indptr[song], matrix.indptr[song + 1]):
                maximum = max(maximum, matrix.data[entry])
            for entry in range(matrix.indptr[song], matrix.indptr[song + 1]):
                stacked.indices[size], stacked.data[size] = matrix.indices[entry], matrix.data[entry] / maximum
                size += 1
        stacked.indptr[row + 1] = size
    return stacked
