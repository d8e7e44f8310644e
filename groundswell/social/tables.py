"""The tables of `social`."""

from groundswell.inputs.raw import COVERAGE_COLUMNS, LISTENER_NAMES, TAG
from groundswell.inputs.tables import CRAWLED_LISTENERS, LISTEN_EVENTS, SONGS
from groundswell.storage.columns import ARTIST, LISTENED_AT, LISTENER, LISTENER_ID, SONG_ID, TRACK
from groundswell.storage.schema import Column, Rule, Table, View

MONTH = Column("month", "DATE", "The first day of the month.")
SNAPSHOT = Column("snapshot", "DATE", "Only listens before this day count.")
WINDOW_HOURS = Column("window_hours", "INTEGER", "The influence window.")
LISTEN_COUNT = Column("listen_count", "BIGINT", "How many listens.")
FIRST_LISTENED_AT = Column("first_listened_at", "TIMESTAMP", "The first listen, in UTC.")
LAST_LISTENED_AT = Column("last_listened_at", "TIMESTAMP", "The last listen, in UTC.")
INFLUENCER = LISTENER.with_name("influencer", "The friend who listened shortly before.")
INFLUENCER_ID = LISTENER_ID.with_name("influencer_id", INFLUENCER.description)
FOLLOWER_ID = LISTENER_ID.with_name("follower_id", "The listener who heard the song for the first time.")
EDGE_WEIGHT = Column("weight", "BIGINT", "Songs on which the follower followed.")
LAG_S = Column("lag_s", "INTEGER", "Whole seconds since the influencer's latest listen of the song.")
TASTE_WEIGHT = Column("weight", "DOUBLE", "The tag's weight for the artist, summed over the listener's listens.")

HOMOPHILY = Column("homophily", "DOUBLE", "Mean cosine between the listener's taste and each friend's.", nullable=True)
FRIEND_COLUMNS = (
    Column("friend_degree", "INTEGER", "Number of friends."),
    Column("friend_pagerank", "DOUBLE", "PageRank in the friendship graph."),
    Column("friend_neighbor_degree", "DOUBLE", "Friends' mean number of friends."),
    Column("friend_clustering", "DOUBLE", "Share of pairs of friends who are friends themselves."),
)
SCORE_COLUMNS = (
    Column("influence_short", "DOUBLE", "Friends influenced per song passed on, in the narrowest window."),
    Column("influence_medium", "DOUBLE", "Friends influenced per song passed on, in the middle window."),
    Column("influence_long", "DOUBLE", "Friends influenced per song passed on, in the widest window."),
)
NETWORK_COLUMNS = (
    Column("influence_degree", "BIGINT", "Weighted out-degree in the widest window's influencer network."),
    Column("influence_pagerank", "DOUBLE", "PageRank in that network, flowing from follower to influencer."),
    Column("influence_neighbor_degree", "DOUBLE", "Neighbours' mean degree in its undirected form."),
    Column("influence_clustering", "DOUBLE", "Clustering coefficient in its undirected form."),
)
TIMES_INFLUENCED = Column("times_influenced", "BIGINT", "Weighted in-degree in the widest window's network.")
INFLUENCE_COLUMNS = (*SCORE_COLUMNS, *NETWORK_COLUMNS, TIMES_INFLUENCED)
_COSINE_RULE = Rule("homophily_is_a_cosine", "Homophily lies between -1 and 1.", "abs(homophily) <= 1")

