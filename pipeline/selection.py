"""Which assets `groundswell run` materializes: those that are stale in the lake or in Dagster's records."""

from collections.abc import Collection

import dagster as dg

from assets import metadata
from assets.declaration import TableAsset, load_table_assets
from assets.inputs import INPUT_ASSETS, get_input_versions
from groundswell.storage.manifest import Manifest
from groundswell.storage.schema import Table
from groundswell.storage.staleness import find_build_change
from resources.lake.parquet import find_corrupt_files
from resources.lake.transactions import Lake


def list_required_assets(subject_names: Collection[str]) -> list[TableAsset]:
    """The subjects' assets and all that are upstream of them, in topological order."""
    table_assets = load_table_assets()
    writers = {table: asset for asset in table_assets for table in asset.spec.outputs}
    required: dict[str, TableAsset] = {}

    def add_asset(asset: TableAsset) -> None:
        if asset.spec.name not in required:
            for table in asset.spec.input_tables:
                if table in writers:
                    add_asset(writers[table])
            required[asset.spec.name] = asset

    for asset in table_assets:
        if asset.spec.group_name in subject_names:
            add_asset(asset)
    return list(required.values())


def select_stale_keys(
    lake: Lake, instance: dg.DagsterInstance, required_assets: list[TableAsset], *, is_backfill: bool
) -> set[dg.AssetKey]:
    """The stale assets among `required_assets` and their inputs, and those downstream of one."""
    manifest, settings = lake.home.read_manifest(), lake.settings
    input_versions = get_input_versions(manifest)
    required_tables = {table for asset in required_assets for table in asset.spec.input_tables}
    keys: set[dg.AssetKey] = set()
    changing_tables: set[Table] = set()
    for tables in INPUT_ASSETS:
        key, version = metadata.get_asset_key(tables[0].name, settings), input_versions[tables[0].name]
        if (version != "0" or required_tables.intersection(tables)) and not is_recorded(instance, key, version):
            keys.add(key)
            changing_tables.update(tables)
    for asset in required_assets:
        asset_keys = [metadata.get_asset_key(table.name, settings) for table in asset.asset_tables]
        data_version = metadata.get_data_version(manifest, asset.spec.outputs)
        code_version = metadata.get_code_version(asset.spec, settings)
        has_events = not asset.is_partitioned or manifest.count_rows(asset.asset_tables[0].name)
        if (
            (is_backfill and asset.is_partitioned)
            or changing_tables.intersection(asset.spec.input_tables)
            or _needs_build(lake, manifest, asset)
            or (has_events and not is_recorded(instance, asset_keys[0], data_version, code_version))
        ):
            keys.update(asset_keys)
            changing_tables.update(asset.spec.outputs)
    return keys


def is_recorded(
    instance: dg.DagsterInstance, key: dg.AssetKey, data_version: str, code_version: str | None = None
) -> bool:
    """Whether the asset's latest materialization has these versions."""
    event = instance.get_latest_materialization_event(key)
    tags = (event.asset_materialization.tags if event and event.asset_materialization else None) or {}
    is_same_code = code_version is None or tags.get(metadata.CODE_VERSION_TAG) == code_version
    return is_same_code and tags.get(metadata.DATA_VERSION_TAG) == data_version


def _needs_build(lake: Lake, manifest: Manifest, asset: TableAsset) -> bool:
    states = [manifest.get_state(table) for table in asset.spec.outputs]
    if any(state.build is None or find_build_change(state.build, manifest, lake.settings) for state in states):
        return True
    return bool(find_corrupt_files(lake.home.lake, [file for state in states for file in state.files]))
