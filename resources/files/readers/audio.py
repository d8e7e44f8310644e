"""Finds audio files and reads their metadata from tags or a manifest. The `audio` subject decodes them later."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import xxhash

from groundswell import progress
from groundswell.errors import UserError
from groundswell.inputs.raw import AUDIO_COLUMNS
from groundswell.inputs.tables import AUDIO_FILES
from resources.files.readers.archives import InputFile
from resources.files.readers.identifiers import select_song_identifiers
from resources.files.readers.parsed import ParsedImport, ParsedSheet
from resources.files.readers.sheets import CONTROL_CHARACTERS

if TYPE_CHECKING:
    from resources.files.readers.reader import Reader

AUDIO_SUFFIXES = frozenset({".mp3", ".flac", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".wav", ".aif", ".aiff"})
UNSUPPORTED_SUFFIXES = frozenset({".wma", ".ape", ".wv", ".mpc", ".m4p", ".dsf"})
ARCHIVE_SUFFIXES = frozenset({".zip", ".tar", ".tgz", ".7z", ".rar"})
_FORMATS = "MP3, FLAC, Ogg, Opus, M4A, AAC, WAV or AIFF"


def read_audio(reader: Reader, paths: Sequence[Path]) -> None:
    """Read audio files, directories and manifests into `reader`, with the files that left a directory."""
    files: list[Path] = []
    labels: list[dict[str, Any]] = []
    rejections: list[dict[str, Any]] = []
    paths = [_resolve_path(path) for path in paths]
    for path in paths:
        if path.is_dir():
            files += _list_audio_files(path)
        elif path.suffix.lower() in AUDIO_SUFFIXES | UNSUPPORTED_SUFFIXES:
            files.append(path)
        elif path.suffix.lower() in ARCHIVE_SUFFIXES or path.name.lower().endswith(".tar.gz"):
            raise UserError(f"{path} is an archive, and audio files are read in place. Unpack it first.")
        else:
            labels += _read_manifest(path, reader, rejections)
    recordings = []
    for file in dict.fromkeys([*files, *(Path(label["path"]) for label in labels)]):
        if reason := _get_rejection_reason(file):
            rejections.append({"line": 0, "reason": reason, "file": _replace_surrogates(file)})
        else:
            recordings.append(file)
    assert reader.read_stored is not None
    stored_rows = reader.read_stored(AUDIO_FILES).df()
    prefixes = tuple(f"{path}/" for path in paths if path.is_dir())
    is_deleted = [path.startswith(prefixes) and not Path(path).exists() for path in stored_rows.path]
    if not recordings and not any(is_deleted):
        raise UserError(f"No audio files were found there. Give {_FORMATS} files, their directory, or a manifest.")

    tagged_rows = _read_file_rows(recordings, reader.options.encoding).set_index("path")
    if labels:
        tagged_rows.update(pd.DataFrame(labels).drop_duplicates("path", keep="last").set_index("path"))
    rows = tagged_rows.drop(columns=["isrc", "mbid"])
    changes = pd.concat(
        [rows.reset_index().assign(is_deleted=False), stored_rows.loc[is_deleted].assign(is_deleted=True)]
    )
    songs = reader.db.from_df(tagged_rows.rename(columns={"title": "track"}))
    sheet = ParsedSheet(
        "audio",
        {"audio": pa.Table.from_pandas(changes, preserve_index=False), **dict(select_song_identifiers(songs))},
        len(rows),
        pa.Table.from_pylist(rejections) if rejections else None,
        content_digest=xxhash.xxh3_128_hexdigest(rows.to_csv().encode()),
        format_1_key=(rows.to_csv(), ""),
        is_always_stored=any(is_deleted) or not rows.index.isin(stored_rows.path).all(),
    )
    reader.parsed_imports = {("audio", ""): ParsedImport("audio", "table", [sheet])}


def describe_audio_files(paths: Sequence[Path]) -> pd.DataFrame:
    """Return one row per file, with the columns of `AUDIO_COLUMNS`.

    Without tags, the artist is the directory name and the title is the file stem. A corrupt file still gets a row, so
    that the analysis can report it. A missing file raises `FileNotFoundError`.
    """
    return _read_file_rows(paths, None).drop(columns=["isrc", "mbid"]).astype({"album": "str"})


def _read_file_rows(paths: Sequence[Path], encoding: str | None) -> pd.DataFrame:
    rows = [_describe_file(_resolve_path(path), encoding) for path in progress.track_items(paths, "Reading tags")]
    frame = pd.DataFrame(rows, columns=[*(column.name for column in AUDIO_COLUMNS), "isrc", "mbid"])
    dtypes = dict.fromkeys(("path", "artist", "title"), "str") | dict.fromkeys(("album", "isrc", "mbid"), "string")
    return frame.astype(dtypes | {"size_bytes": "int64", "modified_at": "datetime64[us]"})


def _resolve_path(path: Path) -> Path:
    """Make `path` absolute. A symlinked file keeps its own name, which may be its only title and suffix."""
    path = Path(os.path.abspath(path))  # noqa: PTH100
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def _list_audio_files(directory: Path) -> Iterator[Path]:
    for file in sorted(directory.rglob("*")):
        is_hidden = any(part.startswith((".", "__MACOSX")) for part in file.relative_to(directory).parts)
        if file.suffix.lower() in AUDIO_SUFFIXES | UNSUPPORTED_SUFFIXES and file.is_file() and not is_hidden:
            yield file


def _read_manifest(manifest: Path, reader: Reader, rejections: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the manifest rows whose files exist, with absolute paths, and add the others to `rejections`."""
    reader.read_files("audio", [InputFile(manifest, str(manifest), is_explicit=True)])
    parsed_import, existing_entries = reader.parsed_imports.pop(("audio", "")), []
    entries = [
        entry for rows in parsed_import.combine_parts(reader.db).values() for entry in rows.to_arrow_table().to_pylist()
    ]
    rejections += [row for rejected in parsed_import.rejected for row in rejected.to_pylist()]
    for entry in entries:
        # Unlike the `Path` methods, these `os.path` functions accept any string without raising.
        file = manifest.parent / os.path.expanduser(entry["path"].replace("\\", "/"))  # noqa: PTH111
        if os.path.isfile(file):  # noqa: PTH113
            existing_entries.append(entry | {"path": str(_resolve_path(file))})
        else:
            rejections.append({"line": entry["line"], "reason": "no such file", "file": _replace_surrogates(manifest)})
    if entries and not existing_entries:
        raise UserError(
            f"None of the files that {manifest} lists exists, such as {entries[0]['path']}. "
            "Give their paths in full, or from the manifest's directory."
        )
    return existing_entries


