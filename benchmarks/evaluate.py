"""`python -m benchmarks.evaluate [NAME...]` prints each subject's quality on real data, beside the simple rule."""

import os
import pkgutil
import sys
from importlib import import_module

import benchmarks

PREFIX = "evaluate_"

if __name__ == "__main__":
    if "GROUNDSWELL_TEST_DATA" not in os.environ:
        sys.exit("Set GROUNDSWELL_TEST_DATA to the directory of real test data; see docs/extending.md.")
    module_names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    for name in sys.argv[1:] or [name.removeprefix(PREFIX) for name in module_names if name.startswith(PREFIX)]:
        print(f"\n## {name}\n", flush=True)
        import_module(f"benchmarks.{PREFIX}{name}").print_evaluation()
