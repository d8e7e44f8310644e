"""Private DuckDB connections. Databases are reused, as starting one takes longer than a small build."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue

from duckdb import DuckDBPyConnection

from groundswell.storage.views import create_connection

_MAX_REUSED_BYTES = 64 << 20  # A database that holds more is closed, which returns its memory to the system.
_EMPTY_CATALOG_SQL = """
    ATTACH ':memory:' AS spare; USE spare; DETACH memory; ATTACH ':memory:' AS memory; USE memory; DETACH spare"""

_idle_databases: SimpleQueue[DuckDBPyConnection] = SimpleQueue()


@contextmanager
def open_private_connection(spill_directory: Path, memory_limit_gb: float) -> Iterator[DuckDBPyConnection]:
    """Yield a connection to an empty in-memory database that nobody else uses until the block ends."""
    try:
        database = _idle_databases.get_nowait()
    except Empty:
        database = create_connection()
    is_reusable = False
    try:
        with database.cursor() as db:
            db.execute("SET enable_progress_bar = false")
            db.execute("SET temp_directory = ?", [str(spill_directory)])
            db.execute("SET memory_limit = ?", [f"{memory_limit_gb}GB"])
            yield db
            [(used_bytes,)] = database.execute("SELECT sum(memory_usage_bytes) FROM duckdb_memory()").fetchall()
        # DuckDB cannot change a `temp_directory` that it has used.
        if used_bytes <= _MAX_REUSED_BYTES and not spill_directory.exists():
            database.execute(_EMPTY_CATALOG_SQL)
            is_reusable = True
    finally:
        if is_reusable:
            _idle_databases.put(database)
        else:
            database.close()
