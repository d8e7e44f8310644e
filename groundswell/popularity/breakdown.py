"""The state of each artist's metrics on one day: what the scores are made of, and what is missing from them."""

from datetime import date

import numpy as np
import pandas as pd

from groundswell.date_range import DateRange
from groundswell.popularity.cleaning import HELD_BACK
from groundswell.popularity.loader import MetricLoader, to_day_number
from groundswell.popularity.scores import get_scored_amounts, scale_amounts, scale_held_amounts


def compute_breakdown(loader: MetricLoader, day: date | None = None) -> pd.DataFrame:
    """Return the rows of `popularity_breakdown` for `day`, by default the latest: one per scored artist and metric."""
    day = day or loader.date_range.end_date
    panel = loader.load_panel(DateRange(day, day))
    amounts = get_scored_amounts(panel)[0]
    last_days, last_values, is_held_back = _find_last_values(loader, to_day_number(day))
    conditions = [~panel.has_account[0], is_held_back, np.isnan(amounts), ~panel.is_observed[0]]
    columns = {
        "state": np.select(conditions, ["no_account", "held_back", "unknown", "carried"], "read"),
        "amount": amounts,
        "scaled": scale_amounts(amounts, ceiling=panel.settings.ceiling),
        "index_amount": panel.held_amounts[0],
        "index_scaled": scale_held_amounts(panel, 0),
        "last_date": last_days,
        "last_value": last_values,
    }
    metric, artist = np.nonzero(np.broadcast_to(panel.is_scored[0], amounts.shape))
    keys = {"date": pd.Timestamp(day), "artist": panel.artists[artist], "metric": panel.metrics[metric]}
    return pd.DataFrame(keys | {name: values[metric, artist] for name, values in columns.items()})


def describe_data_gaps(loader: MetricLoader, breakdown: pd.DataFrame, roster: pd.Series | None = None) -> pd.DataFrame:
    """Return the rows of `popularity_notes`: one per artist whose score is missing, held or unconfirmed."""
    notes = dict.fromkeys([] if roster is None else roster, "No score: the artist has no observations.")
    window_days = loader.settings.window_days
    notes |= dict.fromkeys(
        loader.artists, f"No score yet: no metric has a value, or the {window_days} days that a count needs."
    )
    scored_artists = set(breakdown.artist.unique().tolist())
    for artist in scored_artists:
        del notes[artist]
    gaps = breakdown[breakdown.state.isin(["held_back", "unknown"]) & breakdown.index_amount.notna()]
    for row in gaps.itertuples():
        if row.state == "held_back":
            note = (
                f"{row.metric} of {row.last_value:,.0f} on {row.last_date:%Y-%m-%d} is held back as a possible glitch, "
                "until the next observation confirms it."
            )
        elif pd.isna(row.last_date):
            continue
        else:
            note = f"{row.metric} is held at its last known amount; last observed on {row.last_date:%Y-%m-%d}."
        notes[row.artist] = f"{notes.get(row.artist, '')} {note}".lstrip()
    rows = pd.DataFrame({"artist": list(notes), "note": list(notes.values())}, dtype="str")
    return rows.assign(has_score=np.array([artist in scored_artists for artist in notes], bool))


def _find_last_values(loader: MetricLoader, day: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return metric x artist arrays of the last observation up to `day`: its date, value and held-back flag."""
    shape = loader.account_since.shape
    dates, values = np.full(shape, np.datetime64("NaT", "D")), np.full(shape, np.nan)
    is_held_back = np.zeros(shape, bool)
    for index, series in enumerate(loader.series):
        observed_cells = np.concatenate([[-1], np.flatnonzero(series.states)])
        starts = series.offsets[:-1]
        limits = np.clip(starts + day - series.start_days, -1, series.offsets[1:] - 1)
        cells = observed_cells[np.searchsorted(observed_cells, limits, side="right") - 1]
        artists = np.flatnonzero(cells >= starts)
        cells = cells[artists]
        dates[index, artists] = series.locate_cells(cells)[1].astype("datetime64[D]")
        values[index, artists], is_held_back[index, artists] = series.values[cells], series.states[cells] == HELD_BACK
    return dates, values, is_held_back
