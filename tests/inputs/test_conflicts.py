"""Several imports into one home: each kind's conflict rule, and the summary of what changed."""

import shutil
from datetime import date, timedelta

import pandas as pd
import pytest

import groundswell
from groundswell.errors import UserError
from groundswell.recommend import site_from_frames
from resources.files.exporter import export_view
from resources.files.kinds import KINDS
from resources.lake.batches import Batch, stage_batch
from resources.lake.erasure import forget_person
from resources.lake.transactions import Lake
from tests.inputs.conftest import CASES


def import_file(project, kind, source, **options):
    """Import a file of `CASES`, a path or CSV text. Return (added, replaced, unchanged, rejected) and the report."""
    path = CASES / source
    if "\n" in str(source):
        project.file_count += 1
        path = project.directory / f"{project.file_count}.csv"
        path.write_text(source)
    report = project.import_rows(kind, path, **options)
    [result] = report.imported
    return (result.added_count, result.replaced_count, result.unchanged_count, result.rejection_counts.total()), report


def select_rows(project, query):
    with groundswell.connect(project.home.path) as db:
        return db.sql(query).order("ALL").fetchall()


def test_later_chart_replaces_or_continues_the_earlier_one(project):
    import_file(project, "charts", "chart-first.csv")
    counts, report = import_file(project, "charts", "chart-corrected-counts-only.csv")
    assert (counts, report.notes) == ((0, 3, 0, 0), [KINDS["charts"].conflict_rule])
    counts, report = import_file(project, "charts", "chart-corrected-one-entry-removed.csv")
    assert (counts, report.imported[0].removed_count) == ((0, 2, 0, 0), 1)
    assert import_file(project, "charts", "place,week,artist,rank\nBERLIN,2024-03-01,Dune,3\n")[0] == (1, 0, 0, 0)
    assert select_rows(project, "SELECT rank, artist FROM charts") == [(1, "Blue"), (2, "Coral"), (3, "Dune")]


def test_charts_are_told_apart_by_service(project):
    import_file(project, "charts", "chart-singles.csv", place="us")
    with pytest.raises(UserError, match="--service"):
        import_file(project, "charts", "chart-albums.csv", place="United States")
    import_file(project, "charts", "chart-albums.csv", place="us", service="albums")
    for name in ("platform-spotify", "platform-apple", "service-capitalised", "service-lower-case"):
        import_file(project, "charts", f"chart-{name}.csv")
    sizes = select_rows(project, "SELECT service, count(*) FROM charts GROUP BY ALL")
    assert sizes == [("albums", 2), ("apple", 1), ("spotify", 1), (None, 2)]


def test_daily_charts_are_summed_into_weeks(project, tmp_path):
    counts, report = import_file(project, "charts", "daily-chart.csv")
    assert (counts, report.imported[0].summed_count) == ((2, 0, 0, 0), 6)
    assert "has 4 days" in report.notes[0]
    import_file(project, "charts", "daily-charts-two-weeks.csv")
    (tmp_path / "days").mkdir()
    for day, artists in ((4, "AB"), (5, "BA"), (6, "B")):
        rows = "".join(f"Oslo,2024-03-0{day},{rank},{artist}\n" for rank, artist in enumerate(artists, 1))
        (tmp_path / f"days/{day}.csv").write_text(f"city,date,rank,artist\n{rows}")
    import_file(project, "charts", tmp_path / "days")
    assert select_rows(project, "SELECT DISTINCT artist, day_count, count FROM charts WHERE rank = 1") == [
        *(("Amber Ferry", day_count, 100 * day_count) for day_count in (3, 4, 7)),
        ("B", 3, 707 + 1000 + 1000),
        ("Pale Ferns", 4, 422),
    ]
    assert select_rows(project, "SELECT sum(count) FROM charts WHERE day_count = 7 AND place = 'Norland'") == [(1050,)]


def test_stray_files_are_skipped_by_name(project, tmp_path):
    directory = shutil.copytree(CASES / "chart-folder", tmp_path / "charts")
    (directory / "invoice.pdf").write_bytes(b"%PDF")
    counts, report = import_file(project, "charts", directory)
    assert counts == (1, 0, 0, 0)
    assert "no.csv has no column" in report.notes[0] and "invoice.pdf" in report.notes[1]
    assert "  Ignored columns: source, peak_rank, previous_rank, weeks_on_chart" in report.format_summary()


def test_empty_export_adds_nothing(project):
    assert import_file(project, "listens", "lastfm-empty-page.json")[0] == (0, 0, 0, 0)


