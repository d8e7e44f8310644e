"""The `[social]` section of the settings."""

from typing import Annotated

from pydantic import Field, field_validator

from groundswell.settings_base import SettingsSection


class SocialSettings(SettingsSection):
    windows_hours: list[Annotated[int, Field(ge=1, le=24 * 366)]] = Field([6, 12, 24], min_length=1, max_length=8)
    """How soon after a friend's listen a first listen counts as influenced. Each window gets its own network."""

    blocked_tags: list[str] = Field(
        [
            "albums i own",
            "awesome",
            "favorite",
            "favorites",
            "favourite",
            "favourites",
            "my favorites",
            "seen live",
            "under 2000 listeners",
        ]
    )
    """Tags that say nothing about the music, and so are left out of tastes and genres."""

    snapshot_months: int = Field(3, ge=1, le=12)
    """Months between the snapshots of listener measures from which songs get their features."""

    shuffles: int = Field(100, ge=2, le=10_000)
    """Shuffled networks behind the triad census's expected counts."""

    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds every shuffle and sample."""

    @field_validator("windows_hours")
    @classmethod
    def _sort_windows(cls, hours: list[int]) -> list[int]:
        return sorted(set(hours))

    @field_validator("blocked_tags")
    @classmethod
    def _normalize_tags(cls, tags: list[str]) -> list[str]:
        return sorted({tag.strip().lower() for tag in tags})
