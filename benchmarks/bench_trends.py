"""`run trends` on 59 countries' real charts, beside plain pandas and scikit-learn; then one more week."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.harness import Result, Timing, time_command, time_process

PEER_PATH = Path(__file__).parent / "peers/chart_trends.py"


def time_run(rows: pd.DataFrame, home: Path) -> Timing:
    """Import `rows`, and time the run that follows."""
    rows.to_parquet(path := home.with_suffix(".parquet"))
    time_command("import", "charts", path, "--home", home)
    return time_command("run", "trends", "--home", home)


def run_benchmarks() -> Iterator[Result]:
    path = Path(os.environ["GROUNDSWELL_TEST_DATA"], "charts/world.parquet")
    rows = pd.read_parquet(path)
    is_last_week = rows.week == rows.week.max()
    with TemporaryDirectory() as directory:
        full = time_run(rows[~is_last_week], Path(directory, "home"))
        update = time_run(rows[is_last_week], Path(directory, "home"))
        # Start-up is a run of the same assets and plot, on a few weeks of two short charts.
        few_rows = rows[rows.place.isin(rows.place.unique()[:2]) & (rows["rank"] <= 20)]
        weeks = sorted(set(few_rows.week))
        time_run(few_rows[few_rows.week < weeks[6]], Path(directory, "small"))
        start_up = time_run(few_rows[few_rows.week == weeks[6]], Path(directory, "small"))
        peer = time_process(sys.executable, PEER_PATH, path, directory)
    yield Result("`groundswell run trends`, 1.55 million chart rows", full, "pandas and scikit-learn", peer, "2x")
    full_timing = Timing(full.seconds - start_up.seconds)
    update_timing = Timing(update.seconds - start_up.seconds, update.peak_gb)
    yield Result(
        f"One more week, less {start_up.seconds:.1f} s of start-up", update_timing, "Our full run", full_timing, "10x"
    )
