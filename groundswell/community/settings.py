"""The `[community]` section of the settings."""

from pydantic import Field

from groundswell.settings_base import SettingsSection


class CommunitySettings(SettingsSection):
    automatic_share: float = Field(default=0.9, gt=0.5, le=1)
    """Links to or from a member that reach this share of the others are taken as the site's own, and dropped."""
    automatic_kinds: tuple[str, ...] = ("follow", "friend", "message")
    """The kinds in which such links are looked for, among 20 members or more. An empty list keeps them all."""
    automatic_members: tuple[str, ...] = ()
    """Members, such as a support account, whose links of every kind are dropped."""
    exact_up_to_members: int = Field(default=20_000, ge=2)
    """Betweenness and closeness are exact for a kind with up to this many members, and sampled above it."""
    sampled_sources: int = Field(default=2048, ge=64)
    """The members from whom shortest paths are sampled. Four times as many halve the error."""
    resolution: float = Field(default=1, gt=0, le=100)
    """Above 1 gives smaller communities, below 1 larger ones."""
    seed: int = Field(default=0, ge=0)
    """Seeds the sampling and the search for communities."""
