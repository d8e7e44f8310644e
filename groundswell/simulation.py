"""What a subject's `demo.generate_dataset(directory, *, seed, scale)` returns to `groundswell demo`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class Finding:
    """A simulation's ground truth beside the pipeline's result, each as a short phrase."""

    question: str
    ground_truth: str
    result: str


@dataclass(frozen=True)
class SyntheticDataset:
    files: list[tuple[str, Path]]  # Each is imported as `groundswell import KIND PATH` would import it.
    get_findings: Callable[[DuckDBPyConnection], list[Finding]]
    settings: tuple[str, ...] = ()  # Lines of TOML that suit this size, such as `hits.first_listens = 50`.
