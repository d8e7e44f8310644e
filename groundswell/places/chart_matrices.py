"""Weekly place x artist matrices, from charts and from located listeners."""

import math
from dataclasses import dataclass, replace

import duckdb
import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection
from scipy.sparse import csr_array

from groundswell.places.chart_selection import choose_charts
from groundswell.places.settings import DEFAULT_SETTINGS, PlacesSettings

MAX_GAP_WEEKS = 20  # No window or lag spans a longer gap, so longer gaps are truncated to this length.
BASELINE_WEEKS = 53
MAX_PAIR_WEEKS = 40_000_000  # Weeks x places², which the memory of the edge test grows with.


@dataclass(frozen=True)
class ChartMatrices:
    """The weekly charts of the studied places, as sparse matrices of listen counts or rank weights."""

    places: np.ndarray  # Most active first.
    weeks: pd.DatetimeIndex  # Mondays.
    artists: np.ndarray
    charts: list[csr_array]  # A place x artist matrix for each week.
    is_used: np.ndarray  # Week x place: False where missing or an outage.
    sources: np.ndarray  # Each place's service and opening weekday. Only places with the same are compared.
    weekdays: np.ndarray  # By place: days from Monday to its charts' first day.
    notes: tuple[str, ...] = ()

    @property
    def is_comparable(self) -> np.ndarray:
        """Place x place: True for two different places with the same source."""
        return (self.sources[:, None] == self.sources) & ~np.eye(len(self.places), dtype=bool)

    @property
    def services(self) -> np.ndarray:
        """By place: its source without the weekday."""
        return np.array([source.rpartition(", from ")[0] for source in self.sources], object)

    def get_first_days(self, weeks: np.ndarray | int, places: np.ndarray) -> np.ndarray:
        """Return the first day of each place's own chart in each week. Both arguments are indices."""
        return self.weeks.to_numpy()[weeks] + self.weekdays[places].astype("timedelta64[D]")

    def select_artists(self, artists: list[str]) -> ChartMatrices:
        """Return a copy with only the columns of `artists`."""
        columns = np.flatnonzero(pd.Index(self.artists).isin(artists))
        return replace(self, artists=self.artists[columns], charts=[chart[:, columns] for chart in self.charts])

    def compute_coverage(self) -> pd.DataFrame:
        """Return the rows of `place_weeks`: one per place and week, from the place's first chart to its last."""
        sizes, totals = _compute_sizes_and_totals(self.charts)
        has_started, has_not_ended = np.cumsum(sizes, axis=0) > 0, np.cumsum(sizes[::-1], axis=0)[::-1] > 0
        week, place = cells = np.nonzero(has_started & has_not_ended)
        state = np.select([self.is_used, sizes == 0], ["used", "missing"], "outage")[cells]
        columns = {"source": self.sources[place], "state": state, "artist_count": sizes[cells]}
        return pd.DataFrame(
            {
                "place": self.places[place],
                "week": self.get_first_days(week, place),
                **columns,
                "listening": totals[cells],
            }
        )


def from_frame(charts: pd.DataFrame, settings: PlacesSettings = DEFAULT_SETTINGS) -> ChartMatrices:
    """Build the matrices from rows of place, week (its first day), artist, count or rank, and optionally service."""
    return load(connect_frame(charts), settings)


def connect_frame(charts: pd.DataFrame) -> DuckDBPyConnection:
    """Return a connection on which `charts` is this frame, and `listener_charts` is empty."""
    db = duckdb.connect()
    columns = ["place", "week", "artist", "track", "rank", "count", "service", "day_count"]
    db.register("input_charts", charts.reindex(columns=columns))
    db.execute(
        """CREATE VIEW charts AS SELECT place::VARCHAR AS place, date_trunc('week', g.week::DATE)::DATE AS week,
            g.week::DATE AS first_day, artist::VARCHAR AS artist, track::VARCHAR AS track, rank, count,
            service::VARCHAR AS service, day_count
        FROM input_charts g;
        CREATE VIEW listener_charts AS FROM charts LIMIT 0"""
    )
    return db


