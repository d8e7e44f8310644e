import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundswell import community
from groundswell.community import CommunitySettings

edge_lists = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)).filter(lambda p: p[0] != p[1]), min_size=1)


def make_links(edges, kind="follow"):
    return pd.DataFrame([(kind, f"m{a}", f"m{b}") for a, b in edges], columns=["kind", "source", "target"])


def assert_matches(scores, column, expected, tolerance=1e-9):
    actual = scores.set_index("member")[column]
    np.testing.assert_allclose(actual[list(expected)], list(expected.values()), atol=tolerance, rtol=0)


def assert_matches_networkx(scores, graph):
    assert set(scores.member) == set(graph)
    assert_matches(scores, "degree", nx.degree_centrality(graph))
    assert_matches(scores, "betweenness", nx.betweenness_centrality(graph))
    assert_matches(scores, "closeness", nx.closeness_centrality(graph))
    assert_matches(scores, "pagerank", nx.pagerank(graph, tol=1e-14, max_iter=1000))


@given(edge_lists, st.sampled_from(["follow", "friend"]))
def test_any_small_graph_matches_networkx(edges, kind):
    links = make_links(edges, kind)
    scores, _ = community.compute_centralities(links)
    assert_matches_networkx(
        scores, nx.from_pandas_edgelist(links, create_using=nx.Graph if kind == "friend" else nx.DiGraph)
    )
    assert np.square(scores.eigenvector).sum() == pytest.approx(1)


def test_filmtrust_matches_networkx(project, data):
    path = data / "filmtrust/connections.csv.gz"
    project.import_rows("connections", path)
    project.run("community")
    graph = nx.from_pandas_edgelist(pd.read_csv(path, dtype=str), create_using=nx.DiGraph)
    scores = project.sql("FROM centralities")
    assert_matches_networkx(scores, graph)
    expected = nx.eigenvector_centrality(graph, tol=1e-14, max_iter=5000)  # The small components differ slightly.
    assert dict(zip(scores.member, scores.eigenvector, strict=True)) == pytest.approx(expected, abs=1e-3)


def test_a_small_dense_component_does_not_take_all_eigenvector_centrality():
    tree = nx.balanced_tree(3, 3)
    graph = nx.disjoint_union(tree, nx.complete_graph(6))
    scores = community.compute_centralities(nx.to_pandas_edgelist(graph).assign(kind="friend"))[0].set_index("member")
    assert scores.eigenvector.idxmax() == 0 and (scores.eigenvector > 0).all()
    assert scores.eigenvector[list(tree)].to_dict() == pytest.approx(nx.eigenvector_centrality_numpy(tree), rel=1e-3)


def test_lastfm_asia_matches_networkx_and_samples_within_the_stated_error(data):
    """Exact betweenness takes minutes in NetworkX on this graph, so only the benchmark compares it."""
    links = pd.read_csv(data / "lastfm-asia/friends.csv.gz", dtype=str).set_axis(["source", "target"], axis=1)
    graph = nx.from_pandas_edgelist(links)
    exact, communities = community.compute_centralities(links.assign(kind="friend"))
    assert_matches(exact, "closeness", {node: nx.closeness_centrality(graph, node) for node in list(graph)[::200]})
    assert_matches(exact, "eigenvector", nx.eigenvector_centrality_numpy(graph))
    partition = [set(part) for _, part in exact.groupby("community").member]
    assert communities.modularity.sum() == pytest.approx(nx.community.modularity(graph, partition))
    assert (
        communities.modularity.sum()
        > nx.community.modularity(graph, nx.community.louvain_communities(graph, seed=0)) - 0.01
    )

    sampled, _ = community.compute_centralities(
        links.assign(kind="friend"), None, CommunitySettings(exact_up_to_members=100)
    )
    central = exact.betweenness.nlargest(500).index
    for measure in ("betweenness", "closeness"):
        deviations = ((sampled[measure] - exact[measure]) / sampled[f"{measure}_error"])[central]
        assert 0.3 < np.sqrt(np.mean(deviations**2)) < 1.7


def test_ground_truth_communities_are_recovered():
    graph = nx.planted_partition_graph(5, 30, 0.4, 0.01, seed=1)
    scores, communities = community.compute_centralities(make_links(graph.edges))
    assert (scores.member.str[1:].astype(int) // 30).groupby(scores.community).nunique().eq(1).all()
    assert communities.member_count.tolist() == [30] * 5


def test_result_is_independent_of_row_order():
    links = make_links(nx.gnm_random_graph(80, 300, seed=2, directed=True).edges)
    shuffled = links.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(
        community.compute_centralities(links)[0], community.compute_centralities(shuffled)[0], check_exact=True
    )
