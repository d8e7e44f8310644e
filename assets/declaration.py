"""How a subject declares an asset: a function of a `TableBuild`, with the tables and settings that it uses."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from groundswell.settings_base import SettingsSection
from groundswell.storage.schema import Table, View
from groundswell.subjects import SUBJECTS
from resources.lake.builds import BuildSpec, Shards, TableBuild


@dataclass(frozen=True)
class TableAsset:
    spec: BuildSpec
    asset_tables: tuple[Table, ...]
    plots: tuple[str, ...]
    is_partitioned: bool
    split: Callable[[TableBuild, int], Shards[Any]] | None


def table_asset(
    *asset_tables: Table,
    also_writes: tuple[Table, ...] = (),
    inputs: tuple[Table | View, ...],
    settings: tuple[type[SettingsSection], ...] = (),
    plots: tuple[str, ...] = (),
    is_partitioned: bool = False,
    split: Callable[[TableBuild, int], Shards[Any]] | None = None,
) -> Callable[[Callable[[TableBuild], None]], TableAsset]:
    """Declare a function that writes tables. `assets.definitions` makes it a Dagster asset for a given home.

    Args:
        asset_tables: The results that are worth inspecting. Each is an asset of the table's name.
        also_writes: Checkpoints and secondary tables. They are committed with the rest, and are not assets.
        inputs: The tables and views that it reads. They give its dependencies.
        settings: The sections that it reads. A change to one makes it stale.
        plots: Functions of the subject's `charts` module, shown on the first asset. They must name no person.
        is_partitioned: Whether it has daily partitions, and so honours `TableBuild.requested_range`.
        split: For heavy work. Called with a minimum shard count; the results are `TableBuild.shard_results`.
    """

    def declare_asset(function: Callable[[TableBuild], None]) -> TableAsset:
        spec = BuildSpec(function.__name__, function, (*asset_tables, *also_writes), inputs, settings)
        return TableAsset(spec, asset_tables, plots, is_partitioned, split)

    return declare_asset


def load_table_assets() -> list[TableAsset]:
    """The declarations in `assets/<subject>.py`, for every subject."""
    values = (value for name in SUBJECTS for value in vars(import_module(f"assets.{name}")).values())
    return list({value.spec.name: value for value in values if isinstance(value, TableAsset)}.values())
