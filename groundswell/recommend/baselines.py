"""The rankers that the blend is compared with: popularity, and the community-site write-up's hybrid."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from groundswell.recommend.candidates import Workspace
from groundswell.recommend.dataset import EventFlag, Site
from groundswell.recommend.neighbours import find_jaccard_neighbours
from groundswell.recommend.ranking import (
    Histories,
    RankedLists,
    RankingRequest,
    Reason,
    append_empty_row,
    rank_by_trend,
)
from groundswell.recommend.ratings import Factorisation
from groundswell.recommend.settings import RecommendSettings
from groundswell.recommend.sparse_topk import CsrArrays, accumulate_rows


@dataclass(frozen=True)
class PopularityRanker:
    """The simple rule: likes with a half-life of 14 days, or all likes if undated. It predicts a song's mean rating."""

    popular_songs: np.ndarray
    trend: np.ndarray
    mean_ratings: np.ndarray  # The last is the mean of all ratings.

    @classmethod
    def fit(cls, site: Site, settings: RecommendSettings) -> Self:
        _, songs, ratings = site.rating_triples
        sums, counts = (np.bincount(songs, weights, len(site.songs) + 1) for weights in (ratings, None))
        default_rating = ratings.mean() if len(ratings) else np.nan
        return cls(*rank_by_trend(site), np.where(counts > 0, sums / np.maximum(counts, 1), default_rating))

    def rank(self, histories: Histories, request: RankingRequest, k: int, workspace: Workspace) -> RankedLists:
        ranked = RankedLists.create_empty(len(request.members), k)
        ranked.reasons[:] = Reason.POPULAR
        for row, member in enumerate(request.members):
            blocked = _list_blocked_songs(histories, request, member)
            songs = self.popular_songs[: k + len(blocked)]
            songs = songs[~np.isin(songs, blocked)][:k]
            ranked.songs[row, : len(songs)], ranked.scores[row, : len(songs)] = songs, self.trend[songs]
        return ranked

    def predict_ratings(self, members: np.ndarray, songs: np.ndarray) -> np.ndarray:
        return self.mean_ratings[songs]


@dataclass(frozen=True)
class HybridRanker:
    """The predicted rating plus the mean of the Jaccard scores on saves and on spotlights.

    A song's Jaccard score is its mean similarity to the member's saved, or spotlighted, songs; a request's liked songs
    count as both. The method is from "Improving a Music Website's User Experience" (NYC Data Science Academy).
    """

    factors: Factorisation | None
    marked_songs: tuple[CsrArrays, ...]  # Saves, then spotlights.
    similarities: tuple[CsrArrays, ...]
    is_unplayed: np.ndarray

    @classmethod
    def fit(cls, site: Site, settings: RecommendSettings) -> Self:
        shape = len(site.members) + 1, len(site.songs) + 1
        factors = Factorisation.fit(*site.rating_triples, shape, settings.seed) if len(site.rating_triples[0]) else None
        matrices: list[csr_array] = [
            site.build_matrix(site.has_flag(flag)) for flag in (EventFlag.SAVED, EventFlag.SPOTLIT)
        ]
        marked_songs = tuple(append_empty_row(CsrArrays.from_matrix(matrix)) for matrix in matrices)
        similarities = tuple(CsrArrays.from_matrix(find_jaccard_neighbours(matrix)) for matrix in matrices)
        return cls(factors, marked_songs, similarities, site.is_unplayed)

    def rank(self, histories: Histories, request: RankingRequest, k: int, workspace: Workspace) -> RankedLists:
        ranked = RankedLists.create_empty(len(request.members), k)
        default_reason = Reason.RATED_WELL if self.factors else Reason.UNHEARD
        for row, member in enumerate(request.members):
            jaccard = np.zeros(len(self.is_unplayed), np.float32)
            for (indptr, indices, _), similarity in zip(self.marked_songs, self.similarities, strict=True):
                songs = np.concatenate([indices[indptr[member] : indptr[member + 1]], request.liked_songs])
                accumulate_rows(similarity, songs, np.full(len(songs), 0.5 / max(len(songs), 1), np.float32), jaccard)
            scores = jaccard + (self.factors.predict_all(member)[:-1] if self.factors else 0)
            scores[self.is_unplayed] = scores[_list_blocked_songs(histories, request, member)] = -np.inf
            threshold = np.sort(scores)[-min(k, len(scores))]
            songs = np.concatenate([np.flatnonzero(scores > threshold), np.flatnonzero(scores == threshold)[:k]])
            songs = songs[np.argsort(-scores[songs], kind="stable")[:k]]
            songs = songs[np.isfinite(scores[songs])]
            ranked.songs[row, : len(songs)], ranked.scores[row, : len(songs)] = songs, scores[songs]
            ranked.reasons[row, : len(songs)] = np.where(jaccard[songs] > 0, Reason.MARKED, default_reason)
        return ranked

    def predict_ratings(self, members: np.ndarray, songs: np.ndarray) -> np.ndarray:
        return self.factors.predict(members, songs) if self.factors else np.full(len(songs), np.nan)


def _list_blocked_songs(histories: Histories, request: RankingRequest, member: int) -> np.ndarray:
    return np.concatenate([histories.get_songs(member), request.liked_songs, request.excluded_songs])
