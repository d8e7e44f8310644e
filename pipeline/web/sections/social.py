"""The `social` section: homophily and influence between friends."""

from groundswell.social import charts, tables
from groundswell.storage.schema import Column
from pipeline.web.specs import FIRST, Page, Parameter, Plot, Query, SearchSource, Section, make_link, select_columns

_LISTENER_LINKS = {name: make_link("/social/listener", listener=name) for name in ("listener", "friend", "name")}
_WINDOW_EDGES_SQL = "influence_edges WHERE window_hours = $window_hours"

LISTENER = Parameter(
    "listener", "Listener", "The listener's name.", control="name", suggestion_kind="listener",
    choices_sql="""SELECT listener FROM listener_names LEFT JOIN influence_measures USING (listener_id)
    ORDER BY influence_degree DESC NULLS LAST, listener""",
)  # fmt: skip
WINDOW = Parameter(
    "window_hours", "Window (hours)", "How soon after a friend a listen counts. Default: the widest.", int,
    default=FIRST, choices_sql="SELECT DISTINCT window_hours FROM influence_months ORDER BY 1 DESC",
)  # fmt: skip

HOMOPHILY = Query(
    "homophily",
    "Shared taste",
    "How alike tastes are, from 0 for nothing in common to 1 for the same.",
    """SELECT max(value) FILTER (statistic = 'cosine_with_friends') AS homophily,
        max(value) FILTER (statistic = 'cosine_with_strangers') AS with_strangers,
        max(p_value) FILTER (statistic = 'cosine_with_friends') AS p_value
    FROM homophily_statistics HAVING count(*) > 0""",
    (
        Column("homophily", "DOUBLE", "Mean likeness of friends' tastes, 0 to 1.", nullable=True),
        Column("with_strangers", "DOUBLE", "The same between listeners drawn at random.", nullable=True),
        Column("p_value", "DOUBLE", "How often shuffled friendships do as well.", nullable=True),
    ),
    "homophily",
    is_summary=True,
)
INFLUENCED_SHARES = Query(
    "influenced-shares",
    "First listens that followed a friend's",
    "Release dates and shared taste alone produce some. A chance level exists only for windows of up to a week.",
    "FROM influenced_shares",
    tables.INFLUENCED_SHARES.columns,
    "window_hours",
    bar_column="excess_share",
)
INFLUENCERS = Query(
    "influencers",
    "Top influencers",
    "Listeners whose friends most often heard a song for the first time soon after them.",
    "FROM listener_features WHERE influence_degree > 0",
    select_columns(
        "listener influence_degree times_influenced influence_long friend_degree homophily", tables.LISTENER_FEATURES
    ),
    "influence_degree DESC, friend_degree DESC, listener",
    links=_LISTENER_LINKS,
    bar_column="influence_degree",
    empty_message="No listener first heard a song within `social.windows_hours` after a friend.",
)
NETWORKS = Query(
    "networks",
    "The influence network",
    "Its size and shape at each window.",
    "FROM influence_networks",
    tables.INFLUENCE_NETWORKS.columns,
    "window_hours",
    labels={"node_count": "Listeners"},
)
PROFILE = Query(
    "listener",
    "Profile",
    "One listener's friends, influence and shared taste.",
    "FROM listener_features WHERE listener = $listener",
    select_columns("friend_degree influence_degree times_influenced homophily", tables.LISTENER_FEATURES),
    "listener",
    (LISTENER,),
    is_summary=True,
)
NEIGHBORHOOD = Query(
    "neighborhood",
    "Friends",
    "Each friend, and the songs that went either way.",
    f"""SELECT friend, coalesce(led, 0) AS songs_passed_on, coalesce(followed, 0) AS songs_picked_up
    FROM (SELECT if(listener = $listener, friend, listener) AS friend FROM friends
        WHERE $listener IN (listener, friend))
    LEFT JOIN (SELECT follower AS friend, weight AS led FROM {_WINDOW_EDGES_SQL} AND influencer = $listener)
        USING (friend)
    LEFT JOIN (SELECT influencer AS friend, weight AS followed FROM {_WINDOW_EDGES_SQL} AND follower = $listener)
        USING (friend)""",
    (
        tables.INFLUENCER.with_name("friend", "The friend's name."),
        Column("songs_passed_on", "BIGINT", "Songs that the friend first heard soon after this listener."),
        Column("songs_picked_up", "BIGINT", "Songs that this listener first heard soon after the friend."),
    ),
    "songs_passed_on + songs_picked_up DESC, friend",
    (LISTENER, WINDOW),
    links=_LISTENER_LINKS,
    empty_message="No friend of this listener is known.",
    page_size=10,
    is_half_width=True,
)
TASTE = Query(
    "taste",
    "Taste",
    "The tags of the artists heard, weighted by listens.",
    "SELECT tag, weight / sum(weight) OVER () AS share FROM listener_tags WHERE listener = $listener AND weight > 0",
    select_columns(
        "tag share", tables.LISTENER_TAGS, Column("share", "DOUBLE", "The tag's share of the listener's taste.")
    ),
    "share DESC, tag",
    (LISTENER,),
    bar_column="share",
    page_size=10,
    is_half_width=True,
)

_HOMOPHILY_PLOT = Plot(lambda context: charts.homophily(context.db), "Further right is more alike.", is_half_width=True)
_INFLUENCED_SHARE_PLOT = Plot(
    lambda context: charts.influenced_share(context.db),
    "Release dates and shared taste alone produce some.",
    is_half_width=True,
)
_INFLUENCERS_PLOT = Plot(
    lambda context: charts.influencers_and_followers(context.db), "A dot is a listener.", (), "xy", _LISTENER_LINKS
)
_TRIADS_PLOT = Plot(
    lambda context: charts.triads(context.db), "×10 is ten times as many as in a network that is wired at random."
)
_NEIGHBORHOOD_PLOT = Plot(
    lambda context: charts.neighborhood(context.db, context["listener"]),
    "Thicker lines carried more songs, in the widest window.",
    (LISTENER,),
    "xy",
    _LISTENER_LINKS,
)
_SEARCH_SOURCE = SearchSource(
    "listener", "SELECT listener AS name, NULL AS detail, listener FROM listener_names", "person"
)

SECTION = Section(
    "social",
    (
        Page("", "Shared taste", (HOMOPHILY, _HOMOPHILY_PLOT, _INFLUENCED_SHARE_PLOT, INFLUENCED_SHARES)),
        Page("influencers", "Influencers", (INFLUENCERS, _INFLUENCERS_PLOT, _TRIADS_PLOT, NETWORKS)),
        Page("listener", "Listener", (PROFILE, _NEIGHBORHOOD_PLOT, NEIGHBORHOOD, TASTE), "{listener}", _SEARCH_SOURCE),
    ),
    report_panels=(HOMOPHILY, _INFLUENCED_SHARE_PLOT),
    is_personal=True,
)
