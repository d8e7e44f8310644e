"""The asset job, and the two jobs that send results out."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from assets.materialization import report_user_errors
from resources import webhook

DAILY_JOB_NAME = "daily"


def define_daily_job(assets: Sequence[dg.AssetsDefinition]) -> Any:
    """It selects by key, so that it takes no asset of a project whose definitions are merged with these."""
    selection = dg.AssetSelection.assets(*(key for definition in assets for key in definition.keys))
    description = "Crawl, import the inbox, and update the results. The latest partition updates every stale day."
    return dg.define_asset_job(DAILY_JOB_NAME, selection, description=description)


@dg.op(required_resource_keys={"lake"})
def post_alerts(context: dg.OpExecutionContext) -> None:
    with report_user_errors():
        context.log.info(f"Sent {webhook.send_alerts(context.resources.lake)} alerts.")


@dg.op(required_resource_keys={"lake"})
def write_report_file(context: dg.OpExecutionContext) -> None:
    from pipeline.web.report import write_report  # Importing Altair takes most of a second.

    with context.resources.lake.get_lock("report"):  # Excludes `forget`, which deletes the report.
        context.log.info(f"Wrote {write_report(context.resources.lake.home)}.")


@dg.job(description="Post new breakout alerts to the webhook.")
def send_alerts() -> None:
    post_alerts()


@dg.job(description="Write report.html in the home.")
def report() -> None:
    write_report_file()
