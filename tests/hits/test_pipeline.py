"""`social` and `hits` from import to predictions, against plain pandas and NetworkX."""

import shutil

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import groundswell
from groundswell import hits, plots, social
from groundswell.hits import charts as hit_charts
from groundswell.hits.feature_sets import PAPER_FEATURE_SETS
from groundswell.social import charts as social_charts
from groundswell.subjects import get_group_declarations
from pipeline.runner import run_subjects
from resources.lake.erasure import forget_person
from resources.lake.transactions import Lake
from tests.conftest import Project
from tests.hits.reference import compute_reference_measures

FIRST_LISTENS = 30
SETTINGS = [
    f"hits.first_listens={FIRST_LISTENS}",
    "hits.horizon_days=60",
    "hits.burn_in_days=30",
    "hits.top_share=0.2",
    "hits.folds=1",
    "hits.ensemble_epochs=5",
    "hits.max_delay_days=30",
    "social.shuffles=4",
]
SIMULATOR = social.ListeningSimulator(
    listen_count=50_000, listener_count=240, song_count=600, frontier_count=100, friendship_count=1500, days=440
)
CUTOFF = pd.Timestamp("2023-01-07")


def read_sorted(project, name):
    return project.sql(f"FROM {name} ORDER BY ALL")


@pytest.fixture(scope="module")
def listens():
    rows = pa.concat_tables(SIMULATOR.generate_listens()).to_pandas()
    # Rounding to hours creates many ties and lags exactly at a window boundary.
    return rows.assign(listened_at=rows["listened_at"].dt.floor("h")).drop_duplicates(ignore_index=True)


def create_project(directory, friends):
    project = Project(directory)
    project.home.path.mkdir()
    project.home.settings_file.write_text("\n".join(SETTINGS))
    project.import_rows("friends", friends)
    project.import_rows("tags", SIMULATOR.generate_tags().to_pandas())
    return project


@pytest.fixture(scope="module")
def full_build(tmp_path_factory, listens):
    project = create_project(tmp_path_factory.mktemp("full_build"), SIMULATOR.generate_friends().to_pandas())
    project.import_rows("listens", listens)
    project.run("social", "hits", settings=SETTINGS)
    return project


@pytest.fixture(scope="module")
def incremental_build(tmp_path_factory, listens):
    """The same rows with different ids, in three imports; the last has late listens. Records each run's results."""
    friends = SIMULATOR.generate_friends().to_pandas()
    project = create_project(tmp_path_factory.mktemp("incremental_build"), friends.tail(50))
    project.import_rows("friends", friends)
    last_day = listens["listened_at"].max().floor("D")
    is_late = (listens["listened_at"] > last_day - pd.Timedelta(days=20)) & (listens.index % 5 == 0)
    batch = np.where(is_late | (listens["listened_at"] >= last_day), 2, listens["listened_at"] >= CUTOFF)
    project.history, project.manifests = [], []
    for _, rows in listens.groupby(batch):
        project.import_rows("listens", rows)
        project.run("social", "hits", settings=[*SETTINGS, "compute.memory_limit_gb=0.25"])
        project.history.append({name: read_sorted(project, name) for name in ("song_features", "hit_track_record")})
        project.manifests.append(project.home.read_manifest())
    return project


def test_later_listens_leave_earlier_features_unchanged(incremental_build, full_build):
    early = incremental_build.history[0]["song_features"].drop(columns="song_id")
    later = (
        read_sorted(full_build, "song_features").query("as_of < @CUTOFF").drop(columns="song_id").reset_index(drop=True)
    )
    assert len(early) > 100
    pd.testing.assert_frame_equal(early, later, check_exact=True)


def test_incremental_build_matches_full_build(incremental_build, full_build):
    for item in (get_group_declarations("social") | get_group_declarations("hits")).values():
        if getattr(item, "kind", "") != "record" and item.name != "hit_track_record":
            names = ", ".join(
                f'"{column.name}"' for column in item.columns if not column.name.endswith(("_id", "trained_at"))
            )
            actual, expected = (
                project.sql(f"SELECT {names} FROM {item.name} ORDER BY ALL")
                for project in (incremental_build, full_build)
            )
            assert len(expected), item.name
            pd.testing.assert_frame_equal(actual, expected, check_exact=True, obj=item.name)


