"""Imports files: parses them all, stores the rows as raw batches, and updates the normalized input tables."""

import codecs
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from zoneinfo import available_timezones

import pyarrow as pa

from groundswell import progress
from groundswell.errors import UserError
from groundswell.inputs import raw
from groundswell.storage.home import require_local_path
from resources.files.fingerprints import ImportPlan, compute_options_digest, plan_import
from resources.files.kinds import KINDS
from resources.files.kinds.declaration import ImportKind
from resources.files.readers.archives import expand_globs, list_input_files, list_unsupported_files
from resources.files.readers.dates import parse_date, parse_month
from resources.files.readers.parsed import ParsedImport
from resources.files.readers.reader import Reader
from resources.files.readers.sheets import ReadOptions
from resources.files.summary import ImportedBatch, ImportReport, count_changes
from resources.lake.batches import Batch, read_forget_list, stage_batch
from resources.lake.parquet import compute_digest
from resources.lake.transactions import Lake, Transaction
from resources.lake.undo import remove_batches
from resources.normalization import normalize_inputs

MAX_LISTED_FILES = 10


def import_files(
    lake: Lake, kind: str, paths: Sequence[Path], options: ReadOptions | None = None, *, is_simulated: bool = False
) -> ImportReport:
    """Import `paths` (files, directories, archives or globs) as `kind`. If any file fails to parse, store nothing."""
    options = options or ReadOptions()
    if kind not in KINDS:
        raise UserError(f"There is no kind {kind!r}. Choose from {', '.join(KINDS)}.")
    _validate_options(KINDS[kind], options)
    if lake.home.read_manifest().is_simulated != is_simulated:
        raise UserError(f"{lake.home.path} holds the demo's simulated world. Import into another --home.")
    paths = expand_globs([require_local_path(path) for path in paths])
    origin = ", ".join(str(path.resolve()).encode(errors="replace").decode() for path in paths[:3])
    if len(paths) > 3:
        origin += f" and {len(paths) - 3} more"
    with lake.defer_catalog_refresh(), lake.begin_transaction() as transaction:
        reader = Reader(transaction.db, transaction.directory, options, read_forget_list(transaction), transaction.read)
        with progress.show_activity(f"Reading {kind}"):
            if read_paths := KINDS[kind].read_paths:
                read_paths(reader, paths)
            else:
                _read_tables(reader, kind, paths)
        report = ImportReport(notes=[*reader.notes, *_describe_unused_options(KINDS[kind], options)])
        with lake.get_lock("batches"), progress.show_activity(f"Storing {kind}"):
            transaction.manifest = lake.home.read_manifest()
            plans = [(parsed, plan_import(transaction, parsed, options)) for parsed in reader.parsed_imports.values()]
            for parsed_import, plan in plans:
                _store_batch(transaction, parsed_import, plan, origin, options, report)
        if any(imported_batch.rejection_counts for imported_batch in report.imported):
            report.notes.append("`rejected_rows` has the file, line and reason of each rejected row.")
    return report


def _validate_options(kind: ImportKind, options: ReadOptions) -> None:
    kinds = [kind, *(KINDS[name] for name in kind.convertible_to)]
    names = list(dict.fromkeys(field.name for candidate in kinds for field in candidate.fields))
    for name in options.columns:
        if name not in names:
            raise UserError(
                f"--column takes OURS=THEIRS, and {kind.name} have no column {name!r}. Choose from {', '.join(names)}."
            )
    for name, text in (("date", options.date), ("week", options.week)):
        if text and not parse_date(text, True) and not parse_date(text, False) and not parse_month(text):
            raise UserError(f"--{name} {text} is not a date. Give one like 2024-03-01.")
    if options.timezone and options.timezone not in available_timezones():
        raise UserError(f"There is no time zone {options.timezone!r}. Give a name like Europe/Stockholm.")
    try:
        codecs.lookup(options.encoding or "utf-8")
    except LookupError:
        raise UserError(f"There is no encoding {options.encoding!r}. Give a name like cp1251.") from None


def _describe_unused_options(kind: ImportKind, options: ReadOptions) -> list[str]:
    value_options = {name for other in KINDS.values() for field in other.fields for name in field.options}
    unused_options = value_options - {name for field in kind.fields for name in field.options}
    names = [field.name for field in fields(options) if field.name in unused_options and getattr(options, field.name)]
    return [f"--{name} does not apply to {kind.name}, and was ignored." for name in names]


