"""A site's members, songs and interactions as arrays and sparse matrices. `loader.py` builds it."""

from dataclasses import dataclass, replace
from enum import IntFlag
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

MARKED_STRENGTH = 1.2
_DISLIKED_STRENGTH = 0.15
_PRESENT_QUANTILE = 0.999  # Below 1, so that a few future-dated rows cannot make all the others old.


class EventFlag(IntFlag):
    """Bits of an event's `flags`. A pair's flags are the union of its events'."""

    SAVED = 1
    SPOTLIT = 2
    MARKED = 4  # Any positive feedback but a play.
    REJECTED = 8  # Disliked or blocked.
    NOT_SKIPPED = 16
    PUBLIC = 32


@dataclass(frozen=True, eq=False)
class Site:
    """The recommenders' input. Members and songs are indexed in name order.

    `events` is sorted by member, song and day. Its columns are member, song, plays, rating (NaN if none), flags, day
    (days since 1970; NaN if undated) and until_day. An event can sum the plays from `day` to `until_day`.
    """

    members: pd.Index
    songs: pd.Index
    events: pd.DataFrame
    follows: csr_array  # Shape (members, members).
    song_labels: pd.DataFrame  # Each song's artist and title; missing if unknown.
    artist_by_song: np.ndarray  # Row in `artist_tags`; the last row means an unknown artist.
    artist_tags: csr_array
    audio_similarity: csr_array  # Shape (songs, songs).
    song_by_spelling: dict[str, str]  # Other names that the site uses for a song.
    artist_by_key: dict[str, int]  # By the `name_key` of each of an artist's names.

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """One row per member and song with an event, sorted by both.

        The columns are member, song, plays, rating (the latest), flags, day (the first) and last_day.
        """
        events, starts = self.events, self._pair_starts
        if len(starts) == len(events):
            return events.drop(columns="until_day").assign(last_day=events.day)
        rating, day = events.rating.to_numpy(), events.day.to_numpy()
        last_rated = np.maximum.reduceat(np.where(np.isnan(rating), -1, np.arange(len(events))), starts)
        columns = {
            "member": events.member.to_numpy()[starts],
            "song": events.song.to_numpy()[starts],
            "plays": np.add.reduceat(events.plays.to_numpy(), starts),
            "rating": np.where(last_rated >= 0, rating[last_rated], np.float32(np.nan)),
            "flags": np.bitwise_or.reduceat(events["flags"].to_numpy(), starts),
            "day": np.fmin.reduceat(day, starts),
            "last_day": np.fmax.reduceat(day, starts),
        }
        return pd.DataFrame(columns, copy=False)

    def hold_out(self, is_held_out: np.ndarray, cutoff_day: float) -> Site:
        """Return the site without the pairs in the mask `is_held_out`, and without any event after `cutoff_day`.

        A play count that may include plays after `cutoff_day` becomes 1.
        """
        if len(is_held_out) < len(self.events):
            is_held_out = is_held_out.repeat(np.diff(self._pair_starts, append=len(self.events)))
        is_kept = ~is_held_out & ~(self.events.day.to_numpy() > cutoff_day)
        events = pd.DataFrame({name: column.to_numpy()[is_kept] for name, column in self.events.items()}, copy=False)
        is_open = events.until_day.to_numpy() > cutoff_day
        plays = events.plays.to_numpy()
        return replace(self, events=events.assign(plays=np.where(is_open, np.minimum(plays, 1), plays)))

    def select_entities(self, is_member_kept: np.ndarray, is_song_kept: np.ndarray) -> Site:
        """Return the site with only the masked members and songs, which must include all that have events."""
        members, songs = np.flatnonzero(is_member_kept), np.flatnonzero(is_song_kept)
        unknown_artist = self.artist_tags.shape[0] - 1
        artists = np.union1d(self.artist_by_song[songs], unknown_artist)
        artist_indices = dict(zip(artists.tolist(), range(len(artists)), strict=True))
        return replace(
            self,
            members=self.members[members],
            songs=self.songs[songs],
            events=self.events.assign(
                member=(is_member_kept.cumsum(dtype=np.int32) - 1)[self.events.member],
                song=(is_song_kept.cumsum(dtype=np.int32) - 1)[self.events.song],
            ),
            follows=self.follows[members][:, members],
            song_labels=self.song_labels.iloc[songs],
            artist_by_song=np.searchsorted(artists, self.artist_by_song[songs]).astype(np.int32),
            artist_tags=self.artist_tags[artists],
            audio_similarity=self.audio_similarity[songs][:, songs],
            artist_by_key={
                key: artist_indices[artist] for key, artist in self.artist_by_key.items() if artist in artist_indices
            },
        )

    def to_frame(self, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Return `rows` of `pairs` with names: member, song, plays, rating, is_liked, first_at and last_at."""
        pairs = self.pairs.iloc[rows]
        columns = {
            "member": self.members[pairs.member],
            "song": self.songs[pairs.song],
            "plays": pairs.plays.to_numpy(),
            "rating": pairs.rating.to_numpy(),
            "is_liked": self.is_liked[rows],
            "first_at": pd.to_datetime(pairs.day.to_numpy(), unit="D").round("s"),
            "last_at": pd.to_datetime(pairs.last_day.to_numpy(), unit="D").round("s"),
        }
        return pd.DataFrame(columns)

    def build_matrix(self, values: np.ndarray | pd.Series) -> csr_array:
        """Return a sparse (members, songs) matrix from one value per row of `pairs`, omitting zeros."""
        values = np.asarray(values, dtype=np.float32)
        is_nonzero = values != 0
        indptr = self._find_member_offsets(self.pairs.member.to_numpy()[is_nonzero])
        shape = len(self.members), len(self.songs)
        return csr_array((values[is_nonzero], self.pairs.song.to_numpy()[is_nonzero], indptr), shape=shape)

    def has_flag(self, flag: EventFlag) -> np.ndarray:
        """Return a mask over `pairs`."""
        return self.pairs["flags"].to_numpy() & flag.value != 0

    @cached_property
    def neutral_rating(self) -> float:
        """Ratings below it are dislikes. The scale is assumed to start at 1 or lower, even if no rating is that low."""
        ratings = self.rating_triples[2]
        return float(min(ratings.min(), 1) + ratings.max()) / 2 if len(ratings) else 0

    @cached_property
    def pair_counts(self) -> np.ndarray:
        """The number of pairs of each member."""
        return np.diff(self._find_member_offsets(self.pairs.member.to_numpy()))

    @cached_property
    def is_liked(self) -> np.ndarray:
        is_accepted = self.has_flag(EventFlag.NOT_SKIPPED) & ~self.has_flag(EventFlag.REJECTED)
        return is_accepted & ~(self.pairs.rating.to_numpy() < self.neutral_rating)

    @cached_property
    def is_dated(self) -> bool:
        """Whether the pairs have at least two distinct times."""
        return bool(self.pairs.last_day.max() > self.pairs.day.min())

    @cached_property
    def taste(self) -> csr_array:
        """The preference strength of every pair, with shape (members, songs). Values are positive, and near 1."""
        return self.build_matrix(self._compute_strength(self.has_flag(EventFlag.MARKED)))

    @cached_property
    def likes(self) -> csr_array:
        """`taste` without the disliked pairs."""
        return self.taste if self.is_liked.all() else self.build_matrix(self.taste.data * self.is_liked)

    @cached_property
    def public_taste(self) -> csr_array:
        """The likes that other members can see, with strengths computed without private feedback."""
        is_public = self.has_flag(EventFlag.PUBLIC)
        if is_public.all() and not self.has_flag(EventFlag.MARKED).any():
            return self.likes
        return self.build_matrix(self._compute_strength(is_marked=False) * (self.is_liked & is_public))

    @cached_property
    def like_count(self) -> np.ndarray:
        """The number of members who like each song."""
        return np.bincount(self.pairs.song.to_numpy()[self.is_liked], minlength=len(self.songs))

    def compute_decayed_like_count(self, half_life_days: float) -> np.ndarray:
        """Return `like_count` with each like decayed by the age of its last event. Undated ones get the mean."""
        if not self.is_dated:
            return self.like_count.astype(float)
        last_day = self.pairs.last_day.to_numpy()
        present_day = np.nanquantile(last_day, _PRESENT_QUANTILE, method="lower")
        weights = np.exp2(np.minimum(last_day - present_day, 0) / half_life_days)
        weights[np.isnan(weights)] = np.nanmean(weights)
        return np.bincount(self.pairs.song, weights * self.is_liked, len(self.songs))

    @cached_property
    def is_unplayed(self) -> np.ndarray:
        is_unplayed = np.ones(len(self.songs), bool)
        is_unplayed[self.events.song.to_numpy()] = False
        return is_unplayed

    @cached_property
    def rating_triples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The member index, song index and value of each rating."""
        rows = self.pairs[self.pairs.rating.notna()]
        return rows.member.to_numpy(), rows.song.to_numpy(), rows.rating.to_numpy(np.float64)

    @cached_property
    def _pair_starts(self) -> np.ndarray:
        """The index of each pair's first row in `events`."""
        member, song = self.events.member.to_numpy(), self.events.song.to_numpy()
        is_start = np.ones(len(member), bool)
        is_start[1:] = (member[1:] != member[:-1]) | (song[1:] != song[:-1])
        return np.flatnonzero(is_start)

    def _find_member_offsets(self, sorted_members: np.ndarray) -> np.ndarray:
        """Return the CSR row offsets of entries with these member indices."""
        return np.searchsorted(sorted_members, np.arange(len(self.members) + 1, dtype=np.int32)).astype(np.int32)

    def _compute_strength(self, is_marked: np.ndarray | bool) -> np.ndarray:
        """Return each pair's maximum of relative log plays, scaled rating and `MARKED_STRENGTH`.

        A dislike gets `_DISLIKED_STRENGTH`.
        """
        pair_counts = self.pair_counts[self.pair_counts > 0]
        starts, rating = pair_counts.cumsum() - pair_counts, self.pairs.rating.to_numpy()
        log_plays = np.log1p(self.pairs.plays.to_numpy())
        sums, played_counts = (np.add.reduceat(values, starts, dtype=float) for values in (log_plays, log_plays > 0))
        mean_log_plays = np.maximum(sums / np.maximum(played_counts, 1), 1e-9).astype(np.float32)
        strength = log_plays / mean_log_plays.repeat(pair_counts)
        if len(self.rating_triples[2]):
            rating_range = np.nanmax(rating, initial=self.neutral_rating) - self.neutral_rating
            strength = np.fmax(strength, 0.7 + 0.4 * (rating - self.neutral_rating) / (rating_range or 1))
        np.maximum(strength, MARKED_STRENGTH, out=strength, where=is_marked)
        strength[strength <= 0] = 1
        strength[~self.is_liked] = _DISLIKED_STRENGTH
        return strength
