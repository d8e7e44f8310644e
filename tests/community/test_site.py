import networkx as nx
import pandas as pd
import pytest

import groundswell
from groundswell import community, plots
from groundswell.community import charts, demo
from tests.conftest import Project


@pytest.fixture(scope="module")
def site(module_project):
    dataset = demo.generate_dataset(module_project.directory, seed=0, scale=1)
    for kind, path in dataset.files:
        module_project.import_rows(kind, path)
    module_project.import_rows("friends", pd.DataFrame({"listener": ["x", "y"], "friend": ["y", "z"]}))
    feedback = {"member": ["x", "x"], "song": ["Heard", "Secret"], "kind": ["play", "save"]}
    module_project.import_rows("feedback", pd.DataFrame(feedback))
    module_project.run("community")
    with groundswell.connect(module_project.home.path) as db:
        yield dataset, db


@pytest.fixture(scope="module")
def rated_site(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("rated"))
    project.import_rows(
        "ratings", pd.DataFrame({"member": ["x", "x", "y"], "song": ["A", "B", "A"], "rating": [5, 3, 5]})
    )
    with groundswell.connect(project.home.path) as db:
        yield db


def test_demo_findings_match_ground_truth(site):
    dataset, db = site
    for finding in dataset.get_findings(db):
        assert finding.result == finding.ground_truth


def test_the_founder_and_self_loops_are_dropped(site):
    _, db = site
    count_query = "SELECT count(*) FROM {} WHERE source = target OR target = ?"
    assert db.execute(count_query.format("connections"), [demo.FOUNDER]).fetchall()[0][0] > 200
    assert db.execute(count_query.format("member_links"), [demo.FOUNDER]).fetchall() == [(0,)]


def test_friendships_are_mutual_connections(site):
    profile = community.member_profile(site[1], "y").set_index("measure")
    assert profile.value[["degree", "betweenness", "closeness"]].tolist() == [1, 1, 1]
    assert profile["rank"].eq(1).all()


def test_ranks_are_within_the_role(site):
    top = community.top_members(site[1], "follow", "degree", role="fan", count=3)
    assert top.role.eq("fan").all()
    assert top["rank"][0] == 1
    assert top.value[0] < community.top_members(site[1], "follow", "degree").value[0]


@pytest.mark.parametrize("radius", [1, 2, 5])
def test_ego_graphs_match_networkx(site, radius):
    full_graph = community.member_graph(site[1], "message")
    ego = community.member_graph(site[1], "message", member=demo.BRIDGE, radius=radius)
    assert set(ego.edges) == set(nx.ego_graph(full_graph, demo.BRIDGE, radius, undirected=True).edges)


def test_ego_graph_title_gives_the_total_when_it_draws_fewer(site):
    total = len(community.member_graph(site[1], "message", member=demo.BRIDGE, radius=3))
    title = charts.network(site[1], "message", member=demo.BRIDGE, radius=3, limit=5).title
    assert title == f"Message links among the 5 nearest of the {total} members within 3 steps of {demo.BRIDGE}"


def test_member_song_graph_excludes_saves(site):
    assert set(community.build_member_song_graph(site[1])) == {(False, "x"), (True, "Heard")}


@pytest.mark.parametrize(
    ("name", "arguments", "mark", "expected_count"),
    [
        ("network", (), "circle", 150),
        ("community_map", (), "circle", 150),
        ("member_songs", (), "circle", 2),
        ("key_members", (), "bar", 15),
        ("profile", ("y",), "rect mark", 5),
        ("rating_spread", (), "bar", 2),
        ("rating_matrix", (), "circle", 3),
        ("saves_per_member", (), "bar", 2),
    ],
)
def test_chart_draws_one_mark_per_row(site, rated_site, tmp_path, name, arguments, mark, expected_count):
    populated_db = rated_site if name.startswith("rating_") else site[1]
    with groundswell.connect(tmp_path) as empty_db:
        for db, mark_count in ((populated_db, expected_count), (empty_db, 0)):
            svg = plots.render_svg(plots.build_spec(getattr(charts, name)(db, *arguments)))
            assert "<svg" in svg
            assert svg.count(f'aria-roledescription="{mark}"') == mark_count


@pytest.mark.parametrize("is_directed", [True, False])
def test_network_chart_has_arrowheads_only_if_directed(site, is_directed):
    chart = charts.network(site[1], "message", is_directed=is_directed)
    assert chart.title.startswith("Message links")
    assert any(layer.mark.type == "point" for layer in chart.layer) == is_directed


def test_top_members_returns_count_rows_of_the_role_in_descending_order(site):
    top = community.top_members(site[1], "follow", "closeness", role="artist", count=5)
    assert top.role.tolist() == ["artist"] * 5
    assert top.value.is_monotonic_decreasing


def test_complete_graph_keeps_all_links(project):
    edges = [(f"m{a}", f"m{b}", "follow") for a, b in nx.complete_graph(25, nx.DiGraph).edges]
    project.import_rows("connections", pd.DataFrame(edges, columns=["source", "target", "kind"]))
    project.run("community")
    assert len(project.sql("FROM member_links")) == len(edges)
