"""Each artist's arrival in each place, and the artists whose songs are predicted to enter each place."""

from collections.abc import Iterable, Iterator

import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.places.chart_selection import LISTENS_SERVICE
from groundswell.trends.arrow import take_strings
from groundswell.trends.backtest import RollingPredictor
from groundswell.trends.history import summarize_runs
from groundswell.trends.panel import ChartPanel
from groundswell.trends.reasons import ENTRY_REASONS_SQL
from groundswell.trends.results import WeekResults
from groundswell.trends.settings import TrendsSettings
from groundswell.trends.snapshot import load_histories
from groundswell.trends.tasks import ENTRY

MAX_ARTISTS_PER_PLACE = 50
MAX_STALENESS_WEEKS = 4  # A place whose last chart is this much older than its service's gets no list.
LISTENER_HISTORY_WEEKS = 104


def find_arrivals(panels: Iterable[ChartPanel]) -> pd.DataFrame:
    """Return the rows of `artist_arrivals`: one per artist and place in which they charted."""
    frames = []
    for panel in panels:
        artists, columns = summarize_runs(panel, panel.song_artist[panel.entry_song])
        columns |= {"artist": take_strings(panel.artists, artists), "week": columns.pop("first_week")}
        frames.append(pa.table(columns).to_pandas(date_as_object=False).astype({"artist": "str", "place": "str"}))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def list_coming_artists(db: DuckDBPyConnection, settings: TrendsSettings) -> DuckDBPyRelation:
    """Return the rows of `coming_artists`, from each place's latest next-market predictions.

    Reads `entry_scores`, `backtest_weeks`, `listener_charts`, `place_weeks` and `place_pairs`. Charts made from
    listens are not among the inputs of `trends`, so they are predicted here, by the same method.
    """
    columns = f"service, place, week, artist, track, probability, source_place, {ENTRY_REASONS_SQL} AS reasons"
    (start_date,) = db.sql(
        f"""SELECT coalesce(min(week) - {7 * MAX_STALENESS_WEEKS}, DATE '9999-01-01')
        FROM (SELECT max(week) AS week FROM backtest_weeks WHERE task = 'entry' GROUP BY service)"""
    ).fetchall()[0]
    scores_sql = f"SELECT {columns} FROM entry_scores WHERE week >= DATE '{start_date}' AND rank IS NOT NULL"
    if tables := list(_predict_listener_charts(db, settings)):
        db.register("listener_scores", pa.concat_tables(tables))
        scores_sql += f" UNION ALL SELECT {columns} FROM listener_scores"
    # A place with several services takes the one that the rest of `places` studies, if that has predictions.
    return db.sql(
        f"""WITH latest AS (
            FROM ({scores_sql}) QUALIFY week = max(week) OVER (PARTITION BY service, place)
                AND week >= max(week) OVER (PARTITION BY service) - {7 * MAX_STALENESS_WEEKS}
        ), chosen AS (
            FROM latest LEFT JOIN (SELECT DISTINCT place, source FROM place_weeks) USING (place)
            QUALIFY dense_rank() OVER (
                PARTITION BY place ORDER BY starts_with(source, service || ', ') DESC, week DESC, service
            ) = 1
        ), artists AS (
            SELECT place, artist, fsum(probability) AS rise,
                unnest(first({{'track': nullif(track, ''), 'probability': probability, 'reasons': reasons,
                    'leader': source_place}} ORDER BY probability DESC, track))
            FROM chosen GROUP BY place, artist
        )
        SELECT artists.*, if(weeks_later > 0, round(weeks_later), NULL) AS lag_weeks,
            row_number() OVER (PARTITION BY artists.place ORDER BY rise DESC, artist) AS rank
        FROM artists LEFT JOIN place_pairs pairs ON pairs.place = artists.place AND other_place = leader
        QUALIFY rank <= {MAX_ARTISTS_PER_PLACE}"""
    )


def _predict_listener_charts(db: DuckDBPyConnection, settings: TrendsSettings) -> Iterator[pa.Table]:
    charts = db.sql(
        f"""SELECT '{LISTENS_SERVICE}' AS service, place, week AS first_day, artist, NULL::VARCHAR AS track,
            NULL::INTEGER AS rank, count
        FROM listener_charts SEMI JOIN (FROM place_weeks WHERE starts_with(source, '{LISTENS_SERVICE}, ')) USING (place)
        WHERE week > (SELECT max(week) FROM listener_charts) - {7 * LISTENER_HISTORY_WEEKS}"""
    )
    for history in load_histories(charts):
        for prediction in RollingPredictor(history, ENTRY, settings).iter_predictions():
            if prediction.candidates.snapshot.week >= history.panel.week_count - 1 - MAX_STALENESS_WEEKS:
                yield WeekResults(prediction, ENTRY, settings).build_scores()
