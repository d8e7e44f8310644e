import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, precision_recall_curve, precision_score, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from groundswell import InsufficientDataError, UserError, hits
from groundswell.hits import ensemble, trainer
from groundswell.hits.feature_sets import GROUNDSWELL_FEATURE_SETS
from groundswell.hits.metrics import Ranking
from groundswell.hits.tables import PARTIAL_OUTCOMES

FEATURES = GROUNDSWELL_FEATURE_SETS["extended"]
SETTINGS = hits.HitsSettings(top_share=0.1, horizon_days=5, folds=1, splits=2, ensemble_songs=300, ensemble_epochs=5)


def make_examples(count, seed=0):
    """Return songs whose outcome falls with `seconds_to_n`, and is higher for fast songs of popular artists."""
    rng = np.random.default_rng(seed)
    songs = pd.DataFrame(rng.lognormal(size=(count, len(FEATURES))), columns=FEATURES)
    is_star = (songs["artist_mean_listens"] > 1) & (songs["seconds_to_n"] < 1)
    as_of = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(count), "h")
    outcome = (100 / songs["seconds_to_n"] * np.exp(is_star + rng.normal(0, 0.5, count))).astype(int)
    return songs.assign(
        outcome=outcome,
        **dict.fromkeys(PARTIAL_OUTCOMES, outcome),
        as_of=as_of,
        matured_at=as_of + pd.Timedelta(days=5),
        artist=(np.arange(count) % 400).astype(str),
        track="Song",
    )


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=1, max_size=40), st.integers(1, 10))
def test_metrics_match_scikit_learn_with_ties(songs, top_k):
    predictions = pd.DataFrame([*songs, (3, True)], columns=["score", "is_hit"]).assign(period=0)
    predictions["is_predicted_hit"] = predictions["score"] > 3
    weights = 1.0 + np.arange(len(predictions)) % 3
    actual = Ranking(predictions, hits.HitsSettings(top_k=top_k)).compute_metrics(weights)
    ranked, classified = (
        (predictions["is_hit"], predictions["score"]),
        (predictions["is_hit"], predictions["is_predicted_hit"]),
    )
    precisions, recalls, _ = precision_recall_curve(*ranked, sample_weight=weights)
    assert actual["average_precision"] == pytest.approx(average_precision_score(*ranked, sample_weight=weights))
    assert actual["precision_at_recall"] == pytest.approx(precisions[recalls >= 0.5][-1])
    assert actual["precision"] == pytest.approx(precision_score(*classified, sample_weight=weights, zero_division=0))
    assert actual["recall"] == pytest.approx(recall_score(*classified, sample_weight=weights))


def test_precision_at_k_averages_over_ties():
    predictions = pd.DataFrame({"score": [9, 5, 5, 5, 5], "is_hit": [True, True, False, False, False]})
    ranking = Ranking(predictions.assign(period=0, is_predicted_hit=False), hits.HitsSettings(top_k=2))
    assert ranking.compute_metrics(np.ones(5))["precision_at_k"] == (1 + 1 / 4) / 2


def test_training_labels_mature_before_test_period():
    folds = list(hits.generate_rolling_folds(make_examples(2000), hits.HitsSettings(top_share=0.1, folds=4)))
    assert len(folds) == 4
    assert all(train["matured_at"].max() < test["as_of"].min() for train, test in folds)
    assert pd.concat(test for _, test in folds).index.is_unique


def test_probability_intervals_cover_the_true_rate_and_narrow_with_more_hits():
    population = make_examples(20_000, seed=99)
    true_rate = (population["outcome"] >= 800).mean()

    def compute_interval(song_count, seed):
        songs = make_examples(song_count, seed)
        model = trainer.train_model(songs, ["seconds_to_n"], 800)
        rows = model.predict(population[:2000].assign(as_of=songs["as_of"].max()))
        return rows["probability_low"].mean(), rows["probability_high"].mean()

    lows, highs = np.transpose([compute_interval(200, seed) for seed in range(10)])
    assert ((lows < true_rate) & (true_rate < highs)).sum() >= 9
    low, high = compute_interval(5000, 0)
    assert low < true_rate < high and high - low < (highs - lows).mean() / 3


