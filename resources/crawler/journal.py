"""A write-ahead log of a crawl's rows and checkpoints. If a crawl is killed, the next one commits its journal."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import orjson
import pyarrow as pa
from duckdb import DuckDBPyRelation

from groundswell.date_range import ALL_DATES, DateRange
from groundswell.inputs import raw
from groundswell.inputs.crawls import CRAWL_CHECKPOINTS
from groundswell.storage.schema import Table
from resources.lake.batches import Batch, stage_batch
from resources.lake.parquet import compute_digest
from resources.lake.transactions import Lake, Transaction

type RowsByKind = Mapping[str, Sequence[Sequence[Any]]]
type CrawlCheckpoint = tuple[str, str, Any]  # Task, item and state.

# The columns of each kind of row, in order. A row may omit trailing nullable columns. Timestamps are Unix seconds.
COLUMNS = {
    "listens": ("listener", "artist", "track", "listened_at"),
    "friends": ("listener", "friend", "is_ended"),
    "listeners": ("listener", "country"),
    "coverage": ("listener", "has_all_friends", "has_all_listens", "crawled_until"),
    "connections": ("source", "target", "kind", "is_ended"),
    "tags": ("artist", "tag", "weight"),
    "genres": ("tag", "artist", "rank"),
    "roster": ("artist",),
    "accounts": ("artist", "service", "account", "is_given"),
    "metrics": ("date", "artist", "metric", "value"),
    "charts": ("place", "first_day", "artist", "track", "rank", "count", "service", "credit", "day_count", "track_id"),
    "events": ("artist", "date", "name", "kind"),
}
TIMESTAMP_COLUMNS = ("listened_at", "crawled_until")
DATE_COLUMNS = ("date", "first_day")
MAX_JOURNAL_BYTES = 32_000_000  # A larger journal is committed, which bounds the memory use of a commit.
SIZE_TASK = "size"  # The checkpoint that holds the total bytes stored for a source.


class Journal:
    """The journal file of one source. The caller must hold the source's lock."""

    def __init__(self, lake: Lake, source: str) -> None:
        self.lake, self.source = lake, source
        self.path = lake.home.journals / f"{source}.jsonl"
        self.written_bytes = 0
        self._lock = threading.RLock()
        lake.home.journals.mkdir(exist_ok=True)

    def write(self, rows: RowsByKind, checkpoints: Sequence[CrawlCheckpoint] = ()) -> None:
        """Append `rows` and `checkpoints` as one line, so that they persist atomically."""
        with self._lock:
            with self.path.open("ab") as file:
                self.written_bytes += file.write(b"\n" + orjson.dumps({"rows": rows, "checkpoints": checkpoints}))
            if self.path.stat().st_size > MAX_JOURNAL_BYTES:
                self.commit_pages()

    def commit_pages(self) -> None:
        """Commit the journal as one batch, and delete it."""
        with self._lock:
            if not self.path.exists():
                return
            with self.lake.get_lock("batches"), self.lake.begin_transaction() as transaction:
                fingerprint = compute_digest(self.path)
                # Skip a journal that was committed by a crawl that was killed before deleting it.
                if not len(transaction.read(raw.IMPORTS).filter(f"fingerprint = '{fingerprint}'")):
                    self._stage_entries(transaction, fingerprint)
                    transaction.commit()
            self.path.unlink()

    def _stage_entries(self, transaction: Transaction, fingerprint: str) -> None:
        rows_by_kind: dict[str, list[Any]] = defaultdict(list)
        states: dict[tuple[str, str], Any] = {}
        for entry in self._read_entries():
            for kind, kind_rows in entry["rows"].items():
                rows_by_kind[kind] += kind_rows
            states |= {(task, item): state for task, item, state in entry["checkpoints"]}
        rows = {kind: _build_arrow_table(kind, kind_rows) for kind, kind_rows in rows_by_kind.items() if kind_rows}
        if "coverage" in rows:
            rows["coverage"] = _select_latest_coverage(transaction, rows["coverage"])
        if "listens" in rows:
            rows["listens"] = _drop_stored_listens(transaction, self.source, rows["listens"])
        stored_bytes = read_checkpoints(transaction, self.source).get((SIZE_TASK, ""), 0)
        states[SIZE_TASK, ""] = stored_bytes + sum(table.nbytes for table in rows.values())
        batch_id = stage_batch(transaction, Batch("crawl", self.source, rows, fingerprint=fingerprint))
        checkpoints = [
            {
                "batch": batch_id,
                "source": self.source,
                "task": task,
                "item": item,
                "state": orjson.dumps(state).decode(),
            }
            for (task, item), state in states.items()
        ]
        transaction.append_rows(CRAWL_CHECKPOINTS, pa.Table.from_pylist(checkpoints), batch_id)

    def _read_entries(self) -> Iterator[Any]:
        with self.path.open("rb") as file:
            for line in file:
                try:
                    yield orjson.loads(line)
                # The line was truncated by a kill. It and all later entries are fetched again.
                except orjson.JSONDecodeError:
                    if line.strip():
                        return


