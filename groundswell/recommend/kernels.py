"""Compiled ranking of the blend's candidates. The stored lists and the lists of a request come from the same code."""

import numba
import numpy as np

from groundswell.recommend.candidates import (
    STEERING_ROW,
    Profile,
    Workspace,
    build_profile,
    score_candidates,
    set_blocked,
)
from groundswell.recommend.ranking import Histories, RankedLists, RankingRequest, Reason
from groundswell.recommend.signals import Signal, SignalModels
from groundswell.recommend.sparse_topk import NO_INDEX, CsrArrays, multiply_row, select_top_k

_FREE_SONGS_PER_ARTIST = 2
_STEERED_SONG_COUNT = 4
_REASON_COUNT = len(Reason)
_REASON_BY_SIGNAL = np.full(STEERING_ROW + 1, Reason.HISTORY)
_REASON_BY_SIGNAL[: Signal.NEIGHBOURS] = Reason.POPULAR
_REASON_BY_SIGNAL[Signal.FRIENDS :] = (
    *(Reason.FRIENDS, Reason.RATED_WELL, Reason.ARTIST, Reason.TAGS, Reason.SOUND, Reason.JUST_LIKED),
)


@numba.njit(cache=True, nogil=True)
def collect_signals(
    models: SignalModels,
    histories: Histories,
    request: RankingRequest,
    k: int,
    workspace: Workspace,
    songs: np.ndarray,
    signals: np.ndarray,
) -> None:
    """Fill each member's row of `songs` (members, candidates) and `signals` (members, candidates, signals)."""
    for row, member in enumerate(request.members):
        profile = build_profile(histories, member, request.liked_songs)
        set_blocked(workspace.is_blocked, profile.songs, True)
        candidates, values = score_candidates(models, profile, k, workspace)
        set_blocked(workspace.is_blocked, profile.songs, False)
        for index, song in enumerate(candidates):
            songs[row, index] = song
            for signal in range(signals.shape[2]):
                signals[row, index, signal] = values[signal, index]


@numba.njit(cache=True, nogil=True)
def rank_members(
    models: SignalModels,
    histories: Histories,
    weights: np.ndarray,
    request: RankingRequest,
    artist_penalty: float,
    new_song_ranks: tuple[int, int],
    workspace: Workspace,
    ranked: RankedLists,
) -> None:
    """Fill `ranked`. `new_song_ranks` is the half-open range of list indices that unplayed songs may take.

    `weights` has shape (2, signals, 2): for profiles with and without songs, the weights of each signal's square root
    and of its value.
    """
    k, unknown_artist = ranked.songs.shape[1], len(models.artist_songs.indptr) - 2
    has_trend = models.is_available[Signal.TREND_SHORT.value]
    # Each search is a reason, a matrix, and whether that matrix's rows are in descending order of value.
    source_searches = (
        (Reason.HISTORY.value, models.neighbours, True),
        (Reason.HISTORY.value, models.sequence, True),
        (Reason.HISTORY.value, models.ease_smooth, False),
        (Reason.JUST_LIKED.value, models.neighbours, True),
        (Reason.JUST_LIKED.value, models.sound, False),
        (Reason.SOUND.value, models.sound, False),
        (Reason.NEW.value, models.sound, False),
    )
    for row, member in enumerate(request.members):
        profile = build_profile(histories, member, request.liked_songs)
        set_blocked(workspace.is_blocked, profile.songs, True)
        set_blocked(workspace.is_blocked, request.excluded_songs, True)
        candidates, signals = score_candidates(models, profile, k, workspace)
        profile_weights = weights[0 if len(profile.songs) else 1]
        scores, terms = _compute_scores(signals, len(candidates), profile_weights, len(request.liked_songs) > 0)
        songs, top_scores, reasons = ranked.songs[row], ranked.scores[row], ranked.reasons[row]
        count = min(k, len(candidates))
        for rank in range(count):
            best = int(np.argmax(scores))
            songs[rank], top_scores[rank], scores[best] = candidates[best], scores[best], -np.inf
            reasons[rank] = _select_reason(signals, terms, best, has_trend)
            artist, artist_count = models.artist_by_song[songs[rank]], 0
            for song in songs[: rank + 1]:
                artist_count += models.artist_by_song[song] == artist
            if artist_count >= _FREE_SONGS_PER_ARTIST and artist != unknown_artist:
                for index, song in enumerate(candidates):
                    scores[index] -= artist_penalty * (models.artist_by_song[song] == artist)
        if models.is_available[Signal.SOUND.value] and new_song_ranks[0] < new_song_ranks[1]:
            _insert_new_songs(
                models.sound, models.is_unplayed, profile, new_song_ranks, workspace, count, songs, top_scores, reasons
            )
        for reason, matrix, is_sorted in source_searches:
            _find_source_songs(
                matrix, is_sorted, reason, profile, workspace.slots, songs, reasons, ranked.source_songs[row]
            )
        set_blocked(workspace.is_blocked, profile.songs, False)
        set_blocked(workspace.is_blocked, request.excluded_songs, False)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _compute_scores(signals: np.ndarray, count: int, weights: np.ndarray, has_likes: bool) -> tuple:
    """Return each candidate's score, and a (reasons, candidates) matrix of its terms, less each row's mean."""
    scores, terms = np.zeros(count, np.float32), np.zeros((_REASON_COUNT, count), np.float32)
    for signal in range(len(weights)):
        sqrt_weight, linear_weight, reason = weights[signal, 0], weights[signal, 1], _REASON_BY_SIGNAL[signal]
        if sqrt_weight or linear_weight:
            for index in range(count):
                term = sqrt_weight * np.sqrt(signals[signal, index]) + linear_weight * signals[signal, index]
                scores[index] += term
                terms[reason, index] += term
    if has_likes and count:
        # However long the history, lift the `_STEERED_SONG_COUNT` songs nearest to the likes above all others.
        steering, top_score = signals[STEERING_ROW], scores[np.argmax(scores)]
        for index in range(count):
            is_lifted = index < _STEERED_SONG_COUNT and steering[index] > 0
            term = steering[index] + (top_score + 1 - scores[index] if is_lifted else 0)
            terms[Reason.JUST_LIKED.value, index] = term
            scores[index] += term
    for reason in range(_REASON_COUNT):
        mean = terms[reason].sum() / count
        for index in range(count):
            terms[reason, index] -= mean
    return scores, terms