def _get_rejection_reason(file: Path) -> str | None:
    if file.suffix.lower() in UNSUPPORTED_SUFFIXES:
        return f"not {_FORMATS}; convert it"
    return None if _replace_surrogates(file) == str(file) else "its name is not UTF-8; rename it"


def _replace_surrogates(path: Path) -> str:
    return str(path).encode(errors="replace").decode()


def _describe_file(path: Path, encoding: str | None) -> tuple[Any, ...]:
    stat, tags = path.stat(), {name: _decode_tag(text, encoding) for name, text in _read_tags(path).items()}
    return (
        str(path),
        tags.get("artist") or tags.get("album_artist") or path.parent.name or "Unknown artist",
        tags.get("title") or path.stem,
        tags.get("album"),
        stat.st_size,
        datetime.fromtimestamp(stat.st_mtime, UTC).replace(tzinfo=None),
        tags.get("isrc") or tags.get("tsrc"),
        tags.get("musicbrainz_trackid") or tags.get("musicbrainz track id"),
    )


def _decode_tag(text: str, encoding: str | None) -> str:
    """Decode a legacy tag as `encoding`, or else as Windows-1252.

    FFmpeg returns the bytes of ID3v1 as surrogates. ID3v2 declares legacy text as Latin-1, which `encoding` overrides
    for a run of accented letters that no Latin-1 name has.
    """
    if re.search("[\udc80-\udcff]", text):
        text = text.encode(errors="surrogateescape").decode(encoding or "cp1252", errors="replace")
    elif encoding and re.search("[\xc0-\xff]{3}", text) and max(text) <= "\xff":
        text = text.encode("latin-1").decode(encoding, errors="replace")
    return re.sub(CONTROL_CHARACTERS, " ", text).strip()


def _read_tags(path: Path) -> dict[str, str]:
    from groundswell.audio.decoder import Recording, UnusableAudioError  # Slow to import.

    try:
        with Recording(path) as recording:
            return recording.tags
    except UnusableAudioError:
        return {}
