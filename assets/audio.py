"""Assets for audio models, similar tracks and the hubness study.

`recommend` reads `similar_tracks`, so too few files give empty tables and a note rather than skipped tables.
"""

from functools import partial

import pandas as pd

from assets.declaration import table_asset
from groundswell import audio
from groundswell.audio import tables
from groundswell.audio.settings import AnalysisSettings, AudioSettings
from groundswell.inputs.tables import AUDIO_FILES
from resources.lake.builds import Shards, TableBuild


def split_by_file(build: TableBuild, min_shard_count: int) -> Shards[pd.DataFrame]:
    files, stored_models = build.read(AUDIO_FILES).df(), build.read(tables.AUDIO_MODELS).df()
    batches = audio.plan_analysis_batches(files, stored_models, min_shard_count)
    return Shards(
        batches, partial(audio.analyse_batch, settings=build.get_settings(AnalysisSettings)), "Batches of audio"
    )


@table_asset(
    tables.AUDIO_MODELS,
    also_writes=(tables.AUDIO_SILENCES,),
    inputs=(AUDIO_FILES,),
    settings=(AnalysisSettings,),
    split=split_by_file,
)
def audio_models(build: TableBuild) -> None:
    """Gaussian mixtures, feature vectors and long silences of each new or changed file."""
    stored_models, stored_silences = build.read(tables.AUDIO_MODELS).df(), build.read(tables.AUDIO_SILENCES).df()
    models, silences = audio.update_models(
        build.read(AUDIO_FILES).df(), stored_models, stored_silences, build.shard_results
    )
    if count := models.problem.count():
        build.notes.append(f"{count} of {len(models)} audio files could not be modelled; `audio_problems` says why.")
    if count := silences.path.nunique():
        build.notes.append(f"{count} of {len(models)} audio files hold a long silence; see `audio_silences`.")
    build.replace_rows(tables.AUDIO_MODELS, models)
    build.replace_rows(tables.AUDIO_SILENCES, silences)


@table_asset(tables.SIMILAR_TRACKS, inputs=(tables.MODELLED_TRACKS,), settings=(AudioSettings,))
def similar_tracks(build: TableBuild) -> None:
    """The nearest neighbours of each track by audio similarity."""
    rows = audio.build_similar_tracks(build.read(tables.MODELLED_TRACKS).df(), build.get_settings(AudioSettings))
    if rows.empty:
        build.notes.append("No similar tracks, as fewer than two files could be modelled. Import more audio.")
    build.replace_rows(tables.SIMILAR_TRACKS, rows)


@table_asset(
    tables.AUDIO_EVALUATION,
    also_writes=(tables.TRACK_HUBNESS, tables.ARTIST_CONSISTENCY, tables.ARTIST_DISTANCES),
    inputs=(tables.MODELLED_TRACKS,),
    settings=(AudioSettings,),
    plots=("methods", "hubness_histograms"),
)
def hubness_study(build: TableBuild) -> None:
    """Hubs, anti-hubs, R-precision and artists' consistency under each method, with the homogenisation sweep."""
    tracks = build.read(tables.MODELLED_TRACKS).df()
    study = audio.run_hubness_study(tracks, build.get_settings(AudioSettings))
    if study.evaluation.empty:
        build.notes.append("No hubness study, as fewer than four files could be modelled. Import more audio.")
    elif (count := study.evaluation.track_count[0]) < len(tracks):
        build.notes.append(f"The hubness study took {count} of {len(tracks)} tracks (audio.study_tracks).")
    build.replace_rows(tables.AUDIO_EVALUATION, study.evaluation)
    build.replace_rows(tables.TRACK_HUBNESS, study.hubness)
    build.replace_rows(tables.ARTIST_CONSISTENCY, study.consistency)
    build.replace_rows(tables.ARTIST_DISTANCES, study.distances)
