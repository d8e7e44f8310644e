"""On a cluster, a heavy asset is a graph: one op fans its shards out with dynamic outputs, and one commits.

A shard's result is a file named after the state of the inputs. If they change meanwhile, or a file is missing,
the last op computes everything itself, so the tables never depend on who computed them.
"""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import dagster as dg
import orjson
import pyarrow as pa
import xxhash
from pyarrow import feather

from assets import metadata
from assets.declaration import TableAsset
from assets.materialization import get_requested_range, materialize_tables, report_user_errors
from groundswell.errors import InsufficientDataError
from resources.lake.builds import ShardResult, TableBuild, open_build
from resources.lake.transactions import Lake


def define_fan_out(asset: TableAsset, input_names: list[str], outs: Mapping[str, dg.Out]) -> Any:
    """A function for `dg.graph_multi_asset`, from the upstream assets to `outs`."""
    split, name = asset.split, asset.spec.name
    assert split

    @dg.op(
        name=f"{name}_split",
        ins={input_name: dg.In(dg.Nothing) for input_name in input_names},
        out=dg.DynamicOut(int, io_manager_key="shard_io"),
        required_resource_keys={"lake"},
    )
    def split_work(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[int]]:
        lake: Lake = context.resources.lake
        with report_user_errors(), open_build(lake, asset.spec, get_requested_range(context, asset)) as build:
            shard_count = _count_shards(asset, build)
        for index in range(shard_count if shard_count > 1 else 0):
            yield dg.DynamicOutput(index, mapping_key=str(index))

    @dg.op(name=f"{name}_shard", out=dg.Out(int, io_manager_key="shard_io"), required_resource_keys={"lake"})
    def compute_shard(context: dg.OpExecutionContext, index: int) -> int:
        lake: Lake = context.resources.lake
        with report_user_errors(), open_build(lake, asset.spec, get_requested_range(context, asset)) as build:
            if index < _count_shards(asset, build):
                shards = split(build, lake.settings.cluster.shard_count)
                _write_shard(_get_shard_path(context, build, index), shards.compute(shards.items[index]))
        return index

    @dg.op(name=f"{name}_commit", out=outs, required_resource_keys={"lake"})
    def commit_shards(context: dg.OpExecutionContext, indices: list[int]) -> Iterator[Any]:
        def load_shards(build: TableBuild) -> bool:
            paths = [_get_shard_path(context, build, index) for index in sorted(indices)]
            build.shard_results = map(_read_shard, paths)
            return bool(paths) and all(path.exists() for path in paths)

        try:
            yield from materialize_tables(context, asset, load_shards)
        finally:
            shutil.rmtree(_get_shard_directory(context, asset.spec.name), ignore_errors=True)

    def compose_graph(**upstream_assets: Any) -> dict[str, Any]:
        outputs = commit_shards(split_work(**upstream_assets).map(compute_shard).collect())
        return dict(zip(outs, outputs, strict=True))

    return compose_graph


def _count_shards(asset: TableAsset, build: TableBuild) -> int:
    if not asset.split or not build.is_recomputed or build.skip_reason:
        return 0
    try:
        return len(asset.split(build, build.transaction.lake.settings.cluster.shard_count).items)
    except InsufficientDataError:  # The last op stores the reason.
        return 0


def _get_shard_directory(context: dg.OpExecutionContext, asset_name: str) -> Path:
    return context.resources.lake.shards / f"{context.run_id}-{asset_name}"


def _get_shard_path(context: dg.OpExecutionContext, build: TableBuild, index: int) -> Path:
    spec, transaction = build.spec, build.transaction
    state = (
        [transaction.manifest.get_version(table.name) for table in (*spec.input_tables, *spec.outputs)],
        build.previous and build.previous.read_at,
        metadata.get_code_version(spec, transaction.lake.settings),
        [transaction.lake.settings.cluster.shard_count, transaction.lake.settings.compute.memory_limit_gb],
    )
    return _get_shard_directory(context, spec.name) / f"{xxhash.xxh3_64_hexdigest(orjson.dumps(state))}-{index}"


def _write_shard(path: Path, tables: ShardResult) -> None:
    """Atomic, as Celery can deliver a step twice."""
    temporary_path = path.with_name(uuid4().hex)
    temporary_path.mkdir(parents=True)
    for index, table in enumerate(tables):
        feather.write_feather(table, temporary_path / str(index))
    if not path.exists():
        temporary_path.rename(path)


def _read_shard(path: Path) -> ShardResult:
    tables: list[pa.Table] = [
        feather.read_table(file) for file in sorted(path.iterdir(), key=lambda file: int(file.name))
    ]
    return tuple(table.to_pandas() if table.schema.pandas_metadata else table for table in tables)
