"""The tables of `places`."""

from groundswell.storage.columns import ARTIST, PLACE, TRACK, WEEK
from groundswell.storage.schema import Column, Rule, Table

NETWORK = (
    Column("region", "VARCHAR", "The region, or `all`."),
    Column("genre", "VARCHAR", "The genre, or `all`."),
)
FOLLOWER = PLACE.with_name("follower", "The place that moves later.")
LEADER = PLACE.with_name("leader", "The place that moves first.")
LAG = Column("lag_weeks", "INTEGER", "How far the follower is behind.")
CORRELATION = Column("correlation", "DOUBLE", "The mean dot product of the two velocities at that lag.")
LOW = Column("low", "DOUBLE", "The lower end of its 95% interval.", nullable=True)
HIGH = Column("high", "DOUBLE", "The upper end.", nullable=True)
SOURCE = Column("source", "VARCHAR", "The service, and the weekday on which its weeks open.")
ADJUSTED_P = Column("adjusted_p_value", "DOUBLE", "Adjusted for lags and pairs; unadjusted under the paper's test.")

LISTENER_CHARTS = Table(
    "listener_charts",
    "One row per place, week and top artist among the place's located listeners.",
    (PLACE, WEEK, ARTIST, Column("count", "INTEGER", "How many of them played the artist that week.")),
    key=("week", "place", "artist"),
    dated_by="week",
)
PLACE_WEEKS = Table(
    "place_weeks",
    "One row per studied place and week, from its first chart to its last.",
    (
        PLACE,
        WEEK.with_name("week", "The chart's own first day."),
        SOURCE,
        Column("state", "VARCHAR", "`used`, or masked as `missing` or `outage`."),
        Column("artist_count", "INTEGER", "Artists on the chart."),
        Column("listening", "DOUBLE", "Their counts, or weights by rank, added up."),
    ),
    key=("place", "week"),
)
TASTE_SERVICE = Column("service", "VARCHAR", "Whose charts were compared. Each service has its own dendrogram.")
TASTE_CLUSTERS = Table(
    "taste_clusters",
    "One row per place.",
    (
        PLACE,
        Column("cluster", "INTEGER", "Places of one service and similar taste share a number."),
        Column("position", "INTEGER", "The place's position along the dendrogram, from 0."),
        TASTE_SERVICE,
    ),
    key=("place",),
)
TASTE_TREE = Table(
    "taste_tree",
    "One row per branch of the dendrogram, two to a merge.",
    (
        Column("position", "DOUBLE", "Where the branch lies along the dendrogram."),
        Column("distance", "DOUBLE", "The mean distance at which it formed; 0 for a place."),
        Column("parent_position", "DOUBLE", "Where the merged branch lies."),
        Column("parent_distance", "DOUBLE", "The mean distance at which it merges."),
        TASTE_SERVICE,
    ),
)
LEADERSHIP_EDGES = Table(
    "leadership_edges",
    "One row per region, genre and place that follows another.",
    (
        *NETWORK,
        FOLLOWER,
        LEADER,
        LAG,
        CORRELATION,
        Column("effect", "DOUBLE", "The correlation less that in the other direction, at the same lag.", nullable=True),
        LOW,
        HIGH,
        ADJUSTED_P,
        Column("week_count", "INTEGER", "The weeks that the correlation is a mean of."),
    ),
    key=("region", "genre", "follower", "leader"),
    rules=(Rule("leads_forward", "An edge has a positive lag and correlation.", "lag_weeks > 0 AND correlation > 0"),),
)
PLACE_LEADERSHIP = Table(
    "place_leadership",
    "One row per network and place in it.",
    (
        *NETWORK,
        PLACE,
        Column("pagerank", "DOUBLE", "PageRank, flowing from followers to leaders."),
        Column("weighted_in_degree", "DOUBLE", "The correlations of its followers, added up."),
        Column("follower_count", "INTEGER", "Places that follow it."),
        Column("leader_count", "INTEGER", "Places that it follows."),
    ),
    key=("region", "genre", "place"),
)
LEADERSHIP_NETWORKS = Table(
    "leadership_networks",
    "One row per region and genre that could be tested: the paper's Table I.",
    (
        *NETWORK,
        Column("place_count", "INTEGER", "Places in the network."),
        Column("edge_count", "INTEGER", "Edges accepted."),
        Column("feedback_share", "DOUBLE", "The share of weight that must go to leave no cycle.", nullable=True),
        Column("is_exact", "BOOLEAN", "Whether that is the least possible, not only an upper bound."),
        Column("null_feedback_share", "DOUBLE", "Its mean when each edge's direction is a coin toss.", nullable=True),
    ),
    key=("region", "genre"),
)
SIZE_AND_LEADERSHIP = Table(
    "size_and_leadership",
    "One row per network and measure of whether larger places lead: the paper's Table II.",
    (
        *NETWORK,
        Column("measure", "VARCHAR", "`pagerank` or `weighted_in_degree` against population, or `larger_leads`."),
        Column("estimate", "DOUBLE", "Spearman's correlation, or the share of weight on which the leader is larger."),
        LOW,
        HIGH,
    ),
    key=("region", "genre", "measure"),
)
LEADERSHIP_PERIODS = Table(
    "leadership_periods",
    "One row per moving period and edge found within it, over all places and genres.",
    (
        WEEK.with_name("first_week", "The first day of the period's first chart."),
        WEEK.with_name("last_week", "The first day of its last chart."),
        FOLLOWER,
        LEADER,
        LAG,
        CORRELATION,
        ADJUSTED_P,
    ),
    key=("last_week", "follower", "leader"),
)
LEADER_FORECAST_GAINS = Table(
    "leader_forecast_gains",
    "One row per place, horizon and baseline: what knowing the place's likeliest leaders adds to a rolling forecast.",
    (
        PLACE.with_name("place", "The place that is forecast, or `all`."),
        Column("horizon_weeks", "INTEGER", "How far ahead."),
        Column("baseline", "VARCHAR", "`own_history`, or `global_trend`, which knows the other places' mean too."),
        Column("gain", "DOUBLE", "The share of the baseline's squared error that goes. Negative is worse."),
        LOW,
        HIGH,
        Column("week_count", "INTEGER", "Weeks forecast."),
    ),
    key=("place", "horizon_weeks", "baseline"),
)
COMING_ARTISTS = Table(
    "coming_artists",
    "One row per place and artist with songs predicted to enter its chart. By artist, it says where they go next.",
    (
        PLACE,
        Column("rank", "INTEGER", "The position in the place's list, from 1."),
        ARTIST,
        Column("rise", "DOUBLE", "The expected number of their songs that enter within four weeks."),
        LEADER.with_name("leader", "The place whose chart is the main evidence."),
        Column("lag_weeks", "INTEGER", "How much later than that place this one gets songs, if later.", nullable=True),
        TRACK.with_name("track", "Their likeliest song.").as_nullable(),
        Column("probability", "DOUBLE", "The probability that it enters within four weeks."),
        Column("reasons", "VARCHAR", "The evidence, in words and with its values."),
    ),
    key=("place", "rank"),
)
ARTIST_ARRIVALS = Table(
    "artist_arrivals",
    "One row per artist and place in which they charted.",
    (
        ARTIST,
        PLACE,
        WEEK.with_name("week", "The first day of their first chart there."),
        Column(
            "weeks_behind",
            "INTEGER",
            "Weeks since they first charted in a place with the same source. NULL if the charts do not show both.",
            nullable=True,
        ),
        Column("was_already_there", "BOOLEAN", "Whether the place has no chart of the week before: no arrival."),
        WEEK.with_name("first_top_ten_week", "Their first week in the top ten.").as_nullable(),
        Column("peak_rank", "INTEGER", "Their best rank."),
        WEEK.with_name("peak_week", "The first week at that rank."),
    ),
    key=("artist", "place"),
    rules=(
        Rule(
            "arrives_first",
            "An artist arrives before the top ten and the peak.",
            "week <= least(first_top_ten_week, peak_week)",
        ),
    ),
)
PLACE_TIMING = Table(
    "place_timing",
    "One row per place that shares new songs with another.",
    (
        PLACE,
        SOURCE,
        Column("weeks_later", "DOUBLE", "Its mean entry week less the same songs' elsewhere. Negative is early."),
        LOW,
        HIGH,
        Column("song_count", "INTEGER", "The songs that it is a mean of."),
        Column("first_share", "DOUBLE", "The share of them that it listed in their first week on any chart."),
    ),
    key=("place",),
)
PLACE_PAIRS = Table(
    "place_pairs",
    "One row per ordered pair of places with the same source.",
    (
        PLACE,
        PLACE.with_name("other_place", "The place that it is compared with."),
        Column("comovement", "DOUBLE", "The cosine between their songs' weekly moves, from -1 to 1.", nullable=True),
        Column("weeks_later", "DOUBLE", "Its mean entry week less the other place's.", nullable=True),
        LOW,
        HIGH,
        Column("song_count", "INTEGER", "The new songs that entered both."),
    ),
    key=("place", "other_place"),
)
