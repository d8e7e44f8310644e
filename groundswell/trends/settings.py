"""The `[trends]` section of the settings."""

from typing import Literal

from pydantic import Field

from groundswell.settings_base import SettingsSection


class TrendsSettings(SettingsSection):
    method: Literal["auto", "model", "rule"] = "auto"
    """What predicts. `auto` uses the model in a week only if it beat the rule on the latest known outcomes."""
    songs_per_place: int = Field(default=50, ge=10, le=1000)
    """How many of each place's likeliest songs `entry_predictions` holds for a week."""
    places_per_song: int = Field(default=10, ge=0, le=1000)
    """How many of each song's likeliest places it holds too."""
    established_share: float = Field(default=0.1, ge=0, le=0.9)
    """An artist who was in this top share by size within the last year is established, and so is not rising."""
    seed: int = Field(default=0, ge=0)
    """Seeds the training samples, the network and the bootstrap."""


DEFAULT_SETTINGS = TrendsSettings()
