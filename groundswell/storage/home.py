"""A home: the directory that holds the settings, the lake, the DuckDB catalog and Dagster's state."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from groundswell.errors import CorruptLakeError, UserError
from groundswell.settings import Settings, load_settings
from groundswell.storage.manifest import FORMAT_VERSION, Manifest

DEFAULT_HOME = "~/.groundswell"


def require_local_path(path: str | Path) -> Path:
    """Refuse a URL, which `Path` would take for a relative directory such as `s3:`."""
    if scheme := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/", str(path)):
        raise UserError(f"{path} is a URL with the scheme {scheme[1]!r}. Give a path on this machine.")
    return Path(path).expanduser()


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls, path: str | Path | None = None, *, may_create: bool = False) -> Self:
        """The home at `path`, else at `GROUNDSWELL_HOME`, else at `~/.groundswell`.

        An explicit path must exist unless `may_create`, so that a typo or an unmounted volume is an error.
        """
        explicit_path = path or os.environ.get("GROUNDSWELL_HOME")
        home = cls(require_local_path(explicit_path or DEFAULT_HOME).resolve())
        if explicit_path and not may_create and not home.path.is_dir():
            raise home.build_missing_error()
        return home

    @property
    def settings_file(self) -> Path:
        return self.path / "groundswell.toml"

    @property
    def lake(self) -> Path:
        return self.path / "lake"

    @property
    def manifest_file(self) -> Path:
        return self.lake / "manifest.json"

    @property
    def catalog_file(self) -> Path:
        return self.path / "groundswell.duckdb"

    @property
    def inbox(self) -> Path:
        return self.path / "inbox"

    @property
    def journals(self) -> Path:
        return self.path / "journals"

    @property
    def quarantine(self) -> Path:
        return self.path / "quarantine"

    @property
    def dagster(self) -> Path:
        return self.path / "dagster"

    @property
    def is_initialized(self) -> bool:
        """False for a missing directory, and for the empty mount point of an unmounted volume."""
        return self.lake.is_dir() or self.settings_file.exists()

    def build_missing_error(self) -> UserError:
        return UserError(
            f"The home {self.path} does not exist. Check --home and GROUNDSWELL_HOME, or create it with "
            "`groundswell import`, `track`, `crawl` or `demo`."
        )

    def load_settings(self, overrides: Iterable[str] = ()) -> Settings:
        return load_settings(self.settings_file, overrides)

    def read_manifest(self) -> Manifest:
        """The latest commit. A home without a lake has an empty manifest."""
        if not self.manifest_file.exists():
            if any(self.lake.glob("*/*.parquet")):
                raise CorruptLakeError(f"{self.manifest_file} is missing.")
            return Manifest()
        try:
            stored = json.loads(self.manifest_file.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"The home {self.path} has format {stored['format_version']}, and this release reads "
                    f"format {FORMAT_VERSION}. Upgrade Groundswell to open it."
                )
            return Manifest.model_validate(stored)
        except (ValueError, KeyError, TypeError) as error:
            raise CorruptLakeError(f"{self.manifest_file} is corrupt.") from error
