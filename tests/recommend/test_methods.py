import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array, random_array
from sklearn.metrics import ndcg_score

from groundswell import recommend
from groundswell.recommend import RecommendSettings, ease, metrics, sparse_topk
from groundswell.recommend.ratings import Factorisation

METHODS = ["blend", "hybrid", "popularity"]


def make_feedback(rows, kind="play"):
    return pd.DataFrame(rows, columns=["member", "song"]).assign(kind=kind)


def make_two_communities(kind="play"):
    """Even members have even songs, and odd members odd ones."""
    rng = np.random.default_rng(0)
    rows = [(f"m{m}", f"s{2 * s + m % 2}") for m in range(120) for s in rng.choice(30, 12, replace=False)]
    return make_feedback(rows, kind)


def get_recommendations(method="blend", **frames):
    site = recommend.site_from_frames(**frames)
    return recommend.recommend_songs(site, RecommendSettings(method=method)).recommendations


def get_parity(names):
    return names.str[1:].astype(int) % 2


@settings(max_examples=12)
@given(st.lists(st.tuples(*[st.integers(0, 14)] * 2, st.integers(0, 7)), min_size=1, max_size=60))
def test_every_member_gets_a_full_ranked_list_of_unseen_songs(interactions):
    rows = pd.DataFrame(interactions, columns=["member", "song", "act"]).astype({"member": str, "song": str})
    rows = rows.drop_duplicates(["member", "song"])
    feedback = rows[rows.act < 3].assign(kind=rows.act.map({0: "play", 1: "save", 2: "spotlight"}))
    site = recommend.site_from_frames(feedback=feedback, ratings=rows[rows.act >= 3].assign(rating=rows.act - 2))
    for method in METHODS:
        actual = recommend.recommend_songs(site, RecommendSettings(method=method)).recommendations
        assert actual.merge(rows).empty
        assert not actual.duplicated(["member", "song"]).any()
        assert actual.reason.notna().all()
        for member, history in rows.groupby("member"):
            member_rows = actual[actual.member == member]
            assert member_rows["rank"].tolist() == list(range(1, min(10, rows.song.nunique() - len(history)) + 1))
            assert member_rows.score.is_monotonic_decreasing


@pytest.mark.parametrize("method", ["blend", "hybrid"])
def test_recommendations_stay_within_the_community(method):
    actual = get_recommendations(method, feedback=make_two_communities("save"))
    assert (get_parity(actual.member) == get_parity(actual.song)).mean() > 0.98


def test_low_rated_community_is_not_recommended():
    rng = np.random.default_rng(1)
    rated = [(f"m{m}", f"s{s}", 5 - 4 * ((m + s) % 2)) for m in range(150) for s in rng.choice(80, 25, replace=False)]
    actual = get_recommendations(ratings=pd.DataFrame(rated, columns=["member", "song", "rating"]))
    assert (get_parity(actual.member) == get_parity(actual.song)).mean() > 0.95
    assert actual.predicted_rating.mean() > 4.5


def test_reason_names_a_song_from_the_member_history():
    feedback = make_two_communities()
    actual = get_recommendations(feedback=feedback)
    source_songs = actual.assign(song=actual.reason.str.extract("Because you like (.*)")[0]).dropna(subset="song")
    assert len(source_songs) > len(actual) / 2
    assert len(source_songs.merge(feedback)) == len(source_songs)


def test_cold_start_uses_followed_members_then_popularity():
    feedback = make_two_communities()
    actual = get_recommendations(
        feedback=feedback,
        connections=pd.DataFrame({"source": ["new"], "target": ["m1"], "kind": ["follow"]}),
        members=pd.DataFrame({"member": ["alone"], "role": ["fan"]}),
    )
    assert set(actual.song[actual.member == "new"]) <= set(feedback.song[feedback.member == "m1"])
    like_count = feedback.song.value_counts()
    assert like_count[actual.song[actual.member == "alone"]].tolist() == like_count.head(10).tolist()


