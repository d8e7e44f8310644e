"""The assets of `hits`. Training happens only when `hit_examples` changes."""

from collections.abc import Iterator
from datetime import date, datetime

import numpy as np
import pandas as pd

from assets.declaration import table_asset
from assets.social import LISTENER_INDEX_TABLES, get_first_changed_month, load_listener_index
from groundswell import hits, progress, social
from groundswell.date_range import DateRange
from groundswell.hits import tables
from groundswell.hits.settings import HitsSettings
from groundswell.inputs.tables import CRAWLED_LISTENERS, LISTEN_EVENTS, SONG_KEYS, SONGS, TAGS
from groundswell.settings import ComputeSettings
from groundswell.social.settings import SocialSettings
from groundswell.social.tables import (
    FRIEND_MEASURES,
    HOMOPHILY_SNAPSHOTS,
    INFLUENCE_EVENTS,
    INFLUENCE_SNAPSHOTS,
    LISTENER_MONTHS,
)
from groundswell.storage.views import quote_literal
from resources.lake.builds import TableBuild

SNAPSHOT_TABLES = (HOMOPHILY_SNAPSHOTS, INFLUENCE_SNAPSHOTS)
RECORD_TABLES = (tables.HIT_PREDICTION_LOG, tables.HIT_OUTCOME_LOG, tables.HIT_MODELS, tables.HIT_MODEL_ARCHIVE)
OUTCOME_TABLES = (tables.SONG_OUTCOMES, tables.SONG_PROGRESS)
DATA_END_TABLES = (LISTENER_MONTHS, CRAWLED_LISTENERS)
FEATURES_WITH_OUTCOMES_SQL = "FROM song_features LEFT JOIN song_outcomes USING (song_id)"
EXAMPLES_SQL = f"""{FEATURES_WITH_OUTCOMES_SQL} LEFT JOIN (
    PIVOT (SELECT song_id, 'outcome_q' || quarter AS name, outcome FROM song_progress)
    ON name IN {tuple(tables.PARTIAL_OUTCOMES)} USING max(outcome)) USING (song_id)"""


def get_data_end(build: TableBuild) -> datetime:
    return hits.find_data_end(build.read(LISTENER_MONTHS), build.read(CRAWLED_LISTENERS))


@table_asset(
    tables.CANDIDATE_FEATURES,
    inputs=(
        LISTEN_EVENTS,
        SONGS,
        TAGS,
        FRIEND_MEASURES,
        INFLUENCE_EVENTS,
        *SNAPSHOT_TABLES,
        *LISTENER_INDEX_TABLES,
    ),
    settings=(HitsSettings, SocialSettings),
)
def candidate_features(build: TableBuild) -> None:
    """The features of each new song at its Nth listen."""
    settings, social_settings = build.get_settings(HitsSettings), build.get_settings(SocialSettings)
    start_date, months = get_first_changed_month(build), build.list_months(LISTEN_EVENTS)
    listener_index = load_listener_index(build)
    tags = social.filter_tags(build.read(TAGS), social_settings.blocked_tags)
    candidates = hits.find_candidates(
        ((month, build.read(LISTEN_EVENTS, month)) for month in progress.track_items(months, "Months of songs")),
        social.ArtistIndex.from_tables(build.read(SONGS), tags),
        first_listens=settings.first_listens,
        start_date=start_date,
    )
    snapshot_dates = social.get_snapshot_dates([month.start_date for month in months], social_settings.snapshot_months)
    # Keep the last snapshot up to `start_date`, and all later ones.
    earlier_count = sum(day <= start_date for day in snapshot_dates)
    snapshot_dates = snapshot_dates[max(earlier_count - 1, 0) :]
    snapshots = hits.ListenerSnapshots.from_tables(
        listener_index,
        np.array(snapshot_dates, "datetime64[s]"),
        build.db.sql("FROM friend_measures SEMI JOIN listener_months USING (listener_id)").df(),
        *(build.read(table, DateRange(snapshot_dates[0])).df() for table in SNAPSHOT_TABLES),
    )
    rows = hits.compute_song_features(
        build.db,
        candidates,
        build.read(LISTEN_EVENTS),
        build.read(INFLUENCE_EVENTS),
        listener_index=listener_index,
        snapshots=snapshots,
        data_start=build.read(LISTENER_MONTHS).min("first_listened_at").fetchall()[0][0],
        settings=settings,
        memory_gb=build.get_settings(ComputeSettings).memory_limit_gb,
    )
    build.replace_rows(tables.CANDIDATE_FEATURES, _concat_batches(rows), DateRange(start_date))


