"""`check`, `check --repair`, `backup` and compaction, and what routine clean-up may delete."""

import os
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from groundswell.errors import CorruptLakeError, UserError
from groundswell.storage.home import Home
from groundswell.subjects import get_tables
from pipeline import status
from resources.crawler.runner import get_sources, run_crawl
from resources.lake import transactions
from resources.lake.backup import back_up_home
from resources.lake.compaction import compact_lake
from resources.lake.erasure import forget_person
from resources.lake.repair import check_lake, repair_lake
from resources.lake.snapshots import accept_snapshot
from resources.lake.transactions import Lake
from resources.lake.undo import undo_import
from resources.normalization import normalize_inputs
from tests.conftest import Project


def make_listens(listener, day=5):
    return pd.DataFrame(
        {"listener": [listener], "artist": "A", "track": f"By {listener}", "listened_at": f"2024-01-{day:02} 10:00:01"}
    )


def make_metrics(day):
    return pd.DataFrame({"date": f"2024-01-{day:02}", "artist": ["A", "B"], "metric": "deezer_fans", "value": [day, 9]})


def read_tables(project):
    names = [name for name in get_tables() if project.home.read_manifest().count_rows(name)]
    return {name: project.sql(f"FROM {name} ORDER BY ALL").to_csv() for name in names}


def corrupt_file(path):
    content = path.read_bytes()
    path.unlink()  # It may be a hard link.
    path.write_bytes(content[:20] + bytes([content[20] ^ 1]) + content[21:])


def test_an_older_manifest_makes_writers_refuse_and_loses_nothing(project, monkeypatch):
    project.import_rows("listens", make_listens("ann"))
    older_manifest = project.home.manifest_file.read_bytes()
    batch = project.import_rows("listens", make_listens("bob")).imported[0].batch
    project.home.manifest_file.write_bytes(older_manifest)
    monkeypatch.setattr(transactions, "RETENTION_S", 0)
    with pytest.raises(CorruptLakeError, match=r"older than the lake's files.*check --repair"):
        project.import_rows("listens", make_listens("cyd"))
    assert "older than" in status.list_problems(project.home)[0]
    repair_lake(project.home)
    assert project.import_rows("listens", make_listens("cyd")).imported[0].batch > batch
    assert sorted(project.sql("FROM listens").listener) == ["ann", "bob", "cyd"]


def test_clean_up_deletes_replaced_files_and_keeps_unlisted_ones(project):
    project.import_rows("metrics", make_metrics(1))
    replaced_file = next(project.home.lake.glob("metrics/*.parquet"))
    unlisted_file = shutil.copy(replaced_file, project.home.lake / "raw_metrics" / "mine.parquet")
    project.import_rows("metrics", make_metrics(2))
    assert replaced_file.exists()
    for path in project.home.lake.glob("*/*.parquet"):
        os.utime(path, (0, 0))
    Lake(project.home)
    assert unlisted_file.exists() and not replaced_file.exists()
    assert [problem.partition(" is unlisted")[0] for problem in status.list_problems(project.home)] == [
        str(unlisted_file)
    ]


@pytest.mark.parametrize("keeps_manifest_copy", [True, False])
def test_repair_restores_every_table_from_the_parquet_files_alone(project, keeps_manifest_copy):
    for day in range(1, 5):
        batch = project.import_rows("metrics", make_metrics(day)).imported[0].batch
    for listener in ("ann", "bob"):
        project.import_rows("listens", make_listens(listener))
    compact_lake(Lake(project.home))
    forget_person(Lake(project.home), "bob")
    undo_import(Lake(project.home), batch)
    project.run("popularity")
    expected = read_tables(project)
    for path in list(project.home.lake.rglob("*")):
        if path.is_file() and (
            path.suffix != ".parquet" or (path.parent.name == "_manifests" and not keeps_manifest_copy)
        ):
            path.unlink()
    process = project.run_cli("check", "--repair")
    assert process.returncode == 0 and "is missing" in process.stdout, process.stderr
    assert read_tables(project).items() >= expected.items() and len(project.sql("FROM metrics")) == 6
    assert project.import_rows("listens", make_listens("bob", 6)).imported[0].added_count == 0


