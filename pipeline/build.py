"""Assembles the assets, jobs, schedules, sensors and resources of one home."""

import warnings
from datetime import date

import dagster as dg

from assets.definitions import define_subject_assets
from assets.inputs import define_input_assets
from assets.partitions import define_partitions
from assets.publishing import define_publish_asset
from assets.sources import define_source_assets, define_source_checks, map_inputs_to_sources
from pipeline import automation, jobs
from resources import cluster
from resources.lake.io_manager import LakeIOManager, LakeResource

# Dagster passes this parameter to itself when it resolves a sensor, and then warns about it.
warnings.filterwarnings("ignore", "Parameter `owners` of initializer", dg.BetaWarning)


def build_definitions(lake: LakeResource | None = None, *, min_start_date: date = date.max) -> dg.Definitions:
    """The definitions depend on the home's settings and first day, so a change to either needs a reload.

    `min_start_date` extends the partitions to an earlier day, for a crawl of history that the home lacks.
    """
    lake = lake or LakeResource()
    lake.export_secrets()
    settings = lake.load_settings()
    partitions = define_partitions(lake.find_home(), settings.crawl.history_days, min_start_date)
    assets = [
        *define_source_assets(settings, partitions),
        define_input_assets(settings, map_inputs_to_sources(settings)),
        *define_subject_assets(settings, partitions),
    ]
    if settings.publish.url:
        assets.append(define_publish_asset(settings, assets))
    daily_job = jobs.define_daily_job(assets)
    return dg.Definitions(
        assets=assets,
        asset_checks=define_source_checks(settings),
        jobs=[daily_job, jobs.send_alerts, jobs.report],
        schedules=automation.define_schedules(daily_job, settings),
        sensors=automation.define_sensors(daily_job, assets, lake, settings),
        resources={
            "lake": lake.define_resource(),
            "lake_io": dg.IOManagerDefinition.hardcoded_io_manager(LakeIOManager(lake)),
            "shard_io": dg.FilesystemIOManager(),
        },
        executor=cluster.define_executor(lake.find_home(), settings)
        if settings.cluster.is_on
        else dg.in_process_executor,
    )


def build_daily_job(home: str, min_start_date: str, *overrides: str) -> dg.JobDefinition:
    """The entry point from which a worker reconstructs the job of a command."""
    definitions = build_definitions(LakeResource(home, overrides), min_start_date=date.fromisoformat(min_start_date))
    return definitions.resolve_job_def(jobs.DAILY_JOB_NAME)
