import re
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from groundswell import popularity
from groundswell.date_range import DateRange
from tests.popularity.rows import DAYS, make_loader, make_metric_rows, make_series


def make_panel(**series):
    loader = make_loader(**series)
    return loader.load_panel(DateRange(date(2024, 1, 1), loader.date_range.end_date))


def test_counters_and_daily_counts_require_a_full_window():
    counter, daily = make_panel(a__lastfm_plays=DAYS**2, a__wikipedia_views=DAYS).amounts[:, :, 0].T
    assert np.isnan(counter[:30]).all() and np.isnan(daily[:29]).all()
    np.testing.assert_allclose(counter[30:], DAYS[30:] ** 2 - DAYS[:-30] ** 2)
    assert daily[29] == sum(range(30))


@pytest.mark.parametrize(
    "counter",
    [
        make_series(1e6 + 10 * DAYS, slice(50, None), 10 * DAYS[:50]),
        make_series(1e6 + 10 * DAYS, 50, 9e6),
        make_series(1e6 + 10 * DAYS, 99, 9e6),
        make_series(1e6 + 10 * DAYS, slice(50, 53), 9e5),
        make_series(1e6 + 10 * DAYS, slice(50, 56), 0),
        make_series(1e6 + 10 * DAYS, slice(50, 57), np.nan),
        np.where(DAYS % 7 == 1, 1e6 + 10 * DAYS, np.nan),
        1e6 + 70 * (DAYS // 7),
        1e6 + 70 * ((DAYS + 6) // 7),
    ],
    ids=[
        "reset",
        "spike",
        "unconfirmed spike",
        "dip",
        "zeros",
        "missed",
        "weekly",
        "batched",
        "batch on the second day",
    ],
)
def test_counter_glitches_do_not_change_windowed_increase(counter):
    np.testing.assert_allclose(make_panel(a__youtube_views=counter).amounts[-58:, 0, 0], 300)


def test_spike_is_removed_and_level_shift_is_kept():
    level_shift = make_series(500, slice(50, None), 5000)
    amounts = make_panel(a__x=make_series(500, 50, 5000), b__x=make_series(500, 50, 3), c__x=level_shift).amounts[:, 0]
    assert (amounts[:, :2] == 500).all()
    assert (amounts[:, 2] == level_shift).all()


def test_missing_account_carried_and_unknown_are_distinct_states():
    interrupted = make_series(100, slice(10, None), np.nan)
    others = {f"{artist}__b_fans": DAYS * 0 + 50 for artist in ("full", "silent", "absent", "listed")}
    rows = make_metric_rows(
        full__a_fans=make_series(100, slice(40, None), np.nan), silent__a_fans=interrupted, **others
    )
    scores = popularity.timelines(rows, pd.DataFrame({"artist": ["listed"], "service": ["a"]}))

    def get_row(day, artist):
        return tuple(scores[scores.artist == artist].iloc[day][["aap", "metric_count", "coverage", "carried_count"]])

    assert get_row(16, "silent") == (100, 2, 1, 1)
    assert get_row(17, "silent") == get_row(17, "listed") == (100, 1, 0.5, 0)
    assert get_row(17, "absent") == (50, 2, 1, 0)
    assert get_row(47, "absent") == (100, 1, 1, 0)


def test_artist_without_known_metrics_keeps_only_the_index():
    rows = make_metric_rows(a__x_fans=make_series(9, slice(10, None), np.nan), b__x_fans=DAYS, b__y_fans=DAYS)
    scores = popularity.timelines(rows).query("artist == 'a'")
    assert len(scores) == 100 and scores.gap0.count() == 17
    assert scores.popularity_index.nunique() == 1 and scores.coverage.iloc[-1] == 0


def test_index_is_the_gap0_formula_against_fixed_ceilings():
    scores = popularity.timelines(make_metric_rows(a__x_fans=[1000.0], a__x_popularity=[40.0]))
    assert scores.popularity_index.item() == pytest.approx(100 * (1 - (1 - 1000 ** (2 / 9) / 100) * (1 - 0.4)))


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(35, 75), st.integers(35, 99), st.integers(1, 99), st.integers(1, 60))
def test_steady_artists_index_is_unmoved(seed, outage_start, spike_day, source_start, stray_delay):
    sizes = np.random.default_rng(seed).lognormal(8, 2, (20, 4)).round() + 1
    is_outage = (outage_start <= DAYS) & (outage_start + 25 > DAYS)
    series = {"star__wikipedia_views": make_series(5000, spike_day, 15e6)}
    for artist, (fans, views, plays, followers) in enumerate(sizes):
        series[f"a{artist}__deezer_fans"] = np.where(is_outage, np.nan, fans)
        series[f"a{artist}__wikipedia_views"] = views + 0 * DAYS
        series[f"a{artist}__lastfm_plays"] = np.where(is_outage, np.nan, plays * (500 + DAYS))
        if artist % 2:
            series[f"a{artist}__new_followers"] = make_series(np.nan, slice(source_start, None), followers)
    series["a0__stray_fans"] = np.append(np.full(99 + stray_delay, np.nan), 5)
    rows = make_metric_rows(**series).dropna()
    scores = popularity.timelines(rows).query("artist != 'star'").pivot(index="date", columns="artist")
    assert scores.shape[0] == 100 and not scores.popularity_index.isna().any(axis=None)
    assert np.ptp(scores.popularity_index, axis=0).max() < 1e-9 < 1 < np.ptp(scores.gap0, axis=0).max()
    movers = popularity.compute_score_changes(popularity.MetricLoader.from_frame(rows))[0].query("artist != 'star'")
    assert len(movers) == 3 * 20 and movers.change.abs().max() < 1e-9


def test_movers_ends_are_the_stored_scores_and_the_leader_can_fall():
    rows = make_metric_rows(a__x_fans=9000 - 20 * DAYS, a__y_fans=500 + DAYS, b__x_fans=100 + DAYS)
    movers, causes = popularity.compute_score_changes(popularity.MetricLoader.from_frame(rows))
    scores = popularity.timelines(rows).query("artist == 'a'")
    move = movers.query("artist == 'a' and days == 28").iloc[0]
    assert [move.index_before, move.index_after] == list(scores.popularity_index.iloc[[-29, -1]])
    assert move.gap0_after == scores.gap0.iloc[-1] and move.change < 0
    assert causes.query("artist == 'a' and days == 28").change.sum() == pytest.approx(move.change)


@pytest.mark.parametrize(("frequency", "period"), [("D", None), ("7D", None), ("ME", None), ("ME", "month")])
def test_counts_at_any_frequency_give_the_same_amount_and_forecast(frequency, period):
    dates = pd.date_range("2023-01-31", "2024-06-30", freq=frequency)
    day_counts = dates.days_in_month if frequency == "ME" else (dates[1] - dates[0]).days
    rows = pd.DataFrame({"date": dates, "artist": "a", "metric": "x_streams", "value": 100.0 * day_counts})
    rows["period"] = period
    amounts = popularity.compute_amounts(rows).set_index("date").x_streams["2023-04-01":]
    assert len(amounts) > 400
    np.testing.assert_allclose(amounts, 3000)
    forecasts = popularity.forecast_metrics(popularity.MetricLoader.from_frame(rows))[0]
    assert list(forecasts.value) == pytest.approx([700, 2800], rel=0.01)


def test_null_value_is_unknown_and_a_snapshot_of_streams_is_a_level():
    rows = make_metric_rows(a__x_fans=[1000], a__x_total_streams=[np.nan], b__x_fans=[1000], b__x_total_streams=[50])
    scores = popularity.timelines(rows)
    assert list(scores.coverage) == [0.5, 1] and list(scores.gap0) == [100, 100]


def test_notes_explain_held_back_stopped_and_absent_artists():
    steady = {f"steady{index}__x_fans": 500 + DAYS for index in range(3)}
    loader = make_loader(
        tripled__x_fans=make_series(1000, 99, 3000), stopped__x_fans=np.full(81, 700.0), new__x_streams=[1, 2], **steady
    )
    notes = popularity.describe_data_gaps(loader, popularity.compute_breakdown(loader), pd.Series(["absent"]))
    notes = notes.set_index("artist")
    assert notes.has_score.to_dict() == {"absent": False, "new": False, "stopped": True, "tripled": True}
    assert "3,000 on 2024-04-09 is held back" in notes.note.tripled
    assert "last observed on 2024-03-21" in notes.note.stopped
    assert "no observations" in notes.note.absent and "30 days" in notes.note.new


@settings(max_examples=8)
@given(st.integers(0, 259), st.integers(0, 40))
def test_partial_date_range_matches_full_run(simulated, start, length):
    _, loader = simulated
    scores = popularity.compute_daily_scores(loader.load_panel(loader.date_range))
    start_date = loader.date_range.start_date + timedelta(start)
    date_range = DateRange(start_date, start_date + timedelta(length))
    expected = scores[scores.date.dt.date.between(date_range.start_date, date_range.end_date)].reset_index(drop=True)
    actual = popularity.compute_daily_scores(next(loader.iter_panels(date_range)))
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_documented_example_compares_a_custom_score(simulated):
    page = (Path(__file__).parents[2] / "docs/popularity.md").read_text()
    names = {"metrics": simulated[0].to_frame().query("date > '2025-05-15'")}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    rows, result = names["rows"].dropna(subset=["mine", "gap0", "youtube_views"]), names["result"]
    expected = rows.groupby("date").apply(lambda day: day.mine.corr(day.youtube_views, "spearman")).mean()
    assert list(result.index) == ["mine", "popularity_index", "gap0"]
    assert result.spearman["mine"] == pytest.approx(expected)


def test_held_out_protocol_removes_target_leakage():
    rng = np.random.default_rng(0)
    noise = {f"a{i}__{m}": rng.lognormal(8, 1, 1) for i in range(300) for m in ("p_a", "p_b", "q_a", "r_a")}
    loader = popularity.MetricLoader.from_frame(
        make_metric_rows(**noise), None, popularity.PopularitySettings(target="p_a")
    )
    spearman = popularity.evaluate(loader)[0].groupby("protocol").spearman.mean()
    assert abs(spearman.held_out) < 0.15 < 0.3 < spearman.paper
