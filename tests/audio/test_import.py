import os
import shutil

import numpy as np
import pytest
import soundfile

from groundswell.audio.demo import ARTISTS, SAMPLE_RATE, synthesise_melody
from groundswell.errors import UserError


@pytest.fixture
def music(tmp_path):
    directory = tmp_path / "music"
    (directory / "Bo").mkdir(parents=True)
    for name, artist in zip(["one.wav", "TWO.WAV", "three [live].flac"], ARTISTS, strict=False):
        soundfile.write(directory / "Bo" / name, synthesise_melody(artist, 4, np.random.default_rng(0)), SAMPLE_RATE)
    return directory


def read_labels(project):
    return project.sql("SELECT artist, title, coalesce(album, '') FROM audio_files ORDER BY title").values.tolist()


def test_directory_import_skips_hidden_and_rejects_unsupported_files(project, music):
    (music / ".Trash").mkdir()
    for name in (".Trash/old.wav", "Bo/._one.wav", "Bo/cover.jpg", "Bo/old.wma", os.fsdecode(b"Bo/caf\xe9.wav")):
        shutil.copy(music / "Bo/one.wav", music / name)
    (music / "Bo/linked.wav").symlink_to(shutil.copy(music / "Bo/one.wav", project.directory / "blob"))
    project.import_rows("audio", music)
    assert read_labels(project) == [["Bo", title, ""] for title in ("TWO", "linked", "one", "three [live]")]
    reasons = project.sql("FROM rejected_rows ORDER BY file").reason
    assert [reason.split("; ")[1] for reason in reasons] == ["rename it", "convert it"]
    assert project.import_rows("audio", music).imported[0].added_count == 0


def test_manifest_overrides_file_metadata(project, music):
    manifest = music / "list.csv"
    manifest.write_text("File;Artist;Title;Album\nBo\\one.wav;Åsa;Een;\n./Bo/TWO.WAV;Åsa;;Twee\nno.wav;X;;\n", "utf-8")
    project.import_rows("audio", manifest)
    assert read_labels(project) == [["Åsa", "Een", ""], ["Åsa", "TWO", "Twee"]]
    assert project.sql("SELECT line, reason FROM rejected_rows").values.tolist() == [[4, "no such file"]]


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("list.csv", "such as a.wav"), ("album.zip", "Unpack it"), ("a.wma", "No audio files")],
)
def test_import_without_audio_files_names_cause(project, name, expected_message):
    (project.directory / name).write_text("path,artist\na.wav,Bo\n")
    with pytest.raises(UserError, match=expected_message):
        project.import_rows("audio", project.directory / name)
    assert project.sql("FROM imports").empty


def test_moved_and_deleted_files_leave_the_results(project, music):
    shutil.copy(music / "Bo/one.wav", music / "Bo/four.wav")
    project.import_rows("audio", music)
    project.run("audio")
    (music / "Bo/four.wav").unlink()
    (music / "Bo/one.wav").rename(music / "Bo/uno.wav")
    project.import_rows("audio", music)
    (music / "Bo/TWO.WAV").unlink()  # Without another import, it keeps its model.
    project.run("audio")
    names = project.sql("SELECT DISTINCT parse_filename(neighbor_path) AS name FROM similar_tracks").name
    assert set(names) == {"uno.wav", "TWO.WAV", "three [live].flac"}
    assert project.sql("FROM audio_problems").empty
