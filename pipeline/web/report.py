"""The report: one self-contained HTML file, because email clients neither run scripts nor fetch external files."""

import base64
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from groundswell import plots
from groundswell.errors import UserError
from groundswell.storage.home import Home
from groundswell.subjects import SUBJECTS
from pipeline.web import status
from pipeline.web.context import open_context
from pipeline.web.queries import resolve_parameters
from pipeline.web.sections import SECTIONS, overview
from pipeline.web.sections.entities import artist as artist_page
from pipeline.web.sections.entities.parameters import ARTIST_NAME
from pipeline.web.snapshot import READ_ERRORS, Snapshot, format_read_error
from pipeline.web.specs import Panel, Query
from pipeline.web.view_models import TEMPLATES, ChartView, PanelView, TableView, build_views

CHART_WIDTH = 340  # Of the plot area. Close to a phone's width, so that an image's text stays legible there.
MAX_ARTIST_CHARTS = 2  # Keeps an artist's report within two printed pages.


def write_report(home: Home, path: Path | None = None, *, artist: str | None = None) -> Path:
    """Write the latest results, or one `artist`'s, atomically to `path`, and return the path.

    The default is `report.html` in the home, or `report-<artist>.html`.
    """
    target = path or home.path / ("report.html" if artist is None else f"report-{_format_slug(artist)}.html")
    if path is None:
        home.path.mkdir(parents=True, exist_ok=True)
    elif path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise UserError(
            f"Cannot write the report to {path}. Name a file that ends in .html, in a directory that exists."
        )
    try:
        snapshot = Snapshot(home)
        html = _render_report(snapshot) if artist is None else _render_artist_report(snapshot, artist)
    except READ_ERRORS as error:
        raise UserError(format_read_error(error)) from error
    temporary_file = target.with_name(f".{secrets.token_hex(4)}.html")
    try:
        temporary_file.write_text(html, encoding="utf-8")
        return temporary_file.replace(target)
    finally:
        temporary_file.unlink(missing_ok=True)


def _format_slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower())[:60].strip("-")


def _render_report(snapshot: Snapshot) -> str:
    manifest = snapshot.manifest
    views_by_section = {
        section.name: _build_views(snapshot, section.report_panels)
        for section in SECTIONS
        if section.name not in SUBJECTS or status.has_results(manifest, section.name)
    }
    views_by_section["freshness"] = _build_views(snapshot, overview.FRESHNESS_PANELS)
    hints = {name: status.get_setup_hint(manifest, name) for name in SUBJECTS if name not in views_by_section}
    return _render_template(snapshot, "Groundswell report", views_by_section, hints)


def _render_artist_report(snapshot: Snapshot, artist: str) -> str:
    name = resolve_parameters(snapshot, (ARTIST_NAME,), {"name": artist})["name"]
    views = _build_views(snapshot, artist_page.SECTION.report_panels, name=name)
    omitted_charts = [view for view in views if isinstance(view, ChartView)][MAX_ARTIST_CHARTS:]
    return _render_template(snapshot, name, {"artist": [view for view in views if view not in omitted_charts]}, {})


def _render_template(
    snapshot: Snapshot, title: str, views_by_section: dict[str, list[PanelView]], hints: dict[str, str]
) -> str:
    is_simulated = snapshot.manifest.is_simulated
    return TEMPLATES.get_template("report.html").render(
        title=title,
        views_by_section=views_by_section,
        hints=hints,
        stale_subjects=[name for name in SUBJECTS if status.get_status(snapshot, name) == "stale"],
        render_image=partial(_render_image, is_simulated=is_simulated),
        is_simulated=is_simulated,
        now=datetime.now(UTC),
    )


def _render_image(view: ChartView, is_simulated: bool) -> str:
    """Return the chart as a data URL of a PNG, at twice the resolution."""
    spec: dict[str, Any] = view.spec | {"width": CHART_WIDTH}
    if "layer" in spec:
        spec["layer"] = [{key: value for key, value in layer.items() if key != "width"} for layer in spec["layer"]]
    if is_simulated:
        spec["title"] = {"text": "Simulated", "fontSize": 11}
    return f"data:image/png;base64,{base64.b64encode(plots.render_png(spec, scale=2)).decode()}"


def _build_views(snapshot: Snapshot, panels: Iterable[Panel], **requested: str) -> list[PanelView]:
    views = []
    for panel in panels:
        with open_context(snapshot, resolve_parameters(snapshot, panel.parameters, requested)) as context:
            views += build_views(context, panel, limit=panel.report_row_limit if isinstance(panel, Query) else 0)
    return [view for view in views if not isinstance(view, TableView) or view.total]
