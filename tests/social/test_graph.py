import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path

from groundswell import social
from groundswell.graphs import measures, triads
from groundswell.graphs.triads import swap_targets

edge_sets = st.sets(
    st.tuples(st.integers(0, 11), st.integers(0, 11)).filter(lambda edge: edge[0] != edge[1]), min_size=1
)


@pytest.fixture(scope="module", params=["lastfm-2k", "lastfm-asia"])
def friendships(request, data):
    rows = pd.read_csv(data / request.param / "friends.csv.gz")
    return np.split(pd.factorize(pd.concat([rows["listener"], rows["friend"]]))[0], 2)


def test_friend_measures_equal_networkx(friendships):
    graph = nx.Graph(zip(*friendships, strict=True))
    actual = social.compute_friend_measures(*friendships).set_index("listener_id")
    expected = {
        "friend_degree": dict(graph.degree),
        "friend_pagerank": nx.pagerank(graph, tol=1e-15, max_iter=1000),
        "friend_neighbor_degree": nx.average_neighbor_degree(graph),
        "friend_clustering": nx.clustering(graph),
    }
    np.testing.assert_allclose(actual, pd.DataFrame(expected).sort_index(), rtol=1e-6)


def test_triads_and_network_statistics_match_networkx(friendships):
    rng = np.random.default_rng(0)
    mutual = nx.Graph(zip(*(endpoints.tolist() for endpoints in friendships), strict=True)).to_directed()
    graph = nx.convert_node_labels_to_integers(nx.DiGraph(edge for edge in mutual.edges if rng.random() < 0.6))
    assert triads.count_triads(*np.array(graph.edges).T, len(graph)) == nx.triadic_census(graph)
    edges = nx.to_pandas_edgelist(graph, "influencer", "follower").assign(window_hours=24, weight=1)
    statistics = social.describe_networks(edges).iloc[0]
    largest = nx.Graph(graph.subgraph(max(nx.weakly_connected_components(graph), key=len)))
    assert statistics["reciprocity"] == pytest.approx(nx.reciprocity(graph))
    assert (statistics["largest_component"], statistics["diameter"]) == (
        len(largest),
        nx.diameter(largest, usebounds=True),
    )


@pytest.mark.parametrize("seed", range(3))
def test_diameter_matches_scipy_across_source_batches(seed):
    graphs = (nx.random_regular_graph(3, 1200, seed), nx.barabasi_albert_graph(1200, 2, seed))
    for graph in (*graphs, nx.connected_watts_strogatz_graph(1200, 4, 0.05, seed=seed)):
        matrix = nx.to_scipy_sparse_array(graph)
        assert measures.compute_diameter(matrix.astype(bool)) == shortest_path(matrix, unweighted=True).max()


@given(edge_sets)
def test_triad_census_equals_networkx(edges):
    graph = nx.empty_graph(12, nx.DiGraph)
    graph.add_edges_from(edges)
    assert triads.count_triads(*np.array(graph.edges).T, 12) == nx.triadic_census(graph)


@given(edge_sets)
def test_weighted_pagerank_equals_networkx(edges):
    graph = nx.DiGraph((a, b, {"weight": 1 + a * b % 5}) for a, b in edges)
    expected = nx.pagerank(graph, tol=1e-14, max_iter=1000)
    np.testing.assert_allclose(
        measures.compute_weighted_pagerank(nx.to_scipy_sparse_array(graph)), list(expected.values()), rtol=1e-7
    )


@given(edge_sets)
def test_swap_preserves_degrees_without_self_loops_or_duplicates(edges):
    sources, targets = np.array(sorted(edges)).T
    shuffled = swap_targets(sources, targets, 5, np.random.default_rng(0))
    assert sorted(shuffled) == sorted(targets)
    assert (shuffled != sources).all()
    assert len(set(zip(sources, shuffled, strict=True))) == len(edges)


def test_dense_hub_rows_do_not_change_swaps(monkeypatch):
    graph = nx.gnm_random_graph(700, 3000, seed=0, directed=True)
    graph.add_edges_from((hub, other) for hub in (0, 1) for other in range(2, 400))
    sources, targets = np.array(graph.edges).T
    with_dense_rows = swap_targets(sources, targets, 5, np.random.default_rng(0))
    monkeypatch.setattr("groundswell.graphs.triads._MAX_HUBS", 0)
    assert (with_dense_rows == swap_targets(sources, targets, 5, np.random.default_rng(0))).all()


def test_triad_z_scores_detect_reciprocity_and_not_random_graphs():
    def compute_z_scores(graph):
        return triads.compare_triads_with_null(*np.array(graph.edges).T, len(graph)).set_index("triad")["z_score"]

    assert compute_z_scores(nx.gnm_random_graph(200, 2000, seed=0, directed=True)).abs().max() < 4
    assert compute_z_scores(nx.gnm_random_graph(200, 1000, seed=0).to_directed())["201"] > 20
