"""What happened on the charts: each song's or artist's run in each place, and each artist's weekly totals."""

import numpy as np
import pandas as pd
import pyarrow as pa

from groundswell.trends.arrow import repeat_string, take_strings
from groundswell.trends.panel import NEVER, TOP_TEN, ChartPanel
from groundswell.trends.snapshot import ChartHistory

SCOUTING_WEEKS = 156


def summarize_songs(panel: ChartPanel) -> pa.Table:
    """The rows of `song_chart_history`."""
    songs, columns = summarize_runs(panel, panel.entry_song)
    names = {
        "service": repeat_string(panel.service, len(songs)),
        "artist": take_strings(panel.artists, panel.song_artist[songs]),
        "track": take_strings(panel.tracks, songs),
    }
    week_counts = np.bincount(panel.entry_song.astype(np.int64) * len(panel.places) + panel.entry_place)
    return pa.table(names | columns | {"week_count": week_counts[week_counts > 0]})


def summarize_runs(panel: ChartPanel, entry_items: np.ndarray) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """Summarize each item and place, in that order, where `entry_items` holds each entry's song or artist.

    Returns each row's item, and the columns. `weeks_behind` is NULL unless the item's first appearance anywhere and
    its first here are both entries, and this place already had charts at the former.
    """
    place_count = len(panel.places)
    rows, cells = pd.factorize(entry_items.astype(np.int64) * place_count + panel.entry_place, sort=True)
    items, places = np.divmod(cells, place_count)
    weeks, ranks = panel.entry_week.astype(np.int64), panel.entry_rank.astype(np.int64)
    first_weeks, last_weeks = _find_minima(rows, weeks), -_find_minima(rows, -weeks)
    peak_ranks, peak_weeks = np.divmod(_find_minima(rows, ranks * NEVER + weeks), NEVER)
    top_ten_weeks = _find_minima(rows, np.where(ranks <= TOP_TEN, weeks, NEVER))
    is_entry = (first_weeks > 0) & panel.has_chart[first_weeks - 1, places]
    debut_weeks, has_known_debut = np.divmod(_find_minima(items, 2 * first_weeks + is_entry)[items], 2)
    is_comparable = is_entry & (has_known_debut == 1) & (panel.has_chart.argmax(axis=0)[places] < debut_weeks)

    def list_first_days(week_indices: np.ndarray) -> pa.Array:
        is_never = week_indices == NEVER
        return pa.array(panel.first_days[np.where(is_never, 0, week_indices), places], mask=is_never)

    return items, {
        "place": take_strings(panel.places, places),
        "first_week": list_first_days(first_weeks),
        "peak_rank": pa.array(peak_ranks),
        "peak_week": list_first_days(peak_weeks),
        "last_week": list_first_days(last_weeks),
        "first_top_ten_week": list_first_days(top_ten_weeks),
        "was_already_there": pa.array(~is_entry),
        "weeks_behind": pa.array(first_weeks - debut_weeks, mask=~is_comparable),
    }


def summarize_artist_weeks(history: ChartHistory) -> pa.Table:
    """The rows of `artist_chart_weeks`. A missing chart is carried forward, so that a gap is not a fall."""
    panel, parts = history.panel, []
    for week in range(max(panel.week_count - SCOUTING_WEEKS, 0), panel.week_count):
        entries = history.get_entries(week)
        entry_artists = panel.song_artist[panel.entry_song[entries]]
        if not len(entry_artists):
            continue
        rows, artists = pd.factorize(entry_artists, sort=True)
        shares = np.bincount(rows, history.entry_relative_volume[entries]) / len(rows)
        is_listed = np.zeros((len(artists), len(panel.places)), bool)
        is_listed[rows, panel.entry_place[entries]] = True
        mondays, best_ranks = panel.mondays[week].repeat(len(artists)), _find_minima(rows, panel.entry_rank[entries])
        parts.append((artists, mondays, shares, best_ranks, np.bincount(rows), is_listed.sum(axis=1)))
    artists, *values = map(np.concatenate, zip(*parts, strict=True))
    names = {"service": repeat_string(panel.service, len(artists)), "artist": take_strings(panel.artists, artists)}
    return pa.table(
        names | dict(zip(("week", "share", "best_rank", "entry_count", "place_count"), values, strict=True))
    )


def _find_minima(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    minima = np.full(groups.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(minima, groups, values)
    return minima
