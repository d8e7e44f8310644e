"""The artist page's panels from `popularity`: the score, each metric in its own units, forecasts, events and alerts."""

from dataclasses import replace

import pyarrow as pa

from groundswell.popularity import tables
from groundswell.popularity.cleaning import MIN_LARGE_COUNT, REFERENCE_DAYS
from groundswell.storage.columns import METRIC
from groundswell.storage.schema import Column
from pipeline.web.context import QueryContext
from pipeline.web.queries import fetch_rows
from pipeline.web.sections.entities import figures
from pipeline.web.sections.entities.parameters import ARTIST_NAME, DATE, END_DATE_SQL
from pipeline.web.sections.popularity import alerts, forecasts
from pipeline.web.sections.popularity.parameters import PERIOD
from pipeline.web.specs import Plot, Query, select_columns

PLOTTED_DAYS = 365
MAX_METRICS = 100
OUTCOME_DAYS = 62  # An alert's outcome takes four weeks, or two months in monthly data.
PARAMETERS = (ARTIST_NAME, DATE)
# An outcome is later knowledge, so an earlier `date` shows it only once it was certainly known.
DATED_ALERTS_SQL = f"""SELECT * REPLACE (if(date + {OUTCOME_DAYS} <= {END_DATE_SQL}, has_lasted, NULL) AS has_lasted)
    FROM ({alerts.ALERTS_SQL}) WHERE date <= {END_DATE_SQL}"""


def _register_metrics(context: QueryContext) -> None:
    """Register the artist's valid `observations` up to `date`, each with its metric's `kind`.

    As in the scores, a level or counter of 0 soon after a large value is a service's failure, and is left out.
    """
    context.register_cached(
        "raw_observations",
        f"""SELECT date, metric, value, period FROM metrics
        WHERE artist = $name AND date <= {END_DATE_SQL} AND value >= 0 AND isfinite(value)""",
    )
    settings = context.snapshot.settings.popularity
    rows = [
        {"metric": metric, "kind": settings.get_kind(metric, has_period=has_period)}
        for metric, has_period in context.fetch_all(
            "SELECT metric, count(period) > 0 FROM raw_observations GROUP BY metric"
        )
    ]
    context.db.register("metric_kinds", pa.Table.from_pylist(rows, pa.schema({"metric": "string", "kind": "string"})))
    context.db.execute(f"""CREATE OR REPLACE TEMP VIEW observations AS
        FROM raw_observations JOIN metric_kinds USING (metric) WHERE kind <> 'ignored'
        QUALIFY value > 0 OR kind = 'daily' OR {not settings.drop_glitches} OR max(value) OVER (
            PARTITION BY metric ORDER BY date RANGE INTERVAL {REFERENCE_DAYS} DAY PRECEDING) < {MIN_LARGE_COUNT}""")


