import numpy as np
import pytest
import soundfile

import groundswell
from groundswell import audio, plots
from groundswell.audio import analysis, charts, demo
from groundswell.recommend import demo as site_demo

# Each documented chart, and a label that it contains only if it has data.
CHARTS = {
    "activation_gram": "Log-likelihood: ",
    "artist_matrix": "Distance: ",
    "hubness_histograms": "Tracks: ",
    "hubness_against_removed": "artist: Glass Orchard",
    "methods": "variant: mutual_proximity",
    "consistency": "artist: Rust Parade",
}


@pytest.fixture(scope="module")
def db(module_project):
    for simulation in (demo, site_demo):
        for kind, path in simulation.generate_dataset(module_project.directory, seed=0, scale=0.5).files:
            module_project.import_rows(kind, path)
    module_project.run("audio", "recommend", settings=["recommend.new_song_slots=1"])
    with groundswell.connect(module_project.home.path) as connection:
        yield connection


@pytest.fixture(scope="module")
def empty_db(tmp_path_factory):
    with groundswell.connect(tmp_path_factory.mktemp("empty")) as connection:
        yield connection


def test_hidden_track_is_flagged_and_is_anti_hub_only_under_plain(db):
    (hidden,) = db.sql("FROM hidden_tracks").df().itertuples()
    assert (hidden.start_s, hidden.end_s) == pytest.approx((72, 81), abs=0.2)
    rows = db.execute("FROM track_hubness WHERE path = ? AND dropped_share = 0", [hidden.path]).df().set_index("method")
    assert rows.loc["plain", ["is_anti_hub", "is_outlier"]].all()
    assert not rows.loc["default", ["is_anti_hub", "is_outlier"]].any()


def test_each_track_has_twenty_neighbours_with_same_artist_first(db):
    rows = db.sql("FROM similar_tracks").df()
    assert rows.groupby("path").size().tolist() == [20] * 24
    assert (rows.artist == rows.neighbor_artist)[rows["rank"] <= 3].all()


def test_outlier_shifts_mean_distance_but_not_median(db):
    worst = db.sql("FROM artist_consistency WHERE method = 'plain' ORDER BY mean_distance DESC").df().iloc[0]
    assert worst.artist == "Glass Orchard"
    pairs = db.execute("FROM artist_distances WHERE method = 'plain' AND artist = ?", [worst.artist]).df()
    inlier_distances = pairs.distance[
        ~pairs[["path", "other_path"]].isin(list(db.sql("FROM hidden_tracks").df().path)).any(axis=1)
    ]
    assert worst.median_distance <= inlier_distances.max() < worst.mean_distance


def test_unplayed_songs_are_recommended_by_audio_similarity(db):
    unplayed = db.sql("FROM recommendations WHERE song LIKE '%(new)'").df()
    assert unplayed.song.nunique() == 4
    assert unplayed.reason.str.startswith("New, and sounds like").all()


@pytest.mark.parametrize("name", CHARTS)
def test_chart_has_data_marks_only_when_tables_have_rows(db, empty_db, name):
    def render_chart(connection):
        return plots.render_svg(plots.build_spec(getattr(charts, name)(connection)))

    assert CHARTS[name] in render_chart(db)
    empty_svg = render_chart(empty_db)
    assert "<svg" in empty_svg and CHARTS[name] not in empty_svg


def test_documented_python_example_finds_same_artist_neighbours(db):
    files = db.sql("FROM audio_files ORDER BY path").df()
    tracks = [result.track for result in audio.analyse_files(list(files.path)) if not result.problem]
    neighbours, distances = audio.nearest_tracks(tracks)
    assert neighbours.shape == distances.shape == (24, 20)
    assert (np.diff(distances, axis=1) >= 0).all()
    assert files.artist[neighbours[:, 0]].tolist() == files.artist.tolist()


def test_only_changed_files_are_analysed_and_corrupt_files_are_reported(project, monkeypatch):
    analysed, analyse_file = [], analysis.analyse_file
    monkeypatch.setattr(analysis, "analyse_file", lambda path, s: analysed.append(path[-5:]) or analyse_file(path, s))
    directory, rng = project.directory / "Rust Parade", np.random.default_rng(0)
    directory.mkdir()

    def write_and_run(*names):
        for name in names:
            soundfile.write(
                directory / name, demo.synthesise_melody("Rust Parade", rng.uniform(4, 6), rng), demo.SAMPLE_RATE
            )
        analysed.clear()
        project.import_rows("audio", directory)
        return project.run("audio")

    (directory / "x.mp3").write_text("not audio")
    assert any("fewer than two" in note for note in write_and_run().notes)
    write_and_run("a.wav", "b.wav")
    write_and_run("b.wav", "c.wav")
    assert analysed == ["b.wav", "c.wav"]
    project.run("audio", settings=["audio.neighbors=1"])
    assert analysed == ["b.wav", "c.wav"]
    assert project.sql("SELECT artist FROM similar_tracks").artist.tolist() == ["Rust Parade"] * 3
    assert "corrupt" in project.sql("FROM audio_problems").problem.item()
