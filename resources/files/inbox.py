"""Imports the files in a home's `inbox/`, then moves each to `inbox/done/` or `inbox/failed/`.

The options of the file `NAME` are in `NAME.toml` beside it, under the names that `groundswell import` takes.
"""

import re
import time
import tomllib
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from groundswell.errors import CorruptLakeError, UserError
from groundswell.storage.home import Home
from resources.files.importer import import_files
from resources.files.kinds import KINDS
from resources.files.readers.reader import FORGOTTEN_REASON
from resources.files.readers.sheets import ReadOptions
from resources.lake.batches import read_forget_list
from resources.lake.transactions import Lake

MIN_FILE_AGE_S = 10  # A file that changed more recently may still be being written.
PARTIAL_DOWNLOAD_SUFFIXES = (".part", ".crdownload", ".download", ".tmp", ".filepart")
OPTIONS_SUFFIX, NOTE_SUFFIX = ".toml", ".txt"
# Audio files are read in place later, so they must not be moved.
INBOX_KINDS = [kind for kind in KINDS if kind != "audio"]


@dataclass(frozen=True)
class Refusal:
    message: str
    refused_at: datetime


def list_pending_files(home: Home) -> list[Path]:
    """Return the inbox files that are ready to import, excluding hidden, partial and recently changed ones."""

    def is_pending(path: Path) -> bool:
        parts = path.relative_to(home.inbox).parts
        if parts[0] in ("done", "failed") or any(part.startswith((".", "~$")) for part in parts):
            return False
        changed_at = max(file.stat().st_ctime for file in (path, _add_suffix(path, OPTIONS_SUFFIX)) if file.exists())
        is_data = path.suffix not in (*PARTIAL_DOWNLOAD_SUFFIXES, OPTIONS_SUFFIX)
        return is_data and changed_at <= time.time() - MIN_FILE_AGE_S

    return sorted(path for path in home.inbox.rglob("*") if path.is_file() and is_pending(path))


def import_inbox(lake: Lake) -> tuple[int, int]:
    """Import each pending file, write its outcome to a `.txt` file beside it, and return (imported, refused) counts."""
    imported_count = refused_count = 0
    with lake.get_lock("inbox"):
        with lake.begin_transaction() as transaction:
            forget_list = read_forget_list(transaction)
        for path in list_pending_files(lake.home):
            relative_path = path.relative_to(lake.home.inbox)
            try:
                kind, options = _read_import_options(path, relative_path)
                report = import_files(lake, kind, [path], options)
            except CorruptLakeError:  # Not the file's fault, so it stays in the inbox.
                raise
            except UserError as error:
                refused_count += 1
                _move_file(path, lake.home.inbox / "failed" / relative_path, [str(error)])
                continue
            imported_count += 1
            names_forgotten_person = forget_list.redact_path(str(relative_path)) != str(relative_path) or any(
                FORGOTTEN_REASON in batch.rejection_counts for batch in report.imported
            )
            if names_forgotten_person:  # Everyone else's rows are stored, so the home need not keep the file.
                _delete_file(path, lake.home)
            else:
                _move_file(path, lake.home.inbox / "done" / relative_path, [*report.format_summary(), *report.notes])
    return imported_count, refused_count


def list_refusals(home: Home) -> list[Refusal]:
    """For each file in `inbox/failed/`: which it is, why it was refused, and what to do."""
    refusals = []
    for path in sorted((home.inbox / "failed").rglob("*")):
        if path.is_file() and (note := _add_suffix(path, NOTE_SUFFIX)).exists():
            # The directory can be a listener's name, which stays out of Dagster's history.
            reason = (
                note.read_text(encoding="utf-8")
                .strip()
                .replace(f"{home.inbox / path.relative_to(home.inbox / 'failed').parent}/", "")
            )
            hint = (
                f"Correct it, or give the options in {path.name}{OPTIONS_SUFFIX}, and move it back from inbox/failed."
            )
            refused_at = datetime.fromtimestamp(note.stat().st_mtime, UTC)
            refusals.append(Refusal(f"{path.name} was refused. {reason} {hint}", refused_at))
    return refusals


def _read_import_options(path: Path, relative_path: Path) -> tuple[str, ReadOptions]:
    """The kind comes from the path, as does the listener of `listens/NAME/FILE`. The options file overrides both."""
    options_file = _add_suffix(path, OPTIONS_SUFFIX)
    try:
        document = tomllib.loads(options_file.read_text(encoding="utf-8-sig")) if options_file.exists() else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{options_file.name} is not valid TOML: {error}.") from None
    values: dict[str, Any] = {key.removeprefix("--").replace("-", "_"): value for key, value in document.items()}
    if "column" in values:
        values["columns"] = values.pop("column")
    kind = values.pop("kind", None) or _infer_kind(relative_path)
    if kind not in INBOX_KINDS:
        raise UserError(f"{options_file.name} has kind={kind!r}. Choose from {', '.join(INBOX_KINDS)}.")
    if kind == "listens" and len(relative_path.parts) > 2:
        values.setdefault("listener", relative_path.parts[1])
    option_names = [field.name for field in fields(ReadOptions)]
    if unknown_names := sorted(values.keys() - set(option_names)):
        raise UserError(
            f"{options_file.name} has no option {unknown_names[0]!r}. Choose from {', '.join(option_names)}."
        )
    try:
        return kind, TypeAdapter(ReadOptions).validate_python(values)
    except ValidationError as error:
        details = error.errors()[0]
        raise UserError(
            f"In {options_file.name}, {details['loc'][0]}={details['input']!r} is wrong: {details['msg']}."
        ) from None


def _infer_kind(relative_path: Path) -> str:
    kinds = set(re.findall("[a-z]+", relative_path.parts[0].lower())) & set(INBOX_KINDS)
    kinds = kinds - {"songs", "events"} or kinds  # As in `charts-top-songs.csv`.
    if len(kinds) != 1:
        raise UserError(f"Put it in an inbox directory that is named after its kind: {', '.join(INBOX_KINDS)}.")
    return kinds.pop()


def _move_file(path: Path, destination: Path, messages: list[str]) -> None:
    """Move a file and its options, under a new name if `destination` exists, and write `messages` beside them."""
    while destination.exists():
        destination = destination.with_name(f"{time.time_ns()}-{destination.name}")
    destination.parent.mkdir(parents=True, exist_ok=True)
    _add_suffix(destination, NOTE_SUFFIX).write_text("\n".join([*messages, ""]), encoding="utf-8")
    path.rename(destination)
    if (options_file := _add_suffix(path, OPTIONS_SUFFIX)).exists():
        options_file.rename(_add_suffix(destination, OPTIONS_SUFFIX))


def _delete_file(path: Path, home: Home) -> None:
    path.unlink()
    _add_suffix(path, OPTIONS_SUFFIX).unlink(missing_ok=True)
    if path.parent.parent.is_relative_to(home.inbox) and not any(path.parent.iterdir()):
        path.parent.rmdir()


def _add_suffix(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)
