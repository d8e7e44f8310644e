"""Centralities and communities for each kind of connection."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from groundswell.community.settings import CommunitySettings
from groundswell.community.tables import CENTRALITIES, COMMUNITIES, MEASURES, MUTUAL_KIND, NO_ROLE
from groundswell.graphs.louvain import aggregate_by_community, detect_communities
from groundswell.graphs.paths import compute_path_centralities

_DAMPING = 0.85
_MAX_ITERATIONS = 2000


def compute_centralities(
    links: pd.DataFrame, members: pd.DataFrame | None = None, settings: CommunitySettings | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `centralities` and `communities`.

    `links` has the columns kind, source and target, and `members` has member and role. Each kind's graph has the
    members with a link of that kind. Self-loops and duplicates are ignored.
    """
    settings = settings or CommunitySettings()
    links = links[links.source != links.target]
    if links.empty:
        return pd.DataFrame(columns=CENTRALITIES.column_names), pd.DataFrame(columns=COMMUNITIES.column_names)
    results = [_analyse_kind(str(kind), rows, settings) for kind, rows in links.groupby("kind")]
    scores, communities = (pd.concat(frames, ignore_index=True) for frames in zip(*results, strict=True))
    roles = {} if members is None else dict(zip(members.member, members.role, strict=True))
    scores["role"] = [roles.get(member, NO_ROLE) for member in scores.member]
    return scores[CENTRALITIES.column_names], communities


def build_adjacency(links: pd.DataFrame) -> tuple[pd.Index, csr_array]:
    """Return the sorted member names, and the binary adjacency matrix from source (row) to target (column)."""
    endpoints, names = pd.factorize(pd.concat([links.source, links.target]), sort=True)
    matrix = csr_array((np.ones(len(links)), tuple(endpoints.reshape(2, -1))), shape=(len(names), len(names)))
    return names, matrix.sign()


def compute_eigenvector_centrality(adjacency_matrix: csr_array) -> np.ndarray:
    """Return eigenvector centrality over incoming edges, by NetworkX's power iteration from uniform scores.

    Each weak component is normalized separately, to a norm proportional to its pairs of members. One normalization
    would give everything to the densest component, however small.
    """
    incoming, (_, components) = adjacency_matrix.T.tocsr(), connected_components(adjacency_matrix, connection="weak")
    pair_counts = np.square(np.bincount(components).astype(float))
    norms = pair_counts / np.sqrt(np.square(pair_counts).sum())

    def update_scores(scores: np.ndarray) -> np.ndarray:
        # Iterating on A + I prevents oscillation on a bipartite graph.
        scores = scores + incoming @ scores
        return scores * (norms / np.sqrt(np.bincount(components, np.square(scores))))[components]

    return _iterate_to_convergence(update_scores, adjacency_matrix.shape[0])


def compute_unweighted_pagerank(adjacency_matrix: csr_array) -> np.ndarray:
    """Return each node's PageRank in a binary adjacency matrix. A dangling node distributes its rank uniformly."""
    incoming, out_degree = adjacency_matrix.T.tocsr(), np.maximum(adjacency_matrix.sum(axis=1), 1)

    def update_scores(scores: np.ndarray) -> np.ndarray:
        propagated = _DAMPING * (incoming @ (scores / out_degree))
        return propagated + (1 - propagated.sum()) / len(scores)

    return _iterate_to_convergence(update_scores, adjacency_matrix.shape[0])


def _iterate_to_convergence(update_scores: Callable[[np.ndarray], np.ndarray], node_count: int) -> np.ndarray:
    """Apply `update_scores` to uniform scores until they converge, or `_MAX_ITERATIONS` times."""
    scores = np.full(node_count, 1 / node_count)
    for _ in range(_MAX_ITERATIONS):
        previous_scores, scores = scores, update_scores(scores)
        if np.abs(scores - previous_scores).max() < 1e-13:
            break
    return scores


def _analyse_kind(kind: str, rows: pd.DataFrame, settings: CommunitySettings) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return one row per member and one row per community, for the links of one kind."""
    names, adjacency_matrix = build_adjacency(rows)
    undirected_adjacency = csr_array(adjacency_matrix + adjacency_matrix.T).sign()
    adjacency_matrix = undirected_adjacency if kind == MUTUAL_KIND else adjacency_matrix
    in_degree, out_degree = adjacency_matrix.sum(axis=0).astype(int), adjacency_matrix.sum(axis=1).astype(int)
    source_count = settings.sampled_sources if len(names) > settings.exact_up_to_members else None
    scores = pd.DataFrame(
        {
            "kind": kind,
            "member": names,
            "in_degree": in_degree,
            "out_degree": out_degree,
            "degree": (in_degree if kind == MUTUAL_KIND else in_degree + out_degree) / (len(names) - 1),
            **compute_path_centralities(adjacency_matrix, source_count=source_count, seed=settings.seed)._asdict(),
            "eigenvector": compute_eigenvector_centrality(adjacency_matrix),
            "pagerank": compute_unweighted_pagerank(adjacency_matrix),
            "community": detect_communities(undirected_adjacency, resolution=settings.resolution, seed=settings.seed),
        }
    ).round(dict.fromkeys(MEASURES, 15))  # Round, so that structurally equivalent members get equal ranks.
    return scores, _describe_communities(scores, undirected_adjacency, settings.resolution)


def _describe_communities(scores: pd.DataFrame, undirected_adjacency: csr_array, resolution: float) -> pd.DataFrame:
    community_weights = aggregate_by_community(undirected_adjacency, scores.community.to_numpy() - 1)
    internal_weight, strength = community_weights.diagonal(), community_weights.sum(axis=1)
    communities = scores.sort_values(["pagerank", "member"], ascending=[False, True]).groupby(["kind", "community"])
    return (
        communities.agg(member_count=("member", "size"), key_member=("member", "first"))
        .assign(
            inside_share=internal_weight / strength,
            modularity=internal_weight / strength.sum() - resolution * (strength / strength.sum()) ** 2,
        )
        .reset_index()
    )
