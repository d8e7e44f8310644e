"""The `community` section: graphs by kind of connection, ego graphs, top members and a member's ranks."""

from dataclasses import replace
from typing import Annotated

import pandas as pd
from pydantic import Field

from groundswell.community import charts, queries, tables
from groundswell.inputs.raw import ROLE as ROLE_COLUMN
from groundswell.plots import Chart
from groundswell.storage.columns import MEMBER as MEMBER_COLUMN
from groundswell.storage.columns import SONG
from groundswell.storage.schema import Column
from pipeline.web.context import QueryContext
from pipeline.web.specs import (
    FIRST,
    Page,
    Parameter,
    Plot,
    Query,
    SearchSource,
    Section,
    make_enum_parameter,
    make_link,
    select_columns,
)

_MEMBERS_SQL = """SELECT member, any_value(role) AS role, max(pagerank) AS pagerank FROM (
    SELECT member, role, pagerank FROM centralities UNION ALL SELECT member, role, 0 FROM members
    UNION ALL SELECT member, NULL, 0 FROM (SELECT member FROM ratings UNION SELECT member FROM feedback)
) GROUP BY member"""
_KINDS_SQL = "SELECT kind FROM centralities GROUP BY kind"
_KIND_ORDER = f"kind = '{tables.MUTUAL_KIND}', sum(in_degree) DESC, kind"
_LINKS = {
    name: make_link("/community/member", member=name, kind="kind")
    for name in ("member", "key_member", "source", "target")
}
_NODE_LINKS = {"name": make_link("/community/member", member="name", kind="kind")}

KIND = Parameter(
    "kind", "Connection", "The kind of connection. Default: the site's commonest.", default=FIRST,
    choices_sql=f"{_KINDS_SQL} ORDER BY {_KIND_ORDER}",
)  # fmt: skip
MEMBER_KIND = replace(
    KIND,
    description="The kind of connection. Default: the commonest that the member has.",
    choices_sql=f"{_KINDS_SQL} ORDER BY bool_or(member = $member) DESC, {_KIND_ORDER}",
)
MEMBER = Parameter(
    "member", "Member", "The member's name or id.", control="name", suggestion_kind="member",
    choices_sql=f"SELECT member FROM ({_MEMBERS_SQL}) ORDER BY pagerank DESC, member",
)  # fmt: skip
ROLE = Parameter(
    "role", "Role", "Only members of this role, such as artist or fan.", default=None,
    choices_sql="SELECT DISTINCT role FROM centralities ORDER BY role",
)  # fmt: skip
MEASURE = make_enum_parameter("measure", "Measure", "The centrality to rank by.", "pagerank", *tables.MEASURES[:-1])
DIRECTION = make_enum_parameter("direction", "Links", "`undirected` gives each pair once.", "directed", "undirected")
COLOUR = make_enum_parameter("colour", "Colour by", "What a dot's colour shows.", "role", "community")
RADIUS = Parameter(
    "radius", "Steps away", "Degrees of separation, in either direction.", Annotated[int, Field(ge=1, le=6)],
    default=1, options=(1, 2, 3, 4, 5, 6),
)  # fmt: skip

_EDGES_SQL = """SELECT DISTINCT kind, if(is_reversed, target, source) AS source,
        if(is_reversed, source, target) AS target
    FROM (SELECT *, $direction = 'undirected' AND source > target AS is_reversed
        FROM member_links WHERE kind = $kind)"""
_EGO_MEMBERS_SQL = """WITH RECURSIVE neighbors AS (
        SELECT source AS member, target AS other FROM member_links WHERE kind = $kind
        UNION ALL SELECT target, source FROM member_links WHERE kind = $kind
    ), reached(member, steps) AS (
        SELECT $member::VARCHAR, 0
        UNION SELECT other, steps + 1 FROM reached JOIN neighbors USING (member) WHERE steps < $radius
    ) SELECT member, min(steps) AS steps FROM reached GROUP BY member"""


def _register_member_songs(context: QueryContext) -> None:
    graph = queries.build_member_song_graph(context.db, member=context.values.get("member"))
    rows = [(member[1], graph.nodes[member]["role"], song[1]) for member, song in map(sorted, graph.edges)]
    context.db.register("member_songs", pd.DataFrame(rows, columns=["member", "role", "song"], dtype=str))


def _build_network_chart(context: QueryContext) -> Chart:
    is_directed = context["direction"] == "directed"
    options = {name: context[name] for name in ("member", "radius", "colour") if name in context.values}
    return charts.network(context.db, context["kind"], is_directed=is_directed, **options)


