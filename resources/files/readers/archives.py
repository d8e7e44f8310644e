"""Expands globs, directories and archives into individual files."""

import glob
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from compression import gzip, zstd
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import IO
from uuid import uuid4

from groundswell.errors import UserError

IMPORTABLE_SUFFIXES = {
    *(".csv", ".tsv", ".txt", ".log", ".json", ".jsonl", ".ndjson", ".listens", ".parquet", ".xlsx", ".xls", ".ods"),
    *(".db", ".sqlite", ".sqlite3", ".zip", ".gz", ".zst", ".tar", ".tgz"),
}
MAX_EXPANSION_RATIO = 200  # Real exports unpack to 5 to 30 times their size.
MIN_EXTRACTION_LIMIT_BYTES = 256 << 20
MAX_MEMBERS = 100_000
MAX_NESTING = 3
GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
ZIP_MAGIC = b"PK\x03\x04"


@dataclass(frozen=True)
class InputFile:
    path: Path
    label: str  # The name in messages, such as `export.zip/listens/3.jsonl`.
    is_explicit: bool  # The user passed this file directly, so it must not be skipped.


def expand_globs(paths: Sequence[Path]) -> list[Path]:
    """Return the distinct existing paths that match `paths`. Globs are expanded here, as not every shell does so."""
    expanded: list[Path] = []
    for path in paths:
        pattern = str(path.expanduser())
        matches = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
        if not matches:
            raise UserError(f"There is no file or folder {path}. Check the path.")
        expanded += map(Path, matches)
    return list(dict.fromkeys(expanded))


def list_input_files(paths: Sequence[Path]) -> Iterator[InputFile]:
    for path in paths:
        if not path.is_dir():
            yield InputFile(path, _replace_surrogates(str(path)), is_explicit=True)
            continue
        for child in sorted(path.rglob("*")):
            if child.is_file() and _is_importable(child.relative_to(path).as_posix()):
                yield InputFile(child, _replace_surrogates(str(child)), is_explicit=False)


def list_unsupported_files(paths: Sequence[Path]) -> Iterator[str]:
    """Yield the label of each visible file under `paths` that `list_input_files` omits for its suffix."""
    for path in filter(Path.is_dir, paths):
        for child in sorted(path.rglob("*")):
            name = child.relative_to(path).as_posix()
            if not _is_importable(name) and not _is_hidden(name) and child.is_file():
                yield _replace_surrogates(str(child))


def extract_files(file: InputFile, scratch_directory: Path) -> Iterator[InputFile]:
    """Yield `file` or, if it is an archive, its importable members, recursively.

    Members get random file names, which prevents path traversal out of `scratch_directory`.
    """
    try:
        max_bytes = max(MIN_EXTRACTION_LIMIT_BYTES, MAX_EXPANSION_RATIO * file.path.stat().st_size)
        yield from _Extractor(scratch_directory, max_bytes).extract_file(file, 0)
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        zstd.ZstdError,
        EOFError,
        RuntimeError,
        ValueError,
        OSError,
    ) as error:
        raise UserError(f"{file.label} cannot be read: {error}. Check the file, or download it again.") from error


@dataclass
class _Extractor:
    """Extracts nested archives within a byte and member budget, which guards against decompression bombs."""

    scratch_directory: Path
    remaining_bytes: int
    remaining_members: int = MAX_MEMBERS

    def extract_file(self, file: InputFile, depth: int) -> Iterator[InputFile]:
        with file.path.open("rb") as stream:
            header = stream.read(262)
        if depth > MAX_NESTING:
            raise UserError(f"{file.label} is nested in more than {MAX_NESTING} archives. Unpack it first.")
        if header.startswith((GZIP_MAGIC, ZSTD_MAGIC)):
            with gzip.open(file.path) if header.startswith(GZIP_MAGIC) else zstd.open(file.path) as stream:
                inner = InputFile(self._copy_to_scratch(stream, file), file.label, file.is_explicit)
            yield from self.extract_file(inner, depth + 1)
        elif header.startswith(ZIP_MAGIC):
            yield from self._extract_zip(file, depth)
        elif header[257:] == b"ustar":
            with tarfile.open(file.path) as tar:
                for member in tar:
                    self._consume_budget(file, members=1)
                    if member.isfile() and _is_importable(member.name):
                        yield from self._extract_member(file, member.name, tar.extractfile(member), depth)
        else:
            yield file

    def _extract_zip(self, file: InputFile, depth: int) -> Iterator[InputFile]:
        with zipfile.ZipFile(file.path) as archive:
            names = archive.namelist()
            self._consume_budget(file, members=len(names))
            is_workbook = "[Content_Types].xml" in names or "mimetype" in names
            members = [member for member in archive.infolist() if is_workbook or _is_importable(member.filename)]
            if sum(member.file_size for member in members) > self.remaining_bytes:
                self._consume_budget(file, size=self.remaining_bytes + 1)
            if is_workbook:
                yield file
                return
            # user.json names the listener of the other members, so it is extracted first.
            for member in sorted(members, key=lambda m: (not m.filename.endswith("user.json"), m.filename)):
                with archive.open(member) as stream:
                    yield from self._extract_member(file, member.filename, stream, depth)

    def _extract_member(
        self, archive: InputFile, name: str, stream: IO[bytes] | None, depth: int
    ) -> Iterator[InputFile]:
        assert stream is not None
        member = InputFile(
            self._copy_to_scratch(stream, archive), f"{archive.label}/{_replace_surrogates(name)}", is_explicit=False
        )
        yield from self.extract_file(member, depth + 1)

    def _copy_to_scratch(self, stream: IO[bytes] | BufferedIOBase, file: InputFile) -> Path:
        target = self.scratch_directory / uuid4().hex
        with target.open("wb") as output:
            while block := stream.read(1 << 22):
                self._consume_budget(file, size=len(block))
                output.write(block)
        return target

    def _consume_budget(self, file: InputFile, size: int = 0, members: int = 0) -> None:
        self.remaining_bytes -= size
        self.remaining_members -= members
        if self.remaining_bytes < 0 or self.remaining_members < 0:
            raise UserError(
                f"{file.label} is past the limit of {MAX_EXPANSION_RATIO} times its own size "
                f"or {MAX_MEMBERS:,} members. "
                "If you trust it, unpack it and import the files."
            )


def _is_importable(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in IMPORTABLE_SUFFIXES and not _is_hidden(name)


def _is_hidden(name: str) -> bool:
    parts = PurePosixPath(name).parts
    return any(part.startswith((".", "__MACOSX", "~$")) and part != ".scrobbler.log" for part in parts)


def _replace_surrogates(name: str) -> str:
    return name.encode(errors="replace").decode()
