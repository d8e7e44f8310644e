"""`python -m benchmarks [NAME...]` runs the named benchmarks, or all, and prints a Markdown table.

Simulated data has a fresh seed in each run, unless GROUNDSWELL_BENCH_SEED gives one.
"""

import os
import pkgutil
import secrets
import sys
from importlib import import_module
from tempfile import TemporaryDirectory

import benchmarks
from benchmarks.harness import SEED_VARIABLE, Timing, time_command

# The benchmarks on real data or servers, and the variables that say where those are.
REQUIRED_VARIABLES = {
    "audio": "GROUNDSWELL_MUSIC",
    "cluster": "GROUNDSWELL_TEST_REDIS",
    **dict.fromkeys(("community", "interfaces", "lake", "recommend", "trends"), "GROUNDSWELL_TEST_DATA"),
}


def format_timing(timing: Timing) -> str:
    return f"{timing.seconds:.3g} s" + (f", {timing.peak_gb:.1f} GB" if timing.peak_gb else "")


all_names = [m.name[6:] for m in pkgutil.iter_modules(benchmarks.__path__) if m.name.startswith("bench_")]
names = sys.argv[1:] or all_names
if unknown_names := set(names) - set(all_names):
    sys.exit(f"There is no benchmark {', '.join(sorted(unknown_names))}. Choose from {', '.join(all_names)}.")
print(f"Seed {os.environ.setdefault(SEED_VARIABLE, str(secrets.randbelow(1_000_000)))}.\n")
with TemporaryDirectory() as directory:
    time_command("demo", "--scale", 0.5, "--home", directory)  # Compiles the kernels.
print("| Task | Groundswell | Peer | Peer's time | Peer ÷ ours | Target |\n" + "|---" * 6 + "|")
for name in names:
    if name in REQUIRED_VARIABLES and REQUIRED_VARIABLES[name] not in os.environ:
        print(f"Skipped {name}, which needs {REQUIRED_VARIABLES[name]}; see docs/performance.md.", file=sys.stderr)
        continue
    for result in import_module(f"benchmarks.bench_{name}").run_benchmarks():
        ours, peer = result.ours, result.peer
        cells = (result.task, format_timing(ours), result.peer_name, format_timing(peer))
        print(f"| {' | '.join(cells)} | {peer.seconds / ours.seconds:.3g} | {result.target} |", flush=True)
