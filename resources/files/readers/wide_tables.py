"""Reads tables with a variable set of columns: wide-format metrics and rosters."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from groundswell.inputs.accounts import match_service_name, match_service_url, parse_account
from resources.files.readers.metric_names import to_snake_case
from resources.files.readers.sheets import CONTROL_CHARACTERS, KindMismatchError, Sheet, normalize_header

_NUMBER = r"^\s*[+-]?[\d.,' \x{a0}\x{202f}]*\d([eE][+-]?\d+)?\s*$"
_NULL_MARKER = r"(?i)^\s*(#?n/?a|nan|null|none|[-–—?])?\s*$"
_NOT_A_METRIC = r"(?i)|unnamed.*|index|(grand )?total|year|(.*[ _])?(id|mbid|isrc|upc)"


def find_metric_columns(sheet: Sheet, excluded_indices: Collection[int]) -> list[int]:
    """Return the indices of the numeric columns that are neither ids nor in `excluded_indices`."""
    chunk = sheet.peek_chunk()
    return [
        index
        for index, name in enumerate(sheet.header)
        if chunk is not None and index not in excluded_indices
        if not re.fullmatch(_NOT_A_METRIC, name) and _is_numeric(chunk[f"c{index}"])
    ]


def unpivot_metrics(sheet: Sheet, key_indices: dict[str, int], metric_indices: Sequence[int]) -> Sheet:
    """Convert a sheet with one column per metric to one row per observation. `key_indices` is keyed by field name."""
    if not metric_indices:
        raise KindMismatchError(
            f"{sheet.label} has no rows of numbers. Give metric and value columns, or one per metric."
        )

    def unpivot_chunks() -> Iterator[pa.Table]:
        for chunk in sheet.chunks:
            keys = [chunk[f"c{index}"] for index in key_indices.values()]
            has_key = pc.invert(_is_blank(keys[0])) if keys else pa.scalar(False)
            for index in metric_indices:
                name, values = sheet.header[index], chunk[f"c{index}"]
                cells = [*keys, pa.repeat(sheet.metric_names.get(name, name), len(chunk)), values]
                # Report a malformed line once rather than per metric, and drop empty lines.
                keep_mask = pc.or_(has_key, pc.invert(_is_blank(values)))
                if index == metric_indices[0]:
                    keep_mask = pc.or_(keep_mask, pc.is_valid(chunk["problem"]))
                names = ["line", "problem", *(f"c{cell_index}" for cell_index in range(len(cells)))]
                yield pa.table([chunk["line"], chunk["problem"], *cells], names=names).filter(keep_mask)

    used_indices = {*key_indices.values(), *metric_indices}
    return replace(
        sheet,
        header=[*(sheet.header[index] for index in key_indices.values()), "metric", "value"],
        columns={name: sheet.keys[index] for name, index in key_indices.items()},
        chunks=unpivot_chunks(),
        format="wide table",
        is_converted=True,
        ignored_columns=[name for index, name in enumerate(sheet.header) if index not in used_indices],
    )


def iterate_roster_cells(sheet: Sheet, artist_key: str, lines: set[int]) -> Iterator[tuple[int, str, str, bool]]:
    """Yield (line, service or attribute, value, is_account) for each non-empty cell on `lines`, except the artist.

    The value is "" for an account that cannot be parsed.
    """
    artist_index = sheet.keys.index(artist_key)
    for row in sheet.iterate_rows():
        for column_index, (name, cell) in enumerate(zip(sheet.header, row.cells, strict=True)):
            text = "" if cell is None else re.sub(CONTROL_CHARACTERS, " ", str(cell)).strip()
            if row.line not in lines or column_index == artist_index or not name or re.fullmatch(_NULL_MARKER, text):
                continue
            if service := match_service_name(normalize_header(name)) or match_service_url(text):
                yield row.line, service, parse_account(service, text) or "", True
            else:
                yield row.line, to_snake_case(name), text, False


def _is_blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.equal(pc.utf8_trim_whitespace(column.cast(pa.string())), "").fill_null(True)


def _is_numeric(column: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(column.type):
        return False
    text = column.cast(pa.string())
    numeric_count = pc.sum(pc.match_substring_regex(text, _NUMBER)).as_py() or 0
    return 2 * numeric_count >= (pc.sum(pc.invert(pc.match_substring_regex(text, _NULL_MARKER))).as_py() or 0)
