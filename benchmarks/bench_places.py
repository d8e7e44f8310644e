"""Leadership among simulated places, from a Parquet file to stored edges, beside a pair-by-pair test in SciPy."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Result, get_seed, time_command, time_process
from groundswell.places.demo import SimulationConfig, simulate_charts

CONFIG = SimulationConfig(places=200, weeks=153, artists=3000, chart_length=500, max_delay_weeks=3)


def run_benchmarks() -> Iterator[Result]:
    with TemporaryDirectory() as directory:
        file, home = Path(directory, "charts.parquet"), Path(directory, "home")
        simulate_charts(CONFIG, seed=get_seed()).rows.to_parquet(file)
        time_command("import", "charts", file, "--home", home)
        timing = time_command("run", "places", "--home", home)
        output = Path(directory, "edges.parquet")
        peer = time_process(sys.executable, "-m", "benchmarks.peers.geographic_flow", file, output)
    task = "`groundswell run places`, 200 places x 153 weeks x top 500"
    yield Result(task, timing, "SciPy, the edges alone, all cores", peer, "2x")
