"""What Dagster shows of a table: its columns, row count, versions, preview and plots.

Dagster's history is readable without a login, so nothing here shows a person's name, titles or listen times.
"""

import base64
from collections.abc import Iterable, Sequence
from datetime import timedelta
from importlib import import_module
from typing import Any

import dagster as dg
import orjson
import xxhash
from duckdb import DuckDBPyRelation

from groundswell.settings import Settings
from groundswell.storage.code_version import compute_code_version
from groundswell.storage.manifest import Manifest
from groundswell.storage.schema import Table
from groundswell.storage.staleness import dump_sections
from groundswell.storage.views import create_connection, create_views
from groundswell.subjects import get_declarations
from resources.lake.builds import BuildSpec
from resources.lake.transactions import Lake

DATA_VERSION_TAG, CODE_VERSION_TAG = "dagster/data_version", "dagster/code_version"
ROW_COUNT = "dagster/row_count"
# The daily job materializes every asset, so a day without that is a warning, and two are a failure.
FRESHNESS_POLICY = dg.FreshnessPolicy.time_window(fail_window=timedelta(hours=50), warn_window=timedelta(hours=26))
PREVIEW_ROW_COUNT = 8
MAX_PREVIEW_CELL_LENGTH = 60


def get_asset_key(name: str, settings: Settings) -> dg.AssetKey:
    return dg.AssetKey([*filter(None, settings.dagster.key_prefix.split("/")), name])


def describe_table(table: Table, companion_tables: Sequence[Table] = ()) -> dict[str, Any]:
    """The metadata of an asset's definition."""
    columns = [
        dg.TableColumn(
            column.name, column.type, column.description, dg.TableColumnConstraints(nullable=column.nullable)
        )
        for column in table.columns
    ]
    metadata: dict[str, Any] = {"dagster/column_schema": dg.TableSchema(columns)}
    if companion_tables:
        lines = (f"- `{companion.name}`: {companion.grain}" for companion in companion_tables)
        metadata["also_writes"] = dg.MetadataValue.md("\n".join(lines))
    return metadata


def get_data_version(manifest: Manifest, tables: Iterable[Table]) -> str:
    """The last commit that changed any of `tables`."""
    return str(max(manifest.get_version(table.name) for table in tables))


def get_code_version(spec: BuildSpec, settings: Settings) -> str:
    """Dagster knows only data and code versions, so the code version includes the settings."""
    settings_digest = xxhash.xxh32_hexdigest(orjson.dumps(dump_sections(settings, spec.section_names)))
    return f"{compute_code_version(spec.function.__module__)}-{settings_digest}"


def build_preview(rows: DuckDBPyRelation) -> dg.TableMetadataValue:
    def format_cell(value: Any) -> str:
        if value is None:
            return ""
        return f"{value:.5g}" if isinstance(value, float) else str(value)[:MAX_PREVIEW_CELL_LENGTH]

    records = [
        dg.TableRecord(dict(zip(rows.columns, map(format_cell, row), strict=True)))
        for row in rows.limit(PREVIEW_ROW_COUNT).fetchall()
    ]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in rows.columns]))


def render_plots(lake: Lake, subject_name: str, plot_names: Sequence[str]) -> dict[str, dg.MarkdownMetadataValue]:
    """Functions of the subject's `charts` module, as PNG images in Markdown."""
    from groundswell import plots  # Importing Altair takes most of a second.

    charts_module = import_module(f"groundswell.{subject_name}.charts")
    manifest, images = lake.home.read_manifest(), {}
    with create_connection() as db:
        # A plot reads the tables that the build has just verified or written.
        create_views(db, lake.home, manifest, get_declarations().values(), are_files_verified=True)
        for name in plot_names:
            spec = plots.build_spec(getattr(charts_module, name)(db), is_simulated=manifest.is_simulated)
            png = plots.render_png(spec)
            images[name] = dg.MetadataValue.md(f"![{name}](data:image/png;base64,{base64.b64encode(png).decode()})")
    return images
