"""The one definition of stale: a table's inputs, settings or code differ from those of its last build.

`run`, `status`, the explorer and the versions that Dagster compares all use it.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any, Literal

from groundswell.settings import Settings
from groundswell.storage.code_version import compute_code_version
from groundswell.storage.manifest import Build, Manifest
from groundswell.storage.schema import Table
from groundswell.subjects import SUBJECTS, get_group_declarations, get_tables


@dataclass(frozen=True)
class SubjectStatus:
    state: Literal["no input", "not built", "stale", "no results", "current"]
    reason: str | None = None  # Why it is stale, or why it has no results.
    built_at: datetime | None = None


def has_input(manifest: Manifest, group_name: str) -> bool:
    return group_name not in SUBJECTS or any(map(manifest.count_rows, SUBJECTS[group_name].inputs))


def dump_sections(settings: Settings, section_names: Iterable[str]) -> dict[str, Any]:
    """The values of the named sections, such as `hits` or `audio.analysis`, as a build stores them."""
    return {name: attrgetter(name)(settings).model_dump(mode="json") for name in section_names}


def describe_setting_differences(build_values: dict[str, Any], settings: Settings) -> list[str]:
    """Each setting of `build_values` that has another value in `settings`, as `hits.folds=2 (home: 5)`."""

    def compare_values(name: str, built: Any, current: Any) -> Iterator[str]:
        if isinstance(built, dict) and isinstance(current, dict):
            for key in built | current:
                yield from compare_values(f"{name}.{key}", built.get(key), current.get(key))
        elif built != current:
            yield f"{name}={json.dumps(built)} (home: {json.dumps(current)})"

    current_values = dump_sections(settings, build_values)
    return [
        line for name, values in build_values.items() for line in compare_values(name, values, current_values[name])
    ]


def find_build_change(build: Build, manifest: Manifest, settings: Settings) -> str | None:
    """Why `build` itself is out of date, or None. Its inputs' own staleness is not considered."""
    if build.code_version != compute_code_version(build.code_module):
        return "Groundswell's code changed"
    if differences := describe_setting_differences(build.settings, settings):
        return f"built with {', '.join(differences)}"
    if build.is_experiment:
        return "built by an experiment, which recorded nothing"
    changed_names = [name for name in build.inputs if manifest.get_version(name) > build.read_at]
    return f"{changed_names[0]} changed" if changed_names else None


def find_stale_reason(tables: Iterable[Table], manifest: Manifest, settings: Settings) -> str | None:
    """Why one of `tables`, or a table upstream of them, is out of date; None if all are current."""
    pending = list(tables)
    requested_tables, visited = set(pending), set(pending)
    for table in pending:
        state = manifest.get_state(table)
        if state.build:
            if reason := find_build_change(state.build, manifest, settings):
                return reason
            inputs = [get_tables()[name] for name in state.build.inputs if name in get_tables()]
            pending += [source for source in inputs if source not in visited]
            visited.update(inputs)
        elif table.kind == "derived" and (state.files or table in requested_tables):
            return f"{table.name} is not completely built"
    return None


def get_subject_status(subject_name: str, manifest: Manifest, settings: Settings) -> SubjectStatus:
    tables = [item for item in get_group_declarations(subject_name).values() if isinstance(item, Table)]
    derived_tables = [table for table in tables if table.kind == "derived"]
    builds = [build for table in derived_tables if (build := manifest.get_state(table).build)]
    has_rows = any(manifest.get_state(table).files for table in derived_tables)
    if not has_rows and not has_input(manifest, subject_name):
        return SubjectStatus("no input")
    if not has_rows and not builds:
        return SubjectStatus("not built")
    built_at = max((build.built_at for build in builds), default=None)
    if reason := find_stale_reason(derived_tables, manifest, settings):
        return SubjectStatus("stale", reason, built_at)
    headline_build = manifest.get_state(get_tables()[SUBJECTS[subject_name].headline]).build
    skip_reason = headline_build.skip_reason if headline_build else None
    return SubjectStatus("no results" if skip_reason else "current", skip_reason, built_at)
