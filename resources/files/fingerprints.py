"""Decides which parsed sheets were imported before, and which earlier imports a new one replaces."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import xxhash

from groundswell.errors import UserError
from groundswell.inputs import raw
from resources.files.readers.parsed import ParsedImport, ParsedSheet
from resources.files.readers.sheets import ReadOptions
from resources.lake.transactions import Transaction

_PARSING_OPTIONS = ("timezone", "date_order", "decimal", "encoding", "columns")
_FORMAT_1_OPTIONS = ("listener", "place", *_PARSING_OPTIONS)


@dataclass
class ImportPlan:
    new_sheets: list[ParsedSheet] = field(default_factory=list)
    known_batches: list[int] = field(default_factory=list)  # For each skipped sheet, the batch that holds it.
    replaced_batches: list[int] = field(default_factory=list)  # They hold the same files, parsed with other options.


def compute_options_digest(options: ReadOptions) -> str:
    """Identify the options that change how a file is parsed."""
    values = replace(options, columns=dict(sorted(options.columns.items())))
    return _hash_text(str([getattr(values, name) for name in _PARSING_OPTIONS]))


def plan_import(transaction: Transaction, parsed_import: ParsedImport, options: ReadOptions) -> ImportPlan:
    """Raise `UserError` if a sheet must be replaced, but its batch also holds sheets that are not given again."""
    stored_sheets = transaction.read(raw.IMPORTED_FILES).order("batch").fetchall()
    stored_by_digest = {digest: (batch, options_digest) for batch, digest, options_digest in stored_sheets}
    digests_by_batch = defaultdict(set)
    for batch, digest, _ in stored_sheets:
        digests_by_batch[batch].add(digest)
    stored_by_digest = _match_format_1_imports(transaction, parsed_import, options) | stored_by_digest
    sheets = {sheet.content_digest: sheet for sheet in reversed(parsed_import.sheets)}
    plan, options_digest = ImportPlan(), compute_options_digest(options)
    for sheet in (sheet for sheet in parsed_import.sheets if sheets[sheet.content_digest] is sheet):
        batch, stored_options_digest = stored_by_digest.get(sheet.content_digest, (None, None))
        if batch is None or sheet.is_always_stored:
            plan.new_sheets.append(sheet)
        elif stored_options_digest == options_digest:
            plan.known_batches.append(batch)
        elif digests_by_batch[batch] <= sheets.keys():
            plan.new_sheets.append(sheet)
            plan.replaced_batches = sorted({*plan.replaced_batches, batch})
        else:
            raise UserError(
                f"Import {batch} holds {sheet.label}, read with other options, and other files too. "
                f"Import all of its files with these options, or run `groundswell undo {batch}` first."
            )
    return plan


def _match_format_1_imports(
    transaction: Transaction, parsed_import: ParsedImport, options: ReadOptions
) -> dict[str, tuple[int, str]]:
    """By content digest, the batch and options digest of the sheets that format 1 imported together or alone.

    Format 1 stored one fingerprint for all files and options, so only these options and the defaults can be tested.
    """
    imports = transaction.read(raw.IMPORTS).filter("fingerprint IS NOT NULL AND NOT is_snapshot")
    batches = dict(imports.select("fingerprint, batch").fetchall())
    if not batches or any(getattr(options, name) for name in ("artist", "platform", "date", "week", "service")):
        return {}
    matches: dict[str, tuple[int, str]] = {}
    groups = [(sheet.format, [sheet.format_1_key], [sheet]) for sheet in parsed_import.sheets]
    groups.append((parsed_import.format, parsed_import.format_1_keys, parsed_import.sheets))
    for candidate_options in (ReadOptions(options.listener, options.place), options):
        for format_name, keys, sheets in groups:
            for fingerprint in _compute_format_1_fingerprints(parsed_import.kind, format_name, keys, candidate_options):
                if batch := batches.get(fingerprint):
                    stored = batch, compute_options_digest(candidate_options)
                    matches |= {sheet.content_digest: stored for sheet in sheets}
    return matches


def _compute_format_1_fingerprints(
    kind: str, format_name: str, keys: Iterable[tuple[str, str]], options: ReadOptions
) -> list[str]:
    """`keys` holds each file's digest and name. Only some kinds included the name, and audio had its rows as key."""
    keys = sorted(keys)
    options_text = ", ".join(f"{name}={getattr(options, name)!r}" for name in _FORMAT_1_OPTIONS)
    contents = [str(keys), str([(digest, "") for digest, _ in keys]), *(digest for digest, _ in keys[:1])]
    return [_hash_text(f"{kind} {format_name} {content} ReadOptions({options_text})") for content in contents]


def _hash_text(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode(errors="replace"))