@pytest.mark.slow
def test_shuffled_labels_give_base_rate_precision():
    songs = make_examples(1900)
    backtest = hits.run_backtest(songs, SETTINGS)
    evaluation = backtest.evaluation.query("feature_set != 'social' and model != 'recent_speed'")
    assert backtest.models.query("is_selected and is_final")["model"].item() == "groundswell"
    assert (evaluation["average_precision_low"] > 3 * evaluation["hit_share"]).all()
    songs[["outcome", *PARTIAL_OUTCOMES]] = np.random.default_rng(1).permutation(songs[["outcome", *PARTIAL_OUTCOMES]])
    backtest = hits.run_backtest(songs, SETTINGS.model_copy(update={"protocol": "paper"}))
    shuffled, selected = backtest.evaluation, backtest.models.query("is_selected and is_final").iloc[0]
    assert selected["model"] == "speed" and "cannot show our model ahead" in selected["selection_reason"]
    assert len(backtest.models) == 2 * 7 + 2 * 10
    assert shuffled.groupby("protocol").size().to_dict() == {"paper": 10, "rolling": 7}
    assert (shuffled["average_precision"] < 1.4 * shuffled["hit_share"]).all()


@pytest.fixture(scope="module")
def model():
    songs = make_examples(3000)
    return hits.train_model(songs, FEATURES, hits.compute_hit_threshold(songs["outcome"], SETTINGS))


def test_serialized_model_matches_scikit_learn(model):
    songs, test_songs = make_examples(3000), make_examples(200, seed=1)
    assert model.trees
    scaled, test_scaled = model.scaling.transform(songs), model.scaling.transform(test_songs)
    is_pace, days = np.isin(model.scaling.features, trainer.PACE_FEATURES), np.arange(3000) // 24 - 124
    fitted = trainer._fit_regressors(
        scaled, is_pace, days, trainer._compute_target(songs["outcome"]), len(model.trees), 0
    )
    expected = fitted.predict_linear(test_scaled, 0) + fitted.trees.predict(test_scaled)
    loaded = hits.load_model(model.model_dump_json())
    np.testing.assert_allclose(loaded.intercept + loaded.compute_contributions(test_songs).sum(axis=1), expected)


@pytest.mark.parametrize("is_regression", [False, True])
def test_each_exported_ensemble_member_matches_scikit_learn(is_regression):
    features = np.random.default_rng(0).normal(size=(260, 4)).astype(np.float32)
    target = features[:200, 0] * features[:200, 1] + features[:200, 2]
    target = target.astype(float) if is_regression else target > 0.8
    for estimator in (ensemble.build_regressors if is_regression else ensemble.build_classifiers)(SETTINGS):
        ensemble._fit_estimator(estimator, features[:200], target)
        actual = ensemble.export_member(estimator, features[:200], target).predict(features[200:].astype(float))
        if is_regression:
            expected = estimator.predict(features[200:])
        elif hasattr(estimator, "predict_proba"):
            expected = estimator.predict_proba(features[200:])[:, 1]
        else:
            expected = 1 / (1 + np.exp(-estimator.decision_function(features[200:])))
        np.testing.assert_allclose(actual, expected, atol=1e-4, err_msg=str(estimator))


