"""The explorer's server-rendered pages. The URL holds a page's complete state, so that any view can be shared."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import vl_convert
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, Response
from fastapi.staticfiles import StaticFiles

from groundswell import plots
from groundswell.subjects import SUBJECTS
from pipeline.web import schemas
from pipeline.web.context import QueryContext, can_read_people, open_context
from pipeline.web.formatting import format_choice
from pipeline.web.links import CARRIED_PARAMETERS, ENTITY_LINKS, build_link_url, build_url
from pipeline.web.queries import UnknownValueError, fetch_choices, is_valid_choice, resolve_parameters
from pipeline.web.sections import ALL_SECTIONS, ENTITY_SECTIONS, SECTIONS
from pipeline.web.snapshot import Snapshot, SnapshotProvider
from pipeline.web.specs import Page, Panel, Parameter, Plot, Query, Section
from pipeline.web.status import get_setup_hint, get_status, has_results
from pipeline.web.view_models import TEMPLATES, PanelView, build_views

VEGA_PATH = f"/vega-{version('vl-convert-python')}.js"
TEMPLATES.globals |= {"sections": SECTIONS, "vega_path": VEGA_PATH, "build_url": build_url}
TEMPLATES.filters["make_responsive"] = lambda view: plots.make_responsive(
    view.spec, view.plot.zoom, view.plot.keeps_aspect_ratio
)


@dataclass(frozen=True)
class PageState:
    """One page request.

    `requested` holds the validated URL parameters, and `values` each parameter's resolved value.
    `carried_values` are those that links pass on.
    """

    section: Section
    page: Page
    requested: dict[str, Any]
    values: dict[str, Any]
    carried_values: dict[str, Any]

    @property
    def path(self) -> str:
        return self.section.get_page_path(self.page)

    def format_heading(self) -> str:
        labels = {
            parameter.name: format_choice(parameter, self.values[parameter.name])
            for parameter in self.page.required_parameters
        }
        return self.page.heading.format(**self.values | labels)

    def get_sort(self, query: Query) -> str | None:
        return self.requested.get(f"{query.name}.sort")

    def get_page_number(self, query: Query) -> int:
        return self.requested.get(f"{query.name}.page", 1)

    def build_table_url(self, query: Query, sort: str | None, page_number: int = 1) -> str:
        """Return this page's URL with another `sort` and `page_number` for one table."""
        changes = {f"{query.name}.sort": sort, f"{query.name}.page": page_number if page_number > 1 else None}
        return f"{build_url(self.path, self.carried_values | self.requested | changes)}#{query.name}"

    def build_api_url(self, query: Query, suffix: str = "") -> str:
        """Return the API URL of one table's rows. The `suffix` ".csv" or ".xlsx" selects a download."""
        values = {parameter.name: self.values[parameter.name] for parameter in query.parameters}
        options = {"sort": self.get_sort(query), "for_spreadsheet": "true" if suffix == ".csv" else None}
        return build_url(self.section.get_api_path(query) + suffix, values | options)

    def build_chart_links(self, plot: Plot) -> list[dict[str, Any]]:
        """Return the plot's links with the current parameter values, for charts.js."""
        values = {name: str(value) for name, value in self.values.items() if value is not None}
        carried = {name: str(value) for name, value in self.carried_values.items()}
        links = [*plot.links.items(), *(() if self.section.is_personal else ENTITY_LINKS.items())]
        return [vars(link) | {"column": column, "values": values, "carried": carried} for column, link in links]

    def build_tab_url(self, page: Page) -> str:
        """Return the URL of another page of the section, keeping the artist and the parameters that both have."""
        shared = (parameter.name for parameter in page.parameters if parameter in self.page.parameters)
        values = {name: self.requested.get(name) for name in shared}
        names = {parameter.name for parameter in page.parameters}
        if "artists" in names and "artist" in self.values:
            values["artists"] = self.values["artist"]
        elif "artist" in names and self.requested.get("artists"):
            values["artist"] = self.requested["artists"][0]
        return build_url(self.section.get_page_path(page), values)


