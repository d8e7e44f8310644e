"""Forecasts of each metric in its own units, and their backtest against the simple rule."""

import numpy as np
import pandas as pd

from groundswell.parallel import map_in_threads
from groundswell.popularity import forecast_model
from groundswell.popularity.cleaning import LEVEL
from groundswell.popularity.features import HORIZON_DAYS, build_examples
from groundswell.popularity.loader import MetricLoader
from groundswell.popularity.tables import FORECAST_BACKTESTS, METRIC_FORECASTS


def forecast_metrics(loader: MetricLoader) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `metric_forecasts` and `forecast_backtests`, from each series' last observation."""
    results = map_in_threads(lambda index: _forecast_metric(loader, index), range(len(loader.metrics)))
    frames = [frame for metric_frames, _ in results for frame in metric_frames]
    backtests = [backtest for _, metric_backtests in results for backtest in metric_backtests]
    return (
        pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=METRIC_FORECASTS.column_names),
        pd.DataFrame(backtests, columns=FORECAST_BACKTESTS.column_names),
    )


def _forecast_metric(loader: MetricLoader, metric_index: int) -> tuple[list[pd.DataFrame], list[dict[str, object]]]:
    series, metric = loader.series[metric_index], loader.metrics[metric_index]
    coverage, frames, backtests = loader.settings.forecast_coverage, [], []
    for period, last_cells in forecast_model.iter_frequency_groups(series):
        history = forecast_model.build_training_examples(series, period, last_cells)
        latest = build_examples(series, last_cells)
        for column, horizon_days in enumerate(HORIZON_DAYS):
            train = history.select_rows(~np.isnan(history.outcome[:, column]))
            model, backtest = forecast_model.select_model(train, column, period, coverage)
            low, high = forecast_model.compute_interval(model.compute_residuals(train) / train.scale, column, coverage)
            changes = model.predict(latest) + np.outer([0, low, high], latest.scale)
            values = forecast_model.convert_to_units(series, latest, changes, horizon_days)
            keys = {"metric": metric, "horizon_days": horizon_days, "frequency": forecast_model.FREQUENCIES[period]}
            columns = {
                "date": latest.days.astype("datetime64[D]"),
                "artist": loader.artists[latest.artists],
                **dict(zip(("value", "lower_bound", "upper_bound"), values, strict=True)),
                "previous_value": forecast_model.convert_to_units(series, latest, latest.rule[:, column], horizon_days),
                "is_total": series.kind != LEVEL,
            }
            frames.append(pd.DataFrame(keys | columns)[METRIC_FORECASTS.column_names])
            method = "rule" if model.coefficients is None else "regression"
            backtests.append(keys | {"method": method, "forecast_count": 0} | backtest)
    return frames, backtests
