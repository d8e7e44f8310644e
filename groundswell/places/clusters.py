"""Average-linkage clustering of places by taste."""

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from groundswell.places.chart_matrices import ChartMatrices
from groundswell.places.lagged_products import WINDOW_WEEKS, compute_lagged_products, iter_normalized_windows
from groundswell.places.standard_errors import estimate_iid_mean
from groundswell.places.tables import TASTE_TREE

MAX_DISTANCE = np.sqrt(2)  # Between unit vectors that share no artist.


def compute_taste_distances(matrices: ChartMatrices) -> np.ndarray:
    """Return place x place Euclidean distances between normalized charts, averaged over shared four-week windows.

    A pair without a shared window uses single weeks. A pair without a shared week gets `MAX_DISTANCE`.
    """
    place_count = len(matrices.places)
    distances = np.full((place_count, place_count), np.nan)
    for window_weeks in (WINDOW_WEEKS, 1):
        if np.isnan(distances).any():
            all_pairs = np.ones((place_count, place_count), bool)
            cosines = compute_lagged_products(
                iter_normalized_windows(matrices, window_weeks), len(matrices.weeks), all_pairs, 0
            )[0]
            means = estimate_iid_mean(np.sqrt(np.maximum(2 - 2 * cosines, 0))).value
            distances = np.where(np.isnan(distances), means, distances)
    np.fill_diagonal(distances, 0)
    return np.nan_to_num(distances, nan=MAX_DISTANCE)


def cluster_tastes(matrices: ChartMatrices, cluster_count: int | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `taste_clusters` and `taste_tree`, with one dendrogram per service.

    The distance between two services' charts measures the services, so they are never compared. Without
    `cluster_count`, each dendrogram is cut at the largest gap between merge distances.
    """
    distances, services = compute_taste_distances(matrices), matrices.services
    clusters, positions, branches = np.zeros(len(services), int), np.zeros(len(services), int), []
    first_position = 0
    for service in sorted(set(services)):
        indices = np.flatnonzero(services == service)
        labels, leaf_order = np.ones(1, int), np.zeros(1, int)
        if len(indices) > 1:
            merges = hierarchy.linkage(squareform(distances[np.ix_(indices, indices)], checks=False), "average")
            default_count = len(indices) - 1 - np.diff(merges[:, 2]).argmax() if len(indices) > 2 else 1
            labels = hierarchy.fcluster(merges, cluster_count or default_count, "maxclust")
            leaf_order = np.argsort(hierarchy.leaves_list(merges))
            branches += [(*branch, service) for branch in _list_branches(merges, first_position + leaf_order)]
        clusters[indices], positions[indices] = clusters.max() + labels, first_position + leaf_order
        first_position += len(indices)
    return (
        pd.DataFrame({"place": matrices.places, "cluster": clusters, "position": positions, "service": services}),
        pd.DataFrame(branches, columns=TASTE_TREE.column_names),
    )


def _list_branches(merges: np.ndarray, leaf_positions: np.ndarray) -> list[tuple[float, ...]]:
    """Return (position, distance, parent position, parent distance) for both children of each row of `merges`."""
    nodes = [(float(position), 0.0) for position in leaf_positions]
    branches: list[tuple[float, ...]] = []
    for left, right, distance, _ in merges:
        children = nodes[int(left)], nodes[int(right)]
        nodes.append(((children[0][0] + children[1][0]) / 2, distance))
        branches += [(*child, *nodes[-1]) for child in children]
    return branches
