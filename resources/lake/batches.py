"""Stages a batch of raw rows: numbers it, and gives new listeners and song spellings their ids."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa

from groundswell.inputs import raw
from groundswell.storage.schema import Table
from groundswell.storage.views import quote_identifier
from groundswell.subjects import get_tables
from resources.lake.forget_list import ForgetList
from resources.lake.parquet import Chunk
from resources.lake.snapshots import hold_if_shrunk
from resources.lake.transactions import Transaction


@dataclass
class Batch:
    """One import or crawl. `rows` is keyed by raw table name without `raw_`, with names where the table has ids."""

    kind: str
    origin: str
    rows: dict[str, Chunk] = field(default_factory=dict)
    rejected: pa.Table | None = None
    fingerprint: str | None = None
    is_snapshot: bool = False


def read_forget_list(transaction: Transaction) -> ForgetList:
    """The list cannot change while `transaction` is open, as `forget` waits for every writer."""
    return ForgetList.from_rows(transaction.read(raw.FORGOTTEN))


def stage_batch(transaction: Transaction, batch: Batch) -> int:
    """Stage a batch and return its number. Hold the lake's `batches` lock from before this call until the commit."""
    db = transaction.db
    transaction.manifest = transaction.lake.home.read_manifest()
    batch_number = transaction.manifest.commit + 1
    forget_list = read_forget_list(transaction)
    for name, rows in batch.rows.items():
        db.register(f"input_{name}", rows)
    if "audio" in batch.rows and forget_list.member_digests:
        names = ("artist", "string_split(path, '/')[-2]", "string_split(path, '/')[-3]")
        is_forgotten = " OR ".join(forget_list.build_condition(name, only_members=True) for name in names)
        db.register("input_audio", db.sql(f"FROM input_audio WHERE ({is_forgotten}) IS NOT true").to_arrow_table())
    columns_by_input = {name: db.sql(f"FROM input_{name}").columns for name in batch.rows}
    _intern_listeners(transaction, columns_by_input)
    _stage_mentions(transaction, columns_by_input, batch_number)
    row_count = sum(
        _append_raw_rows(transaction, get_tables()[f"raw_{name}"], _build_id_query(name, columns), batch_number)
        for name, columns in columns_by_input.items()
    )
    if batch.rejected is not None:
        db.register("input_rejects", _redact_file_names(batch.rejected, forget_list))
        _append_raw_rows(transaction, raw.REJECTED_ROWS, "FROM input_rejects", batch_number)
    if batch.is_snapshot:
        hold_if_shrunk(transaction, batch_number, batch.kind, row_count)
    is_path = "/" in batch.origin
    entry = {
        "batch": batch_number,
        "kind": batch.kind,
        "origin": forget_list.redact_path(batch.origin) if forget_list and is_path else batch.origin,
        "fingerprint": batch.fingerprint,
        "is_snapshot": batch.is_snapshot,
        "imported_at": datetime.now(UTC).replace(tzinfo=None),
        "row_count": row_count,
    }
    transaction.append_rows(raw.IMPORTS, pd.DataFrame([entry]), batch_number)
    return batch_number


def _intern_listeners(transaction: Transaction, columns_by_input: dict[str, list[str]]) -> None:
    queries = [
        f"SELECT {column} FROM input_{name}"
        for name, columns in columns_by_input.items()
        for column in ("listener", "friend")
        if column in columns
    ]
    if queries:
        query = f"SELECT DISTINCT listener FROM ({' UNION ALL '.join(queries)}) names(listener)"
        _intern_names(transaction, raw.LISTENER_NAMES, "batch_listeners", query)


def _stage_mentions(transaction: Transaction, columns_by_input: dict[str, list[str]], batch_number: int) -> None:
    """Store the batch's distinct artist and song spellings, so that entity resolution need not scan its rows."""
    queries = [
        f"SELECT artist, NULL::TIMESTAMP AS first_heard_at FROM input_{name}"
        for name, columns in columns_by_input.items()
        if "artist" in columns and name != "listens"
    ]
    if "listens" in columns_by_input:
        songs_query = "SELECT artist, track, min(listened_at) AS first_heard_at FROM input_listens GROUP BY ALL"
        _intern_names(transaction, raw.SONG_SPELLINGS, "batch_songs", songs_query)
        _append_raw_rows(transaction, raw.RAW_SONG_MENTIONS, "FROM batch_songs", batch_number)
        queries.append("SELECT artist, first_heard_at FROM batch_songs")
    if queries:
        artists_query = f"""SELECT artist, min(first_heard_at) AS first_heard_at
            FROM ({" UNION ALL ".join(queries)}) WHERE artist IS NOT NULL GROUP BY ALL"""
        _append_raw_rows(transaction, raw.RAW_ARTIST_MENTIONS, artists_query, batch_number)


def _intern_names(transaction: Transaction, dictionary: Table, temporary_table: str, query: str) -> None:
    """Create `temporary_table` from the distinct names of `query`, with ids. New names get ids never used before."""
    id_column, *name_columns = dictionary.column_names
    key = ", ".join(name_columns)
    [(max_id,)] = transaction.read(dictionary).aggregate(f"coalesce(max({id_column}), -1)").fetchall()
    next_id = max(max_id + 1, transaction.manifest.next_ids.get(dictionary.name, 0))
    transaction.db.execute(f"""
        CREATE OR REPLACE TEMP TABLE {temporary_table} AS
        SELECT input.*, stored.{id_column} IS NULL AS is_new, coalesce(
            stored.{id_column},
            {next_id - 1} + row_number() OVER (ORDER BY stored.{id_column} IS NOT NULL, {key}))::INTEGER AS {id_column}
        FROM ({query}) input LEFT JOIN {dictionary.name} stored USING ({key})
    """)
    new_names = transaction.db.sql(f"FROM {temporary_table} WHERE is_new ORDER BY {id_column}")
    transaction.next_ids[dictionary.name] = next_id + transaction.append_rows(dictionary, new_names)


def _build_id_query(name: str, columns: list[str]) -> str:
    """The rows of one input, with the ids of their listeners and song spellings."""
    selected, joins = ["input.*"], []
    for person in ("listener", "friend"):
        if person in columns:
            selected.append(f"{person}.listener_id AS {person}_id")
            joins.append(f"JOIN batch_listeners {person} ON {person}.listener = input.{person}")
    if name == "listens":
        selected += ["spelling_id"] if "precision_s" in columns else ["spelling_id", "1 AS precision_s"]
        joins.append("JOIN batch_songs USING (artist, track)")
    return f"SELECT {', '.join(selected)} FROM input_{name} input {' '.join(joins)}"


def _append_raw_rows(transaction: Transaction, table: Table, query: str, batch_number: int) -> int:
    rows = transaction.db.sql(query)
    absent_columns = [column for column in table.columns if column.nullable and column.name not in rows.columns]
    nulls = [f"NULL AS {quote_identifier(column.name)}" for column in absent_columns]
    return transaction.append_rows(
        table, rows.select(", ".join(["*", f"{batch_number} AS batch", *nulls])), batch_number
    )


def _redact_file_names(rejected_rows: pa.Table, forget_list: ForgetList) -> pa.Table:
    if not forget_list:
        return rejected_rows
    files = rejected_rows["file"].combine_chunks().dictionary_encode()
    redacted = pa.array(map(forget_list.redact_path, files.dictionary.to_pylist()), pa.string())
    return rejected_rows.drop_columns("file").append_column("file", redacted.take(files.indices))
