"""The hit-song paper's full size, simulated: a full build, and an update by one more day. It needs 25 GB of disk."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import groundswell
from benchmarks.harness import Result, Timing, get_seed, time_call, time_command
from benchmarks.listening import (
    NEXT_DAY_FILE,
    PAPER_LISTENS,
    build_paper_simulator,
    clone_home,
    scan_listens,
    write_simulated_files,
)
from groundswell.storage.home import Home
from groundswell.storage.schema import Table
from groundswell.subjects import get_group_declarations


def time_run(home: Home) -> Timing:
    return time_command("run", "social", "hits", "--home", home.path)


def time_import(home: Home, kind: str, file: Path) -> Timing:
    return time_command("import", kind, file, "--home", home.path)


def compute_checksums(home: Home) -> dict[str, object]:
    declared = get_group_declarations("social") | get_group_declarations("hits")
    derived = [name for name, item in declared.items() if isinstance(item, Table) and item.kind == "derived"]
    with groundswell.connect(home.path) as db:
        return {
            name: db.sql(f"FROM {name}")
            .select("COLUMNS(lambda column_name: column_name <> 'trained_at')")
            .query("timeless", "SELECT count(*), sum(hash(timeless)) FROM timeless")
            .fetchall()
            for name in derived
        }


def run_benchmarks() -> Iterator[Result]:
    with TemporaryDirectory() as name:
        imported, next_day = Home(Path(name, "imported")), Path(name, NEXT_DAY_FILE)
        for kind, file in write_simulated_files(build_paper_simulator(PAPER_LISTENS, get_seed()), Path(name)):
            full_import = time_import(imported, kind, file)  # The listens come last.
            file.unlink()
        size = f"{imported.read_manifest().count_rows('listen_events'):,} listens"
        updated, rebuilt = clone_home(imported, "updated"), clone_home(imported, "rebuilt")
        with groundswell.connect(updated.path) as db:
            scan = time_call(lambda: scan_listens(db), 3)
        full_build = time_run(updated)
        yield Result(f"`groundswell run social hits`, {size}", full_build, "A bare scan", scan, "")
        day_import = time_import(updated, "listens", next_day)
        yield Result("`import` one more day into those", day_import, "The first import", full_import, "")
        yield Result("The run after that day", time_run(updated), "The full build", full_build, "10x")
        time_import(rebuilt, "listens", next_day)
        time_run(rebuilt)
        actual, expected = compute_checksums(updated), compute_checksums(rebuilt)
        if mismatched := [table for table in actual if actual[table] != expected[table]]:
            raise AssertionError(f"The update and a full build differ in {', '.join(mismatched)}.")
