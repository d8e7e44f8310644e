import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import average_precision_score

from groundswell import trends
from groundswell.errors import InsufficientDataError, UserError
from groundswell.trends import backtest, calibration
from groundswell.trends.demo import simulate_spread
from groundswell.trends.history import summarize_songs
from groundswell.trends.panel import build_panel
from groundswell.trends.tasks import Task

SONG, KEY = ["artist", "track"], ["week", "place", "artist", "track"]


@pytest.fixture(scope="module")
def charts():
    return simulate_spread(place_count=6, week_count=36, chart_length=30).rows


@pytest.fixture(scope="module")
def predictions(charts):
    return {task: trends.predict(charts, task) for task in ("entry", "top_ten")}


def get_value(results, model, measure):
    return results.set_index(["model", "measure"]).loc[model, measure]


@pytest.mark.parametrize("task", ["entry", "top_ten"])
def test_later_charts_change_no_earlier_prediction(charts, predictions, task):
    weeks = charts.week.unique()
    new_place = charts[(charts.place == "North Haven") & (charts.week > weeks[31])].assign(place="Aa", artist="Aa")
    earlier = trends.predict(charts[charts.week <= weeks[30]].sample(frac=1, random_state=0), task)
    later = trends.predict(pd.concat([charts, new_place]), task)
    assert set(earlier.method) == {"rule", "model"}
    for rows in (later, predictions[task]):
        pd.testing.assert_frame_equal(rows[rows.week <= weeks[30]], earlier, check_exact=True)


def test_model_beats_rules_and_is_calibrated(charts):
    results = trends.compare_models(charts)
    rules = results[results.model.str.startswith("rule") & (results.measure == "average_precision")]
    assert len(rules) == 4
    assert (rules.difference_high < 0).all()
    assert 0.8 < get_value(results, "groundswell", "calibration").value < 1.2


def test_shuffled_outcomes_give_no_skill(charts, monkeypatch):
    get_outcomes = Task.get_outcomes
    monkeypatch.setattr(
        Task,
        "get_outcomes",
        lambda task, panel, week, *cells: np.random.default_rng(week).permutation(
            get_outcomes(task, panel, week, *cells)
        ),
    )
    true_share = trends.compute_features(charts, start=charts.week.unique()[18]).outcome.mean()
    results = trends.compare_models(charts, settings=trends.TrendsSettings(method="model"))
    assert get_value(results, "groundswell", "average_precision").value < 1.3 * true_share


@pytest.mark.parametrize(("task", "max_rank", "horizon_weeks"), [("entry", 30, 4), ("top_ten", 10, 12)])
def test_candidates_outcomes_and_measures_match_pandas(charts, task, max_rank, horizon_weeks):
    events = charts[charts["rank"] <= max_rank].groupby(["place", *SONG]).week.min().rename("event_week")
    expected = charts[KEY]
    if task == "entry":
        expected = charts[["week", *SONG]].drop_duplicates().merge(charts.place.drop_duplicates(), how="cross")
    expected = expected.join(events, on=["place", *SONG]).query("not event_week <= week")
    horizon = pd.Timedelta(weeks=horizon_weeks)
    expected["expected"] = (expected.event_week <= expected.week + horizon).astype("boolean")
    expected.loc[expected.week + horizon > charts.week.max(), "expected"] = pd.NA
    actual = trends.compute_features(charts, task)
    merged = actual.merge(expected, on=KEY)
    assert len(merged) == len(actual) == len(expected)
    assert merged.outcome.equals(merged.expected)

    start = charts.week.unique()[18]
    judged = actual[actual.week >= start].dropna(subset="outcome")
    rule, scores = ("rule: place count", judged.place_count) if task == "entry" else ("rule: rank", -judged.log_rank)
    results = trends.compare_models(charts, task, start=start, settings=trends.TrendsSettings(method="rule"))
    assert get_value(results, rule, "average_precision").value == pytest.approx(
        average_precision_score(judged.outcome.astype(bool), scores)
    )


def test_reasons_state_the_charts_values(charts, predictions):
    ranks = charts.set_index(KEY)["rank"].to_dict()
    for row in pd.concat(predictions.values()).sample(300, random_state=0).itertuples():
        rank, source, move = re.search(r"No\. (\d+) in ([\w ]+), ([^;]+)", row.reasons).groups()
        assert ranks[row.week, source, row.artist, row.track] == int(rank)
        last_rank = ranks.get((row.week - pd.Timedelta(weeks=1), source, row.artist, row.track))
        if last_rank is None:
            assert move in ("a new entry", "a re-entry")
        else:
            change = last_rank - int(rank)
            assert move.startswith(f"{'up' if change > 0 else 'down'} {abs(change)} rank" if change else "unchanged")
        listing_count = sum((row.week, place, row.artist, row.track) in ranks for place in charts.place.unique())
        if match := re.search(r"on (\d+) charts", row.reasons):
            assert int(match[1]) == listing_count


