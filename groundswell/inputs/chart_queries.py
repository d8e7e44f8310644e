"""The conflict rule of charts, and the sum of daily charts into weeks.

A chart is identified by service, place and week; a daily one by its day. An edition is one file's rows of one chart.
"""

from groundswell.entities.sql import resolve_chart_entries

MAX_DAILY_GAP_DAYS = 3  # Charts whose source states no period are daily if their dates are this close.
RANK_WEIGHT_SQL = "round(1000 / sqrt(rank))"  # Stands in for the count of a daily chart that has ranks only.


def build_editions_sql(raw_sql: str) -> str:
    """Return common table expressions that define `entries`, the distinct rows of `raw_sql`, and their `editions`."""
    return f"""
    entries AS MATERIALIZED (
        SELECT DISTINCT batch, coalesce(file_index, 0) AS file_index, coalesce(lower(service), '') AS service, place,
            first_day, artist, track, rank, count, track_id,
            coalesce(day_count, if(lower(service) = 'shazam', 7, NULL)) AS day_count
        FROM {raw_sql}
    ), dated_editions AS (
        SELECT batch, file_index, service, place, first_day, max(day_count) AS stated_day_count,
            coalesce(min(rank), 1) AS min_rank, max(rank) AS max_rank,
            first_day - lag(first_day) OVER (PARTITION BY batch, file_index, service, place ORDER BY first_day) AS gap
        FROM entries GROUP BY batch, file_index, service, place, first_day
    ), spaced_editions AS (
        SELECT *, min(gap) OVER (PARTITION BY batch, file_index, service, place) AS min_gap,
            coalesce(stated_day_count = 1, min_gap <= {MAX_DAILY_GAP_DAYS}, true) AS may_be_daily
        FROM dated_editions
    ), neighbored_editions AS (
        SELECT *, may_be_daily AND (
            stated_day_count IS NOT NULL OR min(first_day) OVER nearby < max(first_day) OVER nearby) AS has_neighbor
        FROM spaced_editions
        WINDOW nearby AS (PARTITION BY service, place, may_be_daily ORDER BY first_day
            RANGE BETWEEN INTERVAL {MAX_DAILY_GAP_DAYS} DAYS PRECEDING AND INTERVAL {MAX_DAILY_GAP_DAYS} DAYS FOLLOWING)
    ), editions AS (
        SELECT batch, file_index, service, place, first_day, min_rank, max_rank,
            may_be_daily AND bool_or(has_neighbor) OVER (PARTITION BY batch, file_index, service, place) AS is_daily,
            coalesce(stated_day_count, 7) AS covered_days, date_trunc('week', first_day)::DATE AS week,
            if(is_daily, first_day, week) AS chart_date,
            row_number() OVER (ORDER BY batch, file_index, first_day, service, place) AS version
        FROM neighbored_editions
    )"""


# An edition that holds rank 1, or has no ranks, replaces the chart. One that starts lower continues it.
CHARTS_SQL = f"""
    WITH {build_editions_sql(resolve_chart_entries("raw_charts"))}, current_editions AS (
        SELECT *, count(*) OVER (PARTITION BY service, place, is_daily, chart_date) AS edition_count FROM (
            SELECT *, max({{'version': version, 'batch': batch, 'max_rank': max_rank}}) FILTER (min_rank = 1)
                OVER (PARTITION BY service, place, is_daily, chart_date) AS head
            FROM editions
        ) WHERE head IS NULL OR version >= head.version OR batch = head.batch AND min_rank > head.max_rank
    ), edition_entries AS (
        FROM entries JOIN current_editions USING (batch, file_index, service, place, first_day)
    ), current_entries AS MATERIALIZED (
        FROM edition_entries WHERE edition_count = 1
        UNION ALL FROM edition_entries WHERE edition_count > 1
        QUALIFY version = max(version) OVER (PARTITION BY service, place, is_daily, chart_date, rank) AND (
            artist IS NULL
            OR version = max(version) OVER (PARTITION BY service, place, is_daily, chart_date, artist, track, track_id))
    ), weeks AS (
        -- Where a week has both daily charts and a weekly one, that with more days wins, then the later one.
        SELECT service, place, week, is_daily, min(first_day) AS week_start, max(version) AS latest_version,
            if(is_daily, count(DISTINCT first_day), max(covered_days)) AS week_day_count
        FROM current_editions GROUP BY service, place, week, is_daily
        QUALIFY row_number() OVER (
            PARTITION BY service, place, week ORDER BY week_day_count DESC, latest_version DESC) = 1
    ), week_entries AS (
        FROM current_entries JOIN weeks USING (service, place, week, is_daily)
    ), daily_sums AS (
        SELECT service, place, week, artist, track, week_day_count, min(track_id) AS track_id,
            coalesce(sum(count), sum({RANK_WEIGHT_SQL})) AS count
        FROM week_entries WHERE is_daily
        GROUP BY service, place, week, artist, track, week_day_count, if(artist IS NULL, track_id, NULL)
    )
    SELECT * REPLACE (nullif(service, '') AS service) FROM (
        SELECT place, week, week_start AS first_day, artist, track, rank, count, track_id, service,
            week_day_count AS day_count
        FROM week_entries WHERE NOT is_daily
        UNION ALL SELECT place, week, week, artist, track,
            row_number() OVER (PARTITION BY service, place, week ORDER BY count DESC, artist, track, track_id),
            count, track_id, service, week_day_count
        FROM daily_sums
    ) ORDER BY week, place, service, rank, count DESC, artist, track, track_id"""
