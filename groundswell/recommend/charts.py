"""Charts of recommendations and their quality."""

import altair as alt
from duckdb import DuckDBPyConnection

from groundswell.plots import BLUE, GREY, Chart


def quality(db: DuckDBPyConnection) -> Chart:
    """Each method's NDCG on held-out data, with a 95% interval."""
    rows = db.execute("""
        SELECT *, greatest(ndcg - 1.96 * ndcg_error, 0) AS low, ndcg + 1.96 * ndcg_error AS high
        FROM recommendation_evaluation ORDER BY ndcg DESC, method""").df()
    title = "NDCG of the top ten on held-out data"
    base = alt.Chart(rows, height=alt.Step(36)).encode(y=alt.Y("method:N", sort=None, title=None))
    bars = base.mark_bar().encode(
        x=alt.X("ndcg:Q", title=title),
        color=alt.condition("datum.is_default", alt.value(BLUE), alt.value(GREY)),
        tooltip=["method:N", *(alt.Tooltip(f"{name}:Q", format=".3f") for name in ("ndcg", "recall", "coverage"))],
    )
    intervals = base.mark_rule(color="black").encode(x=alt.X("low:Q", title=title), x2="high:Q")
    return alt.layer(bars, intervals, title="How well each method finds what members went on to like")


def signals(db: DuckDBPyConnection) -> Chart:
    """The weight of each signal in the blend."""
    rows = db.execute("FROM recommendation_signals ORDER BY weight DESC, signal").df()
    return (
        alt.Chart(rows, title="What the blend relies on", height=alt.Step(26))
        .mark_bar()
        .encode(
            x=alt.X("weight:Q", title="Weight in the score"),
            y=alt.Y("signal:N", sort=None, title=None),
            tooltip=["signal:N", "weight:Q", alt.Tooltip("validation_ndcg:Q", title="NDCG alone")],
        )
    )


def most_recommended(db: DuckDBPyConnection, count: int = 15) -> Chart:
    """The `count` songs that are recommended to the largest share of members."""
    rows = db.execute(
        """SELECT song, count(*) / (SELECT count(DISTINCT member) FROM recommendations) AS share
        FROM recommendations GROUP BY song ORDER BY share DESC, song LIMIT ?""",
        [count],
    ).df()
    return (
        alt.Chart(rows, title="The most recommended songs")
        .mark_bar()
        .encode(
            x=alt.X("share:Q", title="Share of members who get it", axis=alt.Axis(format="%")),
            y=alt.Y("song:N", sort=None, title=None),
            tooltip=["song:N", alt.Tooltip("share:Q", format=".1%")],
        )
    )


def member_list(db: DuckDBPyConnection, member: str) -> Chart:
    """The first 50 recommendations of `member`, with scores and reasons."""
    rows = db.execute("FROM recommendations WHERE member = ? ORDER BY rank LIMIT 50", [member]).df()
    return (
        alt.Chart(rows, title=f"Recommendations for {member}")
        .mark_bar()
        .encode(
            x=alt.X("score:Q", title="Score"),
            y=alt.Y("song:N", sort=None, title=None),
            tooltip=["rank:Q", "song:N", "reason:N", alt.Tooltip("predicted_rating:Q", title="predicted rating")],
        )
    )
