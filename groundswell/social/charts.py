"""The charts of `social`. Those that Dagster stores show listener names only in tooltips, never in the image."""

import altair as alt
import networkx as nx
import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.plots import BLUE, GREY, ORANGE, WIDTH, Chart

MAX_POINTS = 2000


def _encode_colors(field: str, colors: dict[str, str]) -> alt.Color:
    return alt.Color(f"{field}:N", scale=alt.Scale(domain=list(colors), range=list(colors.values())), title=None)


def homophily(db: DuckDBPyConnection) -> Chart:
    """Histograms of mean cosine with friends, strangers and shuffled tags (the hit-song paper's Figure 3)."""
    rows = db.sql("""
        SELECT comparison, least(floor(cosine * 40), 39) / 40 AS low, low + 1 / 40 AS high,
            count(*) / sum(count(*)) OVER (PARTITION BY comparison) AS share
        FROM (
            SELECT homophily AS "Friends", with_strangers AS "Strangers", with_shuffled AS "Shuffled tags"
            FROM listener_homophily
        ) UNPIVOT (cosine FOR comparison IN (COLUMNS(*))) GROUP BY comparison, low ORDER BY ALL""").df()
    return (
        alt.Chart(rows, title="Are friends' tastes more alike than strangers'?")
        .mark_bar(opacity=0.6)
        .encode(
            alt.X("low:Q", bin="binned", title="A listener's mean cosine of taste", scale=alt.Scale(domain=[0, 1])),
            alt.X2("high:Q"),
            alt.Y("share:Q", stack=None, title="Share of listeners", axis=alt.Axis(format="%")),
            _encode_colors("comparison", {"Friends": BLUE, "Strangers": ORANGE, "Shuffled tags": GREY}),
            tooltip=[
                alt.Tooltip("comparison:N", title="With"),
                alt.Tooltip("share:Q", title="Listeners", format=".1%"),
            ],
        )
    )


def influenced_share(db: DuckDBPyConnection, window_hours: int | None = None) -> Chart:
    """Monthly share of influenced first listens, observed and under the null model. Defaults to the longest window."""
    rows = db.execute(
        """FROM (
            SELECT month::VARCHAR AS month, influenced / first_listens AS "Observed",
                by_chance / first_listens AS "By chance"
            FROM influence_months WHERE window_hours = coalesce(?, (SELECT max(window_hours) FROM influence_months))
        ) UNPIVOT (share FOR kind IN ("Observed", "By chance"))""",
        [window_hours],
    ).df()
    month, has_null_model = "utcyearmonth(month):T", (rows["kind"] == "By chance").any()
    colors = {"Observed": ORANGE} | ({"By chance": GREY} if has_null_model else {})
    title = "How many first listens follow a friend's?"
    return (
        alt.Chart(rows, title=f"{title} The gap between the lines points to influence" if has_null_model else title)
        .mark_line(point=len(rows) < 100)
        .encode(
            alt.X(month, title="Month"),
            alt.Y("share:Q", title="Share of first listens", axis=alt.Axis(format="%")),
            _encode_colors("kind", colors),
            tooltip=[alt.Tooltip(month, title="Month"), alt.Tooltip("share:Q", title="Share", format=".1%")],
        )
    )


def influencers_and_followers(db: DuckDBPyConnection) -> Chart:
    """Weighted out-degree against in-degree, for the top 100 influencers and a deterministic sample of the rest."""
    rows = db.sql(f"""
        SELECT listener, influence_degree, times_influenced,
            if(influence_degree > times_influenced, 'Mostly leads', 'Mostly follows') AS role
        FROM influence_measures JOIN listener_names USING (listener_id)
        ORDER BY row_number() OVER (ORDER BY influence_degree DESC, listener) > 100, hash(listener)
        LIMIT {MAX_POINTS}""").df()
    scale, axis = alt.Scale(type="symlog"), alt.Axis(values=[0, *(10**power for power in range(8))])
    return (
        alt.Chart(rows, title="Who leads, and who follows?")
        .mark_circle(size=24, opacity=0.6)
        .encode(
            alt.X("times_influenced:Q", title="Times they followed a friend", scale=scale, axis=axis),
            alt.Y("influence_degree:Q", title="Times a friend followed them", scale=scale, axis=axis),
            _encode_colors("role", {"Mostly leads": ORANGE, "Mostly follows": BLUE}),
            tooltip=[
                alt.Tooltip("listener:N", title="Listener"),
                alt.Tooltip("influence_degree:Q", title="Led"),
                alt.Tooltip("times_influenced:Q", title="Followed"),
            ],
        )
    )


def triads(db: DuckDBPyConnection) -> Chart:
    """Log ratio of observed to expected triad counts (the hit-song paper's Figure 2).

    Adds 1 to both, because either can be 0.
    """
    rows = db.sql("""SELECT *, log10((observed + 1) / (expected + 1)) AS excess,
        if(excess > 0, 'More than by chance', 'Fewer') AS side FROM triad_census""").df()
    axis = alt.Axis(labelExpr="'×' + format(pow(10, datum.value), ',.2~r')")
    return (
        alt.Chart(rows, title="Which patterns of three listeners stand out?")
        .mark_bar()
        .encode(
            alt.X("triad:N", title="Triad: its mutual, one-way and absent links", axis=alt.Axis(labelAngle=0)),
            alt.Y("excess:Q", title="Count, against shuffled networks", axis=axis),
            _encode_colors("side", {"More than by chance": BLUE, "Fewer": ORANGE}),
            tooltip=[
                alt.Tooltip("observed:Q", title="Observed", format=","),
                alt.Tooltip("expected:Q", title="Expected", format=",.1f"),
                alt.Tooltip("z_score:Q", title="z-score", format=".1f"),
            ],
        )
        .properties(width=WIDTH)
    )


