"""The `audio` section: similar tracks, hubness and artist consistency."""

from dataclasses import replace

from groundswell.audio import charts, tables
from groundswell.audio.analysis import ACTIVATION_STEPS
from groundswell.storage.schema import Column
from pipeline.web.specs import FIRST, Page, Parameter, Plot, Query, SearchSource, Section, make_link, select_columns

_TRACKS_SQL = "SELECT path, artist, title, album, duration_s FROM modelled_tracks"
_HUBNESS_SQL = """SELECT h.*, title FROM track_hubness h JOIN audio_files USING (path)
    WHERE method = $method AND dropped_share = 0"""
_TRACK_LINKS = {
    "title": make_link("/audio/track", path="path"),
    "neighbor_title": make_link("/audio/track", path="neighbor_path"),
}

PATH = Parameter(
    "path", "Recording", "The file, as `tracks` gives it.", control="none",
    choices_sql="SELECT path FROM modelled_tracks ORDER BY artist, title, path",
)  # fmt: skip
METHOD = Parameter(
    "method", "Distance", "`default`, the `plain` one that makes hubs, or `mutual_proximity`.", default=FIRST,
    choices_sql="SELECT method FROM audio_evaluation WHERE dropped_share = 0 ORDER BY method <> 'default', method",
)  # fmt: skip
ARTIST = Parameter(
    "artist", "Artist", "An artist with two studied tracks or more. Default: the least consistent.", default=FIRST,
    choices_sql="SELECT artist FROM artist_consistency WHERE method = $method ORDER BY rank DESC, artist",
)  # fmt: skip

TRACKS = Query(
    "tracks",
    "Recordings",
    "Open one for the tracks that sound like it.",
    f"SELECT t.*, top_five_count FROM ({_TRACKS_SQL}) t LEFT JOIN track_exposure USING (path)",
    select_columns(
        "title artist album duration_s top_five_count path",
        tables.MODELLED_TRACKS,
        Column("top_five_count", "BIGINT", "Tracks that have it among their five nearest.", nullable=True),
    ),
    "artist, title, path",
    links=_TRACK_LINKS,
    labels={"top_five_count": "In top fives"},
    hidden_columns=("path",),
    audio_column="path",
    empty_message="No file could be analysed.",
)
TRACK = Query(
    "track",
    "This recording",
    "Its tags, and its length.",
    f"{_TRACKS_SQL} WHERE path = $path",
    select_columns("title artist album duration_s path", tables.MODELLED_TRACKS),
    "path",
    (PATH,),
    hidden_columns=("path",),
    audio_column="path",
)
SIMILAR_TRACKS = Query(
    "similar",
    "Sounds like",
    "The nearest recordings by timbre.",
    """SELECT s.*, title AS neighbor_title FROM similar_tracks s
    JOIN audio_files f ON f.path = neighbor_path WHERE s.path = $path""",
    select_columns(
        "rank neighbor_title neighbor_artist distance neighbor_path",
        tables.SIMILAR_TRACKS,
        tables.TITLE.with_name("neighbor_title", "The neighbour's title."),
    ),
    "rank",
    (PATH,),
    links=_TRACK_LINKS,
    hidden_columns=("neighbor_path",),
    audio_column="neighbor_path",
    empty_message="There is no other recording to compare it with.",
    page_size=10,
)
ACTIVATIONS = Query(
    "activation-gram",
    "A recording's activation-gram",
    "How well each component of the track's plain model fits each moment.",
    f"""SELECT cell // {ACTIVATION_STEPS} + 1 AS component, cell % {ACTIVATION_STEPS} * step_s AS start_s,
        -('0x' || digits[2 * cell + 1:2 * cell + 2])::INTEGER AS fit
    FROM (
        SELECT hex(activations) AS digits, duration_s / {ACTIVATION_STEPS} AS step_s,
            unnest(range(octet_length(activations))) AS cell
        FROM audio_models WHERE path = $path)""",
    (
        Column("component", "INTEGER", "The mixture's component, from 1."),
        Column("start_s", "DOUBLE", "When the moment starts."),
        Column("fit", "INTEGER", "The log-likelihood, from -255 to 0."),
    ),
    "component, start_s",
    (PATH,),
)


