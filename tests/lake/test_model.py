"""Random sequences of operations, kills and manifest losses, against an in-memory model of the raw rows.

`GROUNDSWELL_TEST_SEQUENCES=START:END` sets the seeds.
"""

import os
import shutil
from collections import Counter
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import count
from random import Random

import pyarrow as pa
import pytest

from assets.social import listener_months
from groundswell.errors import CorruptLakeError
from groundswell.inputs import raw, tables
from groundswell.social.tables import LISTENER_MONTHS
from groundswell.storage.home import Home
from groundswell.storage.views import create_connection, create_views
from resources.lake.backup import back_up_home
from resources.lake.batches import Batch, read_forget_list, stage_batch
from resources.lake.builds import build_tables
from resources.lake.commits import list_manifest_copies
from resources.lake.compaction import compact_lake
from resources.lake.erasure import forget_person
from resources.lake.repair import repair_lake
from resources.lake.transactions import Lake
from resources.lake.undo import undo_import
from resources.normalization import normalize_inputs

SEEDS = range(*map(int, os.environ.get("GROUNDSWELL_TEST_SEQUENCES", "0:8").split(":")))
LISTENERS = ("ann", "bob", "cyd", "dee")
OPERATION_COUNT = 6
RAW_ROWS_SQL = """
    SELECT batch, listener, track, listened_at, listener_id
    FROM raw_listens LEFT JOIN listener_names USING (listener_id) LEFT JOIN song_spellings USING (spelling_id)"""


class SimulatedKill(BaseException):
    pass


def query_home(home, sql, *declarations):
    with create_connection() as db:
        create_views(db, home, home.read_manifest(), declarations)
        return db.execute(sql).fetchall()


