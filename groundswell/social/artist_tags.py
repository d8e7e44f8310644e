"""Each song's artist and each artist's tags, as array indices.

Names are matched by hash, because ten million strings are slow to compare and use much memory.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyRelation
from scipy.sparse import csr_array


@dataclass(frozen=True)
class TagIndex:
    """Maps tags to matrix columns, in alphabetical order."""

    names: pa.Array
    hashes: pa.Array

    @classmethod
    def from_rows(cls, rows: DuckDBPyRelation) -> TagIndex:
        distinct_tags = rows.select("tag").distinct().select("tag, hash(tag)").order("tag").to_arrow_table()
        return cls(*(column.combine_chunks() for column in distinct_tags.columns))

    def __len__(self) -> int:
        return len(self.names)

    def get_indices(self, hashes: pa.ChunkedArray) -> np.ndarray:
        """Return the column index of each tag hash."""
        return pc.index_in(hashes, self.hashes).to_numpy()


@dataclass(frozen=True)
class ArtistIndex:
    """Maps songs to artists, and artists to tag weights.

    Tagged artists are numbered first, in the order of the tag rows, so that summation order is independent of song ids.
    """

    artist_by_song: np.ndarray  # Artist index, by song id.
    tags: TagIndex
    weights: csr_array  # Shape (artists, tags).

    @classmethod
    def from_tables(cls, songs: DuckDBPyRelation, tags: DuckDBPyRelation) -> ArtistIndex:
        """Build the index from `songs` (song_id, artist) and `tags` (artist, tag, weight)."""
        tag_index = TagIndex.from_rows(tags)
        tag_rows = tags.select("hash(artist) AS artist, hash(tag) AS tag, weight").to_arrow_table()
        song_rows = songs.select("song_id, hash(artist) AS artist").fetchnumpy()
        hashes = np.zeros(len(tag_rows) + song_rows["song_id"].max(initial=0) + 1, np.uint64)
        hashes[: len(tag_rows)] = tag_rows["artist"].to_numpy()
        hashes[len(tag_rows) :][song_rows["song_id"]] = song_rows["artist"]
        # An artist's tags are contiguous, as are most of its songs, so factorize only the first hash of each run.
        run_starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        run_artists, distinct_hashes = pd.factorize(hashes[run_starts])
        artists = np.repeat(run_artists.astype(np.int32), np.diff(run_starts, append=len(hashes)))
        coordinates = artists[: len(tag_rows)], tag_index.get_indices(tag_rows["tag"])
        weights = csr_array((tag_rows["weight"].to_numpy(), coordinates), shape=(len(distinct_hashes), len(tag_index)))
        return cls(artists[len(tag_rows) :], tag_index, weights)

    def __len__(self) -> int:
        return self.weights.shape[0]

    def get_top_tags(self) -> np.ndarray:
        """Return the 1-based index of each artist's highest-weighted tag: the first on ties, and 0 without tags."""
        tag_counts, top_tags = np.diff(self.weights.indptr), np.zeros(len(self), np.int32)
        row_starts = self.weights.indptr[:-1][tag_counts > 0]
        max_weights = np.repeat(np.maximum.reduceat(self.weights.data, row_starts), tag_counts[tag_counts > 0])
        tags = np.where(self.weights.data == max_weights, self.weights.indices, len(self.tags))
        top_tags[tag_counts > 0] = np.minimum.reduceat(tags, row_starts) + 1
        return top_tags
