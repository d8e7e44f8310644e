"""The one way to write to a lake: stage files in a private directory, then commit them under a lock."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

from duckdb import DuckDBPyConnection, DuckDBPyRelation
from filelock import FileLock, Timeout

from groundswell.date_range import ALL_DATES, DateRange
from groundswell.errors import CorruptLakeError, UserError
from groundswell.storage.home import Home
from groundswell.storage.manifest import UNDATED, Build, DataFile, Manifest
from groundswell.storage.schema import Table, View, get_base_tables
from groundswell.storage.views import build_scan_sql, create_views
from resources.lake.commits import commit_manifest, recover_manifest, replace_manifest_file
from resources.lake.connections import open_private_connection
from resources.lake.duckdb_catalog import is_catalog_stale, refresh_catalog
from resources.lake.files import FileName, flush_to_disk
from resources.lake.locks import get_file_lock, hold_writers_lock
from resources.lake.migration import migrate_home, needs_migration
from resources.lake.parquet import TableRows, find_corrupt_files, is_intact, write_files

RETENTION_S = 24 * 3600  # How long a replaced file stays, for readers that still list it.
SETTINGS_TEMPLATE = "# Groundswell's settings. `groundswell settings` lists them all, with their defaults.\n"


class Lake:
    """A home opened for writing, with its settings after `overrides`.

    Opening creates the home if necessary, migrates an earlier format, and cleans up after dead writers.
    """

    def __init__(self, home: Home, overrides: Iterable[str] = (), *, is_simulated: bool = False) -> None:
        manifest = home.read_manifest()  # Refuses a newer format before anything is written.
        if "?" in str(home.path):
            raise UserError(f"DuckDB cannot write in {home.path}, as its path holds a question mark. Rename it.")
        self.home = home
        self.settings = home.load_settings(overrides)
        self.staging = home.lake / ".staging"
        self.shards = home.lake / ".shards"  # Results that a cluster's steps pass to each other.
        self.is_catalog_refresh_deferred = False
        create_directories(home)
        if needs_migration(manifest):
            migrate_home(home)
        with get_file_lock(home, "commit"):
            if not home.manifest_file.exists():
                home.read_manifest()  # Raises if the manifest was lost since the first read.
                replace_manifest_file(home, Manifest(home_id=uuid4().hex, is_simulated=is_simulated).model_dump_json())
            manifest = recover_manifest(home, checks_files=True)
            if not home.settings_file.exists():
                home.settings_file.write_text(SETTINGS_TEMPLATE, encoding="utf-8")
            if is_catalog_stale(home, manifest):  # The home was moved, or a run was killed.
                refresh_catalog(home, manifest)
            self._delete_expired_files(manifest, RETENTION_S)

    @contextmanager
    def get_lock(self, name: str) -> Iterator[None]:
        """An exclusive lock of this name, between threads and processes."""
        with hold_writers_lock(self.home), get_file_lock(self.home, name):
            yield

    @contextmanager
    def begin_transaction(self) -> Iterator[Transaction]:
        """Reads see the latest commit as of this call. Writes are discarded unless `commit` is called."""
        directory = self.staging / uuid4().hex
        with hold_writers_lock(self.home):
            with get_file_lock(self.home, "commit"):  # Excludes the clean-up until the directory has its owner.
                directory.mkdir()
                owner_lock = FileLock(directory / "owner").acquire()
            try:
                with owner_lock, ExitStack() as exit_stack:
                    yield Transaction(self, directory, self.home.read_manifest(), exit_stack)
            finally:
                shutil.rmtree(directory, ignore_errors=True)

    @contextmanager
    def defer_catalog_refresh(self) -> Iterator[None]:
        """Refresh the DuckDB catalog once, at the end, as a refresh costs more than a small commit."""
        was_deferred, self.is_catalog_refresh_deferred = self.is_catalog_refresh_deferred, True
        try:
            yield
        finally:
            self.is_catalog_refresh_deferred = was_deferred
            with get_file_lock(self.home, "commit"):
                if not was_deferred and is_catalog_stale(self.home, manifest := self.home.read_manifest()):
                    refresh_catalog(self.home, manifest)

    def delete_replaced_files(self) -> None:
        """Delete replaced files before their retention ends, for erasure."""
        with get_file_lock(self.home, "commit"):
            self._delete_expired_files(recover_manifest(self.home), retention_s=0)

    def _delete_expired_files(self, manifest: Manifest, retention_s: float) -> None:
        """Delete the files that a commit replaced over `retention_s` ago, and dead writers' staging directories."""
        for path in manifest.replaced_paths:
            with suppress(FileNotFoundError):
                if not retention_s or (self.home.lake / path).stat().st_mtime <= time.time() - retention_s:
                    (self.home.lake / path).unlink()
        for directory in self.shards.glob("*"):
            with suppress(FileNotFoundError):
                if directory.stat().st_mtime <= time.time() - retention_s:
                    shutil.rmtree(directory, ignore_errors=True)
        for directory in self.staging.iterdir():
            with suppress(Timeout, FileNotFoundError), FileLock(directory / "owner", timeout=0):
                shutil.rmtree(directory, ignore_errors=True)


