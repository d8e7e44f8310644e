"""Simulated homes in the proportions of the hit-song paper, and the peers that `social` and `hits` share."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from groundswell.social import ListeningSimulator
from groundswell.storage.home import Home
from resources.files.importer import import_files
from resources.lake.transactions import Lake

PAPER_LISTENS = 300_000_000
NEXT_DAY_FILE = "next-day.parquet"


def build_paper_simulator(listen_count: int, seed: int = 1) -> ListeningSimulator:
    """The paper's 17,500 listeners over five years. Songs and the crawl's frontier shrink with the listens."""
    share = listen_count / PAPER_LISTENS
    return ListeningSimulator(
        listen_count=round(1.05 * listen_count),  # Some fall outside the five years.
        listener_count=min(17_500, listen_count // 1000),
        song_count=round(17_000_000 * share),  # Three in five are heard.
        frontier_count=round(2_700_000 * share),
        friendship_count=round(15_000_000 * share),
        first_day=date(2019, 1, 1),
        days=5 * 365 + 10,  # The last day's late listens reach into the month before.
        fame_std=1.2,
        promotion_std=0.8,
        seed=seed,
    )


def write_simulated_files(simulator: ListeningSimulator, directory: Path) -> list[tuple[str, Path]]:
    """Write the input files. The last day, and 1% of the 14 days before it, go to `NEXT_DAY_FILE` instead."""
    last_day = np.datetime64(simulator.first_day) + np.timedelta64(simulator.days - 1, "D")
    deferred_chunks = []

    def iter_initial_listens() -> Iterator[pa.Table]:
        for chunk in simulator.generate_listens():
            times = chunk["listened_at"].to_numpy()
            is_late = (times >= last_day - np.timedelta64(14, "D")) & (np.arange(len(chunk)) % 100 == 0)
            is_deferred = (times >= last_day) | is_late
            deferred_chunks.append(chunk.filter(is_deferred))
            yield chunk.filter(~is_deferred)

    files = simulator.write_files(directory, iter_initial_listens())
    pq.write_table(pa.concat_tables(deferred_chunks), directory / NEXT_DAY_FILE)
    return files


def import_simulated_files(home: Home, files: list[tuple[str, Path]]) -> Home:
    for kind, file in files:
        import_files(Lake(home, is_simulated=True), kind, [file], is_simulated=True)
    return home


@contextmanager
def create_simulated_home(simulator: ListeningSimulator) -> Iterator[Home]:
    """Yield a temporary home with the simulated files imported."""
    with TemporaryDirectory() as directory:
        yield import_simulated_files(Home(Path(directory) / "home"), write_simulated_files(simulator, Path(directory)))


def clone_home(home: Home, name: str) -> Home:
    """Copy a home that has not been run to the sibling directory `name`.

    Lake files are immutable, so they are hard-linked.
    """
    path = home.path.with_name(name)
    shutil.rmtree(path, ignore_errors=True)
    ignored_files = shutil.ignore_patterns(".locks", "catalog.*")  # The catalog is mutable, and is rebuilt.
    return Home(shutil.copytree(home.path, path, copy_function=os.link, ignore=ignored_files))


def scan_listens(db: DuckDBPyConnection) -> object:
    """Read every value of every listen."""
    return db.execute("SELECT sum(song_id), sum(listener_id), sum(epoch_us(listened_at)) FROM listen_events").fetchall()


def count_influence_by_range_join(db: DuckDBPyConnection, hours: int) -> int:
    """Return one window's total edge weight, computed in SQL.

    Joins first listens to the song's listens of the same or previous period, and then to the friendships. The period
    key prevents a quadratic join on a popular song.
    """
    edges = db.execute(f"""
        WITH first_listens AS (
            SELECT song_id, listener_id, min(listened_at) AS first_listened_at FROM listen_events GROUP BY ALL
        ), events AS (
            SELECT DISTINCT f.song_id, l.listener_id AS influencer, f.listener_id AS follower
            FROM (
                SELECT *, epoch_ms(first_listened_at) // {hours * 3_600_000} - unnest([0, 1]) AS period
                FROM first_listens
            ) f
            JOIN listen_events l ON l.song_id = f.song_id AND epoch_ms(l.listened_at) // {hours * 3_600_000} = period
                AND l.listened_at < first_listened_at AND l.listened_at > first_listened_at - INTERVAL {hours} HOUR
            SEMI JOIN friendships p ON p.listener_id = least(l.listener_id, f.listener_id)
                AND p.friend_id = greatest(l.listener_id, f.listener_id)
        )
        SELECT influencer, follower, count(*) AS weight FROM events GROUP BY ALL""").df()
    return int(edges["weight"].sum())
