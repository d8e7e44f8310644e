"""Nearest neighbours of songs, members and artists."""

from typing import Any

import numba
import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array

from groundswell.recommend.dataset import Site
from groundswell.recommend.sparse_topk import (
    NO_INDEX,
    CsrArrays,
    TopK,
    multiply_top_k,
    normalize_rows,
    run_row_batches,
    scale_matrix,
    select_top_k,
)

NEIGHBOUR_COUNT = 100
_SHRINKAGE = 5
_SEQUENCE_WINDOW, _BACKWARD_WEIGHT = 10, 0.5
# A column with thousands of entries is weak evidence of similarity, and its cost is quadratic.
_MAX_COLUMN_ENTRIES = 2000


def find_nearest_rows(vectors: csr_array, k: int) -> TopK:
    """Return each row's `k` highest dot products with other rows.

    Each column is pruned to its `_MAX_COLUMN_ENTRIES` largest.
    """
    columns = vectors.T.tocsr()
    for column in np.flatnonzero(np.diff(columns.indptr) > _MAX_COLUMN_ENTRIES):
        values = columns.data[columns.indptr[column] : columns.indptr[column + 1]]
        values[np.argsort(-values, kind="stable")[_MAX_COLUMN_ENTRIES:]] = 0
    columns.eliminate_zeros()
    return multiply_top_k(vectors, columns, k, eye_array(vectors.shape[0], format="csr"))


def find_song_neighbours(site: Site, k: int = NEIGHBOUR_COUNT) -> TopK:
    """Return each song's top `k` by cosine similarity over members. Members with many songs are downweighted."""
    weights = np.maximum(np.diff(site.taste.indptr), 1) ** -0.5
    by_song = normalize_rows(scale_matrix(site.taste, rows=weights).T.tocsr())
    # Shrink the similarities of songs with few likes, because one shared member is weak evidence.
    return find_nearest_rows(
        scale_matrix(by_song, rows=np.sqrt((site.like_count + 0.1) / (site.like_count + _SHRINKAGE))), k
    )


def find_sequence_neighbours(site: Site) -> csr_array:
    """Return a (songs, songs) matrix of the songs that members first liked soon after, or before, each song.

    A pair at a distance of n dated likes in one history adds n ** -0.5, divided by the geometric mean of the two songs'
    like counts.
    """
    shape = len(site.songs), len(site.songs)
    if not site.is_dated:
        return csr_array(shape, dtype=np.float32)
    pairs = site.pairs.loc[site.is_liked & site.pairs.day.notna(), ["member", "song", "day"]]
    order = np.lexsort((pairs.day, pairs.member))
    members, songs = pairs.member.to_numpy()[order], pairs.song.to_numpy()[order]
    top_k = TopK.create_empty(len(site.songs), NEIGHBOUR_COUNT)
    occurrences = csr_array((np.ones(len(songs), np.float32), (songs, np.arange(len(songs)))), (shape[0], len(songs)))
    scale = (np.maximum(site.like_count, 1) ** -0.5).astype(np.float32)
    run_row_batches(_count_transitions, shape[0], CsrArrays.from_matrix(occurrences), members, songs, scale, *top_k)
    return top_k.to_sparse(len(site.songs))


@numba.njit(cache=True, nogil=True)
def _count_transitions(
    start: int,
    stop: int,
    occurrences: CsrArrays,
    members: np.ndarray,
    songs: np.ndarray,
    scale: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fill each song's row of a `TopK`. `occurrences` lists its indices in the time-ordered `members` and `songs`."""
    totals, sums, touched = np.zeros(len(scale), np.float32), np.empty_like(scale), np.empty(len(scale), np.uint32)
    for song in range(start, stop):
        count = 0
        for entry in range(occurrences.indptr[song], occurrences.indptr[song + 1]):
            index: Any = np.int64(occurrences.indices[entry])
            for other in range(max(index - _SEQUENCE_WINDOW, 0), min(index + _SEQUENCE_WINDOW + 1, len(songs))):
                if other != index and members[other] == members[index]:
                    if not totals[songs[other]]:
                        touched[count] = songs[other]
                        count += 1
                    totals[songs[other]] += (1 if other > index else _BACKWARD_WEIGHT) / np.sqrt(abs(other - index))
        for index in range(count):
            sums[index], totals[touched[index]] = totals[touched[index]] * scale[touched[index]] * scale[song], 0
        select_top_k(touched[:count], sums[:count], columns[song], values[song])


def build_taste_vectors(site: Site) -> csr_array:
    """Return each member's public taste with unit L2 norm. Popular songs are downweighted."""
    public_taste = site.public_taste
    like_count = np.bincount(public_taste.indices, minlength=len(site.songs))
    return normalize_rows(scale_matrix(public_taste, columns=np.maximum(like_count, 1) ** -0.3))


def find_jaccard_neighbours(interactions: csr_array, k: int = NEIGHBOUR_COUNT) -> csr_array:
    """Return a (songs, songs) matrix of each song's `k` highest Jaccard similarities, from binary `interactions`."""
    by_song = interactions.T.tocsr()
    identity = eye_array(interactions.shape[1], format="csr")
    return multiply_top_k(by_song, interactions, k, identity, set_sizes=np.diff(by_song.indptr)).to_sparse(
        interactions.shape[1]
    )


def find_similar_songs(site: Site, k: int = 10, neighbours: csr_array | None = None) -> pd.DataFrame:
    """Return the rows of `similar_songs`: the sum of the similarities by shared members and by audio.

    Audio is scaled so that a song's nearest by audio counts as much as its nearest by members.
    """
    song_count = len(site.songs)
    if neighbours is None:
        neighbours = find_song_neighbours(site, max(k, NEIGHBOUR_COUNT)).to_sparse(song_count)
    if (by_audio := site.audio_similarity).nnz:
        max_similarity = neighbours.max(axis=1).toarray()
        by_audio = scale_matrix(by_audio, rows=np.where(max_similarity > 0, max_similarity, 1))
    identity = eye_array(song_count, format="csr")
    top_k = multiply_top_k(identity, neighbours + by_audio if by_audio.nnz else neighbours, k, identity)
    rows = _to_neighbour_rows(top_k, site.songs, "song")
    similar_songs, basis = top_k.columns[top_k.columns != NO_INDEX], np.full(len(rows), "members")
    if by_audio.nnz and len(rows):
        has_members, has_audio = (matrix[rows.index, similar_songs] > 0 for matrix in (neighbours, by_audio))
        basis = np.select([has_members & has_audio, has_audio], ["both", "sound"], basis)
    labels = site.song_labels.iloc[similar_songs].reset_index(drop=True)
    return rows.assign(basis=basis).reset_index(drop=True).join(labels)


def find_similar_members(site: Site, k: int = 10) -> pd.DataFrame:
    """Return the rows of `similar_members`, computed without private feedback."""
    return _to_neighbour_rows(find_nearest_rows(build_taste_vectors(site), k), site.members, "member").reset_index(
        drop=True
    )


def _to_neighbour_rows(top_k: TopK, names: pd.Index, entity: str) -> pd.DataFrame:
    rows, positions = np.nonzero(top_k.columns != NO_INDEX)
    columns = {
        entity: names[rows],
        "rank": positions + 1,
        f"similar_{entity}": names[top_k.columns[rows, positions]],
        "similarity": top_k.values[rows, positions].astype(float).round(5).clip(max=1),
    }
    return pd.DataFrame(columns, index=rows)
