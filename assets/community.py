"""The assets of `community`. Their plots would name members, so those are only in the explorer."""

from assets.declaration import table_asset
from groundswell import community
from groundswell.community.settings import CommunitySettings
from groundswell.community.tables import AUTOMATIC_LINKS, CENTRALITIES, COMMUNITIES, MEMBER_LINKS
from groundswell.inputs.tables import CONNECTIONS, FRIENDS, MEMBERS
from resources.lake.builds import TableBuild


@table_asset(MEMBER_LINKS, also_writes=(AUTOMATIC_LINKS,), inputs=(CONNECTIONS, FRIENDS), settings=(CommunitySettings,))
def member_links(build: TableBuild) -> None:
    """Connections and friendships, without self-loops and the links that the site makes by itself."""
    kept_links, automatic_links = community.filter_member_links(build.db, build.get_settings(CommunitySettings))
    if len(automatic_links):
        build.notes.append("Dropped links that the site seems to make by itself; `automatic_links` says whose.")
    build.replace_rows(MEMBER_LINKS, kept_links)
    build.replace_rows(AUTOMATIC_LINKS, automatic_links)


@table_asset(CENTRALITIES, also_writes=(COMMUNITIES,), inputs=(MEMBER_LINKS, MEMBERS), settings=(CommunitySettings,))
def centralities(build: TableBuild) -> None:
    """Five centralities and a community for each member, in each kind of connection."""
    links, members = build.read(MEMBER_LINKS).df(), build.read(MEMBERS).df()
    scores, communities = community.compute_centralities(links, members, build.get_settings(CommunitySettings))
    if scores.empty:
        build.notes.append("No centralities, as no member links to another. Import `connections` or `friends`.")
    for kind in scores.kind[scores.closeness_error > 0].unique():
        build.notes.append(f"Betweenness and closeness of {kind} links are sampled; `centralities` gives their errors.")
    build.replace_rows(CENTRALITIES, scores)
    build.replace_rows(COMMUNITIES, communities)
