"""The normalized input tables: one spelling per name, and no duplicates."""

from dataclasses import replace

from groundswell.entities.tables import ARTIST_KEY, TRACK_KEY
from groundswell.inputs import raw
from groundswell.storage.columns import (
    ARTIST,
    DATE,
    LISTENED_AT,
    LISTENER,
    LISTENER_ID,
    MEMBER,
    METRIC,
    PLACE,
    SONG,
    SONG_ID,
    TRACK,
    WEEK,
)
from groundswell.storage.schema import Column, Table, View

SONG_KEYS = Table(
    "song_keys",
    "One row per song spelling, with its song and the form in which spellings are compared, after aliases.",
    (
        raw.SPELLING_ID,
        SONG_ID,
        Column("is_aliased", "BOOLEAN", "Whether an alias points this title to another."),
        Column("is_redirected", "BOOLEAN", "Whether a joint credit or a merge gives it keys other than its own."),
        ARTIST_KEY,
        TRACK_KEY,
    ),
)
SONGS = Table(
    "songs",
    "One row per song heard, under its earliest-heard spelling.",
    (SONG_ID, ARTIST, TRACK, raw.FIRST_HEARD_AT),
    dated_by="first_heard_at",
)
LISTEN_EVENTS = Table(
    "listen_events",
    "One row per listen. Each month is in order of song, time and listener id.",
    (SONG_ID, LISTENED_AT, LISTENER_ID),
    dated_by="listened_at",
)
LISTENS = View(
    "listens",
    "One row per listen, with names.",
    (LISTENER, ARTIST, TRACK, LISTENED_AT),
    """SELECT listener, artist, track, listened_at
    FROM listen_events JOIN listener_names USING (listener_id) JOIN songs USING (song_id)""",
    reads=(LISTEN_EVENTS, raw.LISTENER_NAMES, SONGS),
)
FRIENDSHIPS = Table("friendships", "One row per friendship, smaller id first, in order.", (LISTENER_ID, raw.FRIEND_ID))
FRIENDS = View(
    "friends",
    "One row per friendship, with the two names in alphabetical order.",
    (LISTENER, raw.FRIEND),
    """SELECT least(a.listener, b.listener) AS listener, greatest(a.listener, b.listener) AS friend
    FROM friendships f JOIN listener_names a USING (listener_id)
    JOIN listener_names b ON b.listener_id = f.friend_id""",
    reads=(FRIENDSHIPS, raw.LISTENER_NAMES),
)
LISTENERS = Table(
    "listeners",
    "One row per listener with a profile.",
    (LISTENER_ID, LISTENER, raw.CITY, raw.COUNTRY),
    key=("listener_id",),
)
CRAWLED_LISTENERS = Table(
    "crawled_listeners",
    "One row per listener whom a crawl has met. One only met as a friend has neither list complete.",
    (LISTENER_ID, LISTENER, *raw.COVERAGE_COLUMNS),
    key=("listener_id",),
)
TAGS = Table("tags", "One row per artist and lower-case tag.", (ARTIST, raw.TAG, raw.TAG_WEIGHT), key=("artist", "tag"))
TAG_ARTISTS = Table(
    "tag_artists",
    "One row per crawled tag and each of its top artists, as last crawled.",
    (raw.TAG, ARTIST, raw.RANK),
    key=("tag", "artist"),
)
ROSTER = Table("roster", "One row per tracked artist.", (ARTIST,), key=("artist",))
ROSTER_GROUPS = Table(
    "roster_groups",
    "One row per artist and grouping column of the roster, such as genre.",
    (
        ARTIST,
        Column("attribute", "VARCHAR", "The grouping column's name."),
        Column("label", "VARCHAR", "The artist's cell in that column."),
    ),
    key=("artist", "attribute"),
)
ARTIST_ACCOUNTS = Table(
    "artist_accounts",
    "One row per artist and service on which an account is known.",
    (ARTIST, raw.SERVICE, raw.ACCOUNT),
    key=("artist", "service"),
)
ALIASES = Table("aliases", "One row per alias in force.", (ARTIST, raw.SAME_AS, TRACK.as_nullable(), raw.SAME_AS_TRACK))
METRICS = Table(
    "metrics",
    "One row per day, artist and metric. The latest batch wins, and within it the larger value.",
    (
        DATE,
        ARTIST,
        METRIC,
        raw.VALUE,
        Column("other_value", "DOUBLE", "A different value that was given too, and lost.", nullable=True),
        raw.PERIOD,
    ),
    key=("date", "artist", "metric"),
    dated_by="date",
)
SONG_STREAMS = Table(
    "song_streams",
    "One row per period, song, store and territory of distributors' reports. Their sums are in `metrics`.",
    raw.STREAM_COLUMNS,
    dated_by="date",
)
EVENTS = Table("events", "One row per artist, day and event.", raw.EVENT_COLUMNS, key=("artist", "date", "name"))
CHARTS = Table(
    "charts",
    "One row per service, place, week and entry. Daily charts are summed into weeks that start on Monday.",
    (
        PLACE,
        WEEK,
        raw.FIRST_DAY,
        ARTIST.as_nullable(),
        TRACK.as_nullable(),
        raw.RANK,
        raw.COUNT,
        raw.TRACK_ID,
        raw.CHART_SERVICE,
        replace(raw.DAY_COUNT, description="The days that the counts cover: 7, or fewer in a week of daily charts."),
    ),
    dated_by="week",
)
PLACES = Table(
    "places", "One row per described place.", (PLACE, raw.REGION, raw.COUNTRY, raw.POPULATION), key=("place",)
)
MEMBERS = Table("members", "One row per member with a role.", (MEMBER, raw.ROLE), key=("member",))
CONNECTIONS = Table(
    "connections",
    "One row per kind and directed pair of members.",
    (raw.SOURCE, raw.TARGET, raw.KIND),
    key=("kind", "source", "target"),
)
RATINGS = Table(
    "ratings",
    "One row per member and song: the latest rating.",
    (MEMBER, SONG, raw.RATING, raw.RATED_AT),
    key=("member", "song"),
)
FEEDBACK = Table(
    "feedback",
    "One row per member, song and kind. The count is the latest total, plus the events imported after it.",
    (MEMBER, SONG, raw.KIND, raw.COUNT, Column("first_at", "TIMESTAMP", "The earliest time, in UTC.", nullable=True)),
    key=("member", "song", "kind"),
)
AUDIO_FILES = Table("audio_files", "One row per audio file, as last imported.", raw.AUDIO_COLUMNS, key=("path",))
