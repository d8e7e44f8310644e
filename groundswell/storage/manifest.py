"""The manifest: the index of each table's files. One file covers the lake, so that a commit can span tables."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from typing import Any

from pydantic import BaseModel, Field, model_validator

from groundswell.date_range import ALL_DATES, DateRange, get_month_range
from groundswell.storage.schema import Table

FORMAT_VERSION = 2
UNDATED = ""


class DataFile(BaseModel):
    """One immutable Parquet file."""

    path: str  # Relative to the lake's directory, so that a home can move.
    rows: int
    digest: str
    month: str = UNDATED
    batch_range: tuple[int, int] | None = None  # The minimum and maximum batch number of its rows.

    @model_validator(mode="before")
    @classmethod
    def _convert_format_1(cls, values: Any) -> Any:
        """In format 1, a file holds one batch."""
        if isinstance(values, dict) and (batch := values.get("batch")):
            return values | {"batch_range": (batch, batch)}
        return values

    @property
    def date_range(self) -> DateRange:
        return get_month_range(self.month) if self.month else ALL_DATES

    def may_contain_batch(self, batch: int) -> bool:
        return self.batch_range is not None and self.batch_range[0] <= batch <= self.batch_range[1]


class Build(BaseModel):
    """The provenance of a table that an asset computed: what `storage.staleness` compares with the present."""

    read_at: int  # The commit whose inputs were read.
    inputs: list[str]
    settings: dict[str, Any]  # By section name.
    code_version: str
    code_module: str = ""  # The module whose imports `code_version` covers.
    built_at: datetime
    skip_reason: str | None = None  # Why the table is empty, if there was too little data.
    is_experiment: bool = False  # Whether it omitted its records, as its settings differed from the home's.


class TableState(BaseModel):
    columns: list[str]  # As `Table.signature` gives them.
    files: list[DataFile] = []
    changed_at: dict[str, int] = {}  # For each month, the last commit that changed its rows.
    build: Build | None = None


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    home_id: str = ""
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(tzinfo=None))
    is_simulated: bool = False
    commit: int = 0
    tables: dict[str, TableState] = {}
    next_ids: dict[str, int] = {}  # By dictionary table, so that the id of an erased name is never reused.
    replaced_paths: list[str] = []  # The only files in table directories that routine clean-up may delete.
    lost_files: list[DataFile] = []  # Raw and record files that a repair found corrupt or missing.
    backup_commit: int | None = None  # In a backup, the commit that was copied.

    def get_state(self, table: Table) -> TableState:
        """A derived table that was stored with other columns counts as not yet built."""
        state = self.tables.get(table.name)
        if state is None or (table.kind == "derived" and state.columns != table.signature):
            return TableState(columns=table.signature)
        return state

    def iterate_files(self) -> Iterator[DataFile]:
        for state in self.tables.values():
            yield from state.files

    def count_rows(self, table_name: str) -> int:
        return sum(file.rows for file in self.tables[table_name].files) if table_name in self.tables else 0

    def get_version(self, table_name: str) -> int:
        """The last commit that changed the table's rows, or 0."""
        return max(self.tables[table_name].changed_at.values(), default=0) if table_name in self.tables else 0

    def get_changed_months(self, table_name: str, after_commit: int) -> list[str]:
        changed_at = self.tables[table_name].changed_at if table_name in self.tables else {}
        return sorted(month for month, commit in changed_at.items() if commit > after_commit)

    def find_first_change(self, table_names: list[str], after_commit: int) -> date | None:
        """The start of the earliest month that changed after a commit; `date.min` if an undated table changed."""
        months = [month for name in table_names for month in self.get_changed_months(name, after_commit)]
        if not months:
            return None
        return date.min if UNDATED in months else get_month_range(min(months)).start_date
