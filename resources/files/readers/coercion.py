"""Coerces a sheet's cells to typed columns, and determines the reason for each rejected row."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.errors import UserError
from groundswell.parallel import prefetch_items
from groundswell.storage.views import quote_literal
from resources.files.readers.dates import build_fast_time_sql, cast_iso_times, parse_months, parse_remaining_times
from resources.files.readers.numbers import build_fast_number_sql, build_has_point_sql, parse_remaining_numbers
from resources.files.readers.schemas import Field, get_constant_fields
from resources.files.readers.sheets import CONTROL_CHARACTERS, NoRowsError, ReadOptions, Sheet

_WHITESPACE = " \t\r\n\0\xa0\ufeff\u200b\u3000"


@dataclass(frozen=True)
class TypedRows:
    """A temporary `table` with `line`, `problem` and typed `columns`. A row that meets one of `rules` is rejected."""

    table: str
    columns: list[str]
    rules: Sequence[tuple[str, str]]  # (SQL condition, reason). The first that matches applies.

    @property
    def reason_sql(self) -> str:
        cases = " ".join(f"WHEN {condition} THEN {quote_literal(reason)}" for condition, reason in self.rules)
        return f"CASE WHEN problem IS NOT NULL THEN problem {cases} END"

    def add_rules(self, rules: Sequence[tuple[str, str]]) -> TypedRows:
        return replace(self, rules=[*self.rules, *rules])

    def select_accepted(self, db: DuckDBPyConnection, *, skip_filter: bool) -> DuckDBPyRelation:
        """Return the valid rows. Pass `skip_filter` if no row was rejected, to avoid evaluating the rules."""
        condition = "true" if skip_filter else f"{self.reason_sql} IS NULL"
        return db.sql(f"SELECT line, {', '.join(self.columns)} FROM {self.table} WHERE {condition}")

    def select_rejected(self, db: DuckDBPyConnection) -> pa.Table:
        """Return the `line` and `reason` of each rejected row, in line order."""
        # DuckDB drops the terms of a disjunction that the columns' statistics rule out, but not the branches of a CASE.
        is_rejected = " OR ".join(["problem IS NOT NULL", *(f"({condition})" for condition, _ in self.rules)])
        query = f"SELECT line, {self.reason_sql} AS reason FROM {self.table} WHERE {is_rejected} ORDER BY line"
        return db.sql(query).to_arrow_table()


def coerce_sheet(
    db: DuckDBPyConnection, fields: Sequence[Field], column_indices: dict[str, int], sheet: Sheet, options: ReadOptions
) -> TypedRows:
    """Load `sheet` into a temporary table with `fields`. Raise `NoRowsError` if it has no rows.

    A field with `month_day` gets a second column, `<name>_is_month`.
    """
    fields = [field for field in fields if field.name in column_indices or not field.is_omitted_if_absent]
    constants, table = get_constant_fields(fields, sheet, options), f"sheet_{uuid4().hex}"
    _load_cells(db, table, fields, column_indices, constants, sheet, options)
    unparsed_fields = [
        field
        for field in fields
        if field.type != "text" and field.name in column_indices.keys() | constants.keys()
        if db.execute(f"FROM {table} WHERE {field.name}_text IS NOT NULL LIMIT 1").fetchall()
    ]
    for field in unparsed_fields:
        if field.month_day:
            parse_months(db, table, field.name, field.month_day)
        if field.is_temporal:
            parse_remaining_times(db, table, field.name, sheet.label, options, is_date=field.type == "date")
    if any(not field.is_temporal for field in unparsed_fields):
        numeric_fields = [field for field in fields if field.type != "text" and not field.is_temporal]
        parse_remaining_numbers(db, table, numeric_fields, sheet, options)
    for field in fields:
        if field.is_overridable and field.name in column_indices and (value := field.get_option_value(options)):
            _override_column(db, table, field, value, sheet)
    columns = [*(field.name for field in fields), *(f"{field.name}_is_month" for field in fields if field.month_day)]
    return TypedRows(table, columns, [rule for field in fields for rule in _build_field_rules(field)])


def _load_cells(
    db: DuckDBPyConnection,
    table: str,
    fields: Sequence[Field],
    column_indices: dict[str, int],
    constants: dict[str, str],
    sheet: Sheet,
    options: ReadOptions,
) -> None:
    """Create `table` from the non-empty rows of `sheet`, with the values that the fast paths can parse."""
    is_non_empty = " OR ".join(f"{name} IS NOT NULL" for name in ("problem", *column_indices))
    problem = "problem"
    if not any(field.type != "text" and field.is_required for field in fields):  # Else it fails to parse.
        is_header = " AND ".join(
            f"{name}::VARCHAR = {quote_literal(sheet.header[index])}" for name, index in column_indices.items()
        )
        problem = f"CASE WHEN {is_header} THEN 'a repeated header' ELSE problem END"
    statement, has_table = f"CREATE TEMP TABLE {table} AS", False
    with _disable_insertion_order(db):
        for cells in prefetch_items(_extract_columns(chunk, fields, column_indices) for chunk in sheet.chunks):
            db.register("cells", cells)
            selected = ", ".join(
                _build_select_sql(field, cells, constants.get(field.name), options) for field in fields
            )
            db.execute(f"{statement} SELECT line, {problem} AS problem, {selected} FROM cells WHERE {is_non_empty}")
            statement, has_table = f"INSERT INTO {table}", True
    if not has_table or not db.execute(f"FROM {table} LIMIT 1").fetchall():
        raise NoRowsError(f"{sheet.label} has no rows below its header. Export it again.")


@contextmanager
def _disable_insertion_order(db: DuckDBPyConnection) -> Iterator[None]:
    """Let DuckDB insert on all cores. The `line` column preserves the order."""
    db.execute("SET preserve_insertion_order = false")
    try:
        yield
    finally:
        db.execute("RESET preserve_insertion_order")


def _extract_columns(chunk: pa.Table, fields: Sequence[Field], column_indices: dict[str, int]) -> pa.Table:
    """Select the columns at `column_indices` under their field names."""
    columns = {"line": chunk["line"], "problem": chunk["problem"]}
    for field in (field for field in fields if field.name in column_indices):
        column = chunk[f"c{column_indices[field.name]}"]
        if pa.types.is_dictionary(column.type) or pa.types.is_null(column.type):
            column = column.cast(pa.string())
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            if field.type in ("number", "count") and pc.all(pc.ascii_is_decimal(column)).as_py():
                column = column.cast(pa.float64())
            elif field.is_temporal and (times := cast_iso_times(column)) is not None:
                column = times
            else:
                column = _clean_text(column)
        elif field.type == "date" and pa.types.is_timestamp(column.type) and column.type.tz:
            column = pc.local_timestamp(column)  # A date is that of its own time zone.
        columns[field.name] = column
    return pa.table(columns)


def _list_text_bytes(column: pa.ChunkedArray) -> list[np.ndarray]:
    return [np.frombuffer(buffer, np.uint8) for chunk in column.chunks if (buffer := chunk.buffers()[2])]


def _is_ascii(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) and all(text.max() < 128 for text in _list_text_bytes(column))


def _clean_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim `column`, with control characters as spaces and empty strings as NULL."""
    if any(text.min() < ord(" ") for text in _list_text_bytes(column)):
        column = pc.replace_substring_regex(column, CONTROL_CHARACTERS, " ")
    column = pc.utf8_trim(column, _WHITESPACE)
    if pc.any(is_empty := pc.equal(column, "")).as_py():
        column = pc.if_else(is_empty, None, column)
    # Remove the apostrophe that the exporter adds to prevent formula injection.
    if pc.any(pc.starts_with(column, "'")).as_py():
        column = pc.replace_substring_regex(column, "^'([=+@-])", r"\1")
    return column


