"""A reference implementation of every listener measure, in pandas and NetworkX."""

import networkx as nx
import numpy as np
import pandas as pd


def compute_reference_measures(listens, simulator):
    friends = simulator.generate_friends().to_pandas()
    graph = nx.from_pandas_edgelist(friends, "listener", "friend")
    tagged = listens.merge(simulator.generate_tags().to_pandas().query("tag != 'seen live'"))
    taste = tagged.pivot_table("weight", "listener", "tag", "sum", 0)
    unit_tastes = taste.div(np.linalg.norm(taste, axis=1), axis=0)
    similarity = unit_tastes @ unit_tastes.T
    first_listens = listens.groupby(["listener", "track"], as_index=False)["listened_at"].min()
    pairs = first_listens.merge(listens, on="track", suffixes=("", "_friend"))
    lag = (pairs["listened_at"] - pairs["listened_at_friend"]) / pd.Timedelta(hours=1)
    pairs = pairs.assign(lag=lag)[(lag > 0) & (lag < 24)]
    pairs = pairs[
        [graph.has_edge(*endpoints) for endpoints in zip(pairs["listener"], pairs["listener_friend"], strict=True)]
    ]
    columns = {}
    for name, hours in (("short", 6), ("medium", 12), ("long", 24)):
        events = pairs[pairs["lag"] < hours].drop_duplicates(["listener", "listener_friend", "track"])
        songs = events.groupby("listener_friend")["track"]
        columns[f"influence_{name}"] = songs.size() / songs.nunique()
    network = nx.DiGraph(
        (*endpoints, {"weight": weight})
        for endpoints, weight in events.value_counts(["listener_friend", "listener"]).items()
    )
    columns |= {
        "friend_degree": dict(graph.degree),
        "friend_pagerank": nx.pagerank(graph, tol=1e-14, max_iter=1000),
        "friend_neighbor_degree": nx.average_neighbor_degree(graph),
        "friend_clustering": nx.clustering(graph),
        "influence_degree": dict(network.out_degree(weight="weight")),
        "influence_pagerank": nx.pagerank(network.reverse(), tol=1e-14, max_iter=1000),
        "influence_neighbor_degree": nx.average_neighbor_degree(network.to_undirected()),
        "influence_clustering": nx.clustering(network.to_undirected()),
    }
    table = pd.DataFrame({name: pd.Series(values) for name, values in columns.items()}).fillna(0)
    homophily = {
        listener: similarity[listener].reindex(graph[listener]).mean()
        for listener in similarity.index
        if listener in graph
    }
    return table.assign(homophily=pd.Series(homophily))
