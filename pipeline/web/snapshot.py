"""Read-only views of the lake at one commit. A request uses one snapshot; the first after a commit opens the next."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache

import duckdb

from groundswell.settings import Settings
from groundswell.storage.home import Home
from groundswell.storage.views import create_connection, get_view_sql, sort_by_dependency
from groundswell.subjects import get_declarations

MEMO_SIZE = 128
READ_ERRORS = (duckdb.IOException, duckdb.InvalidInputException, duckdb.CatalogException)


class Snapshot:
    """A DuckDB connection with a view of each table, as of the home's current manifest."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.manifest_version = _get_manifest_version(
            home
        )  # Read before the manifest, so that a commit in between is detected.
        self.manifest = home.read_manifest()
        self.db = create_connection()
        self.db.execute("SET GLOBAL parquet_metadata_cache = true")  # Safe, because file names are never reused.
        for declaration in sort_by_dependency(get_declarations().values()):
            with suppress(*READ_ERRORS):  # A corrupt file fails only the queries that read it.
                self.db.execute(f"CREATE VIEW {declaration.name} AS {get_view_sql(home, self.manifest, declaration)}")
        # `call_cached(function, *arguments)` memoizes `function(snapshot, *arguments)`.
        self.call_cached = lru_cache(MEMO_SIZE)(lambda function, *arguments: function(self, *arguments))
        self._finished_setups: set[Callable[..., None]] = set()
        self._setup_lock = threading.Lock()

    def run_once(self, setup: Callable[[duckdb.DuckDBPyConnection], None]) -> None:
        """Call `setup`, which creates tables for all requests, unless it has already run on this snapshot."""
        if setup in self._finished_setups:
            return
        with self._setup_lock, self.db.cursor() as db:
            if setup not in self._finished_setups:
                setup(db)
                self._finished_setups.add(setup)

    def has_rows(self, table_name: str) -> bool:
        return self.manifest.count_rows(table_name) > 0

    @cached_property
    def settings(self) -> Settings:
        return self.home.load_settings()


class SnapshotProvider:
    """Provides a home's latest snapshot. It only reads, and takes no lock that could block a run."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._latest = Snapshot(home)
        self._refresh_lock = threading.Lock()

    def get_if_current(self) -> Snapshot | None:
        """Return the open snapshot without blocking, or None if the manifest has changed since."""
        latest = self._latest
        return latest if latest.manifest_version == _get_manifest_version(self.home) else None

    def get_latest(self) -> Snapshot:
        """Return the snapshot of the current manifest, and open it if necessary."""
        with self._refresh_lock:
            self._latest = self.get_if_current() or Snapshot(self.home)
            return self._latest


def format_read_error(error: Exception) -> str:
    cause = str(error).splitlines()[0]
    return f"A result cannot be read ({cause}). Try again; if it lasts, `groundswell run` rebuilds it."


def _get_manifest_version(home: Home) -> tuple[int, ...]:
    """Return the manifest file's inode, modification time and size, or () if it does not exist."""
    stats = (path.stat() for path in (home.manifest_file, home.settings_file) if path.exists())
    return tuple(number for stat in stats for number in (stat.st_ino, stat.st_mtime_ns, stat.st_size))