def _build_select_sql(field: Field, cells: pa.Table, constant: str | None, options: ReadOptions) -> str:
    """Return the SELECT items for `field`. A non-text field adds `<name>_text`: what the fast path could not parse."""
    name = field.name
    default = f"{quote_literal(constant) if constant else 'NULL'}::VARCHAR"
    column, type_ = (f"cells.{name}", cells[name].type) if name in cells.column_names else (default, pa.string())
    if field.type == "text":
        text = f"{column}::VARCHAR"
        if pa.types.is_floating(type_):  # An id column with nulls is often saved as floats.
            text = rf"regexp_replace({text}, '\.0$', '')"
        fills_blanks = constant and not (field.is_overridable and field.get_option_value(options))
        if fills_blanks or name not in cells.column_names or not _is_ascii(cells[name]):
            text = f"nfc_normalize({f'coalesce({text}, {default})' if fills_blanks else text})"
        return f"{text} AS {name}"
    fast_sql = (
        build_fast_time_sql(column, type_, options, is_date=field.type == "date")
        if field.is_temporal
        else build_fast_number_sql(column, type_, options)
    )
    items = f"{fast_sql} AS {name}, CASE WHEN ({fast_sql}) IS NULL THEN {column}::VARCHAR END AS {name}_text"
    if not field.is_temporal:
        return f"{items}, {build_has_point_sql(column, type_)} AS {name}_has_point"
    return f"{items}, false AS {name}_is_month" if field.month_day else items


def _override_column(db: DuckDBPyConnection, table: str, field: Field, value: str, sheet: Sheet) -> None:
    if len(db.sql(f"SELECT DISTINCT {field.name} FROM {table} WHERE {field.name} IS NOT NULL")) > 1:
        raise UserError(f"{sheet.label} names several {field.name}s of its own. Leave out --{field.options[0]}.")
    db.execute(f"UPDATE {table} SET {field.name} = ?", [value])


def _build_field_rules(field: Field) -> Iterator[tuple[str, str]]:
    name = field.name
    if field.type != "text":
        yield (
            f"{name} IS NULL AND {name}_text IS NOT NULL",
            f"{name} is not a {'date' if field.is_temporal else 'number'}",
        )
    if field.is_required:
        yield f"{name} IS NULL", f"no {name}"
    if field.type == "count":
        yield f"{name} < 0", f"{name} is negative"
    if field.is_temporal:
        yield f"{name} < DATE '{field.min_date}'", f"dated before {field.min_date.year}"
        # Two days allow for time zones ahead of UTC.
        max_date = datetime.now(UTC).date() + timedelta(days=3653 if field.allows_future else 2)
        yield f"{name} >= DATE '{max_date}'", f"dated {'over ten years ' if field.allows_future else ''}in the future"
    elif field.type != "text":
        yield f"abs({name}) > {field.max_value}", f"{name} is above the limit of {field.max_value:,.0f}"
