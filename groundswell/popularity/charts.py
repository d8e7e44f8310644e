"""The charts of `popularity`. Without an artist or a day, each shows the top artist or the latest day."""

from datetime import date

import altair as alt
import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell import popularity
from groundswell.errors import InsufficientDataError
from groundswell.plots import BLUE, GREEN, GREY, ORANGE, Chart
from groundswell.popularity.settings import DEFAULT_SETTINGS, PopularitySettings

METHOD_NAMES = {"gap0": "GAP0", "gap1": "GAP1", "aap": "Average", "topsis": "TOPSIS", "promethee": "PROMETHEE"}
MAX_EVENT_LABELS = 12
_LATEST_DATE_SQL = "(SELECT max(date) FROM artist_popularity)"
_DATE_AXIS = alt.X("date:T", title=None, scale=alt.Scale(type="utc", padding=8))
_DATE_TOOLTIP = alt.Tooltip("utcyearmonthdate(date):T", title="Day")
_SCORE_AXIS = alt.Y("popularity_index:Q", title="Popularity index", scale=alt.Scale(zero=False, padding=8))
_SCORE_TOOLTIP = alt.Tooltip("popularity_index:Q", title="Popularity", format=".1f")


def leaders(
    db: DuckDBPyConnection, artists: list[str] | None = None, days: int = 365, day: date | None = None
) -> Chart:
    """Plot `popularity_index` over the `days` up to `day` for `artists`, by default the latest day's top eight."""
    rows = db.execute(
        f"""SELECT date, artist, popularity_index, coverage FROM artist_popularity
        WHERE coalesce(?, {_LATEST_DATE_SQL}) - date BETWEEN 0 AND ? - 1 AND list_contains(?::VARCHAR[], artist)
        ORDER BY ALL""",
        [day, days, _get_top_artists(db, 8) if artists is None else artists],
    ).df()
    return (
        alt.Chart(rows, title="Popularity" if artists else "The most popular artists")
        .mark_line(point=rows.date.nunique() < 15)
        .encode(
            _DATE_AXIS,
            _SCORE_AXIS,
            alt.Color("artist:N", title=None, legend=alt.Legend(columns=alt.ExprRef("max(floor(width / 130), 1)"))),
            tooltip=["artist:N", _DATE_TOOLTIP, _SCORE_TOOLTIP, alt.Tooltip("coverage:Q", format=".0%")],
        )
    )


def timeline(db: DuckDBPyConnection, artist: str | None = None, days: int = 365, day: date | None = None) -> Chart:
    """Plot one artist under all five methods, each rescaled to the range 0 to 100 (the paper's Figure 3)."""
    artist = artist or _get_default_artist(db)
    rows = db.execute(
        f"""SELECT date, gap0, gap1, aap, 100 * topsis AS topsis, 50 * (promethee + 1) AS promethee
        FROM artist_popularity
        WHERE artist = ? AND coalesce(?, {_LATEST_DATE_SQL}) - date BETWEEN 0 AND ? - 1 ORDER BY date""",
        [artist, day, days],
    ).df()
    lines = (
        alt.Chart(rows.rename(columns=METHOD_NAMES).melt("date", var_name="method"))
        .mark_line(point=len(rows) < 15)
        .encode(
            _DATE_AXIS,
            alt.Y("value:Q", title="Score, on a scale of 0 to 100", scale=alt.Scale(zero=False)),
            alt.Color("method:N", title=None, sort=list(METHOD_NAMES.values())),
            tooltip=["method:N", _DATE_TOOLTIP, alt.Tooltip("value:Q", title="Score", format=".1f")],
        )
    )
    return alt.layer(lines, *_mark_events(db, artist, rows.date)).properties(title=f"{artist}, by method")


