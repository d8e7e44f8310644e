"""Charts of hubness, artist consistency and per-track component activations."""

import altair as alt
import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.audio.analysis import ACTIVATION_STEPS
from groundswell.plots import BLUE, GREEN, GREY, ORANGE, WIDTH, Chart

_VARIANT_LABEL_SQL = "method || if(dropped_share > 0, format(' {:.0f}%', 100 * dropped_share), '')"
_MAX_MATRIX_TRACKS = 40


def activation_gram(db: DuckDBPyConnection, path: str | None = None) -> Chart:
    """Heatmap of each plain-mixture component's log-likelihood over time.

    `path` defaults to a file with a hidden track, if there is one.
    """
    matches = db.execute(
        """SELECT title, duration_s, activations FROM audio_models JOIN audio_files USING (path)
        WHERE problem IS NULL AND path = coalesce(?, path)
        ORDER BY path IN (SELECT path FROM hidden_tracks) DESC, path LIMIT 1""",
        [path],
    ).fetchall()
    title, duration_s, activation_bytes = matches[0] if matches else ("no track", 0, b"")
    log_likelihoods = -np.frombuffer(activation_bytes, np.uint8).reshape(-1, ACTIVATION_STEPS).astype(int)
    log_likelihoods = log_likelihoods[np.argsort(log_likelihoods.argmax(axis=1), kind="stable")]
    components, steps = np.indices(log_likelihoods.shape).reshape(2, -1)
    times = (np.array([steps, steps + 1]) * duration_s / ACTIVATION_STEPS).round(2)
    rows = pd.DataFrame(
        {"component": components + 1, "start": times[0], "end": times[1], "fit": log_likelihoods.ravel()}
    )
    color_scale = alt.Scale(scheme="viridis", domain=[-150, -40], clamp=True)
    return (
        alt.Chart(rows, title=f"Activation-gram of {title}", width=WIDTH, height=300)
        .mark_rect()
        .encode(
            x=alt.X("start:Q", title="Seconds", scale=alt.Scale(nice=False), axis=alt.Axis(grid=False)),
            x2="end:Q",
            y=alt.Y("component:O", title="Component, by when it fits best", axis=alt.Axis(labelOverlap=True)),
            color=alt.Color("fit:Q", title="Log-likelihood", scale=color_scale),
            tooltip=["component:O", alt.Tooltip("start:Q", title="second"), alt.Tooltip("fit:Q", title="fit")],
        )
    )


def artist_matrix(db: DuckDBPyConnection, artist: str | None = None, method: str = "plain") -> Chart:
    """Heatmap of distances between an artist's tracks. `artist` defaults to the highest mean-to-median ratio."""
    matches = db.execute(
        """SELECT artist FROM artist_consistency WHERE method = ? AND artist = coalesce(?, artist)
        ORDER BY mean_distance / (median_distance + 1e-9) DESC, artist LIMIT 1""",
        [method, artist],
    ).fetchall()
    artist = matches[0][0] if matches else artist or "no artist"
    rows = db.execute(
        """WITH pairs AS (FROM artist_distances WHERE method = $method AND artist = $artist), named AS (
            SELECT path, title || if(count(*) OVER same_title > 1,
                ' #' || row_number() OVER (same_title ORDER BY path), '') AS name
            FROM audio_files WHERE path IN (SELECT unnest([path, other_path]) FROM pairs)
            WINDOW same_title AS (PARTITION BY title) ORDER BY path LIMIT $max_tracks)
        SELECT a.name AS one, b.name AS other, greatest(distance, 1e-6) AS distance
        FROM (SELECT path, other_path, distance FROM pairs UNION ALL SELECT other_path, path, distance FROM pairs) p
        JOIN named a ON a.path = p.path JOIN named b ON b.path = other_path ORDER BY ALL""",
        {"method": method, "artist": artist, "max_tracks": _MAX_MATRIX_TRACKS},
    ).df()
    return (
        alt.Chart(rows, title=f"Distances between tracks of {artist} ({method})", width=340, height=340)
        .mark_rect()
        .encode(
            x=alt.X("one:N", title=None),
            y=alt.Y("other:N", title=None),
            color=alt.Color("distance:Q", title="Distance", scale=alt.Scale(type="log", scheme="yelloworangered")),
            tooltip=["one:N", "other:N", alt.Tooltip("distance:Q", format=".3~g")],
        )
    )