class LakeMachine:
    def __init__(self, directory, seed):
        self.random = Random(seed)
        self.home, self.backup = Home(directory / "home"), Home(directory / "backup")
        self.rows = Counter()  # Of (batch, listener, track, listened_at).
        self.batches, self.used_batches, self.forgotten, self.listener_by_id = [], set(), set(), {}
        self.old_manifests = []
        self.may_be_killed = False
        Lake(self.home)

    def read_raw_rows(self, home):
        rows = query_home(home, RAW_ROWS_SQL, raw.RAW_LISTENS, raw.LISTENER_NAMES, raw.SONG_SPELLINGS)
        for _, listener, *_, listener_id in rows:
            assert self.listener_by_id.setdefault(listener_id, listener) == listener, "An id was reused."
        return Counter(row[:4] for row in rows)

    @contextmanager
    def expect_rows(self, get_expected_rows):
        """An acknowledged operation must have its effect. A killed one has all of it, or none."""
        flush_numbers, fsync = count(), os.fsync
        fatal_flush = self.random.randrange(24) if self.may_be_killed and self.random.random() < 0.4 else -1

        def flush_or_die(_):
            if next(flush_numbers) == fatal_flush:
                raise SimulatedKill

        os.fsync, self.was_killed = flush_or_die, False
        try:
            yield
        except SimulatedKill:
            self.was_killed = True
        finally:
            os.fsync = fsync
        if self.was_killed and self.random.random() < 0.3:
            self.home.manifest_file.unlink()
            repair_lake(self.home)
        actual_rows = self.read_raw_rows(self.home)
        assert actual_rows == get_expected_rows() or (self.was_killed and actual_rows == self.rows)
        self.rows = actual_rows

    def import_listens(self):
        listeners = self.random.choices(LISTENERS, k=3)
        listens = [
            (name, self.random.choice(("Hit", f"Song of {name}")), datetime(2024, 1, 30) + timedelta(hours=hours))
            for name, hours in zip(listeners, self.random.sample(range(60), 3), strict=True)
        ]
        lake, batch = Lake(self.home), None
        allowed_listens = [listen for listen in listens if listen[0] not in self.forgotten]
        if not allowed_listens:
            return
        with self.expect_rows(lambda: self.rows + Counter((batch, *listen) for listen in allowed_listens)):  # noqa: SIM117
            with lake.get_lock("batches"), lake.begin_transaction() as transaction:
                forget_list = read_forget_list(transaction)
                columns = zip(*(listen for listen in listens if listen[0] not in forget_list), strict=True)
                rows = dict(zip(("listener", "track", "listened_at"), columns, strict=True))
                rows["artist"] = ["Band"] * len(rows["track"])
                batch = stage_batch(transaction, Batch("listens", "test", {"listens": pa.table(rows)}))
                transaction.commit()
        if any(row[0] == batch for row in self.rows):
            assert batch not in self.used_batches
            self.used_batches.add(batch)
            self.batches.append(batch)

    def undo_batch(self):
        if self.batches:
            batch, lake = self.batches.pop(self.random.randrange(len(self.batches))), Lake(self.home)
            with self.expect_rows(lambda: Counter({row: n for row, n in self.rows.items() if row[0] != batch})):
                undo_import(lake, batch)

    def forget_listener(self):
        name = self.random.choice(LISTENERS)
        while name not in self.forgotten:
            lake = Lake(self.home)
            with self.expect_rows(lambda: Counter({row: n for row, n in self.rows.items() if row[1] != name})):
                forget_person(lake, name, allows_unknown=True)
                self.forgotten.add(name)

    def compact_files(self):
        lake = Lake(self.home)
        with self.expect_rows(lambda: self.rows):
            compact_lake(lake)

    def run_asset(self):
        lake = Lake(self.home)
        with self.expect_rows(lambda: self.rows):
            normalize_inputs(lake)
            with build_tables(lake, listener_months.spec):
                pass
        if not self.was_killed:
            listens = {row[1:] for row in self.rows}
            sql = "SELECT listener, track, listened_at FROM listens"
            assert sorted(query_home(self.home, sql, tables.LISTENS)) == sorted(listens)
            sql = "SELECT coalesce(sum(listen_count), 0) FROM listener_months"
            assert query_home(self.home, sql, LISTENER_MONTHS) == [(len(listens),)]

    def update_backup(self):
        lake = Lake(self.home)
        with self.expect_rows(lambda: self.rows):
            back_up_home(lake, self.backup.path)
        if not self.was_killed:
            assert self.read_raw_rows(self.backup) == self.rows

    def damage_manifest(self):
        Lake(self.home)
        if not self.used_batches:
            return
        older_manifests = [content for content in self.old_manifests if content != self.home.manifest_file.read_bytes()]
        match self.random.choice(("roll back", "truncate", "keep only Parquet", "keep only tables")):
            case "roll back" if older_manifests:
                self.home.manifest_file.write_bytes(self.random.choice(older_manifests))
            case "truncate":
                self.home.manifest_file.write_bytes(self.home.manifest_file.read_bytes()[:40])
            case damage:
                for path in list(self.home.lake.rglob("*")):
                    if path.is_file() and path.suffix != ".parquet":
                        path.unlink()
                if damage == "keep only tables":
                    for copy in list_manifest_copies(self.home):
                        copy.path.unlink()
                    # Only the manifest knows the ids of erased names and of commits that wrote no file.
                    self.listener_by_id = {key: n for key, n in self.listener_by_id.items() if n not in self.forgotten}
                    shutil.rmtree(self.backup.path, ignore_errors=True)
                    self.old_manifests = []
        with pytest.raises(CorruptLakeError, match="check --repair"):
            Lake(self.home)
        repair_lake(self.home)
        assert self.read_raw_rows(self.home) == self.rows


@pytest.mark.parametrize("seed", SEEDS)
def test_no_acknowledged_row_is_lost_duplicated_or_resurrected(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("resources.lake.backup.refresh_catalog", lambda *_: None)
    machine = LakeMachine(tmp_path, seed)
    machine.import_listens()
    machine.may_be_killed = True
    operations = [
        *3 * [machine.import_listens],
        *2 * [machine.damage_manifest],
        *(machine.undo_batch, machine.forget_listener, machine.compact_files, machine.run_asset, machine.update_backup),
    ]
    for operation in machine.random.choices(operations, k=OPERATION_COUNT):
        machine.old_manifests.append(machine.home.manifest_file.read_bytes())
        operation()
    shutil.rmtree(tmp_path)
