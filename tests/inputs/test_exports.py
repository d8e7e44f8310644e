import json
import sqlite3
import tarfile
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from groundswell.errors import UserError

LISTENS = "SELECT artist, track, strftime(listened_at, '%Y-%m-%dT%H:%M:%SZ') AS listened_at FROM listens"
EXPORTS = [
    "Apple Music Play Activity.csv",
    "StreamingHistory0.json",
    "Streaming_History_Audio_2024.json",
    "lastfm-to-csv.csv",
    "lastfmstats.csv",
    "lastfmstats.json",
    "listenbrainz_export.zip",
    "maloja_export.json",
    "recenttracks.json",
    "rockbox.scrobbler.log",
    "scrobbles-ghan.csv",
]


@pytest.fixture
def expected(data):
    return pd.read_csv(data / "exports/expected.csv", dtype=str, keep_default_na=False).values.tolist()


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_the_same_history(module_project, data, expected, name):
    module_project.import_rows("listens", data / "exports" / name, listener=name)
    assert module_project.sql(f"{LISTENS} WHERE listener = ? ORDER BY 3", name).values.tolist() == expected


@pytest.mark.parametrize(
    "name", ["lastfmstats.csv", "lastfmstats.json", "listenbrainz_export.zip", "recenttracks.json"]
)
def test_export_with_owner_needs_no_listener_option(project, data, name):
    project.import_rows("listens", data / "exports" / name)
    assert project.sql("SELECT DISTINCT listener FROM listens").listener.tolist() == ["sample"]


def test_archive_of_all_exports_is_deduplicated_and_stores_no_ip_address(project, data, expected, tmp_path):
    with zipfile.ZipFile(tmp_path / "mine.zip", "w") as archive:
        for name in EXPORTS:
            archive.write(data / "exports" / name, f"My data/{name}")
        archive.writestr("My data/Payments.json", '{"card": "1234"}')
    report = project.import_rows("listens", tmp_path / "mine.zip", listener="me")
    assert project.sql(f"{LISTENS} ORDER BY 3").values.tolist() == expected
    assert any("Payments.json" in note for note in report.notes)
    for file in project.home.lake.glob("*/*.parquet"):
        assert "192.0.2.7" not in pd.read_parquet(file).to_csv()


def test_song_name_variants_are_resolved(project, data):
    pairs = pd.read_csv(data / "exports/names.csv", dtype=str, keep_default_na=False)
    rows = [
        (f"pair {n}", getattr(pair, f"artist_{side}"), getattr(pair, f"track_{side}"), f"2024-01-0{day} 10:00:07")
        for n, pair in enumerate(pairs.itertuples())
        for day, side in ((1, "a"), (2, "b"))
    ]
    project.import_rows("listens", pd.DataFrame(rows, columns=["listener", "artist", "track", "listened_at"]))
    songs = project.sql("SELECT listener, count(DISTINCT (artist, track)) AS n FROM listens GROUP BY 1")
    assert dict(songs.values) == {f"pair {n}": 1 + (same == "no") for n, same in enumerate(pairs.same_song)}


def test_downloaded_charts_give_place_week_and_rows(project, data):
    project.import_rows("charts", data / "charts/as-downloaded")
    project.import_rows("charts", data / "replies/shazam")
    result = project.sql("SELECT place, first_day::VARCHAR, count(*) FROM charts GROUP BY ALL ORDER BY ALL")
    assert result.values.tolist() == [
        ["Berlin", "2024-01-15", 50],
        ["Germany", "2024-01-15", 200],
        ["London", "2024-01-15", 50],
        ["Pune", "2023-03-17", 100],
        ["Pune", "2023-03-24", 100],
        ["br", "2023-09-15", 100],
        ["gb", "2020-07-17", 200],
        ["gb", "2020-07-24", 200],
        *(["us", day, 200] for day in ("2020-07-17", "2020-07-24", "2023-12-29", "2024-01-05", "2024-01-12")),
    ]
    assert 'Turandot, Atto III: "Nessun Dorma"' in set(project.sql("FROM charts").track)
    assert "Zach Bryan, Kacey Musgraves" in set(project.sql("FROM raw_charts").artist)


