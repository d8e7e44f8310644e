"""Read-only DuckDB views over the files that a manifest lists. `resources.lake` is the write side."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import duckdb

from groundswell.storage.home import Home
from groundswell.storage.manifest import DataFile, Manifest
from groundswell.storage.schema import Table, View
from groundswell.subjects import get_declarations


def connect(home: str | Path | None = None) -> duckdb.DuckDBPyConnection:
    """An in-memory connection with every view, as of the latest commit.

    It holds no lock, so it never blocks a run. Connect again to see newer results.
    """
    resolved_home = Home.find(home)
    db = create_connection()
    create_views(db, resolved_home, resolved_home.read_manifest(), get_declarations().values())
    return db


def create_connection(
    path: str | Path = ":memory:", *, storage_version: str | None = None
) -> duckdb.DuckDBPyConnection:
    """`storage_version` is the oldest DuckDB that must be able to open a new file."""
    config: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}
    if storage_version:
        config["storage_compatibility_version"] = storage_version
    db = duckdb.connect(path, config=config)
    db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


def create_views(
    db: duckdb.DuckDBPyConnection,
    home: Home,
    manifest: Manifest,
    declarations: Iterable[Table | View],
    *,
    are_files_verified: bool = False,
) -> None:
    """Create or replace the views of `declarations`, and of all that they read.

    Only a view over unverified files is bound now, so that `create_view` can name a corrupt table.
    """
    for declaration in sort_by_dependency(declarations):
        query = get_view_sql(home, manifest, declaration)
        if isinstance(declaration, Table) and not are_files_verified and manifest.get_state(declaration).files:
            create_view(db, declaration, query)
        else:
            db.execute(f"CREATE OR REPLACE VIEW {declaration.name} WITH (DEFER_BINDING) AS {query}")


def create_view(db: duckdb.DuckDBPyConnection, declaration: Table | View, query: str) -> None:
    """A table with an unreadable file gets a view that raises when queried, so that the other views still work."""
    name = declaration.name
    try:
        db.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        if isinstance(declaration, View):
            raise
        message = quote_literal(f"{name} has a corrupt or missing file; see `groundswell check`. {error}")
        db.execute(f"CREATE OR REPLACE VIEW {name} AS SELECT {build_select_list(declaration)} WHERE error({message})")


def sort_by_dependency(declarations: Iterable[Table | View]) -> list[Table | View]:
    """`declarations` and all that they read, in topological order."""
    ordered: dict[str, Table | View] = {}
    for declaration in declarations:
        sources = sort_by_dependency(declaration.reads) if isinstance(declaration, View) else []
        for item in (*sources, declaration):
            ordered[item.name] = item
    return list(ordered.values())


def get_view_sql(home: Home, manifest: Manifest, declaration: Table | View) -> str:
    if isinstance(declaration, View):
        return declaration.sql
    state = manifest.get_state(declaration)
    scan_sql = build_scan_sql(home.lake, declaration, state.files)
    if state.columns == declaration.signature:
        return scan_sql
    # A home of an earlier format is readable before its migration.
    stored_names = [column.partition(" ")[0] for column in state.columns]
    return f"SELECT {build_select_list(declaration, stored_names)} FROM ({scan_sql})"


def build_scan_sql(directory: Path, table: Table, files: Iterable[DataFile]) -> str:
    """A query for the rows of `files`; with no files, an empty table that has the declared columns."""
    paths = ", ".join(quote_literal(directory / file.path) for file in files)
    if paths:
        return f"SELECT * FROM read_parquet([{paths}], hive_partitioning = false)"
    return f"SELECT {build_select_list(table)} LIMIT 0"


def build_select_list(table: Table, available_names: Collection[str] = ()) -> str:
    """The declared columns, cast to their types, with NULL for those outside `available_names`."""
    expressions = []
    for column in table.columns:
        name = quote_identifier(column.name)
        expressions.append(f"{name if column.name in available_names else 'NULL'}::{column.type} AS {name}")
    return ", ".join(expressions)


def quote_literal(text: str | Path) -> str:
    """A string literal, for SQL that cannot take bound values, such as a view's definition."""
    return "'" + str(text).replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
