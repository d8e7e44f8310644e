"""The charts of `places`."""

import altair as alt
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.entities.places import get_place_name
from groundswell.plots import BLUE, GREY, ORANGE, Chart

_NETWORK_FILTER = "region = $region AND genre = $genre"
_WEEK_AXIS = alt.X("week:T", title=None, scale=alt.Scale(type="utc", padding=12), axis=alt.Axis(format="%-d %b %Y"))
_PLACE_TOOLTIP = alt.Tooltip("name:N", title="Place")
_WEEK_TOOLTIP = alt.Tooltip("utcyearmonthdate(week):T", title="Week of")


def network(db: DuckDBPyConnection, region: str = "all", genre: str = "all", limit: int = 30) -> Chart:
    """Plot the paper's Figure 3 for up to `limit` places.

    The y axis is PageRank, node size is weighted in-degree, and edge colour is lag. Only places with an edge show.
    """
    parameters = {"region": region, "genre": genre}
    nodes = db.execute(
        f"""FROM place_leadership WHERE {_NETWORK_FILTER} AND follower_count + leader_count > 0
        ORDER BY follower_count + leader_count DESC, pagerank DESC, place LIMIT $limit""",
        parameters | {"limit": limit},
    ).df()
    nodes = _add_names(nodes).sort_values(["pagerank", "place"])
    # Golden-ratio spacing separates nodes of similar PageRank, so that their labels do not overlap.
    nodes["x"] = pd.Series(range(len(nodes)), nodes.index).mul(0.618).mod(1).rank()
    edges = db.execute(f"FROM leadership_edges WHERE {_NETWORK_FILTER} ORDER BY correlation", parameters).df()
    edges = edges.merge(nodes[["place", "x", "pagerank"]], left_on="follower", right_on="place")
    edges = edges.merge(nodes[["place", "x", "pagerank"]], left_on="leader", right_on="place", suffixes=("", "_to"))
    lag_labels = ["1 to 3 weeks", "4 or more"]
    edges["lag"] = [lag_labels[0] if lag <= 3 else lag_labels[1] for lag in edges.lag_weeks]
    x = alt.X("x:Q", axis=None, scale=alt.Scale(domain=[0, len(nodes) + 1], nice=False))
    y = alt.Y("pagerank:Q", title="PageRank", scale=alt.Scale(type="log", nice=False, padding=30))
    lines = alt.Chart(edges).mark_rule(opacity=0.5)
    circles = alt.Chart(nodes).mark_circle(color=ORANGE, opacity=1)
    subtitle = "Lines join followers to their leaders, who stand higher" if len(edges) else "There is no edge to show"
    return alt.layer(
        lines.encode(
            x,
            y,
            alt.Color("lag:N", title="Lag", scale=alt.Scale(domain=lag_labels, range=[GREY, BLUE])),
            alt.StrokeWidth("correlation:Q", legend=None, scale=alt.Scale(range=[0.3, 2.5])),
            x2="x_to:Q",
            y2="pagerank_to:Q",
            tooltip=["follower:N", "leader:N", "lag_weeks:Q", alt.Tooltip("correlation:Q", format=".2g")],
        ),
        circles.encode(
            x,
            y,
            alt.Size("weighted_in_degree:Q", legend=None, scale=alt.Scale(range=[40, 500])),
            tooltip=[_PLACE_TOOLTIP, alt.Tooltip("follower_count:Q", title="Followers")],
        ),
        alt.Chart(nodes).mark_text(dy=-18, fontWeight=600, color=ORANGE).encode(x, y, text="name:N"),
    ).properties(title=alt.Title(f"Who leads: {_format_network_label(region, genre)}", subtitle=subtitle), height=400)


