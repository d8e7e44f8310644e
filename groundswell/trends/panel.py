"""One service's charts as arrays. Loading and indexing belong here, and features do not.

Songs, artists and places are numbered in order of first appearance, so that later charts only extend the arrays.
"""

from dataclasses import dataclass
from functools import cached_property

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyRelation

from groundswell.entities.places import get_place_name
from groundswell.errors import UserError

UNSPECIFIED_SERVICE = "unspecified"  # Charts that name no service are a service of their own.
SERVICE_SQL = f"coalesce(lower(service), '{UNSPECIFIED_SERVICE}')"
NEVER = np.iinfo(np.int16).max  # A week index for an event that has not happened.
TOP_TEN = 10
RANK_EXPONENT = 0.5  # A chart without counts gets the volume `rank ** -RANK_EXPONENT`.


@dataclass(frozen=True)
class ChartPanel:
    """The `entry_*` arrays have one element per chart entry, in order of week, place and rank."""

    service: str
    places: np.ndarray
    artists: np.ndarray
    tracks: np.ndarray  # By song. Empty on a chart of artists.
    song_artist: np.ndarray
    mondays: np.ndarray  # Every calendar week from the first chart to the last.
    first_days: np.ndarray  # Week x place: the chart's own first day.
    has_counts: np.ndarray  # Week x place: whether every entry has a count.
    chart_offsets: np.ndarray  # Chart `week * len(places) + place` is entries `offsets[i]:offsets[i + 1]`.
    entry_week: np.ndarray
    entry_place: np.ndarray
    entry_song: np.ndarray
    entry_rank: np.ndarray
    entry_volume: np.ndarray  # The count, scaled to seven days.

    @property
    def week_count(self) -> int:
        return len(self.mondays)

    @cached_property
    def chart_lengths(self) -> np.ndarray:
        """Week x place: the number of entries."""
        return np.diff(self.chart_offsets).reshape(self.week_count, len(self.places))

    @cached_property
    def has_chart(self) -> np.ndarray:
        return self.chart_lengths > 0

    @cached_property
    def place_counts(self) -> np.ndarray:
        """By week: the number of places that have had a chart."""
        return np.maximum.accumulate(self.has_chart, axis=0).sum(axis=1)

    @cached_property
    def first_weeks(self) -> np.ndarray:
        """Song x place: the first week on the chart, or `NEVER`."""
        return self._find_first_weeks(slice(None))

    @cached_property
    def first_top_ten_weeks(self) -> np.ndarray:
        """Song x place: the first week in the top ten, or `NEVER`."""
        return self._find_first_weeks(np.flatnonzero(self.entry_rank <= TOP_TEN))

    @cached_property
    def is_entry(self) -> np.ndarray:
        """Song x place: whether the first week there follows a chart that lacked the song."""
        follows_chart = np.vstack([np.zeros_like(self.has_chart[:1]), self.has_chart[:-1] & self.has_chart[1:]])
        weeks = np.where(self.first_weeks == NEVER, 0, self.first_weeks)
        return follows_chart[weeks, np.arange(len(self.places))]

    @cached_property
    def place_names(self) -> np.ndarray:
        return np.array([get_place_name(place) for place in self.places], object)

    def get_week_slice(self, week: int) -> slice:
        """The entries of one week."""
        place_count = len(self.places)
        return slice(self.chart_offsets[week * place_count], self.chart_offsets[(week + 1) * place_count])

    def _find_first_weeks(self, selection: slice | np.ndarray) -> np.ndarray:
        first_weeks = np.full((len(self.tracks), len(self.places)), NEVER, np.int16)
        cells = self.entry_song[selection].astype(np.int64) * len(self.places) + self.entry_place[selection]
        np.minimum.at(first_weeks.reshape(-1), cells, self.entry_week[selection])
        return first_weeks


def load_panels(charts: DuckDBPyRelation) -> list[ChartPanel]:
    """One panel per service, from a relation with the columns of `charts`.

    Entries without an artist are skipped. So is a chart of under seven days in the service's last week, as more
    days may follow.
    """
    day_count = "coalesce(day_count, 7)" if "day_count" in charts.columns else "7"
    entries = charts.filter("artist IS NOT NULL AND (rank > 0 OR count > 0)").select(
        f"""{SERVICE_SQL} AS service, place, artist, coalesce(track, '') AS track,
        (first_day - DATE '1970-01-01')::INTEGER AS day, {day_count}::TINYINT AS day_count,
        if(rank > 0, rank, 0)::INTEGER AS rank, if(count > 0, count, 0)::FLOAT AS count"""
    )
    table = entries.to_arrow_table()
    service_codes, services = _encode_strings(table["service"])
    tables = [table] if len(services) == 1 else [table.filter(service_codes == code) for code in range(len(services))]
    return [panel for service, rows in zip(services, tables, strict=True) if (panel := _build_panel(service, rows))]