def test_a_corrupt_raw_file_is_quarantined_and_can_be_restored_from_a_backup(project, tmp_path):
    project.import_rows("listens", make_listens("ann"))
    project.import_rows("listens", make_listens("bob"))
    back_up_home(Lake(project.home), tmp_path / "backup")
    paths = [max(project.home.lake.glob(f"{table}/*.parquet")) for table in ("raw_listens", "listener_names")]
    for path in paths:
        corrupt_file(path)
    assert len(check_lake(project.home).errors) == 2
    notes = " ".join(repair_lake(project.home))
    normalize_inputs(Lake(project.home))
    assert all(path.name in notes for path in paths) and len(list(project.home.quarantine.glob("*/*"))) == 2
    assert list(project.sql("FROM listens").listener) == ["ann"] and not check_lake(project.home).errors
    back_up_home(Lake(project.home), tmp_path / "backup")
    for path in paths:
        shutil.copy(tmp_path / "backup" / path.relative_to(project.home.path), path)
    repair_lake(project.home)
    normalize_inputs(Lake(project.home))
    assert sorted(project.sql("FROM listens").listener) == ["ann", "bob"] and not check_lake(project.home).warnings


def test_a_backup_is_incremental_verified_and_follows_erasure(project, tmp_path):
    project.import_rows("listens", make_listens("ann"))
    project.import_rows("listens", make_listens("Zelda"))
    restored = Project(tmp_path)
    restored.home = Home(tmp_path / "backup")
    first = back_up_home(Lake(project.home), restored.home.path)
    corrupt_file(next(restored.home.lake.glob("raw_listens/*")))
    assert (
        first.copied_count == first.file_count
        and back_up_home(Lake(project.home), restored.home.path).copied_count == 1
    )
    forget_person(Lake(project.home), "Zelda")
    assert project.run_cli("backup", restored.home.path).returncode == 0
    assert read_tables(restored) == read_tables(project) and restored.home.path.stat().st_mode & 0o777 == 0o700
    assert not any("Zelda" in pd.read_parquet(path).to_csv() for path in restored.home.path.rglob("*.parquet"))
    restored.import_rows("listens", make_listens("cyd"))
    with pytest.raises(UserError, match="has imports or crawls that this home lacks"):
        back_up_home(Lake(project.home), restored.home.path)
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").touch()
    with pytest.raises(UserError, match="is not a backup of this home"):
        back_up_home(Lake(project.home), tmp_path / "photos")


def test_compaction_merges_files_leaves_results_current_and_keeps_undo(project):
    batches = [project.import_rows("metrics", make_metrics(day)).imported[0].batch for day in (1, 2, 3)]
    project.run("popularity")
    expected = read_tables(project)
    assert compact_lake(Lake(project.home)).merged_file_count == 12
    assert len(project.home.read_manifest().tables["raw_metrics"].files) == 1 and read_tables(project) == expected
    assert ("popularity", "current") in [row[:2] for row in status.list_subjects(project.home)]
    undo_import(Lake(project.home), batches[1])
    assert sorted(set(project.sql("FROM metrics").date.dt.day)) == [1, 3]


def test_a_shrunken_snapshot_is_held_and_old_ones_expire(project):
    Lake(project.home)
    settings = [
        'site.url = "sqlite:///site.db"',
        'site.queries.members = "SELECT * FROM users"',
        "site.max_snapshots = 2",
    ]
    project.home.settings_file.write_text("\n".join(settings))

    def crawl_members(member_count):
        with closing(sqlite3.connect(project.home.path / "site.db")) as site:
            members = pd.DataFrame({"member": [f"m{index}" for index in range(member_count)], "role": "fan"})
            members.to_sql("users", site, if_exists="replace", index=False)
        run_crawl(Lake(project.home), get_sources()["site"])
        normalize_inputs(Lake(project.home))
        return len(project.sql("FROM members"))

    assert [crawl_members(count) for count in (9, 10, 0, 3, 4)] == [9, 10, 10, 10, 10]
    compact_lake(Lake(project.home))
    snapshots = project.sql("FROM site_snapshots ORDER BY batch")
    assert list(zip(snapshots.row_count, snapshots.state, strict=True)) == [(10, "current"), (3, "held"), (4, "held")]
    assert f"groundswell accept {snapshots.batch.max()}" in status.list_problems(project.home)[0]
    accept_snapshot(Lake(project.home), snapshots.batch.max())
    assert len(project.sql("FROM members")) == 4 and not status.list_problems(project.home)
