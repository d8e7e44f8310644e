"""Skewed additions to a simulated home, each of a million listens, and a uniform one of the same size."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.listening import import_simulated_files
from groundswell.social import ListeningSimulator
from groundswell.storage.home import Home

LISTEN_COUNT = 1_000_000
FRIEND_COUNT = 100_000
DAY_S = 86_400


@dataclass(frozen=True)
class WorkloadGenerator:
    simulator: ListeningSimulator

    def generate_uniform(self) -> dict[str, pd.DataFrame]:
        return {"listens": self._generate_listens()}

    def generate_dominant_song(self) -> dict[str, pd.DataFrame]:
        offsets_s = 400 * DAY_S + np.random.default_rng(1).integers(30 * DAY_S, size=LISTEN_COUNT)
        return {
            "listens": self._generate_listens().assign(
                artist="Giant", track="Hit", listened_at=self._to_timestamps(offsets_s)
            )
        }

    def generate_dominant_listener(self) -> dict[str, pd.DataFrame]:
        return {"listens": self._generate_listens().assign(listener=self.simulator.listener_names[0].as_py())}

    def generate_hub_listener(self) -> dict[str, pd.DataFrame]:
        """The hub influences each friend on ten songs, and one friend in five has an edge to another."""
        rng = np.random.default_rng(1)
        friends = "fan" + pd.Series(np.arange(FRIEND_COUNT)).astype(str)
        hub_listens = self._generate_listens().head(1000).assign(listener="star")
        friend_listens = hub_listens.iloc[rng.integers(len(hub_listens), size=LISTEN_COUNT)].assign(
            listener=np.repeat(friends.array, 10)
        )
        friend_listens["listened_at"] += pd.to_timedelta(rng.integers(1, DAY_S, LISTEN_COUNT), "s")
        hub_edges = pd.DataFrame({"listener": "star", "friend": friends})
        friends_by_first_song = friend_listens.iloc[::10].sort_values("track")["listener"].array
        friend_edges = pd.DataFrame({"listener": friends_by_first_song[::5], "friend": friends_by_first_song[1::5]})
        return {"listens": pd.concat([hub_listens, friend_listens]), "friends": pd.concat([hub_edges, friend_edges])}

    def _generate_listens(self) -> pd.DataFrame:
        rng, simulator = np.random.default_rng(0), self.simulator
        songs = rng.integers(simulator.song_count, size=LISTEN_COUNT)
        return pd.DataFrame(
            {
                "listener": simulator.listener_names.take(rng.integers(simulator.listener_count, size=LISTEN_COUNT)),
                "artist": simulator.artists.take(simulator.songs["artist"].to_numpy()[songs]),
                "track": simulator.titles.take(songs),
                "listened_at": self._to_timestamps(rng.integers((simulator.days - 1) * DAY_S, size=LISTEN_COUNT)),
            }
        )

    def _to_timestamps(self, seconds: np.ndarray) -> np.ndarray:
        return np.datetime64(self.simulator.first_day, "s") + seconds.astype("timedelta64[s]")


def import_tables(home: Home, tables: dict[str, pd.DataFrame]) -> None:
    for kind, rows in tables.items():
        path = home.path / f"{kind}.parquet"
        rows.to_parquet(path, index=False)
        import_simulated_files(home, [(kind, path)])