def test_a_day_with_late_listens_rewrites_only_the_last_months(incremental_build):
    before, after = incremental_build.manifests[-2:]
    for name in ("listen_events", "songs", "influence_events", "candidate_features", "song_outcomes"):
        assert set(after.get_changed_months(name, before.commit)) <= {"2023-02", "2023-03"}, name
    for name in ("taste_checkpoint", "influence_checkpoint"):
        assert after.count_rows(name) and not after.get_changed_months(name, before.commit)
        assert before.get_changed_months(name, incremental_build.manifests[0].commit)


def test_outcomes_stay_open_when_most_histories_stop_early(listens):
    def find_data_end(rows):
        months = rows.assign(listener_id=rows["listener"], month=rows["listened_at"].dt.strftime("%Y-%m"))
        counts = "count(*) AS listen_count, min(listened_at) AS first_listened_at, max(listened_at) AS last_listened_at"
        return hits.find_data_end(duckdb.from_df(months).aggregate(f"listener_id, month, {counts}"))

    assert find_data_end(listens) == listens["listened_at"].max()
    is_crawled = listens["listener"].isin(listens["listener"].unique()[::4])
    data_end = find_data_end(listens[is_crawled | (listens["listened_at"] < CUTOFF - pd.Timedelta(days=30))])
    assert CUTOFF - pd.Timedelta(days=35) < data_end < CUTOFF - pd.Timedelta(days=30)


def test_the_track_record_survives_an_experiment_imports_an_alias_and_forget(incremental_build, listens, tmp_path):
    project = Project(tmp_path)
    shutil.copytree(incremental_build.home.path, project.home.path)
    record_names = ("hit_prediction_log", "hit_outcome_log", "hit_models", "hit_model_archive")
    records = [read_sorted(project, name) for name in record_names]
    judged_sql = "SELECT track, probability, outcome FROM hit_track_record WHERE is_hit IS NOT NULL ORDER BY ALL"
    judged, in_force = project.sql(judged_sql), project.sql("FROM hit_model_in_force").iloc[0]
    archive = records[-1].query("model == 'ensemble' and feature_set == 'combined'")
    assert archive[["trained_at", "settings", "code_version", "training_digest"]].notna().all(axis=None)

    pinned = archive["model_version"].iloc[0]
    project.run("hits", settings=[f'hits.model_version="{pinned}"', "hits.top_share=0.3"])
    assert project.sql("SELECT model_version, is_pinned, is_experiment FROM hit_model_in_force").values.tolist() == [
        [pinned, True, True]
    ]
    newest = project.sql("FROM hit_predictions JOIN song_features USING (song_id, as_of) WHERE outcome IS NULL")
    np.testing.assert_allclose(
        hits.load_model(archive["parameters"].iloc[0]).predict(newest)["probability"], newest["probability"]
    )
    assert all(read_sorted(project, name).equals(rows) for name, rows in zip(record_names, records, strict=True))
    project.run("hits")
    assert project.sql("SELECT model_version FROM hit_model_in_force").values.item() == in_force["model_version"]
    rows = project.sql("FROM hit_predictions")
    assert rows["probability"].between(rows["probability_low"], rows["probability_high"]).all()

    project.import_rows("listens", listens[::10].assign(listener=lambda rows: "new " + rows["listener"]))
    songs = project.sql("SELECT artist, track FROM hit_track_record ORDER BY is_hit IS NULL, song_id DESC LIMIT 2")
    project.import_rows("aliases", songs[:1].assign(same_as=songs["artist"][1], same_as_track=songs["track"][1]))
    forget_person(Lake(project.home), listens["listener"].mode()[0])
    assert project.sql(judged_sql).equals(judged)
    project.run("hits")
    assert len(judged.merge(project.sql(judged_sql))) == len(judged) > 5