def hubness_histograms(db: DuckDBPyConnection, method: str | None = None) -> Chart:
    """Histograms of k-occurrence for each unhomogenised method or, with `method`, for `plain` and its thresholds."""
    rows = db.execute(
        f"""SELECT {_VARIANT_LABEL_SQL} AS variant, k_occurrence // step * step AS low, low + step AS high,
            CASE WHEN is_hub THEN 'hub' WHEN is_anti_hub THEN 'anti-hub' ELSE 'other' END AS kind, count(*) AS tracks
        FROM track_hubness, (SELECT max(k_occurrence) // 50 + 1 AS step FROM track_hubness)
        WHERE method = 'plain' OR if($method::VARCHAR IS NULL, dropped_share = 0, method = $method)
        GROUP BY variant, low, step, kind, method, dropped_share
        ORDER BY method <> 'plain', method = 'default', dropped_share, low, kind""",
        {"method": method},
    ).df()
    color_scale = alt.Scale(domain=["anti-hub", "other", "hub"], range=[BLUE, GREY, ORANGE])
    return (
        alt.Chart(rows, title="How often tracks are among others' nearest", width=WIDTH, height=90)
        .mark_bar()
        .encode(
            x=alt.X("low:Q", bin="binned", title="Lists that a track is in", axis=alt.Axis(format="d", tickCount=12)),
            x2="high:Q",
            y=alt.Y("tracks:Q", title="Tracks", stack=True),
            color=alt.Color("kind:N", title=None, scale=color_scale),
            row=alt.Row("variant:N", sort=list(rows.variant.unique()), title=None),
            tooltip=[alt.Tooltip("low:Q", title="lists"), "tracks:Q"],
        )
    )


def hubness_against_removed(
    db: DuckDBPyConnection, method: str = "by_activation", dropped_share: float | None = None
) -> Chart:
    """Scatter plot of components removed against k-occurrence under `plain`, one point per track.

    Uses the studied threshold nearest to `dropped_share`, which defaults to 0.1.
    """
    rows = db.execute(
        """SELECT title, h.artist, h.components_removed, p.k_occurrence AS before, h.k_occurrence AS after
        FROM track_hubness h JOIN track_hubness p ON p.path = h.path AND p.method = 'plain'
        JOIN audio_files f ON f.path = h.path WHERE h.method = ?
        QUALIFY rank() OVER (ORDER BY abs(h.dropped_share - ?), h.dropped_share) = 1 ORDER BY h.path""",
        [method, dropped_share or 0.1],
    ).df()
    return (
        alt.Chart(rows, title=f"Hubness against components removed {method.replace('_', ' ')}")
        .mark_circle(size=60, opacity=0.6)
        .encode(
            x=alt.X("before:Q", title="Lists that the track was in before"),
            y=alt.Y("components_removed:Q", title="Components removed", axis=alt.Axis(tickMinStep=1)),
            tooltip=["title:N", "artist:N", "before:Q", "after:Q"],
        )
    )


def methods(db: DuckDBPyConnection) -> Chart:
    """Bar charts of artist R-precision and 5-occurrence skewness for each method and threshold."""
    rows = db.execute(f"""
        SELECT {_VARIANT_LABEL_SQL} AS variant, method, r_precision, five_occurrence_skew, p_value FROM audio_evaluation
        ORDER BY dropped_share > 0, method, dropped_share""").df()
    base = alt.Chart(rows, width=270).mark_bar()
    base = base.encode(
        color=alt.condition("datum.method == 'default'", alt.value(GREEN), alt.value(GREY)),
        tooltip=["variant:N", *(alt.Tooltip(f"{name}:Q", format=".3f") for name in rows.columns[2:])],
    )
    return alt.hconcat(
        base.encode(alt.X("r_precision:Q", title="Artist R-precision"), alt.Y("variant:N", sort=None, title=None)),
        base.encode(
            alt.X("five_occurrence_skew:Q", title="Hubness (skew of 5-occurrence)"),
            alt.Y("variant:N", sort=None, axis=None),
        ),
        title="How well each method finds the same artist, and how fairly",
    )


def consistency(db: DuckDBPyConnection, method: str = "default") -> Chart:
    """Scatter plot of R-precision against median within-artist distance, one point per artist."""
    rows = db.execute("FROM artist_consistency WHERE method = ? ORDER BY rank", [method]).df()
    return (
        alt.Chart(rows, title=f"Artists' consistency ({method})")
        .mark_circle(size=80)
        .encode(
            x=alt.X("median_distance:Q", title="Median distance between the artist's tracks"),
            y=alt.Y("r_precision:Q", title="R-precision"),
            tooltip=["artist:N", "rank:Q", alt.Tooltip("track_count:Q", title="tracks")],
        )
    )