def add_explorer_routes(app: FastAPI, snapshots: SnapshotProvider) -> None:
    def add_page(section: Section, page: Page) -> None:
        @app.get(section.get_page_path(page), include_in_schema=False)
        def get_page(request: Request) -> Response:
            return _render_page(request, snapshots.get_latest(), section, page)

    for section in ALL_SECTIONS:
        for page in section.pages:
            add_page(section, page)

    @app.get("/api", include_in_schema=False)
    def get_api_index() -> Response:
        return _render_template("api.html", snapshots.get_latest(), paths=app.openapi()["paths"])

    @app.get(VEGA_PATH, include_in_schema=False)
    def get_vega_bundle() -> Response:
        headers = {"Content-Encoding": "gzip", "Cache-Control": "max-age=31536000, immutable"}
        return Response(_build_vega_bundle(), headers=headers, media_type="text/javascript")

    app.mount("/static", StaticFiles(packages=[("pipeline.web", "static")]))


def render_error_page(request: Request, snapshot: Snapshot | None, status_code: int, detail: str) -> Response:
    section = next((section for section in SECTIONS if section.name == request.url.path.split("/")[1]), None)
    return _render_template("problem.html", snapshot, status_code, section=section, detail=detail)


def _render_page(request: Request, snapshot: Snapshot, section: Section, page: Page) -> Response:
    requested = _parse_query_string(request, page)
    carried_values = _get_carried_values(request, requested)
    try:
        values = resolve_parameters(snapshot, page.parameters, requested, accepts_typos=True)
    except UnknownValueError as error:
        typed_values = {parameter.name: requested.get(parameter.name) for parameter in page.parameters}
        state = PageState(section, page, requested, typed_values | error.resolved_values, carried_values)
        return _render_not_found(snapshot, state, error)
    resolved = {name: values.get(name, value) for name, value in requested.items()}
    state = PageState(section, page, resolved, values, carried_values)
    if hint := _get_empty_page_hint(snapshot, state):
        return _render_state("empty.html", snapshot, state, hint=hint)
    views_by_panel = {
        panel: _build_views(snapshot, panel, state)
        for panel in page.panels
        if can_read_people.get() or not panel.is_personal
    }
    omitted_queries = [panel for panel, views in views_by_panel.items() if isinstance(panel, Query) and not views]
    with open_context(snapshot, values, carried_values) as context:
        related_urls = dict((page.iter_related_links or partial(_iter_related_urls, page=page))(context))
    return _render_state(
        "page.html",
        snapshot,
        state,
        choices=_fetch_dropdown_choices(snapshot, state),
        related_urls=related_urls,
        panels=[view for views in views_by_panel.values() for view in views],
        missing_hints=list(dict.fromkeys(query.missing_hint for query in omitted_queries if query.missing_hint)),
        corrected_names=[
            (requested[name], values[name])
            for name in ("name", "artist", "track")
            if name in requested and requested[name] != values[name] and section.name != "place"
        ],
        is_empty_home=section.name == "overview" and not snapshot.manifest.tables,
        stale_subjects=[
            name
            for name in SUBJECTS
            if (name == section.name or section in ENTITY_SECTIONS) and get_status(snapshot, name) == "stale"
        ],
    )


def _get_empty_page_hint(snapshot: Snapshot, state: PageState) -> str:
    """Return what to import or run if the page has nothing to show, or else ""."""
    name = state.section.name
    if name in SUBJECTS and not has_results(snapshot.manifest, name):
        return get_setup_hint(snapshot.manifest, name)
    if missing := [parameter for parameter in state.page.required_parameters if state.values[parameter.name] is None]:
        how_to_start = SUBJECTS[name if name in SUBJECTS else "trends"].how_to_start
        return f"The results name no {missing[0].label.lower()} yet. {how_to_start}"
    return ""


