import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import spearmanr
from sklearn.metrics.pairwise import cosine_similarity

from groundswell import social


def make_tastes_and_friends(seed, within_community_probability):
    rng = np.random.default_rng(seed)
    tastes = rng.poisson(0.1 + 3 * (np.arange(120)[:, None] // 60 == np.arange(40) // 5)).astype(float)
    tastes[::10] = 0
    graph = nx.planted_partition_graph(
        2, 60, within_community_probability, 0.1 - within_community_probability, seed=seed
    )
    return csr_array(tastes), nx.to_scipy_sparse_array(graph, nodelist=range(120))


def test_homophily_is_the_mean_cosine_with_friends_who_have_a_taste():
    tastes, friends = make_tastes_and_friends(0, 0.08)
    has_taste = tastes.sum(axis=1) > 0
    is_counted = friends.toarray() * np.outer(has_taste, has_taste) > 0
    expected = np.ma.array(cosine_similarity(tastes), mask=~is_counted).mean(axis=1).filled(np.nan)
    np.testing.assert_allclose(social.compute_homophily(tastes, friends), expected, rtol=1e-9)


def test_similarity_orders_friends_strangers_and_shuffled_tags():
    tastes, friends = make_tastes_and_friends(0, 0.095)
    with_friends, with_strangers, with_shuffled = social.compare_with_strangers(tastes, friends).mean()
    assert with_friends > with_strangers + 0.2 > with_shuffled + 0.4
    assert social.compute_homophily_p_value(tastes, friends) == 0.001


def test_permutation_test_is_not_significant_for_random_friends():
    p_values = [social.compute_homophily_p_value(*make_tastes_and_friends(seed, 0.05)) for seed in range(12)]
    assert sum(p < 0.05 for p in p_values) <= 2


def test_correlations_with_influence_match_scipy():
    friend_similarity, strangers, noise = np.random.default_rng(0).random((3, 200))
    listeners = pd.DataFrame({"homophily": friend_similarity, "with_strangers": strangers, "with_shuffled": 0})
    listeners = listeners.assign(influence_degree=(3 * friend_similarity + 5 * noise).round(), times_influenced=np.nan)
    actual = social.summarize_homophily(listeners.assign(community=range(len(listeners))), p_value=1).set_index(
        "statistic"
    )
    for comparison, similarity in (("friends", friend_similarity), ("strangers", strangers)):
        value, p_value = spearmanr(similarity, listeners["influence_degree"])
        assert actual["value"][f"correlation_{comparison}_influencing"] == pytest.approx(value)
        assert actual["p_value"][f"correlation_{comparison}_influencing"] == pytest.approx(p_value, abs=0.06)
        assert actual.loc[f"correlation_{comparison}_being_influenced"].isna().all()


def test_correlation_p_values_keep_their_level_when_friends_are_alike():
    """Each community has its own level of both variables, and the levels are independent."""
    rng, communities, p_values = np.random.default_rng(0), np.arange(400) // 20, []
    columns = ["homophily", "with_strangers", "with_shuffled", "influence_degree", "times_influenced"]
    for _ in range(15):
        values = rng.normal(size=(20, 5))[communities] + rng.normal(0, 0.3, (400, 5))
        listeners = pd.DataFrame(values, columns=columns).assign(community=communities)
        p_values += list(social.summarize_homophily(listeners, p_value=1)["p_value"][3:])
    assert np.mean(np.array(p_values) < 0.05) < 0.15
