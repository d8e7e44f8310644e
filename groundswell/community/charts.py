"""Charts of a site's members, their links and their ratings."""

import altair as alt
import networkx as nx
import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.community import queries
from groundswell.community.tables import MUTUAL_KIND
from groundswell.plots import GREY, PALETTE, WIDTH, Chart

_GRAPH_HEIGHT = 460
_MAX_DRAWN_EDGES = 1500
_ROLE_COLOURS = {"artist": PALETTE[7], "fan": PALETTE[0], "member": PALETTE[0], queries.SONG_ROLE: PALETTE[2]}


def network(
    db: DuckDBPyConnection,
    kind: str | None = None,
    *,
    is_directed: bool = True,
    member: str | None = None,
    radius: int = 1,
    colour: str = "role",
    limit: int = 150,
) -> Chart:
    """One kind's most central members, or a member's ego graph. `colour` is `role` or `community`."""
    kind = kind or queries.get_main_kind(db)
    is_directed = is_directed and kind != MUTUAL_KIND
    graph = queries.member_graph(db, kind, is_directed=is_directed, member=member, radius=radius, limit=limit)
    radius_label = "1 step" if radius == 1 else f"{radius} steps"
    description = "most central members"
    if member is not None:
        member_count = len(queries.compute_distances(db, kind, member, radius)) if len(graph) == limit else len(graph)
        prefix = f"nearest of the {member_count:,} " if member_count > len(graph) else ""
        description = f"{prefix}members within {radius_label} of {member}"
    return _draw_graph(graph, f"{kind.capitalize()} links among the {len(graph)} {description}", colour, member)


def community_map(db: DuckDBPyConnection, kind: str | None = None) -> Chart:
    """The undirected graph, coloured by detected community."""
    return network(db, kind, is_directed=False, colour="community")


def member_songs(db: DuckDBPyConnection, member: str | None = None) -> Chart:
    """Members joined to the songs that they rated, played or spotlighted."""
    title = "The most shared songs and their members" if member is None else f"Who shares the songs of {member}"
    return _draw_graph(queries.build_member_song_graph(db, member=member), title, "role", member)


def key_members(
    db: DuckDBPyConnection,
    kind: str | None = None,
    measure: str = "pagerank",
    *,
    role: str | None = None,
    count: int = 15,
) -> Chart:
    """The top `count` members by one centrality. `kind` defaults to the kind with the most links."""
    kind = kind or queries.get_main_kind(db)
    rows = queries.top_members(db, kind, measure, role=role, count=count)
    return (
        alt.Chart(rows, title=f"Key members by {measure} of {kind} links")
        .mark_bar()
        .encode(
            x=alt.X("value:Q", title=measure.capitalize()),
            y=alt.Y("member:N", sort=None, title=None),
            color=_encode_role_colour(rows.role),
            tooltip=["member:N", "role:N", alt.Tooltip("value:Q", format=".3~g"), "rank:Q"],
        )
    )


def profile(db: DuckDBPyConnection, member: str) -> Chart:
    """A member's rank within their role, for each kind and measure."""
    rows = queries.member_profile(db, member)
    rows["percentile"] = 1 - (rows["rank"] - 1) / rows.role_size
    cells = alt.Chart(rows, title=f"Ranks of {member} within their role", width=400, height=alt.Step(32)).encode(
        x=alt.X("measure:N", title=None, axis=alt.Axis(labelAngle=0, orient="top")),
        y=alt.Y("kind:N", title="Kind of connection"),
        tooltip=[alt.Tooltip("value:Q", format=".3~g"), "rank:Q", alt.Tooltip("role_size:Q", title="out of")],
    )
    opacity = alt.Opacity("percentile:Q", scale=alt.Scale(domain=[0, 1], range=[0.05, 0.7]), legend=None)
    return cells.mark_rect().encode(opacity=opacity) + cells.mark_text(color="black").encode(text="rank:Q")


def rating_spread(db: DuckDBPyConnection) -> Chart:
    """The distribution of ratings as a violin plot. Ratings take few values, so each is a centred bar."""
    rows = db.execute("""
        SELECT round(rating, 1) AS rating, count(*) AS ratings, count(*) / sum(count(*)) OVER () AS share
        FROM ratings GROUP BY 1 ORDER BY ratings DESC, 1 LIMIT 101""").df()
    return (
        alt.Chart(rows, title="How members rate", height=240)
        .mark_bar()
        .encode(
            x=alt.X("share:Q", stack="center", title="Width is the share of ratings", axis=alt.Axis(labels=False)),
            y=alt.Y("rating:O", sort="descending", title="Rating"),
            tooltip=["rating:O", "ratings:Q", alt.Tooltip("share:Q", format=".1%")],
        )
    )


def rating_matrix(db: DuckDBPyConnection, count: int = 60) -> Chart:
    """Ratings of the `count` most rated songs by their `count` most active raters."""
    rows = db.execute(
        """WITH top_song_ratings AS (
            FROM ratings WHERE song IN (SELECT song FROM ratings GROUP BY song ORDER BY count(*) DESC, song LIMIT $n))
        SELECT member, song, rating FROM top_song_ratings
        WHERE member IN (SELECT member FROM top_song_ratings GROUP BY member ORDER BY count(*) DESC, member LIMIT $n)
        ORDER BY ALL""",
        {"n": count},
    ).df()
    unlabelled_axis = alt.Axis(labels=False, ticks=False)
    return (
        alt.Chart(rows, title="Ratings of the most rated songs by their busiest raters", width=WIDTH, height=400)
        .mark_circle(size=40, opacity=1)
        .encode(
            x=alt.X(
                "member:N",
                title="Members, harshest first",
                axis=unlabelled_axis,
                sort={"op": "mean", "field": "rating"},
            ),
            y=alt.Y(
                "song:N", title="Songs, worst at the top", axis=unlabelled_axis, sort={"op": "mean", "field": "rating"}
            ),
            color=alt.Color("rating:Q", title="Rating", scale=alt.Scale(scheme="viridis")),
            tooltip=["member:N", "song:N", "rating:Q"],
        )
    )


