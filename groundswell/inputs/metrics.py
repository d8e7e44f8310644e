"""The conflict rules that leave one observation per day, artist and metric. They use integer keys, for speed."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from groundswell.date_range import DateRange, get_month_range
from groundswell.errors import UserError
from groundswell.inputs.metric_queries import OBSERVATIONS_SQL

_SERIES_BITS, _ROW_BITS = 26, 32  # With the day of the month, they fill 63 bits.
# A month's total and its days must not both count: the days win if they are complete, and otherwise the total does.
_DELETE_SUPERSEDED_SQL = """
    DELETE FROM keyed_observations o USING (
        SELECT month_end, series_index, count(DISTINCT d.date) = day(month_end) AS is_total_superseded FROM (
            SELECT DISTINCT date AS month_end, series_index FROM keyed_observations
            WHERE period = 'month' AND value IS NOT NULL
        ) LEFT JOIN (
            SELECT date, last_day(date) AS month_end, series_index FROM keyed_observations
            WHERE period IS DISTINCT FROM 'month' AND value IS NOT NULL
        ) d USING (month_end, series_index) GROUP BY month_end, series_index
    ) m WHERE o.series_index = m.series_index AND last_day(o.date) = m.month_end
        AND (o.period IS NOT DISTINCT FROM 'month') = m.is_total_superseded"""
_CONFLICT_RULE_SQL = """
    SELECT key, winner AS value, CASE WHEN winner < high THEN high WHEN low < high THEN low END AS other_value, period
    FROM (
        SELECT key, min(value) AS low, max(value) AS high, arg_max(value, (batch, value)) AS winner,
            max(period) AS period
        FROM repeated_observations GROUP BY key)"""


def iter_metric_months(db: DuckDBPyConnection, date_range: DateRange) -> Iterator[pa.Table]:
    """Yield the rows of `metrics` in `date_range`, a month at a time, in order of date, artist and metric."""
    observations = f"FROM ({OBSERVATIONS_SQL}) WHERE {date_range.to_sql('date')}"
    db.execute(f"""
        CREATE TEMP TABLE series AS SELECT *, row_number() OVER (ORDER BY artist, metric) - 1 AS series_index
        FROM (SELECT DISTINCT artist, metric FROM ({observations}));

        CREATE TEMP TABLE keyed_observations AS SELECT date, series_index::INTEGER AS series_index, batch, value, period
        FROM ({observations}) JOIN series USING (artist, metric)""")
    if db.execute("FROM keyed_observations WHERE period = 'month' LIMIT 1").fetchall():
        db.execute(_DELETE_SUPERSEDED_SQL)
    series = db.sql("FROM series ORDER BY series_index").to_arrow_table()
    if len(series) > 1 << _SERIES_BITS:
        raise UserError(f"The metrics are past the limit of {1 << _SERIES_BITS:,} pairs of artist and metric.")
    names = {name: series[name].combine_chunks() for name in ("artist", "metric")}
    months_sql = "SELECT DISTINCT strftime(date, '%Y-%m') FROM (SELECT DISTINCT date FROM keyed_observations)"
    for month in (get_month_range(text) for (text,) in sorted(db.execute(months_sql).fetchall())):
        rows = db.sql(f"""
            SELECT (date - DATE '{month.start_date}' << {_SERIES_BITS}) + series_index AS key, batch, value, period
            FROM keyed_observations WHERE {month.to_sql("date")}""").to_arrow_table()
        rows = _resolve_conflicts(db, _sort_by_key(rows))
        days, series_indices = np.divmod(rows["key"].to_numpy().astype(np.int32), 1 << _SERIES_BITS)
        columns = {name: pa.DictionaryArray.from_arrays(series_indices, values) for name, values in names.items()}
        columns |= {name: rows[name] for name in ("value", "other_value", "period")}
        yield pa.table({"date": np.datetime64(month.start_date) + days, **columns}).combine_chunks()


def _sort_by_key(rows: pa.Table) -> pa.Table:
    packed = rows["key"].to_numpy() << _ROW_BITS | np.arange(len(rows))
    return rows.take(np.sort(packed) & (1 << _ROW_BITS) - 1)


def _resolve_conflicts(db: DuckDBPyConnection, rows: pa.Table) -> pa.Table:
    """One row per key of the sorted `rows`, with `other_value` in place of `batch`."""
    equals_next = np.diff(rows["key"].to_numpy(), append=-1) == 0
    is_repeated = equals_next | np.roll(equals_next, 1)
    resolved = rows.drop_columns("batch").add_column(2, "other_value", pa.nulls(len(rows), pa.float64()))
    if not is_repeated.any():
        return resolved
    db.register("repeated_observations", rows.filter(is_repeated))
    winners = db.sql(_CONFLICT_RULE_SQL).to_arrow_table()
    return _sort_by_key(pa.concat_tables([resolved.filter(~is_repeated), winners]))