def polygon(
    db: DuckDBPyConnection,
    artist: str | None = None,
    day: date | None = None,
    settings: PopularitySettings = DEFAULT_SETTINGS,
) -> Chart:
    """Plot the paper's Figure 1a: each metric extends inward from the outer polygon, and GAP0 is the shaded share."""
    artist = artist or _get_default_artist(db)
    rows = _load_breakdown(db, day, settings)
    rows = rows[rows.artist == artist].dropna(subset="scaled").sort_values(["scaled", "metric"])
    angles = 2 * np.pi * np.arange(len(rows)) / max(len(rows), 1)
    title = f"{artist} on {rows.date.iloc[0]:%Y-%m-%d}" if len(rows) else f"{artist} has no score that day"
    rows = rows.assign(x=np.sin(angles), y=np.cos(angles), label=rows.metric.str.replace("_", " "))
    rows = rows.assign(inner_x=rows.x * (1 - rows.scaled), inner_y=rows.y * (1 - rows.scaled))
    rows = rows.assign(label_x=1.42 * rows.x, label_y=1.14 * rows.y)
    outer, inner = rows[["x", "y"]].to_numpy(), rows[["inner_x", "inner_y"]].to_numpy()
    # Trace the outer polygon, then the inner one in reverse, so that the fill has a hole.
    band = pd.DataFrame(np.concatenate([outer, outer[:1], inner[:1], inner[::-1]]), columns=["x", "y"]).reset_index()

    def encode_position(x: str, y: str) -> tuple[alt.X, alt.Y]:
        x_scale, y_scale = alt.Scale(domain=[-1.8, 1.8], nice=False), alt.Scale(domain=[-1.25, 1.25], nice=False)
        return alt.X(f"{x}:Q", axis=None, scale=x_scale), alt.Y(f"{y}:Q", axis=None, scale=y_scale)

    tooltips = ["metric:N", "state:N", alt.Tooltip("amount:Q", format=",.0f"), alt.Tooltip("scaled:Q", format=".2f")]
    return alt.layer(
        alt.Chart(band)
        .mark_line(fill=BLUE, fillOpacity=0.35, strokeWidth=0)
        .encode(*encode_position("x", "y"), order="index:Q"),
        alt.Chart(band.head(len(outer) + 1))
        .mark_line(color=GREY, strokeWidth=1)
        .encode(*encode_position("x", "y"), order="index:Q"),
        alt.Chart(rows).mark_rule(color=GREY).encode(*encode_position("x", "y"), x2="inner_x:Q", y2="inner_y:Q"),
        alt.Chart(rows)
        .mark_circle(size=60, opacity=1)
        .encode(*encode_position("inner_x", "inner_y"), tooltip=tooltips),
        alt.Chart(rows).mark_text(color=GREY).encode(*encode_position("label_x", "label_y"), text="label:N"),
    ).properties(title=alt.Title(title, subtitle="The shaded share is GAP0"), width=490, height=340)


def scatter(db: DuckDBPyConnection, metric: str | None = None, limit: int = 1000) -> Chart:
    """Plot each method against `metric` on the latest day (the paper's Figure 2).

    `metric` defaults to the evaluation's target.
    """
    metric = metric or db.execute("SELECT min(target_metric) FROM popularity_agreement").fetchall()[0][0] or ""
    rows = db.execute(
        f"""SELECT artist, scaled, {", ".join(METHOD_NAMES)}
        FROM popularity_breakdown JOIN artist_popularity USING (date, artist)
        WHERE metric = ? AND state <> 'no_account' AND scaled IS NOT NULL ORDER BY md5(artist) LIMIT ?""",
        [metric, limit],
    ).df()
    return (
        alt.Chart(rows.rename(columns=METHOD_NAMES).melt(["artist", "scaled"], var_name="method"))
        .mark_circle(size=16, opacity=0.5)
        .encode(
            alt.X("scaled:Q", title="The metric, scaled"),
            alt.Y("value:Q", title="Score"),
            alt.Facet("method:N", title=None, columns=3, sort=list(METHOD_NAMES.values())),
            tooltip=["artist:N", alt.Tooltip("value:Q", title="Score", format=".2f")],
        )
        .resolve_scale(y="independent")
        .properties(title=f"Scores against {metric}, which is one of their inputs", width=170, height=140)
    )


