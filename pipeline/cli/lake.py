"""Commands that verify, repair, copy and erase what a home stores."""

from typing import TYPE_CHECKING, Annotated

import typer

from groundswell.errors import UserError
from pipeline.cli.common import HomeOption, app, open_lake, print_note

if TYPE_CHECKING:
    from groundswell.storage.home import Home

BatchArgument = Annotated[int, typer.Argument(help="As `groundswell imports` lists it.")]


@app.command()
def undo(batch: BatchArgument, home: HomeOption = None) -> None:
    """Take back an import. Rows that another import also holds stay."""
    from resources.lake.undo import undo_import

    undo_import(open_lake(home), batch)
    print_note(f"Took back import {batch}. `groundswell run` updates the results.")


@app.command()
def accept(batch: BatchArgument, home: HomeOption = None) -> None:
    """Put in force a held snapshot of the site's database."""
    from resources.lake.snapshots import accept_snapshot

    accept_snapshot(open_lake(home), batch)
    print_note(f"Snapshot {batch} is in force. `groundswell run` updates the results.")


@app.command()
def forget(
    listener: Annotated[str, typer.Argument(help="A listener or member, spelt exactly.")],
    block: Annotated[bool, typer.Option("--block", help="Accept a name that the home does not hold yet.")] = False,
    home: HomeOption = None,
) -> None:
    """Erase a person from every file of the home, and from later imports and crawls."""
    from resources.lake.erasure import forget_person
    from resources.lake.locks import hold_writers_lock

    lake = open_lake(home)
    with hold_writers_lock(lake.home, is_exclusive=True):  # So that a waiting run finds the results rebuilt.
        result = forget_person(lake, listener, allows_unknown=block)
        print_note(f"Removed {result.raw_row_count:,} raw rows. Imports and crawls now leave this name out.")
        for note in result.notes:
            print_note(note)
        _rebuild_subjects(lake.home, result.dropped_subjects)


@app.command()
def check(
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild the manifest and the derived tables.")] = False,
    home: HomeOption = None,
) -> None:
    """Verify every file of the home. The status is 1 if one needs repair."""
    from groundswell.storage.home import Home
    from resources.lake.repair import check_lake

    resolved_home = Home.find(home)
    if not resolved_home.is_initialized:
        raise resolved_home.build_missing_error()
    notes = _repair_home(resolved_home) if repair else []
    report = check_lake(resolved_home)
    for message in dict.fromkeys([*notes, *report.errors, *report.warnings]):
        print(message)
    if report.errors:
        raise UserError("The home needs `groundswell check --repair`.")
    print_note(f"Verified {report.file_count:,} files.")


@app.command()
def backup(
    destination: Annotated[str, typer.Argument(metavar="DEST", help="A new directory, or an earlier backup.")],
    home: HomeOption = None,
) -> None:
    """Write or update a complete, verified copy of the home. To restore it, use it as the home."""
    from groundswell.storage.home import require_local_path
    from resources.lake.backup import back_up_home

    directory = require_local_path(destination)
    result = back_up_home(open_lake(home), directory)
    print_note(
        f"Verified {result.file_count:,} files in {directory}, "
        f"of which {result.copied_count:,} were copied ({result.copied_bytes / 1e6:,.1f} MB)."
    )


def _repair_home(home: Home) -> list[str]:
    from groundswell.storage.staleness import get_subject_status
    from groundswell.subjects import SUBJECTS
    from resources.lake.repair import repair_lake
    from resources.lake.transactions import Lake
    from resources.normalization import normalize_inputs

    notes = repair_lake(home)
    lake = Lake(home)
    normalize_inputs(lake)
    manifest = home.read_manifest()
    states = {name: get_subject_status(name, manifest, lake.settings).state for name in SUBJECTS}
    _rebuild_subjects(home, [name for name, state in states.items() if state in ("stale", "not built")])
    return notes


def _rebuild_subjects(home: Home, subject_names: list[str]) -> None:
    """On this machine, as workers would wait for the lock of `forget`. Too little data is not a failure."""
    from groundswell import progress
    from groundswell.storage.staleness import has_input
    from pipeline.runner import run_subjects

    manifest = home.read_manifest()
    if subject_names := [name for name in subject_names if has_input(manifest, name)]:
        print_note(f"Rebuilding {', '.join(subject_names)}.")
        overrides = ["cluster.redis="] if home.load_settings().cluster.is_on else []
        with progress.enable_bars():
            result = run_subjects(home, subject_names, overrides=overrides)
        if failures := [message for name, message in result.failures.items() if name not in subject_names]:
            raise UserError("\n".join(failures))
