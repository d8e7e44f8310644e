"""Rows as they arrived, a batch for each import or crawl."""

from dataclasses import replace

from groundswell.storage.columns import (
    ARTIST,
    DATE,
    LISTENED_AT,
    LISTENER,
    LISTENER_ID,
    MEMBER,
    METRIC,
    PATH,
    PLACE,
    SONG,
    TRACK,
)
from groundswell.storage.schema import Column, Table

BATCH = Column("batch", "INTEGER", "The import or crawl that stored the row; see `imports`.")
SPELLING_ID = Column("spelling_id", "INTEGER", "The id in `song_spellings`.")
FRIEND = LISTENER.with_name("friend", "The friend's name.")
FRIEND_ID = LISTENER_ID.with_name("friend_id", "The friend's id in `listener_names`.")
FIRST_HEARD_AT = Column("first_heard_at", "TIMESTAMP", "The earliest listen, in UTC.")
CITY = Column("city", "VARCHAR", "The city.", nullable=True)
COUNTRY = Column("country", "VARCHAR", "The country.", nullable=True)
REGION = Column("region", "VARCHAR", "A group of places that gets a network of its own.", nullable=True)
POPULATION = Column("population", "BIGINT", "Inhabitants.", nullable=True)
TAG = Column("tag", "VARCHAR", "A genre or other label.")
TAG_WEIGHT = Column("weight", "DOUBLE", "How well the tag fits; last.fm gives the top tag 100.")
VALUE = Column("value", "DOUBLE", "The observation. Empty where it was missed or withheld.", nullable=True)
FIRST_DAY = Column("first_day", "DATE", "The day on which the chart's own week opens.")
RANK = Column("rank", "INTEGER", "The position, from 1.", nullable=True)
COUNT = Column("count", "DOUBLE", "How many plays, streams or listeners.", nullable=True)
TRACK_ID = Column("track_id", "VARCHAR", "The service's id of the track.", nullable=True)
SERVICE = Column("service", "VARCHAR", "The service, as the prefix of its metrics spells it.")
CHART_SERVICE = Column("service", "VARCHAR", "Whose chart it is, where that is known.", nullable=True)
ACCOUNT = Column("account", "VARCHAR", "The artist's id, handle or page title there.")
SAME_AS = Column("same_as", "VARCHAR", "The artist to merge into.")
SAME_AS_TRACK = Column("same_as_track", "VARCHAR", "The title to merge into.", nullable=True)
ROLE = Column("role", "VARCHAR", "What the member is on the site, such as artist or fan.")
SOURCE = MEMBER.with_name("source", "The member who follows, writes or views.")
TARGET = MEMBER.with_name("target", "The member at the other end.")
KIND = Column("kind", "VARCHAR", "The kind of connection or feedback, in lower case.")
RATING = Column("rating", "DOUBLE", "The rating, on the site's own scale.")
RATED_AT = Column("rated_at", "TIMESTAMP", "When it was rated, in UTC.", nullable=True)
PERIOD = Column(
    "period",
    "VARCHAR",
    "`day`, `week` or `month`, where the value is a total for that period. It is dated by the period's last day.",
    nullable=True,
)
DAY_COUNT = Column("day_count", "INTEGER", "The days that the chart covers: 7 for a weekly chart, 1 for a daily one.")
FILE_INDEX = Column("file_index", "INTEGER", "The position of the row's file in its import.", nullable=True)
IS_ENDED = Column("is_ended", "BOOLEAN", "Whether a crawl found that the link no longer exists.", nullable=True)
ISRC = Column("isrc", "VARCHAR", "The recording's ISRC, in upper case and without hyphens.", nullable=True)
EVENT_COLUMNS = (
    ARTIST,
    DATE,
    Column("name", "VARCHAR", "The event's name."),
    Column("kind", "VARCHAR", "The kind of event in lower case, such as release or concert.", nullable=True),
)
STREAM_COLUMNS = (
    DATE,
    replace(PERIOD, nullable=False),
    ARTIST,
    TRACK.as_nullable(),
    ISRC,
    Column("store", "VARCHAR", "The store or service, as the prefix of its metrics spells it.", nullable=True),
    Column("territory", "VARCHAR", "The territory, as the report spells it.", nullable=True),
    Column("streams", "DOUBLE", "The sum of the report's rows."),
)
AUDIO_COLUMNS = (
    PATH,
    ARTIST,
    Column("title", "VARCHAR", "The recording's title."),
    Column("album", "VARCHAR", "Its album.", nullable=True),
    Column("size_bytes", "BIGINT", "The file's size when it was imported."),
    Column("modified_at", "TIMESTAMP", "The file's time of change when it was imported, in UTC."),
)
COVERAGE_COLUMNS = (
    Column("has_all_friends", "BOOLEAN", "Whether the complete friend list was fetched.", nullable=True),
    Column("has_all_listens", "BOOLEAN", "Whether the complete history was fetched.", nullable=True),
    Column("crawled_until", "TIMESTAMP", "Where the fetched history ends, in UTC.", nullable=True),
)