TOP_MEMBERS = Query(
    "top",
    "Top members",
    "Degree finds the celebrities, betweenness the bridges, closeness the networkers, and eigenvector and PageRank "
    "those close to other key members.",
    "FROM member_ranks WHERE kind = $kind AND measure = $measure AND role = coalesce($role, role)",
    select_columns("member role value rank role_size kind measure", tables.MEMBER_RANKS),
    "value DESC, member",
    (KIND, MEASURE, ROLE),
    links=_LINKS,
    labels={"rank": "Rank in role", "value": "Centrality"},
    hidden_columns=("kind", "measure"),
    bar_column="value",
    empty_message="No member of this role has this kind of connection. Add some with `groundswell import connections`.",
)
CENTRALITIES = Query(
    "centralities",
    "Members",
    "Every member with this kind of connection.",
    "FROM centralities WHERE kind = $kind",
    tables.CENTRALITIES.columns,
    "pagerank DESC, member",
    (KIND,),
    links=_LINKS,
    hidden_columns=("kind", "betweenness_error", "closeness_error"),
    page_size=10,
)
GRAPH = Query(
    "graph",
    "Links",
    "The whole graph of one kind of connection.",
    _EDGES_SQL,
    tables.MEMBER_LINKS.columns,
    "source, target",
    (KIND, DIRECTION),
)
COMMUNITIES = Query(
    "communities",
    "Communities",
    "Groups of members who link mostly to each other.",
    "FROM communities WHERE kind = $kind",
    select_columns("community member_count key_member inside_share", tables.COMMUNITIES),
    "community",
    (KIND,),
    links=_LINKS,
    page_size=5,
    is_half_width=True,
)
KINDS = Query(
    "kinds",
    "Connections",
    "Each kind of connection between members.",
    """SELECT kind, count(*) AS member_count, sum(in_degree) AS edge_count, max(community) AS communities
    FROM centralities GROUP BY kind""",
    select_columns(
        "kind member_count edge_count communities",
        tables.COMMUNITIES,
        Column("edge_count", "BIGINT", "Directed links; a friendship counts as two."),
        Column("communities", "INTEGER", "Communities found."),
    ),
    "edge_count DESC, kind",
    links={"kind": make_link("/community", kind="kind")},
    is_half_width=True,
)
RANKS = Query(
    "ranks",
    "Scores and ranks",
    "The member's centrality in each kind of connection, ranked among members of the same role.",
    "FROM member_ranks WHERE member = $member",
    select_columns("kind measure value rank role_size role", tables.MEMBER_RANKS),
    "kind, measure",
    (MEMBER,),
    labels={"value": "Centrality"},
    empty_message="This member has no connections.",
    page_size=10,
    is_half_width=True,
)
EGO_MEMBERS = Query(
    "ego-members",
    "Members nearby",
    "The ego graph's members, nearest first.",
    f"FROM ({_EGO_MEMBERS_SQL}) JOIN (FROM centralities WHERE kind = $kind) USING (member)",
    select_columns(
        "member role steps pagerank", tables.CENTRALITIES, Column("steps", "INTEGER", "Links from the member.")
    ),
    "steps, pagerank DESC, member",
    (MEMBER, MEMBER_KIND, RADIUS),
    links=_LINKS,
    empty_message="This member has no connection of this kind.",
    page_size=10,
    is_half_width=True,
)
EGO_EDGES = Query(
    "ego",
    "An ego graph's links",
    "Every link among the members within `radius` steps of one member.",
    f"""WITH ego_members AS (SELECT member FROM ({_EGO_MEMBERS_SQL}))
    FROM ({_EDGES_SQL}) WHERE source IN (FROM ego_members) AND target IN (FROM ego_members)""",
    tables.MEMBER_LINKS.columns,
    "source, target",
    (MEMBER, MEMBER_KIND, RADIUS, DIRECTION),
)
MEMBER_SONGS = Query(
    "member-songs",
    "Members and songs",
    "The bimodal graph of the 40 most shared songs and the 60 members with most of them. Saves are private: left out.",
    "FROM member_songs",
    (MEMBER_COLUMN, ROLE_COLUMN, SONG),
    "member, song",
    prepare=_register_member_songs,
)
RATINGS = Query(
    "rating-spread",
    "How members rate",
    "How often each rating is given.",
    "SELECT rating, count(*) AS rating_count FROM ratings GROUP BY rating",
    (Column("rating", "DOUBLE", "The rating."), Column("rating_count", "BIGINT", "How often it was given.")),
    "rating",
)

_GRAPH_PLOT = Plot(_build_network_chart, "Larger dots have more links.", (KIND, DIRECTION, COLOUR), "xy", _NODE_LINKS)
_EGO_PLOT = Plot(
    _build_network_chart, "Larger dots have more links.", (MEMBER, MEMBER_KIND, RADIUS, DIRECTION), "xy", _NODE_LINKS
)
_KEY_MEMBERS_PLOT = Plot(
    lambda context: charts.key_members(context.db, context["kind"], context["measure"], role=context["role"], count=10),
    parameters=(KIND, MEASURE, ROLE),
    links=_LINKS,
)
_PROFILE_PLOT = Plot(lambda context: charts.profile(context.db, context["member"]), "1 is the top.", (MEMBER,))
_ACTIVITY_PANELS = (
    Plot(lambda context: charts.rating_spread(context.db), is_half_width=True),
    Plot(
        lambda context: charts.saves_per_member(context.db), "Saves are private, so only counted.", is_half_width=True
    ),
    Plot(lambda context: charts.rating_matrix(context.db)),
    Plot(lambda context: charts.member_songs(context.db), zoom="xy"),
)
_SEARCH_SOURCE = SearchSource(
    "member", f"SELECT member AS name, role AS detail, member FROM ({_MEMBERS_SQL})", "person"
)

SECTION = Section(
    "community",
    (
        Page("", "Graph", (_GRAPH_PLOT, CENTRALITIES, COMMUNITIES, KINDS)),
        Page("top", "Top members", (_KEY_MEMBERS_PLOT, TOP_MEMBERS)),
        Page("member", "Member", (_EGO_PLOT, _PROFILE_PLOT, RANKS, EGO_MEMBERS), "{member}", _SEARCH_SOURCE),
        Page("activity", "Ratings and songs", _ACTIVITY_PANELS),
    ),
    report_panels=(KINDS,),
    api_only_queries=(GRAPH, EGO_EDGES, MEMBER_SONGS, RATINGS),
    is_personal=True,
)
