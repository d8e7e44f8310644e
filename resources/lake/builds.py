"""A build: one transaction that computes some tables from declared inputs and settings, and records its provenance.

Assets and imports both write derived tables through `build_tables`. It has no scheduling: Dagster orders the assets.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cached_property
from operator import attrgetter
from typing import Any

import pandas as pd
import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell import progress
from groundswell.date_range import ALL_DATES, DateRange, get_month_range
from groundswell.errors import InsufficientDataError
from groundswell.settings import ComputeSettings, get_section_name
from groundswell.settings_base import SettingsSection
from groundswell.storage.code_version import compute_code_version
from groundswell.storage.manifest import Build
from groundswell.storage.schema import Table, View, get_base_tables
from groundswell.storage.staleness import dump_sections, find_build_change, has_input
from groundswell.storage.views import quote_identifier
from groundswell.subjects import SUBJECTS, get_group_name
from resources.lake.checks import CheckResult, run_checks
from resources.lake.parquet import TableRows
from resources.lake.transactions import Lake, Transaction

type ShardResult = tuple[pa.Table | pd.DataFrame, ...]


@dataclass(frozen=True)
class Shards[Shard]:
    """Independent parts of a build's work, and the function that computes one."""

    items: Sequence[Shard]
    compute: Callable[[Shard], ShardResult]
    description: str  # For the progress bar.


@dataclass(frozen=True)
class BuildSpec:
    """What a function reads and writes. Anything else that it asks a `TableBuild` for is an error."""

    name: str
    function: Callable[[TableBuild], None]
    outputs: tuple[Table, ...]
    inputs: tuple[Table | View, ...] = ()  # Verified before the call, and available by name in SQL.
    settings: tuple[type[SettingsSection], ...] = ()
    lazy_inputs: tuple[Table, ...] = ()  # Verified only when, and as far as, they are read.

    @property
    def group_name(self) -> str:
        return get_group_name(self.outputs[0].name)

    @cached_property
    def input_tables(self) -> list[Table]:
        return list(
            dict.fromkeys(table for item in (*self.inputs, *self.lazy_inputs) for table in get_base_tables(item))
        )

    @property
    def section_names(self) -> list[str]:
        return [get_section_name(section) for section in self.settings]

    @property
    def differs_in_experiments(self) -> bool:
        """Whether its outputs depend on `TableBuild.is_experiment`, so that adopting the settings makes them stale."""
        return any(table.kind == "record" or "is_experiment" in table.column_names for table in self.outputs)


