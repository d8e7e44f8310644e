"""Homes that are moved, corrupt, missing or newer."""

import json
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from groundswell.errors import UserError
from groundswell.storage.home import Home
from groundswell.storage.manifest import FORMAT_VERSION
from resources.lake.transactions import Lake

FRIENDS = pd.DataFrame({"listener": ["ann", "bo"], "friend": ["bo", "cy"]})


def read_contents(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", ["Mina skivor åäö", "it's [2024] *"])
@pytest.mark.usefixtures("with_catalog")
def test_a_moved_home_works(project, tmp_path, name):
    project.import_rows("friends", FRIENDS)
    project.home = Home(project.home.path.rename(tmp_path / name))
    assert len(project.sql("FROM friendships")) == 2
    Lake(project.home)
    with duckdb.connect(project.home.catalog_file, read_only=True) as catalog:
        assert len(catalog.sql("FROM friendships")) == 2
    assert project.import_rows("friends", FRIENDS.assign(friend="di")).imported[0].added_count == 2


def test_a_corrupt_derived_file_is_named_and_rebuilt(project):
    project.import_rows("connections", FRIENDS.set_axis(["source", "target"], axis=1).assign(kind="follow"))
    project.run("community")
    before = project.sql("FROM centralities")
    corrupt = [next(project.home.lake.glob(f"{table}/*.parquet")) for table in ("connections", "centralities")]
    corrupt[0].write_bytes(b"PAR1")
    corrupt[1].unlink()
    assert len(project.sql("FROM raw_connections")) == 2
    with pytest.raises(duckdb.Error, match=corrupt[1].name):
        project.sql("SELECT count(*) FROM centralities")
    status = project.run_cli("status").stdout
    assert all(f"{file} is corrupt" in status for file in corrupt)
    notes = " ".join(project.run("community").notes)
    assert all(file.name in notes for file in corrupt) and project.sql("FROM centralities").equals(before)


def test_an_import_needs_only_its_own_months_and_a_run_repairs_the_rest(project):
    def make_listen(day):
        return pd.DataFrame({"listener": ["ann"], "artist": "A", "track": "T", "listened_at": f"{day} 10:00:01"})

    project.import_rows("listens", make_listen("2024-01-05"))
    january = next(project.home.lake.glob("listen_events/*.parquet"))
    january.write_bytes(january.read_bytes().replace(b"\x01", b"\x02", 1))
    assert project.import_rows("listens", make_listen("2024-05-05")).imported[0].added_count == 1
    assert january.name in " ".join(project.run("social").notes)
    assert project.sql("SELECT sum(listen_count) AS n FROM listener_months").n[0] == 2


def test_a_corrupt_raw_file_is_named_and_never_skipped(project):
    batch = project.import_rows("friends", FRIENDS).imported[0].batch
    file = next(project.home.lake.glob("raw_friends/*.parquet"))
    file.write_bytes(file.read_bytes().replace(b"\x01", b"\x02", 1))
    with pytest.raises(UserError, match=f"{file.name} is corrupt.*check --repair"):
        project.import_rows("friends", FRIENDS.assign(friend="di"))
    assert project.run_cli("undo", batch).returncode == 0
    project.import_rows("friends", FRIENDS)
    assert len(project.sql("FROM friendships")) == 4


@pytest.mark.parametrize("command", [("run",), ("status",), ("sql", "FROM listens"), ("crawl",), ("demo",), ("ui",)])
def test_a_newer_format_is_refused_untouched(project, command):
    project.home.lake.mkdir(parents=True)
    project.home.manifest_file.write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    before = read_contents(project.home.path)
    process = project.run_cli(*command)
    assert (
        process.returncode == 1
        and "Upgrade Groundswell" in process.stderr
        and read_contents(project.home.path) == before
    )


def test_a_lost_manifest_is_never_taken_for_an_empty_home(project):
    project.import_rows("friends", FRIENDS)
    project.home.manifest_file.unlink()
    with pytest.raises(UserError, match="is missing"):
        Lake(project.home)


@pytest.mark.parametrize("command", [("run",), ("report",), ("status",), ("sql", "FROM listens"), ("forget", "ann")])
def test_a_command_that_reads_a_home_never_creates_one(project, command):
    process = project.run_cli(*command)
    assert process.returncode == 1 and "does not exist" in process.stderr and not project.home.path.exists()


def test_a_url_is_refused_as_a_local_path(project, monkeypatch):
    monkeypatch.chdir(project.directory)
    project.import_rows("friends", FRIENDS)
    assert project.home.path.stat().st_mode & 0o777 == 0o700
    for arguments in (("export", "friends", "s3://bucket/f.csv"), ("backup", "s3://bucket")):
        assert "is a URL" in project.run_cli(*arguments).stderr
    with pytest.raises(UserError, match="is a URL"):
        Home.find("s3://bucket/home", may_create=True)
    assert not Path("s3:").exists()