def test_a_stored_ensemble_gives_the_same_predictions_in_a_new_process(tmp_path):
    songs = make_examples(300)
    fitted, _ = ensemble.fit_ensemble(songs[:200], FEATURES[:8], 300, SETTINGS)
    (tmp_path / "model.json").write_text(fitted.model_dump_json())
    songs[200:].to_parquet(tmp_path / "songs.parquet")
    script = """import pandas, sys; from groundswell import hits
print(*hits.load_model(open('model.json').read()).predict(pandas.read_parquet('songs.parquet')).probability)
assert 'sklearn' not in sys.modules"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    np.testing.assert_allclose(list(map(float, output.split())), fitted.predict(songs[200:])["probability"], rtol=1e-12)


def test_partial_outcomes_calibrate_a_drop_in_the_hit_rate(model):
    later = make_examples(3000, seed=3)
    later[["outcome", *PARTIAL_OUTCOMES]] //= 2
    calibrated = trainer.calibrate_on_open_songs(model, make_examples(3000), later[:1500])
    hit_share = (later["outcome"][1500:] >= model.hit_threshold).mean()
    before, after = (one.predict(later[1500:])["probability"].mean() / hit_share for one in (model, calibrated))
    assert before > 2 and after == pytest.approx(1, abs=0.25)


def test_custom_features_and_estimators_are_compared_with_ours_and_the_rule():
    songs = make_examples(900)
    estimators = {"logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)), "ridge": Ridge()}
    scores = hits.compare_models(
        songs.assign(oracle=np.log1p(songs["outcome"])), SETTINGS, estimators=estimators, extra_features=["oracle"]
    ).set_index(["feature_set", "model"])
    custom = scores.loc["custom"]
    assert (custom["gain_over_speed_low"][["groundswell", "ridge"]] > 0).all()
    assert custom["average_precision_low"]["logistic"] > 2 * custom["hit_share"]["logistic"]
    assert list(custom.index[custom["mean_probability"].isna()]) == ["ridge"]
    assert (
        scores["average_precision"]["custom", "ridge"] > 0.99 > scores["average_precision"]["extended", "groundswell"]
    )
    with pytest.raises(UserError, match=r"columns that you added to `examples`, not \['outcome'\]"):
        hits.compare_models(songs, SETTINGS, extra_features=["outcome"])


def test_probabilities_are_calibrated_and_reasons_match_ground_truth(model):
    predicted = model.predict(make_examples(6000, seed=2))
    predicted["is_hit"] = predicted["outcome"] >= model.hit_threshold
    bins = predicted.groupby(pd.cut(predicted["probability"], [0, 0.05, 0.3, 0.7, 1]))[["probability", "is_hit"]].mean()
    np.testing.assert_allclose(bins["probability"], bins["is_hit"], atol=0.07)
    reasons = predicted.nlargest(30, "probability")["reasons"]
    assert reasons.str.match(r"its pace ×\d+\.\d\d; the artist's record ×1").mean() > 0.8


def test_cumulative_feature_that_drifts_is_dropped():
    songs = make_examples(500).assign(influence_degree=np.arange(500), seconds_to_n=np.arange(500))
    used = hits.train_model(songs, FEATURES, hits.compute_hit_threshold(songs["outcome"], SETTINGS)).scaling.features
    assert set(FEATURES) - set(used) == {"influence_degree"}


@pytest.mark.parametrize(
    ("changes", "open_songs", "hint"),
    [
        ({}, 0, "Raise hits.top_share"),
        ({}, 150, "Lower hits.horizon_days"),
        ({"hit_listens": 10**6}, 0, "Lower hits.hit_"),
    ],
)
def test_too_few_hits_names_the_setting_to_change(changes, open_songs, hint):
    songs = make_examples(200)
    songs["outcome"] = songs["outcome"].where(songs.index < 200 - open_songs)
    with pytest.raises(InsufficientDataError, match=f"200; with a known outcome: {200 - open_songs}; hits: .*{hint}"):
        hits.select_training_examples(songs, songs["as_of"].max(), hits.HitsSettings(**changes))


def test_labels_are_added_every_retrain_days():
    songs = make_examples(24 * 700)
    days = pd.date_range("2021-09-01", periods=30, freq="3D")
    daily_examples = (songs.assign(outcome=songs["outcome"].where(songs["matured_at"] <= day)) for day in days)
    sizes = [
        len(hits.select_training_examples(rows, day, SETTINGS).dropna())
        for rows, day in zip(daily_examples, days, strict=True)
    ]
    assert set(np.diff(sizes)) == {0, 24 * SETTINGS.retrain_days}
