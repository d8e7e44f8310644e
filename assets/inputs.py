"""The input assets: the normalized tables that every subject reads.

An import or a crawl normalizes its own rows, so materializing these mostly records that change in Dagster.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg
from pydantic import Field

from assets import metadata
from assets.materialization import NOTES, report_user_errors
from groundswell.entities import tables as entities
from groundswell.inputs import tables
from groundswell.settings import Settings
from groundswell.storage.manifest import Manifest
from resources.lake.compaction import compact_lake
from resources.lake.transactions import Lake
from resources.normalization import normalize_inputs

GROUP_NAME = OP_NAME = "inputs"
# Each asset's own table, then the smaller tables that it stands for too.
INPUT_ASSETS = (
    (tables.METRICS, tables.ARTIST_ACCOUNTS, tables.SONG_STREAMS),
    (tables.EVENTS,),
    (tables.CHARTS, tables.PLACES, entities.PLACE_NAMES),
    (
        tables.LISTEN_EVENTS,
        *(tables.SONGS, tables.SONG_KEYS, tables.LISTENERS, tables.CRAWLED_LISTENERS, tables.ALIASES),
    ),
    (entities.ARTIST_NAMES, entities.ARTIST_CREDITS, entities.SONG_MERGES, entities.SONG_NAMES),
    (entities.SITE_SONGS,),
    (tables.FRIENDSHIPS,),
    (tables.TAGS, tables.TAG_ARTISTS),
    (tables.ROSTER, tables.ROSTER_GROUPS),
    (tables.CONNECTIONS, tables.MEMBERS),
    (tables.RATINGS,),
    (tables.FEEDBACK,),
    (tables.AUDIO_FILES,),
)


class InputsConfig(dg.Config):
    min_files_to_merge: int = Field(default=8, ge=2, description="Merge a month's small files once it has this many.")


def get_input_versions(manifest: Manifest) -> dict[str, str]:
    """Each input asset's data version, by name."""
    return {group[0].name: metadata.get_data_version(manifest, group) for group in INPUT_ASSETS}


def define_input_assets(settings: Settings, source_keys: Mapping[str, Sequence[dg.AssetKey]]) -> dg.AssetsDefinition:
    """`source_keys` holds, by input asset name, the assets that write its raw rows."""
    specs = [
        dg.AssetSpec(
            metadata.get_asset_key(table.name, settings),
            deps=source_keys.get(table.name, ()),
            description=table.grain,
            metadata=metadata.describe_table(table, companion_tables),
            kinds={"parquet"},
            freshness_policy=metadata.FRESHNESS_POLICY,
        ).with_io_manager_key("lake_io")
        for table, *companion_tables in INPUT_ASSETS
    ]

    @dg.multi_asset(name=OP_NAME, specs=specs, group_name=GROUP_NAME, can_subset=True, required_resource_keys={"lake"})
    def materialize_inputs(context: dg.AssetExecutionContext, config: InputsConfig) -> Iterator[Any]:
        lake: Lake = context.resources.lake
        with report_user_errors():
            notes = normalize_inputs(lake)
            compaction = compact_lake(lake, config.min_files_to_merge)
        context.log.info(
            f"Merged {compaction.merged_file_count} small files, "
            f"and removed {compaction.removed_snapshot_count} snapshots beyond site.max_snapshots."
        )
        manifest = lake.home.read_manifest()
        for name, version in get_input_versions(manifest).items():
            if (key := metadata.get_asset_key(name, settings)) in context.selected_asset_keys:
                values = {metadata.ROW_COUNT: manifest.count_rows(name)} | ({NOTES: "\n".join(notes)} if notes else {})
                yield dg.MaterializeResult(asset_key=key, metadata=values, data_version=dg.DataVersion(version))

    return materialize_inputs
