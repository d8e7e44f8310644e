import numpy as np
import pandas as pd
import pytest

from benchmarks.evaluate_popularity import backtest_forecasts, read_metrics
from groundswell import popularity
from tests.popularity.rows import DAYS, make_loader


def test_forecasts_are_in_each_metrics_units():
    loader = make_loader(a__x_streams=50 + 0 * DAYS, a__lastfm_plays=1e6 + 200 * DAYS, a__x_fans=1e5 + 100 * DAYS)
    forecasts = popularity.forecast_metrics(loader)[0].query("horizon_days == 7").set_index("metric")
    assert forecasts.value.to_dict() == pytest.approx(
        {"x_streams": 350, "lastfm_plays": 1400, "x_fans": 110_600}, rel=1e-3
    )
    assert set(forecasts.date) == {pd.Timestamp("2024-04-09")}


def test_short_history_gets_the_rule_with_an_interval():
    forecasts, backtests = popularity.forecast_metrics(make_loader(a__x_streams=[10, 20, 30]))
    assert list(forecasts.value) == [140, 560] and set(backtests.method) == {"rule"}
    assert ((forecasts.lower_bound < forecasts.value) & (forecasts.value < forecasts.upper_bound)).all()


def test_last_years_season_is_forecast():
    rng, days = np.random.default_rng(0), np.arange(3 * 364 + 100)
    # Each artist's views treble for four weeks a year. Those of a0 are about to.
    views = {
        f"a{artist}__wikipedia_views": rng.poisson(np.where((days - 100 - 30 * artist) % 364 < 28, 3000, 1000))
        for artist in range(12)
    }
    forecasts = popularity.forecast_metrics(make_loader(**views))[0].query("horizon_days == 28").set_index("artist")
    assert forecasts.value["a0"] > 1.5 * 28_000 and forecasts.value["a6"] == pytest.approx(28_000, rel=0.05)


@pytest.mark.usefixtures("data")
def test_real_forecasts_beat_the_rule_with_calibrated_intervals():
    results = backtest_forecasts(read_metrics("wikipedia_daily"), pd.date_range("2018-02-01", periods=6, freq="56D"))
    assert (results.ratio < 0.95).all() and results.coverage.between(0.72, 0.88).all()


def test_event_lift_is_recovered_net_of_a_market_wide_rise():
    rng, days = np.random.default_rng(0), np.arange(240)
    views = rng.poisson(2000, (30, 240)) * np.where(days >= 200, 1.5, 1)
    views[0, 200:] *= 1.3
    loader = make_loader(**{f"a{artist}__x_streams": values for artist, values in enumerate(views)})
    events = pd.DataFrame({"artist": ["a0", "a1", "unknown"], "date": "2024-07-19", "name": "Album"})
    effects = popularity.estimate_event_effects(loader, events).query("horizon_days == 28").set_index("artist")
    assert effects.lift.to_dict() == pytest.approx({"a0": 0.3, "a1": 0}, abs=0.03)
    assert effects.actual["a0"] == pytest.approx(views[0, 200:228].sum()) and effects.is_outside_interval["a0"]


def test_event_has_a_row_only_for_observed_horizons():
    events = pd.DataFrame(
        {"artist": "a", "date": ["2023-01-01", "2024-03-25", "2024-04-08", "2030-01-01"], "name": "x"}
    )
    effects = popularity.estimate_event_effects(make_loader(a__x_streams=100 + 0 * DAYS), events)
    assert effects[["horizon_days", "expected", "actual"]].to_numpy().tolist() == [[7, 700, 700]]