def test_overlapping_reports_are_not_doubled(project):
    def select_totals():
        return select_rows(project, "SELECT day(date), period, value FROM metrics WHERE metric = 'spotify_streams'")

    import_file(project, "metrics", "distributor-days.csv")
    assert select_totals() == [(1, "day", 180)]
    overlap = (CASES / "distributor-days.csv").read_text().replace(",50", ",60")
    assert import_file(project, "metrics", f"{overlap}2024-03-02,Pale Ferns,Moss,Spotify,NO,7\n")[0] == (1, 1, 2, 0)
    assert select_totals() == [(1, "day", 190), (2, "day", 7)]
    import_file(project, "metrics", "distributor-months.csv")
    assert select_totals() == [(31, "month", 150)]
    days = "".join(f"{date(2024, 3, 1) + timedelta(days)},Pale Ferns,Moss,Spotify,5\n" for days in range(31))
    import_file(project, "metrics", f"date,artist,song,store,quantity\n{days}")
    assert select_totals() == [(day, "day", 5) for day in range(1, 32)]


def test_file_that_was_already_imported_is_not_newer(project, tmp_path):
    directory = shutil.copytree(CASES / "metrics-folder", tmp_path / "metrics")
    import_file(project, "metrics", directory)
    assert import_file(project, "metrics", "metrics-correction.csv")[0] == (0, 1, 0, 0)
    (directory / "march-3.csv").write_text("date,artist,spotify_followers\n2024-03-03,Amber,NA\n")
    assert import_file(project, "metrics", directory)[0] == (1, 0, 2, 0)
    assert select_rows(project, "SELECT day(date), value FROM metrics") == [(1, 900), (2, 910), (3, None)]
    with pytest.raises(UserError, match="other files too"):
        import_file(project, "metrics", directory / "march-1.csv", decimal="comma")


def test_same_file_with_another_time_zone_replaces_its_import(project):
    import_file(project, "listens", "listens-am-pm.csv")
    assert import_file(project, "listens", "listens-am-pm.csv", timezone="America/New_York")[0] == (0, 3, 0, 0)
    assert select_rows(project, "SELECT hour(listened_at) FROM listens") == [(2,), (5,), (14,)]
    assert len(project.sql("FROM imports")) == 1


def test_file_imported_with_format_1_counts_as_imported(project):
    """The fingerprint is the one that release 0.1.0 stored for this directory."""
    lake = Lake(project.home)
    with lake.begin_transaction() as transaction:
        stage_batch(transaction, Batch("metrics", "metrics-folder", fingerprint="d29210085d270870fa0ff25d6c561aba"))
        transaction.commit()
    assert import_file(project, "metrics", "metrics-folder")[0] == (0, 0, 2, 0)
    assert len(project.sql("FROM imports")) == 1


def test_feedback_events_add_up_and_totals_replace(project):
    def import_plays(source):
        import_file(project, "feedback", source)
        return project.sql("FROM feedback")["count"].item()

    timed_plays = "member,song,kind,time\nann,One,played,2024-03-01 10:00:01\n"
    assert import_plays("feedback-plays-january.csv") == 3
    assert import_plays("feedback-plays-february.csv") == 5
    assert import_plays("feedback-streams-column.csv") == 500
    assert import_plays(timed_plays) == 501
    assert import_plays(f"{timed_plays}ann,One,play,2024-03-02 10:00:01\n") == 502


def test_later_profile_and_undated_rating_win(project):
    for name in ("before", "after"):
        import_file(project, "listeners", f"listener-{name}-move.csv")
    assert select_rows(project, "SELECT city, country FROM listeners") == [(None, "France")]
    import_file(project, "ratings", "ratings-dated.csv")
    assert import_file(project, "ratings", "ratings-later-undated.csv")[0] == (0, 1, 0, 0)
    assert select_rows(project, "SELECT rating FROM ratings") == [(1,)]


def test_negative_feedback_never_counts_in_favour():
    feedback = pd.read_csv(CASES / "feedback-dislike-skip-saved.csv")
    connections = pd.read_csv(CASES / "connections-block.csv")
    connections.loc[2] = "fay", "eve", "follow"
    site = site_from_frames(feedback=feedback, connections=connections)
    likes, public_likes = (
        {(site.members[member], site.songs[song]) for member, song in zip(*matrix.nonzero(), strict=True)}
        for matrix in (site.likes, site.public_taste)
    )
    assert {member for member, song in likes if song == "Hated"} == {"bob", "cat"}
    assert likes - public_likes == {("dan", "Secret Saved"), ("dan", "Secret Save")}
    assert [site.members[indices].tolist() for indices in site.follows.nonzero()] == [["gus"], ["dan"]]


