"""The front page's briefing: who moved and why, new alerts, and what is coming, for a date and a set of artists."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from groundswell.hits.tables import HIT_PREDICTIONS
from groundswell.storage.schema import Column
from pipeline.web.context import QueryContext
from pipeline.web.formatting import format_value
from pipeline.web.queries import fetch_rows
from pipeline.web.sections import trends
from pipeline.web.sections.entities import shared
from pipeline.web.sections.entities.artist_metrics import DATED_ALERTS_SQL
from pipeline.web.sections.entities.parameters import (
    ARTIST_FILTER_SQL,
    DATE,
    END_DATE_SQL,
    GENRE,
    IS_LATEST_SQL,
    PLACES_SQL,
    ROSTER,
)
from pipeline.web.sections.entities.shared import format_date, format_growth, format_link
from pipeline.web.sections.popularity import alerts, scores
from pipeline.web.sections.popularity.parameters import register_tables_for_date
from pipeline.web.specs import Parameter, Query, select_columns

RECENT_DAYS = 28  # An alert is new, and an artist belongs to a place's chart, for this long.

PLACE = Parameter(
    "place", "Place", "Only this place's charts, and the artists who are on them.", default=None, choices_sql=PLACES_SQL
)
PARAMETERS = (DATE, ROSTER, GENRE, PLACE)
_SCORED_DAY_SQL = f"SELECT max(date) FROM artist_popularity WHERE date <= {END_DATE_SQL}"
_PLACE_FILTER = "place = coalesce($place, place)"
_ARTIST_FILTER = f"""{ARTIST_FILTER_SQL} AND ($place IS NULL OR artist IN (
    SELECT artist FROM charts WHERE place = $place AND first_day <= {END_DATE_SQL}
    QUALIFY first_day > max(first_day) OVER () - {RECENT_DAYS}))"""


def _register_score_changes(context: QueryContext) -> None:
    day = context.fetch_all(_SCORED_DAY_SQL)[0][0]
    register_tables_for_date(replace(context, values={"date": day}))


def _make_prediction_query(task: str, title: str) -> Query:
    condition = f"""rank IS NOT NULL AND {_PLACE_FILTER} AND {ARTIST_FILTER_SQL}
        QUALIFY row_number() OVER (PARTITION BY artist ORDER BY probability DESC, service, place, track) = 1
            AND week > max(week) OVER () - {RECENT_DAYS}"""
    query = shared.make_prediction_query(task, title, condition, "track artist place", PARAMETERS, page_size=5)
    return replace(query, description=f"{query.description} Each artist's likeliest.")


MOVERS = replace(
    scores.MOVERS,
    title="Who moved, and why",
    description="The week's largest changes of popularity, in points of 100. Plays and views are 30-day totals.",
    sql=f"""SELECT moves.*, amount_before, amount_after, amount_after / nullif(amount_before, 0) - 1 AS growth
        FROM ({scores.SCORE_CHANGES_SQL}) moves LEFT JOIN (
            SELECT artist, metric AS cause, amount_before, amount_after FROM move_causes WHERE days = 7
        ) USING (artist, cause)
        WHERE days = 7 AND date <= {END_DATE_SQL} AND {_ARTIST_FILTER}""",
    columns=(
        *select_columns("artist change cause", *scores.MOVERS.columns),
        Column("growth", "DOUBLE", "That metric's change.", nullable=True),
        Column("amount_before", "DOUBLE", "Its amount a week earlier.", nullable=True),
        Column("amount_after", "DOUBLE", "Its amount on the day.", nullable=True),
        *select_columns("event note index_before index_after gap0_before gap0_after date days", *scores.MOVERS.columns),
    ),
    order_by="abs(change) DESC, artist",
    parameters=PARAMETERS,
    prepare=_register_score_changes,
    labels={
        "cause": "Mostly from",
        "change": "Points",
        "growth": "Change",
        "amount_before": "From",
        "amount_after": "To",
    },
    hidden_columns=("days", "gap0_before", "gap0_after", "index_before", "index_after"),
    note_columns=("date",),
    bar_column="",
    empty_message="",
    missing_hint="Who moved: `groundswell import metrics FILE` or `groundswell track`, then `groundswell run`.",
    page_size=6,
)
CHART_MOVERS = shared.make_chart_change_query(
    "Largest gains on the charts",
    f"if($place IS NULL, is_summed, place = $place) AND {ARTIST_FILTER_SQL}",
    PARAMETERS,
    missing_hint=shared.CHARTS_HINT,
)
CHART_MOVERS = replace(CHART_MOVERS, sql=f"{CHART_MOVERS.sql} HAVING count_change > 0")
ALERTS = replace(
    alerts.ALERTS,
    title="New alerts",
    description=f"Lasting rises of the last {RECENT_DAYS} days. For plays and views, the values are per day.",
    sql=f"FROM ({DATED_ALERTS_SQL}) WHERE date > ({_SCORED_DAY_SQL}) - {RECENT_DAYS} AND {_ARTIST_FILTER}",
    parameters=PARAMETERS,
    empty_message="",
    page_size=6,
)
TOP_TENS = _make_prediction_query("top_ten", "Likely to reach a top ten")
NEXT_MARKETS = _make_prediction_query("entry", "Next markets")
TRACK_RECORD = shared.make_track_record_query(_PLACE_FILTER, (DATE, PLACE))
RISING = replace(
    trends.RISING,
    sql=f"""SELECT *, artist IN (SELECT artist FROM roster) AS is_on_roster FROM rising_artists
        WHERE {IS_LATEST_SQL} AND {_ARTIST_FILTER}""",
    columns=(*trends.RISING.columns, Column("is_on_roster", "BOOLEAN", "Whether the artist is on your roster.")),
    parameters=PARAMETERS,
    hidden_columns=(*trends.RISING.hidden_columns, "week"),
    empty_message="",
    missing_hint="Rising artists: for the latest week only, on signals whose earlier picks outgrew their peers.",
    page_size=5,
)
CANDIDATES = Query(
    "candidates",
    "New hit candidates",
    "Among your listeners, from the seven days up to the newest one.",
    f"""FROM (
        FROM hit_predictions WHERE as_of::DATE <= {END_DATE_SQL} QUALIFY as_of > max(as_of) OVER () - INTERVAL 7 DAY
    ) WHERE {_ARTIST_FILTER}""",
    select_columns(
        "track artist probability probability_low probability_high is_predicted_hit reasons as_of", HIT_PREDICTIONS
    ),
    "probability DESC, song_id",
    PARAMETERS,
    hidden_columns=("as_of", "reasons", "is_predicted_hit"),
    bar_column="probability",
    page_size=5,
)
TABLES = (MOVERS, CHART_MOVERS, ALERTS, TOP_TENS, NEXT_MARKETS, TRACK_RECORD, RISING, CANDIDATES)


def iter_findings(context: QueryContext) -> Iterator[Markup]:
    for row in fetch_rows(context, MOVERS, 1):
        if row["growth"] is None:
            cause = f"popularity changed by {row['change']:+.2f} points"
        else:
            cause = f"{format_value('metric', row['cause'])} {format_growth(row['growth'])}"
            settings = context.snapshot.settings.popularity
            if settings.get_kind(row["cause"]) != "level":
                cause += f" as a {settings.window_days}-day total"
        yield Markup("{} moved most in the week to {}: {}{}.").format(
            format_link(context, "artist", row),
            format_date(row["date"]),
            cause,
            f", after {row['event']}" if row["event"] else "",
        )
    for row in fetch_rows(context, CHART_MOVERS, 1):
        text = Markup("{} gained most on the charts: {}.")
        yield text.format(
            format_link(context, "artist", row), shared.format_chart_change(context, row, starts_sentence=False)
        )
    for row in fetch_rows(context, ALERTS, 1):
        text = Markup("The newest alert is for {}, on {}: {} {}.")
        metric, growth = format_value("metric", row["metric"]), format_growth(row["growth"])
        yield text.format(format_link(context, "artist", row), format_date(row["date"]), metric, growth)
    yield from shared.iter_prediction_sentence(context, TOP_TENS, "Top ten")
    yield from shared.iter_prediction_sentence(context, NEXT_MARKETS, "Next market")
    yield from shared.iter_track_record_sentence(context, TRACK_RECORD)
