"""Commands that show the state of a home."""

from typing import Annotated, Literal

import typer

from pipeline.cli.common import HomeOption, app, open_lake, print_note, print_table


@app.command()
def status(
    tables: Annotated[bool, typer.Option("--tables", help="List every table and view instead.")] = False,
    output: Annotated[Literal["table", "json"], typer.Option("--format", help="JSON is for monitoring.")] = "table",
    check: Annotated[bool, typer.Option("--check", help="Exit with status 1 if anything needs attention.")] = False,
    home: HomeOption = None,
) -> None:
    """Show what is loaded, stale or failing."""
    import orjson

    from groundswell.storage.home import Home
    from pipeline import status as home_status

    resolved_home = Home.find(home)
    simulated_note = " (simulated data)" if resolved_home.read_manifest().is_simulated else ""
    print_note(f"Home: {resolved_home.path}{simulated_note}")
    if tables:
        print_table(("Name", "Group", "Rows", "What it holds"), home_status.list_tables(resolved_home))
        return
    report = home_status.build_report(resolved_home)
    if output == "json":
        print(orjson.dumps(report, option=orjson.OPT_INDENT_2 | orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z).decode())
    else:
        if report["inputs"]:
            rows = (
                (row["name"], f"{row['row_count']:,}", row["start_date"], row["end_date"]) for row in report["inputs"]
            )
            print_table(("Input", "Rows", "From", "To"), rows)
            print()
        print_table(("Subject", "State", "Built (UTC)", "Next"), home_status.list_subjects(resolved_home))
        print()
        print_table(
            ("Source", "State", "Last success (UTC)", "Missed days", "Note"), home_status.list_sources(resolved_home)
        )
        print("", *report["attention"], sep="\n")
    if check and report["attention"]:
        raise typer.Exit(1)


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 3000,
    home: HomeOption = None,
) -> None:
    """Start the Dagster UI, and the daemon that runs the schedules. Ctrl-C stops both, and cancels their runs."""
    from pipeline.instance import open_instance
    from pipeline.ui import serve_dagster

    lake = open_lake(home, may_create=True)
    with open_instance(lake) as instance:
        dagster_home = instance.root_directory
    print_note(f"The Dagster UI for {lake.home.path} is starting at http://127.0.0.1:{port}")
    raise typer.Exit(serve_dagster(lake.home, dagster_home, port))
