"""Nightly snapshots of the members, connections, ratings and feedback in a music site's SQL database."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sql
import xxhash

from groundswell.errors import UserError
from groundswell.inputs import raw
from groundswell.inputs.snapshots import SITE_SNAPSHOTS
from resources.crawler.crawl import Crawl
from resources.crawler.errors import CrawlAbortedError, RequestRejectedError, UnreachableError
from resources.crawler.source import Session, Source
from resources.files.readers.parsed import ParsedImport
from resources.files.readers.reader import Reader
from resources.files.readers.sheets import NoRowsError, ReadOptions, Row, Sheet, build_chunks
from resources.lake.batches import Batch, read_forget_list, stage_batch
from resources.lake.snapshots import describe_held_snapshots

PASSWORD_VARIABLE = "GROUNDSWELL_SITE_PASSWORD"
TIMEOUT_S = 1800
# Per dialect: the driver, its connection options, and the statements that make a session read-only and UTC.
_MYSQL = (
    "mysql+pymysql",
    {"connect_timeout": 30, "read_timeout": TIMEOUT_S},
    ("SET SESSION TRANSACTION READ ONLY", "SET time_zone = '+00:00'"),
)
_POSTGRES = (
    "postgresql+psycopg2",
    {"connect_timeout": 30},
    (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        "SET TIME ZONE 'UTC'",
        f"SET statement_timeout = '{TIMEOUT_S}s'",
    ),
)
_DIALECTS = {
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "sqlite": ("sqlite", {}, ("PRAGMA query_only = ON",)),
}


class QueryError(RequestRejectedError):
    """A query failed. The text comes from the driver or the reader, and can quote a member's row."""

    @property
    def summary(self) -> str:
        return "a query of site.queries was rejected"


def probe_database(session: Session, _: Mapping[str, str]) -> None:
    try:
        _open_connection(session).close()
    except CrawlAbortedError as error:
        raise UnreachableError(str(error)) from None


def crawl_source(crawl: Crawl) -> None:
    queries = crawl.settings.site.queries
    if not queries:
        raise CrawlAbortedError("site.queries is empty. Give a query for members, connections, ratings or feedback")
    for kind, query in queries.items():
        with _open_connection(crawl) as connection:
            crawl.run_and_record([kind], partial(_snapshot_query, crawl, connection, kind, query))
    with crawl.lake.begin_transaction() as transaction:
        crawl.notes += describe_held_snapshots(transaction.read(SITE_SNAPSHOTS))


def _open_connection(session: Session) -> sql.Connection:
    try:
        url = sql.make_url(session.settings.site.url)
        driver, options, setup_statements = _DIALECTS[url.get_backend_name()]
    except sql.exc.ArgumentError, KeyError, ValueError:
        raise CrawlAbortedError("site.url must start with mysql://, mariadb://, postgresql:// or sqlite:///") from None
    if driver == "sqlite":
        file = session.home.path / Path(url.database or "").expanduser()
        if not file.is_file():  # Connecting would create it.
            raise CrawlAbortedError(f"the SQLite file {file} does not exist. Correct site.url")
        url = url.set(database=str(file))
    else:
        url = url.set(drivername=driver, password=os.environ.get(PASSWORD_VARIABLE))
    try:
        connection = sql.create_engine(url, connect_args=options, poolclass=sql.NullPool).connect()
        for statement in setup_statements:
            connection.exec_driver_sql(statement)
    except sql.exc.DBAPIError as error:
        raise CrawlAbortedError(
            f"cannot connect ({_format_error(error)}). Check site.url and {PASSWORD_VARIABLE}"
        ) from None
    return connection


def _snapshot_query(crawl: Crawl, connection: sql.Connection, kind: str, query: str) -> None:
    """Parse the result of `query` like an imported file, and store it unless it is unchanged.

    It replaces the previous snapshot, so that rows deleted on the site are deleted here too.
    """
    lake, label, content_hash = crawl.lake, f"site.queries.{kind}", xxhash.xxh3_128(kind.encode())

    def iterate_rows(result: sql.Result[Any]) -> Iterator[Row]:
        for row_number, cells in enumerate(result, 1):
            content_hash.update(repr(cells).encode())
            yield Row(
                row_number, [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells]
            )

    with lake.begin_transaction() as transaction:
        options = ReadOptions(decimal="point")
        reader = Reader(transaction.db, transaction.directory, options, read_forget_list(transaction))
        try:
            result = connection.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(query)
            header = list(result.keys())
            reader.read_sheet(kind, Sheet(label, header, build_chunks(iterate_rows(result), len(header))))
        except NoRowsError:
            pass  # An empty result also replaces the previous snapshot.
        except (sql.exc.SQLAlchemyError, UserError) as error:
            raise QueryError(_format_error(error)) from None
        parsed_import = reader.parsed_imports.get((kind, ""), ParsedImport(kind, "table"))
        crawl.row_count += parsed_import.row_count
        if rejected_count := parsed_import.count_rejection_reasons().total():
            crawl.notes.append(f"{rejected_count:,} rows of {label} were left out; see `rejected_rows`.")
        with lake.get_lock("batches"):
            snapshots = transaction.read(raw.IMPORTS).filter(f"origin = 'site' AND kind = '{kind}'")
            if snapshots.aggregate("arg_max(fingerprint, batch)").fetchall() != [(content_hash.hexdigest(),)]:
                rows = dict(parsed_import.combine_parts(transaction.db))
                rejected = pa.concat_tables(parsed_import.rejected) if parsed_import.rejected else None
                stage_batch(
                    transaction, Batch(kind, "site", rows, rejected, content_hash.hexdigest(), is_snapshot=True)
                )
                transaction.commit()


def _format_error(error: Exception) -> str:
    """Return the first line of the driver's error message, with the password redacted."""
    line = str(getattr(error, "orig", error)).strip().partition("\n")[0]
    password = os.environ.get(PASSWORD_VARIABLE)
    return line.replace(password, "[password]") if password else line


SOURCE = Source(
    "site",
    "A site's members, connections, ratings and feedback.",
    crawl_source,
    required_setting="site.url",
    input_assets=("connections", "ratings", "feedback"),
    probes={"site": probe_database},
)
