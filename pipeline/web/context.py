"""The per-request state that queries and plots receive: a snapshot, a DuckDB cursor and parameter values."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from pipeline.web.snapshot import Snapshot

# Whether this request may see listeners' and members' names. A query on an open page binds it as `$can_read_people`.
can_read_people = ContextVar("can_read_people", default=False)


@dataclass(frozen=True)
class QueryContext:
    """Parameter values by name, and a private cursor on `snapshot`. `context[name]` returns one value."""

    snapshot: Snapshot
    db: DuckDBPyConnection
    values: dict[str, Any]
    carried_values: Mapping[str, Any] = field(default_factory=dict)  # URL parameters that links pass on.

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def fetch_all(self, sql: str, **extra_values: Any) -> list[tuple[Any, ...]]:
        """Execute `sql`, binding each `$name` from `extra_values` or else `values`, and return all rows."""
        return self.db.execute(sql, self.get_bindings(sql, **extra_values)).fetchall()

    def register_cached(self, name: str, sql: str, **extra_values: Any) -> None:
        """Register the result of `sql` as `name`, so that a page's panels share one scan of the lake.

        The result is cached per snapshot, so `sql` must not read a registered frame.
        """
        bindings = tuple(self.get_bindings(sql, **extra_values).items())
        self.db.register(name, self.snapshot.call_cached(_fetch_arrow_table, sql, bindings))

    def get_bindings(self, sql: str, **extra_values: Any) -> dict[str, Any]:
        """Return only the values that `sql` references, because DuckDB rejects unused parameters."""
        values = self.values | extra_values | {"can_read_people": can_read_people.get()}
        return {name: values[name] for name in re.findall(r"\$([a-z_]+)", sql)}


@contextmanager
def open_context(
    snapshot: Snapshot, values: Mapping[str, Any], carried_values: Mapping[str, Any] | None = None
) -> Iterator[QueryContext]:
    """Open a cursor on `snapshot`. Frames registered on it are invisible to other requests."""
    with snapshot.db.cursor() as db:
        yield QueryContext(snapshot, db, dict(values), carried_values or {})


def _fetch_arrow_table(snapshot: Snapshot, sql: str, bindings: tuple[tuple[str, Any], ...]) -> pa.Table:
    with snapshot.db.cursor() as db:
        return db.sql(sql, params=dict(bindings)).to_arrow_table()
