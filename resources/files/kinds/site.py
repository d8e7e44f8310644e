"""The import kinds of a music site: members, connections, ratings and feedback."""

from collections.abc import Mapping
from dataclasses import replace

from duckdb import DuckDBPyRelation

from groundswell.inputs import raw, tables
from groundswell.inputs.interactions import CONNECTION_KINDS, FEEDBACK_KINDS, build_is_kind_sql, build_kind_sql
from resources.files.kinds.declaration import (
    MIN_HISTORICAL_DATE,
    PERSON_SYNONYMS,
    ImportKind,
    RawRows,
    Rule,
    SheetContext,
)
from resources.files.readers.outliers import infer_rating_range
from resources.files.readers.schemas import Field
from resources.lake.transactions import Transaction

MAX_LISTED_KINDS = 10

_MEMBER = Field("member", "text", f"memberid membername {PERSON_SYNONYMS} listener", is_person=True)
_SONG = Field("song", "text", "songid track trackid item itemid title songname trackname")
_TIME = Field("time", "time", "timestamp createdat datetime time date", is_required=False, min_date=MIN_HISTORICAL_DATE)


def _build_connections(context: SheetContext, rows: DuckDBPyRelation) -> RawRows:
    _report_unknown_kinds(context, rows, CONNECTION_KINDS, "count as links in favour of their target")
    yield "connections", rows.select("source, target, lower(kind) AS kind")


def _find_rating_rules(context: SheetContext, rows: DuckDBPyRelation) -> list[Rule]:
    """Reject ratings outside the scale that the file and the stored ratings use."""
    ratings = rows.select("rating")
    if context.read_stored:
        ratings = ratings.union(context.read_stored(tables.RATINGS).select("rating"))
    if not (rating_range := infer_rating_range(dict(ratings.aggregate("rating, count(*)").fetchall()))):
        return []
    low, high = rating_range
    return [
        (f"rating NOT BETWEEN {low} AND {high}", f"rating is outside the other ratings' scale, {low:g} to {high:g}")
    ]


def _build_feedback(context: SheetContext, rows: DuckDBPyRelation) -> RawRows:
    """A row is an event if it has a time or no count. Otherwise it is a total."""
    _report_unknown_kinds(context, rows, FEEDBACK_KINDS, "are stored, but count neither for nor against a song")
    reports = rows.select("""member, song, lower(kind) AS kind, count IS NULL OR occurred_at IS NOT NULL AS is_event,
        coalesce(occurred_at, first_at) AS occurred_at, coalesce(count, 1) AS count""")
    sums = reports.aggregate("member, song, kind, sum(count) AS count, occurred_at, is_event")
    yield "feedback", sums.select(f"*, {context.file_index} AS file_index")


def _count_feedback_entries(transaction: Transaction, batch: int) -> int:
    rows = transaction.read(raw.RAW_FEEDBACK).filter(f"batch = {batch}")
    return len(rows.select(f"member, song, {build_kind_sql('kind', FEEDBACK_KINDS)}").distinct())


def _report_unknown_kinds(context: SheetContext, rows: DuckDBPyRelation, kinds: Mapping[str, str], effect: str) -> None:
    counts = rows.aggregate("lower(kind) AS kind, count(*) AS row_count", "lower(kind)")
    if unknown := counts.filter(f"NOT {build_is_kind_sql('kind', kinds)}").order("row_count DESC, kind").fetchall():
        listed = ", ".join(f"{kind!r} ({row_count:,})" for kind, row_count in unknown[:MAX_LISTED_KINDS])
        context.notes.append(
            f"{context.sheet.label} has rows of unknown kinds, which {effect}: {listed}. "
            f"The known kinds are {', '.join(kinds)}."
        )


MEMBERS = ImportKind(
    "members",
    (_MEMBER.add_synonyms("name id"), Field("role", "text", "type usertype")),
    tables.MEMBERS,
    "The latest role of a member wins.",
)
CONNECTIONS = ImportKind(
    "connections",
    (
        Field("source", "text", "from sourceid follower sender fromuser", is_person=True),
        Field("target", "text", "to targetid followed followee recipient touser", is_person=True),
        Field("kind", "text", "type connection relation"),
    ),
    tables.CONNECTIONS,
    "A connection counts once.",
    build_raw_rows=_build_connections,
)
RATINGS = ImportKind(
    "ratings",
    (
        _MEMBER,
        _SONG,
        Field("rating", "number", "score stars value"),
        replace(_TIME, name="rated_at", options=("date",)),
    ),
    tables.RATINGS,
    "A member's latest rating of a song wins, and an undated one is as recent as its import.",
    find_rules=_find_rating_rules,
)
FEEDBACK = ImportKind(
    "feedback",
    (
        _MEMBER,
        _SONG,
        Field("kind", "text", "type action event"),
        Field(
            "count",
            "count",
            "plays playcount streams streamcount listens listencount scrobbles times quantity total",
            is_required=False,
            is_integer=True,
            max_value=1e7,  # Half a century of playing one three-minute song.
        ),
        replace(_TIME.add_synonyms("playedat listenedat eventtime ts at"), name="occurred_at"),
        replace(_TIME, name="first_at", synonyms=""),
    ),
    tables.FEEDBACK,
    "Events add up, and a count without a time replaces the earlier total.",
    outlier_groups={"count": ("kind",)},
    build_raw_rows=_build_feedback,
    count_entries=_count_feedback_entries,
)
