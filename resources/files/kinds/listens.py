"""The import kinds of listeners: their listens, friendships and profiles."""

from dataclasses import replace

from duckdb import DuckDBPyRelation

from groundswell.date_range import MIN_DATE
from groundswell.inputs import tables
from resources.files.kinds.declaration import (
    ARTIST,
    COUNTRY,
    IDENTIFIERS,
    PERSON_SYNONYMS,
    TRACK,
    ImportKind,
    RawRows,
    SheetContext,
)
from resources.files.readers.identifiers import select_song_identifiers
from resources.files.readers.listen_exports import LISTEN_EXPORT_KEYS, NOT_A_LISTEN, convert_listen_export
from resources.files.readers.schemas import Field

_LISTENER = Field("listener", "text", PERSON_SYNONYMS, is_person=True)
_TIMESTAMP_SYNONYMS = (
    "uts unixtime timestamp playedat scrobbledat datetime ts epoch utctime isotime listentime time date"
)


def _build_listens(context: SheetContext, rows: DuckDBPyRelation) -> RawRows:
    has_seconds = rows.filter("epoch_us(listened_at) % 60000000 <> 0").limit(1).fetchall()
    precision_s = context.sheet.precision_s or (1 if has_seconds else 60)
    start = "listened_at"
    if "ended_after_ms" in rows.columns:
        start = "listened_at - to_milliseconds(coalesce(ended_after_ms, 0))"
    columns = f"date_trunc('second', {start}) AS listened_at, {precision_s}::TINYINT AS precision_s"
    yield "listens", rows.select(f"listener, artist, track, {columns}")
    yield from select_song_identifiers(rows)


LISTENS = ImportKind(
    "listens",
    (
        replace(
            _LISTENER.add_synonyms("member ofusername ofattruser ofuserid"), options=("listener",), is_overridable=True
        ),
        replace(ARTIST, options=()),
        TRACK,
        Field("listened_at", "time", _TIMESTAMP_SYNONYMS),
        Field("ended_after_ms", "count", is_required=False, is_omitted_if_absent=True),
        *IDENTIFIERS,
    ),
    tables.LISTEN_EVENTS,
    "A listen counts once, at its most precise time.",
    export_keys=LISTEN_EXPORT_KEYS,
    convert_sheet=convert_listen_export,
    rules=((f"listened_at < DATE '{MIN_DATE}'", f"{NOT_A_LISTEN}dated before {MIN_DATE.year}"),),
    timeline_field="listened_at",
    build_raw_rows=_build_listens,
    is_batch_per_format=True,  # Near-duplicate listens are detected only between batches.
    uncompared_columns=("song_id",),  # A rebuild can renumber songs.
)
FRIENDS = ImportKind(
    "friends",
    (
        _LISTENER.add_synonyms("user1 usera source from node1"),
        Field("friend", "text", "friendname friendid user2 userb target to node2", is_person=True),
    ),
    tables.FRIENDSHIPS,
    "A friendship counts once, in either direction.",
    rules=(("listener = friend", "a listener is their own friend"),),
)
LISTENERS = ImportKind(
    "listeners",
    (_LISTENER.add_synonyms("name"), Field("city", "text", "town").as_nullable(), COUNTRY),
    tables.LISTENERS,
    "The latest profile of a listener wins.",
)