@dataclass
class TableBuild:
    """What a build function gets: its inputs, settings and earlier rows, and the methods that write its tables.

    A derived output that the function does not write keeps its rows if `previous` is set, and is emptied otherwise.
    """

    spec: BuildSpec
    transaction: Transaction
    previous: Build | None  # None when no stored row can be reused: the settings or the code differ.
    requested_range: DateRange | None = None  # The days of a backfill. None means all that is stale.
    now: datetime = field(default_factory=lambda: datetime.now(UTC).replace(tzinfo=None))
    notes: list[str] = field(default_factory=list)  # For the user. They reach Dagster, so they never name a person.
    metadata: dict[str, float | int | str] = field(default_factory=dict)  # Dagster plots the numbers over time.
    check_results: list[CheckResult] = field(default_factory=list)
    is_recomputed: bool = False
    skip_reason: str | None = None
    shard_results: Iterator[ShardResult] = field(default_factory=lambda: iter(()))  # In the order of the shards.

    @property
    def db(self) -> DuckDBPyConnection:
        return self.transaction.db

    @property
    def is_blocked(self) -> bool:
        return any(result.bad_row_count and result.rule.is_blocking for result in self.check_results)

    @property
    def is_experiment(self) -> bool:
        """Whether the settings differ from the home's. Such a build must add nothing to a track record."""
        lake, names = self.transaction.lake, self.spec.section_names
        return dump_sections(lake.settings, names) != dump_sections(lake.home.load_settings(), names)

    def get_settings[Section: SettingsSection](self, section: type[Section]) -> Section:
        """A declared section. `ComputeSettings` never changes a result, so it needs no declaration."""
        if section not in (*self.spec.settings, ComputeSettings):
            raise LookupError(f"{self.spec.name} does not declare the settings {section.__name__}.")
        return attrgetter(get_section_name(section))(self.transaction.lake.settings)

    def read(self, declaration: Table | View, date_range: DateRange = ALL_DATES) -> DuckDBPyRelation:
        """An input, or the reusable rows that the previous build stored in an output."""
        if isinstance(declaration, Table) and declaration in self.spec.outputs:
            if declaration.kind == "derived" and self.previous is None:
                return self.transaction.read_files(declaration, [])
        elif not set(get_base_tables(declaration)) <= set(self.spec.input_tables):
            raise LookupError(f"{self.spec.name} does not declare the input {declaration.name}.")
        return self.transaction.read(declaration, date_range)

    def list_months(self, table: Table, date_range: DateRange = ALL_DATES) -> list[DateRange]:
        """The months in which a dated input has rows, in order."""
        months = {file.month for file in self.transaction.list_files(table, date_range)}
        return [get_month_range(month) for month in sorted(months)]

    def has_changed(self, table: Table) -> bool:
        """Whether an input changed since the previous build."""
        return not self.previous or self.transaction.manifest.get_version(table.name) > self.previous.read_at

    def find_first_change(self, *, ignoring: tuple[Table, ...] = ()) -> date:
        """The start of the first month whose inputs changed since the previous build.

        `date.min` after a change of settings, code or an undated input; `date.max` if nothing changed.
        Ignore an undated input only if its changes always come with changed dated rows.
        """
        if self.previous is None:
            return date.min
        names = [table.name for table in self.spec.input_tables if table not in ignoring]
        return self.transaction.manifest.find_first_change(names, self.previous.read_at) or date.max

    def replace_rows(self, table: Table, rows: TableRows, date_range: DateRange = ALL_DATES) -> None:
        """Replace a derived table, or only its days in `date_range`. Rows outside that range are ignored."""
        self.transaction.replace_rows(table, rows, date_range)

    def append_rows(self, table: Table, rows: TableRows) -> None:
        """Add rows. A record table gains only those whose key it lacks."""
        transaction = self.transaction
        if table.kind == "derived" and self.previous is None:
            transaction.drop_files(table, lambda _: True)
        transaction.append_rows(table, rows)
        if table.kind == "record":
            candidates = transaction.read_staged(table).set_alias("candidates")
            transaction.changes.pop()
            key = ", ".join(map(quote_identifier, table.key))
            transaction.append_rows(
                table, candidates.join(transaction.read(table).set_alias("stored"), key, how="anti")
            )


@contextmanager
def open_build(
    lake: Lake, spec: BuildSpec, requested_range: DateRange | None = None, *, verifies_outputs: bool = True
) -> Iterator[TableBuild]:
    """Plan a build, and set `is_recomputed` and `skip_reason`. Nothing is locked or computed.

    With `verifies_outputs`, a corrupt derived file causes a full rebuild.
    """
    with lake.begin_transaction() as transaction:
        stored_build = _find_compatible_build(spec, transaction)
        build = TableBuild(spec, transaction, stored_build, requested_range)
        derived_outputs = [table for table in spec.outputs if table.kind == "derived" and verifies_outputs]
        if corrupt_paths := [file.path for table in derived_outputs for file in transaction.find_corrupt_files(table)]:
            build.notes.append(f"Rebuilt, as {', '.join(corrupt_paths)} was corrupt or missing.")
            stored_build = build.previous = build.requested_range = None
        if stored_build and not find_build_change(stored_build, transaction.manifest, lake.settings):
            build.skip_reason = stored_build.skip_reason
            build.is_recomputed = requested_range is not None and not build.skip_reason
        else:
            build.skip_reason, build.is_recomputed = _find_skip_reason(spec, transaction), True
        if stored_build and stored_build.skip_reason:
            build.previous = None
        if build.is_recomputed and not build.skip_reason:
            transaction.create_views(spec.inputs)
        yield build


