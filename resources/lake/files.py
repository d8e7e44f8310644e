"""The names of the lake's files, and which files a manifest does not account for.

A committed file is `TABLE/[MONTH-]COMMIT-INDEX-DIGEST.parquet`, so it can be dated and verified without a manifest.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from uuid import uuid4

from groundswell.storage.home import Home
from groundswell.storage.manifest import UNDATED, Manifest

MANIFEST_COPIES = "_manifests"
_NAME_PATTERN = re.compile(r"(?:(\d{4}-\d\d)-)?(\d{8,})-(\d+)-([0-9a-f]{32})\.parquet")


@dataclass(frozen=True)
class FileName:
    month: str
    commit: int
    index: int  # Tells apart the files of one commit that have equal content.
    digest: str

    @classmethod
    def parse_path(cls, path: str) -> Self | None:
        """None for a file that no commit named."""
        match = _NAME_PATTERN.fullmatch(path.rpartition("/")[2])
        return cls(match[1] or UNDATED, int(match[2]), int(match[3]), match[4]) if match else None

    def __str__(self) -> str:
        prefix = f"{self.month}-" if self.month else ""
        return f"{prefix}{self.commit:08}-{self.index}-{self.digest}.parquet"


def get_table_name(path: str) -> str:
    return path.partition("/")[0]


def list_stored_paths(home: Home) -> list[str]:
    """Every file in the lake's table directories, relative to the lake."""
    directories = [path for path in home.lake.glob("[!.]*/") if path.name != MANIFEST_COPIES]
    return sorted(
        f"{directory.name}/{entry.name}"
        for directory in directories
        for entry in os.scandir(directory)
        if entry.is_file()
    )


def list_unlisted_paths(home: Home, manifest: Manifest) -> list[str]:
    """The stored files that `manifest` lists neither as current nor as replaced. No routine deletes them."""
    listed_paths = {file.path for file in manifest.iterate_files()}.union(manifest.replaced_paths)
    return [path for path in list_stored_paths(home) if path not in listed_paths]


def quarantine_file(home: Home, path: str) -> Path:
    """Move a file out of the lake, and return its new path. It overwrites nothing."""
    target = home.quarantine / path
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        target = target.with_name(f"{uuid4().hex[:8]}-{target.name}")
    return (home.lake / path).rename(target)


def flush_to_disk(path: Path) -> None:
    """Call fsync on a file or a directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
