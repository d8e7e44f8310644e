"""The `trends` section: next markets, the top ten, scouting and the track record."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date

from markupsafe import Markup

from groundswell.storage.schema import Column, View
from groundswell.trends import charts, tables
from pipeline.web.context import QueryContext
from pipeline.web.queries import fetch_rows
from pipeline.web.sections.entities.parameters import GENRES_SQL, ROSTER
from pipeline.web.specs import (
    FIRST,
    Findings,
    Page,
    Parameter,
    Plot,
    Query,
    Section,
    make_enum_parameter,
    select_columns,
)

_LABELS = {
    "probability": "Probability",
    "reasons": "Why",
    "method": "By",
    "pick_count": "Picks",
    "precision": "Came true",
    "rule_precision": "The simple rule's",
    "expected_precision": "Predicted",
}
_CURRENT_ENTRIES_SQL = "FROM song_chart_history QUALIFY last_week > max(last_week) OVER (PARTITION BY service) - 28"
_ARTISTS_SQL = """SELECT artist FROM (
    SELECT artist, score FROM rising_artists UNION ALL SELECT artist, 0 FROM similar_artists
    UNION ALL SELECT similar_artist, -1 FROM similar_artists UNION ALL SELECT artist, -1 FROM song_chart_history
) GROUP BY artist
ORDER BY artist NOT IN (SELECT artist FROM song_chart_history WHERE track <> ''), max(score) DESC, artist"""

SERVICE = Parameter(
    "service", "Service", "Whose charts. Default: the largest.", default=FIRST, choices_sql=charts.SERVICES_SQL
)
PLACE = Parameter(
    "place", "Place", "A city or country. Default: the first.", default=FIRST,
    choices_sql="SELECT DISTINCT place FROM backtest_weeks WHERE service = $service ORDER BY place",
)  # fmt: skip
WEEK = Parameter(
    "week", "Week", "The chart's first day. Default: the latest.", date, FIRST,
    "SELECT DISTINCT week FROM backtest_weeks WHERE service = $service AND place = $place ORDER BY week DESC",
)  # fmt: skip
TASK = replace(
    make_enum_parameter("task", "Prediction", "`entry` (next market) or `top_ten`.", "entry", "top_ten"),
    option_labels={"entry": "Next market", "top_ten": "Top ten"},
)
SONG_ARTIST = Parameter(
    "artist", "Artist", "The song's artist.", control="name", suggestion_kind="artist",
    choices_sql="""SELECT artist FROM song_chart_history WHERE track <> '' GROUP BY artist
    ORDER BY max(first_week) DESC, count(*) DESC, artist""",
)  # fmt: skip
SONG_TRACK = Parameter(
    "track", "Song", "The song's title.",
    choices_sql="""SELECT track FROM song_chart_history WHERE artist = $artist AND track <> '' GROUP BY track
    ORDER BY min(first_week) DESC, count(*) DESC, track""",
)  # fmt: skip
ARTIST = Parameter(
    "artist", "Artist", "An artist's name.", control="name", suggestion_kind="artist", choices_sql=_ARTISTS_SQL
)


def _make_filter(name: str, description: str, values_sql: str) -> Parameter:
    choices_sql = f"FROM (SELECT 'all' AS name UNION ({values_sql})) ORDER BY name <> 'all', name"
    return Parameter(name, name.capitalize(), f"{description} Default: `all`.", default="all", choices_sql=choices_sql)


SCOUTING_FILTERS = (
    _make_filter("place", "Only artists on this place's chart lately.", "SELECT place FROM song_chart_history"),
    _make_filter(
        "genre",
        "Only artists with this tag, or this genre on the roster.",
        f"SELECT genre FROM ({GENRES_SQL}) SEMI JOIN rising_artists USING (artist)",
    ),
    ROSTER,
)


def _make_place_query(name: str, title: str, description: str, view: View, empty_message: str) -> Query:
    return Query(
        name,
        title,
        description,
        f"""SELECT * REPLACE (nullif(track, '') AS track) FROM {view.name}
        WHERE service = $service AND place = $place AND week = $week AND rank IS NOT NULL""",
        select_columns(
            "track artist probability reasons method rank week is_backtest", tables.TRACK.as_nullable(), view
        ),
        "rank",
        (SERVICE, PLACE, WEEK),
        statistic_columns=("method",),
        labels=_LABELS,
        hidden_columns=("rank", "week", "is_backtest"),
        bar_column="probability",
        empty_message=empty_message,
        page_size=10,
    )


def _make_latest_query(name: str, title: str, description: str, task: str, *song: Parameter) -> Query:
    """Each service's latest predictions: for one song, or else each song's likeliest place."""
    latest_sql = f"""SELECT service, date_trunc('week', max(week))::DATE AS monday
        FROM backtest_weeks WHERE task = '{task}' GROUP BY service"""
    selection = "AND artist = $artist AND track = $track"
    if not song:
        selection = (
            "AND rank <= 10 QUALIFY row_number() OVER (PARTITION BY artist ORDER BY probability DESC, place, track) = 1"
        )
    names = "place probability reasons" if song else "track artist place probability reasons"
    return Query(
        name,
        title,
        description,
        f"""SELECT * REPLACE (nullif(track, '') AS track) FROM {task}_predictions JOIN ({latest_sql}) USING (service)
        WHERE week >= monday AND week >= (SELECT min(monday) FROM ({latest_sql})) {selection}""",
        select_columns(f"{names} method service week", tables.TRACK.as_nullable(), tables.ENTRY_PREDICTIONS),
        "probability DESC, service, place, artist, track",
        song,
        statistic_columns=("method",),
        labels=_LABELS,
        bar_column="probability",
        page_size=10,
    )


def _make_record_query(name: str, title: str, description: str, keys: str, order_by: str) -> Query:
    shares = {
        "precision": ("hit_count", "The share of the picks that came true."),
        "rule_precision": ("rule_hit_count", "The same for the simple rule's picks."),
        "expected_precision": ("expected_count", "The picks' mean probability."),
    }
    sums = ", ".join(f'sum({count}) / sum(pick_count) AS "{share}"' for share, (count, _) in shares.items())
    kind = Column("kind", "VARCHAR", "`backtest`, or `live` for predictions that were recorded before their outcome.")
    return Query(
        name,
        title,
        description,
        f"""SELECT {", ".join(keys.split())}, sum(pick_count) AS pick_count, {sums}
        FROM (SELECT *, if(is_backtest, 'backtest', 'live') AS kind FROM trend_track_record)
        WHERE task = $task AND service = $service GROUP BY ALL""",
        (
            *select_columns(f"{keys} pick_count", kind, tables.TREND_TRACK_RECORD),
            *(Column(share, "DOUBLE", text) for share, (_, text) in shares.items()),
        ),
        order_by,
        (SERVICE, TASK),
        labels=_LABELS,
        empty_message="No prediction has reached its horizon yet." if name == "track-record" else "",
        page_size=10,
    )


ENTRIES = _make_place_query(
    "entries",
    "Entering this chart next",
    "Songs that have never charted here, and the probability that they enter within four weeks.",
    tables.ENTRY_PREDICTIONS,
    "Next markets need five consecutive weeks of charts of two places or more.",
)
TOP_TENS = _make_place_query(
    "top-tens",
    "Heading for the top ten",
    "Songs on this chart, and the probability that they first reach its top ten within twelve weeks.",
    tables.TOP_TEN_PREDICTIONS,
    "Top-ten predictions need thirteen weeks of charts that are longer than ten.",
)
LATEST_ENTRIES = _make_latest_query(
    "latest-entries", "Likeliest next markets", "Each artist's likeliest entry within four weeks.", "entry"
)
LATEST_TOP_TENS = _make_latest_query(
    "latest-top-tens", "Likeliest top tens", "Each artist's likeliest top ten within twelve weeks.", "top_ten"
)
SONG_ENTRIES = _make_latest_query(
    "song-entries",
    "Its next markets",
    "The probability of entering within four weeks.",
    "entry",
    SONG_ARTIST,
    SONG_TRACK,
)
SONG_TOP_TENS = _make_latest_query(
    "song-top-tens", "Its next top tens", "The probability within twelve weeks.", "top_ten", SONG_ARTIST, SONG_TRACK
)
SONG_HISTORY = Query(
    "song-history",
    "Where it has charted",
    "In order of entry. “Already there” means that the place has no chart of the week before.",
    "FROM song_chart_history WHERE artist = $artist AND track = $track",
    select_columns(
        "place first_week weeks_behind first_top_ten_week peak_rank peak_week week_count was_already_there service",
        tables.SONG_CHART_HISTORY,
    ),
    "first_week, peak_rank, place, service",
    (SONG_ARTIST, SONG_TRACK),
    labels={"was_already_there": "Already there"},
)
ARTIST_SONGS = Query(
    "artist-songs",
    "Their charting songs",
    "Latest first.",
    """SELECT track, min(first_week) AS first_week, count(DISTINCT place) AS place_count, min(peak_rank) AS peak_rank
    FROM song_chart_history WHERE artist = $artist AND track <> '' GROUP BY track""",
    select_columns("track first_week place_count peak_rank", tables.SONG_CHART_HISTORY, tables.ARTIST_CHART_WEEKS),
    "first_week DESC, track",
    (ARTIST,),
    page_size=10,
)
RISING = Query(
    "rising",
    "Rising artists",
    "Growing, not yet established, and likeliest to outgrow artists of their size.",
    f"""FROM rising_artists
    WHERE ($place = 'all' OR artist IN (SELECT artist FROM ({_CURRENT_ENTRIES_SQL}) WHERE place = $place))
        AND ($genre = 'all' OR artist IN (SELECT artist FROM ({GENRES_SQL}) WHERE genre = $genre))
        AND ($roster = 'include' OR (artist IN (SELECT artist FROM roster)) = ($roster = 'only'))""",
    select_columns("artist score reasons method week signal growth size_percentile", tables.RISING_ARTISTS),
    "score DESC, artist",
    SCOUTING_FILTERS,
    labels=_LABELS | {"week": "Week of Monday"},
    hidden_columns=("signal", "growth", "size_percentile"),
    statistic_columns=("score", "method"),
    method="Artists in the top quarter by four weeks' growth for their size, who have not been in the top tenth by "
    "size for a year. The rule ranks them by how steady those weeks were (followers: by growth), and a regression "
    "replaces it once it has done better. A signal is listed only while its earlier picks have outgrown their peers.",
    empty_message="No artist is rising here. It takes five weeks of charts or followers, "
    "and a signal whose earlier picks outgrew their peers.",
)
RISING_BACKTEST = Query(
    "rising-backtest",
    "Did earlier picks outgrow artists of their size?",
    "Growth over the next twelve weeks, with 95% intervals. “Rule” is the simple rule alone.",
    """SELECT *, lower_bound AS min_excess_growth, upper_bound AS max_excess_growth FROM rising_backtest""",
    (
        *select_columns("signal picker week_count excess_growth", tables.RISING_BACKTEST),
        Column("min_excess_growth", "DOUBLE", "The lower end of its 95% interval.", nullable=True),
        Column("max_excess_growth", "DOUBLE", "The upper end.", nullable=True),
        *select_columns("is_listed", tables.RISING_BACKTEST),
    ),
    "signal, picker",
    labels={"min_excess_growth": "From", "max_excess_growth": "To"},
)
SIMILAR = Query(
    "similar",
    "Similar artists",
    "By audience today, or by a past trajectory like their last twelve weeks, with what followed it.",
    "FROM similar_artists WHERE artist = $artist",
    select_columns("similar_artist basis score reasons matched_week later_growth", tables.SIMILAR_ARTISTS),
    "basis DESC, score DESC, similar_artist",
    (ARTIST,),
    labels=_LABELS,
    hidden_columns=("matched_week",),
    statistic_columns=("score",),
    method="“Audience” compares the mix of places or platforms. “Trajectory” compares the last twelve weeks with other "
    "artists' earlier ones; what followed is an example, and no forecast.",
    empty_message="They have no recent charts or metrics to compare.",
)
TRACK_RECORD = _make_record_query(
    "track-record",
    "Each place's ten likeliest songs",
    "Beside the simple rule: a song's strength in similar places, or for the top ten its projected rank.",
    "kind",
    "kind",
)
RECORD_BY_PLACE = _make_record_query("track-record-places", "By place", "Over all weeks.", "place kind", "place, kind")
RECORD_BY_WEEK = _make_record_query(
    "track-record-weeks", "By week", "Over all places.", "week kind method", "week DESC, kind, method"
)
LIVE_RUNS = Query(
    "live-runs",
    "Live predictions as recorded",
    "A recording is withdrawn when a batch that it was made from is undone.",
    "FROM live_runs",
    select_columns("run_id service week made_at is_in_force is_withdrawn", tables.LIVE_RUNS),
    "run_id DESC",
    labels={"run_id": "Recording", "week": "Week of Monday"},
    page_size=5,
)

_RECORD_PLOT = Plot(
    lambda context: charts.track_record(context.db, context["task"], context["service"]),
    parameters=(SERVICE, TASK),
    zoom="x",
    is_half_width=True,
)
_RELIABILITY_PLOT = Plot(
    lambda context: charts.reliability(context.db, context["task"], context["service"]),
    "On the dashed line, what was given 30% came true 30% of the time.",
    (SERVICE, TASK),
    is_half_width=True,
)
_SONG_PLOT = Plot(
    lambda context: charts.song_ranks(context.db, context["artist"], context["track"]),
    parameters=(SONG_ARTIST, SONG_TRACK),
    zoom="x",
)


def _iter_record_findings(context: QueryContext) -> Iterator[Markup]:
    for row in fetch_rows(context, TRACK_RECORD, 2):
        text = Markup("{:.1%} of {:,} {} picks came true, where {:.1%} were predicted to.")
        yield text.format(row["precision"], row["pick_count"], row["kind"], row["expected_precision"])


_RECORD_PANELS = (
    Findings(_iter_record_findings, TRACK_RECORD.parameters),
    TRACK_RECORD,
    _RECORD_PLOT,
    _RELIABILITY_PLOT,
    RECORD_BY_PLACE,
    RECORD_BY_WEEK,
    LIVE_RUNS,
)

SECTION = Section(
    "trends",
    (
        Page("", "By place", (ENTRIES, TOP_TENS)),
        Page("everywhere", "Everywhere", (LATEST_ENTRIES, LATEST_TOP_TENS)),
        Page("song", "Song", (_SONG_PLOT, SONG_ENTRIES, SONG_TOP_TENS, SONG_HISTORY), "{track}, by {artist}"),
        Page("rising", "Rising artists", (RISING, RISING_BACKTEST)),
        Page("artist", "Artist", (SIMILAR, ARTIST_SONGS), "{artist}"),
        Page("track-record", "Track record", _RECORD_PANELS),
    ),
    report_panels=(LATEST_ENTRIES, LATEST_TOP_TENS, RISING, _RECORD_PLOT),
)
