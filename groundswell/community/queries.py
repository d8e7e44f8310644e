"""Queries on the views for single members, and for subgraphs small enough to draw."""

import networkx as nx
import pandas as pd
from duckdb import DuckDBPyConnection

from groundswell.community.tables import MEASURES, NO_ROLE
from groundswell.errors import UserError

SONG_ROLE = "song"


def top_members(
    db: DuckDBPyConnection, kind: str, measure: str = "pagerank", *, role: str | None = None, count: int = 10
) -> pd.DataFrame:
    """Return the top `count` members by `measure`, optionally of one `role`. `rank` is within the role."""
    if measure not in MEASURES:
        raise UserError(f"There is no measure {measure!r}. Choose from {', '.join(MEASURES)}.")
    return db.execute(
        """SELECT member, role, value, rank FROM member_ranks
        WHERE kind = ? AND measure = ? AND role = coalesce(?, role) ORDER BY value DESC, member LIMIT ?""",
        [kind, measure, role, count],
    ).df()


def member_profile(db: DuckDBPyConnection, member: str) -> pd.DataFrame:
    """Return one row per kind and measure, with the value and the rank within the role.

    Empty for an unknown `member`.
    """
    return db.execute("FROM member_ranks WHERE member = ? ORDER BY kind, measure", [member]).df()


def get_main_kind(db: DuckDBPyConnection) -> str:
    """Return the kind of connection with the most links, or an empty string without links."""
    rows = db.execute("SELECT kind FROM member_links GROUP BY kind ORDER BY count(*) DESC, kind LIMIT 1").fetchall()
    return rows[0][0] if rows else ""


def member_graph(
    db: DuckDBPyConnection,
    kind: str,
    *,
    is_directed: bool = True,
    member: str | None = None,
    radius: int = 1,
    limit: int | None = None,
) -> nx.Graph:
    """One kind's graph, with each node's role, community and PageRank.

    With a `member`, it is their ego graph: all within `radius` links in either direction.
    A `limit` keeps that many members, the nearest first and then those of highest PageRank.
    """
    nodes = db.execute("SELECT member, role, community, pagerank FROM centralities WHERE kind = ?", [kind]).df()
    distances = dict.fromkeys(nodes.member, 0) if member is None else compute_distances(db, kind, member, radius, limit)
    nodes = nodes.assign(steps=nodes.member.map(distances)).dropna(subset="steps").astype({"steps": int})
    nodes = nodes.sort_values(["steps", "pagerank", "member"], ascending=[True, False, True]).iloc[:limit]
    graph = nx.DiGraph() if is_directed else nx.Graph()
    graph.add_nodes_from(nodes.set_index("member").to_dict("index").items())
    graph.add_edges_from(
        db.execute(
            """WITH nodes AS (SELECT unnest(?::VARCHAR[]) AS member)
            SELECT source, target FROM member_links WHERE kind = ? AND source IN (FROM nodes) AND target IN (FROM nodes)
            ORDER BY ALL""",
            [list(graph), kind],
        ).fetchall()
    )
    return graph


def build_member_song_graph(
    db: DuckDBPyConnection, *, member: str | None = None, member_limit: int = 60, song_limit: int = 40
) -> nx.Graph:
    """Return the bipartite graph of the most shared songs, or those of `member`, and their most active members.

    Saves are private and excluded. Nodes are `(is_song, name)`, because a member and a song can have the same name.
    """
    rows = db.execute(
        """WITH interactions AS (
            SELECT member, song FROM ratings
            UNION SELECT member, song FROM feedback WHERE kind IN ('play', 'spotlight')
            UNION SELECT listener, artist || ' - ' || track
            FROM (SELECT DISTINCT listener_id, song_id FROM listen_events)
            JOIN listener_names USING (listener_id) JOIN songs USING (song_id)
        ), selected AS (
            FROM interactions WHERE song IN (
                SELECT song FROM interactions GROUP BY song HAVING $member::VARCHAR IS NULL OR bool_or(member = $member)
                ORDER BY count(*) DESC, song LIMIT $songs)
        )
        SELECT member, coalesce(role, $no_role), song FROM selected LEFT JOIN members USING (member)
        WHERE member IN (
            SELECT member FROM selected GROUP BY member
            ORDER BY member = $member DESC, count(*) DESC, member LIMIT $members)
        ORDER BY ALL""",
        {"member": member, "songs": song_limit, "members": member_limit, "no_role": NO_ROLE},
    ).fetchall()
    graph: nx.Graph = nx.Graph()
    for name, role, song in rows:
        graph.add_node((False, name), name=name, role=role)
        graph.add_node((True, song), name=song, role=SONG_ROLE)
        graph.add_edge((False, name), (True, song))
    return graph


def compute_distances(
    db: DuckDBPyConnection, kind: str, member: str, radius: int, limit: int | None = None
) -> dict[str, int]:
    """Return breadth-first distances from `member` up to `radius`, ignoring direction.

    Stops after the level that reaches `limit`.
    """
    distances, frontier = {member: 0}, [member]
    for distance in range(1, radius + 1):
        if not frontier or (limit is not None and len(distances) >= limit):
            break
        neighbors = db.execute(
            """WITH frontier AS (SELECT unnest($frontier::VARCHAR[]) AS member)
            SELECT target FROM member_links WHERE kind = $kind AND source IN (FROM frontier)
            UNION SELECT source FROM member_links WHERE kind = $kind AND target IN (FROM frontier)""",
            {"frontier": frontier, "kind": kind},
        ).fetchall()
        frontier = [name for (name,) in neighbors if name not in distances]
        distances |= dict.fromkeys(frontier, distance)
    return distances
