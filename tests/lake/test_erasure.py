"""After `forget`, no file of the home holds the person, and nothing writes them back."""

import gzip
import hashlib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pandas as pd
import pytest

from groundswell.errors import UserError
from resources.files import importer, inbox
from resources.lake.erasure import forget_person
from resources.lake.transactions import Lake

NAME, TITLE, ARTIST, TIME = "Zelda Q", "Secret Song", "Secret Band", "2024-03-05 10:11:12"
OWN_LISTENS = pd.DataFrame(
    {"listener": NAME, "artist": [ARTIST, "A"], "track": [TITLE, "T"], "listened_at": [TIME, "2024-01-01 01:02:03"]}
)
OTHER_LISTENS = pd.DataFrame(
    {"listener": ["ann", "bob"], "artist": "A", "track": "T", "listened_at": "2024-01-01 05:00:01"}
)
FRIENDS = pd.DataFrame({"listener": [NAME, NAME, "ann", "bob"], "friend": ["ann", "bob", "bob", "cyd"]})


def find_traces(directory, *texts):
    """Each file under `directory` whose path or decoded content holds one of `texts`."""

    def read_content(path):
        if path.suffix == ".parquet":
            return pd.read_parquet(path).to_csv().encode()
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    contents = {path: bytes(path) + (read_content(path) if path.is_file() else b"") for path in directory.rglob("*")}
    return [(path, text) for path, content in contents.items() for text in texts if text.encode() in content]


def test_forget_leaves_no_trace_and_rebuilds_the_results(project, monkeypatch):
    monkeypatch.setattr(inbox, "MIN_FILE_AGE_S", 0)
    home = Lake(project.home).home
    home.settings_file.write_text(f'[crawl]\nseeds = ["ann", "{NAME}"]  # Ours.\n')
    (home.inbox / "listens" / NAME).mkdir(parents=True)
    OWN_LISTENS.drop(columns="listener").to_csv(home.inbox / "listens" / NAME / "history.csv", index=False)
    FRIENDS.to_csv(home.inbox / "friends.csv", index=False)
    pd.concat([OWN_LISTENS, OTHER_LISTENS]).to_csv(home.inbox / "listens-all.csv.gz", index=False)
    (home.inbox / f"listens of {NAME}.csv").write_text("not,a\nlisten,file\n")
    with zipfile.ZipFile(home.inbox / "ratings.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("ratings.csv", f"member,song,rating\n{NAME},s,4\nann,s,3\n")
    assert not project.materialize("inbox").success
    project.run("social", "community", settings=["social.shuffles=2"])
    assert find_traces(home.dagster, NAME) and len(project.sql("FROM centralities")) == 4

    process = project.run_cli("forget", f" {NAME} ")
    assert process.returncode == 0, process.stderr
    unsalted_digest = hashlib.sha256(NAME.encode()).hexdigest()
    assert not find_traces(home.path, NAME, TITLE, ARTIST, TIME, "01:02:03", unsalted_digest)
    assert not (home.inbox / "done" / "ratings.zip").exists()
    assert (home.inbox / "done" / "friends.csv").read_text() == "listener,friend\nann,bob\nbob,cyd\n"
    assert home.settings_file.read_text() == '[crawl]\nseeds = ["ann"]  # Ours.\n'
    assert sorted(project.sql("FROM centralities").member) == ["ann", "bob", "cyd"]
    assert sorted(project.sql("FROM listens").listener) == ["ann", "bob"]

    (home.inbox / "listens" / NAME).mkdir()
    OWN_LISTENS.to_csv(home.inbox / "listens" / NAME / "again.csv", index=False)
    project.materialize("inbox")
    assert not find_traces(home.path, NAME, TITLE)


@pytest.mark.parametrize("name", ["zelda q", "Zelda", "Zelda  Q"])
def test_an_inexact_name_erases_nobody_and_lists_near_matches(project, name):
    project.import_rows("ratings", pd.DataFrame({"member": [NAME], "song": "s", "rating": 4}))
    with pytest.raises(UserError, match=f"Near matches: '{NAME}'.*--block"):
        forget_person(Lake(project.home), name)
    assert len(project.sql("FROM ratings")) == 1 and project.sql("FROM forgotten").empty


def test_a_name_can_be_blocked_in_advance(project):
    forget_person(Lake(project.home), NAME, allows_unknown=True)
    project.import_rows("listens", pd.concat([OWN_LISTENS, OTHER_LISTENS]))
    assert len(project.sql("FROM listens")) == 2 and not find_traces(project.home.path, NAME, TITLE)


def test_forget_waits_for_an_import_that_has_read_the_forget_list(project, monkeypatch):
    project.import_rows("friends", FRIENDS)
    has_read_files, may_continue, stage_batch = Event(), Event(), importer.stage_batch

    def stage_after_signal(*arguments):
        has_read_files.set()
        assert may_continue.wait(60)
        return stage_batch(*arguments)

    monkeypatch.setattr(importer, "stage_batch", stage_after_signal)
    with ThreadPoolExecutor() as pool:
        import_future = pool.submit(project.import_rows, "listens", OWN_LISTENS)
        assert has_read_files.wait(60)
        forget_future = pool.submit(forget_person, Lake(project.home), NAME)
        with pytest.raises(TimeoutError):
            forget_future.result(timeout=1)
        may_continue.set()
    assert import_future.result().imported[0].added_count == 2 and forget_future.result().raw_row_count == 5
    assert not find_traces(project.home.path, NAME, TITLE)
