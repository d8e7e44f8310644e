"""Dagster's access to the lake: the resource that opens it, and the IO manager that loads its tables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from fnmatch import fnmatch
from typing import Any, override

import dagster as dg
import pandas as pd

from groundswell.date_range import DateRange
from groundswell.errors import UserError
from groundswell.settings import Settings, iterate_settings
from groundswell.storage.home import Home
from groundswell.storage.schema import Table
from groundswell.storage.views import create_connection, create_views
from groundswell.subjects import get_declarations
from resources.lake.transactions import Lake

# Settings that say where a key or data is sent. The UI has no login, so a run's config cannot change them.
_PROTECTED_SETTINGS = ("services.*url", "site.url", "site.queries", "cluster.*", "publish.*", "dagster.*")


@dataclass(frozen=True)
class LakeResource:
    """Which home the definitions serve. Only code and the command line set it; a run's config cannot.

    `home` defaults to `GROUNDSWELL_HOME`, else `~/.groundswell`. `settings` are overrides of `groundswell.toml`.
    `secrets` maps the variables that Groundswell reads to those that hold their values.
    """

    home: str | dg.EnvVar | None = None
    settings: Sequence[str] = ()
    secrets: Mapping[str, dg.EnvVar] = field(default_factory=dict)

    def export_secrets(self) -> None:
        """Set each variable that Groundswell reads, such as LASTFM_API_KEY, from the deployment's own."""
        os.environ.update({name: value for name, source in self.secrets.items() if (value := source.get_value())})

    def find_home(self) -> Home:
        if isinstance(self.home, dg.EnvVar):
            if not (path := self.home.get_value()):
                raise UserError(f"Set {self.home.env_var_name} to the home's directory.")
            return Home.find(path, may_create=True)
        return Home.find(self.home, may_create=True)

    def load_settings(self) -> Settings:
        return self.find_home().load_settings(self.settings)

    def open_lake(self, run_overrides: Sequence[str] = ()) -> Lake:
        """Open an existing home, with `run_overrides` applied after `settings`."""
        home = self.find_home()
        if not home.is_initialized:
            raise home.build_missing_error()
        lake = Lake(home, [*self.settings, *run_overrides])
        trusted_values = {name: value for name, value, _ in iterate_settings(self.load_settings())}
        for name, value, _ in iterate_settings(lake.settings):
            if value != trusted_values[name] and any(fnmatch(name, pattern) for pattern in _PROTECTED_SETTINGS):
                raise UserError(f"A run's config cannot change {name}. Set it in {home.settings_file}.")
        return lake

    def define_resource(self) -> dg.ResourceDefinition:
        """The `lake` resource, a `Lake`. Its config holds the settings that the Launchpad overrides."""
        description = "Overrides of groundswell.toml, such as hits.first_listens=10."

        @dg.resource(config_schema={"settings": dg.Field([str], default_value=[], description=description)})
        def lake(context: dg.InitResourceContext) -> Iterator[Lake]:
            """The home's lake."""
            try:
                opened_lake = self.open_lake(context.resource_config["settings"])
            except UserError as error:
                raise dg.Failure(str(error), allow_retries=False) from None
            with opened_lake.defer_catalog_refresh():
                yield opened_lake

        return lake


class LakeIOManager(dg.IOManager):
    """Gives a table to a downstream asset, as a `pd.DataFrame` or else as a lazy DuckDB relation.

    An asset that reads a partitioned table gets only the days of its partitions.
    """

    def __init__(self, lake: LakeResource) -> None:
        self.lake = lake

    @override
    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """An asset commits its own tables, as one commit spans several of them."""

    @override
    def load_input(self, context: dg.InputContext) -> Any:
        home, declaration = Home.find(self.lake.find_home().path), get_declarations()[context.asset_key.path[-1]]
        db = create_connection()
        create_views(db, home, home.read_manifest(), [declaration])
        rows = db.sql(f"FROM {declaration.name}")
        if context.has_asset_partitions and isinstance(declaration, Table) and declaration.dated_by:
            days = sorted(map(date.fromisoformat, context.asset_partition_keys))
            rows = rows.filter(DateRange(days[0], days[-1]).to_sql(declaration.dated_by)) if days else rows.limit(0)
        return rows.df() if context.dagster_type.typing_type is pd.DataFrame else rows
