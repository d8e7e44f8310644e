"""Finds the month in which each song reaches `first_listens`, and its artist's and genre's statistics at release."""

from collections.abc import Iterable
from datetime import date

import numba
import numpy as np
import pandas as pd
from duckdb import DuckDBPyRelation

from groundswell.date_range import DateRange
from groundswell.social.artist_tags import ArtistIndex

RELEASE_FEATURES = ["artist_mean_listens", "genre_mean_listens", "artist_song_count", "artist_recent_listens"]
# Columns of `artist_counts`; `genre_counts` has the first two. One row per artist costs one memory access.
LISTENS, SONGS, LAST_MONTH, LAST_MONTH_LISTENS, GENRE = range(5)


def find_candidates(
    months: Iterable[tuple[DateRange, DuckDBPyRelation]],
    artist_index: ArtistIndex,
    *,
    first_listens: int,
    start_date: date = date.min,
) -> pd.DataFrame:
    """Return one row per song that reaches `first_listens` in a month from `start_date` on, sorted by song id.

    `months` must hold all listens in month order, each month sorted by song. The column `until` is the day after the
    month in which the song reached `first_listens`.
    """
    artist_by_song = artist_index.artist_by_song
    artist_counts, genre_counts = (
        np.zeros((len(artist_index), GENRE + 1), np.int64),
        np.zeros((len(artist_index.tags) + 1, 2), np.int64),
    )
    artist_counts[:, GENRE] = artist_index.get_top_tags()
    song_totals = np.zeros(len(artist_by_song), np.int64)
    release_features = np.zeros((len(artist_by_song), len(RELEASE_FEATURES)), np.float32)

    def build_rows(song_ids: np.ndarray, end_date: date) -> pd.DataFrame:
        next_day = np.datetime64(end_date) + np.timedelta64(1, "D")
        counts = {"song_id": song_ids, "listen_count": song_totals[song_ids], "until": next_day}
        return pd.DataFrame(release_features[song_ids], columns=RELEASE_FEATURES).assign(**counts)

    frames = [build_rows(np.zeros(0, np.int32), date.min)]
    for month, listens in months:
        song_ids, counts = _run_length_encode(listens.select("song_id").to_arrow_table()["song_id"].to_numpy())
        _accumulate_month(
            month.start_date.year * 12 + month.start_date.month,
            song_ids,
            counts,
            artist_by_song,
            song_totals,
            artist_counts,
            genre_counts,
            release_features,
        )
        if month.start_date >= start_date:
            is_candidate = (song_totals[song_ids] >= first_listens) & (song_totals[song_ids] - counts < first_listens)
            frames.append(build_rows(song_ids[is_candidate], month.end_date))
    return pd.concat(frames).sort_values("song_id", ignore_index=True)


@numba.njit(cache=True, nogil=True)
def _run_length_encode(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and length of each run of equal `ids`, which must not be empty."""
    run_ends, run_index = np.empty(len(ids), np.int32), 0
    for row in range(1, len(ids)):
        run_ends[run_index] = row
        run_index += ids[row] != ids[row - 1]
    run_ends[run_index] = len(ids)
    lengths = run_ends[: run_index + 1].copy()
    lengths[1:] -= run_ends[:run_index]
    return ids[run_ends[: run_index + 1] - 1], lengths


@numba.njit(cache=True, nogil=True)
def _accumulate_month(
    month: int,
    song_ids: np.ndarray,
    counts: np.ndarray,
    artist_by_song: np.ndarray,
    song_totals: np.ndarray,
    artist_counts: np.ndarray,
    genre_counts: np.ndarray,
    release_features: np.ndarray,
) -> None:
    """Record `release_features` for the songs first heard in `month`, then add the month's `counts` to the totals."""
    for song in song_ids:
        if not song_totals[song]:
            artist = artist_counts[artist_by_song[song]]
            genre = genre_counts[artist[GENRE]]
            release_features[song, 0] = artist[LISTENS] / max(artist[SONGS], 1)
            release_features[song, 1] = genre[LISTENS] / max(genre[SONGS], 1) if artist[GENRE] else np.nan
            release_features[song, 2] = artist[SONGS]
            release_features[song, 3] = artist[LAST_MONTH_LISTENS] if artist[LAST_MONTH] == month - 1 else 0
    for index in range(len(song_ids)):
        song, count = song_ids[index], counts[index]
        artist = artist_counts[artist_by_song[song]]
        genre = genre_counts[artist[GENRE]]
        artist[LISTENS] += count
        genre[LISTENS] += count
        if song_totals[song] == 0:
            artist[SONGS] += 1
            genre[SONGS] += 1
        if artist[LAST_MONTH] != month:
            artist[LAST_MONTH_LISTENS] = 0
        artist[LAST_MONTH_LISTENS] += count
        artist[LAST_MONTH] = month
        song_totals[song] += count
