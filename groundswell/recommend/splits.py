"""Train and test splits of a site. Dated pairs are split at one global time, and undated pairs at random."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from groundswell.recommend.dataset import Site


class HeldOutPairs(NamedTuple):
    mask: np.ndarray  # Over `Site.pairs`.
    cutoff_day: float  # Infinite for a random split.
    kind: str  # "time", "random" or "mixed".


class SiteSplit(NamedTuple):
    """`train` has no event, member or song from after the cutoff. `test` has the held-out rows of `Site.to_frame`."""

    train: Site
    test: pd.DataFrame
    kind: str


def select_held_out_pairs(
    site: Site,
    share: float,
    seed: int,
    *,
    cutoff: pd.Timestamp | None = None,
    is_member_sampled: np.ndarray | None = None,
) -> HeldOutPairs:
    """Hold out the pairs that start after `cutoff`, by default the latest `share`, and a random `share` of the undated.

    With `is_member_sampled`, only those members lose undated pairs.
    """
    day = site.pairs.day.to_numpy()
    rows = slice(None) if is_member_sampled is None else is_member_sampled.repeat(site.pair_counts)
    is_random = np.zeros(len(day), bool)
    is_random[rows] = _hash_pairs(site, rows, seed) < share
    is_dated = ~np.isnan(day)
    if cutoff is not None:
        cutoff_day = cutoff.timestamp() / 86_400
    else:
        cutoff_day = np.quantile(day[is_dated], 1 - share) if is_dated.any() else np.inf
    if not (is_late := day > cutoff_day).any():
        return HeldOutPairs(is_random, np.inf, "random")
    return HeldOutPairs(np.where(is_dated, is_late, is_random), cutoff_day, "time" if is_dated.all() else "mixed")


def split_site(
    site: Site, test_share: float = 0.2, *, cutoff: pd.Timestamp | str | None = None, seed: int = 0
) -> SiteSplit:
    """Split `site` at `cutoff` (UTC), or so that `test_share` of its pairs are held out."""
    held_out = select_held_out_pairs(site, test_share, seed, cutoff=None if cutoff is None else pd.Timestamp(cutoff))
    train = site.hold_out(held_out.mask, held_out.cutoff_day)
    had_events, has_events = (part.pair_counts > 0 for part in (site, train))
    has_links = site.follows.sum(axis=0) + site.follows.sum(axis=1) > 0
    has_audio = np.diff(site.audio_similarity.indptr) > 0
    train = train.select_entities(
        has_events | ~had_events | has_links, ~train.is_unplayed | site.is_unplayed | has_audio
    )
    return SiteSplit(train, site.to_frame(np.flatnonzero(held_out.mask)), held_out.kind)


def _hash_pairs(site: Site, rows: np.ndarray | slice, seed: int) -> np.ndarray:
    """Return a uniform number in [0, 1) for each of `rows`. It depends on the pair's names and `seed` alone."""
    member_hashes, song_hashes = (pd.util.hash_array(names.to_numpy(object)) for names in (site.members, site.songs))
    combined = member_hashes[site.pairs.member.to_numpy()[rows]] * np.uint64(3)
    combined += song_hashes[site.pairs.song.to_numpy()[rows]] + np.uint64(seed)
    return pd.util.hash_array(combined) / 2.0**64
