"""In-memory caches of the most requested tables, as serialized JSON by key. A Parquet query takes milliseconds."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter

import duckdb
import orjson

from groundswell.storage.manifest import DataFile
from pipeline.web.snapshot import Snapshot
from pipeline.web.specs import Query

MAX_ROWS_PER_KEY = 400  # Over a year of a timeline, and independent of the history's length. DuckDB serves later pages.
MAX_CACHED_ROWS = 5_000_000  # About 1 GB. A larger table is not cached.


@dataclass(frozen=True)
class RowCache:
    """For each key, the first `MAX_ROWS_PER_KEY` rows as JSON Lines, and the total row count."""

    entries: dict[str, tuple[bytes, int]]

    @classmethod
    def from_query(cls, snapshot: Snapshot, query: Query) -> RowCache:
        """Load the query's `cached_table`, keyed by its one parameter. The cache is empty above `MAX_CACHED_ROWS`."""
        assert query.cached_table
        key, table = query.parameters[0].name, query.cached_table.name
        with snapshot.db.cursor() as db:
            totals = dict(db.execute(f"SELECT {key}, count(*) FROM {table} GROUP BY {key}").fetchall())
            if sum(min(total, MAX_ROWS_PER_KEY) for total in totals.values()) > MAX_CACHED_ROWS:
                return cls({})
            db.execute(f"""
                SELECT {key}, encode(to_json(struct_pack({", ".join(query.column_names)}))::VARCHAR) FROM {table}
                QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY {query.order_by}) <= {MAX_ROWS_PER_KEY}
                ORDER BY {key}, {query.order_by}""")
            rows = chain.from_iterable(iter(lambda: db.fetchmany(2048), []))
            groups = groupby(rows, itemgetter(0))
            return cls({name: (b"\n".join(line for _, line in lines), totals[name]) for name, lines in groups})

    def get_page(self, key: str, limit: int, offset: int) -> tuple[orjson.Fragment, int] | None:
        """Return a JSON array of rows and the total row count, or None on a cache miss."""
        lines, total = self.entries.get(key, (None, 0))
        if lines is None or min(offset + limit, total) > MAX_ROWS_PER_KEY:
            return None
        return orjson.Fragment(b"[%b]" % b",".join(lines.split(b"\n")[offset : offset + limit])), total


class RowCacheRegistry:
    """Builds a query's cache in a background thread on first use, and again when the table's files change."""

    def __init__(self) -> None:
        self._requested_files: dict[Query, list[DataFile]] = {}
        self._built: dict[Query, tuple[list[DataFile], RowCache]] = {}
        self._build_lock = threading.Lock()

    def get_if_ready(self, snapshot: Snapshot, query: Query) -> RowCache | None:
        """Return the cache if it matches `snapshot`. Otherwise start building it, and return None."""
        assert query.cached_table
        state = snapshot.manifest.tables.get(query.cached_table.name)
        if state is None:
            return None
        files, cache = self._built.get(query, ([], None))
        if files == state.files:
            return cache
        if self._requested_files.get(query) != state.files:
            self._requested_files[query] = state.files
            threading.Thread(target=self._build_cache, args=(snapshot, query, state.files)).start()
        return None

    def _build_cache(self, snapshot: Snapshot, query: Query, files: list[DataFile]) -> None:
        with (
            self._build_lock,
            suppress(duckdb.Error),
        ):  # After an error, requests fall back to DuckDB, which reports it.
            if self._requested_files[query] is files:  # Skip the build if a newer commit superseded `files`.
                self._built.pop(query, None)
                self._built[query] = files, RowCache.from_query(snapshot, query)