def _make_hubness_query(name: str, flag_column: str, title: str, description: str, order_by: str) -> Query:
    return Query(
        name,
        title,
        description,
        _HUBNESS_SQL,
        select_columns(f"title artist k_occurrence {flag_column} path", tables.TRACK_HUBNESS, tables.TITLE),
        order_by,
        (METHOD,),
        links=_TRACK_LINKS,
        labels={"is_anti_hub": "Anti-hub", "k_occurrence": "Lists"},
        hidden_columns=("path",),
        audio_column="path",
        empty_message="The study needs four recordings or more.",
        page_size=8,
        is_half_width=True,
    )


HUBS = _make_hubness_query(
    "hubs", "is_hub", "Offered most", "A hub is in over twice its share of lists.", "k_occurrence DESC, path"
)
ANTI_HUBS = _make_hubness_query(
    "anti-hubs", "is_anti_hub", "Offered least", "An anti-hub is in hardly any list.", "k_occurrence, path"
)
EVALUATION = Query(
    "evaluation",
    "Distances compared",
    "A good distance finds the same artist often, and has a hubness near 0.",
    "FROM audio_evaluation",
    select_columns(
        "method dropped_share r_precision five_occurrence_skew hub_count anti_hub_count never_in_top_five",
        tables.AUDIO_EVALUATION,
    ),
    "dropped_share > 0, method, dropped_share",
)
CONSISTENCY = Query(
    "consistency",
    "Artists, most consistent first",
    "How far apart an artist's own tracks sound.",
    "FROM artist_consistency WHERE method = $method",
    select_columns(
        "rank artist track_count median_distance mean_distance r_precision outlier_count", tables.ARTIST_CONSISTENCY
    ),
    "rank, artist",
    (METHOD,),
    links={"artist": make_link("/audio/artists", method="method", artist="artist")},
    bar_column="median_distance",
    empty_message="No studied artist has two recordings.",
)
HIDDEN_TRACKS = Query(
    "hidden-tracks",
    "Hidden tracks",
    "Sound that follows a song and a long silence.",
    "FROM hidden_tracks",
    select_columns("title artist start_s end_s path", tables.HIDDEN_TRACKS),
    "artist, title, path, start_s",
    links=_TRACK_LINKS,
    hidden_columns=("path",),
    audio_column="path",
)
PROBLEMS = Query(
    "problems",
    "Files that could not be analysed",
    "Missing, corrupt, silent or too short.",
    "FROM audio_problems",
    tables.AUDIO_PROBLEMS.columns,
    "path",
)

_ACTIVATION_PLOT = Plot(
    lambda context: charts.activation_gram(context.db, context["path"]),
    "Each row is one sound that the plain model learnt, bright where it is heard.",
    (PATH,),
)
_HUBNESS_PLOT = Plot(
    lambda context: charts.hubness_histograms(context.db),
    "A fair search piles up in the middle.",
    keeps_aspect_ratio=True,
)
_ARTIST_PANELS = (
    CONSISTENCY,
    Plot(
        lambda context: charts.consistency(context.db, context["method"]),
        "A dot is an artist.",
        (METHOD,),
        is_half_width=True,
    ),
    Plot(
        lambda context: charts.artist_matrix(context.db, context["artist"], context["method"]),
        "Darker is further apart.",
        (METHOD, ARTIST),
        is_half_width=True,
        keeps_aspect_ratio=True,
    ),
)
_REPORTED_ANTI_HUBS = replace(ANTI_HUBS, sql=f"{_HUBNESS_SQL} AND is_anti_hub", hidden_columns=("path", "is_anti_hub"))
_SEARCH_SOURCE = SearchSource("recording", "SELECT title AS name, artist AS detail, path FROM modelled_tracks")

SECTION = Section(
    "audio",
    (
        Page("", "Recordings", (TRACKS, HIDDEN_TRACKS, PROBLEMS)),
        Page("track", "Similar tracks", (TRACK, SIMILAR_TRACKS, _ACTIVATION_PLOT), search=_SEARCH_SOURCE),
        Page("hubs", "Hubs", (HUBS, ANTI_HUBS, _HUBNESS_PLOT, EVALUATION)),
        Page("artists", "Artist consistency", _ARTIST_PANELS),
    ),
    report_panels=(_REPORTED_ANTI_HUBS, HIDDEN_TRACKS, replace(EVALUATION, report_row_limit=3)),
    api_only_queries=(ACTIVATIONS,),
)