def read_checkpoints(transaction: Transaction, source: str) -> dict[tuple[str, str], Any]:
    """Return the latest committed checkpoint state of `source`, keyed by (task, item)."""
    transaction.read(CRAWL_CHECKPOINTS)
    query = "SELECT task, item, arg_max(state, batch) FROM crawl_checkpoints WHERE source = ? GROUP BY ALL"
    return {
        (task, item): orjson.loads(state) for task, item, state in transaction.db.execute(query, [source]).fetchall()
    }


def read_crawled_rows(
    transaction: Transaction, source: str, table: Table, date_range: DateRange = ALL_DATES
) -> DuckDBPyRelation:
    """Return the rows of the raw `table` within `date_range` that crawls of `source` stored."""
    batches = transaction.read(raw.IMPORTS).filter(f"kind = 'crawl' AND origin = '{source}'").set_alias("crawls")
    return transaction.read(table, date_range).set_alias("stored").join(batches, "batch", how="semi")


def _build_arrow_table(kind: str, rows: list[Any]) -> pa.Table:
    columns = {}
    for name, values in zip(COLUMNS[kind], zip_longest(*rows), strict=False):
        if name in TIMESTAMP_COLUMNS:
            columns[name] = pa.array(values, pa.timestamp("s"))
        else:
            columns[name] = pa.array(values).cast(pa.date32()) if name in DATE_COLUMNS else pa.array(values)
    return pa.table(columns)


def _select_latest_coverage(transaction: Transaction, coverage: pa.Table) -> pa.Table:
    """Return one row per listener, with the latest non-null value of each column."""
    latest = [f"arg_max({name}, line) AS {name}" for name in COLUMNS["coverage"][1:]]
    lines = transaction.db.from_arrow(coverage.append_column("line", pa.arange(0, len(coverage))))
    return lines.aggregate(", ".join(["listener", *latest])).to_arrow_table()


def _drop_stored_listens(transaction: Transaction, source: str, listens: pa.Table) -> pa.Table:
    """Return the distinct `listens` that `source` has not stored yet.

    Each daily crawl fetches the last 14 days again to catch late submissions, which would store each listen 14 times.
    """
    db = transaction.db
    db.register("fetched", listens)
    start_date, end_date = db.execute("SELECT min(listened_at)::DATE, max(listened_at)::DATE FROM fetched").fetchall()[
        0
    ]
    db.register("earlier", read_crawled_rows(transaction, source, raw.RAW_LISTENS, DateRange(start_date, end_date)))
    transaction.read(raw.LISTENER_NAMES)
    transaction.read(raw.SONG_SPELLINGS)
    return db.sql("""
        SELECT DISTINCT * FROM fetched ANTI JOIN (
            FROM earlier JOIN (FROM listener_names SEMI JOIN fetched USING (listener)) USING (listener_id)
            JOIN song_spellings USING (spelling_id)
        ) USING (listener, artist, track, listened_at)
    """).to_arrow_table()
