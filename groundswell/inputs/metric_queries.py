"""The conflict rule of distributors' reports, and the metric observations that they and other imports give."""

from groundswell.entities.sql import resolve_artists, resolve_songs

# A later report replaces the rows that it repeats. Reports with different breakdowns cannot be matched row by row, so
# only those with the latest report's breakdown count.
_CURRENT_STREAMS_SQL = f"""
    FROM (
        SELECT *, (batch, file_index) AS version,
            (bool_or(track IS NOT NULL) OVER report, bool_or(isrc IS NOT NULL) OVER report,
                bool_or(territory IS NOT NULL) OVER report, bool_or(statement IS NOT NULL) OVER report) AS breakdown
        FROM {resolve_songs("raw_streams")} WINDOW report AS (PARTITION BY date, batch, file_index)
    )
    QUALIFY breakdown = arg_max(breakdown, version) OVER (PARTITION BY date, period, artist, store)
        AND version = max(version) OVER (
            PARTITION BY date, period, artist, store, coalesce(isrc, lower(track)), lower(territory), statement)"""

SONG_STREAMS_SQL = f"""
    SELECT date, period, artist, track, isrc, store, territory, sum(streams) AS streams
    FROM ({_CURRENT_STREAMS_SQL}) GROUP BY ALL ORDER BY ALL"""

OBSERVATIONS_SQL = f"""
    SELECT batch, date, artist, metric, value, period FROM {resolve_artists("raw_metrics")}
    UNION ALL SELECT max(batch), date, artist, concat_ws('_', store, 'streams'), greatest(sum(streams), 0), period
    FROM ({_CURRENT_STREAMS_SQL}) GROUP BY date, artist, store, period"""
