"""What a new user pays once: each subject's demo with an empty numba cache, beside the same command again."""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from benchmarks.harness import Result, time_command
from groundswell.subjects import SUBJECTS


def run_benchmarks() -> Iterator[Result]:
    for subject in SUBJECTS:
        with TemporaryDirectory() as directory, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=f"{directory}/numba"):
            first, second = (
                time_command("demo", subject, "--scale", 0.5, "--home", Path(directory, "home")) for _ in range(2)
            )
        yield Result(f"The first `demo {subject}`, which compiles", first, "The second", second, "")
