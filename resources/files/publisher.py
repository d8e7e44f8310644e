"""Publishes the views' current rows as Parquet datasets that a plain glob reads correctly.

Each month of a view is one file of a fixed name, replaced atomically, so a reader never meets a partial or duplicate
file. An index in the destination lists the files that were written, and only those are ever replaced or deleted.
"""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import xxhash
from pyarrow import fs
from pydantic import BaseModel

from groundswell.errors import UserError
from groundswell.storage.home import require_local_path
from resources.files.published_views import PublishedPart, list_published_parts
from resources.lake.transactions import Lake, Transaction

INDEX_NAME, TEMPORARY_NAME = "_groundswell.json", "_groundswell.tmp"  # Readers skip names that start with `_`.


class PublishedFile(BaseModel):
    source_digest: str = ""  # Of the lake's files that it was computed from. Empty while it is being written.
    content_digest: str = ""


class PublishIndex(BaseModel):
    home_id: str
    files: dict[str, PublishedFile] = {}


@dataclass(frozen=True)
class PublishResult:
    view_count: int
    written_count: int
    deleted_count: int


@dataclass(frozen=True)
class Destination:
    filesystem: fs.FileSystem
    root: str

    def resolve_path(self, path: str | PurePosixPath) -> str:
        return str(PurePosixPath(self.root, path))

    def list_files(self) -> set[str]:
        entries = self.filesystem.get_file_info(fs.FileSelector(self.root, allow_not_found=True, recursive=True))
        return {str(PurePosixPath(entry.path).relative_to(self.root)) for entry in entries if entry.is_file}

    def upload_file(self, source: Path, path: str) -> None:
        """An object store shows an object only when it is complete. A directory needs a rename for that."""
        is_local = isinstance(self.filesystem, fs.LocalFileSystem)
        target = self.resolve_path(path)
        upload_path = self.resolve_path(TEMPORARY_NAME) if is_local else target
        if is_local:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
        fs.copy_files(
            str(source), upload_path, source_filesystem=fs.LocalFileSystem(), destination_filesystem=self.filesystem
        )
        if is_local:
            Path(upload_path).replace(target)

    def delete_file(self, path: str) -> None:
        self.filesystem.delete_file(self.resolve_path(path))
        for directory in map(self.resolve_path, PurePosixPath(path).parents[:-1]):
            if not self.filesystem.get_file_info(fs.FileSelector(directory, allow_not_found=True)):
                self.filesystem.delete_dir(directory)


def open_destination(url: str) -> Destination:
    """A directory, or `s3://BUCKET/PREFIX` with the usual `AWS_*` variables and profiles."""
    if not url.startswith("s3://"):
        return Destination(fs.LocalFileSystem(), str(require_local_path(url).resolve()))
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return Destination(fs.S3FileSystem(endpoint_override=endpoint, region=region), url.removeprefix("s3://").strip("/"))


def publish_views(lake: Lake, url: str, personal_view_names: Collection[str] = ()) -> PublishResult:
    """Bring `url` up to date. Views that name people are published only if they are in `personal_view_names`."""
    destination = open_destination(url)
    if isinstance(destination.filesystem, fs.LocalFileSystem) and Path(destination.root).is_relative_to(lake.home.path):
        raise UserError(f"{url} is inside the home, where `forget` could not reach it. Give another directory.")
    with lake.get_lock("publish"), lake.begin_transaction() as transaction:
        existing_paths = destination.list_files()
        index = _read_index(destination, existing_paths, transaction.manifest.home_id, url)
        known_digests = {path: file.source_digest for path, file in index.files.items() if path in existing_paths}
        parts = {part.path: part for part in list_published_parts(transaction, personal_view_names, known_digests)}
        if foreign_paths := sorted((parts.keys() & existing_paths) - index.files.keys()):
            raise UserError(
                f"{url} holds {foreign_paths[0]}, which `publish` did not write. Move it, or give another DEST."
            )
        stale_parts = [part for path, part in parts.items() if known_digests.get(path) != part.source_digest]
        outdated_paths = sorted(index.files.keys() - parts.keys())
        if not stale_parts and not outdated_paths:
            return PublishResult(len({part.view_name for part in parts.values()}), 0, 0)
        previous_files = {path: file for path, file in index.files.items() if path in existing_paths}
        # Claim the paths first, so that after a kill the next publish knows them as its own, and writes them again.
        index.files |= {part.path: PublishedFile() for part in stale_parts}
        _write_index(transaction, destination, index)
        written_count = sum(_write_parts(transaction, destination, stale_parts, previous_files, index))
        for path in outdated_paths:
            if path in existing_paths:
                destination.delete_file(path)
            del index.files[path]
        _write_index(transaction, destination, index)
    return PublishResult(len({part.view_name for part in parts.values()}), written_count, len(outdated_paths))


def _write_parts(
    transaction: Transaction,
    destination: Destination,
    parts: list[PublishedPart],
    previous_files: dict[str, PublishedFile],
    index: PublishIndex,
) -> Iterator[bool]:
    """Yield for each part whether it was written. One whose rows are as before is not."""
    staged_path = transaction.directory / "part.parquet"
    for part in parts:
        rows = part.read_rows()
        checksum = rows.aggregate("count(*), sum(hash(*COLUMNS(*)))").fetchall()
        content_digest = xxhash.xxh3_64_hexdigest(repr((rows.columns, rows.types, checksum)).encode())
        if is_changed := content_digest != previous_files.get(part.path, PublishedFile()).content_digest:
            rows.to_parquet(str(staged_path))
            destination.upload_file(staged_path, part.path)
        index.files[part.path] = PublishedFile(source_digest=part.source_digest, content_digest=content_digest)
        yield is_changed


def _read_index(destination: Destination, existing_paths: set[str], home_id: str, url: str) -> PublishIndex:
    if INDEX_NAME not in existing_paths:
        return PublishIndex(home_id=home_id)
    with destination.filesystem.open_input_stream(destination.resolve_path(INDEX_NAME)) as stream:
        index = PublishIndex.model_validate_json(stream.read())
    if index.home_id != home_id:
        raise UserError(f"{url} holds the views of another home. Give another DEST.")
    return index


def _write_index(transaction: Transaction, destination: Destination, index: PublishIndex) -> None:
    staged_path = transaction.directory / INDEX_NAME
    staged_path.write_text(index.model_dump_json(), encoding="utf-8")
    destination.upload_file(staged_path, INDEX_NAME)
