"""The subjects' Dagster assets for one home: its partitions, key prefix and settings are part of each definition."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from assets import metadata
from assets.declaration import TableAsset, load_table_assets
from assets.fan_out import define_fan_out
from assets.inputs import INPUT_ASSETS
from assets.materialization import list_checks, materialize_tables
from groundswell.settings import Settings
from groundswell.storage.schema import Table


def map_tables_to_assets(table_assets: list[TableAsset]) -> dict[Table, str]:
    """The name of the asset that stands for each table. A table that is not an asset belongs to its first one."""
    asset_names = {table: tables[0].name for tables in INPUT_ASSETS for table in tables}
    for asset in table_assets:
        asset_names |= dict.fromkeys(asset.spec.outputs, asset.asset_tables[0].name)
        asset_names |= {table: table.name for table in asset.asset_tables}
    return asset_names


def define_subject_assets(settings: Settings, partitions: dg.PartitionsDefinition) -> list[dg.AssetsDefinition]:
    table_assets = load_table_assets()
    asset_names = map_tables_to_assets(table_assets)
    return [_define_asset(asset, asset_names, settings, partitions) for asset in table_assets]


def _define_asset(
    asset: TableAsset, asset_names: Mapping[Table, str], settings: Settings, partitions: dg.PartitionsDefinition
) -> dg.AssetsDefinition:
    spec = asset.spec
    dependency_names = list(dict.fromkeys(asset_names[table] for table in spec.input_tables if table in asset_names))
    companion_tables = [table for table in spec.outputs if table not in asset.asset_tables]
    outs = {
        table.name: dg.AssetOut(
            key=metadata.get_asset_key(table.name, settings),
            description=f"{inspect.getdoc(spec.function)}\n\n{table.grain}" if index == 0 else table.grain,
            metadata=metadata.describe_table(table, companion_tables if index == 0 else ()),
            code_version=metadata.get_code_version(spec, settings),
            kinds={"parquet"},
            freshness_policy=metadata.FRESHNESS_POLICY,
            io_manager_key="lake_io",
            is_required=False,  # Rows that fail a blocking check are not materialized.
        )
        for index, table in enumerate(asset.asset_tables)
    }
    check_specs = [
        dg.AssetCheckSpec(
            name,
            asset=metadata.get_asset_key(table.name, settings),
            description=rules[0][1].description,
            blocking=rules[0][1].is_blocking,
        )
        for (table, name), rules in list_checks(asset).items()
    ]
    dependency_keys = {name: metadata.get_asset_key(name, settings) for name in dependency_names}
    options: dict[str, Any] = {
        "name": spec.name,
        "outs": outs,
        "check_specs": check_specs,
        "group_name": spec.group_name,
    }
    if asset.is_partitioned:
        options |= {"partitions_def": partitions, "backfill_policy": dg.BackfillPolicy.single_run()}
    if asset.split and settings.cluster.is_on:
        op_outs = {name: dg.Out(io_manager_key="lake_io", is_required=False) for name in outs}
        op_outs |= {
            check.get_python_identifier(): dg.Out(dg.Nothing, io_manager_key="shard_io") for check in check_specs
        }
        ins = {name: dg.AssetIn(key, dagster_type=dg.Nothing) for name, key in dependency_keys.items()}
        return dg.graph_multi_asset(ins=ins, **options)(define_fan_out(asset, dependency_names, op_outs))

    @dg.multi_asset(deps=list(dependency_keys.values()), required_resource_keys={"lake"}, **options)
    def materialize_asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from materialize_tables(context.op_execution_context, asset)

    return materialize_asset
