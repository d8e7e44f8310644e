"""The charts of `trends`. Where `service` is None, a chart shows the service with the most predictions."""

import altair as alt
from duckdb import DuckDBPyConnection

from groundswell.entities.places import get_place_name
from groundswell.plots import BLUE, GREY, Chart
from groundswell.trends.panel import SERVICE_SQL

SERVICES_SQL = "SELECT service FROM backtest_weeks GROUP BY service ORDER BY count(*) DESC, service"
_TASK_FILTER = f"task = $task AND service = coalesce($service, ({SERVICES_SQL} LIMIT 1))"
_TASK_LABELS = {"entry": "Next market", "top_ten": "Top ten"}
_WEEK_AXIS = alt.X(
    "week:T", title=None, scale=alt.Scale(type="utc"), axis=alt.Axis(format="%-d %b %Y", labelOverlap=True)
)
_WEEK_TOOLTIP = alt.Tooltip("utcyearmonthdate(week):T", title="Week of")


def track_record(
    db: DuckDBPyConnection, task: str = "entry", service: str | None = None, place: str | None = None
) -> Chart:
    """Plot the share of each place's ten likeliest songs that came true, beside the simple rule's, over time."""
    rows = db.execute(
        f"""WITH weeks AS (
            SELECT week, sum(hit_count) AS ours, sum(rule_hit_count) AS rule, sum(pick_count) AS picks
            FROM trend_track_record WHERE {_TASK_FILTER} AND is_backtest AND place = coalesce($place, place)
            GROUP BY week
        )
        UNPIVOT (
            SELECT week, sum(ours) OVER recent / sum(picks) OVER recent AS "Groundswell",
                sum(rule) OVER recent / sum(picks) OVER recent AS "Simple rule"
            FROM weeks WINDOW recent AS (ORDER BY week ROWS 3 PRECEDING) ORDER BY week DESC LIMIT 520
        ) ON "Groundswell", "Simple rule" INTO NAME picker VALUE share""",
        {"task": task, "service": service, "place": place},
    ).df()
    title = alt.Title(f"{_TASK_LABELS[task]}: picks that came true", subtitle="Backtest, as a mean of four weeks")
    return (
        alt.Chart(rows, title=title)
        .mark_line()
        .encode(
            _WEEK_AXIS,
            alt.Y("share:Q", title="Share of each place's ten likeliest", axis=alt.Axis(format="%")),
            alt.Color(
                "picker:N", title=None, scale=alt.Scale(domain=["Groundswell", "Simple rule"], range=[BLUE, GREY])
            ),
            tooltip=[_WEEK_TOOLTIP, "picker:N", alt.Tooltip("share:Q", format=".1%")],
        )
    )


def reliability(db: DuckDBPyConnection, task: str = "entry", service: str | None = None) -> Chart:
    """Plot the share that came true against the mean probability, for backtests and for live picks."""
    rows = db.execute(
        f"""SELECT 'Backtest' AS kind, sum(expected_count) / sum(candidate_count) AS predicted,
            sum(hit_count) / sum(candidate_count) AS observed, sum(candidate_count) AS predictions
        FROM backtest_reliability WHERE {_TASK_FILTER} GROUP BY min_probability HAVING predictions >= 20
        UNION ALL SELECT 'Live', avg(probability), avg(is_hit::INTEGER), count(*)
        FROM live_outcomes SEMI JOIN (FROM live_runs WHERE is_in_force) USING (run_id)
        WHERE {_TASK_FILTER} GROUP BY floor(5 * probability) HAVING count(*) >= 20 ORDER BY ALL""",
        {"task": task, "service": service},
    ).df()
    axis, scale = alt.Axis(format="%"), alt.Scale(domain=[0, 1])
    base = alt.Chart(rows).encode(alt.X("predicted:Q", title="Predicted", axis=axis, scale=scale))
    diagonal = base.mark_line(color=GREY, strokeDash=[4, 4]).encode(alt.Y("predicted:Q", title="Came true"))
    points = base.mark_line(point=True).encode(
        alt.Y("observed:Q", title="Came true", axis=axis, scale=scale),
        alt.Color("kind:N", title=None, scale=alt.Scale(domain=["Backtest", "Live"])),
        tooltip=[
            alt.Tooltip("predicted:Q", format=".1%"),
            alt.Tooltip("observed:Q", format=".1%"),
            alt.Tooltip("predictions:Q", format=","),
        ],
    )
    return alt.layer(diagonal, points).properties(title=f"{_TASK_LABELS[task]}: do the probabilities hold?")


def song_ranks(db: DuckDBPyConnection, artist: str, track: str, service: str | None = None, limit: int = 8) -> Chart:
    """Plot a song's weekly rank in the `limit` places where it peaked highest. A line breaks off the chart."""
    rows = db.execute(
        f"""WITH best AS (
            SELECT service, place FROM song_chart_history
            WHERE artist = $artist AND track = $track AND service = coalesce($service, service)
            ORDER BY peak_rank, week_count DESC, place LIMIT $limit
        )
        SELECT *, epoch(week) // 604800 - row_number() OVER (PARTITION BY service, place ORDER BY week) AS run FROM (
            SELECT {SERVICE_SQL} AS service, place, first_day AS week, min(rank) AS rank FROM charts
            WHERE artist = $artist AND coalesce(track, '') = $track AND rank > 0 GROUP BY ALL
        ) SEMI JOIN best USING (service, place) ORDER BY ALL""",
        {"artist": artist, "track": track, "service": service, "limit": limit},
    ).df()
    rows["name"] = rows.place.map(get_place_name)
    return (
        alt.Chart(rows, title="Its rank, where it peaked highest")
        .mark_line(point=alt.OverlayMarkDef(size=14))
        .encode(
            _WEEK_AXIS,
            alt.Y("rank:Q", title="Rank", scale=alt.Scale(type="log", reverse=True, domainMin=1, nice=False)),
            alt.Color("name:N", title=None, legend=alt.Legend(columns=4)),
            detail=["service:N", "run:N"],
            tooltip=[alt.Tooltip("name:N", title="Place"), "service:N", _WEEK_TOOLTIP, "rank:Q"],
        )
    )
