"""Homes of released formats. The archives are never made again; `formats/make_home.py` makes one for a new format."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import dagster as dg
import duckdb
import pandas as pd
import pytest

from groundswell import hits
from groundswell.storage.manifest import FORMAT_VERSION
from resources.lake.erasure import forget_person
from resources.lake.parquet import compute_digest
from resources.lake.repair import check_lake
from resources.lake.transactions import Lake
from resources.normalization import normalize_inputs
from tests.lake.formats.make_home import compute_table_digest


class SimulatedKill(BaseException):
    pass


@pytest.fixture
def old_project(project):
    shutil.unpack_archive(Path(__file__).parent / "formats" / "home-1.tar.xz", project.home.path)
    return project


def assert_complete(project):
    """The forget list is salted by the migration, so it is compared by its effect."""
    expected = json.loads((project.home.path / "expected.json").read_text(encoding="utf-8"))
    for name, stored in expected.items():
        if name != "forgotten":
            assert compute_table_digest(project, name, stored["columns"]) == stored["digest"], name
    assert len(project.sql("FROM listens")) > 1000 and len(project.sql("FROM forgotten")) == 1


def test_a_home_of_format_1_opens_complete_and_private(old_project, capsys):
    home = old_project.home
    home.path.chmod(0o755)
    unlisted_file = shutil.copy(next(home.lake.glob("raw_listens/*")), home.lake / "raw_listens" / "unlisted.parquet")
    raw_listen_count = len(old_project.sql("FROM raw_listens"))  # It is readable before the migration too.
    normalize_inputs(Lake(home))
    assert "mode is now 0700" in capsys.readouterr().err and home.path.stat().st_mode & 0o777 == 0o700
    assert_complete(old_project)
    assert len(old_project.sql("FROM raw_listens")) == raw_listen_count and len(
        old_project.sql("FROM hit_track_record")
    )
    assert not unlisted_file.exists() and (home.quarantine / "raw_listens" / "unlisted.parquet").exists()
    assert home.read_manifest().format_version == FORMAT_VERSION and not check_lake(home).errors
    friends = pd.DataFrame({"listener": ["User2", "ann"], "friend": "bob"})
    assert old_project.import_rows("friends", friends).imported[0].added_count == 1


@pytest.mark.parametrize(("comment", "saved_count"), [("0123456789abcdef", 0), ("A user's view.", 1)])
def test_a_retired_view_of_format_1_is_not_taken_for_a_users(old_project, with_catalog, comment, saved_count):
    with duckdb.connect(old_project.home.catalog_file) as db:
        db.execute(f"CREATE VIEW retired AS SELECT 1; COMMENT ON VIEW retired IS $${comment}$$")
    normalize_inputs(Lake(old_project.home))
    assert len(list(old_project.home.path.glob("groundswell.saved-*"))) == saved_count


def test_a_track_record_of_format_1_keeps_its_outcomes_and_models(old_project):
    # The archive's predictions are all open, so add the outcomes that a later run of format 1 would have stored.
    home, path = old_project.home, "song_outcomes/later.parquet"
    outcomes = "song_id, as_of + to_days(horizon_days) AS matured_at, song_id::BIGINT AS outcome"
    old_project.sql(f"SELECT {outcomes} FROM hit_prediction_log LIMIT 10").to_parquet(home.lake / path)
    manifest = json.loads(home.manifest_file.read_text())
    file = {"path": path, "rows": 10, "digest": compute_digest(home.lake / path), "month": "2024-01"}
    manifest["tables"]["song_outcomes"]["files"].append(file)
    home.manifest_file.write_text(json.dumps(manifest))
    query = "SELECT track, probability, outcome, is_hit FROM hit_track_record WHERE is_hit IS NOT NULL ORDER BY ALL"
    judged = old_project.sql(query)
    normalize_inputs(lake := Lake(old_project.home))
    forget_person(lake, old_project.sql("SELECT mode(listener) FROM listens").values.item())
    assert len(judged) == 10 and old_project.sql(query).equals(judged) and old_project.sql("FROM song_outcomes").empty
    models = old_project.sql("FROM hit_models")
    assert [hits.load_model(parameters).version for parameters in models.parameters] == list(models.model_version)


def test_the_migration_survives_a_kill_at_every_stage(old_project, monkeypatch):
    """Each attempt continues from the state that the previous kill left, and is killed a little later."""
    for fatal_flush in count(step=7):
        flush_numbers = count()

        def flush_or_die(_, flush_numbers=flush_numbers, fatal_flush=fatal_flush):
            if next(flush_numbers) == fatal_flush:
                raise SimulatedKill

        monkeypatch.setattr(os, "fsync", flush_or_die)
        try:
            lake = Lake(old_project.home)
            break
        except SimulatedKill:
            continue
    monkeypatch.undo()
    normalize_inputs(lake)
    assert fatal_flush > 100 and not old_project.home.quarantine.exists()
    assert_complete(old_project)


def test_the_migration_removes_plots_and_previews_from_dagsters_history(old_project):
    personal = {"network": dg.MetadataValue.md("![n](data:image/png;base64,ZELDA)"), "preview": "ZELDA"}
    old_project.home.dagster.mkdir()

    @dg.asset
    def centralities():
        return dg.MaterializeResult(metadata=personal | {"rows": 3})

    with dg.DagsterInstance.local_temp(str(old_project.home.dagster)) as instance:
        dg.materialize([centralities], instance=instance)
    Lake(old_project.home)
    assert not [path for path in old_project.home.dagster.rglob("*.db*") if b"ZELDA" in path.read_bytes()]
    with dg.DagsterInstance.local_temp(str(old_project.home.dagster)) as instance:
        assert list(instance.get_latest_materialization_event(centralities.key).asset_materialization.metadata) == [
            "rows"
        ]
