"""Writes or updates a backup: a complete home in another directory, as of one commit."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from groundswell.errors import CorruptLakeError, UserError
from groundswell.storage.home import Home
from groundswell.storage.manifest import DataFile, Manifest
from groundswell.subjects import get_tables
from resources.lake.commits import commit_manifest, list_manifest_copies, recover_manifest, replace_manifest_file
from resources.lake.duckdb_catalog import refresh_catalog
from resources.lake.files import flush_to_disk, list_stored_paths
from resources.lake.locks import get_file_lock, hold_writers_lock
from resources.lake.parquet import compute_digest, find_corrupt_files
from resources.lake.transactions import Lake, create_directories

_MARKER_NAME = "backup_of"  # Holds the id of the home that a backup belongs to.


@dataclass(frozen=True)
class BackupResult:
    file_count: int
    copied_count: int
    copied_bytes: int


def back_up_home(lake: Lake, destination: Path) -> BackupResult:
    """Copy the files that `destination` lacks or has corrupt, verify them, then commit and delete the outdated ones.

    Imports and runs continue meanwhile. A kill during the copy leaves the previous backup as it was.
    """
    source, backup = lake.home, Home(destination.resolve())
    if backup.path.is_relative_to(source.path) or source.path.is_relative_to(backup.path):
        raise UserError(f"The backup {backup.path} and the home {source.path} must not contain each other.")
    with hold_writers_lock(source):  # Only `forget` deletes a file before its retention ends.
        with get_file_lock(source, "commit"):
            manifest = recover_manifest(source)
        _claim_destination(backup, manifest)
        with hold_writers_lock(backup, is_exclusive=True), get_file_lock(backup, "commit"):
            _require_unchanged(backup, manifest)
            files = list(manifest.iterate_files())
            missing_files = find_corrupt_files(backup.lake, files)
            staged_paths = {file.path: _stage_copy(source, backup, file) for file in missing_files}
            copied_bytes = sum(path.stat().st_size for path in staged_paths.values())
            _commit_backup(backup, manifest, staged_paths)
            _copy_configuration(source, backup)
    return BackupResult(len(files), len(missing_files), copied_bytes)


def _claim_destination(backup: Home, manifest: Manifest) -> None:
    marker = backup.path / _MARKER_NAME
    if marker.exists() and marker.read_text() in (manifest.home_id, ""):
        is_available = True
    else:
        is_available = not backup.path.exists() or {path.name for path in backup.path.iterdir()} <= {"lost+found"}
    if not is_available:
        raise UserError(f"{backup.path} is not empty, and is not a backup of this home. Give a new directory.")
    backup.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    marker.write_text(manifest.home_id)
    create_directories(backup)


def _require_unchanged(backup: Home, manifest: Manifest) -> None:
    """Refuse to overwrite data that only the backup has: it was used as a home, or the home was rolled back."""
    try:
        previous = backup.read_manifest()
    except CorruptLakeError:  # It is replaced, unless its copy shows later data.
        copies = (copy.read_manifest() for copy in reversed(list_manifest_copies(backup)) if not copy.is_pending)
        previous = next(filter(None, copies), Manifest())
    backup_commit = previous.backup_commit or 0
    stored_names = [table.name for table in get_tables().values() if table.kind == "raw"]
    if backup_commit > manifest.commit or max(map(previous.get_version, stored_names)) > backup_commit:
        raise UserError(
            f"{backup.path} has imports or crawls that this home lacks, so it was left as it is. Give a new directory."
        )


def _stage_copy(source: Home, backup: Home, file: DataFile) -> Path:
    staged_path = backup.lake / ".staging" / "backup" / file.path
    staged_path.parent.mkdir(parents=True, exist_ok=True)
    if (source.lake / file.path).exists():
        shutil.copyfile(source.lake / file.path, staged_path)
        flush_to_disk(staged_path)
    if not staged_path.exists() or compute_digest(staged_path) != file.digest:
        raise CorruptLakeError(f"{source.lake / file.path} is corrupt or missing, so the backup was not updated.")
    return staged_path


def _commit_backup(backup: Home, manifest: Manifest, staged_paths: dict[str, Path]) -> None:
    """A file that the home has lost stays, as this may be its only intact copy."""
    kept_paths = {file.path for file in (*manifest.iterate_files(), *manifest.lost_files)}
    outdated_paths = [path for path in list_stored_paths(backup) if path not in kept_paths]
    manifest = manifest.model_copy(update={"backup_commit": manifest.commit, "replaced_paths": outdated_paths})
    if not backup.manifest_file.exists():
        replace_manifest_file(backup, Manifest(home_id=manifest.home_id).model_dump_json())
    commit_manifest(backup, manifest, staged_paths)
    for path in outdated_paths:
        (backup.lake / path).unlink()
    shutil.rmtree(backup.lake / ".staging" / "backup", ignore_errors=True)
    refresh_catalog(backup, manifest)


def _copy_configuration(source: Home, backup: Home) -> None:
    """Copy the settings, and drop what was made from an earlier state of the backup, which `forget` cannot reach."""
    (backup.path / "report.html").unlink(missing_ok=True)
    for path in (source.settings_file, source.dagster / "dagster.yaml"):
        if path.exists():
            target = backup.path / path.relative_to(source.path)
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, target)
