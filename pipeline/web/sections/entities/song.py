"""The `/song` page: one song's charts, predictions, listeners and sound."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from groundswell.hits.tables import HIT_PREDICTIONS
from groundswell.plots import Chart
from groundswell.recommend.tables import SIMILAR_SONGS
from groundswell.social import charts as social_charts
from groundswell.social.tables import CASCADES
from groundswell.storage.schema import Column
from groundswell.trends import tables
from pipeline.web.context import QueryContext
from pipeline.web.links import build_url
from pipeline.web.queries import Row, fetch_rows
from pipeline.web.sections import audio
from pipeline.web.sections.entities import figures, shared
from pipeline.web.sections.entities.artist import MAPPED_PREDICTION_COUNT, MAX_MAP_PLACES
from pipeline.web.sections.entities.chart_rows import HISTORY_SQL, register_entity_entries
from pipeline.web.sections.entities.parameters import DATE, END_DATE_SQL, SONG_ARTIST, SONG_TRACK
from pipeline.web.sections.entities.shared import format_count, format_date, format_link
from pipeline.web.specs import Findings, Page, Plot, Query, Section, make_link, select_columns

MAX_NAMED_PLACES = 3
_PARAMETERS = (SONG_TRACK, SONG_ARTIST, DATE)
_SONG_FILTER = "artist = $artist AND track = $track"
_CASCADE_SQL = f"FROM cascades WHERE {_SONG_FILTER} AND first_listened_at::DATE <= {END_DATE_SQL}"
_LISTENER_LINKS = {name: make_link("/social/listener", listener=name) for name in ("listener", "influencer")}


def _register_entries(context: QueryContext) -> None:
    register_entity_entries(context, context["artist"], context["track"])


HISTORY = Query(
    "history",
    "Where it has charted",
    "In order of entry. “Already there” means that the place has no chart of the week before.",
    HISTORY_SQL,
    select_columns(
        "place first_week rank peak_rank peak_week first_top_ten_week week_count count was_already_there service",
        shared.CURRENT_RANK,
        shared.COUNT,
        tables.SONG_CHART_HISTORY,
    ),
    "first_week, peak_rank, place, service",
    _PARAMETERS,
    _register_entries,
    labels=shared.CHART_LABELS,
    note_columns=("service",),
    required_table="charts",
    missing_hint=shared.CHARTS_HINT,
    page_size=10,
)
CHART_CHANGE = shared.make_chart_change_query(
    "The week on the charts", f"{_SONG_FILTER} AND is_summed", _PARAMETERS, required_table="charts"
)
NEXT_MARKETS = shared.make_prediction_query(
    "entry", "Its next markets", _SONG_FILTER, "place", _PARAMETERS, required_table="backtest_weeks",
    missing_hint="Next markets: `groundswell run trends`, with the song on one chart that week and new to another.",
)  # fmt: skip
TOP_TENS = shared.make_prediction_query(
    "top_ten", "Its next top tens", _SONG_FILTER, "place", _PARAMETERS, required_table="backtest_weeks",
    missing_hint="Top tens: the same after thirteen weeks of charts, with the song on one below its top ten.",
)  # fmt: skip
TRACK_RECORD = shared.make_entity_record_query(_SONG_FILTER, _PARAMETERS)
HIT_PREDICTION = Query(
    "hit-prediction",
    "Will it be a hit among your listeners?",
    "Made when the song became a candidate, by a model that never saw its outcome.",
    f"""SELECT * REPLACE (if($date IS NULL, is_hit, NULL) AS is_hit) FROM hit_predictions
    WHERE {_SONG_FILTER} AND as_of::DATE <= {END_DATE_SQL}""",
    select_columns("probability probability_low probability_high reasons as_of is_hit", HIT_PREDICTIONS),
    "as_of",
    _PARAMETERS,
    labels={"reasons": "Why"},
    required_table="hit_predictions",
)
REACH = Query(
    "reach",
    "Reach",
    "How far the song has spread among your listeners.",
    f"""SELECT count(DISTINCT listener) AS listener_count,
        count(DISTINCT listener) FILTER (influencer IS NOT NULL) AS followed_a_friend,
        min(first_listened_at)::DATE AS first_heard
    {_CASCADE_SQL} HAVING count(*) > 0""",
    (
        Column("listener_count", "BIGINT", "People who have heard it."),
        Column("followed_a_friend", "BIGINT", "Those who first heard it soon after a friend."),
        Column("first_heard", "DATE", "The day of its first listen."),
    ),
    "listener_count",
    _PARAMETERS,
    required_table="listen_events",
    missing_hint="Its cascade: `groundswell import listens FILE` and `friends FILE`, then `groundswell run`.",
    is_summary=True,
)
CASCADE = Query(
    "cascade",
    "Who heard it, and after whom",
    "Each listener's first listen, with every friend who played the song shortly before.",
    _CASCADE_SQL,
    select_columns("listener first_listened_at influencer lag_s", CASCADES),
    "first_listened_at, listener, influencer",
    _PARAMETERS,
    links=_LISTENER_LINKS,
    labels={"influencer": "After"},
    required_table="listen_events",
    page_size=8,
)
SOUND_ALIKES = replace(
    audio.SIMILAR_TRACKS,
    name="sound-alikes",
    sql="""SELECT neighbors.*, title AS neighbor_title FROM similar_tracks neighbors
    JOIN audio_files ON audio_files.path = neighbor_path
    WHERE neighbors.path = (SELECT min(path) FROM modelled_tracks WHERE artist = $artist AND title = $track)""",
    parameters=_PARAMETERS,
    links={},
    statistic_columns=("distance",),
    required_table="similar_tracks",
    empty_message="",
    missing_hint="What sounds like it: `groundswell import audio DIRECTORY`, then `groundswell run audio`.",
    page_size=5,
)
SITE_SONGS = Query(
    "site-songs",
    "Similar songs on your site",
    "By shared audience and by sound.",
    """SELECT artist, title, max(similarity) AS similarity FROM similar_songs
    WHERE song IN (SELECT song FROM site_songs WHERE artist = $artist AND title = $track) AND title IS NOT NULL
    GROUP BY artist, title""",
    select_columns(
        "title artist similarity", tables.TRACK.with_name("title", "The song."), tables.ARTIST, SIMILAR_SONGS
    ),
    "similarity DESC, artist, title",
    _PARAMETERS,
    bar_column="similarity",
    required_table="similar_songs",
    page_size=5,
)


def _format_origin(context: QueryContext, history: list[Row]) -> Markup:
    """Return where and when the song first charted, given its history in order of entry."""
    first_week = history[0]["first_week"]
    first_rows = [row for row in history if (row["first_week"] - first_week).days < 7]
    places = Markup(", ").join(format_link(context, "place", row) for row in first_rows[:MAX_NAMED_PLACES])
    if len(first_rows) > MAX_NAMED_PLACES:
        places += f" and {format_count(len(first_rows) - MAX_NAMED_PLACES, 'more place')}"
    if any(row["was_already_there"] for row in first_rows):
        text = "It was already charting in {} on {}, where the charts begin or resume, so its start is unknown."
    else:
        text = "Among your charts, it started in {} in the week of {}."
    return Markup(text).format(places, format_date(first_week))


def _iter_findings(context: QueryContext) -> Iterator[Markup]:
    if history := fetch_rows(context, HISTORY, MAX_MAP_PLACES):
        yield _format_origin(context, history)
        peak = min(history, key=lambda row: (row["peak_rank"], row["peak_week"]))
        yield Markup("It has charted in {}, and is in {} now. Its peak is No. {}, in {} on {}.").format(
            format_count(len({row["place"] for row in history}), "place"),
            len({row["place"] for row in history if row["rank"]}) or "none",
            peak["peak_rank"],
            format_link(context, "place", peak),
            format_date(peak["peak_week"]),
        )
    for row in fetch_rows(context, CHART_CHANGE, 2):
        yield shared.format_chart_change(context, row) + "."
    yield from shared.iter_prediction_sentence(context, NEXT_MARKETS, "Next market")
    yield from shared.iter_prediction_sentence(context, TOP_TENS, "Top ten")
    for row in fetch_rows(context, HIT_PREDICTION, 1):
        yield Markup("It was judged {:.1%} likely to become a hit among your listeners.").format(row["probability"])


def _build_map(context: QueryContext) -> list[figures.Spec]:
    markets = fetch_rows(context, HISTORY, MAX_MAP_PLACES, "rank")
    return figures.build_map(
        context, "Its markets", markets, fetch_rows(context, NEXT_MARKETS, MAPPED_PREDICTION_COUNT)
    )


def _build_heat_map(context: QueryContext) -> list[figures.Spec]:
    _register_entries(context)
    return figures.build_heat_map(context)


def _build_cascade_chart(context: QueryContext) -> Chart:
    """Shadow `cascades` with its rows up to `date`, which is all that the chart reads."""
    context.register_cached("cascades", _CASCADE_SQL)
    return social_charts.cascade(context.db, context["artist"], context["track"])


def _iter_related_links(context: QueryContext) -> Iterator[tuple[str, str]]:
    yield f"By {context['artist']}", build_url("/artist", {"name": context["artist"], **context.carried_values})


_PANELS = (
    Findings(_iter_findings, _PARAMETERS, "This song has no chart entry or prediction by then."),
    Plot(_build_map, parameters=_PARAMETERS, required_table="charts"),
    *(NEXT_MARKETS, TOP_TENS),
    Plot(_build_heat_map, "Places are in order of entry.", _PARAMETERS, required_table="charts"),
    *(HISTORY, TRACK_RECORD, REACH, HIT_PREDICTION),
    Plot(
        _build_cascade_chart,
        "The first listeners, with an arc from each friend who led them.",
        _PARAMETERS,
        links=_LISTENER_LINKS,
        is_personal=True,
        required_table="listen_events",
    ),
    *(CASCADE, SOUND_ALIKES, SITE_SONGS),
)
SECTION = Section(
    "song",
    (Page("", "Song", _PANELS, "{track}", iter_related_links=_iter_related_links),),
    api_only_queries=(CHART_CHANGE,),
)
