"""Verifies a lake, and rebuilds its manifest from the Parquet files."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow.parquet as pq

from groundswell.errors import CorruptLakeError, UserError
from groundswell.inputs import raw
from groundswell.storage.home import Home
from groundswell.storage.manifest import DataFile, Manifest
from groundswell.subjects import get_tables
from resources.lake.commits import (
    commit_manifest,
    list_manifest_copies,
    recover_manifest,
    roll_back_commit,
    verify_manifest,
)
from resources.lake.files import FileName, get_table_name, list_stored_paths, list_unlisted_paths, quarantine_file
from resources.lake.locks import get_file_lock, hold_writers_lock
from resources.lake.migration import migrate_home, needs_migration
from resources.lake.parquet import FOOTER_KEY, find_corrupt_files, is_intact
from resources.lake.transactions import Lake, Transaction, create_directories
from resources.lake.undo import remove_batches

REPAIR_HINT = "`groundswell check --repair`"
_LOST_NAME = "(lost) "
# Each dictionary table, and the columns that refer to its ids.
_ID_REFERENCES = {raw.LISTENER_NAMES: ("listener_id", "friend_id"), raw.SONG_SPELLINGS: ("spelling_id",)}


@dataclass(frozen=True)
class LakeReport:
    file_count: int
    errors: list[str]  # What a repair must correct.
    warnings: list[str]  # Unlisted files, and files that an earlier repair found lost.


def check_lake(home: Home) -> LakeReport:
    """Verify the manifest and every file's checksum. No table changes."""
    if not home.lake.is_dir():
        return LakeReport(0, [], [])
    errors = []
    with get_file_lock(home, "commit"):
        try:
            verify_manifest(home, checks_files=True)
        except CorruptLakeError as error:
            errors.append(f"{error.args[0]} Run {REPAIR_HINT}.")
        try:
            manifest = home.read_manifest()
        except CorruptLakeError:
            return LakeReport(0, errors, [])
        unlisted_paths = list_unlisted_paths(home, manifest)
    files = list(manifest.iterate_files())
    corrupt_files = find_corrupt_files(home.lake, files)
    listed_files = list(home.read_manifest().iterate_files()) if corrupt_files else []  # `forget` may have run since.
    errors += [
        f"{home.lake / file.path} is corrupt or missing. Run {REPAIR_HINT}."
        for file in corrupt_files
        if file in listed_files
    ]
    warnings = [
        f"{home.lake / path} is unlisted: no table uses it. {REPAIR_HINT} quarantines it." for path in unlisted_paths
    ]
    warnings += [_describe_lost_file(home, file) for file in manifest.lost_files]
    return LakeReport(len(files), errors, warnings)


def repair_lake(home: Home) -> list[str]:
    """Rebuild the manifest, and return a note for each finding. The caller rebuilds the derived tables.

    Corrupt and unlisted files are quarantined, never deleted. A lost file that was restored is indexed again.
    """
    create_directories(home)
    notes: list[str] = []
    with hold_writers_lock(home, is_exclusive=True):
        with get_file_lock(home, "commit"):
            try:
                manifest = recover_manifest(home, checks_files=True)
            except CorruptLakeError as error:
                notes.append(f"{error.args[0]} Rebuilt it from the Parquet files.")
                manifest = _rebuild_manifest(home)
                commit_manifest(home, manifest)
        if needs_migration(manifest):
            migrate_home(home)
        with get_file_lock(home, "commit"):
            manifest = recover_manifest(home)
            manifest.commit += 1
            quarantined_paths = _reindex_files(home, manifest, notes)
            for path in quarantined_paths:  # Before the commit: a kill then leaves a missing file, not an unlisted one.
                notes.append(f"Moved {path} to {quarantine_file(home, path)}.")
            commit_manifest(home, manifest)
        lake = Lake(home)
        with lake.begin_transaction() as transaction:
            undone_batches = transaction.read(raw.UNDONE_BATCHES).fetchall()
            remove_batches(transaction, [batch for (batch,) in undone_batches])
            transaction.commit()
            _clear_fingerprints(transaction)
            _name_lost_ids(transaction)
            transaction.commit()
    return notes


def _rebuild_manifest(home: Home) -> Manifest:
    """The latest intact copy of the manifest, with the raw and record files of any later commit added."""
    copies = list_manifest_copies(home)
    for copy in copies:
        if copy.is_pending:  # Its writer died, so nobody was told that the commit succeeded.
            roll_back_commit(home, copy)
    intact_copies = (copy.read_manifest() for copy in reversed(copies) if not copy.is_pending)
    manifest = next(filter(None, intact_copies), None) or Manifest(is_simulated=(home.path / "simulated").is_dir())
    file_names = {path: name for path in list_stored_paths(home) if (name := FileName.parse_path(path))}
    if not manifest.commit and not file_names and list_stored_paths(home):
        raise UserError(
            f"The files in {home.lake} have format 1, which does not say which of them are current. "
            f"Restore {home.manifest_file} from a backup."
        )
    later_names = {path: name for path, name in file_names.items() if name.commit > manifest.commit}
    if manifest.backup_commit == manifest.commit:  # Later files are those of an interrupted update of this backup.
        later_names = {}
    manifest.commit = 1 + max(
        [manifest.commit, *(copy.commit for copy in copies), *(name.commit for name in file_names.values())]
    )
    _adopt_files(home, manifest, later_names)
    return manifest


