"""The last asset of the daily job, which exists only if `publish.url` is set."""

from collections.abc import Sequence
from dataclasses import asdict

import dagster as dg

from assets import metadata
from assets.materialization import report_user_errors
from groundswell.settings import Settings
from resources.files.publisher import publish_views
from resources.lake.transactions import Lake

PUBLISHED_ASSET_NAME = "published_views"


def define_publish_asset(settings: Settings, upstream_assets: Sequence[dg.AssetsDefinition]) -> dg.AssetsDefinition:
    """It depends on the assets that nothing else depends on."""
    specs = [spec for definition in upstream_assets for spec in definition.specs]
    leaf_keys = {spec.key for spec in specs} - {dependency.asset_key for spec in specs for dependency in spec.deps}

    @dg.asset(
        key=metadata.get_asset_key(PUBLISHED_ASSET_NAME, settings),
        deps=sorted(leaf_keys),
        group_name="publishing",
        freshness_policy=metadata.FRESHNESS_POLICY,
        required_resource_keys={"lake"},
    )
    def publish(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        """The views' current rows at `publish.url`, as Parquet datasets for other tools."""
        lake: Lake = context.resources.lake
        with report_user_errors():
            result = publish_views(lake, lake.settings.publish.url, lake.settings.publish.personal_views)
        return dg.MaterializeResult(metadata=asdict(result))

    return publish
