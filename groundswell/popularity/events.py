"""Matches artists' events to periods."""

import numpy as np
import pandas as pd

LEAD_DAYS = 7  # An event this many days before a period still counts as its possible cause.


def name_recent_events(
    events: pd.DataFrame | None, artists: pd.Series, start_dates: pd.Series, end_dates: pd.Series
) -> np.ndarray:
    """Return for each period the name of the artist's latest event in it or in the `LEAD_DAYS` before it, or None."""
    names = np.full(len(artists), None, object)
    if events is not None and len(events) and len(artists):
        periods = pd.DataFrame({"artist": artists, "start_date": start_dates, "end_date": end_dates})
        pairs = periods.assign(row=np.arange(len(periods))).merge(events.assign(date=pd.to_datetime(events.date)))
        pairs = pairs[pairs.date.between(pairs.start_date - pd.Timedelta(days=LEAD_DAYS), pairs.end_date)]
        latest = pairs.sort_values(["date", "name"]).drop_duplicates("row", keep="last")
        names[latest.row] = latest["name"]
    return names
