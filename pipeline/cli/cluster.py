"""The command that makes this machine part of a cluster."""

import os

from groundswell.errors import UserError
from pipeline.cli.common import HomeOption, app, open_lake, print_note


@app.command()
def worker(home: HomeOption = None) -> None:
    """Run the steps of a home's cluster, one at a time, until stopped."""
    from pipeline.instance import open_instance
    from resources.cluster import run_worker

    lake = open_lake(home)
    if not lake.settings.cluster.is_on:
        raise UserError(f"There is no cluster. Set cluster.redis and cluster.postgres in {lake.home.settings_file}.")
    os.environ["GROUNDSWELL_HOME"] = str(lake.home.path)  # The UI's runs load the definitions of this home.
    with open_instance(lake):  # Reports an unusable PostgreSQL now, rather than in the first step.
        print_note(f"Working for {lake.home.path}. Ctrl-C stops this.")
    run_worker(lake.home, lake.settings)