def _render_not_found(snapshot: Snapshot, state: PageState, error: UnknownValueError) -> Response:
    """Render the page's form with the requested values, and a link to each close match."""
    suggestions = {
        label: build_url(state.path, state.carried_values | state.requested | dict(values))
        for label, values in error.suggestions.items()
    }
    choices = _fetch_dropdown_choices(snapshot, state)
    return _render_state(
        "not_found.html", snapshot, state, 404, cause=error.cause, suggestions=suggestions, choices=choices
    )


def _fetch_dropdown_choices(snapshot: Snapshot, state: PageState) -> dict[Parameter, list[Any]]:
    choices = {}
    with open_context(snapshot, state.values) as context:
        for parameter in (parameter for parameter in state.page.parameters if parameter.control == "select"):
            choices[parameter] = fetch_choices(context, parameter) if parameter.choices_sql else [*parameter.options]
            if parameter.label == "Place":
                choices[parameter].sort(key=lambda place: (place != "all", format_choice(parameter, place)))
    return choices


def _get_carried_values(request: Request, requested: dict[str, Any]) -> dict[str, Any]:
    """Return the URL parameters that links pass on. A chart's `week` becomes the `date`."""
    values = {name: request.query_params.get(name) for name in CARRIED_PARAMETERS}
    values["date"] = requested.get("week") or values["date"]
    return {name: value for name, value in values.items() if value and value not in ("all", "include")}


def _iter_related_urls(context: QueryContext, page: Page) -> Iterator[tuple[str, str]]:
    """Yield (label, URL) for the page of the artist, song or place shown, or other pages about the same person."""
    for column in ("track", "artist", "place"):
        if context.values.get(column) not in (None, "all"):
            link = ENTITY_LINKS[column]
            if url := build_link_url(link, context.values, context.carried_values):
                yield f"Everything about this {link.path[1:]}", url
                break
    if page.search and page.search.entity:
        name = context[page.required_parameters[0].name]
        for section in SECTIONS:
            for other in section.pages:
                is_same_entity = other is not page and other.search and other.search.entity == page.search.entity
                if is_same_entity and is_valid_choice(context, other.required_parameters[0], name):
                    yield (
                        f"See in {section.name.capitalize()}",
                        build_url(section.get_page_path(other), {other.required_parameters[0].name: name}),
                    )


def _parse_query_string(request: Request, page: Page) -> dict[str, Any]:
    """Return the validated URL parameters, without defaults and the empty values of blank form fields."""
    query_params: dict[str, Any] = dict(request.query_params)
    for parameter in page.parameters:
        if parameter.control == "names":
            query_params[parameter.name] = list(
                dict.fromkeys(filter(None, request.query_params.getlist(parameter.name)))
            )
    non_empty = {name: value for name, value in query_params.items() if value}
    return schemas.build_page_params(page).model_validate(non_empty).model_dump(exclude_defaults=True)


def _build_views(snapshot: Snapshot, panel: Panel, state: PageState) -> list[PanelView]:
    with open_context(snapshot, state.values, state.carried_values) as context:
        if not isinstance(panel, Query):
            return build_views(context, panel)
        offset = (state.get_page_number(panel) - 1) * panel.page_size
        return build_views(context, panel, sort=state.get_sort(panel), offset=offset)


def _render_state(
    template: str, snapshot: Snapshot, state: PageState, status_code: int = 200, **template_values: Any
) -> Response:
    common = {"section": state.section, "page": state.page, "state": state, "carried_values": state.carried_values}
    return _render_template(template, snapshot, status_code, **common, **template_values)


def _render_template(
    template: str, snapshot: Snapshot | None, status_code: int = 200, **template_values: Any
) -> Response:
    common: dict[str, Any] = {
        "section": None,
        "carried_values": {},
        "status_code": status_code,
        "is_simulated": bool(snapshot and snapshot.manifest.is_simulated),
    }
    return HTMLResponse(
        TEMPLATES.get_template(template).render(common | template_values), status_code, {"Cache-Control": "no-cache"}
    )


@cache
def _build_vega_bundle() -> bytes:
    return gzip.compress(vl_convert.javascript_bundle().encode())  # type: ignore[call-arg]
