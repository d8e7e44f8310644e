"""The first day of a home's daily partitions."""

from contextlib import suppress
from datetime import date, timedelta

import duckdb

from groundswell.inputs.raw import RAW_METRICS
from groundswell.storage.home import Home
from groundswell.storage.views import build_scan_sql, create_connection


def find_partitions_start(home: Home, history_days: int) -> date:
    """The earliest metric date, or `history_days` before the home was created if that is earlier."""
    manifest = home.read_manifest()
    start_date = manifest.created_at.date() - timedelta(days=history_days)
    files = manifest.get_state(RAW_METRICS).files
    if not files or files[0].date_range.start_date >= start_date:
        return start_date
    first_month_files = [file for file in files if file.month == files[0].month]
    with create_connection() as db, suppress(duckdb.IOException, duckdb.InvalidInputException):
        [(first_date,)] = db.sql(build_scan_sql(home.lake, RAW_METRICS, first_month_files)).min("date").fetchall()
        return min(first_date, start_date)
    return files[0].date_range.start_date  # The file is corrupt, which a run reports.