def test_examples_from_frames_equal_the_stored_ones(full_build, listens):
    frames = SIMULATOR.generate_friends().to_pandas(), SIMULATOR.generate_tags().to_pandas()
    actual = hits.build_examples(listens, *frames, full_build.home.load_settings().hits)
    expected = full_build.sql("SELECT * EXCLUDE (song_id) FROM hit_examples ORDER BY as_of, artist, track")
    pd.testing.assert_frame_equal(actual[: len(expected)][expected.columns], expected, check_dtype=False, rtol=1e-6)
    assert len(actual) == len(read_sorted(full_build, "song_features")) > len(expected) > 100


def test_logged_predictions_are_immutable_and_gain_outcomes(incremental_build):
    first, last = incremental_build.history[0]["hit_track_record"], incremental_build.history[-1]["hit_track_record"]
    kept = first.drop(columns=["outcome", "is_hit"]).merge(last)
    assert len(kept) == len(first) > 0
    assert first["is_hit"].isna().all()
    assert first["as_of"].min() >= CUTOFF - pd.Timedelta(days=31) and first["delay_days"].max() <= 30
    assert kept["is_hit"].notna().all()
    # Late listens raise a derived outcome, and leave the logged one as it was.
    outcomes = kept.merge(read_sorted(incremental_build, "song_outcomes"), on="song_id", suffixes=("", "_derived"))
    assert (outcomes["outcome"] <= outcomes["outcome_derived"]).all()
    assert 0.8 < (outcomes["outcome"] == outcomes["outcome_derived"]).mean() < 1
    assert last["model_version"].nunique() > 1


def test_stored_model_reproduces_logged_predictions(incremental_build):
    logged = incremental_build.history[0]["hit_track_record"]
    stored = incremental_build.sql(
        "SELECT parameters FROM hit_models WHERE model_version = ?", logged["model_version"][0]
    )
    songs = logged[["artist", "track"]].merge(read_sorted(incremental_build, "song_features"))
    reproduced = hits.HitModel.model_validate_json(stored["parameters"][0]).predict(songs)
    np.testing.assert_allclose(reproduced["probability"], logged["probability"])
    assert list(reproduced["reasons"]) == list(logged["reasons"])


def test_listener_features_equal_pandas_and_networkx(full_build, listens):
    expected = compute_reference_measures(listens, SIMULATOR)
    actual = read_sorted(full_build, "listener_features").set_index("listener").loc[expected.index, expected.columns]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_paper_features_and_outcome_match_reference(full_build, listens):
    snapshot = pd.Timestamp("2022-10-01")
    measures = compute_reference_measures(listens[listens["listened_at"] < snapshot], SIMULATOR)
    genres = SIMULATOR.generate_tags().to_pandas().query("weight == 100").set_index("artist")["tag"]
    songs = full_build.sql(
        "FROM song_features JOIN song_outcomes USING (song_id) WHERE year(as_of) = 2022 AND month(as_of) > 9"
    )
    assert len(songs) > 30
    for song in songs.to_dict("records"):
        song_listens = listens[listens["track"] == song["track"]].sort_values(["listened_at", "listener"])
        early = song_listens.head(FIRST_LISTENS).assign(
            t=lambda rows: (rows["listened_at"] - rows["listened_at"].min()).dt.total_seconds()
        )
        past = listens[listens["listened_at"] < song_listens["listened_at"].min().to_period("M").start_time]
        by_artist, by_genre = (
            past[past["artist"] == song["artist"]],
            past["artist"].map(genres) == genres[song["artist"]],
        )
        gaps, duration_s = early.groupby("listener")["t"].diff(), early["t"].max()
        area = (np.arange(1, FIRST_LISTENS) * np.diff(early["t"])).sum()
        later = song_listens["listened_at"][
            song_listens["listened_at"].between(song["as_of"], song["matured_at"], inclusive="right")
        ]
        expected = {
            "artist_mean_listens": len(by_artist) / max(by_artist["track"].nunique(), 1),
            "genre_mean_listens": by_genre.sum() / past["track"][by_genre].nunique(),
            "seconds_to_n": duration_s,
            "replay_gap_s": gaps.mean(),
            "replayer_count": early["listener"][gaps <= 7 * 86_400].nunique(),
            "area": area,
            "mean_height": area / duration_s,
            "area_below_diagonal": duration_s * (FIRST_LISTENS - 1) / 2 - area,
            **measures.reindex(early["listener"].unique()).fillna(dict.fromkeys(measures.columns[:-1], 0)).mean(),
            "outcome": max((later.between(t, t + pd.Timedelta(days=30), "left").sum() for t in later), default=0),
        }
        assert set(expected) == {*PAPER_FEATURE_SETS["combined"], "outcome"}
        assert song["as_of"] == early["listened_at"].max()
        assert {name: song[name] for name in expected} == pytest.approx(expected, rel=1e-6, nan_ok=True)