def cascade(db: DuckDBPyConnection, artist: str, track: str, listeners: int = 80) -> Chart:
    """A song's first `listeners` in time order, with an arc from each influencer (the hit-song paper's Figure 1c)."""
    rows = db.execute(
        """SELECT listener, influencer, first_listened_at::VARCHAR AS listened_at,
            dense_rank() OVER (ORDER BY first_listened_at, listener) AS position
        FROM cascades WHERE artist = ? AND track = ? QUALIFY position <= ? ORDER BY position, influencer""",
        [artist, track, listeners],
    ).df()
    nodes = rows.drop_duplicates("listener").assign(y=0)
    nodes["discovery"] = np.where(nodes["influencer"].isna(), "Found it alone", "Followed a friend")
    edges = rows.merge(nodes[["listener", "position"]], left_on="influencer", right_on="listener", suffixes=("", "_0"))
    arcs = edges.reset_index().merge(pd.DataFrame({"angle": np.linspace(0, np.pi, 17)}), how="cross")
    radius = (arcs["position"] - arcs["position_0"]).astype(float) / 2
    arcs = arcs[["index"]].assign(
        position=arcs["position"] - radius * (1 + np.cos(arcs["angle"])), y=np.sqrt(radius) * np.sin(arcs["angle"])
    )
    x = alt.X("position:Q", title="Listeners, in order of their first listen", axis=alt.Axis(grid=False))
    y = alt.Y("y:Q", axis=None, scale=alt.Scale(padding=12))
    tooltip = [alt.Tooltip(f"{name}:N", title=name.title()) for name in ("listener", "listened_at", "influencer")]
    colors = _encode_colors("discovery", {"Found it alone": BLUE, "Followed a friend": ORANGE})
    return alt.layer(
        alt.Chart(arcs).mark_line(color=ORANGE, strokeWidth=1, opacity=0.7).encode(x, y, detail="index:N"),
        alt.Chart(nodes).mark_circle(size=50, opacity=1).encode(x, y, colors, tooltip=tooltip),
    ).properties(title=f"How {track} by {artist} spread", height=180)


def neighborhood(db: DuckDBPyConnection, listener: str, friends: int = 40) -> Chart:
    """The influencer subgraph of `listener` and the `friends` with the highest edge weight to or from them."""
    edges = db.execute(
        """WITH max_window_edges AS (
            FROM influence_edges WHERE window_hours = (SELECT max(window_hours) FROM influence_edges)
        ), top_friends AS (
            SELECT if(follower = $1, influencer, follower) AS name FROM max_window_edges
            WHERE $1 IN (influencer, follower)
            GROUP BY name ORDER BY sum(weight) DESC, name LIMIT $2
        ), members AS (FROM top_friends UNION SELECT $1)
        SELECT influencer, follower, weight FROM max_window_edges
        WHERE influencer IN (FROM members) AND follower IN (FROM members) ORDER BY ALL""",
        [listener, friends],
    ).df()
    network = nx.from_pandas_edgelist(edges, "influencer", "follower", "weight", create_using=nx.DiGraph)
    layout = nx.spring_layout(network.to_undirected(), weight=None, seed=0)
    nodes = pd.DataFrame(
        [
            (name, *layout[name], out_weight, name == listener)
            for name, out_weight in network.out_degree(weight="weight")
        ],
        columns=["name", "x", "y", "out_weight", "is_center"],
    )
    positions = nodes.set_index("name")[["x", "y"]]
    edges = edges.join(positions, on="influencer").join(positions.add_suffix("2"), on="follower")
    x, y = (
        channel(f"{name}:Q", axis=None, scale=alt.Scale(padding=30)) for channel, name in ((alt.X, "x"), (alt.Y, "y"))
    )
    width = alt.StrokeWidth("weight:Q", scale=alt.Scale(range=[0.5, 5]), legend=None)
    node_chart = alt.Chart(nodes).encode(x, y)
    return alt.layer(
        alt.Chart(edges).mark_rule(color=GREY, opacity=0.4).encode(x, y, width, x2="x2:Q", y2="y2:Q"),
        node_chart.mark_circle(opacity=1).encode(
            alt.Size("out_weight:Q", scale=alt.Scale(range=[30, 500]), title="Songs passed on here"),
            color=alt.condition("datum.is_center", alt.value(ORANGE), alt.value(BLUE)),
            tooltip=[alt.Tooltip("name:N", title="Listener"), alt.Tooltip("out_weight:Q", title="Led")],
        ),
        node_chart.mark_text(dy=-15, color=GREY).encode(text="name:N"),
    ).properties(title=f"Influence around {listener}", height=400)