def dendrogram(db: DuckDBPyConnection) -> Chart:
    """Plot the taste dendrogram, with places coloured by cluster (the paper's Figure 1)."""
    leaves = _add_names(db.sql("SELECT *, 0 AS distance FROM taste_clusters").df())
    if leaves.service.nunique() > 1:
        leaves["name"] += " (" + leaves.service + ")"
    branches = alt.Chart(db.sql("FROM taste_tree").df()).mark_rule(color=GREY)
    y = alt.Y("position:Q", axis=None, scale=alt.Scale(domain=[len(leaves), -1], nice=False))
    x = alt.X("distance:Q", title="Mean distance between tastes")
    labels = alt.Chart(leaves).mark_text(align="right", dx=-4, fontWeight=600)
    return alt.layer(
        branches.encode(x, y, x2="parent_distance:Q"),
        branches.encode(alt.X("parent_distance:Q", title="Mean distance between tastes"), y, y2="parent_position:Q"),
        labels.encode(x, y, alt.Color("cluster:N", legend=None), text="name:N", tooltip=[_PLACE_TOOLTIP, "cluster:N"]),
    ).properties(title="Places with similar tastes", height=max(16 * len(leaves), 240), width=560)


def size_and_leadership(db: DuckDBPyConnection, region: str = "all", genre: str = "all") -> Chart:
    """Plot PageRank against population, for the places of one network that have a population."""
    rows = db.execute(
        f"""SELECT place, population, pagerank FROM place_leadership
        JOIN (SELECT place, population FROM places) USING (place) WHERE {_NETWORK_FILTER} AND population > 0""",
        {"region": region, "genre": genre},
    ).df()
    return (
        alt.Chart(_add_names(rows), title=f"Do larger places lead? {_format_network_label(region, genre).capitalize()}")
        .mark_circle(size=70)
        .encode(
            alt.X("population:Q", title="Population", scale=alt.Scale(type="log")),
            alt.Y("pagerank:Q", title="PageRank"),
            tooltip=[_PLACE_TOOLTIP, alt.Tooltip("population:Q", format=",")],
        )
    )


def forecast_gains(db: DuckDBPyConnection, horizon_weeks: int = 1, limit: int = 30) -> Chart:
    """Plot each place's reduction in squared forecast error from adding its leaders, with 95% intervals."""
    rows = db.execute(
        """FROM leader_forecast_gains WHERE horizon_weeks = ? AND baseline = 'global_trend'
        ORDER BY place = 'all' DESC, gain DESC, place LIMIT ?""",
        [horizon_weeks, limit],
    ).df()
    rows = _add_names(rows)
    base = alt.Chart(rows).encode(alt.Y("name:N", title=None, sort=list(rows.name)))
    axis, title = alt.Axis(format="%"), "Squared error saved, against own history and the global trend"
    return alt.layer(
        base.mark_rule().encode(alt.X("low:Q", title=title, axis=axis), x2="high:Q"),
        base.mark_circle(size=60, opacity=1).encode(
            alt.X("gain:Q", title=title), tooltip=[_PLACE_TOOLTIP, alt.Tooltip("gain:Q", format=".1%")]
        ),
    ).properties(title=f"What leaders add to a {horizon_weeks}-week forecast", height=alt.Step(16))


def periods(db: DuckDBPyConnection, limit: int = 20) -> Chart:
    """Plot the number of followers of the top `limit` leaders in each rolling period."""
    rows = db.execute(
        """SELECT strftime(last_week, '%Y-%m-%d') AS ending, leader, count(*) AS followers FROM leadership_periods
        WHERE leader IN (SELECT leader FROM leadership_periods GROUP BY ALL ORDER BY count(*) DESC, leader LIMIT ?)
        GROUP BY ALL ORDER BY ALL""",
        [limit],
    ).df()
    return (
        alt.Chart(_add_names(rows.assign(place=rows.leader)), title="Leaders over time", height=alt.Step(18), width=560)
        .mark_rect()
        .encode(
            alt.X("ending:O", title="Period ending", axis=alt.Axis(labelAngle=0, labelOverlap=True)),
            alt.Y("name:N", title=None, sort="-color"),
            alt.Color("followers:Q", title="Followers", scale=alt.Scale(scheme="blues", domainMin=0)),
            tooltip=[_PLACE_TOOLTIP, "ending:O", "followers:Q"],
        )
    )


