"""The commit protocol. Every caller holds the lake's commit lock.

1. Write a pending copy of the new manifest, as Parquet. It marks the files of this commit as not yet committed.
2. Move the staged files into their tables' directories.
3. Replace `manifest.json`. This is the commit point.
4. Rename the copy as final.

The final copy shows when `manifest.json` is corrupt or was rolled back, and is where a repair starts.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from groundswell.errors import CorruptLakeError
from groundswell.storage.home import Home
from groundswell.storage.manifest import Manifest
from resources.lake.files import MANIFEST_COPIES, FileName, flush_to_disk, list_stored_paths, list_unlisted_paths


@dataclass(frozen=True, order=True)
class ManifestCopy:
    commit: int
    digest: str  # Of the manifest's JSON.
    is_pending: bool
    path: Path

    def read_manifest(self) -> Manifest | None:
        """None if the copy is corrupt."""
        try:
            content = pq.ParquetFile(self.path).read()["manifest"][0].as_py().encode()
        except pa.ArrowException, OSError, LookupError, ValueError:
            return None
        return Manifest.model_validate_json(content) if _hash_content(content) == self.digest else None


def list_manifest_copies(home: Home) -> list[ManifestCopy]:
    """In order of commit."""
    matches = (
        (re.fullmatch(r"(\d+)-(\w+)(\.pending)?", path.stem), path)
        for path in (home.lake / MANIFEST_COPIES).glob("*.parquet")
    )
    return sorted(ManifestCopy(int(match[1]), match[2], bool(match[3]), path) for match, path in matches if match)


def commit_manifest(home: Home, manifest: Manifest, staged_paths: Mapping[str, Path] | None = None) -> None:
    """Make `manifest` current. `staged_paths` maps each new file's path in the lake to its flushed staging file."""
    content = manifest.model_dump_json()
    directory = home.lake / MANIFEST_COPIES
    directory.mkdir(exist_ok=True)
    pending_path = directory / f"{manifest.commit:08}-{_hash_content(content.encode())}.pending.parquet"
    pq.write_table(pa.table({"manifest": [content]}), pending_path, write_statistics=False, use_dictionary=False)
    flush_to_disk(pending_path)
    flush_to_disk(directory)
    moves = {home.lake / path: staged_path for path, staged_path in (staged_paths or {}).items()}
    for target, staged_path in moves.items():
        target.parent.mkdir(exist_ok=True)
        staged_path.rename(target)
    for table_directory in {target.parent for target in moves}:
        flush_to_disk(table_directory)
    replace_manifest_file(home, content)
    _finalize_copy(pending_path)


def replace_manifest_file(home: Home, content: str) -> None:
    temporary_path = home.manifest_file.with_suffix(".next")
    temporary_path.write_text(content, encoding="utf-8")
    flush_to_disk(temporary_path)
    temporary_path.replace(home.manifest_file)
    flush_to_disk(home.lake)


def verify_manifest(home: Home, *, checks_files: bool = False) -> Manifest:
    """Read the manifest, and raise `CorruptLakeError` if it is not the latest commit's. Nothing is written.

    With `checks_files`, the data files' names are compared too, for the case that the copies were rolled back with it.
    """
    manifest = home.read_manifest()
    copies = list_manifest_copies(home)
    interrupted_commits = {copy.commit for copy in copies if copy.is_pending} & {manifest.commit + 1}
    commits = {copy.commit for copy in copies}
    if checks_files:
        commits |= {name.commit for name in map(FileName.parse_path, list_unlisted_paths(home, manifest)) if name}
    if (latest_commit := max(commits - interrupted_commits, default=0)) > manifest.commit:
        raise CorruptLakeError(
            f"{home.manifest_file} is older than the lake's files: it has commit {manifest.commit}, "
            f"and they have commit {latest_commit}."
        )
    digests = {copy.digest for copy in copies if copy.commit == manifest.commit}
    if digests and _hash_content(home.manifest_file.read_bytes()) not in digests:
        raise CorruptLakeError(f"{home.manifest_file} is corrupt: it differs from its checksum.")
    return manifest


def recover_manifest(home: Home, *, checks_files: bool = False) -> Manifest:
    """`verify_manifest`, after which a dead writer's commit is completed or rolled back."""
    manifest = verify_manifest(home, checks_files=checks_files)
    for copy in list_manifest_copies(home):
        if copy.is_pending and copy.commit > manifest.commit:
            roll_back_commit(home, copy)
        elif copy.is_pending and copy.commit == manifest.commit:
            _finalize_copy(copy.path)
    return manifest


def roll_back_commit(home: Home, pending_copy: ManifestCopy) -> None:
    """Delete the files that a writer moved into the lake before it died."""
    for path in list_stored_paths(home):
        if (name := FileName.parse_path(path)) and name.commit == pending_copy.commit:
            (home.lake / path).unlink()
            flush_to_disk((home.lake / path).parent)
    pending_copy.path.unlink()


def _finalize_copy(pending_path: Path) -> None:
    final_path = pending_path.rename(pending_path.with_name(pending_path.name.replace(".pending", "")))
    for path in final_path.parent.glob("*.parquet"):
        if path != final_path:
            path.unlink()


def _hash_content(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)
