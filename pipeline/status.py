"""The rows and messages that `groundswell status` shows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import Any

import duckdb

from groundswell.storage.home import Home
from groundswell.storage.schema import Table
from groundswell.storage.staleness import get_subject_status
from groundswell.storage.views import connect
from groundswell.subjects import SUBJECTS, get_declarations, get_group_declarations, get_group_name
from pipeline import health
from resources.files.inbox import list_refusals
from resources.lake.duckdb_catalog import SAVED_CATALOG_GLOB, describe_saved_catalog
from resources.lake.repair import check_lake
from resources.lake.snapshots import describe_held_snapshots

type StatusRow = tuple[object, ...]

_DISPLAY_NAMES = {"listen_events": "listens", "friendships": "friends", "audio_files": "audio"}
_INTERNAL_TABLES = (
    "artist_names",
    "artist_credits",
    "song_merges",
    "song_names",
    "song_keys",
    "place_names",
    "roster_groups",
)


def list_inputs(home: Home) -> list[StatusRow]:
    """Each input table that has rows: its name, row count, first date and last date."""
    manifest, rows = home.read_manifest(), []
    with connect(home.path) as db:
        for name, table in get_group_declarations("inputs").items():
            is_input = isinstance(table, Table) and table.kind == "derived" and name not in _INTERNAL_TABLES
            if isinstance(table, Table) and is_input and manifest.count_rows(name):
                bounds: StatusRow = (None, None)
                if table.dated_by:
                    with suppress(duckdb.Error):  # A corrupt file has a line of its own.
                        bounds = (
                            db.table(name)
                            .aggregate(f"min({table.dated_by})::DATE, max({table.dated_by})::DATE")
                            .fetchall()[0]
                        )
                rows.append((_DISPLAY_NAMES.get(name, name), manifest.count_rows(name), *bounds))
    return rows


def list_subjects(home: Home) -> Iterator[StatusRow]:
    """Each subject's name, state, build time and next step."""
    manifest, settings = home.read_manifest(), home.load_settings()
    for name, subject in SUBJECTS.items():
        status = get_subject_status(name, manifest, settings)
        next_steps = {
            "no input": subject.how_to_start,
            "not built": f"groundswell run {name}",
            "stale": f"groundswell run {name} ({status.reason})",
        }
        yield name, status.state, _format_minute(status.built_at), next_steps.get(status.state, status.reason)


def list_sources(home: Home) -> Iterator[StatusRow]:
    """Each source's name, state, last success, missed days and message."""
    for source in health.list_source_health(home, home.load_settings()):
        missed_days = health.format_days(source.missed_days)
        yield source.name, source.state, _format_minute(source.last_success_at), missed_days, source.message


def build_report(home: Home) -> dict[str, Any]:
    """The entire status, for monitoring. `attention` lists what needs it; days that were missed earlier do not."""
    manifest, settings = home.read_manifest(), home.load_settings()
    subjects = {name: get_subject_status(name, manifest, settings) for name in SUBJECTS}
    sources, daemon_state = health.list_source_health(home, settings), health.get_daemon_state(home)
    attention = [
        *(f"{name} is {status.state}." for name, status in subjects.items() if status.state in ("stale", "not built")),
        *(
            f"The source {source.name} is {source.state}. {source.message}"
            for source in sources
            if source.needs_attention
        ),
        *list_problems(home),
    ]
    if daemon_state == "stopped":
        attention.append("The Dagster daemon has stopped, so no schedule runs. Start `groundswell ui`.")
    return {
        "home": str(home.path),
        "is_simulated": manifest.is_simulated,
        "daemon": daemon_state,
        "inputs": [
            dict(zip(("name", "row_count", "start_date", "end_date"), row, strict=True)) for row in list_inputs(home)
        ],
        "subjects": [{"name": name} | asdict(status) for name, status in subjects.items()],
        "sources": list(map(asdict, sources)),
        "attention": attention,
    }


def list_problems(home: Home) -> list[str]:
    """Corrupt, lost and unlisted files, held snapshots, saved catalogs and refused inbox files."""
    report = check_lake(home)
    held_snapshots = []
    with connect(home.path) as db, suppress(duckdb.Error):
        held_snapshots = describe_held_snapshots(db.table("site_snapshots"))
    saved_catalogs = map(describe_saved_catalog, sorted(home.path.glob(SAVED_CATALOG_GLOB)))
    refusals = (refusal.message for refusal in list_refusals(home))
    return [*report.errors, *report.warnings, *held_snapshots, *saved_catalogs, *refusals]


def list_tables(home: Home) -> Iterator[StatusRow]:
    manifest = home.read_manifest()
    for name, declaration in get_declarations().items():
        row_count = f"{manifest.count_rows(name):,}" if isinstance(declaration, Table) else "view"
        yield name, get_group_name(name), row_count, declaration.grain


def _format_minute(time: datetime | None) -> str | None:
    return f"{time:%Y-%m-%d %H:%M}" if time else None