def test_candidates_are_new_songs_with_enough_listens_and_listeners(full_build, listens):
    early = listens.sort_values(["listened_at", "listener"]).groupby("track").head(FIRST_LISTENS).groupby("track")
    is_new = early["listened_at"].min() >= listens["listened_at"].min() + pd.Timedelta(days=30)
    is_candidate = is_new & (early.size() == FIRST_LISTENS) & (early["listener"].nunique() >= 5)
    assert set(read_sorted(full_build, "song_features")["track"]) == set(is_candidate.index[is_candidate])


def test_true_influencers_rank_highest(full_build):
    true_influencers = set(SIMULATOR.listener_names[: SIMULATOR.influencer_count].to_pylist())
    top = full_build.sql(
        "SELECT listener FROM listener_features ORDER BY influence_degree DESC LIMIT ?", len(true_influencers)
    )
    assert len(true_influencers & set(top["listener"])) >= 0.7 * len(true_influencers)


def test_cascades_match_first_listens_and_longest_window_edges(full_build, listens):
    cascades = read_sorted(full_build, "cascades")
    assert len(cascades.drop_duplicates(["track", "listener"])) == len(listens.drop_duplicates(["track", "listener"]))
    edges = full_build.sql("FROM influence_edges WHERE window_hours = 24").set_index(["influencer", "follower"])
    assert cascades.value_counts(["influencer", "listener"]).to_dict() == edges["weight"].to_dict()


def test_coverage_has_listen_dates_and_null_completeness_for_imports(full_build, listens):
    coverage = read_sorted(full_build, "listener_coverage").set_index("listener")
    expected = listens.groupby("listener")["listened_at"].agg(["size", "min", "max"])
    actual = coverage.loc[expected.index, ["listen_count", "first_listened_at", "last_listened_at"]]
    assert (actual.to_numpy() == expected.to_numpy()).all()
    assert (coverage["listen_count"] == 0).sum() == SIMULATOR.frontier_count
    assert coverage["has_all_friends"].isna().all()


def test_influencer_graph_and_influence_edges_match_the_stored_edges(full_build):
    stored = read_sorted(full_build, "influence_edges")
    with groundswell.connect(full_build.home.path) as db:
        computed = social.influence_edges(db.table("listens").df(), db.table("friends").df())
        graphs = {6: social.influencer_graph(db, window_hours=6), 24: social.influencer_graph(db)}
    assert len(stored) > 100
    pd.testing.assert_frame_equal(computed, stored, check_dtype=False)
    for window_hours, graph in graphs.items():
        edges = stored.loc[stored["window_hours"] == window_hours, ["influencer", "follower", "weight"]]
        assert set(graph.edges(data="weight")) == set(edges.itertuples(index=False, name=None))


def test_cascade_chart_plots_the_first_listeners_in_time_order(full_build, listens):
    artist, track = listens.value_counts(["artist", "track"]).idxmax()
    song_listens = listens[listens["track"] == track].sort_values(["listened_at", "listener"])
    with groundswell.connect(full_build.home.path) as db:
        chart = social_charts.cascade(db, artist, track)
    assert list(chart.layer[1].data["listener"]) == list(song_listens["listener"].unique()[:80])


