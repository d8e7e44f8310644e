"""Live predictions: recording each service's latest week, and judging the records as their outcomes arrive."""

from datetime import datetime

import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.trends.panel import SERVICE_SQL
from groundswell.trends.reasons import REASONS_SQL
from groundswell.trends.settings import TrendsSettings
from groundswell.trends.tables import LIVE_RUNS, PICK_COUNT
from groundswell.trends.tasks import TASKS


def plan_runs(db: DuckDBPyConnection, settings: TrendsSettings, now: datetime) -> pd.DataFrame:
    """The new rows of `prediction_runs`: the services whose latest week has no record in force of these charts."""
    return db.execute(
        f"""WITH latest AS (
            SELECT service, max(week) AS week, md5(arg_max(digest, week) || $settings) AS fingerprint
            FROM trend_weeks GROUP BY service
        ), unrecorded AS (
            FROM latest
            SEMI JOIN (SELECT service, date_trunc('week', week)::DATE AS week FROM backtest_weeks) USING (service, week)
            ANTI JOIN (FROM ({LIVE_RUNS.sql}) WHERE is_in_force) USING (service, week, fingerprint)
        ), sources AS (
            SELECT {SERVICE_SQL} AS service, batch, min(first_day) AS first_day FROM raw_charts GROUP BY ALL
        )
        SELECT (SELECT coalesce(max(run_id), 0) FROM prediction_runs) + row_number() OVER (ORDER BY service) AS run_id,
            *, $now AS made_at
        FROM (
            SELECT service, week, fingerprint, list(DISTINCT batch ORDER BY batch) AS batches
            FROM unrecorded JOIN sources USING (service) WHERE first_day < week + 7 GROUP BY ALL
        )""",
        {"settings": settings.model_dump_json(), "now": now},
    ).df()


def select_live_rows(db: DuckDBPyConnection, runs: pd.DataFrame) -> DuckDBPyRelation:
    """The rows of `recorded_predictions` for `runs`."""
    db.register("new_runs", runs[["run_id", "service", "week"]].rename(columns={"week": "monday"}))
    selects = (
        f"""SELECT run_id, '{name}' AS task, week, service, place, artist, track, probability,
            {reasons_sql} AS reasons, method, rank, source_place, source_rank
        FROM {name}_scores JOIN new_runs USING (service)
        WHERE week >= monday AND week >= DATE '{runs.week.min():%Y-%m-%d}'"""
        for name, reasons_sql in REASONS_SQL.items()
    )
    return db.sql(" UNION ALL ".join(selects))


def judge_records(db: DuckDBPyConnection) -> DuckDBPyRelation:
    """The rows of `live_outcomes`.

    A record keeps the names that it was made with. If an alias has since renamed its song, the song is found by the
    chart entry that the record cites.
    """
    horizon_sql = " ".join(f"WHEN '{task.name}' THEN {7 * task.horizon_weeks}" for task in TASKS.values())
    return db.sql(
        f"""WITH picks AS MATERIALIZED (
            SELECT *, date_trunc('week', week)::DATE AS monday FROM recorded_predictions
            SEMI JOIN (FROM backtest_weeks WHERE hit_count IS NOT NULL) USING (task, service, week, place)
            WHERE rank <= {PICK_COUNT}
        ), renamed AS MATERIALIZED (
            SELECT DISTINCT service, monday, source_place, source_rank, artist, track
            FROM picks ANTI JOIN song_chart_history USING (service, artist, track)
        ), cited AS (
            SELECT service, monday, source_place, artist AS new_artist, coalesce(track, '') AS new_track,
                coalesce(rank, row_number() OVER (
                    PARTITION BY service, monday, source_place ORDER BY count DESC, artist, track
                )) AS source_rank
            FROM (SELECT {SERVICE_SQL} AS service, week AS monday, place AS source_place, artist, track, rank, count
                FROM charts WHERE artist IS NOT NULL)
            SEMI JOIN renamed USING (service, monday, source_place)
        ), new_names AS (
            FROM renamed JOIN cited USING (service, monday, source_place, source_rank)
        )
        SELECT run_id, task, week, picks.service, picks.place, picks.artist, picks.track, probability, method,
            coalesce(bool_or(
                date_trunc('week', if(task = 'entry', first_week, first_top_ten_week))::DATE
                <= monday + CASE task {horizon_sql} END
            ), false) AS is_hit
        FROM picks LEFT JOIN new_names USING (service, monday, source_place, source_rank, artist, track)
        LEFT JOIN song_chart_history history ON history.service = picks.service AND history.place = picks.place
            AND history.artist = coalesce(new_artist, picks.artist) AND history.track = coalesce(new_track, picks.track)
        GROUP BY ALL"""
    )