def create_directories(home: Home) -> None:
    """A new home gets mode 0700, as it holds listening histories. An existing one keeps its mode."""
    if not home.lake.exists():
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(PermissionError):  # A shared directory of another owner.
            home.path.chmod(0o700)
    for directory in (home.lake / ".staging", home.inbox):
        directory.mkdir(parents=True, exist_ok=True)


@dataclass
class TableChange:
    table: Table
    added_files: list[DataFile]
    should_drop: Callable[[DataFile], bool]
    # For a compaction, the files that were merged. It changes no row, and is skipped if one was replaced meanwhile.
    merged_files: Sequence[DataFile] = ()


@dataclass
class Transaction:
    lake: Lake
    directory: Path
    manifest: Manifest
    exit_stack: ExitStack
    changes: list[TableChange] = field(default_factory=list)
    builds: dict[Table, Build | None] = field(default_factory=dict)
    next_ids: dict[str, int] = field(default_factory=dict)
    discarded_lost_files: list[DataFile] = field(default_factory=list)

    @cached_property
    def db(self) -> DuckDBPyConnection:
        """Opened on first use, so that a transaction that only reads the manifest is cheap."""
        memory_limit_gb = self.lake.settings.compute.memory_limit_gb
        return self.exit_stack.enter_context(open_private_connection(self.directory / "spill", memory_limit_gb))

    def read(self, declaration: Table | View, date_range: DateRange = ALL_DATES) -> DuckDBPyRelation:
        """A verified table or view, which queries on `db` can then name too.

        With `date_range`, only the files of its months are opened, and no view is created.
        """
        if isinstance(declaration, Table) and declaration.dated_by and date_range != ALL_DATES:
            rows = self.read_files(declaration, self.list_files(declaration, date_range))
            return rows.filter(date_range.to_sql(declaration.dated_by))
        self.create_views([declaration])
        return self.db.sql(f"FROM {declaration.name}")

    def create_views(self, declarations: Sequence[Table | View]) -> None:
        """Verify the files of `declarations`, and let queries on `db` name them."""
        tables = dict.fromkeys(table for declaration in declarations for table in get_base_tables(declaration))
        self._verify_files([file for table in tables for file in self.list_files(table)])
        create_views(self.db, self.lake.home, self.manifest, declarations, are_files_verified=True)

    def read_files(self, table: Table, files: Sequence[DataFile]) -> DuckDBPyRelation:
        self._verify_files(files)
        return self.db.sql(build_scan_sql(self.lake.home.lake, table, files))

    def read_staged(self, table: Table) -> DuckDBPyRelation:
        """The rows that this transaction has written so far."""
        files = [file for change in self.changes if change.table is table for file in change.added_files]
        return self.db.sql(build_scan_sql(self.directory, table, files))

    def list_files(self, table: Table, date_range: DateRange = ALL_DATES) -> list[DataFile]:
        return [file for file in self.manifest.get_state(table).files if file.date_range.overlaps(date_range)]

    def find_corrupt_files(self, table: Table) -> list[DataFile]:
        return find_corrupt_files(self.lake.home.lake, self.list_files(table))

    def append_rows(self, table: Table, rows: TableRows, batch: int | None = None) -> int:
        """Add rows, and return their count. With `batch`, `undo` of that batch removes them."""
        files = self._write_files(table, rows)
        for file in files:
            file.batch_range = (batch, batch) if batch else None
        self.changes.append(TableChange(table, files, lambda _: False))
        return sum(file.rows for file in files)

    def replace_rows(self, table: Table, rows: TableRows, date_range: DateRange = ALL_DATES) -> None:
        """Replace exactly the days of `date_range`. The caller holds a lock that excludes other writers of `table`."""
        added_files = self._write_files(table, rows, date_range)
        if table.dated_by:
            stored_months = {file.date_range for file in self.list_files(table, date_range)}
            for month in (month for month in stored_months if not date_range.contains(month)):
                kept_rows = self.read(table, month).filter(f"NOT ({date_range.to_sql(table.dated_by)})")
                month_files = [file for file in added_files if file.date_range == month]
                added_files = [file for file in added_files if file.date_range != month]
                new_rows = self.db.sql(build_scan_sql(self.directory, table, month_files))
                added_files += self._write_files(table, kept_rows.union(new_rows))
        self.changes.append(TableChange(table, added_files, lambda file: file.date_range.overlaps(date_range)))

    def rewrite_files(
        self, table: Table, files: Sequence[DataFile], rows: TableRows, *, is_compaction: bool = False
    ) -> None:
        """Replace `files` with `rows`, which belong to the same batches or fewer."""
        paths = {file.path for file in files}
        added_files = self._write_files(table, rows, replaces=sorted(paths))
        batches = [batch for file in files for batch in file.batch_range or ()]
        for file in added_files:
            file.batch_range = (min(batches), max(batches)) if batches else None
        merged_files = files if is_compaction else ()
        self.changes.append(TableChange(table, added_files, lambda file: file.path in paths, merged_files))

    def drop_files(self, table: Table, should_drop: Callable[[DataFile], bool]) -> None:
        self.changes.append(TableChange(table, [], should_drop))

    def commit(self) -> None:
        """Make every change visible at once."""
        home = self.lake.home
        for change in self.changes:
            for file in change.added_files:
                flush_to_disk(self.directory / file.path)
        with get_file_lock(home, "commit"):
            manifest = recover_manifest(home)
            manifest.commit += 1
            manifest.replaced_paths = [path for path in manifest.replaced_paths if (home.lake / path).exists()]
            manifest.lost_files = [file for file in manifest.lost_files if file not in self.discarded_lost_files]
            manifest.next_ids |= self.next_ids
            staged_paths: dict[str, Path] = {}
            for change in self.changes:
                self._apply_change(change, manifest, staged_paths)
            for table, build in self.builds.items():
                state = manifest.tables[table.name] = manifest.get_state(table)
                if build and (not state.build or state.build.skip_reason != build.skip_reason):
                    state.changed_at[UNDATED] = manifest.commit  # Dependent tables may have been skipped for its sake.
                state.build = build
            commit_manifest(home, manifest, staged_paths)
            if not self.lake.is_catalog_refresh_deferred:
                refresh_catalog(home, manifest)
        self.manifest, self.changes, self.builds, self.next_ids = manifest, [], {}, {}

    def _write_files(
        self, table: Table, rows: TableRows, date_range: DateRange = ALL_DATES, **footer: Any
    ) -> list[DataFile]:
        """The footer of a raw or record file lets `lake.repair` index it without a manifest."""
        footer = {} if table.kind == "derived" else {"home_id": self.manifest.home_id, **footer}
        return write_files(self.db, self.directory, table, rows, date_range, footer)

    def _verify_files(self, files: Sequence[DataFile]) -> None:
        if corrupt_files := find_corrupt_files(self.lake.home.lake, list(files)):
            raise CorruptLakeError(f"{self.lake.home.lake / corrupt_files[0].path} is corrupt or missing.")

    def _apply_change(self, change: TableChange, manifest: Manifest, staged_paths: dict[str, Path]) -> None:
        """Update `manifest`, and add the files that must move into the lake to `staged_paths`."""
        lake_directory, table = self.lake.home.lake, change.table
        state = manifest.get_state(table)
        if any(file not in state.files for file in change.merged_files):
            return
        dropped_files = [file for file in state.files if change.should_drop(file)]
        state.files = [file for file in state.files if not change.should_drop(file)]
        changed_months = set()
        for file in change.added_files:
            # Rows that came out the same keep their file, so that nothing downstream becomes stale.
            equal_files = (old for old in dropped_files if old.digest == file.digest and is_intact(lake_directory, old))
            if equal_file := next(equal_files, None):
                dropped_files.remove(equal_file)
                state.files.append(equal_file)
            else:
                path = f"{table.name}/{FileName(file.month, manifest.commit, len(staged_paths), file.digest)}"
                staged_paths[path] = self.directory / file.path
                state.files.append(file.model_copy(update={"path": path}))
                changed_months.add(file.month)
        for file in dropped_files:
            changed_months.add(file.month)
            manifest.replaced_paths.append(file.path)
            with suppress(FileNotFoundError):
                os.utime(lake_directory / file.path)  # Starts the retention period.
        if not change.merged_files:
            state.changed_at |= dict.fromkeys(changed_months, manifest.commit)
        state.files.sort(key=lambda file: file.month)
        manifest.tables[table.name] = state