@numba.njit(cache=True, nogil=True)
def _select_reason(signals: np.ndarray, terms: np.ndarray, index: int, has_trend: bool) -> int:
    """Return the `Reason` whose term most exceeds its mean, among those with evidence for the candidate at `index`."""
    if signals[STEERING_ROW, index] > 0.5:
        return Reason.JUST_LIKED.value
    best_reason, best_term = Reason.UNHEARD.value, -np.inf
    for step in range(len(signals)):
        signal = (step + Signal.NEIGHBOURS.value) % len(signals)  # Popularity comes last, and so loses a tie.
        # The rating signal is 0.5 where the predicted rating equals the member's baseline.
        has_evidence = signals[signal, index] > (0.5 if signal == Signal.RATING.value else 0)
        reason = _REASON_BY_SIGNAL[signal]
        if has_evidence and signal != Signal.RARE.value and terms[reason, index] > best_term:
            best_reason, best_term = reason, terms[reason, index]
    is_trending = signals[Signal.TREND_SHORT.value, index] > signals[Signal.POPULARITY.value, index]
    if best_reason == Reason.POPULAR.value and is_trending and has_trend:
        return Reason.TRENDING.value
    return best_reason


@numba.njit(cache=True, nogil=True)
def _insert_new_songs(
    sound: CsrArrays,
    is_unplayed: np.ndarray,
    profile: Profile,
    new_song_ranks: tuple[int, int],
    workspace: Workspace,
    count: int,
    songs: np.ndarray,
    scores: np.ndarray,
    reasons: np.ndarray,
) -> None:
    """Insert unplayed songs that sound like the profile's at the end of `new_song_ranks`, and into any padding."""
    touched_count = multiply_row(sound, profile.songs, profile.liked_strengths, workspace.totals, workspace.touched)
    touched, sums = workspace.touched[:touched_count], workspace.sums[:touched_count]
    for song in songs[:count]:
        workspace.totals[song] = 0
    for index, song in enumerate(touched):
        sums[index] = workspace.totals[song] * (is_unplayed[song] and not workspace.is_blocked[song])
        workspace.totals[song] = 0
    new_songs = np.empty(max(new_song_ranks[1] - new_song_ranks[0], len(songs) - count), np.int32)
    select_top_k(touched, sums, new_songs, np.empty(len(new_songs), np.float32))
    new_count = 0
    for song in new_songs:
        new_count += song != NO_INDEX
    first_rank = min(count, max(new_song_ranks[1] - new_count, new_song_ranks[0]))
    for rank in range(len(songs) - 1, first_rank - 1, -1):
        if rank >= first_rank + new_count:
            source = rank - new_count
            songs[rank], scores[rank], reasons[rank] = songs[source], scores[source], reasons[source]
        else:
            songs[rank], reasons[rank] = new_songs[rank - first_rank], Reason.NEW.value
            scores[rank] = scores[max(first_rank - 1, 0)]


@numba.njit(cache=True, nogil=True)
def _find_source_songs(
    matrix: CsrArrays,
    is_sorted: bool,
    reason: int,
    profile: Profile,
    slots: np.ndarray,
    songs: np.ndarray,
    reasons: np.ndarray,
    source_songs: np.ndarray,
) -> None:
    """For each of `songs` with `reason` and no source yet, find the liked song with the largest term in `matrix`."""
    (indptr, indices, data), best_terms, pending_count = matrix, np.empty(len(songs), np.float32), 0
    for rank, song in enumerate(songs):
        best_terms[rank] = np.inf
        if song != NO_INDEX and reasons[rank] == reason and source_songs[rank] == NO_INDEX:
            slots[song], best_terms[rank] = rank + 1, 0
            pending_count += 1
    if not pending_count:
        return
    min_term = np.float32(0)  # In a sorted row, no later entry can replace a source once a term is this low.
    for index in range(profile.history_length if reason == Reason.JUST_LIKED.value else 0, len(profile.songs)):
        source, strength = profile.songs[index], profile.liked_strengths[index]
        for entry in range(indptr[source], indptr[source + 1]):
            term, slot = strength * data[entry], slots[indices[entry]] - 1
            if is_sorted and term <= min_term:
                break
            if slot >= 0 and term > best_terms[slot]:
                best_terms[slot], source_songs[slot], min_term = term, source, term
                for best_term in best_terms:
                    min_term = min(min_term, best_term)
    for song in songs:
        slots[song] = 0
