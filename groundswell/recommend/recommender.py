"""A fitted recommender: a ranker with the names and histories that it needs to answer by itself."""

import math
import threading
from collections.abc import Buffer, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection
from threadpoolctl import threadpool_limits

from groundswell.entities.keys import define_name_macros
from groundswell.errors import InsufficientDataError
from groundswell.parallel import map_in_threads
from groundswell.recommend import serialization
from groundswell.recommend.baselines import HybridRanker, PopularityRanker
from groundswell.recommend.blend import BlendRanker
from groundswell.recommend.candidates import Workspace
from groundswell.recommend.dataset import Site
from groundswell.recommend.ranking import NO_SONGS, Histories, RankingRequest, Reason
from groundswell.recommend.ratings import Factorisation, RatingAggregates, RatingModel
from groundswell.recommend.settings import RecommendSettings
from groundswell.recommend.signals import SignalModels
from groundswell.recommend.sparse_topk import NO_INDEX, CsrArrays
from groundswell.storage.views import create_connection

type Ranker = BlendRanker | HybridRanker | PopularityRanker

RANKERS: dict[str, type[Ranker]] = {"blend": BlendRanker, "hybrid": HybridRanker, "popularity": PopularityRanker}
MAX_LIST_LENGTH = 2000
_MEMBERS_PER_BATCH = 2000
# A reason may name the member's own songs, but never another member. Each has a text without a song, and one before it.
_REASON_TEXTS = {
    Reason.POPULAR: ("Popular on the site", ""),
    Reason.HISTORY: ("Liked by members with your taste", "Because you like "),
    Reason.FRIENDS: ("Liked in your circle", ""),
    Reason.RATED_WELL: ("You are likely to rate it well", ""),
    Reason.ARTIST: ("By an artist you know", ""),
    Reason.TAGS: ("Tagged like artists you know", ""),
    Reason.SOUND: ("Sounds like songs you know", "Sounds like "),
    Reason.NEW: ("New, and sounds like songs you know", "New, and sounds like "),
    Reason.MARKED: ("Goes with songs you saved or spotlighted", ""),
    Reason.UNHEARD: ("You have not heard it yet", ""),
    Reason.TRENDING: ("Popular right now", ""),
    Reason.JUST_LIKED: ("Goes with the songs you just liked", "Because you like "),
}


class Catalog(NamedTuple):
    """Names by index, and the other spellings that a request may use."""

    members: list[str]
    songs: list[str]
    artists: list[str | None]  # By song, like `titles`.
    titles: list[str | None]
    artist_by_song: np.ndarray
    song_by_spelling: dict[str, str]
    artist_by_key: dict[str, int]


class Recommendation(NamedTuple):
    """One list, and the names in the request that the model does not have. Those are ignored."""

    items: list[dict[str, Any]]  # Rows of `recommendations`, without the member.
    is_known_member: bool
    unknown_songs: list[str]
    unknown_artists: list[str]


