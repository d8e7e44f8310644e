"""Parses files into batches of raw rows. Nothing is stored here, so an invalid file leaves the lake unchanged."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import xxhash
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell import progress
from groundswell.errors import UserError
from groundswell.storage.schema import Table
from resources.files.kinds import KINDS
from resources.files.kinds.declaration import ImportKind, SheetContext, build_total_rule
from resources.files.readers.archives import InputFile, extract_files
from resources.files.readers.coercion import TypedRows, coerce_sheet
from resources.files.readers.formats import CORRUPTION_ERRORS, build_corruption_error, read_sheets
from resources.files.readers.listen_exports import NOT_A_LISTEN, iterate_records
from resources.files.readers.outliers import find_count_outliers, find_isolated_dates
from resources.files.readers.parsed import ParsedImport, ParsedSheet
from resources.files.readers.schemas import get_constant_fields, match_columns, require_columns
from resources.files.readers.sheets import MAX_COLUMNS, KindMismatchError, ReadOptions, Sheet, normalize_header
from resources.lake.forget_list import ForgetList
from resources.lake.parquet import compute_digest

SMALL_SHEET_ROWS = 500_000  # A smaller sheet is moved from its temporary table to Arrow.

FORGOTTEN_REASON = "the listener was forgotten"
# The prefixes of reasons that reject a well-formed row, and so do not suggest that the file was misread.
_BENIGN_REASONS = (NOT_A_LISTEN, "not data: ", FORGOTTEN_REASON)


@dataclass
class Reader:
    """Accumulates parsed files in `parsed_imports`, keyed by (kind, format if the kind has a batch per format)."""

    db: DuckDBPyConnection
    scratch_directory: Path
    options: ReadOptions
    forget_list: ForgetList = field(default_factory=ForgetList)
    read_stored: Callable[[Table], DuckDBPyRelation] | None = None
    parsed_imports: dict[tuple[str, str], ParsedImport] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def read_files(self, kind: str, files: Sequence[InputFile]) -> None:
        """Parse `files` as `kind`.

        A file of another kind raises if it is explicit, and is otherwise skipped with a note.
        """
        all_mismatches: list[KindMismatchError] = []
        has_empty_export = False
        for input_file in progress.track_items(files, "Reading files"):
            owner = self._read_sidecar_username(input_file)
            for file in extract_files(input_file, self.scratch_directory):
                sheet_count = 0
                mismatches: list[KindMismatchError] = []
                try:
                    for index, sheet in enumerate(self._iterate_sheets(KINDS[kind], file, mismatches)):
                        if file.label.endswith("/user.json"):
                            owner = _read_username(sheet)
                            continue
                        try:
                            has_empty_export |= sheet.is_empty_export
                            if not sheet.is_empty_export:
                                sheet.constants |= {"listener": owner} if owner else {}
                                parsed = self.read_sheet(kind, sheet, f"{compute_digest(file.path)} {index}")
                                parsed.format_1_key = compute_digest(input_file.path), input_file.path.name
                            sheet_count += 1
                        except KindMismatchError as error:
                            mismatches.append(error)
                except CORRUPTION_ERRORS as error:
                    raise build_corruption_error(file, error) from error
                if file.is_explicit and not sheet_count:
                    raise mismatches[0] if mismatches else UserError(f"{file.label} holds no rows of {kind}.")
                all_mismatches += mismatches
        if not self.parsed_imports and has_empty_export:
            self.parsed_imports[kind, ""] = ParsedImport(kind, "table")
        if not self.parsed_imports:
            example = f" For example, {all_mismatches[0]}" if all_mismatches else " Check the path and the kind."
            raise UserError(f"No file there holds {kind}.{example}")
        self.notes += [f"Skipped: {error.summary}" for error in all_mismatches]

    def read_sheet(self, kind_name: str, sheet: Sheet, content_key: str = "") -> ParsedSheet:
        """Convert, coerce and validate `sheet`, and append it to `parsed_imports`. `content_key` identifies it."""
        if len(sheet.header) > MAX_COLUMNS:
            raise UserError(f"{sheet.label} is past the limit of {MAX_COLUMNS:,} columns. Is it a table?")
        sheet = KINDS[sheet.kind or kind_name].convert_sheet(sheet, self.options)
        kind = KINDS[sheet.kind or kind_name]
        require_columns(kind.fields, kind.alternatives, sheet, self.options)
        column_indices = match_columns(kind.fields, sheet, self.options)
        headers = {name: sheet.keys[index] for name, index in column_indices.items()}
        group = kind.name, sheet.format if kind.is_batch_per_format else ""
        file_index = len(self.parsed_imports[group].sheets) if group in self.parsed_imports else 0
        context = SheetContext(self.db, sheet, self.options, headers, file_index, self.notes, self.read_stored)

        typed = coerce_sheet(self.db, kind.fields, column_indices, sheet, self.options)
        accepted_rows, rejected_rows = self._validate_rows(kind, context, typed)
        row_count = len(accepted_rows)
        _check_rejection_rate(sheet, rejected_rows, row_count)
        parts = dict(kind.build_raw_rows(context, accepted_rows)) if kind.build_raw_rows else {kind.name: accepted_rows}
        is_small = row_count < SMALL_SHEET_ROWS
        if is_small:
            parts = {
                name: rows if isinstance(rows, pa.Table) else rows.to_arrow_table() for name, rows in parts.items()
            }
            self.db.execute(f"DROP TABLE {typed.table}")

        ignored_columns = sheet.ignored_columns
        if ignored_columns is None:
            ignored_columns = [name for index, name in enumerate(sheet.header) if index not in column_indices.values()]
        constants = sorted(get_constant_fields(kind.fields, sheet, self.options).items())
        parsed_sheet = ParsedSheet(
            sheet.label,
            parts,
            row_count,
            rejected_rows.append_column("file", pa.repeat(sheet.label, len(rejected_rows))),
            [name for name in ignored_columns if name],
            None if is_small else typed.table,
            xxhash.xxh3_128_hexdigest(f"{kind.name} {content_key} {constants}".encode(errors="replace")),
            sheet.format,
        )
        self.parsed_imports.setdefault(group, ParsedImport(kind.name, sheet.format)).sheets.append(parsed_sheet)
        return parsed_sheet

    def _validate_rows(
        self, kind: ImportKind, context: SheetContext, typed: TypedRows
    ) -> tuple[DuckDBPyRelation, pa.Table]:
        """Return the accepted and the rejected rows. Outliers are judged among the rows that pass the fixed rules."""
        for name in (column.name for column in kind.fields if column.is_person and self.forget_list):
            is_forgotten = self.forget_list.build_condition(name)
            self.db.execute(f"UPDATE {typed.table} SET problem = ? WHERE {is_forgotten}", [FORGOTTEN_REASON])
        # A total row usually lacks required cells too, so the kind's rules for totals come first.
        date_rules = [build_total_rule(f"{kind.timeline_field}_text")] if kind.timeline_field else []
        first_rules = [rule for rule in kind.rules if rule[1].startswith(_BENIGN_REASONS)]
        other_rules = [rule for rule in kind.rules if rule not in first_rules]
        typed = replace(typed, rules=[*date_rules, *first_rules, *typed.rules, *other_rules])
        rejected_rows = typed.select_rejected(self.db)
        valid_rows = typed.select_accepted(self.db, skip_filter=not len(rejected_rows))

        outlier_rules = list(kind.find_rules(context, valid_rows))
        for name, series_key in kind.outlier_groups.items():
            outlier_rules += find_count_outliers(valid_rows, name, series_key)
        if kind.timeline_field:
            outlier_rules += find_isolated_dates(valid_rows, kind.timeline_field)
        if not outlier_rules:
            return valid_rows, rejected_rows
        typed = typed.add_rules(outlier_rules)
        rejected_rows = typed.select_rejected(self.db)
        return typed.select_accepted(self.db, skip_filter=not len(rejected_rows)), rejected_rows

    def _iterate_sheets(
        self, kind: ImportKind, file: InputFile, mismatches: list[KindMismatchError]
    ) -> Iterator[Sheet]:
        known_headers = {key: key for key in kind.export_keys}
        known_headers |= {key: column.name for column in reversed(kind.fields) for key in column.keys}
        known_headers |= {normalize_header(header): name for name, header in self.options.columns.items()}
        try:
            for sheet in read_sheets(file, known_headers, self.options):
                if sheet.is_hidden:
                    mismatches.append(KindMismatchError(f"{sheet.label} is a hidden sheet. Unhide it to import it."))
                else:
                    yield sheet
        except KindMismatchError as error:
            mismatches.append(error)

    def _read_sidecar_username(self, file: InputFile) -> str | None:
        """Return the user name in the `user.json` above `listens/2024/3.jsonl` in an extracted ListenBrainz export."""
        sidecar = file.path.parent.parent.with_name("user.json") if file.path.match("listens/*/*.jsonl") else None
        if sidecar is None or not sidecar.exists():
            return None
        return _read_username(next(read_sheets(InputFile(sidecar, str(sidecar), False), {}, self.options)))


def _read_username(sheet: Sheet) -> str | None:
    return next((record.get("username") for _, record in iterate_records(sheet)), None)


def _check_rejection_rate(sheet: Sheet, rejected_rows: pa.Table, accepted_count: int) -> None:
    """Raise `UserError` if over half of the rows are invalid."""
    invalid_rows = [
        (line, reason)
        for line, reason in zip(rejected_rows["line"].to_pylist(), rejected_rows["reason"].to_pylist(), strict=True)
        if not reason.startswith(_BENIGN_REASONS)
    ]
    total = accepted_count + len(rejected_rows)
    if 2 * len(invalid_rows) > total:
        most_common_reason = Counter(reason for _, reason in invalid_rows).most_common(1)[0][0]
        line = min(line for line, reason in invalid_rows if reason == most_common_reason)
        may_be_other_column = not sheet.is_converted and (
            " is not a " in most_common_reason or most_common_reason.startswith("no ")
        )
        hint = ", or name the right column with --column OURS=THEIRS" if may_be_other_column else ""
        raise UserError(
            f"{sheet.label} was rejected, because {len(invalid_rows):,} of its {total:,} rows cannot be read. "
            f"Most often, as on line {line}: {most_common_reason}. Correct the file{hint}."
        )
