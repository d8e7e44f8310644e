"""The `/place` page: one city's or country's chart, what is coming to it, and how it relates to other places."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from groundswell.places.tables import LEADERSHIP_EDGES
from groundswell.storage.schema import Column
from groundswell.trends import tables
from pipeline.web.context import QueryContext
from pipeline.web.queries import UnknownValueError, fetch_choices, fetch_rows
from pipeline.web.sections import places
from pipeline.web.sections.entities import shared
from pipeline.web.sections.entities.chart_rows import create_chart_tables
from pipeline.web.sections.entities.parameters import (
    ARTIST_FILTER_SQL,
    DATE,
    END_DATE_SQL,
    GENRE,
    IS_LATEST_SQL,
    PLACE_NAME,
    ROSTER,
)
from pipeline.web.sections.entities.shared import format_date, format_link, format_song
from pipeline.web.specs import FIRST, Findings, Page, Parameter, Query, Section, select_columns

MAX_FIRST_PLACES = 3  # A song that enters more charts than this in its first week has no one origin.


def _resolve_service(context: QueryContext, requested: Mapping[str, Any], accepts_typos: bool) -> str | None:
    """A page falls back to the default, because its form keeps the service when the place changes."""
    context.snapshot.run_once(create_chart_tables)
    services, service = fetch_choices(context, SERVICE), (requested.get("service") or "").lower()
    if service and service not in services and not accepts_typos:
        raise UnknownValueError(f"This place has no chart of the service “{service}”.")
    return service if service in services else next(iter(services), None)


SERVICE = Parameter(
    "service", "Service", "Whose chart. Default: the one with the most weeks.", default=FIRST,
    choices_sql="SELECT service FROM chart_weeks WHERE place = $name GROUP BY service ORDER BY count(*) DESC, service",
    resolve=_resolve_service,
)  # fmt: skip
_PARAMETERS = (PLACE_NAME, DATE, SERVICE, ROSTER, GENRE)
_PLACE_FILTER = "place = $name AND service = $service"


def _register_chart(context: QueryContext) -> None:
    """Register `place_chart`: the latest chart up to `date`, with each song's rank in the week before."""
    sql = f"""SELECT max(monday), arg_max(is_first_chart, monday) FROM chart_weeks
        WHERE {_PLACE_FILTER} AND week <= {END_DATE_SQL}"""
    monday, is_first_chart = context.fetch_all(sql)[0]
    sql = f"""WITH entries AS (
            FROM chart_entries WHERE {_PLACE_FILTER} AND monday BETWEEN $monday::DATE - 7 AND $monday
        )
        SELECT latest.*, previous_rank, previous_rank - rank AS rank_change,
            if($is_first_chart, NULL, previous_rank IS NULL) AS is_new
        FROM entries latest LEFT JOIN (
            SELECT artist, track, min(rank) AS previous_rank FROM entries WHERE monday < $monday GROUP BY artist, track
        ) earlier ON earlier.artist IS NOT DISTINCT FROM latest.artist
            AND earlier.track IS NOT DISTINCT FROM latest.track
        WHERE monday = $monday"""
    context.register_cached("place_chart", sql, monday=monday, is_first_chart=is_first_chart)


