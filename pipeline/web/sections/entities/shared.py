"""The tables and sentences that the briefing and the entities' pages have in common."""

from collections.abc import Iterator
from datetime import date
from typing import Any

from markupsafe import Markup

from groundswell.storage.schema import Column
from groundswell.trends import tables
from pipeline.web import formatting
from pipeline.web.context import QueryContext
from pipeline.web.links import ENTITY_LINKS, build_link_url
from pipeline.web.queries import Row, fetch_rows
from pipeline.web.sections.entities.chart_rows import register_predictions, register_weekly_changes
from pipeline.web.sections.entities.parameters import END_DATE_SQL
from pipeline.web.specs import Parameter, Query, select_columns

CHARTS_HINT = "Charts and markets: `groundswell import charts FILE`, with an entry up to that date."
COUNT = Column("count", "DOUBLE", "The streams or views that the chart states for the week.", nullable=True)
CURRENT_RANK = Column("rank", "INTEGER", "The rank in the latest week, if it is on the chart.", nullable=True)
CHART_LABELS = {
    "count": "Streams",
    "first_week": "Entered",
    "first_top_ten_week": "Top ten since",
    "peak_rank": "Peak",
    "rank": "Now",
    "was_already_there": "Already there",
}
_HORIZONS = {"entry": "enter the chart of", "top_ten": "reach the top ten of"}
_PREDICTION_METHOD = (
    "Probabilities come from the charts up to that week, and are calibrated on earlier outcomes. “By” names the model, "
    "or the simple rule while the model has not beaten it. A backtest was computed later, from the same charts."
)


def make_prediction_query(
    task: str, title: str, condition: str, column_names: str, parameters: tuple[Parameter, ...], **options: Any
) -> Query:
    """Return a table of the current predictions of `task` that meet the SQL `condition`."""
    description = {
        "entry": "The probability of a first entry into the chart within four weeks.",
        "top_ten": "The probability of a first top ten within twelve weeks.",
    }
    return Query(
        {"entry": "next-markets", "top_ten": "top-tens"}[task],
        title,
        description[task],
        f"FROM current_{task} WHERE {condition}",
        select_columns(
            f"{column_names} probability reasons method week service is_backtest",
            tables.TRACK.as_nullable(),
            tables.ENTRY_PREDICTIONS,
        ),
        "probability DESC, service, place, artist, track",
        parameters,
        lambda context: register_predictions(context, task),
        labels={"probability": "Probability", "reasons": "Why", "method": "By"},
        statistic_columns=("method",),
        note_columns=("week", "service", "is_backtest"),
        method=_PREDICTION_METHOD,
        bar_column="probability",
        page_size=options.pop("page_size", 6),
        report_row_limit=3,
        **options,
    )


def make_track_record_query(condition: str, parameters: tuple[Parameter, ...], **options: Any) -> Query:
    """Return a table of the picks whose horizon had passed by `date`, in the places that meet `condition`."""
    return Query(
        "track-record",
        "Can these predictions be trusted?",
        "Each week's ten likeliest songs of a place, judged once the outcome was known.",
        f"""SELECT if(task = 'entry', 'Next market', 'Top ten') AS prediction, service, is_backtest,
            sum(pick_count) AS pick_count, sum(hit_count) / sum(pick_count) AS "precision",
            sum(expected_count) / sum(pick_count) AS expected_precision,
            sum(rule_hit_count) / sum(pick_count) AS rule_precision
        FROM trend_track_record WHERE week + if(task = 'entry', 28, 84) <= {END_DATE_SQL} AND {condition}
        GROUP BY task, service, is_backtest""",
        (
            Column("prediction", "VARCHAR", "What was predicted."),
            Column("pick_count", "INTEGER", "The picks that have been judged."),
            Column("precision", "DOUBLE", "The share of the picks that came true."),
            Column("expected_precision", "DOUBLE", "The picks' mean probability."),
            Column("rule_precision", "DOUBLE", "The share of the simple rule's picks that came true.", nullable=True),
            tables.SERVICE,
            tables.IS_BACKTEST,
        ),
        "prediction, is_backtest DESC, pick_count DESC, service",
        parameters,
        labels={
            "pick_count": "Picks",
            "precision": "Came true",
            "expected_precision": "Predicted",
            "rule_precision": "A simple rule's",
        },
        note_columns=("service", "is_backtest"),
        method="The simple rule picks the songs on the most charts, or for the top ten by their projected rank. "
        "Trends has the record by week and place.",
        **options,
    )


def make_entity_record_query(condition: str, parameters: tuple[Parameter, ...]) -> Query:
    """Return the track record of all places, which is empty unless a current prediction meets `condition`."""

    def register_both_tasks(context: QueryContext) -> None:
        for task in _HORIZONS:
            register_predictions(context, task)

    has_prediction_sql = " OR ".join(f"EXISTS (FROM current_{task} WHERE {condition})" for task in _HORIZONS)
    return make_track_record_query(
        f"({has_prediction_sql})", parameters, prepare=register_both_tasks, required_table="backtest_weeks"
    )


