import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.evaluate_popularity import evaluate_alerts
from groundswell import popularity
from tests.popularity.rows import DAYS, make_loader, make_series


def test_rise_and_spike_are_distinguished_sized_and_attributed():
    loader = make_loader(
        rise__x_streams=make_series(1000, slice(60, None), 3000),
        rise__wikipedia_views=make_series(200, slice(60, None), 500),
        brief__x_streams=make_series(1000, slice(60, 70), 3000),
        spike__x_streams=make_series(1000, 60, 50_000),
    )
    events = pd.DataFrame({"artist": "rise", "date": ["2024-01-10", "2024-02-28"], "name": ["Tour", "Single"]})
    rises, spikes = popularity.detect_alerts(loader, events)
    rise = rises.set_index("artist").loc["rise"]
    assert (str(rise.start_date.date()), str(rise.date.date())) == ("2024-03-01", "2024-03-08")
    assert (rise.growth, rise.metrics, rise.event) == (2, "x_streams, wikipedia_views", "Single")
    assert spikes[["artist", "kind", "growth"]].to_numpy().tolist() == [["spike", "spike", 49]]
    outcomes = popularity.judge_alerts(loader, rises)
    assert outcomes[["artist", "has_lasted"]].to_numpy().tolist() == [["brief", False], ["rise", True]]


def test_outcome_is_unknown_until_its_days_are_observed():
    loader = make_loader(a__x_streams=make_series(1000, slice(80, None), 3000))
    assert popularity.judge_alerts(loader, popularity.detect_alerts(loader)[0]).has_lasted.isna().tolist() == [True]


@pytest.mark.parametrize("frequency", ["7D", "ME"])
@pytest.mark.parametrize("metric", ["x_followers", "x_streams", "youtube_views"])
def test_twelvefold_jump_at_low_frequency_is_one_alert_and_a_move(frequency, metric):
    values = np.array([1000.0] * 12 + [12_000.0] * 4)
    loader = make_loader(frequency, **{f"a__{metric}": values.cumsum() if metric == "youtube_views" else values})
    rises, spikes = popularity.detect_alerts(loader)
    assert list(rises.growth) == pytest.approx([11], rel=0.1) and spikes.empty
    assert rises.date.item() <= pd.date_range("2024-01-01", periods=14, freq=frequency)[-1]
    if frequency == "7D":
        assert popularity.compute_score_changes(loader)[0].query("days == 28").change.item() > 1


@pytest.mark.parametrize("phase", range(7))
@pytest.mark.parametrize("batch_size", [14, 70_000])
def test_weekly_batches_give_no_alert_and_no_trend(phase, batch_size):
    batches = batch_size * ((DAYS + phase) // 7)
    loader = make_loader(a__listenbrainz_listens=1e7 + batches, b__listenbrainz_listeners=1e7 + batches)
    assert all(alerts.empty for alerts in popularity.detect_alerts(loader))
    movers = popularity.compute_score_changes(loader)[0].query("artist == 'a'")
    assert len(movers) == 2 and movers.change.abs().max() < 1e-9
    forecasts = popularity.forecast_metrics(loader)[0].query("artist == 'a'")
    assert list(forecasts.value) == pytest.approx([batch_size, 4 * batch_size], rel=0.01)


@pytest.mark.parametrize("glitch", [0, 9e5, 9e6])
def test_one_bad_observation_raises_no_alert(glitch):
    values = make_series(1e6 + 100 * DAYS, 70, glitch)
    assert all(
        alerts.empty for alerts in popularity.detect_alerts(make_loader(a__lastfm_plays=values, a__x_fans=values))
    )


@pytest.mark.parametrize("metric", ["x_fans", "x_streams"])
def test_platform_wide_shift_raises_no_alert(metric):
    tripled = {f"a{i}__{metric}": make_series(1000.0 + i, slice(80, None), 3000 + 3 * i) for i in range(30)}
    assert len(popularity.detect_alerts(make_loader(**dict([*tripled.items()][:1])))[0]) == 1
    assert popularity.detect_alerts(make_loader(**tripled))[0].empty


@settings(max_examples=5)
@given(st.integers(70, 258))
def test_alerts_use_no_later_observation(simulated, day_index):
    roster, loader = simulated
    rows, last_date = roster.to_frame(), roster.days[day_index]
    actual = popularity.detect_alerts(popularity.MetricLoader.from_frame(rows[rows.date <= last_date]))
    for truncated, full in zip(actual, popularity.detect_alerts(loader), strict=True):
        assert truncated.to_numpy().tolist() == full[full.date <= last_date].to_numpy().tolist()


def test_simulated_breakouts_are_detected_with_few_false_alerts(simulated):
    roster, loader = simulated
    detected_count, false_alert_count = roster.evaluate_alerts(popularity.detect_alerts(loader)[0])
    assert detected_count >= 0.8 * len(roster.breakouts) and false_alert_count <= 2


@pytest.mark.usefixtures("data")
def test_real_weekly_alerts_beat_the_rule():
    f1 = evaluate_alerts("wikipedia_weekly", 1, "2017-07-01").query("part == 'held out'").set_index("method").f1
    assert f1["ours"] > f1["rule"] + 0.1
