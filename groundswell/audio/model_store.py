"""Converts between audio models and table rows, and determines which files need analysis."""

import math
import os
from collections.abc import Iterable
from functools import reduce

import numpy as np
import pandas as pd

from groundswell import progress
from groundswell.audio.analysis import Analysis, Track, analyse_files
from groundswell.audio.decoder import MISSING_FILE_MESSAGE
from groundswell.audio.distances import nearest_tracks
from groundswell.audio.features import MFCC_COUNT
from groundswell.audio.mixture import Mixture
from groundswell.audio.settings import AnalysisSettings, AudioSettings
from groundswell.audio.tables import AUDIO_MODELS, AUDIO_SILENCES, SIMILAR_TRACKS

FILE_VERSION_COLUMNS = ["path", "size_bytes", "modified_at"]
_FILES_PER_BATCH = 512


def plan_analysis_batches(files: pd.DataFrame, models: pd.DataFrame, min_batch_count: int = 1) -> list[list[str]]:
    """Split the paths of new and changed files into batches of nearly equal size; none if there are no such files."""
    paths = sorted(files.path[~files.path.isin(_select_unchanged(files, models).path)])
    batch_count = min(max(min_batch_count, math.ceil(len(paths) / _FILES_PER_BATCH)), len(paths))
    return [paths[start::batch_count] for start in range(batch_count)]


def analyse_batch(paths: list[str], settings: AnalysisSettings) -> tuple[pd.DataFrame, pd.DataFrame]:
    return build_model_rows(progress.track_items(analyse_files(paths, settings), "Analysing audio", len(paths)))


def update_models(
    files: pd.DataFrame, models: pd.DataFrame, silences: pd.DataFrame, batches: Iterable[tuple[pd.DataFrame, ...]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `audio_models` and `audio_silences`: the stored rows of unchanged files, plus the new `batches`."""
    unchanged = _select_unchanged(files, models)
    parts = zip(*(list(batches) or [build_model_rows([])]), strict=True)
    new_models, new_silences = (reduce(_concat_rows, frames) for frames in parts)
    new_models = new_models.drop(columns=FILE_VERSION_COLUMNS[1:]).merge(files[FILE_VERSION_COLUMNS], on="path")
    models = _mark_moved_files(_concat_rows(unchanged, new_models))
    silences = _concat_rows(silences[silences.path.isin(unchanged.path)], new_silences)
    return models, silences[silences.path.isin(models.path[models.problem.isna()])]


def build_model_rows(analyses: Iterable[Analysis]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Convert `analyses` to rows of `audio_models` (with null size and modification time) and `audio_silences`."""
    models, silences = [], []
    for analysis in analyses:
        row: dict[str, object] = {name: getattr(analysis, name) for name in ("path", "problem", "duration_s")}
        if track := analysis.track:
            row["sketch"], row["activations"] = track.sketch.astype("<f4").tobytes(), analysis.activations
            row["mixture"], row["plain_mixture"] = track.mixture.to_bytes(), track.plain.to_bytes()
        models.append(row)
        silences += [(analysis.path, *silence) for silence in analysis.long_silences]
    return (
        pd.DataFrame(models, columns=AUDIO_MODELS.column_names),
        pd.DataFrame(silences, columns=AUDIO_SILENCES.column_names).astype({"hidden_until_s": float}),
    )


def deserialize_tracks(rows: pd.DataFrame) -> list[Track]:
    return [
        Track(np.frombuffer(sketch, "<f4"), *(Mixture.from_bytes(buffer, MFCC_COUNT) for buffer in mixtures))
        for sketch, *mixtures in zip(rows.sketch, rows.mixture, rows.plain_mixture, strict=True)
    ]


def build_similar_tracks(modelled_tracks: pd.DataFrame, settings: AudioSettings | None = None) -> pd.DataFrame:
    """Return one row per track and neighbour; empty if `modelled_tracks` has fewer than two rows."""
    if len(modelled_tracks) < 2:
        return pd.DataFrame(columns=SIMILAR_TRACKS.column_names)
    modelled_tracks = modelled_tracks.sort_values("path")
    neighbours, distances = nearest_tracks(deserialize_tracks(modelled_tracks), settings)
    rows, rank_indices = np.indices(neighbours.shape).reshape(2, -1)
    paths, artists = modelled_tracks.path.array, modelled_tracks.artist.array
    values = paths[rows], artists[rows], rank_indices + 1, paths[neighbours.ravel()], artists[neighbours.ravel()]
    # Round to float32, because the last digits differ between machines.
    return pd.DataFrame(dict(zip(SIMILAR_TRACKS.column_names, (*values, np.float32(distances.ravel())), strict=True)))


def _select_unchanged(files: pd.DataFrame, models: pd.DataFrame) -> pd.DataFrame:
    return models[models.problem != MISSING_FILE_MESSAGE].merge(files[FILE_VERSION_COLUMNS]) if len(models) else models


def _mark_moved_files(models: pd.DataFrame) -> pd.DataFrame:
    """Mark a path as missing if its file is gone and an existing file has the same sketch.

    Otherwise a moved file would be its own nearest neighbour. Other absent files keep their models, because their disk
    may only be unmounted.
    """
    sketches = models.sketch.dropna().map(bytes)
    duplicates = sketches[sketches.duplicated(keep=False)]
    exists = models.path[duplicates.index].map(os.path.isfile).astype(bool)
    moved = models.loc[duplicates.index[~exists & duplicates.isin(duplicates[exists])]]
    return _concat_rows(models.drop(moved.index), moved[FILE_VERSION_COLUMNS].assign(problem=MISSING_FILE_MESSAGE))


def _concat_rows(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    if not len(new):
        return old
    if not len(old):
        return new
    return pd.concat([old, new], ignore_index=True)