def _adopt_files(home: Home, manifest: Manifest, file_names: dict[str, FileName]) -> None:
    """Index raw and record files by their names and footers. Derived files are left to expire, and are rebuilt."""
    footers: dict[str, dict[str, Any]] = {}
    files = []
    for path, name in sorted(file_names.items(), key=lambda item: (item[1].commit, item[1].index)):
        table = get_tables().get(get_table_name(path))
        file = DataFile(path=path, rows=0, digest=name.digest, month=name.month)
        if table is None:
            continue
        if table.kind == "derived":
            manifest.replaced_paths.append(path)
            continue
        files.append((table, file))
        if is_intact(home.lake, file):
            parquet_file = pq.ParquetFile(home.lake / path)
            footers[path] = json.loads((parquet_file.metadata.metadata or {}).get(FOOTER_KEY.encode(), "{}"))
            file.rows = parquet_file.metadata.num_rows
            if "batch" in table.column_names:
                batches = parquet_file.read(["batch"])["batch"].unique().to_pylist()
                file.batch_range = (min(batches), max(batches))
    home_ids = Counter(footer["home_id"] for footer in footers.values() if "home_id" in footer)
    manifest.home_id = manifest.home_id or max(home_ids, key=home_ids.__getitem__, default="")
    for table, file in files:
        footer = footers.get(file.path, {})
        if footer.get("home_id", manifest.home_id) == manifest.home_id:  # Another home's file stays unlisted.
            state = manifest.tables[table.name] = manifest.get_state(table)
            replaced_paths = footer.get("replaces", [])
            manifest.replaced_paths += replaced_paths
            state.files = [*(old for old in state.files if old.path not in replaced_paths), file]
            state.files.sort(key=lambda file: file.month)
            state.changed_at[file.month] = manifest.commit


def _reindex_files(home: Home, manifest: Manifest, notes: list[str]) -> list[str]:
    """Update `manifest` for corrupt, missing and restored files, and return the paths to quarantine."""
    for file in [file for file in manifest.lost_files if is_intact(home.lake, file)]:
        manifest.lost_files.remove(file)
        state = manifest.tables[get_table_name(file.path)]
        state.files = sorted([*state.files, file], key=lambda file: file.month)
        state.changed_at[file.month] = manifest.commit
        notes.append(f"Restored {file.path}.")
    for file in find_corrupt_files(home.lake, list(manifest.iterate_files())):
        table_name = get_table_name(file.path)
        state = manifest.tables[table_name]
        state.files.remove(file)
        state.changed_at[file.month] = manifest.commit
        if table_name in get_tables() and get_tables()[table_name].kind == "derived":
            state.build = None
            manifest.replaced_paths.append(file.path)
            notes.append(f"{home.lake / file.path} is corrupt or missing. It is derived, so it is rebuilt.")
        else:
            manifest.lost_files.append(file)
            notes.append(_describe_lost_file(home, file))
    return list_unlisted_paths(home, manifest)


def _describe_lost_file(home: Home, file: DataFile) -> str:
    message = f"{home.lake / file.path} was corrupt or missing, so its rows are in no table."
    hint = f"Copy it back from a backup and run {REPAIR_HINT}"
    if file.batch_range and file.batch_range[0] == file.batch_range[1]:
        hint += f", or run `groundswell undo {file.batch_range[0]}` and import that batch again"
    return f"{message} {hint}."


def _clear_fingerprints(transaction: Transaction) -> None:
    """A batch that lost rows must not make the same file count as already imported."""
    ranges = [file.batch_range for file in transaction.manifest.lost_files if file.batch_range]
    if ranges and (files := transaction.list_files(raw.IMPORTS)):
        is_incomplete = " OR ".join(f"batch BETWEEN {low} AND {high}" for low, high in ranges)
        rows = transaction.read(raw.IMPORTS).select(
            f"* REPLACE (if({is_incomplete}, NULL, fingerprint) AS fingerprint)"
        )
        transaction.rewrite_files(raw.IMPORTS, files, rows)


def _name_lost_ids(transaction: Transaction) -> None:
    """Give a placeholder to each id whose name was lost, so that its rows stay usable and the id stays taken."""
    for dictionary, reference_columns in _ID_REFERENCES.items():
        id_column, *name_columns = dictionary.column_names
        is_placeholder = f"{name_columns[0]} = '{_LOST_NAME}' || {id_column}"
        stored_rows = transaction.read(dictionary)
        used_ids = " UNION ".join(_build_reference_queries(transaction, reference_columns))
        names = ", ".join(f"'{_LOST_NAME}' || id AS {column}" for column in name_columns)
        placeholders = transaction.db.sql(f"""
            SELECT id AS {id_column}, {names} FROM ({used_ids})
            WHERE id NOT IN (SELECT {id_column} FROM {dictionary.name} WHERE NOT ({is_placeholder}))""")
        if len(placeholders) != len(stored_rows.filter(is_placeholder)):
            rows = stored_rows.filter(f"NOT ({is_placeholder})").union(placeholders).order(id_column)
            transaction.rewrite_files(dictionary, transaction.list_files(dictionary), rows)


def _build_reference_queries(transaction: Transaction, columns: tuple[str, ...]) -> Iterator[str]:
    for table in get_tables().values():
        for column in columns:
            if table.kind == "raw" and table not in _ID_REFERENCES and column in table.column_names:
                transaction.read(table)
                yield f"SELECT DISTINCT {column} AS id FROM {table.name}"
