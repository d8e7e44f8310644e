"""The `[audio]` section of the settings."""

from typing import Annotated, Literal

from pydantic import Field

from groundswell.settings_base import SettingsSection

Method = Literal["default", "plain", "mutual_proximity", "by_distance", "by_activation"]
Share = Annotated[float, Field(gt=0, lt=1)]


class AnalysisSettings(SettingsSection):
    """Per-file analysis settings. Changing one invalidates the models of all files."""

    components: int = Field(default=32, ge=1, le=128)
    """Gaussians in a track's mixture. A track of a few seconds gets fewer."""
    long_silence_s: float = Field(default=7, ge=1, le=600)
    """A silence of at least this many seconds is reported. Under 7, more of each file must be decoded."""
    seed: int = Field(default=0, ge=0)
    """Seeds the mixtures."""


class AudioSettings(SettingsSection):
    analysis: AnalysisSettings = AnalysisSettings()
    method: Method = "default"
    """The distance behind `similar_tracks`. `plain` is the posts' own; the last two are their homogenisations."""
    neighbors: int = Field(default=20, ge=1, le=500)
    """Neighbours listed for each track."""
    dropped_share: Share = 0.1
    """For a homogenised `method`: the threshold is the one that this share of all components lie beyond."""
    swept_shares: tuple[Share, ...] = (0.05, 0.1, 0.2, 0.4)
    """The shares at which the study tries each homogenisation."""
    exact_up_to_tracks: int = Field(default=1000, ge=2)
    """Up to this many tracks, all pairs are compared. Above it, each track is compared with a shortlist."""
    shortlist: int = Field(default=100, ge=1, le=5000)
    """The tracks on a shortlist; never fewer than twice `neighbors`."""
    study_tracks: int = Field(default=500, ge=10, le=5000)
    """The hubness study samples artists up to this many tracks in all. Its time grows as the square."""
    seed: int = Field(default=0, ge=0)
    """Seeds the samples and the significance test."""
