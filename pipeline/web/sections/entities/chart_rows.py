"""Registers the chart entries and predictions that a page's panels share, as of its `date`."""

from datetime import timedelta
from typing import Any

from duckdb import DuckDBPyConnection

from groundswell.trends.panel import SERVICE_SQL
from pipeline.web.context import QueryContext
from pipeline.web.sections.entities.parameters import END_DATE_SQL

# An entity's rows in `song_chart_history`, but from the entries up to `date`.
HISTORY_SQL = """SELECT service, place, artist, track, min(week) AS first_week, max(week) AS last_week,
        min(rank) AS peak_rank, arg_min(week, (rank, week)) AS peak_week, count(*) AS week_count,
        min(week) FILTER (rank <= 10) AS first_top_ten_week, arg_min(is_first_chart, week) AS was_already_there,
        min(rank) FILTER (is_current) AS rank, sum(count) FILTER (is_current) AS count
    FROM entity_entries GROUP BY service, place, artist, track"""
# A worldwide chart repeats its countries' counts, so sums leave it out unless it is the only chart.
_SUMMED_PLACES_SQL = "(lower(place) <> 'global' OR count(DISTINCT place) OVER (PARTITION BY service) = 1)"


def create_chart_tables(db: DuckDBPyConnection) -> None:
    """Create `chart_entries`, with a rank on every row, and `chart_weeks`, with a row per chart."""
    rank_sql, kind = "rank", "VIEW"
    if db.sql("FROM charts WHERE rank IS NULL LIMIT 1").fetchall():
        rank_sql, kind = "coalesce(rank, rank() OVER (PARTITION BY service, place, week ORDER BY count DESC))", "TABLE"
    db.execute(f"""CREATE OR REPLACE {kind} chart_entries AS
        SELECT {SERVICE_SQL} AS service, place, charts.week AS monday, first_day AS week, artist, track,
            {rank_sql.replace("week", "charts.week")} AS rank, count, day_count
        FROM charts""")
    db.execute("""CREATE OR REPLACE TABLE chart_weeks AS
        SELECT *, lag(monday) OVER (PARTITION BY service, place ORDER BY monday) IS DISTINCT FROM monday - 7
            AS is_first_chart
        FROM (
            SELECT service, place, monday, min(week) AS week, max(day_count) AS day_count
            FROM chart_entries GROUP BY service, place, monday
        )""")


def register_entity_entries(context: QueryContext, artist: str, track: str | None = None) -> None:
    """Register `entity_entries`: a row per service, place, week and song of one artist, or of one song."""
    context.snapshot.run_once(create_chart_tables)
    sql = f"""SELECT service, place, monday, weeks.week, artist, track, min(rank) AS rank, sum(count) AS count,
            is_first_chart, is_current
        FROM chart_entries JOIN (
            SELECT *, monday = max(monday) OVER (PARTITION BY service) AS is_current
            FROM chart_weeks WHERE week <= {END_DATE_SQL}
        ) weeks USING (service, place, monday)
        WHERE artist = $artist {"" if track is None else "AND track = $track"} GROUP BY ALL"""
    context.register_cached("entity_entries", sql, artist=artist, track=track)


def register_weekly_changes(context: QueryContext) -> None:
    """Register `weekly_changes`: each song's count by place, in a service's latest complete week and the one before.

    Only places that have both charts, over equally many days, are compared. Ranks-only charts count entries.
    """
    context.snapshot.run_once(create_chart_tables)
    weeks_sql = f"""WITH recent AS (
            FROM chart_weeks WHERE week <= {END_DATE_SQL} QUALIFY monday >= max(monday) OVER (PARTITION BY service) - 14
        ), pairs AS (
            SELECT later.*, {_SUMMED_PLACES_SQL} AS is_summed
            FROM recent later JOIN recent earlier USING (service, place, day_count)
            WHERE earlier.monday = later.monday - 7 QUALIFY later.monday = max(later.monday) OVER (PARTITION BY service)
        )
        SELECT service, place, week, is_summed, monday - offset_days AS monday, offset_days = 0 AS is_later
        FROM pairs, (VALUES (0), (7)) offsets(offset_days)"""
    first_monday, last_monday = _fetch_monday_range(context, weeks_sql)
    sql = f"""SELECT service, place, compared.week, is_summed, artist, track, count(count) > 0 AS has_count,
            coalesce(sum(coalesce(count, 1)) FILTER (is_later), 0) AS count,
            coalesce(sum(coalesce(count, 1)) FILTER (NOT is_later), 0) AS previous_count
        FROM (FROM chart_entries WHERE monday BETWEEN $first_monday AND $last_monday AND artist IS NOT NULL)
        JOIN ({weeks_sql}) compared USING (service, place, monday) GROUP BY ALL"""
    context.register_cached("weekly_changes", sql, first_monday=first_monday, last_monday=last_monday)


def register_predictions(context: QueryContext, task: str) -> None:
    """Register `current_<task>`: the rows of `<task>_predictions` for each service's latest week up to `date`."""
    weeks_sql = f"""SELECT service, date_trunc('week', max(week))::DATE AS monday FROM backtest_weeks
        WHERE task = '{task}' AND week <= {END_DATE_SQL} GROUP BY service"""
    first_monday, last_monday = _fetch_monday_range(context, weeks_sql)
    sql = f"""SELECT predictions.* REPLACE (nullif(track, '') AS track)
        FROM {task}_predictions predictions JOIN ({weeks_sql}) USING (service)
        WHERE week BETWEEN $start_date AND $end_date AND week BETWEEN monday AND {END_DATE_SQL}"""
    end_date = last_monday and last_monday + timedelta(6)
    context.register_cached(f"current_{task}", sql, start_date=first_monday, end_date=end_date)


def _fetch_monday_range(context: QueryContext, weeks_sql: str) -> tuple[Any, ...]:
    """Return the first and last `monday` of `weeks_sql`. As constants, they let DuckDB skip other months' files."""
    context.register_cached("monday_range", f"SELECT min(monday), max(monday) FROM ({weeks_sql})")
    return context.fetch_all("FROM monday_range")[0]
