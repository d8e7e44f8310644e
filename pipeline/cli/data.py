"""Commands that import files and list the imports."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.cli.common import HomeOption, app, open_lake, print_note, print_table

KINDS_HELP = (
    "listens, friends, listeners, tags, roster, aliases, songs, events, metrics, song_streams, charts, places, "
    "members, connections, ratings, feedback or audio."
)


@app.command("import")
def import_paths(
    kind: Annotated[str, typer.Argument(help=KINDS_HELP)],
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, directories, globs or archives.")],
    listener: Annotated[str | None, typer.Option(metavar="NAME", help="Whose personal export it is.")] = None,
    place: Annotated[str | None, typer.Option(metavar="NAME", help="The place of a chart that does not say.")] = None,
    artist: Annotated[str | None, typer.Option(metavar="NAME", help="The artist of a file that does not say.")] = None,
    platform: Annotated[str | None, typer.Option(metavar="NAME", help="The platform that counted the metrics.")] = None,
    date: Annotated[str | None, typer.Option(metavar="DAY", help="The date of a file that does not say.")] = None,
    week: Annotated[str | None, typer.Option(metavar="DAY", help="The first day of an undated chart's week.")] = None,
    service: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Tells two charts of one place and week apart.")
    ] = None,
    column: Annotated[list[str] | None, typer.Option(metavar="OURS=THEIRS", help="Name a column.")] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Of times that state none. Default: UTC.")
    ] = None,
    date_order: Annotated[Literal["day-first", "month-first"] | None, typer.Option(help="For 01/02/2024.")] = None,
    decimal: Annotated[Literal["point", "comma"] | None, typer.Option(help="The decimal mark.")] = None,
    encoding: Annotated[str | None, typer.Option(help="If not UTF-8, UTF-16 or Windows-1252.")] = None,
    home: HomeOption = None,
) -> None:
    """Add files, directories or archives. Importing a file twice changes nothing."""
    from groundswell import progress
    from resources.files.importer import import_files
    from resources.files.readers.sheets import ReadOptions

    columns = {ours.strip().lower(): theirs for ours, _, theirs in (pair.partition("=") for pair in column or ())}
    options = ReadOptions(
        listener, place, timezone, date_order, decimal, encoding, columns, artist, platform, date, week, service
    )
    with progress.enable_bars():
        report = import_files(open_lake(home, may_create=True), kind.lower(), paths, options)
    print("\n".join(report.format_summary()))
    for note in report.notes:
        print_note(note)


@app.command()
def imports(home: HomeOption = None) -> None:
    """List the imports and crawls."""
    from groundswell.storage.views import connect

    batches = connect(home).sql("""
        SELECT batch, date_trunc('second', imported_at) AS imported_at, kind, row_count AS rows, origin
        FROM imports ORDER BY batch""")
    print_table(batches.columns, batches.fetchall())
