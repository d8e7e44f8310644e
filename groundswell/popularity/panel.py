"""The dense arrays that the scores are computed from."""

from dataclasses import dataclass

import numpy as np

from groundswell.popularity.cleaning import REPEAT, VALID
from groundswell.popularity.settings import PopularitySettings


@dataclass(frozen=True)
class Panel:
    """Arrays of day x metric x artist."""

    days: np.ndarray
    metrics: np.ndarray
    artists: np.ndarray
    states: np.ndarray  # The state of the day's observation, as `cleaning` defines it.
    amounts: np.ndarray  # The level, or the total over `window_days`. NaN where unknown, and 0 without an account.
    held_amounts: np.ndarray  # The same, with unknown amounts held at the last known one, or else the first.
    has_account: np.ndarray
    is_scored: np.ndarray  # Day x artist: True from the artist's first known amount to the latest day.
    settings: PopularitySettings

    @property
    def is_known(self) -> np.ndarray:
        """True where the amount derives from the artist's observations, unlike the 0 of a missing account."""
        return self.has_account & ~np.isnan(self.amounts)

    @property
    def is_observed(self) -> np.ndarray:
        return (self.states == VALID) | (self.states == REPEAT)