def coming(db: DuckDBPyConnection, place: str | None = None, count: int = 15) -> Chart:
    """Plot the top `count` artists predicted to rise in `place`, by default the first place that has any."""
    place = place or db.execute("SELECT min(place) FROM coming_artists").fetchall()[0][0]
    rows = db.execute("FROM coming_artists WHERE place = ? AND rank <= ? ORDER BY rank", [place, count]).df()
    return (
        alt.Chart(rows, title=f"Coming to {get_place_name(place)}" if place else "No predictions", height=alt.Step(18))
        .mark_bar()
        .encode(
            alt.X("rise:Q", title="Songs expected to enter within four weeks"),
            alt.Y("artist:N", title=None, sort=None),
            tooltip=["artist:N", alt.Tooltip("track:N", title="Likeliest song"), "reasons:N"],
        )
    )


def timing(db: DuckDBPyConnection, limit: int = 60) -> Chart:
    """Plot how early or late the `limit` places with the most shared songs get them, with 95% intervals."""
    rows = db.execute(
        "FROM (FROM place_timing ORDER BY song_count DESC, place LIMIT ?) ORDER BY weeks_later, place", [limit]
    ).df()
    rows = _add_names(rows)
    base = alt.Chart(rows).encode(alt.Y("name:N", title=None, sort=list(rows.name)))
    title = "Weeks later than the same songs' other places"
    color = alt.when(alt.datum.high < 0).then(alt.value(ORANGE)).when(alt.datum.low > 0).then(alt.value(BLUE))
    return alt.layer(
        base.mark_rule(color=GREY).encode(alt.X("low:Q", title=title), x2="high:Q"),
        base.mark_circle(size=60, opacity=1).encode(
            alt.X("weeks_later:Q", title=title),
            color=color.otherwise(alt.value(GREY)),
            tooltip=["name:N", alt.Tooltip("weeks_later:Q", format="+.1f"), alt.Tooltip("song_count:Q", title="Songs")],
        ),
    ).properties(title="Who gets songs early, and who late", height=alt.Step(15))


def journey(db: DuckDBPyConnection, artist: str | None = None, limit: int = 40) -> Chart:
    """Plot an artist's arrival week in each place. The default is the latest artist with the most arrivals."""
    default_artist_sql = """SELECT artist FROM artist_arrivals WHERE NOT was_already_there
        GROUP BY ALL ORDER BY count(*) DESC, min(week) DESC, artist LIMIT 1"""
    artist = artist or next((name for (name,) in db.execute(default_artist_sql).fetchall()), "")
    rows = db.execute("FROM artist_arrivals WHERE artist = ? ORDER BY week, place LIMIT ?", [artist, limit]).df()
    return (
        alt.Chart(_add_names(rows), title=f"Where {artist} broke first", height=alt.Step(16))
        .mark_circle(size=70, opacity=1)
        .encode(
            _WEEK_AXIS,
            alt.Y("name:N", title=None, sort=None),
            color=alt.when(alt.datum.was_already_there).then(alt.value(GREY)).otherwise(alt.value(BLUE)),
            tooltip=[
                _PLACE_TOOLTIP,
                _WEEK_TOOLTIP,
                alt.Tooltip("was_already_there:N", title="Before the charts begin"),
            ],
        )
    )


def _add_names(rows: pd.DataFrame) -> pd.DataFrame:
    """Add each place's full name, for labels. Links still need `place`."""
    return rows.assign(name=[place if place == "all" else get_place_name(place) for place in rows.place])


def _format_network_label(region: str, genre: str) -> str:
    return f"{'all places' if region == 'all' else region}, {'all music' if genre == 'all' else genre}"
