import shutil

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import groundswell
from benchmarks.evaluate_recommend import (
    compute_five_fold_rmse,
    compute_ndcg_at_ten,
    split_lastfm,
    split_listens_by_time,
)
from groundswell import plots, recommend
from groundswell.recommend import charts, demo
from groundswell.recommend.tables import RECOMMENDATION_EVALUATION
from pipeline.web.app import create_app
from pipeline.web.auth import AccessPolicy
from resources.lake.checks import run_checks
from resources.lake.erasure import forget_person
from resources.lake.transactions import Lake


def test_lastfm_2k_ndcg_meets_its_floor(data):
    train, test, follows = split_lastfm(data, seed=0)
    lists = recommend.Recommender.fit(recommend.site_from_frames(feedback=train, connections=follows)).recommend_all()
    assert lists.groupby("member").size().eq(10).all()
    assert lists.merge(train).empty
    assert compute_ndcg_at_ten(lists, test) >= 0.265


def test_lastfm_1k_ndcg_by_time_meets_its_floor(data):
    train, test = split_listens_by_time(data)
    model = recommend.Recommender.fit(recommend.site_from_frames(listens=train))
    assert compute_ndcg_at_ten(model.recommend_all(test.member.unique()), test) >= 0.10


@pytest.mark.parametrize(("name", "limit"), [("amazon-music", 0.89), ("filmtrust", 0.79)])
def test_five_fold_rmse(data, name, limit):
    assert compute_five_fold_rmse(data, name, seed=0) <= limit


def test_listens_and_friends_are_enough(project):
    listened_tracks = [("ann", "One"), ("ann", "Two"), ("bob", "One")]
    listens = pd.DataFrame(listened_tracks, columns=["listener", "track"]).assign(artist="Ash")
    project.import_rows("listens", listens.assign(listened_at=pd.date_range("2024-01-01", periods=3)))
    project.import_rows("friends", pd.DataFrame({"listener": ["cat"], "friend": ["bob"]}))
    outcome = project.run("recommend")
    assert project.sql("SELECT member, song, reason FROM recommendations WHERE rank = 1").values.tolist() == [
        ["bob", "Ash - Two", "Because you like Ash - One"],
        ["cat", "Ash - One", "Liked in your circle"],
    ]
    assert "not evaluated" in outcome.skipped["recommendation_evaluation"]


def test_a_repeated_feedback_event_makes_a_song_recent_again(project):
    times = pd.to_datetime(["2024-01-01", "2024-03-01", "2024-06-01"])
    project.import_rows(
        "feedback", pd.DataFrame({"member": "ann", "song": "One", "kind": "Played", "occurred_at": times})
    )
    with groundswell.connect(project.home.path) as db:
        site = recommend.load_site(db)
    assert site.to_frame()[["plays", "first_at", "last_at"]].values.tolist() == [[3, times[0], times[2]]]
    train = site.hold_out(np.array([False]), cutoff_day=pd.Timestamp("2024-04-01").timestamp() / 86_400)
    assert train.to_frame().last_at.tolist() == [times[1]]


@pytest.fixture(scope="module")
def demo_project(module_project):
    for kind, path in demo.generate_dataset(module_project.directory, seed=0, scale=0.5).files:
        module_project.import_rows(kind, path)
    module_project.run("recommend")
    return module_project


def test_load_site_reproduces_the_stored_recommendations(demo_project):
    with groundswell.connect(demo_project.home.path) as db:
        actual = recommend.recommend_songs(recommend.load_site(db)).recommendations
    expected = demo_project.sql("FROM recommendations ORDER BY member, rank").astype({"artist": "str", "title": "str"})
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_rejected_outliers_leave_the_lists_as_they_were(demo_project, project):
    ratings, feedback = (demo_project.sql(f"FROM {name}").dropna(axis=1, how="all") for name in ("ratings", "feedback"))
    outlier = {"member": ratings.member[0], "song": "Outlier"}
    for kind, rows, values in (
        ("ratings", ratings, {"rating": 45}),
        ("feedback", feedback, {"kind": "play", "count": 1e39}),
    ):
        pd.concat([rows, pd.DataFrame([outlier | values])]).to_csv(
            path := project.directory / f"{kind}.csv", index=False
        )
        assert sum(project.import_rows(kind, path).imported[0].rejection_counts.values()) == 1
    with groundswell.connect(project.home.path) as db:
        actual = recommend.Recommender.fit(recommend.load_site(db)).recommend_all()
    expected = demo_project.sql("SELECT member, song FROM recommendations")
    assert len(expected.merge(actual)) >= 0.9 * len(expected)


def test_the_route_scores_at_request_time_until_forget_drops_the_model(demo_project, project):
    shutil.copytree(demo_project.home.path, project.home.path)
    client = TestClient(create_app(project.home, AccessPolicy("token")), headers={"Authorization": "Bearer token"})

    def fetch_songs(**parameters):
        response = client.get("/api/recommend/songs", params=parameters)
        return [item["song"] for item in response.json()["items"]] if response.is_success else response.status_code

    stored = project.sql("SELECT song FROM recommendations WHERE member = 'ada.amp' ORDER BY rank").song.tolist()
    assert fetch_songs(member="ada.amp") == stored
    assert fetch_songs(member="ada.amp", limit=3, offset=2) == stored[2:5]
    filtered = fetch_songs(member="ada.amp", liked_song=stored[0], exclude_song=stored[1:], limit=120)
    assert len(filtered) == 120 and not set(filtered) & set(stored)
    assert fetch_songs(member="a newcomer") == fetch_songs() != fetch_songs(liked_song=stored[:2])
    assert fetch_songs(limit=0) == fetch_songs(liked="x") == 422
    with groundswell.connect(project.home.path) as db:
        assert [item["song"] for item in recommend.Recommender.from_home(db).recommend("ada.amp").items] == stored
    forget_person(Lake(project.home), "ada.amp")
    assert fetch_songs(member="ada.amp") == 404
    assert not list(project.home.lake.glob("recommender_model/*"))


@pytest.mark.parametrize(
    ("name", "arguments", "label_query"),
    [
        ("quality", (), "SELECT method FROM recommendation_evaluation"),
        ("signals", (), "SELECT signal FROM recommendation_signals"),
        (
            "most_recommended",
            (),
            "SELECT song FROM recommendations GROUP BY song ORDER BY count(*) DESC, song LIMIT 15",
        ),
        ("member_list", ("ada.amp",), "SELECT song FROM recommendations WHERE member = 'ada.amp'"),
    ],
)
def test_chart_draws_one_labelled_bar_per_row(demo_project, tmp_path, name, arguments, label_query):
    labels = demo_project.sql(label_query).iloc[:, 0].tolist()
    assert labels
    for home, expected_labels in ((demo_project.home.path, labels), (tmp_path, [])):
        with groundswell.connect(home) as db:
            chart = getattr(charts, name)(db, *arguments)
        svg = plots.render_svg(plots.build_spec(chart))
        assert f">{chart.title}<" in svg
        assert svg.count('aria-roledescription="bar"') == len(expected_labels)
        assert all(f">{label}<" in svg for label in expected_labels)


def test_check_fails_when_default_ndcg_is_below_popularity(demo_project):
    with groundswell.connect(demo_project.home.path) as db:
        for query, bad_count in (("*", 0), ("* REPLACE (popularity_ndcg / 2 AS ndcg)", 1)):
            check_results = run_checks(
                RECOMMENDATION_EVALUATION,
                db.sql(f"SELECT {query} FROM recommendation_evaluation"),
                shows_examples=False,
            )
            assert check_results[-1].bad_row_count == bad_count