SUMMARY = Query(
    "standing",
    "Standing",
    "The artist's score and rank on the latest scored day.",
    f"""SELECT * FROM (
        SELECT *, popularity_index - first(popularity_index) OVER (
            ORDER BY date RANGE BETWEEN to_days($days) PRECEDING AND to_days($days) PRECEDING) AS change
        FROM artist_popularity WHERE artist = $name AND date <= {END_DATE_SQL}
    ) ORDER BY date DESC LIMIT 1""",
    select_columns("popularity_index change rank coverage date", tables.ARTIST_POPULARITY, tables.CHANGE.as_nullable()),
    "date",
    (*PARAMETERS, PERIOD),
    labels={"popularity_index": "Popularity, of 100", "coverage": "Metrics known", "date": "Scored on"},
    required_table="artist_popularity",
    missing_hint="Score and metrics: `groundswell import metrics FILE` or `groundswell track`, then `groundswell run`.",
    is_summary=True,
)
METRICS = Query(
    "metrics",
    "Each metric",
    "Plays and views are totals of the period up to the last observation. The rest are levels.",
    """WITH aged AS (
        SELECT *, max(date) OVER (PARTITION BY metric) - date AS age_days FROM observations
    ), periods AS (
        SELECT metric, kind, max(date) AS last_date,
            if(kind = 'daily', sum(value) FILTER (age_days < $days), arg_max(value, date)) AS amount,
            CASE WHEN kind <> 'daily' THEN max(value) FILTER (age_days = $days)
                WHEN count_if(age_days < $days) = count_if(age_days // $days = 1)
                THEN sum(value) FILTER (age_days // $days = 1) END AS amount_before
        FROM aged GROUP BY metric, kind
    )
    SELECT *, amount / nullif(amount_before, 0) - 1 AS growth FROM periods""",
    (
        METRIC,
        Column("amount", "DOUBLE", "The period's total, or the latest level."),
        Column("growth", "DOUBLE", "The change from the period before.", nullable=True),
        Column("amount_before", "DOUBLE", "The same a period earlier, if it is as completely observed.", nullable=True),
        Column("last_date", "DATE", "The last observation."),
        Column("kind", "VARCHAR", "`daily` (a count per period), `counter` (a lifetime total) or `level`."),
    ),
    "abs(growth) DESC NULLS LAST, metric",
    (*PARAMETERS, PERIOD),
    _register_metrics,
    labels={"amount": "Latest", "growth": "Change", "last_date": "Last observed"},
    hidden_columns=("kind",),
    required_table="metrics",
)
FORECAST = replace(
    forecasts.FORECAST,
    description="Totals for plays and views, and the final level for the rest, with the likely range.",
    sql=f"""FROM metric_forecasts LEFT JOIN forecast_backtests USING (metric, frequency, horizon_days)
        WHERE artist = $name AND date <= {END_DATE_SQL}""",
    columns=(*forecasts.FORECAST.columns, *select_columns("frequency", tables.METRIC_FORECASTS)),
    parameters=PARAMETERS,
    hidden_columns=("frequency",),
    note_columns=("date",),
    required_table="metric_forecasts",
    empty_message="",
    missing_hint="Forecasts: they need two observations of a metric, and exist for the latest day only.",
    page_size=8,
    report_row_limit=4,
)
EFFECTS = replace(
    forecasts.ARTIST_EFFECTS,
    name="effects",
    sql=f"FROM event_effects WHERE artist = $name AND date + horizon_days - 1 <= {END_DATE_SQL}",
    parameters=PARAMETERS,
    required_table="event_effects",
    missing_hint="What a release did: `groundswell import events FILE`, with metrics from before and after it.",
    page_size=6,
    report_row_limit=2,
)
ALERTS = replace(
    alerts.ALERTS,
    title="Alerts",
    description="Lasting rises, newest first. For plays and views, the values are per day.",
    sql=f"FROM ({DATED_ALERTS_SQL}) WHERE artist = $name",
    parameters=PARAMETERS,
    hidden_columns=(*alerts.ALERTS.hidden_columns, "artist"),
    required_table="breakout_alerts",
    empty_message="",
    page_size=5,
    report_row_limit=2,
)


def _build_metric_charts(context: QueryContext) -> list[figures.Spec]:
    metrics = sorted(fetch_rows(context, METRICS, MAX_METRICS), key=lambda row: row["metric"])
    forecasts = {row["metric"]: row for row in fetch_rows(context, FORECAST, 2 * MAX_METRICS)}  # The longest horizon.
    events_sql = f"SELECT date, name FROM events WHERE artist = $name AND date <= {END_DATE_SQL} ORDER BY ALL"
    events = [{"date": day, "name": name} for day, name in context.fetch_all(events_sql)]
    series_sql = f"""SELECT date, value FROM observations WHERE metric = $metric
        QUALIFY date > max(date) OVER () - {PLOTTED_DAYS} ORDER BY date"""
    return [
        figures.build_metric_chart(
            metric, context.fetch_all(series_sql, metric=metric["metric"]), events, forecasts.get(metric["metric"])
        )
        for metric in metrics
    ]


METRIC_PLOTS = Plot(
    _build_metric_charts, parameters=METRICS.parameters, zoom="x", is_half_width=True, required_table="metrics"
)