def build_panel(charts: pd.DataFrame) -> ChartPanel:
    """From one service's rows of place, week (the chart's first day), artist, track, and rank or count."""
    missing_columns = [name for name in ("place", "week", "artist") if name not in charts]
    if "rank" not in charts and "count" not in charts:
        missing_columns.append("rank or count")
    if missing_columns:
        raise UserError(f"charts lacks the columns: {', '.join(missing_columns)}.")
    rows = charts.reindex(columns=["service", "place", "artist", "track", "rank", "count", "day_count"])
    rows["first_day"] = pd.to_datetime(charts["first_day" if "first_day" in charts else "week"])
    with duckdb.connect() as db:
        relation = db.from_df(rows).select(
            """service::VARCHAR AS service, place::VARCHAR AS place, artist::VARCHAR AS artist, track::VARCHAR AS track,
            first_day::DATE AS first_day, rank::INTEGER AS rank, count::DOUBLE AS count, day_count"""
        )
        panels = load_panels(relation.filter("place IS NOT NULL AND first_day IS NOT NULL"))
    if len(panels) != 1:
        services = [panel.service for panel in panels]
        raise UserError(f"charts must have usable rows of exactly one service, and has those of {services}.")
    return panels[0]


def _build_panel(service: str, table: pa.Table) -> ChartPanel | None:
    (place, places), (artist, artists), (track, tracks) = (
        _encode_strings(table[name]) for name in ("place", "artist", "track")
    )
    day, day_count, rank, count = (table[name].to_numpy() for name in ("day", "day_count", "rank", "count"))
    week = (day + 3) // 7  # Day 0 is a Thursday.
    rows = np.flatnonzero((week < week.max()) | (day_count >= 7))
    if not len(rows):
        return None
    first_week = week.min()
    week, week_count = week - first_week, week[rows].max() - first_week + 1
    # Entries without a rank sort by count. Names break ties, so the order of the input has no effect.
    song, song_keys = pd.factorize(artist.astype(np.int64) * len(tracks) + track, sort=True)
    rows = rows[_sort_entries(week[rows] * len(places) + place[rows], rank[rows], count[rows], song[rows])]
    week, day, rank, volume = week[rows], day[rows], rank[rows], count[rows] * (7 / day_count[rows])
    place, place_order = pd.factorize(place[rows])
    song, song_order = pd.factorize(song[rows])
    song_artist, artist_order = pd.factorize(song_keys[song_order] // len(tracks))

    chart = week.astype(np.int64) * len(place_order) + place
    order = np.argsort(chart, kind="stable")
    chart, week, day, place, song, rank, volume = (
        item[order] for item in (chart, week, day, place, song, rank, volume)
    )
    chart_ids = np.arange(week_count * len(place_order) + 1)
    rank = np.where(rank > 0, rank, np.arange(len(chart)) - np.searchsorted(chart, chart_ids)[chart] + 1)
    lacks_counts = np.bincount(chart, volume == 0, len(chart_ids) - 1) > 0
    volume = np.where(lacks_counts[chart], rank**-RANK_EXPONENT, volume)
    # A song that is listed twice on one chart keeps its best rank.
    is_kept = ~pd.Index(chart * len(song_order) + song).duplicated()
    mondays = (np.arange(week_count) + first_week) * 7 - 3
    first_days = np.repeat(mondays, len(place_order))
    first_days[chart] = day
    return ChartPanel(
        service=service,
        places=places[place_order],
        artists=artists[artist_order],
        tracks=tracks[song_keys[song_order] % len(tracks)],
        song_artist=song_artist,
        mondays=mondays.astype("datetime64[D]"),
        first_days=first_days.reshape(week_count, -1).astype("datetime64[D]"),
        has_counts=~lacks_counts.reshape(week_count, -1),
        chart_offsets=np.searchsorted(chart[is_kept], chart_ids),
        entry_week=week[is_kept].astype(np.int16),
        entry_place=place[is_kept].astype(np.int32),
        entry_song=song[is_kept].astype(np.int32),
        entry_rank=rank[is_kept].astype(np.float32),
        entry_volume=volume[is_kept].astype(np.float32),
    )


def _sort_entries(chart: np.ndarray, rank: np.ndarray, count: np.ndarray, song: np.ndarray) -> np.ndarray:
    """The order by chart, rank, descending count and song. Distinct ranks need only the first two."""
    key = chart.astype(np.int64) << 32 | np.where(rank > 0, rank, np.iinfo(np.int32).max)
    order = np.argsort(key, kind="stable")
    is_tie = np.diff(key[order]) == 0
    positions = np.flatnonzero(np.append(is_tie, False) | np.insert(is_tie, 0, False))
    tied = order[positions]
    order[positions] = tied[np.lexsort((song[tied], -count[tied], key[tied]))]
    return order


def _encode_strings(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's index in the sorted distinct values, and those values."""
    codes, values = pd.factorize(pd.array(column, dtype="str"), sort=True)
    return codes.astype(np.int32), np.asarray(values, object)
