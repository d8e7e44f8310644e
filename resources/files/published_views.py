"""Which views `publish` writes, and the rows of each of their files: a month's, with names in place of ids."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import xxhash
from duckdb import DuckDBPyRelation

from groundswell.date_range import get_month_range
from groundswell.errors import UserError
from groundswell.inputs.raw import LISTENER_NAMES
from groundswell.inputs.tables import SONGS
from groundswell.storage.manifest import UNDATED
from groundswell.storage.schema import Table, View, get_base_tables
from groundswell.storage.views import quote_identifier
from groundswell.subjects import get_declarations
from resources.lake.transactions import Transaction

PARTITION_COLUMN = "year_month"
# Bookkeeping, and tables of ids that another view shows with names.
_INTERNAL_NAMES = (
    "forgotten",
    "undone_batches",
    "snapshot_holds",
    "song_keys",
    "song_merges",
    "listen_events",
    "friendships",
)
_FREE_TEXT_NAMES = ("crawls", "source_status")  # An error message can name a listener.


@dataclass(frozen=True)
class PublishedPart:
    view_name: str
    path: str
    source_digest: str  # Changes whenever the rows may have.
    read_rows: Callable[[], DuckDBPyRelation]


def list_publishable_views() -> dict[str, Table | View]:
    return {
        name: declaration
        for name, declaration in get_declarations().items()
        if getattr(declaration, "kind", None) != "raw" and name not in _INTERNAL_NAMES and "checkpoint" not in name
    }


def list_published_parts(
    transaction: Transaction, personal_view_names: Collection[str], known_digests: Mapping[str, str]
) -> Iterator[PublishedPart]:
    """One part per view and month that has rows. A part in `known_digests` that is current needs no query."""
    views = list_publishable_views()
    if unknown_names := sorted(set(personal_view_names) - views.keys()):
        raise UserError(f"There is no view {unknown_names[0]!r} to publish. `groundswell status --tables` lists them.")
    for name, view in views.items():
        is_personal = name in _FREE_TEXT_NAMES or any(column.is_personal for column in view.columns)
        if name in personal_view_names or not is_personal:
            parts = list(_list_view_parts(transaction, view))
            is_unpublished_view = isinstance(view, View) and known_digests.keys().isdisjoint(p.path for p in parts)
            if is_unpublished_view and len(parts) > 1 and not len(transaction.read(view).limit(1)):
                continue  # One query, in place of one per month.
            for part in parts:
                if (
                    isinstance(view, Table)
                    or known_digests.get(part.path) == part.source_digest
                    or len(part.read_rows().limit(1))
                ):
                    yield part


def _list_view_parts(transaction: Transaction, view: Table | View) -> Iterator[PublishedPart]:
    """A view is partitioned by month if it has the date column of its first table."""
    column_names = {column.name for column in view.columns}
    main_table, *other_tables = get_base_tables(view)
    if "song_id" in column_names and "track" not in column_names:
        other_tables.append(SONGS)
    if any(column.is_personal and column.type != "VARCHAR" for column in view.columns):
        other_tables.append(LISTENER_NAMES)
    date_column = main_table.dated_by if main_table.dated_by in column_names else None
    files, other_files = transaction.list_files(main_table), [transaction.list_files(table) for table in other_tables]
    shared_sources = repr(
        [view.columns, getattr(view, "sql", ""), [[file.digest for file in one] for one in other_files]]
    )
    digests_by_month: dict[str, list[str]] = {}
    for file in files:
        digests_by_month.setdefault(file.month if date_column else UNDATED, []).append(file.digest)
    if isinstance(view, View) and not date_column and any(other_files):
        digests_by_month.setdefault(UNDATED, [])
    for month, digests in digests_by_month.items():
        directory = f"{view.name}/{PARTITION_COLUMN}={month}" if month else view.name
        source_digest = xxhash.xxh3_64_hexdigest(f"{shared_sources}{digests}".encode())
        read_rows = partial(_read_named_rows, transaction, view, date_column, month)
        yield PublishedPart(view.name, f"{directory}/data.parquet", source_digest, read_rows)


def _read_named_rows(
    transaction: Transaction, view: Table | View, date_column: str | None, month: str
) -> DuckDBPyRelation:
    if not date_column:
        rows = transaction.read(view)
    elif isinstance(view, Table):
        rows = transaction.read(view, get_month_range(month))
    else:
        rows = transaction.read(view).filter(get_month_range(month).to_sql(date_column))
    selected, joins = [], []
    for column in view.columns:
        name, stem = quote_identifier(column.name), column.name.removesuffix("_id")
        if column.name == "song_id":
            if "track" not in rows.columns:
                transaction.read(SONGS)
                selected += ["songs.artist", "songs.track"]
                joins.append("LEFT JOIN songs ON songs.song_id = stored.song_id")
        elif column.is_personal and column.type != "VARCHAR":
            if stem not in rows.columns:
                transaction.read(LISTENER_NAMES)
                selected.append(f"{stem}_names.listener AS {stem}")
                joins.append(f"LEFT JOIN listener_names {stem}_names ON {stem}_names.listener_id = stored.{name}")
        else:
            selected.append(f"stored.{name}")
    return transaction.db.sql(f"SELECT {', '.join(selected)} FROM ({rows.sql_query()}) stored {' '.join(joins)}")