def movers(db: DuckDBPyConnection, days: int = 7, count: int = 8, among: list[str] | None = None) -> Chart:
    """Plot the `count` largest rises and falls of `popularity_index` over `days`. `among` restricts the artists."""
    rows = db.execute(
        """SELECT artist, m.change, arg_max(metric, (c.change * sign(m.change), metric)) AS cause
        FROM popularity_movers m JOIN move_causes c USING (days, artist)
        WHERE days = $days AND ($among IS NULL OR artist IN (SELECT unnest($among::VARCHAR[])))
        GROUP BY artist, m.change
        QUALIFY row_number() OVER (PARTITION BY m.change > 0 ORDER BY abs(m.change) DESC, artist) <= $count
        ORDER BY m.change DESC, artist""",
        {"days": days, "count": count, "among": among},
    ).df()
    return _build_change_bars(rows, "artist", f"Movers over {days} days", alt.Tooltip("cause:N", title="Mostly from"))


def causes(db: DuckDBPyConnection, artist: str | None = None, days: int = 28) -> Chart:
    """Plot each metric's contribution to one artist's change of `popularity_index` over `days`."""
    artist = artist or _get_default_artist(db)
    query = "FROM move_causes WHERE artist = ? AND days = ? ORDER BY change DESC, metric"
    tooltips = (alt.Tooltip(f"amount_{end}:Q", title=end.title(), format=",.0f") for end in ("before", "after"))
    rows = db.execute(query, [artist, days]).df().replace({"metric": "_"}, " ", regex=True)
    return _build_change_bars(rows, "metric", f"What moved {artist} in {days} days", *tooltips)


def outlook(db: DuckDBPyConnection, artist: str | None = None, days: int = 120, day: date | None = None) -> Chart:
    """Plot one artist's `popularity_index` over the `days` up to `day`, with alerts and events."""
    artist = artist or _get_default_artist(db)
    history = db.execute(
        f"""SELECT date, popularity_index, coverage, coalesce(rise.kind, spike.kind) AS kind,
            coalesce(rise.metrics, spike.metrics) AS metrics, coalesce(rise.growth, spike.growth) AS growth
        FROM artist_popularity LEFT JOIN breakout_alerts rise USING (date, artist)
        LEFT JOIN spike_alerts spike USING (date, artist)
        WHERE artist = ? AND coalesce(?, {_LATEST_DATE_SQL}) - date BETWEEN 0 AND ? - 1 ORDER BY date""",
        [artist, day, days],
    ).df()
    line = alt.Chart(history).mark_line(point=len(history) < 15)
    gaps = alt.Chart(history[history.coverage < 1]).mark_circle(color=GREY, size=20, opacity=1)
    tooltips = [_DATE_TOOLTIP, _SCORE_TOOLTIP, alt.Tooltip("coverage:Q", title="Metrics known", format=".0%")]
    alert_tooltips = [_DATE_TOOLTIP, "kind:N", "metrics:N", alt.Tooltip("growth:Q", format="+.0%")]
    alerts = (
        alt.Chart(history[history.kind == kind])
        .mark_point(color=ORANGE, size=size, filled=is_filled, opacity=1)
        .encode(_DATE_AXIS, _SCORE_AXIS, tooltip=alert_tooltips)
        for kind, size, is_filled in (("lasting rise", 120, True), ("spike", 50, False))
    )
    subtitle = "Orange dots are lasting rises, rings are spikes, green lines are events, and grey marks missing metrics"
    return alt.layer(
        line.encode(_DATE_AXIS, _SCORE_AXIS, tooltip=tooltips),
        gaps.encode(_DATE_AXIS, _SCORE_AXIS, tooltip=tooltips),
        *alerts,
        *_mark_events(db, artist, history.date),
    ).properties(title=alt.Title(f"Popularity of {artist}", subtitle=subtitle))