@pytest.mark.parametrize(("feedback_kind", "link_kind"), [("save", "follow"), ("play", "message")])
def test_saves_and_messages_stay_private(feedback_kind, link_kind):
    site = recommend.site_from_frames(
        feedback=pd.concat([make_two_communities(), make_feedback([("shy", "secret"), ("shy", "s1")], feedback_kind)]),
        connections=pd.DataFrame({"source": ["nosy"], "target": ["shy"], "kind": [link_kind]}),
    )
    actual = recommend.recommend_songs(site).recommendations.query("member == 'nosy'")
    assert "secret" not in set(actual.song)
    assert set(actual.reason) == {"Popular on the site"}
    assert ("shy" in set(recommend.find_similar_members(site).member)) == (feedback_kind == "play")


def test_tags_recommend_songs_without_shared_members():
    pairs = [("me", "Ash - One"), ("a", "Birch - Two"), ("b", "Cedar - Three"), ("c", "Alder - Four")]
    tags = pd.DataFrame({"artist": ["Ash", "Cedar", "Birch"], "tag": ["dub", "dub", "folk"], "weight": 100})
    first = get_recommendations(feedback=make_feedback(pairs), tags=tags).query("member == 'me'").iloc[0]
    assert (first.song, first.reason) == ("Cedar - Three", "Tagged like artists you know")


def test_unplayed_song_is_recommended_by_audio_similarity():
    files = pd.DataFrame({"path": ["/a.mp3", "/b.mp3"], "artist": "Ash", "title": ["S0", "Fresh"]})
    similar_tracks = pd.DataFrame({"path": files.path, "rank": 1, "neighbor_path": files.path[::-1].to_numpy()})
    feedback = make_two_communities()
    site = recommend.site_from_frames(feedback=feedback, audio_files=files, similar_tracks=similar_tracks)
    assert "Fresh" not in set(recommend.recommend_songs(site).recommendations.song)
    results = recommend.recommend_songs(site, RecommendSettings(new_song_slots=1))
    fresh = results.recommendations.query("song == 'Fresh'")
    assert set(fresh.member) == set(feedback.member[feedback.song == "s0"])
    assert set(zip(fresh["rank"], fresh.reason, strict=True)) == {(10, "New, and sounds like Ash - S0")}
    assert results.similar_songs.query("song == 'Fresh'")[["similar_song", "basis"]].values.tolist() == [
        ["s0", "sound"]
    ]


def test_the_hybrid_is_the_rating_plus_the_mean_jaccard():
    """The write-up's example: five of ten listeners spotlight both songs, and the others one."""
    spotlights = [(f"m{m}", "A") for m in range(8)] + [(f"m{m}", "B") for m in range(3, 10)]
    ratings = pd.DataFrame({"member": ["m8", "m1"], "song": ["B", "A"], "rating": 4})
    actual = get_recommendations("hybrid", feedback=make_feedback(spotlights, "spotlight"), ratings=ratings)
    assert actual.query("member == 'm0'")[["song", "score"]].values.tolist() == [["B", 4 + (0.5 + 0) / 2]]


@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
def test_ease_equals_a_ridge_regression_for_each_song(shape):
    data = (np.random.default_rng(0).random(shape) < 0.6).astype(np.float32)
    scale = data.sum(axis=0) ** -0.25
    matrices = ease.fit_ease(csr_array(data), np.arange(shape[1]))
    others = np.delete(data * scale, 3, axis=1)
    for matrix, penalty in zip(matrices, ease.PENALTIES, strict=True):
        weights = np.linalg.solve(others.T @ others + penalty * np.eye(shape[1] - 1), others.T @ data[:, 3])
        expected = np.insert(np.maximum(weights, 0) * np.delete(scale, 3), 3, 0)
        np.testing.assert_allclose(matrix.toarray()[:, 3], expected, atol=1e-4)


