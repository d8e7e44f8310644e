"""Each subject's status according to the manifest, and the hint for a subject without results."""

from datetime import datetime

from groundswell.storage.manifest import Manifest
from groundswell.storage.staleness import get_subject_status, has_input
from groundswell.subjects import SUBJECTS, get_group_declarations
from pipeline.web.snapshot import Snapshot


def has_results(manifest: Manifest, subject: str) -> bool:
    return any(map(manifest.count_rows, get_group_declarations(subject)))


def get_build_time(manifest: Manifest, subject: str) -> datetime | None:
    """Return the latest build time of the subject's tables as naive UTC, or None if none was built."""
    builds = (manifest.tables[name].build for name in get_group_declarations(subject) if name in manifest.tables)
    return max((build.built_at.replace(tzinfo=None) for build in builds if build), default=None)


def get_status(snapshot: Snapshot, subject: str) -> str:
    """Return `up to date`, `stale`, `no results` (there is input) or `no data`."""
    manifest = snapshot.manifest
    if not has_results(manifest, subject):
        return "no results" if has_input(manifest, subject) else "no data"
    return "stale" if get_subject_status(subject, manifest, snapshot.settings).state == "stale" else "up to date"


def get_setup_hint(manifest: Manifest, subject: str) -> str:
    """Return what the user should import or run, for a subject without results."""
    command = f"`groundswell run {subject}`"
    how_to_start = SUBJECTS[subject].how_to_start
    if has_input(manifest, subject):
        return f"There is data: {command} computes the results, or says what more it needs. {how_to_start}"
    return f"{how_to_start} Then {command}."