def make_chart_change_query(title: str, condition: str, parameters: tuple[Parameter, ...], **options: Any) -> Query:
    """Return a table of artists' weekly change, summed over the rows of `weekly_changes` that meet `condition`."""
    return Query(
        "chart-moves",
        title,
        "Summed over the charts that have both weeks. A song that leaves a chart counts as 0 there.",
        f"""WITH by_place AS (
            SELECT service, artist, place, max(week) AS week, bool_or(has_count) AS has_count, sum(count) AS count,
                sum(previous_count) AS previous_count, sum(count - previous_count) AS place_change
            FROM weekly_changes WHERE {condition} GROUP BY service, artist, place
        ), directed AS (
            SELECT *, sign(sum(place_change) OVER (PARTITION BY service, artist)) AS direction FROM by_place
        )
        SELECT service, artist, max(week) AS week, sum(count) AS count, sum(place_change) AS count_change,
            sum(count) / nullif(sum(previous_count), 0) - 1 AS growth,
            CASE WHEN NOT bool_or(has_count) THEN 'chart entries' WHEN service = 'youtube' THEN 'chart views'
                ELSE 'chart streams' END AS unit,
            arg_max(place, (place_change * direction, place)) AS place,
            max(place_change * direction) / nullif(abs(sum(place_change)), 0) AS share
        FROM directed GROUP BY service, artist""",
        (
            *select_columns("artist", tables.ENTRY_PREDICTIONS),
            Column("growth", "DOUBLE", "The change since the week before, as a share of that week.", nullable=True),
            Column("count_change", "DOUBLE", "The same as an amount."),
            Column("count", "DOUBLE", "The amount in the latest week."),
            tables.PLACE.with_name("place", "The place with the largest part in the change."),
            Column("share", "DOUBLE", "That place's change over the total change.", nullable=True),
            Column("unit", "VARCHAR", "Streams or views, or entries where charts state only ranks."),
            tables.WEEK,
            tables.SERVICE,
        ),
        "count_change DESC, service, artist",
        parameters,
        register_weekly_changes,
        labels={"growth": "In a week", "count_change": "Change", "count": "This week", "place": "Led by"},
        hidden_columns=("share",),
        note_columns=("unit", "week", "service"),
        page_size=6,
        **options,
    )


def format_link(context: QueryContext, column: str, row: Row) -> Markup:
    """Return the row's artist, song or place in `column` as a link to its page."""
    text = formatting.format_value(column, row[column])
    url = build_link_url(ENTITY_LINKS[column], context.values | row, context.carried_values)
    return Markup('<a href="{}" dir="auto">{}</a>').format(url, text) if url else Markup("{}").format(text)


def format_song(context: QueryContext, row: Row) -> Markup:
    """Return "“Title” by Artist" with links, or the artist alone for an entry of an artist chart."""
    artist = format_link(context, "artist", row)
    return Markup("“{}” by {}").format(format_link(context, "track", row), artist) if row["track"] else artist


def format_date(day: date) -> str:
    return formatting.format_value("date", day)


def format_growth(growth: float) -> str:
    if round(growth, 2) == 0:
        return "unchanged"
    return f"{'up' if growth > 0 else 'down'} {abs(growth):,.0%}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_chart_change(context: QueryContext, row: Row, *, starts_sentence: bool = True) -> Markup:
    """Return a row of `make_chart_change_query` as in "chart streams up 38% in a week, mostly in Brazil"."""
    change = "up from none" if row["growth"] is None else format_growth(row["growth"])
    measure = row["unit"] if row["service"] == "unspecified" else f"{row['service'].capitalize()} {row['unit']}"
    text = Markup("{} {} in the week of {} ({:,.0f} in all)").format(
        measure.capitalize() if starts_sentence else measure, change, format_date(row["week"]), row["count"]
    )
    if row["share"] is None or change == "unchanged":
        return text
    phrase = "mostly in" if row["share"] > 0.5 else "led by"
    return Markup("{}, {} {}").format(text, phrase, format_link(context, "place", row))


def iter_prediction_sentence(context: QueryContext, query: Query, label: str, **values: Any) -> Iterator[Markup]:
    """Yield the likeliest row of a `make_prediction_query` table, if any. `values` supply columns that it lacks."""
    for row in fetch_rows(context, query, 1):
        row = values | row
        subject = format_song(context, row) if "track" in query.column_names else "it"
        verb = _HORIZONS["entry" if query.name == "next-markets" else "top_ten"]
        yield Markup("{}: {} is {:.1%} likely to {} {}.").format(
            label, subject, row["probability"], verb, format_link(context, "place", row)
        )


def iter_track_record_sentence(context: QueryContext, query: Query) -> Iterator[Markup]:
    for row in fetch_rows(context, query, 1):
        rule = "" if row["rule_precision"] is None else f", against {row['rule_precision']:.1%} of a simple rule's"
        yield Markup('<a href="#track-record">{}</a>, {:.1%} of {:,} {} picks came true{}.').format(
            "In backtests" if row["is_backtest"] else "Live",
            row["precision"],
            row["pick_count"],
            row["prediction"].lower().replace(" ", "-"),
            rule,
        )
