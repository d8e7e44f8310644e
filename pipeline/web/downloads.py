"""A query's rows as a file: CSV for programs, and xlsx or CSV with the page's labels and formats for spreadsheets."""

import csv
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xlsxwriter
from duckdb import DuckDBPyRelation
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from groundswell.storage.views import quote_identifier
from pipeline.web import formatting, schemas
from pipeline.web.context import QueryContext, open_context
from pipeline.web.queries import build_relation, fetch_page, resolve_parameters
from pipeline.web.sections import ALL_SECTIONS
from pipeline.web.snapshot import SnapshotProvider
from pipeline.web.specs import Query, Section
from pipeline.web.view_models import Heading, build_heading
from resources.files.exporter import XLSX_MAX_ROWS, escape_formulas

_MEDIA_TYPES = {"csv": "text/csv", "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}
_EXCEL_FORMATS = {"DATE": "d mmm yyyy", "TIMESTAMP": "d mmm yyyy hh:mm", "INTEGER": "#,##0", "BIGINT": "#,##0"}


def add_download_route(app: FastAPI, snapshots: SnapshotProvider) -> None:
    queries = {section.get_api_path(query): (section, query) for section in ALL_SECTIONS for query in section.queries}

    @app.get("/api/{section_name}/{query_name}.{suffix}", include_in_schema=False)
    def download_file(section_name: str, query_name: str, suffix: str, request: Request) -> FileResponse:
        path = f"/api/{section_name}/{query_name}"
        if path not in queries or suffix not in _MEDIA_TYPES:
            raise HTTPException(404)
        section, query = queries[path]
        requested = schemas.parse_download_params(query, request.query_params)
        snapshot = snapshots.get_latest()
        values = resolve_parameters(snapshot, query.parameters, requested)
        directory = TemporaryDirectory()
        file = Path(directory.name, f"rows.{suffix}")
        with open_context(snapshot, values) as context:
            if suffix == "xlsx":
                _write_xlsx(context, query, requested["sort"], file)
            elif requested["for_spreadsheet"]:
                _write_labelled_csv(context, query, requested["sort"], file)
            else:
                escape_formulas(build_relation(context, query, requested["sort"])).to_csv(str(file))
        name = _build_file_stem(section, query, values, snapshot.manifest.is_simulated)
        cleanup = BackgroundTask(directory.cleanup)
        return FileResponse(file, media_type=_MEDIA_TYPES[suffix], filename=f"{name}.{suffix}", background=cleanup)


def _build_file_stem(section: Section, query: Query, values: Mapping[str, Any], is_simulated: bool) -> str:
    parts = [section.name, query.name, *(values.get(name) for name in ("name", "track", "place", "date", "week"))]
    words = (re.sub(r"\W+", "-", str(part))[:40].strip("-") for part in parts if part)
    return "-".join([*words, *(["simulated"] if is_simulated else [])])


def _select_visible_columns(
    context: QueryContext, query: Query, sort: str | None
) -> tuple[list[Heading], DuckDBPyRelation]:
    """Return the headings of the table's first page, and all rows, without the columns that are null in all."""
    first_page = fetch_page(context, query, sort, query.page_size)
    table = build_relation(context, query, sort).to_arrow_table()
    columns = [column for column in query.columns if column.name not in query.hidden_columns]
    columns = [column for column in columns if table[column.name].null_count < len(table)] or columns
    rows = context.db.from_arrow(table).select(", ".join(quote_identifier(column.name) for column in columns))
    return [build_heading(query, column, first_page) for column in columns], rows


def _iter_display_rows(headings: list[Heading], rows: DuckDBPyRelation) -> Iterator[list[Any]]:
    """Yield each row with its text and booleans as the page shows them. Numbers and dates keep their types."""
    for row in rows.fetchall():
        yield [
            formatting.format_value(heading.name, value) if isinstance(value, str | bool) else value
            for heading, value in zip(headings, row, strict=True)
        ]


def _write_labelled_csv(context: QueryContext, query: Query, sort: str | None, path: Path) -> None:
    """Excel reads a CSV file as UTF-8 only if it starts with a byte order mark."""
    headings, rows = _select_visible_columns(context, query, sort)
    format_specs = [re.sub("[,+]", "", heading.format_spec) for heading in headings]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(heading.label for heading in headings)
        for row in _iter_display_rows(headings, escape_formulas(rows)):
            writer.writerow(
                format(value, format_spec) if isinstance(value, float) else value
                for value, format_spec in zip(row, format_specs, strict=True)
            )


def _write_xlsx(context: QueryContext, query: Query, sort: str | None, path: Path) -> None:
    """Write the rows, unrounded but in the page's number formats, and a second sheet with the filters."""
    headings, rows = _select_visible_columns(context, query, sort)
    if (row_count := len(rows)) > XLSX_MAX_ROWS:
        raise HTTPException(422, f"{row_count:,} rows exceed the xlsx limit of {XLSX_MAX_ROWS:,}. Download the CSV.")
    with xlsxwriter.Workbook(path, {"constant_memory": True, "nan_inf_to_errors": True}) as workbook:
        sheet, bold = workbook.add_worksheet("Rows"), workbook.add_format({"bold": True})
        styles = [
            workbook.add_format({"num_format": _convert_to_excel_format(heading.format_spec, str(type_))})
            for heading, type_ in zip(headings, rows.types, strict=True)
        ]
        for index, heading in enumerate(headings):
            sheet.set_column(index, index, 14 if heading.is_number else 26)
            sheet.write_string(0, index, heading.label, bold)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, row_count, len(headings) - 1)
        for row_index, row in enumerate(_iter_display_rows(headings, rows), 1):
            for column_index, value in enumerate(row):
                # `write` would turn text into formulas and hyperlinks.
                write_cell = sheet.write_string if isinstance(value, str) else sheet.write
                write_cell(row_index, column_index, value, styles[column_index])
        about_sheet = workbook.add_worksheet("About")
        about_sheet.set_column(0, 1, 30)
        for row_index, (label, text) in enumerate(_iter_about_rows(context, query, headings)):
            about_sheet.write_string(row_index, 0, label, bold)
            about_sheet.write_string(row_index, 1, text)


def _iter_about_rows(context: QueryContext, query: Query, headings: list[Heading]) -> Iterator[tuple[str, str]]:
    yield query.title, query.description
    if context.snapshot.manifest.is_simulated:
        yield "Data", "Simulated"
    for parameter in query.parameters:
        if (value := context[parameter.name]) is not None:
            items = value if isinstance(value, list) else [value]
            yield parameter.label, ", ".join(formatting.format_choice(parameter, item) for item in items)
    yield from ((heading.label, heading.description) for heading in headings)


def _convert_to_excel_format(format_spec: str, column_type: str) -> str:
    """Return the Excel number format that displays a value as the Python `format_spec` does."""
    if not (match := re.search(r"\.(\d)([f%])", format_spec)):
        return _EXCEL_FORMATS.get(column_type, "General")
    pattern = f"#,##0.{'0' * int(match[1])}".rstrip(".") + match[2].strip("f")
    return f"+{pattern};-{pattern}" if format_spec.startswith("+") else pattern
