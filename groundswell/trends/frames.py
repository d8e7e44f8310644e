"""The trends features and predictions as functions of a plain data frame, with no home.

`charts` has one service's rows of place, week (the chart's first day), artist, track, and rank or count.
"""

from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from groundswell.errors import InsufficientDataError, UserError
from groundswell.trends.backtest import RollingPredictor
from groundswell.trends.panel import ChartPanel, build_panel
from groundswell.trends.reasons import REASONS_SQL
from groundswell.trends.results import WeekResults
from groundswell.trends.settings import DEFAULT_SETTINGS, TrendsSettings
from groundswell.trends.snapshot import ChartHistory
from groundswell.trends.tasks import TASKS, Task


def compute_features(charts: pd.DataFrame, task: str = "entry", *, start: date | str | None = None) -> pd.DataFrame:
    """One row per candidate in the weeks from `start`: its week, place, artist, track, features and `outcome`.

    `outcome` is NA until it is known. With 59 places, `entry` has about 150,000 candidates a week.
    """
    panel = build_panel(charts)
    predictor, frames = RollingPredictor(ChartHistory(panel), get_task(task)), []
    for week in range(find_start_week(panel, start), panel.week_count):
        if candidates := predictor.build_candidates(week):
            outcomes = pd.arrays.BooleanArray(candidates.outcomes, ~candidates.is_judged)
            frames.append(candidates.to_frame().assign(outcome=outcomes))
    if not frames:
        raise InsufficientDataError(f"charts has no candidates for task={task!r}. `entry` needs two places or more.")
    return pd.concat(frames, ignore_index=True)


def predict(charts: pd.DataFrame, task: str = "entry", settings: TrendsSettings = DEFAULT_SETTINGS) -> pd.DataFrame:
    """The rows of `entry_predictions` or `top_ten_predictions`, for every week."""
    predictor = RollingPredictor(ChartHistory(build_panel(charts)), get_task(task), settings)
    tables = [WeekResults(item, predictor.task, settings).build_scores() for item in predictor.iter_predictions()]
    if not tables:
        raise InsufficientDataError(describe_requirement(predictor.task))
    with duckdb.connect() as db:
        columns = f"week, service, place, artist, track, probability, {REASONS_SQL[task]} AS reasons, method, rank"
        return db.from_arrow(pa.concat_tables(tables)).select(columns).df().astype({"rank": "Int32"})


def describe_requirement(task: Task) -> str:
    places = "two places" if task.min_place_count == 2 else "one place"
    return (
        f"{task.name}_predictions needs an outcome to learn from: at least {task.horizon_weeks + 1} consecutive weeks "
        f"of charts of {places}."
    )


def get_task(name: str) -> Task:
    if name not in TASKS:
        raise UserError(f"task is {name!r}. Choose from {', '.join(TASKS)}.")
    return TASKS[name]


def find_start_week(panel: ChartPanel, start: date | str | None) -> int:
    """The index of the first week with a chart that starts on or after `start`."""
    if start is None:
        return 0
    return int(np.searchsorted(panel.first_days.max(axis=1), pd.Timestamp(start).to_datetime64()))
