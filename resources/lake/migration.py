"""Migrates a home of format 1, and adapts stored tables to changed declarations.

The lake changes in one commit, and each step before it can be repeated, so a kill at any point loses nothing.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from duckdb import DuckDBPyConnection

from groundswell.errors import CorruptLakeError
from groundswell.hits.tables import FORMAT_1_OUTCOMES_SQL, HIT_OUTCOME_LOG, HIT_PREDICTION_LOG, SONG_OUTCOMES
from groundswell.inputs import raw
from groundswell.storage.home import Home
from groundswell.storage.manifest import FORMAT_VERSION, DataFile, Manifest, TableState
from groundswell.storage.schema import Table
from groundswell.storage.views import build_scan_sql, build_select_list, create_connection, create_views
from groundswell.subjects import get_tables
from resources.dagster_history import remove_personal_metadata
from resources.lake.commits import commit_manifest, recover_manifest
from resources.lake.files import FileName, flush_to_disk, list_unlisted_paths, quarantine_file
from resources.lake.forget_list import add_salt
from resources.lake.locks import get_file_lock, hold_writers_lock
from resources.lake.parquet import is_intact, write_files


def needs_migration(manifest: Manifest) -> bool:
    tables = get_tables()
    return manifest.format_version < FORMAT_VERSION or any(
        state.columns != tables[name].signature if name in tables else _is_obsolete(name, manifest)
        for name, state in manifest.tables.items()
    )


def migrate_home(home: Home) -> None:
    with hold_writers_lock(home, is_exclusive=True), get_file_lock(home, "commit"):
        manifest = recover_manifest(home)
        if not needs_migration(manifest):  # Another process was first.
            return
        is_format_1 = manifest.format_version == 1
        quarantined_count = _prepare_format_1(home, manifest) if is_format_1 else 0
        old_paths = {file.path for file in manifest.iterate_files()}
        staging_directory = home.lake / ".staging" / uuid4().hex
        staging_directory.mkdir(parents=True)
        staged_paths = _stage_tables(home, manifest, staging_directory, renames_all_files=is_format_1)
        replaced_paths = sorted(old_paths - {file.path for file in manifest.iterate_files()})
        manifest.replaced_paths += replaced_paths
        commit_manifest(home, manifest, staged_paths)
        for path in replaced_paths:  # At once, as the unsalted forget list is among them.
            (home.lake / path).unlink(missing_ok=True)
        shutil.rmtree(staging_directory)
    if is_format_1:
        message = (
            f"Migrated {home.path} to format {FORMAT_VERSION}. Its mode is now {home.path.stat().st_mode & 0o777:04o}"
        )
        message += "; docs/deploy.md shows how to share a home."
        if quarantined_count:
            message += f" {quarantined_count:,} files that its manifest did not list are in {home.quarantine}."
        print(message, file=sys.stderr)


def _is_obsolete(table_name: str, manifest: Manifest) -> bool:
    """Whether an undeclared table may go. Only format 1's derived tables may: any other could be a plug-in's."""
    return manifest.format_version == 1 and table_name not in get_tables()


def _prepare_format_1(home: Home, manifest: Manifest) -> int:
    """Make the home private and quarantine unlisted files. Return their count."""
    with suppress(PermissionError):  # A shared directory of another owner.
        home.path.chmod(0o700)
    remove_personal_metadata(home)
    unlisted_paths = list_unlisted_paths(home, manifest)
    for path in unlisted_paths:
        quarantine_file(home, path)
    manifest.home_id = uuid4().hex
    return len(unlisted_paths)


def _stage_tables(home: Home, manifest: Manifest, directory: Path, *, renames_all_files: bool) -> dict[str, Path]:
    """Update `manifest` to the next commit, and return the staged files by their paths in the lake."""
    staged_paths: dict[str, Path] = {}
    manifest.commit += 1
    with create_connection() as db:
        outcome_files = _stage_hit_outcomes(db, home, manifest, directory) if manifest.format_version == 1 else []
        for name, state in list(manifest.tables.items()):
            table = get_tables().get(name)
            if table is None:
                if _is_obsolete(name, manifest):
                    del manifest.tables[name]
                continue
            if table is HIT_OUTCOME_LOG and outcome_files:
                staged_files: list[DataFile] | None = outcome_files
            elif state.columns == table.signature:
                staged_files = (
                    [_link_file(home, file, directory) for file in state.files] if renames_all_files else None
                )
            elif table.kind == "derived":
                months = {file.month for file in state.files}
                state.build, staged_files = None, []
                state.changed_at |= dict.fromkeys(months, manifest.commit)
            else:
                staged_files = _convert_files(db, home, table, state, directory)
            if staged_files is not None:
                state.columns, state.files = table.signature, []
                for file in staged_files:
                    path = f"{name}/{FileName(file.month, manifest.commit, len(staged_paths), file.digest)}"
                    if (directory / file.path).exists():  # A missing file stays listed, for `check` to report.
                        flush_to_disk(directory / file.path)
                        staged_paths[path] = directory / file.path
                    state.files.append(file.model_copy(update={"path": path}))
    manifest.format_version = FORMAT_VERSION
    return staged_paths


def _stage_hit_outcomes(db: DuckDBPyConnection, home: Home, manifest: Manifest, directory: Path) -> list[DataFile]:
    """Format 1 derives the track record's outcomes, which a rebuild or `forget` would lose. Store them as records."""
    sources = HIT_PREDICTION_LOG, SONG_OUTCOMES
    if not all(is_intact(home.lake, file) for table in sources for file in manifest.get_state(table).files):
        return []  # The next run judges the predictions from the listens.
    create_views(db, home, manifest, sources)
    if files := write_files(db, directory, HIT_OUTCOME_LOG, db.sql(f"{FORMAT_1_OUTCOMES_SQL} ORDER BY ALL")):
        state = TableState(columns=HIT_OUTCOME_LOG.signature, changed_at={files[0].month: manifest.commit})
        manifest.tables[HIT_OUTCOME_LOG.name] = state
    return files


def _link_file(home: Home, file: DataFile, directory: Path) -> DataFile:
    source, target = home.lake / file.path, directory / file.path
    target.parent.mkdir(exist_ok=True)
    if source.exists():
        try:
            target.hardlink_to(source)
        except OSError:  # The file system has no hard links.
            shutil.copyfile(source, target)
    return file


def _convert_files(
    db: DuckDBPyConnection, home: Home, table: Table, state: TableState, directory: Path
) -> list[DataFile]:
    """Rewrite a raw or record table with its declared columns; a new column is NULL."""
    is_unsalted_forget_list = table is raw.FORGOTTEN and "salt VARCHAR" not in state.columns
    converted_files = []
    for files in [state.files] if is_unsalted_forget_list else [[file] for file in state.files]:
        if corrupt_file := next((file for file in files if not is_intact(home.lake, file)), None):
            if is_unsalted_forget_list:
                raise CorruptLakeError(f"{home.lake / corrupt_file.path} is corrupt. Restore it from a backup first.")
            converted_files.append(_link_file(home, corrupt_file, directory))
            continue
        rows = db.sql(build_scan_sql(home.lake, table, files))
        if is_unsalted_forget_list and files:
            rows = add_salt(rows)
        for new_file in write_files(db, directory, table, rows.select(build_select_list(table, rows.columns))):
            converted_files.append(new_file.model_copy(update={"batch_range": files[0].batch_range}))
    return converted_files
