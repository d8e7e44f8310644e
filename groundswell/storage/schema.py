"""Table declarations, the one source of Parquet types, checks, Dagster's column metadata and the reference docs."""

from dataclasses import dataclass, replace
from typing import Literal, Self


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # A DuckDB type.
    description: str
    nullable: bool = False
    # These three tell `forget` where a person can appear. Pseudonymised exports use the first too.
    is_personal: bool = False  # The value is a listener's or member's name or id.
    may_mention_person: bool = False  # Free text, such as a path or an error message.
    is_listen_time: bool = False  # In a record table, the time of one listener's listen.

    def as_nullable(self) -> Self:
        return replace(self, nullable=True)

    def with_name(self, name: str, description: str) -> Self:
        return replace(self, name=name, description=description)


@dataclass(frozen=True)
class Rule:
    """A check that every row must pass: `condition` is SQL, and NULL passes.

    Rows that break a blocking rule are never committed. Any other rule only shows as a failed check.
    """

    name: str
    description: str
    condition: str
    is_blocking: bool = True


@dataclass(frozen=True)
class Table:
    """Rows stored as Parquet.

    Raw rows are kept as they arrived, records are append-only, and derived rows can be rebuilt.
    Rows are stored in `key` order and must be unique by it; without a key they keep their input order.
    `dated_by` names the column by whose month the rows are stored, replaced and invalidated.
    A nullable column that is added to a raw or record table is NULL in the rows stored before.
    """

    name: str
    grain: str
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    kind: Literal["raw", "record", "derived"] = "derived"
    dated_by: str | None = None
    rules: tuple[Rule, ...] = ()

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def signature(self) -> list[str]:
        """Each column as `name TYPE`."""
        return [f"{column.name} {column.type}" for column in self.columns]


@dataclass(frozen=True)
class View:
    """A query over other tables or views, most often to show names where a large table holds ids."""

    name: str
    grain: str
    columns: tuple[Column, ...]
    sql: str
    reads: tuple[Table | View, ...]


def get_base_tables(declaration: Table | View) -> list[Table]:
    """The tables whose files a table or view reads."""
    if isinstance(declaration, Table):
        return [declaration]
    return list(dict.fromkeys(table for source in declaration.reads for table in get_base_tables(source)))
