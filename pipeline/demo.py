"""Runs each subject's synthetic dataset through the same import and assets as real data."""

import shutil
from importlib import import_module
from importlib.util import find_spec

from groundswell import progress
from groundswell.errors import UserError
from groundswell.simulation import Finding, SyntheticDataset
from groundswell.storage.home import Home
from groundswell.storage.views import connect
from groundswell.subjects import SUBJECTS
from pipeline.runner import RunResult, run_subjects
from resources.files.importer import import_files
from resources.lake.transactions import Lake


def run_demo(
    home: Home, *, seed: int, scale: float, subject_names: list[str]
) -> tuple[RunResult, list[tuple[str, Finding]]]:
    """Reset the demo's home, run it, and return each subject's findings. A home with real data is refused."""
    if home.read_manifest().is_simulated:
        for directory in (home.lake, home.dagster, home.path / "simulated"):
            shutil.rmtree(directory, ignore_errors=True)
    elif home.path.exists() and any(home.path.iterdir()):
        raise UserError(f"{home.path} is not empty, and the demo never mixes with your data. Give a new --home.")
    home.settings_file.unlink(missing_ok=True)
    lake = Lake(home, is_simulated=True)
    datasets: dict[str, SyntheticDataset] = {}
    for name in progress.track_items(subject_names or list(SUBJECTS), "Simulating"):
        if name in SUBJECTS and find_spec(f"groundswell.{name}.demo"):
            directory = home.path / "simulated" / name
            directory.mkdir(parents=True)
            datasets[name] = import_module(f"groundswell.{name}.demo").generate_dataset(
                directory, seed=seed, scale=scale
            )
            for kind, path in datasets[name].files:
                import_files(lake, kind, [path], is_simulated=True)
    lines = dict.fromkeys(line for dataset in datasets.values() for line in dataset.settings)
    home.settings_file.write_text("\n".join(["# Settings for the simulated data.", *lines, ""]), encoding="utf-8")
    result = run_subjects(home, subject_names)
    if result.failures:
        return result, []
    with connect(home.path) as db:
        return result, [(name, finding) for name, dataset in datasets.items() for finding in dataset.get_findings(db)]
