"""Parses numbers in locale-specific formats: 1204.5, 1,204.5, 1.204,5 or 1 204,5."""

import pyarrow as pa
from duckdb import DuckDBPyConnection

from groundswell.errors import UserError
from groundswell.storage.views import quote_literal
from resources.files.readers.schemas import Field
from resources.files.readers.sheets import ReadOptions, Sheet

NULL_MARKERS_SQL = "('n/a', 'na', '#n/a', 'nan', 'null', 'none', '-', '–', '—', '\\n', '?')"
_PATTERNS = {
    "point": r"[+-]?(?:[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})|\d*)(?:\.\d*)?(?:[eE][+-]?\d+)?",
    "comma": r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][+-]?\d+)?",
}


def build_fast_number_sql(column: str, type_: pa.DataType, options: ReadOptions) -> str:
    """Return SQL for the value of a cell that is numeric, or has only one reading as text; NULL for other formats."""
    if pa.types.is_floating(type_) or pa.types.is_integer(type_) or pa.types.is_decimal(type_):
        return f"CASE WHEN isfinite({column}::DOUBLE) THEN {column}::DOUBLE END"
    # A point before exactly three digits could separate thousands.
    fraction = "" if options.decimal == "comma" else r"(?:\.(?:\d\d?|\d{4,}))?"
    pattern = rf"-?\d{{1,18}}{fraction}"
    return f"CASE WHEN regexp_full_match({column}::VARCHAR, '{pattern}') THEN {column}::VARCHAR::DOUBLE END"


def build_has_point_sql(column: str, type_: pa.DataType) -> str:
    """Return SQL for whether a cell is text with a point, which counts towards the sheet's decimal style."""
    return f"contains({column}, '.')" if pa.types.is_string(type_) or pa.types.is_large_string(type_) else "false"


def parse_remaining_numbers(
    db: DuckDBPyConnection, table: str, fields: list[Field], sheet: Sheet, options: ReadOptions
) -> None:
    """Set each field from `<name>_text` where the fast path could not parse it, with one decimal style per sheet."""
    style = options.decimal or _detect_decimal_style(db, table, fields, sheet)
    thousands_separator, decimal_separator = ",." if style == "point" else ".,"
    for field in fields:
        if style == "comma":  # The fast path read these with a decimal point.
            db.execute(f"""
                UPDATE {table} SET {field.name}_text = 'a decimal point', {field.name} = NULL
                WHERE {field.name}_has_point AND {field.name}_text IS NULL""")
        text = _build_strip_grouping_sql(f"{field.name}_text")
        normalized = f"replace(replace({text}, '{thousands_separator}', ''), '{decimal_separator}', '.')"
        db.execute(f"""
            UPDATE {table}
            SET {field.name} = try_cast({normalized} AS DOUBLE)
            WHERE {field.name}_text IS NOT NULL AND {_build_style_match_sql(text, style)};
            UPDATE {table} SET {field.name} = NULL WHERE NOT isfinite({field.name});
            UPDATE {table} SET {field.name}_text = NULL WHERE lower({field.name}_text) IN {NULL_MARKERS_SQL}
        """)


def _detect_decimal_style(db: DuckDBPyConnection, table: str, fields: list[Field], sheet: Sheet) -> str:
    """Return "point" or "comma", by majority of the unambiguous cells. Raise `UserError` if it cannot be inferred."""
    cells = " UNION ALL ".join(
        f"SELECT line, {_build_strip_grouping_sql(f'{name}_text')} AS cell FROM {table} WHERE {name}_text IS NOT NULL"
        for name in (field.name for field in fields)
    )
    parsed_point_count = " + ".join(
        f"count(*) FILTER ({field.name}_has_point AND {field.name}_text IS NULL)" for field in fields
    )
    point_count, comma_count, first_ambiguous = db.execute(f"""
        SELECT count(*) FILTER (point AND NOT comma) + (SELECT {parsed_point_count} FROM {table}),
            count(*) FILTER (comma AND NOT point),
            min((line, cell)) FILTER (point AND comma AND regexp_matches(cell, '[.,]\\d'))
        FROM (SELECT *, {_build_style_match_sql("cell", "point")} AS point,
            {_build_style_match_sql("cell", "comma")} AS comma FROM ({cells}))
    """).fetchall()[0]
    if point_count or comma_count or not first_ambiguous:
        return "comma" if comma_count > point_count else "point"
    line, cell = first_ambiguous
    if all(field.is_integer for field in fields):
        return "point" if "," in cell else "comma"
    # In a count, 1,204 has a thousands separator, while 1.204 can be a follower count or a rate.
    is_count = all(field.type == "count" for field in fields)
    if sheet.separator is None or ("," in cell if is_count else sheet.separator == ","):
        return "point"
    raise UserError(
        f"In {sheet.label}, line {line}, the mark in {cell} could be decimal or for thousands. "
        "Say which mark is decimal with --decimal point or --decimal comma."
    )


def _build_strip_grouping_sql(text: str) -> str:
    """Return SQL that converts full-width digits, and removes spaces and apostrophes used as thousands separators."""
    ascii_text = f"translate({text}, '０１２３４５６７８９．−', '0123456789.-')"
    stripped_text = rf"regexp_replace({ascii_text}, '[\p{{Zs}}''’](\d{{3}})', '\1', 'g')"
    return f"CASE WHEN regexp_matches({text}, '[^0-9.,-]') THEN {stripped_text} ELSE {text} END"


def _build_style_match_sql(text: str, style: str) -> str:
    return f"regexp_full_match({text}, {quote_literal(_PATTERNS[style])})"
