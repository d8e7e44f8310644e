"""The pydantic models of each query's request parameters and response body."""

from collections.abc import Sequence
from datetime import date, datetime
from functools import cache
from types import GenericAlias
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model
from starlette.datastructures import QueryParams

from pipeline.web.specs import FIRST, REQUIRED, Page, Parameter, Query

DEFAULT_LIMIT, MAX_LIMIT, MAX_OFFSET = 100, 1000, 10**9
MAX_NAME_LENGTH = 2000  # Two percent-encoded names fit the HTTP parser's limit of 64 kB.
_PYTHON_TYPES = {"VARCHAR": str, "DOUBLE": float, "BOOLEAN": bool, "DATE": date, "TIMESTAMP": datetime}

Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]


class Problem(BaseModel):
    detail: str = Field(description="What is wrong, and what to do about it.")


@cache
def _build_query_params(query: Query) -> type[BaseModel]:
    """Return the model of a query's parameters and sort. It rejects unknown ones."""
    fields = {parameter.name: _build_field(parameter, parameter.default is REQUIRED) for parameter in query.parameters}
    return create_model("Query", __config__=ConfigDict(extra="forbid"), **fields, sort=_build_sort_field(query))


@cache
def _build_download_params(query: Query) -> type[BaseModel]:
    return create_model("Download", __base__=_build_query_params(query), for_spreadsheet=(bool, False))


def parse_download_params(query: Query, query_params: QueryParams) -> dict[str, Any]:
    """Return a download's validated URL parameters. Raises pydantic's `ValidationError`."""
    lists = {parameter.name for parameter in query.parameters if parameter.control == "names"}
    values = {name: query_params.getlist(name) if name in lists else value for name, value in query_params.items()}
    return _build_download_params(query).model_validate(values).model_dump()


@cache
def build_api_params(query: Query) -> type[BaseModel]:
    """Return the model of a JSON route's URL parameters: the query's, with `limit` and `offset`."""
    return create_model(
        "Request",
        __base__=_build_query_params(query),
        limit=(int, Field(DEFAULT_LIMIT, ge=1, le=MAX_LIMIT, description="The most rows to return.")),
        offset=(int, Field(0, ge=0, le=MAX_OFFSET, description="Rows to skip.")),
    )


@cache
def build_page_params(page: Page) -> type[BaseModel]:
    """Return the model of a page's URL parameters, with a sort and a page number for each table.

    Unknown parameters are ignored, because chat and email clients add them to links.
    """
    fields = {parameter.name: _build_field(parameter, is_required=False) for parameter in page.parameters}
    for query in (panel for panel in page.panels if isinstance(panel, Query)):
        fields[f"{query.name}.sort"] = _build_sort_field(query)
        fields[f"{query.name}.page"] = (int, Field(1, ge=1, le=MAX_OFFSET))
    return create_model("PageRequest", **fields)


def build_response_model(section: str, query: Query) -> type[BaseModel]:
    name = f"{section} {query.name}".title().replace(" ", "").replace("-", "")
    fields: dict[str, Any] = {}
    for column in query.columns:
        type_ = _PYTHON_TYPES.get(column.type, int)
        fields[column.name] = (type_ | None if column.nullable else type_, Field(description=column.description))
    items: Any = GenericAlias(list, create_model(f"{name}Row", **fields))
    return create_model(
        name,
        items=(items, ...),
        total=(int, Field(description="Rows on all pages.")),
        limit=(int, ...),
        offset=(int, ...),
        is_simulated=(bool, Field(description="Whether the home is a demo's, with made-up data.")),
    )


def format_validation_errors(errors: Sequence[Any]) -> str:
    """Return one sentence for each of pydantic's validation `errors`."""
    sentences = []
    for error in errors:
        name = next(part for part in reversed(error["loc"]) if isinstance(part, str))
        if error["type"] == "missing":
            sentences.append(f"The parameter {name} is missing.")
        elif error["type"] == "extra_forbidden":
            sentences.append(f"There is no parameter {name}; /api lists those of each route.")
        else:
            sentences.append(f"The parameter {name} is wrong: {error['msg']}.")
    return " ".join(sentences)


def _build_field(parameter: Parameter, is_required: bool) -> Any:
    default = parameter.default
    if is_required:
        default = ...
    elif default in (FIRST, REQUIRED):
        default = None  # `resolve_parameters` replaces it with the first choice.
    return Name if parameter.type is str else parameter.type, Field(default, description=parameter.description)


def _build_sort_field(query: Query) -> Any:
    choices = tuple(f"{sign}{name}" for name in query.column_names for sign in ("", "-"))
    return Literal[choices], Field(None, description="A column to sort by; with a minus before it, largest first.")