def test_real_metrics_import(project, data):
    project.import_rows("metrics", data / "metrics/label_daily.csv.gz")
    report = project.import_rows("metrics", data / "metrics/artists_snapshot.csv.gz")
    metrics = set(project.sql("SELECT DISTINCT metric FROM metrics").metric)
    assert {"spotify_popularity", "youtube_views", "spotify_followers", "tiktok_views"} <= metrics
    assert project.sql("SELECT count(DISTINCT artist) FROM metrics WHERE date = '2024-06-15'").iloc[0, 0] == 1893
    assert "conflicting" in report.notes[0]


def test_minute_and_second_exports_overlap_across_a_month_end(project, tmp_path):
    minute_precision = [{"endTime": "2024-02-01 00:02", "artistName": "A", "trackName": "B", "msPlayed": 150_000}]
    (tmp_path / "minutes.json").write_text(json.dumps(minute_precision))
    project.import_rows("listens", tmp_path / "minutes.json", listener="me")
    assert project.sql(LISTENS).listened_at.tolist() == ["2024-01-31T23:59:30Z"]
    second_precision = pd.DataFrame({"artist": "A", "track": ["B", "C"], "listened_at": "2024-02-01 00:00:11"})
    project.import_rows("listens", second_precision, listener="me")
    assert project.sql(LISTENS).listened_at.tolist() == ["2024-02-01T00:00:11Z"] * 2


def test_rockbox_local_time_needs_a_zone(project, tmp_path):
    log = tmp_path / ".scrobbler.log"
    log.write_text("A\t\tB\t1\t180\tL\t1709370000\t\n<Untagged>\t\tx.mp3\t\t90\tL\t1709370200\t\n")
    with pytest.raises(UserError, match="--timezone"):
        project.import_rows("listens", log, listener="me")
    project.import_rows("listens", log, listener="me", timezone="Europe/Oslo")
    assert project.sql(LISTENS).values.tolist() == [["A", "B", "2024-03-02T08:00:00Z"]]


def test_the_2015_export_prefers_corrected_names(project, tmp_path):
    (tmp_path / "scrobbles.tsv").write_text(
        "ISO time\tunixtime\ttrack name\tartist name\tuncorrected track name\tuncorrected artist name\n"
        "2014-03-02T09:00:05\t1393750805\tRight\tGood\tWrong\tBad\n"
    )
    project.import_rows("listens", tmp_path / "scrobbles.tsv", listener="me")
    assert project.sql(LISTENS).values.tolist() == [["Good", "Right", "2014-03-02T09:00:05Z"]]


def test_listenbrainz_dump(project, tmp_path):
    lines = [
        {"user_name": name, "timestamp": 1709370001, "track_metadata": {"artist_name": "A", "track_name": "B"}}
        for name in ("x", "y")
    ]
    (tmp_path / "3.listens").write_text("\n".join(map(json.dumps, lines)) + "\n{broken\n")
    with pa.output_stream(tmp_path / "dump.tar.zst") as stream, tarfile.open(fileobj=stream, mode="w|") as tar:
        tar.add(tmp_path / "3.listens", "dump/listens/2024/3.listens")
    project.import_rows("listens", tmp_path / "dump.tar.zst")
    assert sorted(project.sql("FROM listens").listener) == ["x", "y"]
    assert project.sql("SELECT line, reason FROM rejected_rows").values.tolist() == [[3, "not a JSON record"]]


def test_downloader_database_imports_all_tables(project, tmp_path):
    database = sqlite3.connect(tmp_path / "lastfm.db")
    database.executescript("""
        CREATE TABLE users(id_nb, name, country); INSERT INTO users VALUES (1, 'x', 'Norway'), (2, 'y', 'None');
        CREATE TABLE artists(id_nb, name); INSERT INTO artists VALUES (1, '007');
        CREATE TABLE songs(id_nb, name, artist); INSERT INTO songs VALUES (5, '1999', 1);
        CREATE TABLE listens(user, song, time); INSERT INTO listens VALUES (1, '5', 1709370001);
        CREATE TABLE tags(tag, artist, weight); INSERT INTO tags VALUES ('pop', 1, 100), ('NONE', 1, 0);
        CREATE TABLE friendships(user1, user2); INSERT INTO friendships VALUES (1, 2), (1, 0), (2, 0);""")
    database.close()
    project.import_rows("listens", tmp_path / "lastfm.db")
    assert project.sql(LISTENS).values.tolist() == [["007", "1999", "2024-03-02T09:00:01Z"]]
    assert project.sql("FROM friends").values.tolist() == [["x", "y"]]
    assert project.sql("SELECT tag FROM tags").tag.tolist() == ["pop"]