CHART = Query(
    "chart",
    "The chart",
    "Moves are since the week before.",
    f"FROM place_chart WHERE {ARTIST_FILTER_SQL}",
    (
        Column("rank", "INTEGER", "The rank on the chart."),
        tables.TRACK.as_nullable(),
        tables.ARTIST.as_nullable(),
        Column("rank_change", "DOUBLE", "Ranks gained.", nullable=True),
        shared.COUNT,
        Column("is_new", "BOOLEAN", "Whether the chart of the week before lacked it.", nullable=True),
        tables.WEEK,
    ),
    "rank, artist, track",
    _PARAMETERS,
    _register_chart,
    labels={"rank_change": "Move", "count": "Streams"},
    note_columns=("week",),
    missing_hint="The chart: `groundswell import charts FILE`, with a week of this place up to that date.",
    page_size=10,
)
CLIMBERS = replace(
    CHART,
    name="climbers",
    title="Climbers",
    description="By ranks gained in a week.",
    sql=f"{CHART.sql} AND rank_change > 0",
    order_by="rank_change DESC, rank, artist, track",
    hidden_columns=("count", "is_new"),
    missing_hint="",
    page_size=5,
    is_half_width=True,
)
NEW_ENTRIES = replace(
    CLIMBERS,
    name="new-entries",
    title="New and returning",
    description="Not on the chart of the week before.",
    sql=f"{CHART.sql} AND is_new",
    order_by=CHART.order_by,
    hidden_columns=("count", "is_new", "rank_change"),
)
_PREDICTION_FILTER = f"{_PLACE_FILTER} AND rank IS NOT NULL AND {ARTIST_FILTER_SQL}"
COMING = shared.make_prediction_query(
    "entry", "Coming next", _PREDICTION_FILTER, "track artist", _PARAMETERS, page_size=10,
    missing_hint="What is coming: five consecutive weeks of charts of two places, then `groundswell run trends`.",
)  # fmt: skip
TOP_TENS = shared.make_prediction_query(
    "top_ten", "Heading for the top ten", _PREDICTION_FILTER, "track artist", _PARAMETERS,
    missing_hint="Top tens: thirteen weeks of charts that are longer than ten, then `groundswell run trends`.",
)  # fmt: skip
TRACK_RECORD = shared.make_track_record_query(_PLACE_FILTER, _PARAMETERS)
STARTED_HERE = Query(
    "started-here",
    "Started here",
    f"Songs that first charted here, and in at most {MAX_FIRST_PLACES - 1} other places that week, and later spread.",
    f"""WITH history AS (FROM song_chart_history WHERE service = $service AND first_week <= {END_DATE_SQL})
    SELECT artist, nullif(track, '') AS track, origin.first_week,
        count_if(history.first_week >= origin.first_week + 7) AS later_place_count
    FROM (
        FROM history WHERE place = $name AND weeks_behind = 0 AND NOT was_already_there AND {ARTIST_FILTER_SQL}
    ) origin JOIN history USING (artist, track) GROUP BY artist, track, origin.first_week
    HAVING later_place_count > 0 AND count(*) - later_place_count <= {MAX_FIRST_PLACES}""",
    (
        *select_columns("track artist first_week", tables.TRACK.as_nullable(), tables.SONG_CHART_HISTORY),
        Column("later_place_count", "INTEGER", "The places that it entered in later weeks."),
    ),
    "later_place_count DESC, first_week DESC, artist, track",
    _PARAMETERS,
    labels={"first_week": "Entered", "later_place_count": "Spread to"},
    missing_hint="What started here: a song that enters this chart first, and another place's later.",
    page_size=6,
)
NEIGHBOURS = replace(
    places.NEIGHBOURS,
    title="Places that it follows and leads",
    description="The places whose charts move most like this one's, and which of the two gets shared songs first.",
    sql=f"""SELECT *, CASE WHEN low > 0 THEN 'Follows it' WHEN high < 0 THEN 'Leads it' ELSE 'Neither clearly' END
        AS relation FROM place_pairs WHERE place = $name AND {IS_LATEST_SQL}""",
    columns=(
        places.NEIGHBOURS.columns[0],
        Column("relation", "VARCHAR", "Whether this place is clearly earlier or later than the other."),
        *places.NEIGHBOURS.columns[1:],
    ),
    parameters=(PLACE_NAME, DATE),
    labels={**places.NEIGHBOURS.labels, "relation": "This place"},
    missing_hint="Places that it follows and leads: `groundswell run places`. They exist for the latest week only.",
    page_size=8,
)
EDGES = replace(
    places.EDGES,
    title="Moves repeated at a steady lag",
    sql=f"FROM {LEADERSHIP_EDGES.name} WHERE region = 'all' AND genre = 'all' AND $name IN (leader, follower) "
    f"AND {IS_LATEST_SQL}",
    parameters=(PLACE_NAME, DATE),
    is_half_width=False,
)


def _iter_findings(context: QueryContext) -> Iterator[Markup]:
    for row in fetch_rows(context, CHART, 1):
        text = Markup("{} is No. {} in the week of {}.")
        yield text.format(format_song(context, row), row["rank"], format_date(row["week"]))
    for row in fetch_rows(context, CLIMBERS, 1):
        text = Markup("The largest climb is {}, up {:.0f} to No. {}.")
        yield text.format(format_song(context, row), row["rank_change"], row["rank"])
    yield from shared.iter_prediction_sentence(context, COMING, "Coming next", place=context["name"])
    yield from shared.iter_prediction_sentence(context, TOP_TENS, "Top ten", place=context["name"])
    yield from shared.iter_track_record_sentence(context, TRACK_RECORD)
    for row in fetch_rows(context, NEIGHBOURS, 1):
        yield Markup("Its chart moves most like that of {}.").format(format_link(context, "other_place", row))


_PANELS = (
    Findings(_iter_findings, _PARAMETERS, "No chart entry of this place matches the date and filters."),
    *(CHART, CLIMBERS, NEW_ENTRIES, COMING, TOP_TENS, TRACK_RECORD, STARTED_HERE, NEIGHBOURS, EDGES),
)
SECTION = Section("place", (Page("", "Place", _PANELS, "{name}"),))