def test_audio_tags_are_decoded_and_deleted_files_leave(project, tmp_path):
    directory = shutil.copytree(CASES / "audio-legacy-tags", tmp_path / "music")
    import_file(project, "audio", directory)
    assert ("Zoé Brûlé",) in select_rows(project, "SELECT artist FROM audio_files")
    (directory / "three").rename(tmp_path / "three")
    counts, report = import_file(project, "audio", directory, encoding="cp1251")
    assert (counts, report.imported[0].removed_count) == ((0, 2, 0, 0), 1)
    assert select_rows(project, "SELECT artist FROM audio_files") == [("Береза",), ("Паруса",)]


def test_forget_removes_private_songs_and_their_identifiers(project):
    lines = (CASES / "listens-one-private-song.csv").read_text().splitlines()
    isrcs = ("isrc", "NOABC2400001", "NOABC2400002", "NOABC2400002")
    import_file(project, "listens", "".join(f"{line},{isrc}\n" for line, isrc in zip(lines, isrcs, strict=True)))
    forget_person(Lake(project.home), "ann")
    assert select_rows(project, "SELECT identifier FROM raw_song_identifiers") == [("isrc:NOABC2400002",)]
    for file in project.home.lake.glob("*/*.parquet"):
        text = project.sql("FROM read_parquet(?)", str(file)).to_csv()
        assert not any(secret in text.lower() for secret in ("secret act", "voice memo", "03:14:15", "09:26:53"))


# By kind: a file with the values that are hardest to keep.
ROUND_TRIPS = {
    "listens": "listener,artist,track,listened_at\n007,=A,NA,2024-03-01 10:00:01\n007,B,1999,2024-03-01 11:00:00\n",
    "friends": "listener,friend\nann,007\n",
    "listeners": "listener,city,country\nann,,NO\nbob,Oslo,\n",
    "tags": "artist,tag,weight\nB,Pop,0.125\nB,rock,1.2345\n",
    "roster": "artist,genre\nB,pop\n",
    "aliases": "artist,same_as,track,same_as_track\nC,C,,\nD,B,,\nB,B,x,y\n",
    "songs": "song,artist,title,isrc,released,path\n007,B,1999,NOABC2400001,1982-09-24,a.mp3\n",
    "events": "artist,date,name,kind\nB,2024-03-01,Tour,\nB,2024-03-01,Album,Release\n",
    "song_streams": "month,artist,song,store,streams,statement\n2024-03,B,1999,Tidal,5,1\n2024-03,B,1999,Tidal,2,2\n",
    "metrics": "date,artist,metric,value\n2024-03-01,B,x_rate,1.5\n2024-03-01,B,x_rate,1\n2024-03-02,B,x_rate,NA\n",
    "charts": "place,date,artist,rank,service\nus,2024-03-05,B,1,\nus,2024-03-06,B,2,\ngb,2024-03-08,B,1,Apple\n",
    "places": "place,region,population\nOslo,Nordics,700000\n",
    "members": "member,role\n007,Fan\n",
    "connections": "source,target,kind\n007,ann,Follow\n",
    "ratings": "member,song,rating,rated_at\nann,007,3.5,\nbob,007,4,2024-03-01T10:00:01.5Z\n",
    "feedback": "member,song,kind,time\nann,007,saved,\nann,007,play,2024-03-01\nann,007,play,2024-03-02\n",
    "audio": f"path,artist\n{CASES}/audio-legacy-tags/one/01.mp3,B\n",
}
VIEWS = {"songs": "raw_songs", "audio": "audio_files"}


@pytest.mark.parametrize("kind", KINDS)
def test_export_then_import_changes_nothing(module_project, kind):
    view, target = VIEWS.get(kind, kind), module_project.directory / f"{kind}.csv"
    query = f"SELECT DISTINCT COLUMNS(lambda name: name <> 'batch') FROM {view}"
    assert import_file(module_project, kind, ROUND_TRIPS[kind])[0][0] > 0
    expected = select_rows(module_project, query)
    with groundswell.connect(module_project.home.path) as db:
        export_view(db, view, target)
    assert import_file(module_project, kind, target)[0] == (0, 0, len(expected), 0)
    assert select_rows(module_project, query) == expected
