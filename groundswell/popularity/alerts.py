"""Alerts per artist, from their metrics' signals, and the outcome of each alert."""

import numpy as np
import pandas as pd

from groundswell.parallel import map_in_threads
from groundswell.popularity import signals
from groundswell.popularity.cleaning import LEVEL, MIN_MONTH_DAYS
from groundswell.popularity.events import name_recent_events
from groundswell.popularity.loader import MetricLoader
from groundswell.popularity.series import MetricSeries

COOLDOWN_DAYS, SPIKE_COOLDOWN_DAYS = 56, 7  # Signals this close to each other belong to one alert.
OUTCOME_DAYS = 28
# Levels signal a rise if one, two or three of them reach `breakout_threshold` times the respective factor.
THRESHOLD_FACTORS = (1, 0.6, 0.45)
MIN_ARTISTS_FOR_MEDIAN = 20  # From this many artists on, their median growth is attributed to the platform.
MIN_PLATFORM_RISE = np.log(1.25)  # A smaller median rise of counts is ordinary variation.


def detect_alerts(loader: MetricLoader, events: pd.DataFrame | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `breakout_alerts` and `spike_alerts`. No row uses an observation after its date."""
    rows = pd.concat(map_in_threads(lambda index: _list_signals(loader, index), range(len(loader.metrics))))
    rows = rows.sort_values(["artist", "date", "z_score", "metric"], ascending=[True, True, False, True])
    rows = rows.reset_index(drop=True)
    is_level, keys = rows.signal == signals.LEVEL_GROWTH, [rows.artist, rows.date]
    is_rise = rows.signal == signals.RISE
    for min_count, factor in enumerate(THRESHOLD_FACTORS, start=1):
        is_above = is_level & (rows.z_score >= factor * loader.settings.breakout_threshold)
        is_rise |= is_above & (is_above.groupby(keys).transform("sum") >= min_count)
    is_spike = rows.signal == signals.SPIKE
    rises = _merge_signals(rows[is_rise], rows[~is_spike], COOLDOWN_DAYS).assign(kind="lasting rise")
    spikes = _merge_signals(rows[is_spike], rows[is_spike], SPIKE_COOLDOWN_DAYS).assign(kind="spike")
    return (
        rises.assign(event=name_recent_events(events, rises.artist, rises.start_date, rises.date)),
        spikes.assign(event=name_recent_events(events, spikes.artist, spikes.start_date, spikes.date)),
    )


def judge_alerts(
    loader: MetricLoader, alerts: pd.DataFrame, recorded_alerts: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return the rows of `alert_outcomes`: the recorded alerts, and as backtests the other `alerts`.

    A count's rise lasted if its median over `OUTCOME_DAYS` from the start is twice the baseline, and a level's if that
    median keeps half of the gain. Monthly series get twice as long. The outcome is null until those days are observed.
    """
    rows = alerts.assign(is_backtest=True)
    if recorded_alerts is not None and len(recorded_alerts):
        pairs = rows.reset_index().merge(recorded_alerts, on="artist")
        is_same_rise = (pairs.date_x - pairs.date_y).dt.days.abs() <= OUTCOME_DAYS
        rows = pd.concat([recorded_alerts.assign(is_backtest=False), rows.drop(pairs["index"][is_same_rise].unique())])
        rows = rows.drop_duplicates(["date", "artist"]).reset_index(drop=True)
    later_values, thresholds = np.full((2, len(rows)), np.nan)
    metric_indices = pd.Index(loader.metrics).get_indexer(rows.metric)
    artist_indices = pd.Index(loader.artists).get_indexer(rows.artist)
    start_days = rows.start_date.to_numpy("datetime64[D]").astype(int)
    baselines, values = rows.baseline.to_numpy(), rows.value.to_numpy()
    for row in np.flatnonzero((metric_indices >= 0) & (artist_indices >= 0)):
        series = loader.series[metric_indices[row]]
        later_values[row] = _compute_later_median(series, artist_indices[row], start_days[row])
        is_level = series.kind == LEVEL
        thresholds[row] = (baselines[row] + values[row]) / 2 if is_level else signals.RISE_RATIO * baselines[row]
    has_lasted = pd.arrays.BooleanArray(later_values >= thresholds, np.isnan(later_values))
    return rows.assign(later_value=later_values, has_lasted=has_lasted)


def _compute_later_median(series: MetricSeries, artist: int, start_day: int) -> float:
    """Return the median rate over the outcome's days, or NaN if they are not over or mostly unknown."""
    segment, start = slice(*series.offsets[artist : artist + 2]), start_day - series.start_days[artist]
    if start < 0:
        return np.nan
    rates = series.rates[segment][start:]
    is_monthly = series.periods[segment][start : start + 32].max(initial=0) >= MIN_MONTH_DAYS
    day_count = 2 * OUTCOME_DAYS + 7 if is_monthly else OUTCOME_DAYS
    known_rates = rates[:day_count][~np.isnan(rates[:day_count])]
    if np.isnan(rates[day_count - 1 :]).all() or 2 * len(known_rates) < day_count:
        return np.nan
    return float(np.sort(known_rates)[(len(known_rates) - 1) // 2] if is_monthly else np.median(known_rates))


def _list_signals(loader: MetricLoader, metric_index: int) -> pd.DataFrame:
    """Return one metric's signals, less the growth that the median artist shares."""
    series = loader.series[metric_index]
    min_z_score = min(THRESHOLD_FACTORS) * loader.settings.breakout_threshold
    if series.kind == LEVEL:
        rows, growth = signals.scan_levels(series, min_z_score)
    else:
        rows, growth = signals.scan_flows(series)
    cell, start_cell, reference_cell, signal = rows[:, :4].T.astype(int)
    baseline, value, usual_growth, excess, std = rows[:, 4:].T
    artists, days = series.locate_cells(cell)
    platform_growth = _compute_platform_growth(series, growth, days + reference_cell - cell)
    if series.kind == LEVEL:
        is_own = excess - platform_growth >= min_z_score * std
    else:
        platform_growth[platform_growth < MIN_PLATFORM_RISE] = 0
        is_own = excess - platform_growth >= np.log(signals.RISE_RATIO) - 1e-9
    columns = {
        "date": days.astype("datetime64[D]"),
        "artist": pd.array(loader.artists[artists], dtype="str"),
        "metric": loader.metrics[metric_index],
        "signal": signal,
        "start_date": (days + start_cell - cell).astype("datetime64[D]"),
        "baseline": baseline,
        "value": value,
        "growth": value / np.maximum(baseline, signals.MIN_BASELINE) - 1,
        "usual_growth": usual_growth,
        "z_score": (excess - platform_growth) / std,
    }
    return pd.DataFrame(columns)[is_own]


def _compute_platform_growth(series: MetricSeries, growth: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return the median of `growth` over artists on each day, or 0 if it is negative or there are too few artists."""
    unique_days, day_indices = np.unique(days, return_inverse=True)
    by_day = series.gather_days(growth, unique_days)
    artist_counts = (~np.isnan(by_day)).sum(axis=1)
    ordered = np.sort(np.nan_to_num(by_day, nan=np.inf), axis=1)
    medians = ordered[np.arange(len(by_day)), artist_counts // 2]
    return np.where(artist_counts >= MIN_ARTISTS_FOR_MEDIAN, np.maximum(medians, 0), 0)[day_indices]


def _merge_signals(triggers: pd.DataFrame, supporting: pd.DataFrame, cooldown_days: int) -> pd.DataFrame:
    """Return each artist's first trigger after `cooldown_days` without one, with that day's `supporting` metrics."""
    triggers = triggers.drop_duplicates(["artist", "date"])
    alerts = triggers[~(triggers.groupby("artist").date.diff().dt.days <= cooldown_days)]
    same_day = supporting.merge(alerts[["artist", "date"]])
    metrics = same_day.groupby(["artist", "date"]).metric.agg(", ".join).rename("metrics")
    alerts = alerts.join(metrics, on=["artist", "date"]).drop(columns="signal")
    return alerts.sort_values(["date", "artist"], ignore_index=True)
