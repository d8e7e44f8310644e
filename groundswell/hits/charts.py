"""The charts of `hits`."""

import altair as alt
from duckdb import DuckDBPyConnection

from groundswell.plots import BLUE, GREY, ORANGE, Chart

_MODEL_SCALE = alt.Scale(domain=["Groundswell", "The paper's", "Speed alone"], range=[BLUE, ORANGE, GREY])
_TRACK_RECORD_SCALE = alt.Scale(
    domain=["Expected", "Came true", "Came true and were picked"], range=[GREY, BLUE, ORANGE]
)
_MODEL_LABEL_SQL = (
    "CASE model WHEN 'groundswell' THEN 'Groundswell' WHEN 'ensemble' THEN 'The paper''s' "
    "WHEN 'regression' THEN 'The paper''s' ELSE 'Speed alone' END"
)


def _build_percent_tooltip(field: str, title: str) -> alt.Tooltip:
    return alt.Tooltip(f"{field}:Q", title=title, format=".1%")


def models_compared(db: DuckDBPyConnection, protocol: str = "rolling") -> Chart:
    """Each model's average precision under `protocol`, with its 95% interval and the base rate."""
    rows = db.execute(
        f"""SELECT if(model LIKE '%speed', model, model || ', ' || feature_set) AS name,
            {_MODEL_LABEL_SQL} AS model_label,
            hit_share, average_precision, average_precision_low AS low, average_precision_high AS high
        FROM hit_evaluation WHERE protocol = ? ORDER BY average_precision DESC, name""",
        [protocol],
    ).df()
    title = "Average precision on unseen songs, with its 95% interval (dashed: chance)"
    models = alt.Chart(rows).encode(
        alt.Y("name:N", sort=None, title=None),
        alt.Color("model_label:N", scale=_MODEL_SCALE, title=None),
        tooltip=[
            alt.Tooltip("name:N", title="Model"),
            _build_percent_tooltip("average_precision", "Average precision"),
        ],
    )
    return alt.layer(
        models.mark_rule(strokeWidth=2).encode(alt.X("low:Q", title=title), alt.X2("high:Q")),
        models.mark_circle(size=110, opacity=1).encode(alt.X("average_precision:Q")),
        alt.Chart(rows.head(1)).mark_rule(color=GREY, strokeDash=[4, 4]).encode(alt.X("hit_share:Q")),
    ).properties(title="Which model finds the hits?", height=alt.Step(30))


def calibration(db: DuckDBPyConnection) -> Chart:
    """A reliability diagram: observed share of hits against predicted probability, per model."""
    rows = db.sql(f"""SELECT {_MODEL_LABEL_SQL} AS model_label, * FROM hit_calibration WHERE model <> 'recent_speed'
        QUALIFY rank() OVER (PARTITION BY model ORDER BY feature_set IN ('extended', 'combined') DESC) = 1""").df()
    scale = alt.Scale(type="sqrt", domain=[0, 1])
    axis = alt.Axis(format="%", values=[0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1])
    bins = alt.Chart(rows).encode(
        alt.X("mean_probability:Q", title="Predicted chance of a hit", scale=scale, axis=axis),
        alt.Color("model_label:N", scale=_MODEL_SCALE, title=None),
        tooltip=[
            alt.Tooltip("song_count:Q", title="Songs"),
            _build_percent_tooltip("mean_probability", "Predicted"),
            _build_percent_tooltip("hit_share", "Were hits"),
        ],
    )
    diagonal = alt.Chart(alt.Data(values=[{"share": 0}, {"share": 1}])).mark_line(color=GREY, strokeDash=[4, 4])
    return alt.layer(
        bins.mark_line(point=True).encode(alt.Y("hit_share:Q", title="Share that were hits", scale=scale, axis=axis)),
        bins.mark_rule(opacity=0.5).encode(alt.Y("hit_share_low:Q"), alt.Y2("hit_share_high:Q")),
        diagonal.encode(x="share:Q", y="share:Q"),
    ).properties(title="Do the chances come true?")


def top_candidates(db: DuckDBPyConnection, count: int = 15) -> Chart:
    """The `count` songs with the highest hit probability whose outcome is not yet known."""
    rows = db.execute(
        """SELECT artist || ' – ' || track AS song, probability, reasons, as_of::DATE::VARCHAR AS day
        FROM hit_predictions WHERE outcome IS NULL ORDER BY probability DESC, song LIMIT ?""",
        [count],
    ).df()
    return (
        alt.Chart(rows, title="The likeliest hits among songs whose outcome is still open", height=alt.Step(20))
        .mark_bar()
        .encode(
            alt.X("probability:Q", title="Chance of a hit", axis=alt.Axis(format="%")),
            alt.Y("song:N", sort=None, title=None),
            tooltip=[
                alt.Tooltip("song:N", title="Song"),
                _build_percent_tooltip("probability", "Chance"),
                alt.Tooltip("reasons:N", title="Reasons"),
                alt.Tooltip("day:N", title="Candidate since"),
            ],
        )
    )


def track_record(db: DuckDBPyConnection, *, as_made: bool = True) -> Chart:
    """Monthly expected and observed hits, from the prediction log if `as_made`, otherwise from the backtest."""
    rows = db.sql(f"""
        UNPIVOT (
            SELECT date_trunc('month', as_of)::DATE::VARCHAR AS month, sum(probability) AS "Expected",
                count_if(is_hit)::DOUBLE AS "Came true",
                count_if(is_hit AND is_predicted_hit)::DOUBLE AS "Came true and were picked"
            FROM {"hit_track_record" if as_made else "hit_predictions"} WHERE is_hit IS NOT NULL GROUP BY ALL
        ) ON * EXCLUDE (month) INTO NAME kind VALUE hits""").df()
    return (
        alt.Chart(rows, title=f"The track record of {'predictions as they were made' if as_made else 'the backtest'}")
        .mark_line(point=True)
        .encode(
            alt.X("utcyearmonth(month):T", title="Month in which the songs became candidates"),
            alt.Y("hits:Q", title="Hits"),
            alt.Color("kind:N", scale=_TRACK_RECORD_SCALE, title=None),
            tooltip=[alt.Tooltip("kind:N", title="Hits"), alt.Tooltip("hits:Q", title="Number", format=".1f")],
        )
    )


def correlations(db: DuckDBPyConnection) -> Chart:
    """Each feature's Spearman correlation with the outcome."""
    rows = db.sql("""SELECT feature, pearson, spearman FROM feature_correlations
        WHERE other = 'outcome' AND spearman IS NOT NULL ORDER BY spearman DESC, feature""").df()
    return (
        alt.Chart(rows, title="What goes with a song's best 30 days?", height=alt.Step(18))
        .mark_bar()
        .encode(
            alt.X("spearman:Q", title="Rank correlation with the outcome"),
            alt.Y("feature:N", sort=None, title=None),
            tooltip=[alt.Tooltip(f"{name}:Q", title=name.title(), format=".2f") for name in ("spearman", "pearson")],
        )
    )
