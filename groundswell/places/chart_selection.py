"""Selects the charts to study, from one source per place. A source is a service and the weekday that starts its weeks.

Services count different events with different delays, so mixing two sources would produce spurious leads.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from duckdb import ColumnExpression, ConstantExpression, DuckDBPyConnection

from groundswell.errors import InsufficientDataError, UserError
from groundswell.places.settings import DEFAULT_SETTINGS, PlacesSettings
from groundswell.trends.panel import SERVICE_SQL, ChartPanel, load_panels

LISTENS_SERVICE = "listens"  # The service of charts made from located listeners.
RANKS_ONLY_TOP_COUNT = 1000  # Arbitrary, because charts are normalized to unit length.


def choose_charts(db: DuckDBPyConnection, settings: PlacesSettings) -> tuple[pd.DataFrame, list[str]]:
    """Return one row per selected weekly chart, and notes for the user on what was skipped.

    The column `row` is the place's index by activity. Creates the view `chart_entries` on `db`. Raises
    `InsufficientDataError` with fewer than two places.
    """
    _create_entries_view(db, settings)
    all_charts = db.sql(
        """SELECT place, week, service, weekday, count(*) AS entry_count, count(artist) AS named_count,
            count(count) AS counted_count,
            coalesce(sum(round(count)), 0) AS total, service || ', from ' || dayname(week + weekday) AS source
        FROM chart_entries GROUP BY place, week, service, weekday HAVING named_count > 0 ORDER BY ALL"""
    ).df()
    if all_charts.place.nunique() < 2:
        raise InsufficientDataError(
            f"Comparing places needs charts of two or more, and there are {all_charts.place.nunique()}. "
            "Add some with `groundswell import charts FILE`, or listens whose `listeners` have a city or country."
        )
    charts = _select_source_per_place(all_charts)
    ranked_places = _rank_places_by_activity(charts)
    notes = []
    if unnamed_count := (charts.entry_count - charts.named_count).sum():
        notes.append(f"Left out {unnamed_count:,} chart entries that name no artist.")
    if len(charts) < len(all_charts):
        notes.append(
            f"Left out {len(all_charts) - len(charts):,} weekly charts of places that have another service or opening "
            "weekday too. `place_weeks.source` says which was used, and places.service chooses one."
        )
    if charts.source.nunique() > 1:
        notes.append(
            "Places lead and follow only those with the same service and opening weekday, as other pairs would "
            "show spurious leads. Each service has its own taste clusters."
        )
    place_count = settings.most_active or len(ranked_places)
    if len(ranked_places) > place_count:
        notes.append(
            f"Studied the {settings.most_active} most active of {len(ranked_places)} places (places.most_active)."
        )
    charts = charts.assign(row=ranked_places.get_indexer(charts.place), top_count=_estimate_top_counts(db, charts))
    return charts[charts.row < place_count], notes


def load_source_panels(db: DuckDBPyConnection, settings: PlacesSettings = DEFAULT_SETTINGS) -> list[ChartPanel]:
    """Return the selected charts, song by song and over their whole history, as one panel per source."""
    db.register("selected_charts", choose_charts(db, settings)[0])
    entries = db.sql(
        """SELECT source AS service, place, week + weekday AS first_day, artist, track, rank, count
        FROM chart_entries JOIN selected_charts USING (place, week, service, weekday)"""
    )
    sources = {source.lower(): source for (source,) in db.sql("SELECT DISTINCT source FROM selected_charts").fetchall()}
    return [replace(panel, service=sources[panel.service]) for panel in load_panels(entries)]


def _create_entries_view(db: DuckDBPyConnection, settings: PlacesSettings) -> None:
    """Create `chart_entries` from `charts` and `listener_charts`. Its column `curve` is rank^-`rank_exponent`."""
    # A short week of daily charts is scaled to seven days, and waits for its end if it is the service's latest.
    entries = db.sql(
        f"""SELECT place, week, service, (first_day - week)::INTEGER AS weekday,
            artist, if(count >= 0, count * 7 / day_count, NULL) AS count,
            pow(if(rank > 0, rank, NULL), -{settings.rank_exponent}) AS curve, track, rank
        FROM (SELECT * REPLACE ({SERVICE_SQL} AS service, coalesce(day_count, 7) AS day_count) FROM charts)
        JOIN (SELECT {SERVICE_SQL} AS service, max(week) AS last_week FROM charts GROUP BY ALL) USING (service)
        WHERE day_count >= 7 OR week < last_week
        UNION ALL SELECT place, week, '{LISTENS_SERVICE}', 0, artist, count, NULL, NULL, NULL FROM listener_charts
        WHERE {settings.service is not None}
            OR lower(place) NOT IN (SELECT lower(place) FROM (SELECT DISTINCT place FROM charts))"""
    )
    if settings.service is not None:
        services = sorted(service for (service,) in entries.select("service").distinct().fetchall())
        if services and settings.service.lower() not in services:
            raise UserError(f"places.service is {settings.service!r}. Choose from {', '.join(services)}.")
        entries = entries.filter(ColumnExpression("service") == ConstantExpression(settings.service.lower()))
    entries.create_view("chart_entries")


def _select_source_per_place(charts: pd.DataFrame) -> pd.DataFrame:
    """Keep each place's source that shares the most weekly charts with other places. Ties go to the most weeks."""
    with_peers = charts.assign(peer_count=charts.groupby(["source", "week"]).place.transform("size") - 1)
    candidates = with_peers.groupby(["place", "source"], as_index=False).agg(
        peer_count=("peer_count", "sum"), weeks=("week", "size")
    )
    best = candidates.sort_values(["peer_count", "weeks"], ascending=False, kind="stable").drop_duplicates("place")
    return charts.merge(best[["place", "source"]])


def _rank_places_by_activity(charts: pd.DataFrame) -> pd.Index:
    """Return the places by descending total count, round-robin over sources, whose counts are not comparable."""
    places = charts.groupby(["place", "source"], as_index=False)[["total", "entry_count"]].sum()
    places = places.sort_values(["total", "entry_count", "place"], ascending=[False, False, True])
    return pd.Index(
        places.assign(source_rank=places.groupby("source").cumcount()).sort_values(["source_rank", "source"]).place
    )


def _estimate_top_counts(db: DuckDBPyConnection, charts: pd.DataFrame) -> np.ndarray:
    """Estimate each chart's count at rank 1, which scales the rank weights of entries without a count.

    Fits the rank curve to the chart's counts. Falls back to the place's median, then to `RANKS_ONLY_TOP_COUNT`.
    """
    fits = pd.Series(np.nan, charts.index)
    if 0 < charts.counted_count.sum() < charts.entry_count.sum():
        fitted = db.sql(
            """SELECT place, week, service, weekday, median(count / curve) AS fit FROM chart_entries
            SEMI JOIN (FROM chart_entries WHERE count IS NULL) USING (place) GROUP BY ALL"""
        ).df()
        fits = charts.merge(fitted, how="left").fit
    return fits.fillna(fits.groupby(charts.place).transform("median")).fillna(RANKS_ONLY_TOP_COUNT).to_numpy()