LISTENER_MONTHS = Table(
    "listener_months",
    "One row per month and listener who listened in it.",
    (MONTH, LISTENER_ID, LISTEN_COUNT, FIRST_LISTENED_AT, LAST_LISTENED_AT),
    key=("month", "listener_id"),
    dated_by="month",
)
FRIEND_MEASURES = Table(
    "friend_measures",
    "One row per listener with a friend, in order of id.",
    (LISTENER_ID, *FRIEND_COLUMNS),
    rules=(Rule("clustering_is_a_share", "Clustering lies between 0 and 1.", "friend_clustering BETWEEN 0 AND 1"),),
)
INFLUENCE_EVENTS = Table(
    "influence_events",
    "One row per first listen of a song and friend who heard it within the widest window before.",
    (
        SONG_ID,
        LISTENED_AT,
        FOLLOWER_ID,
        INFLUENCER_ID,
        LAG_S,
        Column("earlier_lag_s", "INTEGER", "The influencer's shortest lag on this song so far.", nullable=True),
    ),
    dated_by="listened_at",
    rules=(Rule("between_two_people", "Nobody influences themselves.", "follower_id <> influencer_id"),),
)
FIRST_LISTENS = Column("first_listens", "BIGINT", "Listens that were a listener's first of the song.")
INFLUENCE_MONTHS = Table(
    "influence_months",
    "One row per month with first listens and window.",
    (
        MONTH,
        WINDOW_HOURS,
        FIRST_LISTENS,
        Column("influenced", "BIGINT", "First listens that followed a friend's listen within the window."),
        Column(
            "by_chance", "BIGINT", "The same, once each song's newcomers of a week have swapped places."
        ).as_nullable(),
    ),
    key=("month", "window_hours"),
    dated_by="month",
    rules=(Rule("within_first_listens", "Only first listens are influenced.", "influenced <= first_listens"),),
)
CHECKPOINT = Column("checkpoint", "DATE", "Only listens before this day count. Updates resume from here.")
TASTE_TOTALS = Table(
    "taste_totals", "One row per listener and tag, over all listens.", (LISTENER_ID, TAG, TASTE_WEIGHT)
)
TASTE_CHECKPOINT = Table(
    "taste_checkpoint", "One row per listener and tag, up to a checkpoint.", (CHECKPOINT, *TASTE_TOTALS.columns)
)
INFLUENCE_CHECKPOINT = Table(
    "influence_checkpoint",
    "One row per window and directed pair of friends with any influence, up to a checkpoint.",
    (
        CHECKPOINT,
        WINDOW_HOURS,
        INFLUENCER_ID,
        FOLLOWER_ID,
        EDGE_WEIGHT,
        Column("song_count", "BIGINT", "Those of the songs on which nobody had followed the influencer before."),
    ),
)
HOMOPHILY_SNAPSHOTS = Table(
    "homophily_snapshots",
    "One row per snapshot and listener who, like at least one friend, had a taste by then.",
    (SNAPSHOT, LISTENER_ID, HOMOPHILY),
    key=("snapshot", "listener_id"),
    dated_by="snapshot",
    rules=(_COSINE_RULE,),
)
INFLUENCE_SNAPSHOTS = Table(
    "influence_snapshots",
    "One row per snapshot and listener who was in the influencer network by then.",
    (SNAPSHOT, LISTENER_ID, *INFLUENCE_COLUMNS),
    key=("snapshot", "listener_id"),
    dated_by="snapshot",
)
INFLUENCE_MEASURES = Table(
    "influence_measures",
    "One row per listener in the influencer network, over all listens.",
    (LISTENER_ID, *INFLUENCE_COLUMNS),
    key=("listener_id",),
)
INFLUENCE_EDGES = Table(
    "influence_edges",
    "One row per window and directed pair of friends with any influence.",
    (
        WINDOW_HOURS,
        INFLUENCER,
        LISTENER.with_name("follower", "The friend who followed."),
        EDGE_WEIGHT,
    ),
    rules=(Rule("weight_is_positive", "An edge has at least one song.", "weight > 0"),),
)
LISTENER_HOMOPHILY = Table(
    "listener_homophily",
    "One row per listener who, like at least one friend, has a taste.",
    (
        LISTENER_ID,
        HOMOPHILY,
        Column("with_strangers", "DOUBLE", "The same with as many listeners drawn at random."),
        Column("with_shuffled", "DOUBLE", "That with shuffled tags, for a sample of 1,000.", nullable=True),
    ),
    key=("listener_id",),
    rules=(_COSINE_RULE,),
)
_STATISTIC_COLUMNS = (
    Column("statistic", "VARCHAR", "What was measured."),
    Column("value", "DOUBLE", "The figure. Empty where it is undefined.", nullable=True),
    Column("p_value", "DOUBLE", "From a permutation test, where one applies.", nullable=True),
)
HOMOPHILY_STATISTICS = Table(
    "homophily_statistics", "One row per statistic of shared taste.", _STATISTIC_COLUMNS, key=("statistic",)
)
INFLUENCE_NETWORKS = Table(
    "influence_networks",
    "One row per window with any influence.",
    (
        WINDOW_HOURS,
        Column("node_count", "INTEGER", "Listeners who influenced or were influenced."),
        Column("edge_count", "BIGINT", "Directed links."),
        Column("reciprocity", "DOUBLE", "Share of links whose reverse exists too."),
        Column("largest_component", "INTEGER", "Listeners in the largest part, ignoring direction."),
        Column("diameter", "INTEGER", "The longest shortest path in that part, ignoring direction."),
        Column("influencer_count", "INTEGER", "Listeners who influenced more often than they followed."),
        Column("follower_count", "INTEGER", "Listeners who followed more often than they influenced."),
    ),
    key=("window_hours",),
)
TRIAD_CENSUS = Table(
    "triad_census",
    "One row per kind of triad in the widest window's influencer network.",
    (
        Column("triad", "VARCHAR", "Mutual, one-way and absent links, as NetworkX names them."),
        Column("observed", "BIGINT", "Triads of this kind."),
        Column("expected", "DOUBLE", "The mean over shuffles that keep every in-degree and out-degree."),
        Column("z_score", "DOUBLE", "The excess, in standard deviations of the shuffles.", nullable=True),
    ),
    key=("triad",),
)