@given(st.integers(0, 1000))
def test_selected_entries_match_dense_product(seed):
    left, right, excluded = (random_array((20, 20), density=0.2, rng=seed + n, format="csr") for n in range(3))
    dense_product = (left @ right).toarray()
    allowed = np.where(excluded.toarray() > 0, 0, dense_product)
    top_k = sparse_topk.multiply_top_k(left, right, 5, excluded)
    np.testing.assert_allclose(top_k.values, -np.sort(-allowed)[:, :5], rtol=1e-5)
    np.testing.assert_allclose(top_k.to_sparse(20).toarray().sum(axis=1), top_k.values.sum(axis=1), rtol=1e-5)
    assert np.allclose(np.take_along_axis(allowed, top_k.columns, 1)[top_k.values > 0], top_k.values[top_k.values > 0])


@pytest.mark.parametrize("density", [0.001, 0.2])
@pytest.mark.parametrize("k", [1, 7, 100])
def test_top_k_of_wide_rows_breaks_ties_by_column(density, k):
    """The densities select the sparse and the dense accumulator. Small integers give many exact ties."""
    rng = np.random.default_rng(k)
    left, excluded = rng.integers(2, size=(6, 8)), rng.random((6, 5003)) < 0.1
    right = rng.integers(1, 3, size=(8, 5003)) * (rng.random((8, 5003)) < density)
    left[0] = np.arange(8) == 0
    product = np.where(excluded, 0, left @ right)
    columns = np.argsort(-product, kind="stable")[:, :k]
    values = np.take_along_axis(product, columns, 1)
    actual = sparse_topk.multiply_top_k(csr_array(left), csr_array(right), k, csr_array(excluded))
    np.testing.assert_array_equal(actual.values, values)
    np.testing.assert_array_equal(actual.columns, np.where(values > 0, columns, sparse_topk.NO_INDEX))


def test_ndcg_matches_scikit_learn():
    rng = np.random.default_rng(0)
    relevant, scores = rng.random((50, 40)) < 0.25, rng.random((50, 40))
    is_hit = metrics.mark_relevant(np.argsort(-scores)[:, :10], csr_array(relevant))
    assert metrics.compute_ndcg(is_hit, relevant.sum(axis=1)).mean() == pytest.approx(
        ndcg_score(relevant, scores, k=10)
    )


def test_ground_truth_factors_are_recovered():
    rng = np.random.default_rng(0)
    ground_truth = 3 + rng.normal(size=(200, 2)) @ rng.normal(size=(2, 100)) / 2
    members, songs = np.nonzero(rng.random(ground_truth.shape) < 0.4)
    ratings = pd.DataFrame({"member": members, "song": songs, "rating": rng.normal(ground_truth[members, songs], 0.2)})
    test, train = ratings[::5], ratings.drop(ratings.index[::5])
    assert np.sqrt(np.mean((recommend.predict_ratings(train, test) - test.rating) ** 2)) < 0.3
    factorisation = Factorisation.fit(*train.to_numpy(int).T[:2], train.rating.to_numpy(), ground_truth.shape)
    assert np.std(factorisation.predict(test.member, test.song) - test.rating) < 0.7 * test.rating.std()
    unknown_pair_rating = recommend.predict_ratings(train, pd.DataFrame({"member": [-5], "song": [-5]}))
    assert unknown_pair_rating == pytest.approx(train.rating.mean(), abs=0.3)


def test_evaluate_scores_every_method_and_blend_exceeds_popularity():
    scores = recommend.evaluate(recommend.site_from_frames(feedback=make_two_communities())).set_index("method")
    assert list(scores.index) == METHODS
    assert list(scores.index[scores.is_default]) == ["blend"]
    assert scores.ndcg["blend"] > 1.5 * scores.ndcg["popularity"] > 0


def test_dated_data_is_split_by_time():
    ratings = make_two_communities().assign(rating=4, rated_at=pd.date_range("2020-01-01", periods=1440, freq="D"))
    site = recommend.site_from_frames(ratings=ratings)
    train, test, kind = recommend.split_site(site, 0.2)
    assert (kind, len(test)) == ("time", 288)
    assert test.first_at.min() > train.to_frame().last_at.max()


def test_result_is_independent_of_row_order():
    feedback = make_two_communities()
    pd.testing.assert_frame_equal(
        get_recommendations(feedback=feedback), get_recommendations(feedback=feedback.sample(frac=1, random_state=0))
    )