def test_every_chart_draws_with_and_without_results(full_build, project):
    song = full_build.sql("SELECT artist, track FROM song_features").iloc[0].tolist()
    project.import_rows("tags", SIMULATOR.generate_tags().to_pandas())
    for home in (full_build.home, project.home):
        with groundswell.connect(home.path) as db:
            chart_names = ("homophily", "influenced_share", "influencers_and_followers", "triads")
            charts = [getattr(social_charts, name)(db) for name in chart_names]
            charts += [
                social_charts.cascade(db, *song),
                social_charts.neighborhood(db, SIMULATOR.listener_names[0].as_py()),
            ]
            chart_names = ("models_compared", "calibration", "top_candidates", "track_record", "correlations")
            charts += [getattr(hit_charts, name)(db) for name in chart_names]
        for chart in charts:
            assert chart.title.split()[0] in plots.render_svg(plots.build_spec(chart))
    for chart in charts:  # An empty legend can give an image of zero size.
        assert plots.render_png(plots.build_spec(chart), scale=0.2).startswith(b"\x89PNG")


def test_without_friends_or_tags_the_baseline_still_works(project, listens):
    project.import_rows("listens", listens)
    project.run("social", "hits", settings=[*SETTINGS, "hits.with_ensemble=false"])
    evaluation = read_sorted(project, "hit_evaluation")
    assert set(evaluation["feature_set"]) == {"baseline", "spread"}
    assert "ensemble" not in set(evaluation["model"]) and evaluation["ratio_to_ensemble"].isna().all()
    assert read_sorted(project, "hit_predictions")["probability"].nunique() > 50


def test_insufficient_data_error_names_counts_and_setting(project, listens):
    project.import_rows("listens", listens.head(40))
    failure = run_subjects(project.home, ["hits"]).failures.popitem()[1]
    assert "Candidates (new songs with 200 listens): 0" in failure
    assert "Lower hits.first_listens" in failure


def test_friendships_alone_give_graph_measures(project):
    project.import_rows("friends", pd.DataFrame({"listener": ["a", "b", "c", "c"], "friend": ["b", "c", "a", "d"]}))
    project.run("social")
    assert list(read_sorted(project, "listener_features")["friend_clustering"]) == pytest.approx([1, 1, 1 / 3, 0])


def test_lastfm_2k_populates_main_tables(project, data):
    for kind in ("listens", "friends", "tags"):
        project.import_rows(kind, data / "lastfm-2k" / f"{kind}.csv.gz")
    overrides = ["social.windows_hours=[768,1536,2304]", "hits.first_listens=10", "hits.top_share=0.2"]
    overrides += ["hits.horizon_days=365", "hits.ensemble_songs=100", "hits.ensemble_epochs=5"]
    process = project.run_cli("run", "social", "hits", *(f"--set={value}" for value in overrides))
    assert process.returncode == 0, process.stderr
    assert set(read_sorted(project, "influence_edges")["window_hours"]) == {768, 1536, 2304}
    assert read_sorted(project, "influenced_shares")["chance_share"].isna().all()  # The windows are longer than a week.
    assert len(read_sorted(project, "hit_predictions")) > 500
    scores = read_sorted(project, "hit_evaluation").set_index(["feature_set", "model"])
    assert len(scores) == 7
    assert scores["average_precision_low"]["extended", "groundswell"] > scores["hit_share"].max()
    in_force = read_sorted(project, "hit_model_in_force").iloc[0]
    assert in_force["mean_probability"] == pytest.approx(in_force["hit_share"], rel=0.2)
    assert in_force["selection_reason"] in " ".join((process.stdout + process.stderr).split())
    cosine = read_sorted(project, "homophily_statistics").set_index("statistic")["value"]
    assert cosine["cosine_with_friends"] > cosine["cosine_with_strangers"] > cosine["cosine_with_shuffled"]
