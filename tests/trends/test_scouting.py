from dataclasses import replace
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pytest

from groundswell import trends
from groundswell.trends.panel import build_panel
from groundswell.trends.settings import TrendsSettings
from groundswell.trends.signals import Signal
from groundswell.trends.snapshot import ChartHistory

NO_HISTORY_SQL = (
    "SELECT '' AS service, '' AS artist, '' AS place, 1 AS week_count, 1 AS peak_rank, today() AS last_week"
)


def make_signal(values, name="followers"):
    artists = np.array([f"A{index}" for index in range(values.shape[1])], object)
    return Signal(name, name, artists, date(2025, 6, 16), values, 1)


def simulate_values(drift_std, seed=0):
    rng = np.random.default_rng(seed)
    drifts = rng.normal(0, drift_std, 300)
    return np.exp(rng.normal(9, 2, 300) + (drifts + rng.normal(0, 0.05, (80, 300))).cumsum(axis=0)), drifts


def test_lasting_growth_is_found_and_the_established_are_left_out():
    values, drifts = simulate_values(0.02)
    artists, backtest = trends.find_rising_artists([make_signal(values)])
    columns = artists.artist.str[1:].astype(int)
    assert drifts[columns[:30]].mean() > 0.01
    assert not set(columns) & set(np.argsort(values[-4:].mean(axis=0))[-30:])
    assert (backtest.lower_bound > 0.1).all()
    start, end = values[-8:, columns.iloc[0]].reshape(2, 4).mean(axis=1)
    assert f"Followers up {end / start - 1:.0%} in four weeks ({start:,.1f} to {end:,.1f})" in artists.reasons.iloc[0]


def test_random_walks_give_no_skill():
    backtest = trends.find_rising_artists([make_signal(simulate_values(0)[0])])[1]
    assert len(backtest) == 2
    assert (backtest.excess_growth.abs() < 0.08).all()


def test_a_signal_whose_picks_fall_back_lists_nobody():
    rng = np.random.default_rng(0)
    weeks_since_surge = (np.arange(80)[:, None] + rng.integers(60, size=300)) % 60
    surges = np.where(weeks_since_surge < 8, 5, 1)
    signal = make_signal(np.exp(rng.normal(9, 2, 300)) * surges)
    artists, backtest = trends.find_rising_artists([signal], TrendsSettings(method="rule"))
    assert (backtest.excess_growth < 0).all() and not backtest.is_listed.any()
    assert artists.empty


def test_a_flow_lists_nobody_before_its_first_outcome():
    signal = make_signal(simulate_values(0.02)[0][:16])
    assert len(trends.find_rising_artists([signal])[0]) > 10
    assert trends.find_rising_artists([replace(signal, is_flow=True)])[0].empty


def test_chart_reasons_give_share_and_rank():
    counts = {"A": [500] * 8, "B": [300] * 4 + [50, 250] * 2, "C": [150] * 4 + [250, 50] * 2}
    counts["D"] = [50] * 4 + [200] * 4
    rows = pd.DataFrame(counts, pd.date_range("2025-01-06", periods=8, freq="7D", name="week"))
    rows = rows.reset_index().melt("week", var_name="artist", value_name="count")
    history = ChartHistory(build_panel(rows.assign(place="Oslo", track="T", service="radio")))
    with duckdb.connect() as db:
        signals = list(trends.iter_chart_signals(db.from_arrow(trends.summarize_artist_weeks(history))))
    reasons = trends.find_rising_artists(signals)[0].reasons.item()
    assert reasons.startswith("Share of the radio charts up 300% in four weeks (5.0% to 20.0%); ")
    assert reasons.endswith("; best rank No. 3, from No. 4")


def test_a_repeated_trajectory_is_matched_with_its_outcome():
    values, _ = simulate_values(0.02)
    values[-12:, 0] = values[30:42, 7]
    with duckdb.connect() as db:
        rows = trends.find_similar_artists([make_signal(values)], db.sql(NO_HISTORY_SQL))
    match = rows[rows.artist == "A0"].iloc[0]
    assert (match.similar_artist, match.score, match.matched_week) == ("A7", 1, date(2024, 9, 23))
    assert match.later_growth == pytest.approx(values[50:54, 7].mean() / values[38:42, 7].mean() - 1)
    assert rows.groupby("artist").size().max() == 5


def test_audiences_match_by_place():
    history = pd.DataFrame(
        {"artist": list("AABBCC"), "place": ["North", "South", "North", "South", "North", "West"], "peak_rank": 9}
    ).assign(service="radio", week_count=4, last_week=date(2025, 6, 20))
    with duckdb.connect() as db:
        rows = trends.find_similar_artists([], db.from_df(history)).query("artist == 'A'")
    assert list(rows.similar_artist) == ["B", "C"]
    assert rows.reasons.iloc[1].startswith("Charts in 1 of the artist's 2 places; North is 50%")


def test_a_counter_enters_as_its_weekly_increase():
    dates = pd.date_range("2025-01-01", periods=40).date
    metrics = pd.DataFrame({"date": dates, "artist": "A", "metric": "plays", "value": 1e6 + 10 * np.arange(40)})
    with duckdb.connect() as db:
        relation = db.from_df(metrics.drop([20, 21, 33])).select("*, NULL::VARCHAR AS period")
        (signal,) = trends.iter_metric_signals(relation, lambda _: "counter")
    np.testing.assert_allclose(signal.values[1:], 70)
