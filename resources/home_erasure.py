"""Erases a person from the home's files outside the lake's tables: the inbox, the quarantine, the report, the
settings and Dagster's history."""

import bz2
import gzip
import lzma
import re
import sqlite3
import zipfile
from collections.abc import Callable, Collection, Iterator
from compression import zstd
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import tomlkit

from groundswell.storage.home import Home
from groundswell.subjects import get_tables
from resources.dagster_history import redact_name
from resources.lake.files import get_table_name, list_unlisted_paths

_LINE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson")  # One record per line, so a line can be removed.
_SIDECAR_SUFFIXES = (".txt", ".toml")
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
_ENCODINGS = ("utf-8", "cp1252", "utf-16-le")
_BLOCK_BYTES = 1 << 24


def erase_from_home_files(home: Home, name: str, personal_tables: Collection[str]) -> list[str]:
    """Return a note for each file of the user's that was deleted or changed. The notes do not hold the name."""
    (home.path / "report.html").unlink(missing_ok=True)
    redact_name(home, name)
    return [
        *_erase_from_inbox(home, name),
        *_erase_unindexed_files(home, personal_tables),
        *_erase_from_settings(home, name),
    ]


def _erase_from_inbox(home: Home, name: str) -> Iterator[str]:
    """Delete the person's own files, and remove their lines from shared text files. Delete other shared files."""
    word_pattern = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", re.IGNORECASE)
    cell_pattern = _compile_cell_pattern(name)
    deleted_count = edited_count = 0
    for path in sorted(path for path in home.inbox.rglob("*") if path.is_file()):
        if not path.exists():  # A sidecar, deleted with its file.
            continue
        sidecars = [path.with_name(path.name + suffix) for suffix in _SIDECAR_SUFFIXES]
        options_file = path.with_name(f"{path.name}.toml")
        is_own_file = bool(word_pattern.search(str(path.relative_to(home.inbox)))) or (
            options_file.exists() and _contains_pattern(options_file, cell_pattern)
        )
        if not is_own_file and not _contains_pattern(path, cell_pattern):
            continue
        if not is_own_file and _remove_lines(path, cell_pattern):
            edited_count += 1
        else:
            deleted_count += 1
            for file in (path, *sidecars):
                file.unlink(missing_ok=True)
    for directory in sorted(home.inbox.rglob("*/"), reverse=True):
        if word_pattern.search(str(directory.relative_to(home.inbox))):
            directory.rmdir()
    if deleted_count or edited_count:
        yield f"In {home.inbox}, deleted {deleted_count:,} files and removed their lines from {edited_count:,}."


def _compile_cell_pattern(name: str) -> re.Pattern[bytes]:
    """Matches `name` as an entire CSV cell, JSON string or XML element, or anywhere in UTF-16 text."""
    escaped_json = name.encode("unicode_escape").replace(b"\\x", b"\\u00")
    spellings = {name.encode(encoding, errors="replace") for encoding in _ENCODINGS[:2]} | {escaped_json}
    in_cell = rb"""(?:^|[,;\t|"'>#]) *(?:%b) *(?:$|[,;\t|"'<\r])""" % b"|".join(map(re.escape, spellings))
    return re.compile(in_cell + b"|" + re.escape(name.encode(_ENCODINGS[2])), re.MULTILINE)


def _contains_pattern(path: Path, pattern: re.Pattern[bytes]) -> bool:
    """Search a file's decompressed content. Of a corrupt file, the readable part is searched."""
    with suppress(
        OSError,
        EOFError,
        RuntimeError,
        sqlite3.Error,
        zipfile.BadZipFile,
        lzma.LZMAError,
        zstd.ZstdError,
        pa.ArrowException,
    ):
        return any(map(pattern.search, _read_blocks(path)))
    return bool(pattern.search(path.read_bytes()))


def _read_blocks(path: Path) -> Iterator[bytes]:
    def read_stream(stream: Any) -> Iterator[bytes]:
        with stream:
            while block := stream.read(_BLOCK_BYTES):
                yield block + stream.readline(_BLOCK_BYTES)

    suffix = path.suffix.lower()
    if suffix == ".parquet":
        for batch in pq.ParquetFile(path).iter_batches():
            yield "\n".join(str(value) for column in batch.columns for value in column.unique().to_pylist()).encode()
    elif suffix in (".db", ".sqlite", ".sqlite3"):
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            yield from (statement.encode() for statement in database.iterdump())
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                yield from read_stream(archive.open(member))
    else:
        yield from read_stream(_DECOMPRESSORS.get(suffix, open)(path, "rb"))


def _remove_lines(path: Path, pattern: re.Pattern[bytes]) -> bool:
    """Return False for a file that is not line-oriented, or whose header names the person as its owner."""
    if path.suffix.lower() not in _LINE_SUFFIXES:
        return False
    temporary_path = path.with_name(f".{path.name}.tmp")
    with path.open("rb") as source:
        header = source.readline()
        is_json_lines = header.startswith(b"{")
        if b"\0" in header or (pattern.search(header) and not is_json_lines):
            return False
        source.seek(0)
        with temporary_path.open("wb") as target:
            target.writelines(line for line in source if not pattern.search(line))
    temporary_path.replace(path)
    return True


def _erase_unindexed_files(home: Home, personal_tables: Collection[str]) -> Iterator[str]:
    """Delete quarantined and unlisted files of personal tables. They can be corrupt, so they cannot be filtered."""
    quarantined = [str(path.relative_to(home.quarantine)) for path in home.quarantine.glob("*/*")]
    declared_names = set(get_tables())
    paths = [
        directory / path
        for directory, paths in (
            (home.quarantine, quarantined),
            (home.lake, list_unlisted_paths(home, home.read_manifest())),
        )
        for path in paths
        if get_table_name(path) in personal_tables or get_table_name(path) not in declared_names
    ]
    for path in paths:
        path.unlink()
    if paths:
        yield f"Deleted {len(paths):,} quarantined or unlisted files of tables that can name people."


def _erase_from_settings(home: Home, name: str) -> Iterator[str]:
    """Remove the person from the crawl's seeds, keeping the file's comments and layout."""
    document = tomlkit.parse(home.settings_file.read_text(encoding="utf-8-sig"))
    crawl_section: Any = document.get("crawl", {})
    user_name, _, service = name.lower().partition("@")
    key = f"{service}_seeds" if service else "seeds"
    if seeds := [seed for seed in crawl_section.get(key, ()) if seed.strip().lower() == user_name]:
        for seed in seeds:
            crawl_section[key].remove(seed)
        home.settings_file.write_text(tomlkit.dumps(document), encoding="utf-8")
        yield f"Removed them from crawl.{key} in {home.settings_file}."
