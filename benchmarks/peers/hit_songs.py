"""The hit-song paper, written the straightforward way in pandas, NetworkX and scikit-learn.

It does less than Groundswell: one random split, measures over all listens, no null and no intervals.
As a script, it takes the directory of listens.parquet, friends.parquet and tags.parquet, and stores its results there.
"""

import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from groundswell.hits import HitsSettings
from groundswell.hits.ensemble import build_classifiers

FIRST_LISTENS = 200
WINDOWS_HOURS = (6, 12, 24)


def find_influence_events(listens: pd.DataFrame, friends: nx.Graph) -> pd.DataFrame:
    """Scan each song's listens in time order, tracking each listener's latest listen."""
    events, song, last_listen_s = [], None, {}
    ordered = listens.sort_values(["track", "second"])
    for track, listener, second in zip(
        *(ordered[name].tolist() for name in ("track", "listener", "second")), strict=True
    ):
        if track != song:
            song, last_listen_s = track, {}
        if listener not in last_listen_s and listener in friends:
            lags = ((friend, second - last_listen_s[friend]) for friend in friends[listener] if friend in last_listen_s)
            events += [(friend, listener, track, lag) for friend, lag in lags if 0 < lag < WINDOWS_HOURS[-1] * 3600]
        last_listen_s[listener] = second
    return pd.DataFrame(events, columns=["influencer", "follower", "track", "lag"])


def compute_listener_measures(
    listens: pd.DataFrame, friends: nx.Graph, tags: pd.DataFrame
) -> tuple[pd.DataFrame, nx.DiGraph]:
    events = find_influence_events(listens, friends)
    measures = {}
    for hours in WINDOWS_HOURS:
        songs = events[events["lag"] < hours * 3600].groupby("influencer")["track"]
        measures[f"influence_{hours}"] = songs.size() / songs.nunique()
    tagged = listens.value_counts(["listener", "artist"]).reset_index().merge(tags)
    taste = tagged.assign(weight=tagged["weight"] * tagged["count"]).pivot_table("weight", "listener", "tag", "sum", 0)
    unit_tastes = dict(zip(taste.index, taste.to_numpy() / np.linalg.norm(taste, axis=1, keepdims=True), strict=True))
    cosines = {
        listener: [unit_tastes[listener] @ unit_tastes[friend] for friend in friends[listener] if friend in unit_tastes]
        for listener in unit_tastes
        if listener in friends
    }
    measures["homophily"] = {listener: np.mean(values) for listener, values in cosines.items() if values}
    network = nx.DiGraph()
    network.add_weighted_edges_from(
        (*endpoints, weight) for endpoints, weight in events.value_counts(["influencer", "follower"]).items()
    )
    for name, graph, pagerank_graph in (
        ("friend", friends, friends),
        ("influence", network.to_undirected(), network.reverse()),
    ):
        measures[f"{name}_degree"] = dict(graph.degree(weight="weight"))
        measures[f"{name}_pagerank"] = nx.pagerank(pagerank_graph)
        measures[f"{name}_neighbor_degree"] = nx.average_neighbor_degree(graph)
        measures[f"{name}_clustering"] = nx.clustering(graph)
    return pd.DataFrame({name: pd.Series(values) for name, values in measures.items()}).fillna(0), network


def compute_song_features(listens: pd.DataFrame, measures: pd.DataFrame, tags: pd.DataFrame) -> pd.DataFrame:
    genres = tags.sort_values("weight").groupby("artist")["tag"].last()
    by_genre = listens.groupby(listens["artist"].map(genres))["track"].agg(
        lambda tracks: len(tracks) / tracks.nunique()
    )
    by_artist = listens.groupby("artist")
    rows = []
    popular = listens[listens.groupby("track")["second"].transform("size") >= FIRST_LISTENS]
    for (artist, _), song in popular.sort_values("second").groupby(["artist", "track"]):
        early, past = song.head(FIRST_LISTENS), by_artist.get_group(artist)
        seconds, gaps = early["second"].to_numpy(), early.groupby("listener")["second"].diff()
        past = past[past["second"] < seconds[0]]
        duration_s, area = seconds[-1] - seconds[0], (seconds[-1] - seconds).sum()
        baseline = [len(past) / max(past["track"].nunique(), 1), by_genre[genres[artist]], duration_s, gaps.mean()]
        baseline += [
            early["listener"][gaps <= 7 * 86_400].nunique(),
            area,
            area / duration_s,
            duration_s * 199 / 2 - area,
        ]
        best_month = song["listened_at"].dt.to_period("M").value_counts().max()
        rows.append([*baseline, *measures.reindex(early["listener"].unique()).mean(), best_month])
    return pd.DataFrame(rows).fillna(0)


def predict_hits(
    listens: pd.DataFrame, friendships: pd.DataFrame, tags: pd.DataFrame
) -> tuple[list[float], nx.DiGraph]:
    """The vote's accuracy for each feature set, and the influencer network."""
    listens = listens.assign(second=listens["listened_at"].astype("datetime64[s]").astype(int))
    measures, network = compute_listener_measures(
        listens, nx.from_pandas_edgelist(friendships, "listener", "friend"), tags
    )
    songs = compute_song_features(listens, measures, tags).to_numpy()
    is_hit = songs[:, -1] >= np.quantile(songs[:, -1], 0.99)
    accuracies = []
    for columns in (slice(0, 8), slice(8, 20), slice(0, 20)):
        train, test, labels, test_labels = train_test_split(songs[:, columns], is_hit, train_size=0.6, random_state=0)
        scaler = StandardScaler().fit(train)
        estimators = [
            classifier.fit(scaler.transform(train), labels)
            for classifier in build_classifiers(HitsSettings(ensemble_epochs=1000))
        ]
        votes = np.mean([estimator.predict(scaler.transform(test)) for estimator in estimators], axis=0)
        accuracies.append(((votes > 0.5) == test_labels).mean())
    return accuracies, network


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    tables = (pq.read_table(directory / f"{kind}.parquet") for kind in ("listens", "friends", "tags"))
    inputs = [table.combine_chunks().to_pandas() for table in tables]  # Indexing chunked strings would copy them.
    accuracies, network = predict_hits(*inputs)
    pd.DataFrame({"accuracy": accuracies}).to_parquet(directory / "peer_accuracies.parquet")
    nx.to_pandas_edgelist(network).to_parquet(directory / "peer_edges.parquet")
