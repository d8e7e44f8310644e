"""Alerts, forecasts and event effects on real metrics, each beside its simple rule.

The constants were chosen on daily views up to 2018 and weekly views up to June 2017.
"""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

from groundswell import popularity
from groundswell.popularity.cleaning import LEVEL

RENAMED_ARTICLES = ("BTS", "Madonna", "Exo", "Lali Espósito")
LABEL_METRICS = {"popularity_score": "popularity", "total_views": "views"}


def read_metrics(name: str) -> pd.DataFrame:
    rows = pd.read_csv(Path(os.environ["GROUNDSWELL_TEST_DATA"], "metrics", f"{name}.csv.gz"), parse_dates=["date"])
    if "platform" in rows:
        rows["metric"] = rows.platform + "_" + rows.metric.replace(LABEL_METRICS)
    return rows.drop_duplicates(["date", "artist", "metric"])


def list_episodes(is_signal: pd.DataFrame) -> pd.DataFrame:
    """Return (date, artist) for each signal in a date x artist frame that has none in the 56 days before it."""
    flags = is_signal.stack()
    rows = flags[flags].reset_index()[["date", "artist"]]
    return rows[~(rows.groupby("artist").date.diff().dt.days <= 56)]


def score_alerts(alerts: pd.DataFrame, rises: pd.DataFrame, start_date: str) -> dict[str, float]:
    pairs = alerts[["date", "artist"]].merge(rises, on="artist", suffixes=("", "_rise"))
    delay = (pairs.date - pairs.date_rise).dt.days
    caught = pairs[delay.between(-7, 7) & (pairs.date_rise >= start_date)].drop_duplicates(["artist", "date_rise"])
    correct = pairs[delay.between(-7, 28) & (pairs.date >= start_date)].drop_duplicates(["artist", "date"])
    rise_count = (rises.date >= start_date).sum()
    recall, precision = len(caught) / rise_count, len(correct) / (alerts.date >= start_date).sum()
    f1 = 2 * recall * precision / (recall + precision)
    return {"rises": rise_count, "recall": recall, "precision": precision, "f1": f1}


def evaluate_alerts(name: str, steps_per_week: int, test_start_date: str) -> pd.DataFrame:
    metrics = read_metrics(name)
    metrics = metrics[~metrics.artist.isin(RENAMED_ARTICLES)]
    views = metrics.pivot(index="date", columns="artist", values="value")
    threshold = 2 * views.rolling(8 * steps_per_week).median().shift(1)
    later_median = views.rolling(4 * steps_per_week).median().shift(1 - 4 * steps_per_week)
    rises = list_episodes((views >= threshold) & (later_median >= threshold))
    alerts = {
        "ours": popularity.detect_alerts(popularity.MetricLoader.from_frame(metrics))[0],
        "rule": list_episodes(views.rolling(steps_per_week).min() >= threshold.shift(steps_per_week - 1)),
    }
    return pd.DataFrame(
        {"file": name, "part": part, "method": method} | score_alerts(rows, rises, start_date)
        for part, start_date in (("all", "2000-01-01"), ("held out", test_start_date))
        for method, rows in alerts.items()
    )


def backtest_forecasts(metrics: pd.DataFrame, origins: pd.DatetimeIndex) -> pd.DataFrame:
    """Forecast from each origin with only the rows up to it. The outcome and the rule come from the raw rows."""
    by_date = metrics.pivot(index="date", columns=["metric", "artist"], values="value").asfreq("D")
    results = []
    for origin in origins:
        loader = popularity.MetricLoader.from_frame(metrics[metrics.date <= origin])
        kinds = {metric: series.kind for metric, series in zip(loader.metrics, loader.series, strict=True)}
        forecasts = popularity.forecast_metrics(loader)[0]
        for row in forecasts[forecasts.date == origin].itertuples():
            values, horizon = by_date[row.metric, row.artist], pd.Timedelta(days=row.horizon_days)
            before, now, after = values.reindex([origin - horizon, origin, origin + horizon])
            if kinds[row.metric] == LEVEL:
                rule, actual = now, after
            elif loader.settings.get_kind(row.metric) == "counter":
                rule, actual = now - before, after - now
            else:
                rule, actual = (values[end - horizon : end].iloc[1:].sum() for end in (origin, origin + horizon))
            if rule >= 0 and actual >= 0 and not np.isnan(before + after if row.is_total else after):
                errors = np.abs(np.log((np.array([row.value, rule]) + 1) / (actual + 1)))
                results.append((row.horizon_days, *errors, row.lower_bound <= actual <= row.upper_bound))
    rows = pd.DataFrame(results, columns=["horizon_days", "error", "rule_error", "coverage"]).groupby("horizon_days")
    return rows.mean().assign(ratio=lambda means: means.error / means.rule_error, forecasts=rows.size())


def evaluate_effects(metrics: pd.DataFrame, start_date: str, end_date: str) -> pd.DataFrame:
    """Give each artist an event on a random date, in five draws, with and without a lift of 30% for 28 days."""
    rng, artists, results = np.random.default_rng(0), metrics.artist.unique(), []
    for _ in range(5):
        dates = rng.choice(pd.date_range(start_date, end_date), len(artists))
        events = pd.DataFrame({"artist": artists, "date": dates, "name": "random"})
        is_lifted = (metrics.date - metrics.artist.map(events.set_index("artist").date)).dt.days.between(0, 27)
        for lift in (0, 0.3):
            loader = popularity.MetricLoader.from_frame(metrics.assign(value=metrics.value * (1 + lift * is_lifted)))
            results.append(popularity.estimate_event_effects(loader, events).assign(injected_lift=lift))
    return (
        pd.concat(results)
        .groupby(["injected_lift", "horizon_days"])
        .agg(events=("lift", "size"), median_lift=("lift", "median"), outside=("is_outside_interval", "mean"))
    )


def time_forecasts(metrics: pd.DataFrame, artist_count: int = 2349) -> float:
    """Return the CPU milliseconds per series to load, train, backtest and forecast copies of the real series."""
    copy_count = -(-artist_count // metrics.artist.nunique())
    copies = pd.concat(metrics.assign(artist=metrics.artist + f" {copy}") for copy in range(copy_count))
    start = time.process_time()
    forecasts = popularity.forecast_metrics(popularity.MetricLoader.from_frame(copies))[0]
    return 1000 * (time.process_time() - start) / forecasts.artist.nunique()


def print_evaluation() -> None:
    daily, label = read_metrics("wikipedia_daily"), read_metrics("label_daily")
    alerts = [evaluate_alerts("wikipedia_daily", 7, "2019-01-01"), evaluate_alerts("wikipedia_weekly", 1, "2017-07-01")]
    results = {
        "Breakout alerts": pd.concat(alerts).set_index(["file", "part", "method"]),
        "Forecasts, wikipedia_daily, 2019 and 2020": backtest_forecasts(
            daily, pd.date_range("2018-12-31", "2020-12-03", freq="28D")
        ),
        "Forecasts, label_daily": backtest_forecasts(label, pd.date_range("2025-05-24", label.date.max(), freq="7D")),
        "Events on random dates, wikipedia_daily": evaluate_effects(daily, "2019-01-01", "2020-11-30"),
    }
    for title, table in results.items():
        print(f"{title}\n{table.round(3).to_string()}\n")
    print(f"Forecasting 2,349 artists: {time_forecasts(daily):.2f} ms of CPU a series, with loading and training.")
