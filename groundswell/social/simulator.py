"""A seeded simulator of listeners, friendships and listens, of any size, with known influencers and hits.

A song's launch reaches listeners in proportion to its artist's fame and its own promotion, mostly in its genre. Each
listener replays it according to its appeal, and may pass it to friends within hours. A second wave follows weeks later.
It grows with the appeal and, by `social_effect`, with the share of influencers among early listeners.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.sparse import csr_array

from groundswell.graphs.measures import build_undirected_adjacency

DAY_S = 86_400
GENRES = ("ambient", "blues", "disco", "folk", "grime", "jazz", "metal", "punk", "reggae", "soul", "synthpop", "techno")
STYLES = ("acoustic", "classic", "dark", "deep", "dream", "free", "garage", "hard", "indie", "lo-fi", "neo", "post")
_SYLLABLES = np.array([consonant + vowel for consonant in "bdfklmnprstv" for vowel in "aeiou"])
_LISTENS_PER_CHUNK = 4_000_000
_CASCADE_DEPTH = 4
_LISTENS_PER_LAUNCH_LISTENER = 9.8


@dataclass(frozen=True)
class ListeningSimulator:
    """The simulation's parameters. All output is a deterministic function of them."""

    listen_count: int = 400_000  # Approximate.
    listener_count: int = 1500
    song_count: int = 3000
    frontier_count: int = 1500  # Listeners who appear only as friends, as in a crawl frontier.
    friendship_count: int = 12_000
    first_day: date = date(2022, 1, 1)
    days: int = 730
    # At 0, there is no transmission, and early listeners do not affect the second wave.
    social_effect: float = 1
    influencer_share: float = 0.05
    # The next five fields are standard deviations on a log scale.
    influencer_odds_std: float = 1  # Of a song's odds that an early listener is an influencer.
    fame_std: float = 0.6
    promotion_std: float = 0.5
    appeal_effect: float = 0.9
    noise_std: float = 0.4
    wave_days: float = 60
    seed: int = 0

    def _create_rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    @cached_property
    def listener_names(self) -> pa.Array:
        """The listeners' names, then the frontier's. Listener i prefers genre `i % len(GENRES)`."""
        return _generate_names(self.listener_count + self.frontier_count, self._create_rng(0))

    @property
    def influencer_count(self) -> int:
        """The number of true influencers, who are the listeners with the lowest indices."""
        return max(1, round(self.listener_count * self.influencer_share))

    @cached_property
    def friendships(self) -> tuple[np.ndarray, np.ndarray]:
        """The edge list, as indices into `listener_names`. It may have duplicates, but no self-loops."""
        rng, listener_count = self._create_rng(1), self.listener_count
        internal_count = (
            min(self.friendship_count * 3 // 4, listener_count * 10) if self.frontier_count else self.friendship_count
        )
        sociability = rng.lognormal(0, 0.6, listener_count)
        sources = rng.choice(listener_count, internal_count, p=sociability / sociability.sum())
        # Most friends share a genre, and many have nearby indices, which creates triangles.
        is_near = rng.random(internal_count) < 0.6
        offsets = np.where(
            is_near, rng.integers(1, 12, internal_count), rng.integers(1, listener_count + 1, internal_count)
        )
        targets = sources + np.where(rng.random(internal_count) < 0.8, offsets * len(GENRES), offsets)
        targets %= max(listener_count // len(GENRES) * len(GENRES), 1)
        frontier_edge_count = self.friendship_count - internal_count
        crawled = rng.integers(listener_count + self.frontier_count // 30, size=frontier_edge_count)
        frontier_targets = listener_count + (self.frontier_count * rng.random(frontier_edge_count) ** 2).astype(
            np.int64
        )
        frontier_targets[: self.frontier_count] = listener_count + np.arange(
            min(frontier_edge_count, self.frontier_count)
        )
        sources, targets = np.append(sources, crawled), np.append(targets, frontier_targets)
        return sources[sources != targets], targets[sources != targets]

    @cached_property
    def _adjacency(self) -> csr_array:
        sources, targets = self.friendships
        is_internal = np.maximum(sources, targets) < self.listener_count
        return build_undirected_adjacency(sources[is_internal], targets[is_internal], self.listener_count)

    @cached_property
    def artists(self) -> pa.Array:
        """The artists' names. Artist i has genre `i % len(GENRES)`."""
        return pc.binary_join_element_wise(
            "The", _generate_titles(max(self.song_count // 10, 1), self._create_rng(2)), " "
        )

    @cached_property
    def songs(self) -> pd.DataFrame:
        """The ground truth, one row per song. `launch` and `wave` are expected listener counts."""
        rng, count = self._create_rng(3), self.song_count
        artist = rng.integers(len(self.artists), size=count)
        fame = rng.normal(0, self.fame_std, len(self.artists))[artist]
        launch = np.exp(fame + rng.normal(0, self.promotion_std, count))
        appeal, influencer_z, noise = rng.normal(size=(3, count))
        influencer_probability = 1 / (
            1 + (1 / self.influencer_share - 1) * np.exp(-self.influencer_odds_std * influencer_z)
        )
        boost = (influencer_probability / self.influencer_share) ** (0.7 * self.social_effect)
        launch *= self.listen_count / _LISTENS_PER_LAUNCH_LISTENER / launch.sum()
        return pd.DataFrame(
            {
                "artist": artist,
                "released_s": rng.uniform(-self.wave_days, self.days, count) * DAY_S,
                "launch": launch,
                "launch_s": rng.lognormal(np.log(10), 0.5, count) * DAY_S,
                "appeal": appeal,
                "influencers": influencer_probability,
                "wave": launch * boost * np.exp(self.appeal_effect * appeal + self.noise_std * noise - 0.7),
            }
        )

    @cached_property
    def titles(self) -> pa.Array:
        return _generate_titles(self.song_count, self._create_rng(4))

    def generate_tags(self) -> pa.Table:
        """Return six tags per artist: its genre, three styles of it, a style of another genre, and "seen live"."""
        rng, count = self._create_rng(5), len(self.artists)
        names = [*GENRES, *(f"{style} {genre}" for genre in GENRES for style in STYLES), "seen live"]
        genre, style = np.arange(count) % len(GENRES), rng.integers(len(STYLES), size=count)
        other_genre = (genre + rng.integers(1, len(GENRES), count)) % len(GENRES)
        styles = [
            len(GENRES) + style_genre * len(STYLES) + (style + i) % len(STYLES)
            for i, style_genre in enumerate([genre] * 3 + [other_genre])
        ]
        tags = np.concatenate([genre, *styles, np.full(count, len(names) - 1)])
        weights = np.append(np.full(count, 100), rng.integers(5, 80, 5 * count))
        artists = self.artists.take(np.tile(np.arange(count), 6))
        return pa.table({"artist": artists, "tag": pa.array(names).take(tags), "weight": weights})

    def generate_friends(self) -> pa.Table:
        return pa.table([self.listener_names.take(endpoints) for endpoints in self.friendships], ["listener", "friend"])

    def generate_listens(self) -> Iterator[pa.Table]:
        """Yield the listens in chunks of complete songs."""
        songs_per_chunk = max(1, self.song_count * _LISTENS_PER_CHUNK // self.listen_count)
        for first_song in range(0, self.song_count, songs_per_chunk):
            songs = self.songs.iloc[first_song : first_song + songs_per_chunk]
            song, listener, time_s = self._simulate_listens(songs, self._create_rng(6, first_song))
            artists = self.artists.take(songs["artist"].to_numpy())
            yield pa.table(
                {
                    "listener": self.listener_names.take(listener),
                    "artist": artists.take(song),
                    "track": self.titles.take(first_song + song),
                    "listened_at": np.datetime64(self.first_day, "s") + time_s.astype("timedelta64[s]"),
                }
            )

    def write_files(self, directory: Path, listens: Iterator[pa.Table] | None = None) -> list[tuple[str, Path]]:
        """Write importable Parquet files, and return their kinds and paths.

        `listens` replaces the simulated listens.
        """
        files = [(kind, directory / f"{kind}.parquet") for kind in ("friends", "tags", "listens")]
        pq.write_table(self.generate_friends(), files[0][1])
        pq.write_table(self.generate_tags(), files[1][1])
        chunks = listens or self.generate_listens()
        first_chunk = next(chunks)
        with pq.ParquetWriter(files[2][1], first_chunk.schema) as writer:
            for chunk in chain([first_chunk], chunks):
                writer.write_table(chunk)
        return files

    def _simulate_listens(self, songs: pd.DataFrame, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return each listen's index into `songs`, listener index, and seconds since `first_day`."""
        ground_truth = {name: column.to_numpy() for name, column in songs.items()}
        early, late = (np.repeat(np.arange(len(songs)), rng.poisson(ground_truth[size])) for size in ("launch", "wave"))
        song = np.append(early, late)
        delays_s = rng.exponential(ground_truth["launch_s"][early]), rng.gamma(4, self.wave_days * DAY_S / 4, len(late))
        time_s = ground_truth["released_s"][song] + np.concatenate(delays_s)
        is_influencer = rng.random(len(song)) < np.append(
            ground_truth["influencers"][early], np.full(len(late), self.influencer_share)
        )
        low = np.where(is_influencer, 0, self.influencer_count)
        high = np.where(is_influencer, self.influencer_count, self.listener_count)
        random_listener = rng.integers(low, high)
        genre_listener = random_listener + (ground_truth["artist"][song] - random_listener) % len(GENRES)
        listener = np.where((rng.random(len(song)) < 0.6) & (genre_listener < high), genre_listener, random_listener)

        generations = [(song, listener, time_s)]
        indptr, degree = self._adjacency.indptr, np.diff(self._adjacency.indptr)
        transmission_rate = np.where(np.arange(self.listener_count) < self.influencer_count, 1.5, 0.25) * min(
            self.social_effect, 1
        )
        for _ in range(_CASCADE_DEPTH):
            parent = np.repeat(np.arange(len(song)), rng.poisson((transmission_rate * (degree > 0))[listener]))
            song, listener = song[parent], listener[parent]
            listener = self._adjacency.indices[indptr[listener] + rng.integers(degree[listener])]
            time_s = time_s[parent] + rng.exponential(5 * 3600, len(parent))
            generations.append((song, listener, time_s))
        song, listener, time_s = map(np.concatenate, zip(*generations, strict=True))

        replays = rng.geometric(1 / (1 + 1.5 * np.exp(0.5 * ground_truth["appeal"][song]))) - 1
        listen_indices = np.append(np.arange(len(song)), np.repeat(np.arange(len(song)), replays))
        time_s = time_s[listen_indices] + np.append(np.zeros(len(song)), rng.exponential(5 * DAY_S, replays.sum()))
        is_in_range = (time_s >= 0) & (time_s < self.days * DAY_S)
        return (
            song[listen_indices[is_in_range]],
            listener[listen_indices[is_in_range]],
            time_s[is_in_range].astype(np.int64),
        )


def _generate_names(count: int, rng: np.random.Generator) -> pa.Array:
    """Return `count` distinct, pronounceable names in random order."""
    length = max(3, int(np.ceil(np.log(count + 1) / np.log(len(_SYLLABLES)))))
    numbers = rng.choice(len(_SYLLABLES) ** length, count, replace=False)
    syllables = pa.array(_SYLLABLES)
    digits = (numbers // len(_SYLLABLES) ** digit_index % len(_SYLLABLES) for digit_index in range(length))
    return pc.binary_join_element_wise(*(syllables.take(digit) for digit in digits), "")


def _generate_titles(count: int, rng: np.random.Generator) -> pa.Array:
    return pc.ascii_capitalize(_generate_names(count, rng))
