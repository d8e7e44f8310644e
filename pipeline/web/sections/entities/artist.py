"""The `/artist` page: all that the home knows of one artist."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from groundswell.social.tables import LISTENER_SONGS
from groundswell.storage.schema import Column
from groundswell.trends import tables
from pipeline.web.context import QueryContext
from pipeline.web.formatting import format_value
from pipeline.web.links import build_url
from pipeline.web.queries import fetch_rows
from pipeline.web.sections import audio, trends
from pipeline.web.sections.entities import figures, shared
from pipeline.web.sections.entities.artist_metrics import (
    ALERTS,
    EFFECTS,
    FORECAST,
    METRIC_PLOTS,
    METRICS,
    PARAMETERS,
    SUMMARY,
)
from pipeline.web.sections.entities.chart_rows import HISTORY_SQL, register_entity_entries
from pipeline.web.sections.entities.parameters import END_DATE_SQL, IS_LATEST_SQL
from pipeline.web.sections.entities.shared import format_date, format_growth, format_link
from pipeline.web.specs import Findings, Page, Plot, Query, Section, make_link, select_columns

MAX_MAP_PLACES = 1000
MAPPED_PREDICTION_COUNT = 6
_LISTENS_SQL = f"""FROM listen_events JOIN (FROM songs WHERE artist = $name) USING (song_id)
    WHERE listened_at::DATE <= {END_DATE_SQL}"""
_LISTEN_COUNT = select_columns("listen_count", LISTENER_SONGS)


def _register_entries(context: QueryContext) -> None:
    register_entity_entries(context, context["name"])


CHART_CHANGE = shared.make_chart_change_query(
    "The week on the charts", "artist = $name AND is_summed", PARAMETERS, required_table="charts"
)
SONGS = Query(
    "songs",
    "Songs on the charts",
    "Those on a chart now come first. Ranks are the best of all places.",
    f"""SELECT artist, track, min(rank) AS rank,
        nullif(count(DISTINCT place) FILTER (rank > 0), 0) AS current_place_count,
        min(peak_rank) AS peak_rank, count(DISTINCT place) AS place_count, min(first_week) AS first_week
    FROM ({HISTORY_SQL}) WHERE track IS NOT NULL GROUP BY artist, track""",
    (
        *select_columns("track rank", shared.CURRENT_RANK, tables.SONG_CHART_HISTORY),
        Column("current_place_count", "INTEGER", "The places that list it in the latest week.", nullable=True),
        *select_columns("peak_rank", tables.SONG_CHART_HISTORY),
        Column("place_count", "INTEGER", "The places that have ever listed it."),
        *select_columns("first_week artist", tables.SONG_CHART_HISTORY),
    ),
    "rank NULLS LAST, first_week DESC, peak_rank, track",
    PARAMETERS,
    _register_entries,
    labels=shared.CHART_LABELS | {"current_place_count": "Places now", "place_count": "Places ever"},
    hidden_columns=("artist",),
    required_table="charts",
    missing_hint=shared.CHARTS_HINT,
    page_size=8,
    report_row_limit=5,
)
MARKETS = Query(
    "markets",
    "Where they broke",
    "In order of entry. “Already there” means that the place has no chart of the week before.",
    f"""SELECT service, place, min(first_week) AS first_week, min(rank) AS rank, min(peak_rank) AS peak_rank,
        sum(count) AS count, arg_min(was_already_there, first_week) AS was_already_there
    FROM ({HISTORY_SQL}) GROUP BY service, place""",
    select_columns(
        "place first_week rank peak_rank count was_already_there service",
        shared.CURRENT_RANK,
        shared.COUNT,
        tables.SONG_CHART_HISTORY,
    ),
    "first_week, peak_rank, place, service",
    PARAMETERS,
    _register_entries,
    labels=shared.CHART_LABELS,
    note_columns=("service",),
    required_table="charts",
    page_size=8,
    report_row_limit=5,
)
NEXT_MARKETS = shared.make_prediction_query(
    "entry", "Where they may go next", "artist = $name", "track place artist", PARAMETERS,
    hidden_columns=("artist",), required_table="backtest_weeks",
    missing_hint="Next markets: `groundswell run trends`, with a song of theirs on a chart that week.",
)  # fmt: skip
TOP_TENS = shared.make_prediction_query(
    "top_ten", "Heading for a top ten", "artist = $name", "track place artist", PARAMETERS,
    hidden_columns=("artist",), required_table="backtest_weeks",
)  # fmt: skip
TRACK_RECORD = shared.make_entity_record_query("artist = $name", PARAMETERS)
RISING = replace(
    trends.RISING, sql=f"FROM rising_artists WHERE artist = $name AND {IS_LATEST_SQL}", parameters=PARAMETERS,
    required_table="rising_artists",
)  # fmt: skip
SIMILAR = replace(
    trends.SIMILAR,
    sql=f"FROM similar_artists WHERE artist = $name AND {IS_LATEST_SQL}",
    parameters=PARAMETERS,
    required_table="similar_artists",
    empty_message="",
    missing_hint="Similar artists: they need recent charts or metrics, and exist for the latest week only.",
    page_size=5,
    report_row_limit=3,
)
LISTENED_SONGS = Query(
    "listened-songs",
    "Songs among your listeners",
    "From the listening histories in this home.",
    f"""SELECT artist, track, count(*) AS listen_count, count(DISTINCT listener_id) AS listener_count
    {_LISTENS_SQL} GROUP BY artist, track""",
    (
        *select_columns("track", LISTENER_SONGS),
        Column("listener_count", "BIGINT", "People who have heard it."),
        *_LISTEN_COUNT,
        *select_columns("artist", LISTENER_SONGS),
    ),
    "listener_count DESC, track",
    PARAMETERS,
    hidden_columns=("artist",),
    required_table="listen_events",
    missing_hint="Listeners: `groundswell import listens FILE`.",
    page_size=5,
    report_row_limit=3,
    is_half_width=True,
)
LISTENERS = Query(
    "listeners",
    "Top listeners",
    "By listens to this artist.",
    f"""FROM (SELECT listener_id, count(*) AS listen_count {_LISTENS_SQL} GROUP BY listener_id)
    JOIN listener_names USING (listener_id)""",
    select_columns("listener listen_count", LISTENER_SONGS),
    "listen_count DESC, listener",
    PARAMETERS,
    links={"listener": make_link("/social/listener", listener="listener")},
    required_table="listen_events",
    page_size=5,
    is_half_width=True,
)
RECORDINGS = replace(
    audio.TRACKS,
    name="recordings",
    sql=f"FROM ({audio.TRACKS.sql}) WHERE artist = $name",
    parameters=PARAMETERS,
    links={},
    hidden_columns=("path", "artist", "top_five_count"),
    required_table="audio_models",
    empty_message="",
    missing_hint="Sound: `groundswell import audio DIRECTORY`, then `groundswell run audio`.",
    page_size=5,
    is_half_width=True,
)
SOUND_ALIKES = Query(
    "sound-alikes",
    "Artists who sound alike",
    "How often another artist is among the five nearest recordings to one of theirs.",
    """SELECT neighbor_artist, count(*) AS match_count FROM similar_tracks
    WHERE artist = $name AND neighbor_artist <> $name AND rank <= 5 GROUP BY neighbor_artist""",
    (Column("neighbor_artist", "VARCHAR", "The other artist."), Column("match_count", "INTEGER", "Such recordings.")),
    "match_count DESC, neighbor_artist",
    PARAMETERS,
    labels={"match_count": "Times"},
    required_table="similar_tracks",
    page_size=5,
    is_half_width=True,
)


def _iter_findings(context: QueryContext) -> Iterator[Markup]:
    for row in fetch_rows(context, METRICS, 2):
        name, day = format_value("metric", row["metric"]).capitalize(), format_date(row["last_date"])
        if row["growth"] is None:
            yield Markup("{}: {:,.0f}, as of {}.").format(name, row["amount"], day)
        else:
            yield Markup("{} {} in the {} days to {}, from {:,.0f} to {:,.0f}.").format(
                name, format_growth(row["growth"]), context["days"], day, row["amount_before"], row["amount"]
            )
    for (note,) in context.fetch_all(
        f"SELECT note FROM popularity_notes WHERE artist = $name AND has_score AND {IS_LATEST_SQL}"
    ):
        yield Markup("{}").format(note)
    for row in fetch_rows(context, CHART_CHANGE, 2):
        yield shared.format_chart_change(context, row) + "."
    for row in fetch_rows(context, SONGS, 1):
        if row["rank"]:
            text = Markup("“{}” is their highest song, at No. {}, and is listed in {}.")
            places = shared.format_count(row["current_place_count"], "place")
            yield text.format(format_link(context, "track", row), row["rank"], places)
        else:
            text = Markup("They are on no chart now. Their last new entry was “{}”, which peaked at No. {}.")
            yield text.format(format_link(context, "track", row), row["peak_rank"])
    for row in fetch_rows(context, EFFECTS, 1):
        position = "outside" if row["is_outside_interval"] else "within"
        text = Markup("In the {} days from “{}” ({}), {} came to {:,.0f} against {:,.0f} expected: {} the usual range.")
        yield text.format(
            row["horizon_days"], row["name"], format_date(row["date"]), format_value("metric", row["metric"]),
            row["actual"], row["expected"], position,
        )  # fmt: skip
    for row in fetch_rows(context, RISING, 1):
        yield Markup("Rising: {}.").format(row["reasons"])
    yield from shared.iter_prediction_sentence(context, NEXT_MARKETS, "Next market")
    for row in fetch_rows(context, LISTENED_SONGS, 1):
        listeners = shared.format_count(row["listener_count"], "listener")
        yield Markup("“{}” has reached {} here.").format(format_link(context, "track", row), listeners)


def _build_map(context: QueryContext) -> list[figures.Spec]:
    markets = fetch_rows(context, MARKETS, MAX_MAP_PLACES, "rank")
    return figures.build_map(
        context, "Their markets", markets, fetch_rows(context, NEXT_MARKETS, MAPPED_PREDICTION_COUNT)
    )


def _iter_related_links(context: QueryContext) -> Iterator[tuple[str, str]]:
    for row in fetch_rows(context, SUMMARY, 1):
        values = {"artist": context["name"], "date": row["date"], "days": context["days"]}
        yield "How the score is computed", build_url("/popularity/artist", values)
        yield "Compare", build_url("/popularity/compare", {"artists": context["name"]})


FINDINGS = Findings(_iter_findings, METRICS.parameters, "No chart, metric or listen of this artist is dated by then.")
_PANELS = (
    *(FINDINGS, SUMMARY, METRIC_PLOTS, METRICS, FORECAST, EFFECTS, ALERTS),
    *(SONGS, Plot(_build_map, parameters=PARAMETERS, required_table="charts"), MARKETS),
    *(NEXT_MARKETS, TOP_TENS, TRACK_RECORD, SIMILAR, LISTENED_SONGS, LISTENERS, RECORDINGS, SOUND_ALIKES),
)
SECTION = Section(
    "artist",
    (Page("", "Artist", _PANELS, "{name}", iter_related_links=_iter_related_links),),
    report_panels=(
        *(FINDINGS, SUMMARY, METRIC_PLOTS, METRICS, FORECAST, EFFECTS, ALERTS, SONGS),
        replace(MARKETS, hidden_columns=("count",)),
        *(NEXT_MARKETS, TRACK_RECORD, LISTENED_SONGS),
    ),
    api_only_queries=(CHART_CHANGE,),
)
