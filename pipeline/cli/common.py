"""The app, and the options and output that commands share. Data goes to stdout, all else to stderr."""

import sys
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from groundswell.date_range import DateRange
from groundswell.errors import UserError

if TYPE_CHECKING:
    from resources.lake.transactions import Lake

app = typer.Typer(
    help="An open music-intelligence pipeline. Start with `groundswell demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        from groundswell.storage.manifest import FORMAT_VERSION

        print(f"groundswell {version('groundswell')}, home format {FORMAT_VERSION}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, help="Print the release and its home format.")
    ] = False,
) -> None:
    """Its callback handles `--version` before any command runs."""


HomeOption = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help="The home. Default: GROUNDSWELL_HOME, else ~/.groundswell."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, such as hits.first_listens=10."),
]
FromOption = Annotated[datetime | None, typer.Option("--from", formats=["%Y-%m-%d"], help="The first day.")]
ToOption = Annotated[datetime | None, typer.Option("--to", formats=["%Y-%m-%d"], help="The last day, inclusive.")]


def parse_date_range(start_time: datetime | None, end_time: datetime | None) -> DateRange:
    date_range = DateRange(start_time.date() if start_time else date.min, end_time.date() if end_time else date.max)
    if date_range.start_date > date_range.end_date:
        raise UserError("--from is after --to. Swap them.")
    return date_range


def open_lake(home: Path | None, overrides: Sequence[str] | None = None, *, may_create: bool = False) -> Lake:
    from groundswell.storage.home import Home
    from resources.lake.transactions import Lake

    resolved_home = Home.find(home, may_create=may_create)
    if not may_create and not resolved_home.is_initialized:
        raise resolved_home.build_missing_error()
    return Lake(resolved_home, overrides or ())


def print_note(note: str) -> None:
    print(note, file=sys.stderr)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000).print(table)
