"""The `[popularity]` section of the settings."""

import re
from typing import Annotated, Literal

from pydantic import Field

from groundswell.settings_base import SettingsSection

MetricKind = Literal["level", "counter", "daily", "ignored"]
DEFAULT_KINDS: dict[str, MetricKind] = {
    "lastfm_plays": "counter",
    "listenbrainz_listens": "counter",
    "youtube_views": "counter",
    "wikipedia_views": "daily",
}
_COUNTER_NAME = re.compile(r".*_(total|lifetime)_(streams|plays|views)")
_COUNT_NAME = re.compile(r".*_streams|.*_daily_.*|.*_(weekly|monthly)_(views|plays)")
# The amount at which a metric's part of `popularity_index` is full, by the first pattern that matches its name. Each is
# a round number above what the largest artists reach; counts are over 30 days.
_INDEX_CEILINGS = (
    (r".*_popularity", 100.0),
    (r"wikipedia_.*", 1e8),
    (r"(lastfm|listenbrainz)_.*", 1e8),
    (r".*_daily_listeners", 1e10),
    (r".*_(followers|fans|subscribers|listeners|likes)|shazam_.*", 1e9),
    (r".*_playlist_count", 1e5),
    (r".*_(spins|mentions|listed)", 1e7),
    (r"tiktok_views", 1e12),
    (r".*", 1e11),
)


class PopularitySettings(SettingsSection):
    kinds: dict[str, MetricKind] = Field(default={})
    """How a metric enters, such as `{spotify_streams = "counter"}`: a `level` as it stands, a lifetime `counter` as
    its increase over the window, a `daily` count (per day, week or month) as its sum over it, and an `ignored` one
    not at all."""
    window_days: int = Field(default=30, ge=2, le=365)
    """The days over which counters and daily counts are added up."""
    carry_days: int = Field(default=7, ge=0, le=90)
    """The days for which the last observation replaces missing ones."""
    ceiling: float = Field(default=100, gt=1, le=1e6)
    """The paper's T. A larger one spreads the top of the roster, a smaller one the bottom."""
    index_ceilings: dict[str, Annotated[float, Field(gt=1, le=1e18)]] = Field(default={})
    """The amount at which a metric's part of `popularity_index` is full, such as `{radio_spins = 1e6}`."""
    drop_glitches: bool = True
    """Whether to treat as missing a sudden zero, and a jump that the next observation reverts."""
    breakout_threshold: float = Field(default=7, ge=2, le=100)
    """Standard deviations by which a level's growth must beat the artist's usual. Several levels need less."""
    forecast_coverage: float = Field(default=0.8, ge=0.5, le=0.99)
    """The share of outcomes that a forecast's interval should hold."""
    target: str = ""
    """The metric that the methods are compared with. Default: `lastfm_plays`, else `youtube_views`, else the metric
    that most artists have."""
    evaluation_days: int = Field(default=365, ge=1, le=10_000)
    """How many of the latest days the methods are compared on."""
    resamples: int = Field(default=999, ge=99, le=100_000)
    """Draws of the randomisation test and the bootstrap."""
    test: Literal["paired", "paper"] = "paired"
    """How methods are compared: by swaps within artists and a block bootstrap, or by the paper's pooled shuffles and
    t-test."""
    seed: int = Field(default=0, ge=0)
    """Seeds those draws."""

    def get_kind(self, metric: str, *, has_period: bool = False, is_snapshot: bool = False) -> MetricKind:
        """Return the metric's kind from `kinds`, else from a stated period, else from its name.

        With `is_snapshot` the metric has a single date, from which no period follows, so a name's pattern is ignored.
        """
        if metric in self.kinds:
            return self.kinds[metric]
        if has_period and not metric.endswith("_monthly_listeners"):
            return "daily"
        if metric in DEFAULT_KINDS or is_snapshot:
            return DEFAULT_KINDS.get(metric, "level")
        if _COUNTER_NAME.fullmatch(metric):
            return "counter"
        return "daily" if _COUNT_NAME.fullmatch(metric) else "level"

    def get_index_ceiling(self, metric: str) -> float:
        default = next(ceiling for pattern, ceiling in _INDEX_CEILINGS if re.fullmatch(pattern, metric, re.DOTALL))
        return self.index_ceilings.get(metric, default)


DEFAULT_SETTINGS = PopularitySettings()
