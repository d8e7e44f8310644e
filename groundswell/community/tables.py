"""The tables of `community`."""

from groundswell.inputs.raw import KIND, ROLE, SOURCE, TARGET
from groundswell.storage.columns import MEMBER
from groundswell.storage.schema import Column, Rule, Table, View

MEASURES = ("degree", "betweenness", "closeness", "eigenvector", "pagerank")
MUTUAL_KIND = "friend"
NO_ROLE = "member"

COMMUNITY = Column("community", "INTEGER", "The community within the kind, numbered from 1 by falling size.")
MEMBER_COUNT = Column("member_count", "INTEGER", "How many members.")

MEMBER_LINKS = Table(
    "member_links",
    "One row per kind and directed pair of members that is analysed. A friendship is in both directions.",
    (KIND, SOURCE, TARGET),
    key=("kind", "source", "target"),
    rules=(Rule("no_self_loops", "Nobody links to themselves.", "source <> target"),),
)
AUTOMATIC_LINKS = Table(
    "automatic_links",
    "One row per member, kind and direction whose links were dropped as the site's own doing.",
    (
        KIND,
        MEMBER,
        Column("direction", "VARCHAR", "`in` for links to the member, `out` for links from them."),
        Column("link_count", "BIGINT", "How many links."),
    ),
    key=("kind", "member", "direction"),
)
CENTRALITIES = Table(
    "centralities",
    "One row per kind of connection and member who has one.",
    (
        KIND,
        MEMBER,
        ROLE,
        Column("in_degree", "INTEGER", "Members who link to this one."),
        Column("out_degree", "INTEGER", "Members to whom this one links."),
        Column("degree", "DOUBLE", "Links in and out, over the number of other members. A friendship counts once."),
        Column("betweenness", "DOUBLE", "The mean share of other pairs' shortest directed paths through the member."),
        Column("closeness", "DOUBLE", "How few steps others need to reach the member, times the share who can."),
        Column("eigenvector", "DOUBLE", "High when central members link to this one. A kind's squares sum to 1."),
        Column("pagerank", "DOUBLE", "The share of time that a walk along the links spends here; damping 0.85."),
        Column("betweenness_error", "DOUBLE", "The standard error of a sampled betweenness; 0 where it is exact."),
        Column("closeness_error", "DOUBLE", "The standard error of a sampled closeness; 0 where it is exact."),
        COMMUNITY,
    ),
    key=("kind", "member"),
    rules=(
        Rule(
            "within_bounds",
            "Betweenness, closeness, eigenvector centrality and PageRank lie between 0 and 1.",
            " AND ".join(f"{measure} BETWEEN 0 AND 1" for measure in MEASURES[1:]),
        ),
    ),
)
MEMBER_RANKS = View(
    "member_ranks",
    "One row per kind, member and measure. Filter by member for a profile, or by rank for a top N.",
    (
        KIND,
        MEMBER,
        ROLE,
        Column("measure", "VARCHAR", f"One of {', '.join(MEASURES)}."),
        Column("value", "DOUBLE", "The centrality."),
        Column("rank", "BIGINT", "The place among members of the same role, from 1. Equal values share a place."),
        Column("role_size", "BIGINT", "Members of that role with this kind of connection."),
    ),
    f"""SELECT kind, member, role, measure, value,
        rank() OVER (peers ORDER BY value DESC) AS rank, count(*) OVER peers AS role_size
    FROM centralities UNPIVOT (value FOR measure IN ({", ".join(MEASURES)}))
    WINDOW peers AS (PARTITION BY kind, role, measure)""",
    reads=(CENTRALITIES,),
)
COMMUNITIES = Table(
    "communities",
    "One row per kind of connection and detected community.",
    (
        KIND,
        COMMUNITY,
        MEMBER_COUNT,
        MEMBER.with_name("key_member", "Its member with the highest PageRank."),
        Column("inside_share", "DOUBLE", "The share of its members' ties that stay inside it."),
        Column("modularity", "DOUBLE", "Its part of the kind's modularity, which is the sum over communities."),
    ),
    key=("kind", "community"),
)
