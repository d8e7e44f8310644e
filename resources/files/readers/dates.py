"""Parses dates and times in common formats.

ISO 8601 text and Unix timestamps are parsed in SQL. Other text is split into a date and a time of day, and the distinct
values of each, which are few even in a large file, are parsed in Python.
"""

import re
import unicodedata
from datetime import UTC, date, datetime
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from groundswell.errors import UserError
from groundswell.storage.views import quote_literal
from resources.files.readers.sheets import ReadOptions

MONTHS = ["january", "february", "march", "april", "may", "june"]
MONTHS += ["july", "august", "september", "october", "november", "december"]
_TIME_SUFFIX = r"(?:[T\s,]|^)+(?:at )?\d{1,2}:\d\d.*$"
_TIME_OF_DAY = re.compile(
    r"(?:[t\s,]|at)*(\d{1,2}):(\d\d)(?::(\d\d))?\s*(?:([ap])\.?m\.?)?\s*(z|utc|gmt)?\s*(?:([+-])(\d\d?):?(\d\d)?)?"
)
_NUMERIC_DATE = re.compile(r"(\d{1,4})[-/. ]+(\d{1,2})[-/. ]+(\d{1,4})\.?")


def cast_iso_times(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return `column` as naive timestamps if all its cells are ISO dates, or ISO times to the second; else None."""
    if set(pc.unique(pc.binary_length(column)).to_pylist()) not in ({10}, {19}):
        return None
    try:
        column.slice(0, 1).cast(pa.timestamp("us"))  # Arrow takes long to fail on a whole column.
        return column.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        return None


def build_fast_time_sql(column: str, type_: pa.DataType, options: ReadOptions, *, is_date: bool) -> str:
    """Return SQL for the UTC time of a temporal value, ISO text or Unix timestamp; NULL for other formats."""
    if pa.types.is_timestamp(type_) and type_.tz:
        return f"make_timestamp(epoch_us({column}))"
    if pa.types.is_temporal(type_):
        return _build_utc_sql(f"try_cast({column} AS TIMESTAMP)", None if is_date else options.timezone)
    text = f"({column}::VARCHAR)"
    is_naive_utc = is_date or not options.timezone
    # DuckDB's cast ignores suffixes such as PM, so each shape is matched in full.
    has_seconds = f"{text} LIKE '____-__-_____:__:__%' AND ascii({text}[19]) BETWEEN 48 AND 57"
    return f"""CASE
        WHEN strlen({text}) = 19 THEN if({is_naive_utc} AND {has_seconds}, try_cast({text} AS TIMESTAMP), NULL)
        WHEN strlen({text}) = 10 THEN CASE
            WHEN {text} LIKE '____-__-__' THEN if({is_naive_utc}, try_cast({text} AS DATE)::TIMESTAMP, NULL)
            WHEN {text} BETWEEN '1' AND '3' AND try_cast({text} AS BIGINT)::VARCHAR = {text}
                THEN make_timestamp(try_cast({text} AS BIGINT) * 1000000) END
        WHEN {has_seconds} AND suffix({text}, 'Z')
            AND (strlen({text}) = 20 OR regexp_full_match({text}[20:], '\\.\\d+Z'))
            THEN try_cast({text}[:19] AS TIMESTAMP)
    END"""


def parse_months(db: DuckDBPyConnection, table: str, name: str, month_day: Literal["first", "last"]) -> None:
    """Set `name` and `<name>_is_month` where `<name>_text` is a month; with `month_day="first"`, also a year."""
    texts = [text for (text,) in db.execute(f"SELECT DISTINCT {name}_text FROM {table}").fetchall() if text]
    months = [parse_month(f"{text}-01" if month_day == "first" and len(text) == 4 else text) for text in texts]
    if any(months):
        db.register("parsed_months", _build_lookup_table(texts, first_day=pa.array(months, pa.date32())))
        db.execute(f"""
            UPDATE {table} SET {name} = {"last_day(first_day)" if month_day == "last" else "first_day"},
                {name}_is_month = true, {name}_text = NULL
            FROM parsed_months WHERE raw_text = {name}_text AND first_day IS NOT NULL""")


def parse_remaining_times(
    db: DuckDBPyConnection, table: str, name: str, label: str, options: ReadOptions, *, is_date: bool
) -> None:
    """Set the column `name` from `<name>_text` in the rows that the fast path could not parse."""
    text = f"{name}_text"
    date_part = f"regexp_replace({text}, {quote_literal(_TIME_SUFFIX)}, '')"
    time_part = rf"regexp_replace(regexp_extract({text}, {quote_literal(_TIME_SUFFIX)}), '(:\d\d)[.,]\d+', '\1')"
    # Reject scientific notation: a spreadsheet rounds a timestamp to 1.70937E+12, which is off by minutes.
    number = rf"""CASE WHEN NOT regexp_matches({text}, '^\d\.?\d{{0,6}}[eE]')
        THEN try_cast(regexp_replace({text}, '^(\d+),(\d+)$', '\1.\2') AS DOUBLE) END"""
    from_clause = f"FROM {table} WHERE {text} IS NOT NULL AND {number} IS NULL"
    days = [row[0] for row in db.execute(f"SELECT {date_part} {from_clause} GROUP BY 1 ORDER BY min(line)").fetchall()]
    clocks = [row[0] for row in db.execute(f"SELECT DISTINCT {time_part} {from_clause}").fetchall()]
    is_day_first = _is_day_first(days, label, options)
    db.register(
        "days", _build_lookup_table(days, day=pa.array([parse_date(day, is_day_first) for day in days], pa.date32()))
    )
    parsed = [parse_time_of_day(clock) or (None, None) for clock in clocks]
    seconds, offsets = (pa.array([pair[side] for pair in parsed], pa.int32()) for side in (0, 1))
    db.register("clocks", _build_lookup_table(clocks, seconds=seconds, offset_s=offsets))
    zone = None if is_date else options.timezone
    local = "(day + to_seconds(seconds))"
    utc = local if is_date else f"coalesce({local} - to_seconds(offset_s), {_build_utc_sql(local, zone)})"
    # Next to Unix timestamps, a small number marks an undated last.fm listen, and is not an Excel serial date.
    has_epochs = db.execute(f"SELECT count({name}) > 0 OR max({number}) > 1e8 FROM {table}").fetchall()[0][0]
    serial = f"(DATE '1899-12-30' + to_seconds(round({number} * 86400)))"
    db.execute(f"""
        UPDATE {table} SET {name} = {utc} FROM days, clocks
        WHERE {text} IS NOT NULL AND days.raw_text = {date_part} AND clocks.raw_text = {time_part};
        UPDATE {table} SET {name} = try(CASE
            WHEN {number} BETWEEN 2e4 AND 8e4 AND {not has_epochs} THEN {_build_utc_sql(serial, zone)}
            WHEN regexp_full_match({text}, '(19|20)\\d{{6}}')
                THEN {_build_utc_sql(f"try_strptime({text}, '%Y%m%d')", zone)}
            WHEN regexp_full_match({text}, '20\\d{{10}}')
                THEN {_build_utc_sql(f"try_strptime({text}, '%Y%m%d%H%M')", zone)}
            WHEN regexp_full_match({text}, '20\\d{{12}}')
                THEN {_build_utc_sql(f"try_strptime({text}, '%Y%m%d%H%M%S')", zone)}
            WHEN {number} BETWEEN 0 AND 1e19 THEN make_timestamp(1000000 * floor({number} / CASE
                WHEN {number} < 1e11 THEN 1 WHEN {number} < 1e14 THEN 1e3 WHEN {number} < 1e17 THEN 1e6 ELSE 1e9
            END)::BIGINT) END)
        WHERE {text} IS NOT NULL AND {number} IS NOT NULL
    """)


def parse_date(text: str, is_day_first: bool = True) -> date | None:
    """Parse a numeric date, a date with an English month name, or an ISO week (as its Monday); None if invalid."""
    text = unicodedata.normalize("NFKC", text).strip().lower()
    try:
        if week := re.fullmatch(r"(\d{4})-?w(\d\d?)", text):
            return date.fromisocalendar(int(week[1]), int(week[2]), 1)
        if re.fullmatch(r"[0-9]{8}", text):
            return date.fromisoformat(text)
        if numeric := _NUMERIC_DATE.fullmatch(text):
            first, second, last = numeric.groups()
            if len(first) == 4:
                return date(int(first), int(second), int(last))
            day, month = (first, second) if is_day_first else (second, first)
            return date(_parse_year(last), int(month), int(day))
        months, numbers = _find_month_numbers(text), re.findall(r"\d+", text)
        if len(months) == 1 and len(numbers) == 2:
            day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
            return date(_parse_year(year), months[0], int(day))
    except ValueError, OverflowError:
        pass
    return None


def parse_month(text: str) -> date | None:
    """Parse a month such as `2024-03`, `202403`, `03/2024`, `March 2024` or `Mar-24`, as its first day; else None."""
    text = unicodedata.normalize("NFKC", text).strip().lower()
    if match := re.fullmatch(r"(?P<year>(?:19|20)\d\d)(?:[-/. m]|(?=\d\d))(?P<month>\d\d?)", text) or re.fullmatch(
        r"(?P<month>\d\d?)[-/. ](?P<year>\d{4})", text
    ):
        months, year = [int(match["month"])], match["year"]
    elif re.fullmatch(r"[a-z]+[-/., ]*\d{4}|[a-z]+[-']\d\d|\d{4}[-/. ]*[a-z]+", text):
        months, year = _find_month_numbers(text), re.sub(r"\D", "", text)
    else:
        return None
    is_valid = len(months) == 1 and 1 <= months[0] <= 12 and _parse_year(year) > 0
    return date(_parse_year(year), months[0], 1) if is_valid else None


def parse_time_of_day(text: str) -> tuple[int, int | None] | None:
    """Return (seconds since midnight, UTC offset in seconds or None); None if invalid. Empty `text` is midnight."""
    if not text:
        return 0, None
    match = _TIME_OF_DAY.fullmatch(unicodedata.normalize("NFKC", text).strip().lower())
    if not match:
        return None
    hours, minutes, seconds, meridiem, utc, sign, offset_hours, offset_minutes = match.groups()
    max_hour = 23 if int(minutes) or int(seconds or 0) else 24  # ISO 8601 allows 24:00 for the end of a day.
    if int(hours) > (12 if meridiem else max_hour) or int(minutes) > 59 or int(seconds or 0) > 59:
        return None
    hour = int(hours)
    if meridiem:
        hour %= 12
    if meridiem == "p":
        hour += 12
    offset_s = None
    if sign:
        offset_s = int(offset_hours) * 3600 + int(offset_minutes or 0) * 60
        if sign == "-":
            offset_s = -offset_s
    elif utc:
        offset_s = 0
    return hour * 3600 + int(minutes) * 60 + int(seconds or 0), offset_s


def _is_day_first(days: list[str], label: str, options: ReadOptions) -> bool:
    """Infer the date order from `days`, unless `options` sets it. Raise `UserError` if it is ambiguous."""
    if options.date_order:
        return options.date_order == "day-first"
    order_dependent = [day for day in days if parse_date(day, True) != parse_date(day, False)]
    required_orders = [
        order for order in (True, False) if any(parse_date(day, not order) is None for day in order_dependent)
    ]
    if len(required_orders) == 1:
        return required_orders[0]
    # Dot-separated dates are day-first by convention.
    if not required_orders and all(day.count(".") >= 2 for day in order_dependent):
        return True
    raise UserError(
        f"The dates in {label}, such as {order_dependent[0]}, could be day-first or month-first. "
        "Say which with --date-order day-first or --date-order month-first."
    )


def _find_month_numbers(text: str) -> list[int]:
    words = re.findall("[a-z]{3,}", text)
    return [number for word in words for number, month in enumerate(MONTHS, 1) if month.startswith(word)]


def _parse_year(text: str) -> int:
    if len(text) not in (2, 4):
        raise ValueError(f"year={text!r} must have 2 or 4 digits")
    if len(text) == 4:
        return int(text)
    max_year = datetime.now(UTC).year + 10
    return max_year - (max_year - int(text)) % 100


def _build_utc_sql(local: str, zone: str | None) -> str:
    return f"timezone('UTC', timezone({quote_literal(zone)}, {local}))" if zone else local


def _build_lookup_table(raw_texts: list[str], **columns: pa.Array) -> pa.Table:
    return pa.table({"raw_text": pa.array(raw_texts, pa.string()), **columns})