LISTENER_FEATURES = View(
    "listener_features",
    "One row per listener with a friend or a listen, over all listens.",
    (LISTENER, HOMOPHILY, *FRIEND_COLUMNS, *INFLUENCE_COLUMNS),
    f"""SELECT listener, homophily,
        {", ".join(f"coalesce({c.name}, 0) AS {c.name}" for c in (*FRIEND_COLUMNS, *INFLUENCE_COLUMNS))}
    FROM listener_names LEFT JOIN friend_measures USING (listener_id)
    LEFT JOIN listener_homophily USING (listener_id) LEFT JOIN influence_measures USING (listener_id)
    WHERE friend_degree IS NOT NULL OR listener_id IN (SELECT listener_id FROM listener_months)""",
    reads=(LISTENER_NAMES, FRIEND_MEASURES, LISTENER_HOMOPHILY, INFLUENCE_MEASURES, LISTENER_MONTHS),
)
LISTENER_SONGS = View(
    "listener_songs",
    "The listener × song matrix: one row per listener and song heard.",
    (LISTENER, ARTIST, TRACK, LISTEN_COUNT),
    """SELECT listener, artist, track, count(*) AS listen_count
    FROM listen_events JOIN listener_names USING (listener_id) JOIN songs USING (song_id) GROUP BY ALL""",
    reads=(LISTEN_EVENTS, LISTENER_NAMES, SONGS),
)
LISTENER_TAGS = View(
    "listener_tags",
    "The listener × tag matrix: one row per listener and tag of an artist heard.",
    (LISTENER, TAG, TASTE_WEIGHT),
    "SELECT listener, tag, weight FROM taste_totals JOIN listener_names USING (listener_id)",
    reads=(TASTE_TOTALS, LISTENER_NAMES),
)
INFLUENCED_SHARES = View(
    "influenced_shares",
    "One row per window.",
    (
        WINDOW_HOURS,
        FIRST_LISTENS,
        Column("influenced_share", "DOUBLE", "Share of first listens that followed a friend's listen."),
        Column(
            "chance_share", "DOUBLE", "What timing and taste give alone. Empty for windows over a week."
        ).as_nullable(),
        Column("excess_share", "DOUBLE", "The first less the second.", nullable=True),
    ),
    """SELECT window_hours, sum(first_listens)::BIGINT AS first_listens,
        sum(influenced) / sum(first_listens) AS influenced_share, sum(by_chance) / sum(first_listens) AS chance_share,
        sum(influenced - by_chance) / sum(first_listens) AS excess_share
    FROM influence_months GROUP BY window_hours ORDER BY window_hours""",
    reads=(INFLUENCE_MONTHS,),
)
CASCADES = View(
    "cascades",
    "One row per song, listener and friend who led them to it, or none. Filter it by artist and track.",
    (ARTIST, TRACK, LISTENER, FIRST_LISTENED_AT, INFLUENCER.as_nullable(), LAG_S.as_nullable()),
    """SELECT artist, track, follower.listener, first_listened_at, influencer.listener AS influencer, lag_s
    FROM (
        SELECT artist, track, song_id, listener_id, min(listened_at) AS first_listened_at
        FROM listen_events JOIN songs USING (song_id) GROUP BY ALL
    ) listened JOIN listener_names follower USING (listener_id)
    LEFT JOIN influence_events e ON e.song_id = listened.song_id AND e.follower_id = listened.listener_id
    LEFT JOIN listener_names influencer ON influencer.listener_id = e.influencer_id""",
    reads=(LISTEN_EVENTS, SONGS, LISTENER_NAMES, INFLUENCE_EVENTS),
)
LISTENER_COVERAGE = View(
    "listener_coverage",
    "One row per listener with a friend or a listen. Only a crawl can say whether a list is whole.",
    (
        LISTENER,
        FRIEND_COLUMNS[0],
        LISTEN_COUNT,
        FIRST_LISTENED_AT.as_nullable(),
        LAST_LISTENED_AT.as_nullable(),
        *COVERAGE_COLUMNS,
        Column("is_frontier", "BOOLEAN", "Met by a crawl that did not fetch all their friends."),
    ),
    """SELECT n.listener, coalesce(friend_degree, 0) AS friend_degree, coalesce(listen_count, 0) AS listen_count,
        first_listened_at, last_listened_at, has_all_friends, has_all_listens, crawled_until,
        c.listener IS NOT NULL AND has_all_friends IS NOT TRUE AS is_frontier
    FROM listener_names n LEFT JOIN friend_measures USING (listener_id) LEFT JOIN (
        SELECT listener_id, sum(listen_count)::BIGINT AS listen_count, min(first_listened_at) AS first_listened_at,
            max(last_listened_at) AS last_listened_at
        FROM listener_months GROUP BY ALL
    ) listened USING (listener_id) LEFT JOIN crawled_listeners c USING (listener_id)
    WHERE friend_measures.friend_degree IS NOT NULL OR listened.listen_count IS NOT NULL OR c.listener IS NOT NULL""",
    reads=(LISTENER_NAMES, FRIEND_MEASURES, LISTENER_MONTHS, CRAWLED_LISTENERS),
)