def _read_tables(reader: Reader, kind: str, paths: list[Path]) -> None:
    files = list(list_input_files(paths))
    reader.read_files(kind, files)
    for parsed_import in reader.parsed_imports.values():
        parsed_import.format_1_keys = [(compute_digest(file.path), file.path.name) for file in files]
    if labels := list(list_unsupported_files(paths)):
        others = f" and {len(labels) - MAX_LISTED_FILES:,} more" if len(labels) > MAX_LISTED_FILES else ""
        reader.notes.append(f"Skipped, as not tables by their suffix: {', '.join(labels[:MAX_LISTED_FILES])}{others}.")


def _store_batch(
    transaction: Transaction,
    parsed_import: ParsedImport,
    plan: ImportPlan,
    origin: str,
    options: ReadOptions,
    report: ImportReport,
) -> None:
    """Commit and normalize the new sheets of `parsed_import` as one batch, and add the outcome to `report`."""
    lake, kind = transaction.lake, KINDS[parsed_import.kind]
    # Completes any interrupted import first, so that its rows do not count as this one's.
    normalize_inputs(lake, verifies_outputs=False)
    before = lake.home.read_manifest()
    ignored_columns = list(dict.fromkeys(name for sheet in parsed_import.sheets for name in sheet.ignored_columns))
    latest_known_batch = max(plan.known_batches, default=None)
    result = ImportedBatch(kind.name, latest_known_batch, parsed_import.count_rejection_reasons(), ignored_columns)
    result.unchanged_count = parsed_import.row_count
    report.imported.append(result)
    if not plan.new_sheets:
        return
    new_import = replace(parsed_import, sheets=plan.new_sheets)
    result.batch = _commit_batch(transaction, new_import, plan.replaced_batches, origin, options)
    for table in filter(None, (sheet.temporary_table for sheet in parsed_import.sheets)):
        transaction.db.execute(f"DROP TABLE {table}")  # Frees memory for normalization.
    normalize_inputs(lake, verifies_outputs=False)
    transaction.manifest = lake.home.read_manifest()

    entry_count = kind.count_entries(transaction, result.batch) if kind.count_entries else new_import.row_count
    added_count, replaced_count, result.removed_count = count_changes(transaction, kind, before)
    # An import can also rename other imports' rows, which are not its own changes.
    result.added_count = min(added_count, entry_count)
    result.replaced_count = min(replaced_count, entry_count - result.added_count)
    result.summed_count = new_import.row_count - entry_count
    result.unchanged_count -= result.added_count + result.replaced_count + result.summed_count
    if plan.known_batches:
        report.notes.append(f"Skipped {len(plan.known_batches):,} files that were already imported.")
    report.notes += [
        f"This replaces import {batch}: the same files, with other options." for batch in plan.replaced_batches
    ]
    report.notes += kind.describe_batch(transaction, result.batch)
    if (result.replaced_count or result.removed_count) and not plan.replaced_batches:
        report.notes.append(kind.conflict_rule)


def _commit_batch(
    transaction: Transaction,
    parsed_import: ParsedImport,
    replaced_batches: list[int],
    origin: str,
    options: ReadOptions,
) -> int:
    """Add the batch and remove `replaced_batches` in one commit, and return the batch's number."""
    rejected = pa.concat_tables(parsed_import.rejected) if parsed_import.rejected else None
    rows = dict(parsed_import.combine_parts(transaction.db))
    batch = stage_batch(transaction, Batch(parsed_import.kind, origin, rows, rejected))
    KINDS[parsed_import.kind].check_conflicts(transaction, batch, replaced_batches)
    sheet_rows = [
        {"batch": batch, "content_digest": sheet.content_digest, "options_digest": compute_options_digest(options)}
        for sheet in parsed_import.sheets
    ]
    transaction.append_rows(raw.IMPORTED_FILES, pa.Table.from_pylist(sheet_rows), batch)
    if replaced_batches:
        remove_batches(transaction, replaced_batches)
        transaction.append_rows(raw.UNDONE_BATCHES, pa.table({"undone_batch": replaced_batches}))
    transaction.commit()
    return batch