def load(db: DuckDBPyConnection, settings: PlacesSettings = DEFAULT_SETTINGS) -> ChartMatrices:
    """Build the matrices from a connection's `charts`, and from `listener_charts` for places without other charts.

    A chart whose size or total is at most `outage_share` of the place's rolling median is masked as an outage.
    """
    charts, notes = choose_charts(db, settings)
    places = charts.drop_duplicates("place").sort_values("row")
    weeks = _build_week_index(charts.week)[-(settings.history_weeks or 0) :]
    if len(places) > (max_place_count := math.isqrt(MAX_PAIR_WEEKS // len(weeks))):
        notes.append(
            f"Networks and clusters over {len(weeks):,} weeks fit in memory for the {max_place_count} most active of "
            f"{len(places):,} places. A lower places.history_weeks admits more."
        )
        places = places[:max_place_count]
    charts = charts.assign(column=weeks.get_indexer(charts.week))
    charts = charts[(charts.column >= 0) & (charts.row < len(places))]
    artists = db.sql("SELECT DISTINCT artist FROM chart_entries WHERE artist IS NOT NULL ORDER BY ALL").df()
    db.register("chart_rows", charts.assign(row=charts.column * len(places) + charts.row))
    db.register("chart_artists", artists.reset_index(names="artist_index"))
    # Rank weights are rounded to multiples of 2^-16, so that their sum is independent of row order.
    cells = db.sql(
        """SELECT row::INTEGER AS row, artist_index::INTEGER AS artist, weight FROM (
            SELECT row, artist_index, coalesce(count, round(curve * top_count * 65536) / 65536) AS weight
            FROM chart_entries JOIN chart_rows USING (place, week, service, weekday) JOIN chart_artists USING (artist)
        ) WHERE weight > 0"""
    ).fetchnumpy()
    shape = len(weeks) * len(places), len(artists)
    stacked = csr_array((cells["weight"], (cells["row"], cells["artist"])), shape)
    matrices = [stacked[start : start + len(places)] for start in range(0, shape[0], len(places))]
    sizes, totals = _compute_sizes_and_totals(matrices)
    is_used = _exceeds_baseline_share(sizes, settings.outage_share) & _exceeds_baseline_share(
        totals, settings.outage_share
    )
    if outage_count := (sizes[~is_used] > 0).sum():
        notes.append(f"Masked {outage_count:,} weekly charts as outages; see `place_weeks`.")
    axes = places.place.to_numpy(object), weeks, artists.artist.to_numpy(object)
    return ChartMatrices(
        *axes, matrices, is_used, places.source.to_numpy(object), places.weekday.to_numpy(), tuple(notes)
    )


def _exceeds_baseline_share(amounts: np.ndarray, share: float) -> np.ndarray:
    """Return where week x place `amounts` exceed `share` of the centred rolling median of the positive amounts."""
    baseline = pd.DataFrame(amounts).where(amounts > 0).rolling(BASELINE_WEEKS, 1, center=True).median().to_numpy()
    return amounts > share * baseline


def _build_week_index(chart_weeks: pd.Series) -> pd.DatetimeIndex:
    """Return every week from the first to the last of `chart_weeks`, with gaps truncated to `MAX_GAP_WEEKS`."""
    weeks = pd.date_range(chart_weeks.min(), chart_weeks.max(), freq="7D")
    return weeks[pd.Series(weeks.isin(chart_weeks)).rolling(MAX_GAP_WEEKS + 1, 1).sum().to_numpy() > 0]


def _compute_sizes_and_totals(charts: list[csr_array]) -> tuple[np.ndarray, np.ndarray]:
    """Return each chart's number of artists and sum of weights, both as week x place."""
    return np.stack([np.diff(chart.indptr) for chart in charts]), np.stack([chart.sum(axis=1) for chart in charts])
