"""The `[hits]` section of the settings."""

from typing import Literal

from pydantic import Field

from groundswell.settings_base import SettingsSection


class HitsSettings(SettingsSection):
    first_listens: int = Field(200, ge=2, le=100_000)
    """A song becomes a candidate at this listen, and is judged on what was known then."""

    burn_in_days: int = Field(90, ge=0, le=36_500)
    """Songs first heard this early in the data may be old, and are left out."""

    min_listeners: int = Field(5, ge=1)
    """Songs whose first listens come from fewer people are one fan's loop, and are left out."""

    horizon_days: int = Field(180, ge=1, le=3650)
    """The outcome is a song's best 30 days within this many days of becoming a candidate."""

    top_share: float = Field(0.01, gt=0, le=0.5)
    """A hit's outcome is in this top share of the training songs."""

    hit_listens: int | None = Field(None, ge=1)
    """If set, a hit is instead a song with this many listens in its best 30 days. The paper uses 1,000."""

    protocol: Literal["rolling", "paper"] = "rolling"
    """`rolling` tests on songs that came after the training labels. `paper` adds the paper's random splits."""

    folds: int = Field(3, ge=1, le=50)
    """Periods of the rolling backtest. The models are trained anew before each."""

    splits: int = Field(5, ge=2, le=100)
    """Random 60/40 splits of the `paper` protocol."""

    with_ensemble: bool = True
    """Also backtest and store the paper's ensemble. It is a comparison only, and takes most of the training time."""

    ensemble_songs: int = Field(2000, ge=100)
    """The paper's ensemble trains on a sample of at most this many songs, as some of its members do not scale."""

    ensemble_epochs: int = Field(50, ge=1, le=10_000)
    """Passes of the ensemble's neural network over its songs, at most. The paper allows 1,000."""

    top_k: int = Field(20, ge=1)
    """How many of each test period's highest-ranked songs `precision_at_k` looks at."""

    equal_recall: float = Field(0.5, gt=0, le=1)
    """The recall at which `precision_at_recall` compares the models."""

    retrain_days: int = Field(30, ge=1, le=3650)
    """Newly matured labels are taken in, and the models retrained and tested, every so many days of listens."""

    model_version: str = ""
    """If set, this stored model scores new songs in place of the one that the backtest selects."""

    max_delay_days: int = Field(14, ge=0, le=3650)
    """A prediction enters the track record only if its song became a candidate within this many days of listens."""

    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds the models, splits and intervals."""