def _mark_events(db: DuckDBPyConnection, artist: str, dates: pd.Series) -> list[alt.Chart]:
    """Return layers with a vertical line for each of the artist's events within `dates`, and names if there are few."""
    rows = db.execute("SELECT date, name, kind FROM events WHERE artist = ? ORDER BY ALL", [artist]).df()
    rows = rows[rows.date.between(dates.min(), dates.max())] if len(dates) else rows.head(0)
    events = alt.Chart(rows).encode(_DATE_AXIS, tooltip=[_DATE_TOOLTIP, alt.Tooltip("name:N", title="Event"), "kind:N"])
    lines = events.mark_rule(color=GREEN, strokeDash=[4, 3], strokeWidth=1.5)
    labels = events.mark_text(color=GREEN, angle=270, align="right", dy=-7, limit=130)
    return [lines, labels.encode(y=alt.value(2), text="name:N")] if len(rows) <= MAX_EVENT_LABELS else [lines]


def agreement(db: DuckDBPyConnection, measure: str = "spearman") -> Chart:
    """Plot each method's mean agreement with the target, with and without the target's platform among its inputs."""
    query = "FROM popularity_comparisons WHERE period = 'all_days' AND measure = ? ORDER BY ALL"
    rows = db.execute(query, [measure]).df()
    protocols = {"held_out": "Without the target's platform", "paper": "With it, as in the paper"}
    rows = rows.assign(method=rows.method.map(METHOD_NAMES), protocol=rows.protocol.map(protocols))
    return (
        alt.Chart(rows, title=f"Agreement with {next(iter(rows.target_metric), 'the target')}", height=220)
        .mark_bar()
        .encode(
            alt.X("similarity:Q", title=f"{measure.replace('_', ' ').capitalize()}, mean over days"),
            alt.Y("method:N", title=None, sort=list(METHOD_NAMES.values())),
            alt.YOffset("protocol:N", sort=list(protocols.values())),
            alt.Color("protocol:N", title=None, sort=list(protocols.values())),
            tooltip=["method:N", "protocol:N", alt.Tooltip("similarity:Q", format=".3f")],
        )
    )


def _get_default_artist(db: DuckDBPyConnection) -> str:
    """Return the latest day's top artist, or "" if there are no scores."""
    top_artists = _get_top_artists(db, 1)
    return top_artists[0] if top_artists else ""


def _get_top_artists(db: DuckDBPyConnection, count: int) -> list[str]:
    query = f"SELECT artist FROM artist_popularity WHERE date = {_LATEST_DATE_SQL} ORDER BY rank, artist LIMIT ?"
    return [artist for (artist,) in db.execute(query, [count]).fetchall()]


def _load_breakdown(db: DuckDBPyConnection, day: date | None, settings: PopularitySettings) -> pd.DataFrame:
    """Compute the breakdown for `day`. Without a `day` or observations, return the stored one of the latest day."""
    try:
        if day is not None:
            return popularity.compute_breakdown(popularity.MetricLoader(db, settings), day)
    except InsufficientDataError:
        pass
    return db.sql("FROM popularity_breakdown").df().astype({"metric": str})


def _build_change_bars(rows: pd.DataFrame, label_column: str, title: str, *tooltips: alt.Tooltip) -> Chart:
    return (
        alt.Chart(rows, title=title, height=alt.Step(24))
        .mark_bar()
        .encode(
            alt.X("change:Q", title="Change in popularity (index points)"),
            alt.Y(f"{label_column}:N", title=None, sort=None),
            color=alt.when(alt.datum.change > 0).then(alt.value(BLUE)).otherwise(alt.value(ORANGE)),
            tooltip=[f"{label_column}:N", alt.Tooltip("change:Q", format="+.2f"), *tooltips],
        )
    )
