"""Influencer networks aggregated from influence events, with their node measures and summary statistics."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from scipy.sparse import csr_array

from groundswell.graphs import measures
from groundswell.graphs.triads import compare_triads_with_null
from groundswell.parallel import map_in_threads
from groundswell.social.influence import HOUR_S
from groundswell.social.listen_arrays import ListenerIndex


class InfluenceNetworks:
    """One weighted graph per window, from influencer (row) to follower (column), built incrementally from events."""

    def __init__(self, listener_index: ListenerIndex, windows_hours: Sequence[int]) -> None:
        self.listener_index = listener_index
        self.weights = {hours: csr_array((len(listener_index),) * 2, dtype=np.int64) for hours in sorted(windows_hours)}
        self.song_counts = dict(self.weights)  # A song counts only on its influencer's first event.

    def add_events(self, events: DuckDBPyRelation) -> None:
        """Add rows of `influence_events`."""
        counts = [
            f"count(*) FILTER (lag_s < {hours * HOUR_S}) AS weight_{hours}, count(*) FILTER (lag_s < {hours * HOUR_S}"
            f" AND (earlier_lag_s IS NULL OR earlier_lag_s >= {hours * HOUR_S})) AS songs_{hours}"
            for hours in self.weights
        ]
        pairs = events.aggregate(", ".join(["influencer_id", "follower_id", *counts])).fetchnumpy()
        for hours in self.weights:
            self._add_weights(hours, pairs, pairs[f"weight_{hours}"], pairs[f"songs_{hours}"])

    def restore_edges(self, edges: DuckDBPyRelation) -> None:
        """Add rows that `get_edges` returned in an earlier run."""
        for hours in self.weights:
            pairs = edges.filter(f"window_hours = {hours}").fetchnumpy()
            self._add_weights(hours, pairs, pairs["weight"], pairs["song_count"])

    def _add_weights(self, hours: int, pairs: Mapping[str, Any], weights: Any, song_counts: Any) -> None:
        endpoints = (
            self.listener_index.get_indices(pairs["influencer_id"]),
            self.listener_index.get_indices(pairs["follower_id"]),
        )
        for totals, counts in ((self.weights, weights), (self.song_counts, song_counts)):
            totals[hours] = totals[hours] + csr_array((counts, endpoints), shape=totals[hours].shape)

    def get_edges(self) -> pd.DataFrame:
        """Return one row per window and edge, sorted by window and listener names."""

        def get_window_edges(hours: int) -> pd.DataFrame:
            weights, ids = self.weights[hours].tocoo(), self.listener_index.ids
            endpoints = {"influencer_id": ids[weights.row], "follower_id": ids[weights.col]}
            song_counts = self.song_counts[hours][weights.row, weights.col] if weights.nnz else weights.data
            return pd.DataFrame({"window_hours": hours, **endpoints, "weight": weights.data, "song_count": song_counts})

        return pd.concat(map(get_window_edges, self.weights))

    def compute_measures(self) -> pd.DataFrame:
        """Return one row per listener with an edge in the longest window's network."""
        windows = list(self.weights)
        nodes, max_window_weights = _drop_isolated_nodes(self.weights[windows[-1]])
        undirected_adjacency = measures.to_undirected(max_window_weights)
        scores = {
            f"influence_{name}": self._compute_followers_per_song(hours)[nodes]
            for name, hours in (("short", windows[0]), ("medium", windows[len(windows) // 2]), ("long", windows[-1]))
        }
        return pd.DataFrame(
            {
                "listener_id": self.listener_index.ids[nodes],
                **scores,
                "influence_degree": max_window_weights.sum(axis=1),
                "influence_pagerank": measures.compute_weighted_pagerank(max_window_weights.T.tocsr()),
                "influence_neighbor_degree": measures.compute_neighbor_degree(undirected_adjacency),
                "influence_clustering": measures.compute_clustering(undirected_adjacency),
                "times_influenced": max_window_weights.sum(axis=0),
            }
        )

    def _compute_followers_per_song(self, hours: int) -> np.ndarray:
        return self.weights[hours].sum(axis=1) / np.maximum(self.song_counts[hours].sum(axis=1), 1)


def get_snapshot_dates(months: Sequence[date], interval_months: int) -> list[date]:
    """Return the earliest of `months` in each calendar period of `interval_months`."""
    periods = {(month.year * 12 + month.month - 1) // interval_months: month for month in sorted(months, reverse=True)}
    return sorted(periods.values())


def describe_networks(edges: pd.DataFrame) -> pd.DataFrame:
    """Return size, reciprocity and diameter, one row per window, from rows of `influence_edges`."""

    def describe_window(hours: int) -> dict[str, float]:
        weights = _build_weight_matrix(edges[edges["window_hours"] == hours])
        component = measures.extract_largest_component(measures.to_undirected(weights))
        net_out_weight = weights.sum(axis=1) - weights.sum(axis=0)
        return {
            "window_hours": hours,
            "node_count": weights.shape[0],
            "edge_count": weights.nnz,
            "reciprocity": weights.multiply(weights.T).nnz / weights.nnz,
            "largest_component": component.shape[0],
            "diameter": measures.compute_diameter(component),
            "influencer_count": (net_out_weight > 0).sum(),
            "follower_count": (net_out_weight < 0).sum(),
        }

    return pd.DataFrame(map_in_threads(describe_window, edges["window_hours"].unique()))


def compute_triad_census(edges: pd.DataFrame, *, shuffle_count: int = 100, seed: int = 0) -> pd.DataFrame:
    """Return the rows of `triad_census` for the longest window in `edges`. Empty `edges` give an empty frame."""
    if edges.empty:
        return pd.DataFrame()
    weights = _build_weight_matrix(edges[edges["window_hours"] == edges["window_hours"].max()])
    sources, targets = weights.nonzero()
    return compare_triads_with_null(sources, targets, weights.shape[0], shuffle_count=shuffle_count, seed=seed)


def influencer_graph(db: DuckDBPyConnection, window_hours: int | None = None) -> nx.DiGraph:
    """Return one window's weighted edges from influencer to follower. Defaults to the longest window."""
    edges = db.execute(
        """SELECT influencer, follower, weight FROM influence_edges
        WHERE window_hours = coalesce(?, (SELECT max(window_hours) FROM influence_edges)) ORDER BY ALL""",
        [window_hours],
    ).df()
    return nx.from_pandas_edgelist(edges, "influencer", "follower", "weight", create_using=nx.DiGraph)


def _build_weight_matrix(edges: pd.DataFrame) -> csr_array:
    node_indices, names = pd.factorize(pd.concat([edges["influencer"], edges["follower"]]), sort=True)
    return csr_array((edges["weight"].to_numpy(), np.split(node_indices, 2)), shape=(len(names),) * 2)


def _drop_isolated_nodes(weights: csr_array) -> tuple[np.ndarray, csr_array]:
    """Return the indices of the nodes with an edge, and their subgraph."""
    nodes = np.flatnonzero(weights.sum(axis=0) + weights.sum(axis=1))
    return nodes, weights[nodes][:, nodes]