def test_entry_predictions_hold_each_places_and_each_songs_likeliest(charts):
    charts = charts[charts.week <= charts.week.unique()[14]]
    everything = trends.predict(charts).query("week == week.max() and method == 'model'")
    settings = trends.TrendsSettings(songs_per_place=10, places_per_song=2)
    actual = trends.predict(charts, settings=settings).query("week == week.max()")
    ranked = everything.sort_values("probability", ascending=False)
    expected = pd.concat([ranked.groupby("place").head(10), ranked.groupby(SONG).head(2)]).drop_duplicates()
    assert len(expected) < len(everything)
    assert set(actual[KEY].itertuples(index=False)) == set(expected[KEY].itertuples(index=False))


def test_song_history_matches_pandas_and_a_gap_is_no_entry(charts):
    weeks = charts.week.unique()
    charts = charts[(charts.place != "East Haven") | (charts.week != weeks[20])]
    actual = duckdb.from_arrow(summarize_songs(build_panel(charts))).df().set_index(["place", *SONG]).sort_index()
    groups = charts.sort_values(["rank", "week"]).groupby(["place", *SONG])
    expected = groups.agg(
        first_week=("week", "min"), peak_rank=("rank", "min"), peak_week=("week", "first"), week_count=("week", "size")
    )
    assert (actual[expected.columns] == expected).all(axis=None)
    follows_gap = (actual.first_week == weeks[21]) & (actual.index.get_level_values("place") == "East Haven")
    assert follows_gap.any()
    assert actual.was_already_there.equals(follows_gap | (actual.first_week == weeks[0]))
    assert actual.weeks_behind[actual.was_already_there].isna().all()


def test_short_weeks_are_scaled_and_the_current_week_waits(charts, predictions):
    weeks = charts.week.unique()
    day_counts = np.where(charts.week.isin([weeks[9], weeks[-1]]), 3.5, 7)
    panel = build_panel(charts.assign(day_count=np.floor(day_counts), count=charts["count"] * np.floor(day_counts) / 7))
    expected = build_panel(charts[charts.week < weeks[-1]])
    np.testing.assert_allclose(panel.entry_volume, expected.entry_volume, rtol=1e-6)


def test_counts_alone_give_ranks_and_ranks_alone_predict(charts):
    ranks = build_panel(charts.drop(columns="rank")).entry_rank
    np.testing.assert_array_equal(ranks, build_panel(charts).entry_rank)
    rows = trends.predict(charts[charts.place == "East Haven"].drop(columns="count"), "top_ten")
    assert rows.week.nunique() == 36 - 12
    assert not rows.reasons.str.contains("count").any()


def test_bad_input_is_explained(charts):
    with pytest.raises(UserError, match="lacks the columns: place, rank or count"):
        trends.predict(charts[["week", "artist"]])
    with pytest.raises(UserError, match="exactly one service"):
        trends.predict(pd.concat([charts, charts.assign(service="other")]))
    with pytest.raises(UserError, match="Choose from entry, top_ten"):
        trends.predict(charts, "hits")
    with pytest.raises(InsufficientDataError, match="5 consecutive weeks"):
        trends.predict(charts[charts.week < charts.week.unique()[4]])
    with pytest.raises(UserError, match="'broken' must return one finite number"):
        trends.compare_models(
            charts, features={"broken": lambda rows: 1}, settings=trends.TrendsSettings(method="rule")
        )


@given(st.floats(-4, 1), st.floats(0.3, 2))
def test_platt_scaling_recovers_a_known_curve(intercept, slope):
    counts = 1e5 * np.exp(-((calibration.BIN_CENTRES + 2) ** 2) / 8)
    histogram = np.array([counts, counts * expit(intercept + slope * calibration.BIN_CENTRES)])
    assert calibration.fit_platt_scaling(histogram) == pytest.approx((intercept, slope), abs=0.01)


@pytest.mark.parametrize("upper_slope", [0.3, 1])
def test_calibration_recovers_a_curve_that_flattens_for_the_likeliest(upper_slope):
    scores = calibration.BIN_CENTRES
    counts = 1e7 * np.exp(-((scores + 6) ** 2) / 8)
    expected = expit(np.where(scores > -1, upper_slope * (scores + 1) - 1, scores))
    actual = calibration.calibrate_scores(scores, np.array([counts, counts * expected]))
    np.testing.assert_allclose(actual[scores < 2], expected[scores < 2], atol=0.03)
    assert (np.diff(actual) > 0).all()


@given(st.integers(0, 5000))
def test_a_model_is_trained_no_later_than_its_week(week):
    training_week = backtest.get_training_week(week)
    assert week - 26 < training_week <= week
    assert backtest.get_training_week(training_week) == training_week


def test_documented_research_example(charts, tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/trends.md").read_text(), re.S)
    monkeypatch.chdir(tmp_path)
    charts.to_csv("charts.csv", index=False)
    exec(example, names := {})
    results = names["results"].query("measure == 'average_precision'").set_index("model")
    assert {"groundswell", "groundswell + title_length", "boosting", "rule: place count"} <= set(results.index)
    assert (results.low < results.high).all()
    assert results.value["boosting"] > results.high["rule: place count"]
    assert 0 < abs(results.difference["groundswell + title_length"]) < 0.05
