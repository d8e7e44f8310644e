"""The notebook API: functions of plain data frames, which need no home.

`metrics` has the columns date, artist, metric and value, and optionally period. `accounts` has artist and service.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from groundswell.errors import InsufficientDataError
from groundswell.popularity.agreement import compute_agreement
from groundswell.popularity.loader import MetricLoader
from groundswell.popularity.scores import compute_daily_scores
from groundswell.popularity.settings import DEFAULT_SETTINGS, PopularitySettings


def timelines(
    metrics: pd.DataFrame, accounts: pd.DataFrame | None = None, settings: PopularitySettings = DEFAULT_SETTINGS
) -> pd.DataFrame:
    """Return one row of scores per day and artist, with the columns of `artist_popularity`."""
    chunks = map(compute_daily_scores, MetricLoader.from_frame(metrics, accounts, settings).iter_panels())
    return pd.concat(chunks, ignore_index=True).astype({"artist": str})


def compute_amounts(
    metrics: pd.DataFrame, accounts: pd.DataFrame | None = None, settings: PopularitySettings = DEFAULT_SETTINGS
) -> pd.DataFrame:
    """Return the scores' inputs: the rows of `timelines`, with date, artist and a column of amounts per metric.

    An unknown amount is NaN, and a missing account is 0.
    """
    chunks = []
    for panel in MetricLoader.from_frame(metrics, accounts, settings).iter_panels():
        day, artist = np.nonzero(panel.is_scored)
        keys = {"date": panel.days[day], "artist": panel.artists[artist]}
        chunks.append(pd.DataFrame(keys | dict(zip(panel.metrics, panel.amounts[day, :, artist].T, strict=True))))
    return pd.concat(chunks, ignore_index=True)


def compare_scores(rows: pd.DataFrame, score_columns: Sequence[str], target_column: str) -> pd.DataFrame:
    """Return a row per score column with the paper's seven measures of agreement with the target, averaged over dates.

    All scores are compared on the same rows: those with no missing value, on dates with at least three artists.
    """
    complete_rows = rows.dropna(subset=[*score_columns, target_column])
    measures = [
        {"score": column} | compute_agreement(day_rows[column].to_numpy(), day_rows[target_column].to_numpy())
        for _, day_rows in complete_rows.groupby("date")
        if len(day_rows) >= 3
        for column in score_columns
    ]
    if not measures:
        raise InsufficientDataError(f"No date has three artists with every score and {target_column}.")
    return pd.DataFrame(measures).groupby("score", sort=False).mean()
