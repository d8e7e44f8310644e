"""Commands that materialize assets."""

from typing import TYPE_CHECKING, Annotated

import typer

from groundswell.errors import UserError
from pipeline.cli.common import (
    FromOption,
    HomeOption,
    SetOption,
    ToOption,
    app,
    open_lake,
    parse_date_range,
    print_note,
    print_table,
)

if TYPE_CHECKING:
    from pipeline.runner import RunResult

SubjectsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SUBJECT]...", help="trends, popularity, social, hits, places, community, recommend or audio."
    ),
]


@app.command()
def run(
    subjects: SubjectsArgument = None,
    start_date: FromOption = None,
    end_date: ToOption = None,
    overrides: SetOption = None,
    home: HomeOption = None,
) -> None:
    """Compute what is stale in subjects and what they depend on. Default: all that have input."""
    from groundswell import progress
    from groundswell.subjects import SUBJECTS
    from pipeline.runner import run_subjects

    resolved_home = open_lake(home, overrides).home
    with progress.enable_bars():
        result = run_subjects(resolved_home, subjects or (), parse_date_range(start_date, end_date), overrides or ())
    manifest = resolved_home.read_manifest()
    simulated_note = " (simulated)" if manifest.is_simulated else ""
    for subject in SUBJECTS.values():
        if subject.headline in result.built and (row_count := manifest.count_rows(subject.headline)):
            print_note(f"{subject.name}: {row_count:,} rows in {subject.headline}{simulated_note}")
    report_run_result(result)


@app.command()
def demo(
    subjects: SubjectsArgument = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other data.")] = 0,
    scale: Annotated[float, typer.Option(min=0.1, help="The data's size, relative to the default.")] = 1,
    home: HomeOption = None,
) -> None:
    """Simulate data in a home of its own, run every subject, and show the results beside the ground truth."""
    from groundswell import progress
    from groundswell.storage.home import Home
    from pipeline.demo import run_demo
    from pipeline.web.report import write_report

    demo_home = Home.find(home or f"{Home.find(may_create=True).path}-demo", may_create=True)
    with progress.enable_bars():
        result, findings = run_demo(demo_home, seed=seed, scale=scale, subject_names=subjects or [])
    report_run_result(result)
    print_table(
        ("Subject", "Question", "Ground truth", "Result"),
        [(subject, finding.question, finding.ground_truth, finding.result) for subject, finding in findings],
        title="Simulated results: they show that the code works, not that a paper is right.",
    )
    print_note(f"\nThe report is {write_report(demo_home)}.")
    print_note(
        f"Explore it with `groundswell serve --home {demo_home.path}` or `groundswell ui --home {demo_home.path}`."
    )


def report_run_result(result: RunResult) -> None:
    """Print a run's notes and skipped tables, and raise its failures."""
    for note in result.notes:
        print_note(note)
    for reason in dict.fromkeys(result.skipped.values()):
        if not any(reason in failure for failure in result.failures.values()):
            tables = ", ".join(table for table, table_reason in result.skipped.items() if table_reason == reason)
            print_note(f"Skipped {tables}. {reason}")
    if result.failures:
        raise UserError("\n".join(dict.fromkeys(result.failures.values())))
