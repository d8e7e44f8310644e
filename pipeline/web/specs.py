"""Declarations of sections, pages and panels. One `Query` yields an API route, a table on a page and its downloads."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from fastapi import FastAPI
from markupsafe import Markup
from pydantic import BeforeValidator

from groundswell.plots import Chart
from groundswell.storage.home import Home
from groundswell.storage.schema import Column, Table, View
from pipeline.web.context import QueryContext

REQUIRED: Any = ...  # Required in the API. A page defaults to the first choice.
FIRST: Any = object()  # Defaults to the first choice, or the first few for a `names` control.


@dataclass(frozen=True, eq=False)
class Parameter:
    """A URL query parameter. A value that is not of `type` gives a 422, and one that `choices_sql` does not list a 404.

    `choices_sql` selects one column, with the default first. It may reference the preceding parameters as `$name`.
    """

    name: str
    label: str
    description: str
    type: Any = str
    default: Any = REQUIRED
    choices_sql: str = ""
    control: Literal["select", "name", "names", "date", "none"] = "select"
    suggestion_kind: str = ""  # The `SearchSource.kind` that autocompletes the value.
    options: tuple[Any, ...] = ()  # Fixed choices, for a parameter without `choices_sql`.
    option_labels: Mapping[Any, str] = field(default_factory=dict)
    # Replaces the validation against `choices_sql`. It receives all requested values, and whether to accept typos.
    resolve: Callable[[QueryContext, Mapping[str, Any], bool], Any] | None = None


@dataclass(frozen=True)
class Link:
    """A cell's hyperlink.

    `sources` maps each parameter of the page at `path` to the column or parameter that supplies it.
    """

    path: str
    sources: Mapping[str, str]


def make_link(path: str, /, **sources: str) -> Link:
    return Link(path, sources)


@dataclass(frozen=True, eq=False)
class Query:
    """A table panel and its API route.

    `sql` references parameters as `$name`. `prepare` runs first, and may register frames for it to read. `order_by`
    must be a total order, so that pages never overlap.
    """

    name: str
    title: str
    description: str
    sql: str
    columns: tuple[Column, ...]
    order_by: str
    parameters: tuple[Parameter, ...] = ()
    prepare: Callable[[QueryContext], None] | None = None
    links: Mapping[str, Link] = field(default_factory=dict)  # Additions to `links.ENTITY_LINKS`, and overrides.
    labels: Mapping[str, str] = field(default_factory=dict)  # Overrides of the default column labels.
    hidden_columns: tuple[str, ...] = ()  # Columns for the API and its CSV only.
    statistic_columns: tuple[str, ...] = ()  # Displayed only while "How this is computed" is open.
    note_columns: tuple[str, ...] = ()  # Displayed once, above the table, if all rows of a page have the same value.
    method: str = ""  # The text of "How this is computed".
    required_table: str = ""  # If this table has no rows, a page omits the panel without running `sql`.
    missing_hint: str = ""  # What would fill the table. A page lists the hints of the tables that it omits.
    bar_column: str = ""  # A column that is also drawn as bars.
    audio_column: str = ""  # A column of audio file paths, which get a play button.
    empty_message: str = ""  # Shown if there are no rows. Without a message, an empty table is omitted.
    page_size: int = 15
    report_row_limit: int = 10
    is_half_width: bool = False
    is_summary: bool = False  # The single row is displayed as summary cards.
    # Set if `sql` only filters this table by the one parameter, so that its rows can be cached.
    cached_table: Table | None = None
    # Registers a JSON route at the given path in place of the generic one. The page and the CSV still use `sql`.
    add_json_route: Callable[[FastAPI, str, Home], None] | None = None

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def is_personal(self) -> bool:
        """Whether it names listeners or members. It then needs the token, and an open page omits it without."""
        return any(column.is_personal for column in self.columns)


@dataclass(frozen=True, eq=False)
class Plot:
    """A chart panel, with a `description` of how to read it. A chart without data is omitted.

    `build_chart` returns an Altair chart, or a list of Vega-Lite specs, each of which gets a card.
    """

    build_chart: Callable[[QueryContext], Chart | list[dict[str, Any]]]
    description: str = ""
    parameters: tuple[Parameter, ...] = ()
    zoom: Literal["", "x", "xy"] = ""
    links: Mapping[str, Link] = field(default_factory=dict)
    is_half_width: bool = False
    keeps_aspect_ratio: bool = False
    is_personal: bool = False  # As `Query.is_personal`.
    required_table: str = ""  # As `Query.required_table`.


@dataclass(frozen=True, eq=False)
class Findings:
    """The sentences that open a page. They must name no listener or member."""

    iter_sentences: Callable[[QueryContext], Iterable[Markup]]
    parameters: tuple[Parameter, ...] = ()
    empty_message: str = ""
    is_personal = False
    required_table = ""


type Panel = Query | Plot | Findings


@dataclass(frozen=True)
class SearchSource:
    """A page's search entries. `sql` selects `name`, `detail` and a column for each required parameter."""

    kind: str
    sql: str
    entity: str = ""  # Pages with the same entity type link to each other if both have the name.


@dataclass(frozen=True, eq=False)
class Page:
    """One tab of a section, served at the section's path plus `slug`."""

    slug: str
    tab: str
    panels: tuple[Panel, ...]
    heading: str = ""  # A format string over the parameters, such as `{artist}`.
    search: SearchSource | None = None
    # Yields (label, URL) for pages with more on the same entity.
    iter_related_links: Callable[[QueryContext], Iterable[tuple[str, str]]] | None = None

    @property
    def required_parameters(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.default is REQUIRED]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(dict.fromkeys(parameter for panel in self.panels for parameter in panel.parameters))


@dataclass(frozen=True, eq=False)
class Section:
    """The pages, report panels and API routes of one subject or kind of entity, or of the overview or search."""

    name: str
    pages: tuple[Page, ...]
    # These must name no listener or member, because a report is shared and `groundswell forget` cannot erase it.
    report_panels: tuple[Panel, ...] = ()
    api_only_queries: tuple[Query, ...] = ()  # Queries without a table on any page, such as the data of charts.
    is_personal: bool = False  # Whether its routes name listeners or members, and so always need the token.

    @property
    def queries(self) -> list[Query]:
        panels = (*(panel for page in self.pages for panel in page.panels), *self.api_only_queries)
        return list(dict.fromkeys(panel for panel in panels if isinstance(panel, Query)))

    def get_api_path(self, query: Query) -> str:
        return f"/api/{self.name}/{query.name}"

    def get_page_path(self, page: Page) -> str:
        """Return the page's URL path. The overview section is served at the root."""
        prefix = "" if self.name == "overview" else self.name
        return "/" + "/".join(filter(None, (prefix, page.slug)))


def make_enum_parameter(name: str, label: str, description: str, *options: Any) -> Parameter:
    """Return a parameter with fixed `options`, of which the first is the default."""

    def parse_option(value: Any) -> Any:
        """Convert URL text such as "7" to the option 7. Any other value is left for `Literal` to reject."""
        return next((option for option in options if str(option) == value), value)

    annotation = Annotated[Literal[options], BeforeValidator(parse_option)]  # type: ignore[valid-type]
    return Parameter(name, label, description, annotation, options[0], options=options)


def select_columns(names: str, *sources: Table | View | Column) -> tuple[Column, ...]:
    """Return the columns in the space-separated `names`, each from the first of `sources` that declares it."""
    columns = [column for source in sources for column in ((source,) if isinstance(source, Column) else source.columns)]
    by_name = {column.name: column for column in reversed(columns)}
    return tuple(by_name[name] for name in names.split())
