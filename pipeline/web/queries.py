"""Executes declared queries: resolves and validates their parameters, then sorts and paginates their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyRelation

from groundswell.entities.places import is_name_of_city
from groundswell.errors import UserError
from groundswell.storage.views import quote_identifier
from pipeline.web.context import QueryContext, open_context
from pipeline.web.formatting import format_choice
from pipeline.web.names import fold_place, fold_text
from pipeline.web.snapshot import Snapshot
from pipeline.web.specs import FIRST, REQUIRED, Parameter, Query

MAX_CHOICES = 500
DEFAULT_NAME_COUNT = 4  # The length of the default value of a `names` parameter.

# Listeners' and members' names are ids, so they are never folded.
_FOLDING_FUNCTIONS = dict.fromkeys(("artist", "artists", "track", "genre"), fold_text) | {"place": fold_place}

type Row = dict[str, Any]


class UnknownValueError(UserError):
    """A parameter names an artist, member, place or date that has no results. Maps to HTTP 404.

    `suggestions` maps the label of each close match to the parameter values that select it.
    """

    def __init__(self, cause: str, suggestions: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self.cause, self.suggestions = cause, suggestions or {}
        self.resolved_values: dict[str, Any] = {}  # Of the parameters before the unknown one.
        super().__init__(f"{cause} Did you mean “{next(iter(suggestions))}”?" if suggestions else cause)


@dataclass(frozen=True)
class ResultPage:
    """One page of a query's rows, and the number of rows on all pages."""

    items: list[Row]
    total: int


def fetch_page(
    context: QueryContext, query: Query, sort: str | None = None, limit: int = 100, offset: int = 0
) -> ResultPage:
    """Return up to `limit` rows from `offset`. `sort` is a column name, prefixed with `-` for descending order."""
    rows = context.fetch_all(f"{_prepare_sql(context, query, sort)} LIMIT {limit} OFFSET {offset}")
    is_last_page = len(rows) < limit and (len(rows) > 0 or offset == 0)
    total = offset + len(rows) if is_last_page else context.fetch_all(f"SELECT count(*) FROM ({query.sql})")[0][0]
    return ResultPage([dict(zip(query.column_names, row, strict=True)) for row in rows], total)


def fetch_rows(context: QueryContext, query: Query, limit: int, sort: str | None = None) -> list[Row]:
    """Return the query's first `limit` rows, without counting the rest."""
    if query.required_table and not context.snapshot.has_rows(query.required_table):
        return []
    rows = context.fetch_all(f"{_prepare_sql(context, query, sort)} LIMIT {limit}")
    return [dict(zip(query.column_names, row, strict=True)) for row in rows]


def build_relation(context: QueryContext, query: Query, sort: str | None = None) -> DuckDBPyRelation:
    """Return all of the query's rows, in the same order as `fetch_page`."""
    sql = _prepare_sql(context, query, sort)
    return context.db.sql(sql, params=context.get_bindings(sql))


def fetch_max_abs(context: QueryContext, query: Query, column: str) -> float:
    """Return the maximum absolute value of `column` over all of the query's rows, or 0 if there are none."""
    return context.fetch_all(f"SELECT max(abs({column})) FROM ({query.sql})")[0][0] or 0


def fetch_choices(context: QueryContext, parameter: Parameter, limit: int = MAX_CHOICES) -> list[Any]:
    """Return the first `limit` valid values of `parameter`."""
    return [value for (value,) in context.fetch_all(f"FROM ({parameter.choices_sql}) LIMIT {limit}")]


def resolve_parameters(
    snapshot: Snapshot, parameters: Sequence[Parameter], requested: Mapping[str, Any], *, accepts_typos: bool = False
) -> dict[str, Any]:
    """Return each parameter's value from `requested`, or its default if that is missing or None.

    An artist, song or place resolves to the home's spelling. Raises `UnknownValueError` for a value without results.
    """
    with open_context(snapshot, {}) as context:
        try:
            for parameter in parameters:
                value = requested.get(parameter.name)
                if parameter.resolve:
                    value = parameter.resolve(context, requested, accepts_typos)
                elif value is None:
                    value = _get_default(context, parameter)
                elif parameter.choices_sql and isinstance(value, list):
                    value = [_resolve_choice(context, parameter, item) for item in value]
                elif parameter.choices_sql:
                    value = _resolve_choice(context, parameter, value)
                context.values[parameter.name] = value
        except UnknownValueError as error:
            error.resolved_values = context.values
            raise
        return context.values


def is_valid_choice(context: QueryContext, parameter: Parameter, value: Any) -> bool:
    sql = f"FROM ({parameter.choices_sql}) choices(name) WHERE name = $requested LIMIT 1"
    return bool(context.fetch_all(sql, requested=value))


def _prepare_sql(context: QueryContext, query: Query, sort: str | None) -> str:
    """Run the query's `prepare` hook, and return its SQL with the declared column types and a total order."""
    if query.prepare:
        query.prepare(context)
    casts = ", ".join(
        f"{quote_identifier(column.name)}::{column.type} AS {quote_identifier(column.name)}" for column in query.columns
    )
    order_by = query.order_by
    if sort:
        direction = "DESC" if sort.startswith("-") else "ASC"
        order_by = f"{quote_identifier(sort.lstrip('-'))} {direction} NULLS LAST, {order_by}"
    return f"SELECT {casts} FROM ({query.sql}) ORDER BY {order_by}"


def _get_default(context: QueryContext, parameter: Parameter) -> Any:
    if parameter.default not in (FIRST, REQUIRED):
        return parameter.default
    if parameter.control == "names":
        return fetch_choices(context, parameter, DEFAULT_NAME_COUNT)
    choices = fetch_choices(context, parameter, 1)
    return choices[0] if choices else None


def _resolve_choice(context: QueryContext, parameter: Parameter, value: Any) -> Any:
    """Return `value` if it is a choice, or else the only choice with the same folded key or for the same city."""
    if is_valid_choice(context, parameter, value):
        return value
    if fold := _FOLDING_FUNCTIONS.get(parameter.name):
        choices, key = context.fetch_all(f"SELECT DISTINCT * FROM ({parameter.choices_sql})"), fold(value)
        matches = [choice for (choice,) in choices if fold(choice) == key]
        if not matches and parameter.name == "place":
            matches = [choice for (choice,) in choices if is_name_of_city(value, choice)]
        if len(matches) == 1:
            return matches[0]
    cause = f"There are no results for the {parameter.label.lower()} “{value}”."
    if parameter.control == "select":
        labels = ", ".join(format_choice(parameter, choice) for choice in fetch_choices(context, parameter, 20))
        raise UnknownValueError(f"{cause} Choose from {labels}." if labels else cause)
    source = f"FROM ({parameter.choices_sql}) choices(name)"
    if parameter.control == "date":
        sql = f"{source} ORDER BY abs(name - $requested), name LIMIT 1"
    else:
        similarity = "jaro_winkler_similarity(lower(name), lower($requested))"
        sql = f"{source} WHERE {similarity} > 0.8 ORDER BY {similarity} DESC, name LIMIT 1"
    nearest = context.fetch_all(sql, requested=value)
    raise UnknownValueError(cause, {str(choice): {parameter.name: choice} for (choice,) in nearest})