@dataclass(frozen=True, eq=False)
class Recommender:
    """Create one with `fit`, `load` or `from_home`. It is immutable, and safe to share between threads."""

    catalog: Catalog
    histories: Histories
    ranker: Ranker
    count: int  # The default length of a list.

    @classmethod
    def fit(cls, site: Site, settings: RecommendSettings | None = None) -> Self:
        """Raises `InsufficientDataError` if `site` has no interactions."""
        settings = settings or RecommendSettings()
        if site.events.empty:
            raise InsufficientDataError(
                "No member has played, rated or saved a song. Import `ratings`, `feedback` or `listens`."
            )
        with threadpool_limits(1):  # BLAS threads would change the summation order, and so the scores.
            ranker = RANKERS[settings.method].fit(site, settings)
        artists, titles = site.song_labels.astype(object).to_numpy(na_value=None).T.tolist()
        names = site.members.tolist(), site.songs.tolist(), artists, titles
        catalog = Catalog(*names, site.artist_by_song, site.song_by_spelling, site.artist_by_key)
        return cls(catalog, Histories.from_site(site), ranker, settings.count)

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        """Read the output of `to_bytes`. It holds only arrays and JSON, so reading runs no code."""
        rating_types = Factorisation, RatingAggregates, RatingModel
        types = cls, Catalog, Histories, CsrArrays, SignalModels, *rating_types, *RANKERS.values()
        return serialization.deserialize_model(data, types)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls.from_bytes(Path(path).read_bytes())

    @classmethod
    def from_home(cls, db: DuckDBPyConnection) -> Self:
        """Read the model that the last `run recommend` stored, from a connection with the views."""
        if not (parts := db.execute("SELECT data FROM recommender_model ORDER BY part").fetchall()):
            raise InsufficientDataError("The home has no recommender. Run `groundswell run recommend` first.")
        return cls.from_bytes(b"".join(part for (part,) in parts))

    def to_bytes(self) -> bytes:
        """Return a NumPy .npz archive. It names members and holds their histories."""
        return serialization.serialize_model(self)

    def save(self, path: str | Path) -> None:
        Path(path).write_bytes(self.to_bytes())

    def warm_up(self) -> None:
        """Build the name indices and load the compiled code, which the first call of `recommend` would otherwise do."""
        artists = [artist for artist in self.catalog.artists if artist][:1]
        self.recommend(liked_songs=self.catalog.songs[:1], exclude_artists=[*artists, ""])

    def recommend(
        self,
        member: str | None = None,
        *,
        liked_songs: Iterable[str] = (),
        exclude_songs: Iterable[str] = (),
        exclude_artists: Iterable[str] = (),
        limit: int | None = None,
    ) -> Recommendation:
        """Rank songs for `member`, who may be new, as if they had just liked `liked_songs`.

        The list never has a song of the member's history, a liked or excluded song, or a song of an excluded artist.
        It is shorter than `limit` only if too few played songs remain.
        """
        limit = self.count if limit is None else limit
        if not 1 <= limit <= MAX_LIST_LENGTH:
            raise ValueError(f"limit={limit} is outside 1 to {MAX_LIST_LENGTH}.")
        unknown_songs: list[str] = []
        unknown_artists: list[str] = []
        liked, excluded = (self._find_songs(names, unknown_songs) for names in (liked_songs, exclude_songs))
        if artist_songs := [self._find_artist_songs(name, unknown_artists) for name in _to_list(exclude_artists)]:
            excluded = np.concatenate([excluded, *artist_songs])
        members = np.array([self._member_indices.get(member, len(self.catalog.members))])
        request = RankingRequest(members, liked, excluded)
        ranked = self.ranker.rank(self.histories, request, max(limit, self.count), self._get_workspace())
        songs = ranked.songs[0, :limit]
        songs = songs[songs != NO_INDEX]
        ratings = self.ranker.predict_ratings(members.repeat(len(songs)), songs).round(3) if len(songs) else songs
        rows = zip(songs.tolist(), ratings.tolist(), *(values[0].tolist() for values in ranked[1:]), strict=False)
        items = [
            {
                "rank": rank,
                "song": self.catalog.songs[song],
                "artist": self.catalog.artists[song],
                "title": self.catalog.titles[song],
                "reason": self._format_reason(reason, source_song),
                "predicted_rating": None if math.isnan(rating) else rating,
                "score": round(score, 4),
            }
            for rank, (song, rating, score, reason, source_song) in enumerate(rows, start=1)
        ]
        return Recommendation(items, member in self._member_indices, unknown_songs, unknown_artists)

    def recommend_all(self, members: Sequence[str] | None = None, limit: int | None = None) -> pd.DataFrame:
        """Return the rows of `recommendations` for `members`, by default all of the model's."""
        names = self.catalog.members if members is None else list(members)
        indices = np.array([self._member_indices.get(name, len(self.catalog.members)) for name in names], np.int64)

        def rank_batch(start: int) -> tuple[np.ndarray, ...]:
            request = RankingRequest(indices[start : start + _MEMBERS_PER_BATCH])
            ranked = self.ranker.rank(self.histories, request, max(limit or 0, self.count), self._get_workspace())
            return tuple(values[:, : limit or self.count] for values in ranked)

        batches = map_in_threads(rank_batch, range(0, max(len(names), 1), _MEMBERS_PER_BATCH), "Recommending")
        songs, *others = map(np.vstack, zip(*batches, strict=True))
        rows, ranks = np.nonzero(songs != NO_INDEX)
        songs, scores, reasons, source_songs = (values[rows, ranks] for values in (songs, *others))
        reason_indices, keys = pd.factorize(source_songs.astype(np.int64) * len(Reason) + reasons)
        reason_texts = [self._format_reason(key % len(Reason), key // len(Reason)) for key in keys.tolist()]
        with threadpool_limits(1):
            ratings = self.ranker.predict_ratings(indices[rows], songs)
        columns = {
            "member": pd.array(names, "str")[rows],
            "rank": ranks + 1,
            "song": pd.array(self.catalog.songs, "str")[songs],
            "score": scores.astype(float).round(4),
            "reason": pd.array(reason_texts, "str")[reason_indices],
            "predicted_rating": ratings.round(3),
            "artist": pd.array(self.catalog.artists, "str")[songs],
            "title": pd.array(self.catalog.titles, "str")[songs],
        }
        return pd.DataFrame(columns)

    def predict_ratings(self, pairs: pd.DataFrame) -> np.ndarray:
        """Return a rating for each row of `pairs` (member, song); NaN if the site has no ratings."""
        members, songs = pd.Index(self.catalog.members), pd.Index(self.catalog.songs)
        return self.ranker.predict_ratings(members.get_indexer(pairs.member), songs.get_indexer(pairs.song))

    def _format_reason(self, reason: int, source_song: int) -> str:
        text, prefix = _REASON_TEXTS[Reason(reason)]
        if source_song == NO_INDEX:
            return text
        artist, title = self.catalog.artists[source_song], self.catalog.titles[source_song]
        return prefix + (f"{artist} - {title}" if title else self.catalog.songs[source_song])

    def _find_songs(self, names: Iterable[str], unknown_names: list[str]) -> np.ndarray:
        """Return the sorted indices of `names`, and append those that have none to `unknown_names`."""
        names = _to_list(names)
        unknown_names += [name for name in names if name not in self._song_indices]
        return np.array(sorted({self._song_indices[name] for name in names if name in self._song_indices}), np.uint32)

    def _find_artist_songs(self, name: str, unknown_names: list[str]) -> np.ndarray:
        artist = self._artist_indices.get(name)
        if artist is None and (artist := self.catalog.artist_by_key.get(_compute_name_key(name))) is None:
            unknown_names.append(name)
            return NO_SONGS
        songs, starts = self._songs_by_artist
        return songs[starts[artist] : starts[artist + 1]]

    def _get_workspace(self) -> Workspace:
        if not hasattr(self._thread_state, "workspace"):
            self._thread_state.workspace = Workspace.create(len(self.catalog.songs))
        return self._thread_state.workspace

    @cached_property
    def _thread_state(self) -> threading.local:
        return threading.local()

    @cached_property
    def _member_indices(self) -> dict[str | None, int]:
        return {name: index for index, name in enumerate(self.catalog.members)}

    @cached_property
    def _song_indices(self) -> dict[str, int]:
        indices = {name: index for index, name in enumerate(self.catalog.songs)}
        spellings = self.catalog.song_by_spelling.items()
        return {spelling: indices[song] for spelling, song in spellings if song in indices} | indices

    @cached_property
    def _artist_indices(self) -> dict[str | None, int]:
        return dict(zip(self.catalog.artists, self.catalog.artist_by_song.tolist(), strict=True))

    @cached_property
    def _songs_by_artist(self) -> tuple[np.ndarray, np.ndarray]:
        """The song indices in artist order, and each artist's offset in them."""
        artists = self.catalog.artist_by_song
        return np.argsort(artists, kind="stable").astype(np.uint32), np.r_[0, np.bincount(artists).cumsum()]


def _to_list(names: Iterable[str]) -> list[str]:
    """Treat one string as one name, not as its characters."""
    return [names] if isinstance(names, str) else [str(name) for name in names]


@lru_cache(1)
def _connect_with_macros() -> tuple[DuckDBPyConnection, threading.Lock]:
    db = create_connection()
    define_name_macros(db)
    return db, threading.Lock()


@lru_cache(10_000)
def _compute_name_key(name: str) -> str:
    db, lock = _connect_with_macros()
    with lock:
        return db.execute("SELECT name_key(?)", [name]).fetchall()[0][0]