@table_asset(
    tables.SONG_OUTCOMES,
    also_writes=(tables.SONG_PROGRESS,),
    inputs=(tables.CANDIDATE_FEATURES, LISTEN_EVENTS, *DATA_END_TABLES),
    settings=(HitsSettings,),
)
def song_outcomes(build: TableBuild) -> None:
    """Each candidate's best 30 days, once its horizon has closed."""
    data_end = get_data_end(build)
    if (lag := build.read(LISTENER_MONTHS).max("last_listened_at").fetchall()[0][0] - data_end).days > 1:
        build.notes.append(
            f"Most histories end {lag.days} days before the latest listen, as in an unfinished crawl, "
            "so outcomes after that stay open."
        )
    # A horizon can also close in a month without listens, which no changed input marks for recomputation.
    stored = (build.read(table).max("matured_at").fetchall()[0][0] for table in OUTCOME_TABLES)
    last_stored = max(filter(None, stored), default=datetime.min)
    start_date = min(build.find_first_change(ignoring=(CRAWLED_LISTENERS,)), last_stored.date(), data_end.date())
    candidates = build.read(tables.CANDIDATE_FEATURES).select("song_id, as_of").df()
    matured = hits.list_checkpoints(candidates, build.get_settings(HitsSettings).horizon_days)
    matured = matured[matured["matured_at"].between(np.datetime64(start_date, "us"), data_end)]
    listens = build.read(LISTEN_EVENTS, DateRange(matured["as_of"].min().date() if len(matured) else date.max))
    batches = hits.compute_song_outcomes(
        build.db, matured, listens, build.get_settings(ComputeSettings).memory_limit_gb
    )
    rows = pd.concat(list(batches) or [matured.assign(outcome=0)])
    build.replace_rows(tables.SONG_OUTCOMES, rows[rows["quarter"] == 4], DateRange(start_date))
    build.replace_rows(tables.SONG_PROGRESS, rows[rows["quarter"] < 4], DateRange(start_date))


@table_asset(
    tables.HIT_EXAMPLES,
    also_writes=(tables.OPEN_EXAMPLES,),
    inputs=(tables.SONG_FEATURES, *OUTCOME_TABLES, *DATA_END_TABLES),
    settings=(HitsSettings,),
)
def hit_examples(build: TableBuild) -> None:
    """The training and test examples, with their features and outcomes."""
    songs, data_end = build.db.sql(EXAMPLES_SQL).df(), get_data_end(build)
    examples = hits.select_training_examples(songs, data_end, build.get_settings(HitsSettings))
    build.replace_rows(tables.HIT_EXAMPLES, examples[examples["outcome"].notna()])
    build.replace_rows(tables.OPEN_EXAMPLES, examples[examples["outcome"].isna()])


@table_asset(
    tables.HIT_EVALUATION,
    also_writes=(tables.HIT_CALIBRATION, tables.TRAINED_MODELS, tables.FEATURE_CORRELATIONS),
    inputs=(tables.HIT_EXAMPLES, tables.OPEN_EXAMPLES),
    settings=(HitsSettings, SocialSettings),
    plots=("models_compared", "calibration"),
)
def hit_evaluation(build: TableBuild) -> None:
    """Backtests of the default model, the paper's ensemble and the speed rules; then each one's final model."""
    settings, examples = build.get_settings(HitsSettings), build.read(tables.HIT_EXAMPLES).df()
    backtest = hits.run_backtest(
        pd.concat([examples, build.read(tables.OPEN_EXAMPLES).df()], ignore_index=True), settings
    )
    if backtest.calibration.empty:
        build.notes.append(
            f"There is no rolling backtest yet: of {len(examples):,} songs with a known outcome, too few hits "
            "came after others' horizons had closed. Lower hits.horizon_days or raise hits.top_share."
        )
    if settings.protocol == "paper" and "paper" not in set(backtest.evaluation.get("protocol", [])):
        build.notes.append(
            "The paper's splits were left out, as 60% of the songs hold too few hits. Raise hits.top_share."
        )
    build.replace_rows(tables.HIT_EVALUATION, backtest.evaluation)
    build.replace_rows(tables.HIT_CALIBRATION, backtest.calibration)
    social_settings = build.get_settings(SocialSettings).model_dump_json()
    models = backtest.models.assign(trained_at=build.now, social_settings=social_settings)
    build.replace_rows(tables.TRAINED_MODELS, models)
    for row in models[models["is_final"]].dropna(subset="average_precision").to_dict("records"):
        names = ("average_precision", "gain_over_speed", "mean_probability", "hit_share", "brier")
        build.metadata[f"average_precision_{row['model']}_{row['feature_set']}"] = row["average_precision"]
        if row["is_selected"]:
            build.metadata |= {f"selected_{name}": row[name] for name in names}
    build.replace_rows(tables.FEATURE_CORRELATIONS, hits.compute_feature_correlations(examples))


