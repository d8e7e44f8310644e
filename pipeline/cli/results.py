"""Commands that show results."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from groundswell.errors import UserError
from pipeline.cli.common import HomeOption, SetOption, app, open_lake, print_note, print_table

MAX_TABLE_ROWS = 1000


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL over the views.")],
    output: Annotated[Literal["table", "csv", "json"], typer.Option("--format")] = "table",
    home: HomeOption = None,
) -> None:
    """Query the views."""
    import csv

    import duckdb
    import orjson

    from groundswell.storage.views import connect

    db = connect(home)
    try:
        result = db.execute(query)
        columns = [column[0] for column in result.description or ()]
        rows = (row for chunk in iter(lambda: result.fetchmany(10_000), []) for row in chunk)
        if output == "csv":
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(rows)
        elif output == "json":
            opening = "["
            for row in rows:
                print(opening + orjson.dumps(dict(zip(columns, row, strict=True)), _convert_to_json).decode(), end="")
                opening = ",\n "
            print("[]" if opening == "[" else "]")
        else:
            print_table(columns, result.fetchmany(MAX_TABLE_ROWS))
            if result.fetchmany(1):
                print_note(f"These are the first {MAX_TABLE_ROWS:,} rows. --format csv gives all.")
    except duckdb.Error as error:
        raise UserError(str(error)) from error
    _note_if_simulated(home)


@app.command()
def export(
    view: Annotated[str, typer.Argument(help="A view, such as artist_popularity or influence_edges.")],
    file: Annotated[Path, typer.Argument(help="Ends in .csv, .parquet or .xlsx; for a graph, .graphml or .gexf.")],
    where: Annotated[str, typer.Option(metavar="SQL", help='A filter, such as "window_hours = 24".')] = "",
    pseudonymise: Annotated[bool, typer.Option("--pseudonymise", help="Hide listeners' and members' names.")] = False,
    home: HomeOption = None,
) -> None:
    """Write a view as a table or a graph."""
    import duckdb

    from groundswell.storage.home import require_local_path
    from groundswell.storage.views import connect
    from resources.files import exporter

    file = require_local_path(file)
    try:
        count = exporter.export_view(connect(home), view, file, pseudonymise=pseudonymise, where=where)
    except duckdb.Error as error:
        raise UserError(str(error)) from error
    print_note(f"Wrote {count:,} rows to {file}.")
    _note_if_simulated(home)


@app.command()
def publish(
    destination: Annotated[str, typer.Argument(metavar="DEST", help="A directory, or s3://BUCKET/PREFIX.")],
    view: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Publish this view too, though it names people.")
    ] = None,
    overrides: SetOption = None,
    home: HomeOption = None,
) -> None:
    """Write each view's current rows to DEST/VIEW/ as Parquet, for other tools. Only changed months are rewritten."""
    from resources.files.publisher import publish_views

    lake = open_lake(home, overrides)
    result = publish_views(lake, destination, [*lake.settings.publish.personal_views, *(view or ())])
    print_note(
        f"Published {result.view_count} views to {destination}: "
        f"wrote {result.written_count:,} files and deleted {result.deleted_count:,}."
    )
    _note_if_simulated(home)


@app.command()
def settings(overrides: SetOption = None, home: HomeOption = None) -> None:
    """List every setting with its value and meaning."""
    import json

    from groundswell.settings import iterate_settings
    from groundswell.storage.home import Home

    for name, value, declaration in iterate_settings(Home.find(home).load_settings(overrides or ())):
        print(f"# {' '.join((declaration.description or '').split())}\n{name} = {json.dumps(value, default=str)}\n")


def _convert_to_json(value: object) -> object:
    from decimal import Decimal

    return float(value) if isinstance(value, Decimal) else str(value)


def _note_if_simulated(home: Path | None) -> None:
    from groundswell.storage.home import Home

    if Home.find(home).read_manifest().is_simulated:
        print_note("This home's data is simulated.")
