"""Dagster's SQLite event log with pooled connections, as `dagster.yaml` configures it.

The base class opens a database, and flushes and closes it, for every event. That is most of the time of a short run.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, Self, override

import sqlalchemy
from dagster._core.storage.event_log import SqliteEventLogStorage  # noqa: TID251, PLC2701

_INDEX_SHARD = "index"
_MAX_OPEN_SHARDS = 8
_BUSY_TIMEOUT_S = 60


class PooledEventLogStorage(SqliteEventLogStorage):
    """`base_dir` is Dagster's home. The files lie where Dagster's default storage keeps them."""

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._lock = Lock()
        self._engines: dict[str, sqlalchemy.Engine] = {}  # By shard, with the least recently used first.
        self._has_table = cache(super().has_table)
        super().__init__(str(Path(base_dir, "history", "runs")), inst_data)

    @classmethod
    @override
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(config_value["base_dir"], inst_data)

    @override
    def has_table(self, table_name: str) -> bool:
        return self._has_table(table_name)

    @override
    def index_connection(self) -> AbstractContextManager[sqlalchemy.Connection]:
        return self.run_connection(_INDEX_SHARD)

    @override
    @contextmanager
    def run_connection(self, run_id: str | None = None) -> Iterator[sqlalchemy.Connection]:
        with self._lock, self._get_engine(str(run_id)).connect() as connection:
            database: Any = connection.connection.driver_connection
            change_count = database.total_changes
            with connection.begin():
                yield connection
            if database.total_changes != change_count:
                # The UI's live log watches the main file, which a write to the write-ahead log does not touch.
                os.utime(self.path_for_shard(str(run_id)))

    @override
    def dispose(self) -> None:
        super().dispose()
        with self._lock:
            while self._engines:
                self._engines.popitem()[1].dispose()

    def _get_engine(self, shard: str) -> sqlalchemy.Engine:
        self._engines[shard] = self._engines.pop(shard) if shard in self._engines else self._create_engine(shard)
        if len(self._engines) > _MAX_OPEN_SHARDS:
            self._engines.pop(next(iter(self._engines))).dispose()
        return self._engines[shard]

    def _create_engine(self, shard: str) -> sqlalchemy.Engine:
        with super().run_connection(shard):  # Creates the database if it is new.
            pass
        engine = sqlalchemy.create_engine(
            self.conn_string_for_shard(shard),
            poolclass=sqlalchemy.StaticPool,
            connect_args={"timeout": _BUSY_TIMEOUT_S, "check_same_thread": False},
        )
        with engine.connect() as connection:
            # With a write-ahead log, a power cut can then lose the last events, but never corrupts the file.
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
        return engine
