"""Builds the view models of panels, which the templates of the explorer and the report render."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jinja2
from markupsafe import Markup, escape

from groundswell import plots
from groundswell.storage.schema import Column
from groundswell.subjects import SUBJECTS
from pipeline.web import formatting
from pipeline.web.context import QueryContext, open_context
from pipeline.web.links import ENTITY_LINKS, build_link_url, build_url
from pipeline.web.queries import ResultPage, Row, fetch_max_abs, fetch_page
from pipeline.web.snapshot import Snapshot
from pipeline.web.specs import Findings, Panel, Plot, Query

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pipeline.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals["subjects"] = SUBJECTS
TEMPLATES.filters["replace_column_names"] = formatting.replace_column_names
TEMPLATES.globals["format_choice"] = formatting.format_choice
_NUMBER_TYPES = ("DOUBLE", "INTEGER", "BIGINT")


@dataclass(frozen=True)
class Heading:
    name: str
    label: str
    description: str
    is_number: bool
    format_spec: str
    is_statistic: bool


@dataclass(frozen=True)
class Cell:
    heading: Heading
    text: str
    href: str | None
    css_class: str
    bar_share: float | None  # The bar's length, from 0 to 1.


@dataclass(frozen=True)
class TableView:
    query: Query
    headings: list[Heading]
    rows: list[list[Cell]]
    audio_urls: list[str]  # For each row, the URL of its recording.
    total: int
    date_note: str
    notes: list[str]  # The values of the query's `note_columns` that all rows share.


@dataclass(frozen=True)
class ChartView:
    plot: Plot
    title: str
    description: str
    spec: dict[str, Any]
    date_note: str


@dataclass(frozen=True)
class FindingsView:
    sentences: list[Markup]


type PanelView = TableView | ChartView | FindingsView


def format_code_spans(text: str) -> Markup:
    """Escape `text` for HTML, and wrap each backticked part in `<code>`."""
    return Markup(re.sub("`(.+?)`", r"<code>\1</code>", str(escape(text))))


TEMPLATES.filters["format_code_spans"] = format_code_spans


def build_views(
    context: QueryContext, panel: Panel, *, sort: str | None = None, limit: int = 0, offset: int = 0
) -> list[PanelView]:
    """Return the panel's views, or none if it has no data. The keywords select a table's rows."""
    if panel.required_table and not context.snapshot.has_rows(panel.required_table):
        return []
    if isinstance(panel, Plot):
        return [*_build_chart_views(context.snapshot, panel, context.values)]
    if isinstance(panel, Findings):
        sentences = list(panel.iter_sentences(context)) or [format_code_spans(panel.empty_message)]
        return [FindingsView(sentences)] if any(sentences) else []
    rows = fetch_page(context, panel, sort, limit or panel.page_size, offset)
    return [_build_table_view(context, panel, rows)] if rows.total or panel.empty_message else []


def _build_table_view(context: QueryContext, query: Query, rows: ResultPage) -> TableView:
    """Format one page of a query's rows for display, without the columns that are null on it."""
    visible_columns = [
        column
        for column in query.columns
        if column.name not in query.hidden_columns and any(row[column.name] is not None for row in rows.items)
    ]
    shared_values = {
        name: rows.items[0][name] for name in query.note_columns if len({row[name] for row in rows.items}) == 1
    }
    headings = [build_heading(query, column, rows) for column in visible_columns if column.name not in shared_values]
    personal_names = {column.name for column in query.columns if column.is_personal}
    links = {name: link for name, link in ENTITY_LINKS.items() if name not in personal_names} | dict(query.links)
    bar_maximum = 0.0
    if query.bar_column and rows.items:
        bar_maximum = formatting.BAR_MAXIMA.get(query.bar_column) or fetch_max_abs(context, query, query.bar_column)

    def build_cell(heading: Heading, row: Row) -> Cell:
        name, value = heading.name, row[heading.name]
        if name in links and value is not None:
            href = build_link_url(links[name], context.values | row, context.carried_values)
        else:
            href = None
        bar_share = abs(value or 0) / bar_maximum if bar_maximum and name == query.bar_column else None
        return Cell(
            heading,
            formatting.format_value(name, value, heading.format_spec),
            href,
            _get_css_class(name, value),
            bar_share,
        )

    cells = [[build_cell(heading, row) for heading in headings] for row in rows.items]
    audio_urls = [
        build_url("/api/audio/file", {"path": row[query.audio_column]}) for row in rows.items if query.audio_column
    ]
    notes = [_format_note(name, value) for name, value in shared_values.items() if value not in (None, "unspecified")]
    return TableView(query, headings, cells, audio_urls, rows.total, _format_date_note(context.values), notes)


def _format_note(name: str, value: Any) -> str:
    if name == "is_backtest":
        return "Backtest" if value else "Live prediction"
    text = formatting.format_value(name, value)
    return {"week": f"Week of {text}", "date": f"As of {text}"}.get(name, text.capitalize())


def _build_chart_views(snapshot: Snapshot, plot: Plot, values: Mapping[str, Any]) -> list[ChartView]:
    """Return a view of each of the plot's charts that has data, cached per snapshot.

    The title is moved out of the spec, so that HTML can wrap it.
    """
    hashable_values = []
    for parameter in plot.parameters:
        value = values[parameter.name]
        hashable_values.append((parameter.name, tuple(value) if isinstance(value, list) else value))
    return snapshot.call_cached(_build_uncached_chart_views, plot, tuple(hashable_values))


def _build_uncached_chart_views(snapshot: Snapshot, plot: Plot, values: tuple[tuple[str, Any], ...]) -> list[ChartView]:
    with open_context(snapshot, dict(values)) as context:
        chart = plot.build_chart(context)
    views = []
    for spec in chart if isinstance(chart, list) else [plots.build_spec(chart)]:
        if any(spec.get("datasets", {}).values()):
            title, subtitle = plots.pop_title(spec)
            description = f"{subtitle}. {plot.description}".rstrip() if subtitle else plot.description
            views.append(ChartView(plot, title, description, spec, _format_date_note(dict(values))))
    return views


def _format_date_note(values: Mapping[str, Any]) -> str:
    """Return a sentence with the panel's date, for the report, which has no filter form to show it."""
    return f"As of {formatting.format_value('date', values['date'])}." if values.get("date") else ""


def build_heading(query: Query, column: Column, rows: ResultPage) -> Heading:
    label = query.labels.get(column.name) or formatting.get_label(column.name)
    if column.type == "DOUBLE":
        format_spec = formatting.choose_number_format(column.name, [row[column.name] for row in rows.items])
    else:
        format_spec = ""
    return Heading(
        column.name,
        label,
        formatting.replace_column_names(column.description),
        column.type in _NUMBER_TYPES,
        format_spec,
        column.name in query.statistic_columns,
    )


def _get_css_class(name: str, value: Any) -> str:
    if name in ("change", "growth", "rank_change", "count_change", "lift") and value:
        return "up" if value > 0 else "down"
    if name == "status":
        return {"ok": "good", "up to date": "good", "failed": "bad", "no data": "idle"}.get(value, "warn")
    return "idle" if value is None or value is False else ""