@table_asset(
    tables.HIT_PREDICTIONS,
    also_writes=(tables.HIT_MODEL_IN_FORCE, *RECORD_TABLES),
    inputs=(
        *(tables.SONG_FEATURES, tables.SONG_OUTCOMES, tables.TRAINED_MODELS),
        *(LISTEN_EVENTS, SONG_KEYS, *DATA_END_TABLES),
    ),
    settings=(HitsSettings, SocialSettings),
    plots=("top_candidates",),
)
def hit_predictions(build: TableBuild) -> None:
    """Each candidate's hit probability, with reasons. Outside an experiment, it also extends the track record."""
    settings = build.get_settings(HitsSettings)
    models = build.read(tables.TRAINED_MODELS).filter("is_selected").order("used_from").df()
    if settings.model_version:
        models = hits.pin_model(models, _find_stored_model(build, settings.model_version), settings)
    in_force = models.tail(1).assign(is_pinned=bool(settings.model_version), is_experiment=build.is_experiment)
    # A changed outcome belongs to a song of one horizon earlier.
    first_change = min(build.find_first_change(ignoring=(CRAWLED_LISTENERS, SONG_KEYS)), get_data_end(build).date())
    start_ordinal = max(first_change.toordinal() - settings.horizon_days, 1)
    changed_range = DateRange(date.fromordinal(start_ordinal).replace(day=1))
    songs = build.db.sql(FEATURES_WITH_OUTCOMES_SQL).filter(changed_range.to_sql("as_of")).df()
    rows = hits.predict_hits(songs.astype({"outcome": "Int64"}), models)
    rows["is_hit"] = rows["outcome"] >= rows["hit_threshold"]
    build.replace_rows(tables.HIT_PREDICTIONS, rows, changed_range)
    build.replace_rows(tables.HIT_MODEL_IN_FORCE, in_force)
    build.metadata["model_version"] = in_force["model_version"].item()
    build.notes.append(in_force["selection_reason"].item())
    if build.is_experiment:
        build.notes.append("This experiment adds nothing to the track record; a plain run restores the home's model.")
    else:
        _extend_records(build, rows, in_force)


def _extend_records(build: TableBuild, predictions: pd.DataFrame, in_force: pd.DataFrame) -> None:
    log, data_end = build.read(tables.HIT_PREDICTION_LOG), get_data_end(build)
    new_rows = hits.select_new_predictions(build.db, predictions, log, data_end, build.get_settings(HitsSettings))
    memory_gb = build.get_settings(ComputeSettings).memory_limit_gb
    judged, listens = build.read(tables.HIT_OUTCOME_LOG), build.read(LISTEN_EVENTS)
    outcomes = hits.judge_predictions(build.db, log, judged, listens, data_end, memory_gb)
    build.append_rows(tables.HIT_OUTCOME_LOG, outcomes)
    build.append_rows(tables.HIT_PREDICTION_LOG, new_rows.assign(predicted_at=build.now))
    build.append_rows(tables.HIT_MODELS, in_force)
    final_models = build.read(tables.TRAINED_MODELS).filter("is_final").df()
    build.append_rows(tables.HIT_MODEL_ARCHIVE, final_models.drop_duplicates("model_version"))


def _find_stored_model(build: TableBuild, version: str) -> pd.DataFrame:
    """Return the model's row from the first table that has it, or no rows."""
    for table in (tables.HIT_MODEL_ARCHIVE, tables.HIT_MODELS, tables.TRAINED_MODELS):
        rows = build.read(table).filter(f"model_version = {quote_literal(version)}")
        if len(rows):
            return rows.select(*tables.HIT_MODELS.column_names).df()
    return pd.DataFrame()


def _concat_batches(batches: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate, so that each month is one file and the stored bytes are independent of the batch size."""
    return pd.concat(list(batches) or [pd.DataFrame()])