def saves_per_member(db: DuckDBPyConnection) -> Chart:
    """A histogram of saves per member. It shows no names, because saves are private."""
    rows = db.execute("""
        SELECT saves, count(*) AS members FROM (
            SELECT count(*) FILTER (kind = 'save') AS saves
            FROM (SELECT member, kind FROM feedback UNION ALL SELECT member, NULL FROM members) GROUP BY member)
        GROUP BY saves ORDER BY saves LIMIT 500""").df()
    return (
        alt.Chart(rows, title="How many songs members save")
        .mark_bar()
        .encode(
            x=alt.X("saves:Q", title="Songs saved", axis=alt.Axis(tickMinStep=1)),
            y=alt.Y("members:Q", title="Members"),
            tooltip=["saves:Q", "members:Q"],
        )
    )


def _encode_role_colour(roles: pd.Series) -> alt.Color:
    names = sorted(set(roles))
    fallback_colours = [PALETTE[index] for index in (1, 3, 4, 5, 6)]
    role_colours = _ROLE_COLOURS | ({"member": GREY} if "fan" in names else {})
    colours = [
        role_colours.get(name, fallback_colours[index % len(fallback_colours)]) for index, name in enumerate(names)
    ]
    return alt.Color("role:N", title="Role", scale=alt.Scale(domain=names, range=colours))


def _compute_layout(graph: nx.Graph) -> np.ndarray:
    """Return pixel coordinates per node. Weak edges to a hidden node keep disconnected components close together."""
    undirected_graph = nx.convert_node_labels_to_integers(graph.to_undirected())
    undirected_graph.add_weighted_edges_from((len(graph), node, 0.3) for node in range(len(graph)))
    layout = nx.spring_layout(undirected_graph, seed=0, iterations=100)
    points = np.array([layout[node] for node in range(len(graph))]).reshape(-1, 2)
    points -= points.min(axis=0, initial=np.inf)
    return 15 + points / points.max(axis=0, initial=1e-9) * (WIDTH - 30, _GRAPH_HEIGHT - 30)


def _draw_arrowheads(tips: pd.DataFrame) -> alt.Chart:
    """Compute each angle at render time, because a page scales the graph to its own width."""
    heading = f"atan2(datum.dx * width / {WIDTH}, datum.dy)"
    return alt.Chart(tips).mark_point(
        shape="wedge",
        filled=True,
        size=110,
        color=GREY,
        opacity=0.8,
        angle=alt.ExprRef(f"{heading} * 180 / PI"),
        xOffset=alt.ExprRef(f"-datum.gap * sin({heading})"),
        yOffset=alt.ExprRef(f"datum.gap * cos({heading})"),
    )


def _draw_graph(graph: nx.Graph, title: str, colour: str, centre: str | None) -> Chart:
    """Draw a node-link diagram, and label `centre` and the four nodes of highest degree."""
    points, index = _compute_layout(graph), {node: node_index for node_index, node in enumerate(graph)}
    node_records = [
        {"name": node, "links": graph.degree[node]} | attributes for node, attributes in graph.nodes(data=True)
    ]
    nodes = pd.DataFrame(node_records, columns=["name", "links", "role", "community"])
    nodes[["x", "y"]] = points.round(1)
    nodes["area"] = (25 + 300 * nodes.links / max(nodes.links, default=1)).fillna(60)
    endpoints = np.array([(index[a], index[b]) for a, b in graph.edges], dtype=int).reshape(-1, 2)
    endpoints = endpoints[np.argsort(endpoints.max(axis=1), kind="stable")[:_MAX_DRAWN_EDGES]]
    links = pd.DataFrame(points[endpoints].reshape(-1, 4).round(1), columns=["x", "y", "x2", "y2"])
    x = alt.X("x:Q", axis=None, scale=alt.Scale(domain=[0, WIDTH], nice=False))
    y = alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[0, _GRAPH_HEIGHT], nice=False))
    layers = [alt.Chart(links).mark_rule(color=GREY, opacity=0.3).encode(x, y, x2="x2:Q", y2="y2:Q")]
    if graph.is_directed():
        gap = np.sqrt(nodes.area.to_numpy(float)[endpoints[:, 1]]) / 2 + 4
        tips = {"x": links.x2, "y": links.y2, "dx": links.x2 - links.x, "dy": links.y2 - links.y, "gap": gap}
        layers.append(_draw_arrowheads(pd.DataFrame(tips).round(1)).encode(x, y))
    is_coloured_by_role = colour == "role"
    layers.append(
        alt.Chart(nodes)
        .mark_circle(opacity=0.9)
        .encode(
            x,
            y,
            size=alt.Size("area:Q", scale=None),
            color=_encode_role_colour(nodes.role)
            if is_coloured_by_role
            else alt.Color("community:N", title="Community"),
            tooltip=["name:N", "role:N", alt.Tooltip("links:Q", title="links shown")],
        )
    )
    labelled = nodes[nodes.index.isin(nodes.links.astype(int).nlargest(4).index) | (nodes.name == centre)]
    layers.append(alt.Chart(labelled).mark_text(dy=-15, fontWeight=600, color="black").encode(x, y, text="name:N"))
    if len(endpoints) < graph.number_of_edges():
        title += f" ({len(endpoints):,} of {graph.number_of_edges():,} links drawn)"
    return alt.layer(*layers, title=title).properties(width=WIDTH, height=_GRAPH_HEIGHT)
