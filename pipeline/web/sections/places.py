"""The `places` section: early and late places, leadership networks, taste clusters and predicted arrivals."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from groundswell.places import charts, tables
from groundswell.storage.schema import Column
from pipeline.web.context import QueryContext
from pipeline.web.queries import fetch_rows
from pipeline.web.sections.entities.shared import format_link
from pipeline.web.specs import FIRST, Findings, Page, Parameter, Plot, Query, Section, make_link, select_columns

_NETWORK_FILTER = "region = $region AND genre = $genre"
_PLACES_SQL = "SELECT place FROM artist_arrivals UNION SELECT place FROM coming_artists"
_INTERVAL_METHOD = "“From” and “To” are the 95% interval of “Weeks later”."
_TIMING_LABELS = {"low": "From", "high": "To", "first_share": "Had it first", "comovement": "Moves together"}


def _make_network_parameter(name: str) -> Parameter:
    choices_sql = f"SELECT {name} FROM leadership_networks GROUP BY {name} ORDER BY {name} <> 'all', {name}"
    return Parameter(
        name, name.capitalize(), f"The network's {name}. Default: `all`.", default=FIRST, choices_sql=choices_sql
    )


def _register_skip_reason(context: QueryContext) -> None:
    build = context.snapshot.manifest.get_state(tables.LEADERSHIP_EDGES).build
    reasons = [build.skip_reason] if build and build.skip_reason else []
    context.db.register("leadership_skip_reasons", pd.DataFrame({"reason": pd.Series(reasons, dtype="str")}))


NETWORK_PARAMETERS = (_make_network_parameter("region"), _make_network_parameter("genre"))
PLACE = Parameter(
    "place", "Place", "A city or country.",
    choices_sql=f"FROM ({_PLACES_SQL}) ORDER BY place NOT IN (SELECT place FROM coming_artists), place",
)  # fmt: skip
ARTIST = Parameter(
    "artist", "Artist", "A charting artist's name.", control="name", suggestion_kind="artist",
    choices_sql="""SELECT artist FROM artist_arrivals GROUP BY artist
    ORDER BY count_if(NOT was_already_there) DESC, min(week) DESC, artist""",
)  # fmt: skip

TIMING = Query(
    "timing",
    "Places, from early to late",
    "How many weeks later than elsewhere the same songs enter each place's chart.",
    "FROM place_timing",
    select_columns("place weeks_later low high first_share song_count source", tables.PLACE_TIMING),
    "weeks_later, place",
    labels=_TIMING_LABELS,
    hidden_columns=("source",),
    statistic_columns=("low", "high"),
    method=_INTERVAL_METHOD,
    empty_message="No new song has yet entered two places that had four earlier weeks of charts.",
    page_size=10,
)
PAIRS = Query(
    "pairs",
    "Places that move together",
    "1 means that the same songs rise and fall in the same weeks. Weeks later are those of the first place.",
    "FROM place_pairs WHERE place < other_place",
    tables.PLACE_PAIRS.columns,
    "comovement DESC NULLS LAST, place, other_place",
    labels=_TIMING_LABELS,
    statistic_columns=("low", "high"),
    method=_INTERVAL_METHOD,
    bar_column="comovement",
    page_size=10,
)
NEIGHBOURS = Query(
    "neighbours",
    "The places that it moves with",
    "And how many weeks later than each it gets their shared songs.",
    "FROM place_pairs WHERE place = $place",
    tables.PLACE_PAIRS.columns[1:],
    "comovement DESC NULLS LAST, other_place",
    (PLACE,),
    labels=_TIMING_LABELS,
    statistic_columns=("low", "high"),
    method=_INTERVAL_METHOD,
    bar_column="comovement",
    page_size=10,
)
EDGE_TEST = Query(
    "edge-test",
    "Does one place follow another?",
    "An edge needs one place's moves to repeat another's at a steady lag, which is more than being later on average.",
    f"""SELECT 'Not tested. ' || reason AS finding FROM leadership_skip_reasons
    UNION ALL SELECT 'Tested ' || place_count || ' places. ' || CASE edge_count
        WHEN 0 THEN 'No place clearly leads another.' WHEN 1 THEN 'One pair has a clear leader.'
        ELSE edge_count || ' pairs have a clear leader.' END
    FROM leadership_networks WHERE {_NETWORK_FILTER}""",
    (Column("finding", "VARCHAR", "What the edge test found, or why it did not run."),),
    "finding",
    NETWORK_PARAMETERS,
    prepare=_register_skip_reason,
    empty_message="Not tested: this region and genre have too few charts.",
)
LEADERS = Query(
    "leaders",
    "Places, by how much they lead",
    "A place ranks high if other leaders follow it.",
    f"FROM place_leadership WHERE {_NETWORK_FILTER} AND follower_count + leader_count > 0",
    select_columns("place pagerank follower_count leader_count", tables.PLACE_LEADERSHIP),
    "pagerank DESC, place",
    NETWORK_PARAMETERS,
    statistic_columns=("pagerank",),
    page_size=10,
    is_half_width=True,
)
EDGES = Query(
    "edges",
    "Who follows whom",
    "A follower's charts move as its leader's did some weeks before.",
    f"FROM leadership_edges WHERE {_NETWORK_FILTER}",
    select_columns(
        "leader follower lag_weeks correlation adjusted_p_value effect low high week_count", tables.LEADERSHIP_EDGES
    ),
    "correlation DESC, leader, follower",
    NETWORK_PARAMETERS,
    statistic_columns=("correlation", "adjusted_p_value"),
    hidden_columns=("effect", "low", "high", "week_count"),
    page_size=10,
    is_half_width=True,
)
CLUSTERS = Query(
    "clusters",
    "Clusters of taste",
    "Places with the same number have similar charts on one service.",
    "FROM taste_clusters",
    tables.TASTE_CLUSTERS.columns,
    "position",
    hidden_columns=("position",),
    is_half_width=True,
)
TREE = Query(
    "dendrogram",
    "The dendrogram's branches",
    "Two to a merge. `clusters` gives the position of each place.",
    "FROM taste_tree",
    tables.TASTE_TREE.columns,
    "parent_distance, position, distance",
)
COMING_ARTISTS = Query(
    "coming",
    "Coming your way",
    "Artists whose songs are likeliest to enter this chart within four weeks.",
    "FROM coming_artists WHERE place = $place",
    select_columns("rank artist track probability reasons rise leader lag_weeks", tables.COMING_ARTISTS),
    "rank",
    (PLACE,),
    labels={"probability": "Probability", "reasons": "Why"},
    hidden_columns=("rise", "leader", "lag_weeks"),
    empty_message="Predictions need five consecutive weeks of charts of two places, and a recent chart of this one.",
)
ARRIVALS = Query(
    "arrivals",
    "Where they broke",
    "The artist's first week on each chart. “Already there” means that the place has no chart of the week before.",
    "FROM artist_arrivals WHERE artist = $artist",
    select_columns(
        "place week weeks_behind first_top_ten_week peak_rank peak_week was_already_there", tables.ARTIST_ARRIVALS
    ),
    "week, place",
    (ARTIST,),
    labels={"was_already_there": "Already there"},
)
NEXT_PLACES = Query(
    "next-places",
    "Where they should go next",
    "Places whose charts their songs are likeliest to enter within four weeks.",
    "FROM coming_artists WHERE artist = $artist",
    select_columns("place track probability reasons rise leader lag_weeks", tables.COMING_ARTISTS),
    "rise DESC, place",
    (ARTIST,),
    labels={"probability": "Probability", "reasons": "Why"},
    hidden_columns=("rise", "leader", "lag_weeks"),
)
NETWORKS = Query(
    "networks",
    "Is there a pecking order?",
    "A feedback share well under that of coin tosses means that leadership runs one way.",
    "FROM leadership_networks",
    select_columns(
        "region genre place_count edge_count feedback_share null_feedback_share", tables.LEADERSHIP_NETWORKS
    ),
    "region <> 'all', region, genre <> 'all', genre",
    links={"genre": make_link("/places", region="region", genre="genre")},
    labels={"null_feedback_share": "With coin tosses"},
)


def _iter_timing_findings(context: QueryContext) -> Iterator[Markup]:
    """Name the earliest and the latest place, each only if its interval excludes 0."""
    for sort, bound, sign, words in (("weeks_later", "high", -1, "earlier"), ("-weeks_later", "low", 1, "later")):
        for row in fetch_rows(context, TIMING, 1, sort):
            if sign * (row[bound] or 0) > 0:
                text = Markup("{} gets songs {:.1f} weeks {} than other places, on average.")
                yield text.format(format_link(context, "place", row), abs(row["weeks_later"]), words)


_TIMING_FINDINGS = Findings(_iter_timing_findings, (), "No place is clearly earlier or later than the others.")
_NETWORK_PLOT = Plot(
    lambda context: charts.network(context.db, context["region"], context["genre"]),
    "",
    NETWORK_PARAMETERS,
    "xy",
)
_TIMING_PLOT = Plot(lambda context: charts.timing(context.db), "Lines are 95% intervals. Grey: not clearly either.")
_DENDROGRAM_PLOT = Plot(
    lambda context: charts.dendrogram(context.db),
    "The sooner two branches join, the more alike.",
    is_half_width=True,
)
_COMING_PLOT = Plot(lambda context: charts.coming(context.db, context["place"]), parameters=(PLACE,))
_ARRIVALS_PLOT = Plot(lambda context: charts.journey(context.db, context["artist"]), "Grey: already there.", (ARTIST,))
_EVIDENCE_PANELS = (
    Plot(
        lambda context: charts.forecast_gains(context.db),
        "Right of zero, knowing the leaders helps.",
        is_half_width=True,
    ),
    Plot(lambda context: charts.size_and_leadership(context.db), is_half_width=True),
    Plot(lambda context: charts.periods(context.db), "Darker means more followers."),
    NETWORKS,
)

SECTION = Section(
    "places",
    (
        Page("", "Leaders", (_TIMING_FINDINGS, _TIMING_PLOT, TIMING, PAIRS, EDGE_TEST, _NETWORK_PLOT, LEADERS, EDGES)),
        Page("tastes", "Tastes", (_DENDROGRAM_PLOT, CLUSTERS)),
        Page("coming", "Coming your way", (_COMING_PLOT, COMING_ARTISTS, NEIGHBOURS), "{place}"),
        Page("artist", "Artist", (_ARRIVALS_PLOT, ARRIVALS, NEXT_PLACES), "{artist}"),
        Page("evidence", "Evidence", _EVIDENCE_PANELS),
    ),
    report_panels=(_TIMING_FINDINGS, TIMING, PAIRS, EDGE_TEST, _NETWORK_PLOT, LEADERS),
    api_only_queries=(TREE,),
)
