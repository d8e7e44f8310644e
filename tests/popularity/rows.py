"""Builders of metric rows."""

import numpy as np
import pandas as pd

from groundswell import popularity

DAYS = np.arange(100.0)


def make_metric_rows(frequency="D", **series):
    """Build metric rows from series that start in January 2024. Each keyword is `artist__metric`."""
    frames = []
    for name, values in series.items():
        artist, metric = name.split("__")
        dates = pd.date_range("2024-01-01", periods=len(values), freq=frequency)
        frames.append(pd.DataFrame({"date": dates, "artist": artist, "metric": metric, "value": values}))
    return pd.concat(frames)


def make_loader(frequency="D", **series):
    return popularity.MetricLoader.from_frame(make_metric_rows(frequency, **series))


def make_series(values, days, value):
    """Broadcast `values` to 100 days, and set the index or slice `days` to `value`."""
    values = values + 0 * DAYS
    values[days] = value
    return values
