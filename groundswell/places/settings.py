"""The `[places]` section of the settings."""

from typing import Literal

from pydantic import Field

from groundswell.settings_base import SettingsSection


class PlacesSettings(SettingsSection):
    test: Literal["robust", "paper"] = "robust"
    """How edges are accepted. The paper's t-tests draw edges where no place leads."""
    false_discovery_rate: float = Field(default=0.05, gt=0, le=0.5)
    """The share of a network's edges that the robust test may get wrong."""
    service: str | None = None
    """Study only this service's charts; `listens` means those made from listens. Default: each place's best."""
    max_lag_weeks: int = Field(default=5, ge=3, le=12)
    """The longest lead that is looked for."""
    most_active: int | None = Field(default=None, ge=2)
    """How many places are studied, most listening first. Default: all."""
    most_active_per_region: int | None = Field(default=None, ge=2)
    """How many of them a region's network holds. Default: all. The paper takes 20."""
    history_weeks: int | None = Field(default=None, ge=20)
    """How many of the latest weeks the networks and clusters use. Default: all."""
    period_weeks: int = Field(default=52, ge=20, le=520)
    """The length of each moving period. A new one ends every quarter of this."""
    genres: list[str] | None = None
    """Tags that get networks of their own. Default: the five that cover the most charted artists."""
    genre_size: int = Field(default=1000, ge=10)
    """How many of a tag's top artists make up its genre."""
    rank_exponent: float = Field(default=0.5, gt=0, le=3)
    """An entry without a count weighs its rank to the minus this."""
    outage_share: float = Field(default=0.3, ge=0, lt=1)
    """A week is an outage if its listening or its entries fall under this share of the place's usual."""
    locate_by: Literal["auto", "city", "country"] = "auto"
    """Which of a listener's places counts. `auto` takes cities if half of the located listeners have one."""
    chart_length: int = Field(default=500, ge=10, le=10_000)
    """How many artists a chart made from listens holds."""
    cluster_count: int | None = Field(default=None, ge=1)
    """The number of taste clusters per service. Default: cut at the dendrogram's widest gap."""
    seed: int = Field(default=0, ge=0)
    """Seeds the null networks and the bootstrap."""


DEFAULT_SETTINGS = PlacesSettings()
