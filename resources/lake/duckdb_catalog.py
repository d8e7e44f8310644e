"""Keeps `groundswell.duckdb`, the catalog of views for SQL tools, consistent with the manifest."""

import shutil
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import xxhash
from pydantic import BaseModel, ValidationError

from groundswell.storage.home import Home
from groundswell.storage.manifest import Manifest
from groundswell.storage.schema import Table, View
from groundswell.storage.views import (
    create_connection,
    create_view,
    get_view_sql,
    quote_identifier,
    quote_literal,
    sort_by_dependency,
)
from groundswell.subjects import get_declarations
from resources.lake.parquet import compute_digest

SAVED_CATALOG_GLOB = "groundswell.saved-*.duckdb"
STORAGE_VERSION = "v1.0.0"  # So that DuckDB 1.4 and later open the file.


class CatalogState(BaseModel):
    commit: int = -1
    home_path: str = ""  # The views hold absolute paths.
    file_digest: str = ""  # Of the public file as it was written, to detect a user's changes.
    view_digests: dict[str, str] = {}


def is_catalog_stale(home: Home, manifest: Manifest) -> bool:
    state = _read_state(home)
    is_current = home.catalog_file.exists() and (state.commit, state.home_path) == (manifest.commit, ascii(home.path))
    return manifest.commit > 0 and not is_current


def refresh_catalog(home: Home, manifest: Manifest) -> None:
    """Replace the catalog. The caller holds the commit lock.

    The views are kept in a master copy that nobody else opens, so only those that changed are created again,
    and a notebook's lock on the public copy never matters.
    """
    master, state = home.lake / "catalog.duckdb", _read_state(home)
    _get_state_path(home).write_text(state.model_copy(update={"view_digests": {}}).model_dump_json())  # For a kill.
    try:
        view_digests = _update_master(master, home, manifest, state.view_digests if master.exists() else {})
    except duckdb.Error:  # The master copy or a table's file is corrupt.
        view_digests = _update_master(master, home, manifest, {}, is_atomic=False)
    if view_digests != state.view_digests or not home.catalog_file.exists():
        _save_user_objects(home, state)
        temporary_path = shutil.copyfile(master, home.lake / "catalog.next")
        state.file_digest = compute_digest(temporary_path)
        temporary_path.replace(home.catalog_file)
    state.commit, state.home_path, state.view_digests = manifest.commit, ascii(home.path), view_digests
    _get_state_path(home).write_text(state.model_dump_json())


def _get_state_path(home: Home) -> Path:
    return home.lake / "catalog.json"


def _read_state(home: Home) -> CatalogState:
    with suppress(FileNotFoundError, ValidationError):
        return CatalogState.model_validate_json(_get_state_path(home).read_bytes())
    return CatalogState()


def _update_master(
    master: Path, home: Home, manifest: Manifest, stored_digests: dict[str, str], *, is_atomic: bool = True
) -> dict[str, str]:
    """Create the views that differ from `stored_digests`, and return every view's digest. With none, start afresh."""
    for path in () if stored_digests else home.lake.glob(f"{master.name}*"):
        path.unlink()
    digests = {}
    with create_connection(master, storage_version=STORAGE_VERSION) as db:
        if is_atomic:
            db.begin()
        for declaration in sort_by_dependency(get_declarations().values()):
            query, comments = get_view_sql(home, manifest, declaration), _build_comments_sql(declaration)
            digests[declaration.name] = xxhash.xxh3_64_hexdigest(f"{query}{comments}".encode(errors="replace"))
            if stored_digests.get(declaration.name) != digests[declaration.name]:
                create_view(db, declaration, query)
                db.execute(comments)
        db.commit()
    return digests


def _build_comments_sql(declaration: Table | View) -> str:
    statements = [f"COMMENT ON VIEW {declaration.name} IS {quote_literal(declaration.grain)}"]
    statements += [
        f"COMMENT ON COLUMN {declaration.name}.{quote_identifier(column.name)} IS {quote_literal(column.description)}"
        for column in declaration.columns
    ]
    return ";".join(statements)


def _save_user_objects(home: Home, state: CatalogState) -> None:
    """If a tool such as dbt wrote into the public file, keep that file under another name, and say so."""
    write_ahead_log = Path(f"{home.catalog_file}.wal")
    if home.catalog_file.exists() and (
        write_ahead_log.exists() or compute_digest(home.catalog_file) != state.file_digest
    ):
        saved_path = home.path / SAVED_CATALOG_GLOB.replace("*", f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}")
        home.catalog_file.rename(saved_path)
        if write_ahead_log.exists():
            write_ahead_log.rename(f"{saved_path}.wal")
        if _has_user_objects(saved_path, [*get_declarations(), *state.view_digests]):
            print(describe_saved_catalog(saved_path), file=sys.stderr)
        else:
            for path in home.path.glob(f"{saved_path.name}*"):
                path.unlink()
    write_ahead_log.unlink(missing_ok=True)  # It belongs to the old file, and would stop the new one from opening.


def describe_saved_catalog(path: Path) -> str:
    return (
        f"Objects that were created in groundswell.duckdb, which each commit replaces, are now in {path}. "
        "Move them to a database of your own, and attach groundswell.duckdb with (READ_ONLY)."
    )


def _has_user_objects(path: Path, own_view_names: list[str]) -> bool:
    """True also if another process has the file open, as it cannot be inspected then.

    Format 1 kept no list of its views, but gave each a digest as its comment.
    """
    query = """
        SELECT count(*) FROM (
            SELECT table_name FROM duckdb_tables()
            UNION ALL SELECT view_name FROM duckdb_views() WHERE NOT internal AND NOT list_contains($names, view_name)
                AND NOT regexp_full_match(coalesce(comment, ''), '[0-9a-f]{16}')
            UNION ALL SELECT function_name FROM duckdb_functions() WHERE NOT internal
            UNION ALL SELECT sequence_name FROM duckdb_sequences())"""
    with suppress(duckdb.Error), duckdb.connect(path, read_only=True) as db:
        return db.execute(query, {"names": own_view_names}).fetchall() != [(0,)]
    return True
