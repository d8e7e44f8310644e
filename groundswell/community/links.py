"""Selects the links to analyse: connections and friendships, without self-loops and site-generated links.

A negative connection is no link, and a block removes every link between its two members.
"""

from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.community.settings import CommunitySettings
from groundswell.community.tables import MUTUAL_KIND
from groundswell.inputs.interactions import NEGATIVE_CONNECTION_KINDS, build_is_kind_sql, build_kind_sql

# In a smaller graph, a member can be linked to all others organically.
_MIN_MEMBERS = 20


def filter_member_links(
    db: DuckDBPyConnection, settings: CommunitySettings
) -> tuple[DuckDBPyRelation, DuckDBPyRelation]:
    """Return the rows of `member_links` and `automatic_links`, from the views `connections` and `friends`."""
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE input_links AS
        WITH directed_links AS (
            SELECT kind, source, target FROM connections
            WHERE NOT {build_is_kind_sql("kind", NEGATIVE_CONNECTION_KINDS)}
            UNION ALL SELECT $mutual, listener, friend FROM friends
        ), blocked_pairs AS (
            SELECT unnest([source, target]) AS source, unnest([target, source]) AS target
            FROM connections WHERE {build_kind_sql("kind", NEGATIVE_CONNECTION_KINDS)} = 'block'
        )
        FROM (FROM directed_links UNION SELECT kind, target, source FROM directed_links WHERE kind = $mutual)
        ANTI JOIN blocked_pairs USING (source, target) WHERE source <> target""",
        {"mutual": MUTUAL_KIND},
    )
    db.execute(
        """CREATE OR REPLACE TEMP TABLE generated_links AS
        WITH degrees AS (
            SELECT kind, target AS member, 'in' AS direction, count(*) AS link_count FROM input_links GROUP BY ALL
            UNION ALL SELECT kind, source, 'out', count(*) FROM input_links GROUP BY ALL
        ), sizes AS (
            SELECT kind, count(DISTINCT member) AS size FROM degrees GROUP BY ALL
        ), candidates AS (
            FROM degrees JOIN sizes USING (kind)
            WHERE list_contains($kinds::VARCHAR[], rtrim(kind, 's')) AND size >= $min_members
                AND link_count >= $share * (size - 1)
            -- If many members link to everyone, the graph is dense and the links are organic.
            QUALIFY count(*) OVER (PARTITION BY kind, direction) <= size / 4
        )
        SELECT kind, member, direction, link_count FROM candidates
        UNION FROM degrees WHERE list_contains($members::VARCHAR[], member)""",
        {
            "kinds": [kind.lower().rstrip("s") for kind in settings.automatic_kinds],
            "min_members": _MIN_MEMBERS,
            "share": settings.automatic_share,
            "members": list(settings.automatic_members),
        },
    )
    kept = db.sql("""
        FROM input_links
        ANTI JOIN (SELECT kind, member AS target FROM generated_links WHERE direction = 'in') USING (kind, target)
        ANTI JOIN (SELECT kind, member AS source FROM generated_links WHERE direction = 'out') USING (kind, source)""")
    return kept, db.table("generated_links")