@contextmanager
def build_tables(
    lake: Lake,
    spec: BuildSpec,
    requested_range: DateRange | None = None,
    *,
    verifies_outputs: bool = True,
    prepare: Callable[[TableBuild], Any] | None = None,
) -> Iterator[TableBuild]:
    """Compute, check and commit the tables of `spec` if they are stale, then yield the build for reporting.

    Nothing is committed if `is_blocked`. `prepare` is called just before the function. One process at a time builds.
    """
    with (
        lake.get_lock(f"build-{spec.name}"),
        open_build(lake, spec, requested_range, verifies_outputs=verifies_outputs) as build,
    ):
        if build.is_recomputed:
            with progress.show_activity(spec.name):
                _stage_tables(build, prepare)
            if not build.is_blocked:
                build.transaction.builds = dict.fromkeys(spec.outputs, _describe_build(build))
                build.transaction.commit()
        yield build


def may_be_personal(group_name: str) -> bool:
    """Whether a group's rows can show a person's name, titles or listen times, and so must stay out of Dagster."""
    return group_name not in SUBJECTS or SUBJECTS[group_name].is_personal


def _find_compatible_build(spec: BuildSpec, transaction: Transaction) -> Build | None:
    """The stored build, if it wrote all the outputs with this code and these settings."""
    build, *other_builds = [transaction.manifest.get_state(table).build for table in spec.outputs]
    if build is None or any(other != build for other in other_builds):
        return None
    is_same_code = build.code_version == compute_code_version(spec.function.__module__)
    is_same_settings = build.settings == dump_sections(transaction.lake.settings, spec.section_names)
    return build if is_same_code and is_same_settings else None


def _find_skip_reason(spec: BuildSpec, transaction: Transaction) -> str | None:
    """A build is skipped if its subject has no input, or if a result that it needs was skipped or never built."""
    manifest = transaction.manifest
    if not has_input(manifest, spec.group_name):
        return f"There is no input yet. {SUBJECTS[spec.group_name].how_to_start}"
    for table in spec.input_tables:
        group_name, state = get_group_name(table.name), manifest.get_state(table)
        if table.kind == "derived" and group_name in SUBJECTS and has_input(manifest, group_name):
            if state.build is None and not state.files:
                return f"{table.name} has not been built. Materialize it first, or run `groundswell run`."
            if state.build and state.build.skip_reason:
                return state.build.skip_reason
    return None


def _stage_tables(build: TableBuild, prepare: Callable[[TableBuild], Any] | None) -> None:
    spec, transaction = build.spec, build.transaction
    if not build.skip_reason:
        try:
            if prepare:
                prepare(build)
            spec.function(build)
        except InsufficientDataError as error:
            transaction.changes.clear()
            build.skip_reason = str(error)
    written_tables = {change.table for change in transaction.changes}
    for table in spec.outputs:
        if table in written_tables:
            shows_examples = not may_be_personal(spec.group_name)
            build.check_results += run_checks(table, transaction.read_staged(table), shows_examples=shows_examples)
        elif table.kind == "derived" and (build.skip_reason or build.previous is None):
            transaction.drop_files(table, lambda _: True)


def _describe_build(build: TableBuild) -> Build | None:
    """A backfill of some days does not make a table current, and with other settings it leaves the table mixed."""
    spec, transaction = build.spec, build.transaction
    if build.requested_range and not build.skip_reason:
        return build.previous
    subject_inputs = SUBJECTS[spec.group_name].inputs if build.skip_reason else ()
    return Build(
        read_at=transaction.manifest.commit,
        inputs=list(dict.fromkeys([*(table.name for table in spec.input_tables), *subject_inputs])),
        settings=dump_sections(transaction.lake.settings, spec.section_names),
        code_version=compute_code_version(spec.function.__module__),
        code_module=spec.function.__module__,
        built_at=build.now,
        skip_reason=build.skip_reason,
        is_experiment=spec.differs_in_experiments and not build.skip_reason and build.is_experiment,
    )
