"""Taste: the listener-by-tag matrix of the hit-song paper's equation 1, accumulated month by month."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from duckdb import ColumnExpression, ConstantExpression, DuckDBPyRelation
from scipy.sparse import csr_array, vstack

from groundswell.parallel import THREAD_COUNT, map_in_threads
from groundswell.social.artist_tags import ArtistIndex, TagIndex
from groundswell.social.listen_arrays import ListenerIndex


def filter_tags(tags: DuckDBPyRelation, blocked: Sequence[str]) -> DuckDBPyRelation:
    """Return the rows of `tags` with a positive weight whose tag is not in `blocked`."""
    tags = tags.filter("weight > 0")
    return tags.filter(ColumnExpression("tag").isnotin(*map(ConstantExpression, blocked))) if blocked else tags


def build_taste_matrix(
    rows: DuckDBPyRelation, listener_index: ListenerIndex, tags: TagIndex | None = None
) -> csr_array:
    """Pivot rows of `listener_id`, `tag` and `weight` to shape (listeners, tags).

    `tags` defaults to those in `rows`.
    """
    tags = TagIndex.from_rows(rows) if tags is None else tags
    stored = rows.select("listener_id, hash(tag) AS tag, weight").to_arrow_table()
    coordinates = listener_index.get_indices(stored["listener_id"].to_numpy()), tags.get_indices(stored["tag"])
    return csr_array((stored["weight"].to_numpy(), coordinates), shape=(len(listener_index), len(tags)))


class TasteAccumulator:
    """Each listener's tag weights, summed over the listens added so far."""

    def __init__(self, listener_index: ListenerIndex, artists: ArtistIndex) -> None:
        self.artists, self.tags = artists, artists.tags
        self.listener_index = listener_index
        self.matrix = csr_array((len(listener_index), len(self.tags)))

    def add_listens(self, listens: DuckDBPyRelation) -> None:
        """Add rows of `song_id` and `listener_id`. Fastest if they are sorted by song."""
        if not len(self.tags):
            return
        rows = listens.select("song_id, listener_id").fetchnumpy()
        songs, listeners = rows["song_id"], self.listener_index.get_indices(rows["listener_id"])
        run_starts = np.flatnonzero(np.diff(songs, prepend=-1)).astype(np.int32)
        run_indices = np.arange(len(run_starts) + 1, dtype=np.int32)
        # Two sparse products sum duplicates without a sort: runs of one song to artists, then artists to tags.
        artists = self.artists.artist_by_song[songs[run_starts]]
        by_artist = csr_array((np.ones(len(run_starts)), artists, run_indices), (len(run_starts), len(self.artists)))
        run_indptr = np.append(run_starts, np.int32(len(songs)))
        by_listener = csr_array(
            (np.ones(len(songs)), listeners, run_indptr), (len(run_starts), len(self.listener_index))
        )
        listen_counts = (by_artist.T.tocsr() @ by_listener).T.tocsr()
        boundaries = np.linspace(0, len(self.listener_index), THREAD_COUNT + 1).astype(int)
        chunks = [slice(*ends) for ends in pairwise(boundaries)]
        sums = map_in_threads(lambda chunk: self.matrix[chunk] + listen_counts[chunk] @ self.artists.weights, chunks)
        self.matrix = vstack(sums, format="csr")

    def restore_rows(self, rows: DuckDBPyRelation) -> None:
        """Replace the matrix with rows that `to_table` returned in an earlier run."""
        self.matrix = build_taste_matrix(rows, self.listener_index, self.tags)

    def to_table(self) -> pa.Table:
        """Return the matrix as rows of `taste_totals`."""
        self.matrix.sort_indices()
        return pa.table(
            {
                "listener_id": np.repeat(self.listener_index.ids, np.diff(self.matrix.indptr)),
                "tag": pa.DictionaryArray.from_arrays(self.matrix.indices, self.tags.names),
                "weight": self.matrix.data,
            }
        )
