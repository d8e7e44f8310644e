"""The assets of `trends`."""

from datetime import date

import pandas as pd

from assets.declaration import table_asset
from groundswell import trends
from groundswell.date_range import DateRange
from groundswell.errors import InsufficientDataError
from groundswell.inputs.raw import RAW_CHARTS, UNDONE_BATCHES
from groundswell.inputs.tables import CHARTS, METRICS
from groundswell.parallel import prefetch_items
from groundswell.popularity.settings import PopularitySettings
from groundswell.trends import tables
from groundswell.trends.settings import TrendsSettings
from resources.lake.builds import TableBuild


@table_asset(
    tables.SONG_CHART_HISTORY,
    tables.ENTRY_SCORES,
    tables.TOP_TEN_SCORES,
    also_writes=(
        tables.BACKTEST_WEEKS,
        tables.BACKTEST_RELIABILITY,
        tables.TREND_WEEKS,
        tables.TREND_CHECKPOINTS,
        tables.ARTIST_CHART_WEEKS,
    ),
    inputs=(CHARTS,),
    settings=(TrendsSettings,),
    plots=("track_record",),
)
def chart_trends(build: TableBuild) -> None:
    """Where each song charted, which chart it will enter next, and whether it will reach the top ten."""
    histories = trends.load_histories(build.read(CHARTS))
    digests = trends.compute_week_digests(histories)
    start_date = trends.find_first_changed_date(digests, build.read(tables.TREND_WEEKS).df())
    build.replace_rows(tables.TREND_WEEKS, digests.assign(is_experiment=build.is_experiment))
    if start_date is None:
        return
    build.replace_rows(tables.SONG_CHART_HISTORY, (trends.summarize_songs(history.panel) for history in histories))
    build.replace_rows(tables.ARTIST_CHART_WEEKS, map(trends.summarize_artist_weeks, histories))
    stored_tables = (tables.TREND_CHECKPOINTS, tables.BACKTEST_WEEKS, tables.BACKTEST_RELIABILITY)
    checkpoints, track_record, reliability = (build.read(table).df() for table in stored_tables)
    updates = [
        trends.TaskUpdate(task, build.get_settings(TrendsSettings), start_date) for task in trends.TASKS.values()
    ]
    for update in updates:
        scores = prefetch_items(update.iter_scores(histories, checkpoints))
        date_range = DateRange(start_date if build.previous else date.min)
        build.replace_rows(tables.SCORE_TABLES[update.task.name], scores, date_range)
    track_record = pd.concat([update.merge_track_record(track_record) for update in updates])
    build.replace_rows(tables.TREND_CHECKPOINTS, [update.get_checkpoints() for update in updates])
    build.replace_rows(tables.BACKTEST_WEEKS, track_record)
    build.replace_rows(tables.BACKTEST_RELIABILITY, [update.merge_reliability(reliability) for update in updates])
    build.notes += trends.list_notes(track_record, histories)
    build.metadata |= trends.compute_precisions(track_record)


@table_asset(
    tables.RECORDED_PREDICTIONS,
    also_writes=(tables.PREDICTION_RUNS,),
    inputs=(*tables.SCORE_TABLES.values(), tables.TREND_WEEKS, tables.BACKTEST_WEEKS, RAW_CHARTS, UNDONE_BATCHES),
    settings=(TrendsSettings,),
)
def live_trends(build: TableBuild) -> None:
    """Each service's latest predictions, kept as they were made."""
    build.read(tables.PREDICTION_RUNS)  # The query below reads its view.
    runs = trends.plan_runs(build.db, build.get_settings(TrendsSettings), build.now)
    if len(runs) and not build.is_experiment:
        build.append_rows(tables.PREDICTION_RUNS, runs)
        build.append_rows(tables.RECORDED_PREDICTIONS, trends.select_live_rows(build.db, runs))


@table_asset(
    tables.LIVE_OUTCOMES,
    inputs=(tables.RECORDED_PREDICTIONS, tables.BACKTEST_WEEKS, tables.SONG_CHART_HISTORY, CHARTS),
)
def live_trend_outcomes(build: TableBuild) -> None:
    """Which live predictions came true."""
    build.replace_rows(tables.LIVE_OUTCOMES, trends.judge_records(build.db))


@table_asset(
    tables.RISING_ARTISTS,
    tables.SIMILAR_ARTISTS,
    also_writes=(tables.RISING_BACKTEST,),
    inputs=(tables.ARTIST_CHART_WEEKS, tables.SONG_CHART_HISTORY, METRICS),
    settings=(TrendsSettings, PopularitySettings),
)
def scouting(build: TableBuild) -> None:
    """Who is growing fastest for their size, and whom each artist resembles."""
    signals = [
        *trends.iter_chart_signals(build.read(tables.ARTIST_CHART_WEEKS)),
        *trends.iter_metric_signals(build.read(METRICS), build.get_settings(PopularitySettings).get_kind),
    ]
    if not signals:
        raise InsufficientDataError(
            "There is no complete week of charts that name artists, and no metric. "
            "Add some with `groundswell import charts FILE`."
        )
    rising_artists, backtest = trends.find_rising_artists(signals, build.get_settings(TrendsSettings))
    if unlisted_signals := ", ".join(backtest.signal[backtest.is_listed.eq(False)].unique()):
        build.notes.append(
            f"`rising_artists` omits {unlisted_signals}, as `rising_backtest` does not show earlier picks "
            "outgrowing their peers."
        )
    elif rising_artists.empty:
        build.notes.append(
            "`rising_artists` is empty. It needs three artists, one of them growing, and five weeks of charts or "
            "followers. Plays and views count once their earlier picks have outgrown their peers."
        )
    build.replace_rows(tables.RISING_ARTISTS, rising_artists)
    build.replace_rows(tables.RISING_BACKTEST, backtest)
    similar_artists = trends.find_similar_artists(signals, build.read(tables.SONG_CHART_HISTORY))
    build.replace_rows(tables.SIMILAR_ARTISTS, similar_artists)