def _declare_raw_table(name: str, grain: str, *columns: Column, dated_by: str | None = None) -> Table:
    return Table(f"raw_{name}", grain, (BATCH, *columns), kind="raw", dated_by=dated_by)


IMPORTS = Table(
    "imports",
    "One row per batch: a file that was imported, or a crawl.",
    (
        replace(BATCH, description="The batch's number, which `groundswell undo` takes."),
        Column("kind", "VARCHAR", "The kind of rows."),
        Column("origin", "VARCHAR", "The file or the service.", may_mention_person=True),
        Column("fingerprint", "VARCHAR", "Identifies a snapshot's content, or an import of format 1.", nullable=True),
        Column("is_snapshot", "BOOLEAN", "Whether it supersedes earlier batches of its kind and origin."),
        Column("imported_at", "TIMESTAMP", "When, in UTC."),
        Column("row_count", "BIGINT", "Rows stored."),
    ),
    kind="raw",
)
IMPORTED_FILES = Table(
    "imported_files",
    "One row per batch and file that it holds, so that a file is imported once.",
    (
        BATCH,
        Column("content_digest", "VARCHAR", "Identifies the kind, the content and the values that options supplied."),
        Column("options_digest", "VARCHAR", "Identifies the parsing options, such as the time zone."),
    ),
    kind="raw",
)
REJECTED_ROWS = Table(
    "rejected_rows",
    "One row per row of a file that was rejected. The row's content is not kept, as it may be private.",
    (
        BATCH,
        Column("file", "VARCHAR", "The file, and the member within an archive.", may_mention_person=True),
        Column("line", "BIGINT", "The line; in JSON, Parquet or SQLite, the record's number."),
        Column("reason", "VARCHAR", "Why it was rejected."),
    ),
    kind="raw",
)
LISTENER_NAMES = Table(
    "listener_names",
    "One row per listener ever named. Ids never change.",
    (LISTENER_ID, LISTENER),
    kind="raw",
)
FORGOTTEN = Table(
    "forgotten",
    "One row per person whom `groundswell forget` removed, so that imports and crawls leave them out.",
    (
        Column("name_digest", "VARCHAR", "The SHA-256 of the salt and the name's own SHA-256, in hexadecimal."),
        Column("folded_digest", "VARCHAR", "The same of the name in lower case, as last.fm ignores case."),
        Column("salt", "VARCHAR", "The home's random salt."),
        Column("is_member", "BOOLEAN", "Whether audio under this name is left out too.", nullable=True),
    ),
    kind="record",
)
UNDONE_BATCHES = Table(
    "undone_batches",
    "One row per batch that `undo` or `site.max_snapshots` removed, so that a repair does not restore it.",
    (Column("undone_batch", "INTEGER", "The batch's number."),),
    kind="record",
)
SONG_SPELLINGS = Table(
    "song_spellings",
    "One row per spelling of a song ever heard. Ids never change.",
    (SPELLING_ID, ARTIST, TRACK),
    kind="raw",
)
RAW_SONG_MENTIONS = _declare_raw_table(
    "song_mentions", "One row per batch and song spelling.", SPELLING_ID, FIRST_HEARD_AT
)
RAW_ARTIST_MENTIONS = _declare_raw_table(
    "artist_mentions", "One row per batch and artist spelling.", ARTIST, FIRST_HEARD_AT.as_nullable()
)
RAW_LISTENS = _declare_raw_table(
    "listens",
    "One row per listen in a batch.",
    LISTENER_ID,
    SPELLING_ID,
    LISTENED_AT,
    Column("precision_s", "TINYINT", "The listen started within this many seconds from `listened_at`."),
    dated_by="listened_at",
)
RAW_FRIENDS = _declare_raw_table("friends", "One row per friendship as given.", LISTENER_ID, FRIEND_ID, IS_ENDED)
RAW_LISTENERS = _declare_raw_table("listeners", "One row per listener's profile as given.", LISTENER_ID, CITY, COUNTRY)
RAW_COVERAGE = _declare_raw_table("coverage", "One row per crawl and listener.", LISTENER_ID, *COVERAGE_COLUMNS)
RAW_TAGS = _declare_raw_table("tags", "One row per artist and tag as given.", ARTIST, TAG, TAG_WEIGHT)
RAW_GENRES = _declare_raw_table("genres", "One row per crawl, tag and top artist.", TAG, ARTIST, RANK)
RAW_ROSTER = _declare_raw_table(
    "roster",
    "One row per artist and filled cell of a roster; one with no attribute for the artist alone.",
    ARTIST,
    Column("attribute", "VARCHAR", "A grouping column's name.", nullable=True),
    Column("label", "VARCHAR", "The artist's cell in that column.", nullable=True),
)
RAW_ACCOUNTS = _declare_raw_table(
    "accounts",
    "One row per artist and account, as given or found. An empty account withdraws a found one.",
    ARTIST,
    SERVICE,
    ACCOUNT,
    Column("is_given", "BOOLEAN", "Whether the user gave it. A given account wins over a found one."),
)
RAW_ALIASES = _declare_raw_table(
    "aliases", "One row per alias as given.", ARTIST, SAME_AS, TRACK.as_nullable(), SAME_AS_TRACK
)
RAW_METRICS = _declare_raw_table(
    "metrics", "One row per observation as given.", DATE, ARTIST, METRIC, VALUE, PERIOD, dated_by="date"
)
RAW_STREAMS = _declare_raw_table(
    "streams",
    "One row per distributor's report, statement, period, song, store and territory.",
    *STREAM_COLUMNS,
    Column("statement", "VARCHAR", "The statement that reported it, where the report says.", nullable=True),
    FILE_INDEX,
    dated_by="date",
)
RAW_EVENTS = _declare_raw_table("events", "One row per event as given.", *EVENT_COLUMNS)
RAW_SONGS = _declare_raw_table(
    "songs",
    "One row per song of the user's catalog, as given.",
    SONG,
    ARTIST,
    Column("title", "VARCHAR", "The song's title."),
    ISRC,
    Column("released", "DATE", "The release date.", nullable=True),
    replace(PATH, description="The absolute path of the song's audio file.", nullable=True),
)
RAW_SONG_IDENTIFIERS = _declare_raw_table(
    "song_identifiers",
    "One row per batch, song spelling and identifier that a file gave it.",
    ARTIST,
    TRACK,
    Column("identifier", "VARCHAR", "`isrc:X`, `mbid:X` or `spotify:X`."),
)
RAW_CHARTS = _declare_raw_table(
    "charts",
    "One row per chart entry as given.",
    PLACE,
    FIRST_DAY,
    ARTIST.as_nullable(),
    TRACK.as_nullable(),
    RANK,
    COUNT,
    TRACK_ID,
    CHART_SERVICE,
    Column("credit", "VARCHAR", "The full credit, where `artist` holds only its first artist.", nullable=True),
    replace(COUNTRY, description="The country of a city, where the file gives both."),
    replace(DAY_COUNT, description=f"{DAY_COUNT.description} Empty if the source does not say.", nullable=True),
    FILE_INDEX,
)
RAW_PLACES = _declare_raw_table("places", "One row per place as given.", PLACE, REGION, COUNTRY, POPULATION)
RAW_MEMBERS = _declare_raw_table("members", "One row per member as given.", MEMBER, ROLE)
RAW_CONNECTIONS = _declare_raw_table("connections", "One row per connection as given.", SOURCE, TARGET, KIND, IS_ENDED)
RAW_RATINGS = _declare_raw_table(
    "ratings",
    "One row per rating as given.",
    MEMBER,
    SONG,
    RATING,
    RATED_AT,
    Column("line", "BIGINT", "The row's index in its batch.", nullable=True),
)
RAW_FEEDBACK = _declare_raw_table(
    "feedback",
    "One row per file, member, song, kind and time, with the sum of its rows.",
    MEMBER,
    SONG,
    KIND,
    COUNT,
    Column("occurred_at", "TIMESTAMP", "When it happened, in UTC; for a total, the first time.", nullable=True),
    Column("is_event", "BOOLEAN", "Whether it adds to earlier rows. Otherwise it is a total.", nullable=True),
    FILE_INDEX,
)
RAW_AUDIO = _declare_raw_table(
    "audio",
    "One row per audio file as found, or as found deleted.",
    *AUDIO_COLUMNS,
    Column("is_deleted", "BOOLEAN", "Whether the file had left the imported directory.", nullable=True),
)
