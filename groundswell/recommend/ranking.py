"""The input and output of every ranker."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from groundswell.recommend.dataset import Site
from groundswell.recommend.sparse_topk import NO_INDEX, CsrArrays

RECENCY_HALF_LIFE_DAYS = 30
TREND_HALF_LIVES_DAYS = (14, 60)
NO_SONGS = np.zeros(0, np.uint32)


class Reason(IntEnum):
    POPULAR, HISTORY, FRIENDS, RATED_WELL, ARTIST, TAGS, SOUND, NEW, MARKED, UNHEARD, TRENDING, JUST_LIKED = range(12)


class Histories(NamedTuple):
    """Each member's songs. The last row is empty, and stands for a member who is not in the model."""

    taste: CsrArrays
    recency: np.ndarray  # Per entry: 1 for the member's latest song, halving every `RECENCY_HALF_LIFE_DAYS` before.
    is_liked: np.ndarray

    @classmethod
    def from_site(cls, site: Site) -> Histories:
        recency = np.ones(len(site.pairs), np.float32)
        if site.is_dated:
            age_days = site.pairs.groupby("member").last_day.transform("max") - site.pairs.last_day
            recency = np.exp2(-age_days.clip(upper=20 * RECENCY_HALF_LIFE_DAYS) / RECENCY_HALF_LIFE_DAYS)
            recency = recency.fillna(recency.mean()).to_numpy(np.float32, copy=True)
        return cls(append_empty_row(CsrArrays.from_matrix(site.taste)), recency, site.is_liked)

    def get_songs(self, member: int) -> np.ndarray:
        return self.taste.indices[self.taste.indptr[member] : self.taste.indptr[member + 1]]


class RankingRequest(NamedTuple):
    """Rows of `Histories` to rank for (int64), and song indices (uint32) that apply to each of them."""

    members: np.ndarray
    liked_songs: np.ndarray = NO_SONGS
    excluded_songs: np.ndarray = NO_SONGS


class RankedLists(NamedTuple):
    """Arrays of shape (members, k). A short list is padded with `NO_INDEX` in `songs`."""

    songs: np.ndarray
    scores: np.ndarray
    reasons: np.ndarray  # Each is a `Reason`.
    source_songs: np.ndarray  # The member's song that the reason names, or `NO_INDEX`.

    @classmethod
    def create_empty(cls, member_count: int, k: int) -> RankedLists:
        songs = np.full((member_count, k), NO_INDEX, np.int32)
        return cls(songs, np.zeros(songs.shape, np.float32), np.zeros(songs.shape, np.int8), songs.copy())


def append_empty_row(matrix: CsrArrays) -> CsrArrays:
    return matrix._replace(indptr=np.append(matrix.indptr, matrix.indptr[-1]))


def rank_by_trend(site: Site) -> tuple[np.ndarray, np.ndarray]:
    """Return the played songs from the most popular now, and each song's decayed like count."""
    trend = site.compute_decayed_like_count(TREND_HALF_LIVES_DAYS[0])
    order = np.lexsort((-site.like_count, -trend))
    return order[~site.is_unplayed[order]].astype(np.uint32), trend
