"""Converts listening-history exports to the standard `listens` columns. All other fields are discarded."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from groundswell.errors import UserError
from resources.files.readers.sheets import ReadOptions, Row, Sheet, build_chunks, normalize_header

type Record = dict[str, str]  # The non-empty cells of a row, keyed by normalized header.
MIN_LISTEN_MS = 30_000
MAX_RESUME_OFFSET_MS = 2_000  # A player resumes within this distance of where it paused.
NOT_A_LISTEN = "not a listen: "
NOW_PLAYING = f"{NOT_A_LISTEN}now playing"
NOT_MUSIC = f"{NOT_A_LISTEN}a podcast, advert or untitled item"
SKIPPED = f"{NOT_A_LISTEN}skipped"


@dataclass(frozen=True)
class ListenExport:
    """An export format. Each column field lists space-separated normalized headers; the first non-empty one is used."""

    name: str
    signature_keys: str  # The normalized headers that identify the export.
    artist: str
    track: str
    time: str
    listener: str = ""
    isrc: str = ""
    mbid: str = ""
    spotify_id: str = ""
    played_ms: str = ""
    is_timed_at_end: bool = False
    precision_s: int | None = None
    get_rejection_reason: Callable[[Record], str | None] = lambda _: None
    prepare_records: Callable[[Iterable[tuple[Row, Record]]], Iterable[tuple[Row, Record]]] = iter
    other_keys: str = ""  # The headers that those two functions read.
    is_utc: bool = False  # Whether times that state no zone are in UTC regardless of --timezone.
    has_zone_line: bool = False  # Whether epochs are in local time, unless a `#TZ/UTC` line precedes them.


def _check_spotify_record(record: Record) -> str | None:
    if record.get("incognitomode", "").lower() == "true":
        return f"{NOT_A_LISTEN}played in a private session"
    return None if "mastermetadatatrackname" in record else NOT_MUSIC


def _check_apple_record(record: Record) -> str | None:
    if "artistname" not in record or record.get("contentspecifictype", "Song") not in ("Song", "Music Video"):
        return NOT_MUSIC
    return None if record.get("eventtype", "PLAY_END") == "PLAY_END" else f"{NOT_A_LISTEN}not the end of a play"


def _merge_resumed_plays(records: Iterable[tuple[Row, Record]]) -> Iterator[tuple[Row, Record]]:
    """Add the duration of each resumed part of an Apple Music play to its first part, and reject the resumed part."""
    records, paused_parts = list(records), defaultdict(list)
    for _, record in records:
        if "PAUSE" in record.get("endreasontype", "") and not _check_apple_record(record):
            paused_parts[record["artistname"], get_first_value(record, "contentname songname")].append(record)
    resumed_lines = set()
    # From the end of the song backwards, so that a play with several pauses accumulates in its first part.
    for row, record in sorted(records, key=lambda item: -_get_milliseconds(item[1], "startpositioninmilliseconds")):
        start_ms = _get_milliseconds(record, "startpositioninmilliseconds")
        if start_ms <= 0 or _check_apple_record(record):
            continue
        candidates = paused_parts[record["artistname"], get_first_value(record, "contentname songname")]
        for index, part in enumerate(candidates):
            is_adjacent = abs(_get_milliseconds(part, "endpositioninmilliseconds") - start_ms) <= MAX_RESUME_OFFSET_MS
            if is_adjacent and _get_milliseconds(part, "startpositioninmilliseconds") < start_ms:
                played_ms = sum(max(0, _get_milliseconds(item, "playdurationmilliseconds")) for item in (part, record))
                candidates.pop(index)["playdurationmilliseconds"] = str(played_ms)
                resumed_lines.add(row.line)
                break
    for row, record in records:
        yield row._replace(problem=f"{NOT_A_LISTEN}resumed after a pause") if row.line in resumed_lines else row, record


def _check_takeout_record(record: Record) -> str | None:
    is_music = record.get("header") == "YouTube Music" or record.get("channel", "").endswith(" - Topic")
    return None if is_music and "channel" in record and "detailsname" not in record else NOT_MUSIC


def _split_takeout_titles(records: Iterable[tuple[Row, Record]]) -> Iterator[tuple[Row, Record]]:
    """Remove what YouTube adds to names. A channel that is not an artist's topic titles a video `Artist - Title`."""
    for row, record in records:
        if channel := record.get("subtitlesname"):
            title = re.sub(r"^(?:Watched|Has visto|Vous avez regardé) | angesehen$", "", record.get("title", ""))
            artist = channel.removesuffix(" - Topic")
            if artist == channel and " - " in title:
                artist, title = title.split(" - ", 1)
            record |= {"channel": channel, "subtitlesname": artist, "title": title}
        yield row, record


def _get_milliseconds(record: Record, key: str) -> int:
    """Return the integer part of a cell, or 0 if it is absent or not a number."""
    match = re.fullmatch(r"(-?\d{1,9})(?:[.,]\d*)?", record.get(key, ""))
    return int(match[1]) if match else 0


def _check_rockbox_record(record: Record) -> str | None:
    if record.get("lors") == "S":
        return SKIPPED
    return NOT_MUSIC if record.get("artist") == "<Untagged>" else None


def _require_date_key(key: str) -> Callable[[Record], str | None]:
    return lambda record: None if key in record else NOW_PLAYING


LISTEN_EXPORTS = (
    ListenExport(
        "Spotify extended history",
        "ts msplayed mastermetadatatrackname",
        "mastermetadataalbumartistname",
        "mastermetadatatrackname",
        "ts",
        played_ms="msplayed",
        is_timed_at_end=True,
        precision_s=1,
        spotify_id="spotifytrackuri",
        get_rejection_reason=_check_spotify_record,
        other_keys="incognitomode",
    ),
    ListenExport(
        "Spotify account data",
        "endtime msplayed",
        "artistname",
        "trackname",
        "endtime",
        played_ms="msplayed",
        is_timed_at_end=True,
        precision_s=60,
        is_utc=True,
        get_rejection_reason=lambda record: (
            NOT_MUSIC if record.get("trackname", "Unknown Track") == "Unknown Track" else None
        ),
    ),
    ListenExport(
        "Apple Music",
        "eventstarttimestamp artistname",
        "artistname",
        "contentname songname",
        "eventstarttimestamp",
        played_ms="playdurationmilliseconds",
        get_rejection_reason=_check_apple_record,
        prepare_records=_merge_resumed_plays,
        other_keys="contentspecifictype eventtype endreasontype startpositioninmilliseconds endpositioninmilliseconds",
    ),
    ListenExport(
        "YouTube history",
        "header title time",
        "subtitlesname",
        "title",
        "time",
        get_rejection_reason=_check_takeout_record,
        prepare_records=_split_takeout_titles,
        other_keys="detailsname",
    ),
    ListenExport(
        "ListenBrainz",
        "trackmetadataartistname trackmetadatatrackname",
        "trackmetadataartistname",
        "trackmetadatatrackname",
        "listenedat timestamp",
        listener="username ofuserid",
        isrc="trackmetadataadditionalinfoisrc",
        mbid="trackmetadataadditionalinforecordingmbid trackmetadatambidmappingrecordingmbid",
        spotify_id="trackmetadataadditionalinfospotifyid",
        get_rejection_reason=lambda record: (
            None if {"listenedat", "timestamp"} & set(record) else f"{NOT_A_LISTEN}now playing, feedback or a pin"
        ),
    ),
    ListenExport(
        "last.fm pages",
        "name dateuts",
        "artisttext artistname",
        "name",
        "dateuts",
        listener="ofattruser",
        mbid="mbid",
        get_rejection_reason=_require_date_key("dateuts"),
    ),
    ListenExport("Maloja", "trackartists tracktitle time", "trackartists", "tracktitle", "time"),
    ListenExport(
        "Rockbox",
        "lors uts",
        "artist",
        "track",
        "uts",
        mbid="mbid",
        get_rejection_reason=_check_rockbox_record,
        has_zone_line=True,
    ),
    ListenExport(
        "lastfm-to-csv",
        "scrobbledorplaying",
        "artist",
        "track",
        "scrobbledorplaying",
        get_rejection_reason=_require_date_key("scrobbledorplaying"),
        is_utc=True,
    ),
)
LISTEN_EXPORT_KEYS = frozenset(key for export in LISTEN_EXPORTS for key in export.signature_keys.split())


def convert_listen_export(sheet: Sheet, options: ReadOptions) -> Sheet:
    """Convert `sheet` to the standard `listens` columns if it is a known export; else return it unchanged."""
    for index, name in enumerate(sheet.header):
        # lastfmstats puts the user name in the date header.
        if owner_match := re.fullmatch(r"(?i)date#(.+)", name):
            header = [*sheet.header[:index], "date", *sheet.header[index + 1 :]]
            sheet = replace(sheet, header=header, constants={"listener": owner_match[1]})
    keys = set(sheet.keys)
    export = next((export for export in LISTEN_EXPORTS if keys >= set(export.signature_keys.split())), None)
    if export is None:
        return sheet
    is_local = export.has_zone_line and "#TZ/UTC" not in map(str.strip, sheet.preamble)
    if is_local and not options.timezone:
        raise UserError(f"{sheet.label} is in the player's local time. Give its zone, like --timezone Europe/Oslo.")
    optional_keys = {name: getattr(export, name) for name in ("listener", "isrc", "mbid", "spotify_id")}
    optional_keys = {name: names for name, names in optional_keys.items() if keys & set(names.split())}
    header = ["artist", "track", "listened_at", "ended_after_ms", *optional_keys]
    used_keys = " ".join(value for value in vars(export).values() if isinstance(value, str)).split()
    return replace(
        sheet,
        header=header,
        chunks=build_chunks(_convert_rows(sheet, export, list(optional_keys.values()), is_local), len(header)),
        format=export.name,
        is_converted=True,
        ignored_columns=[name for name in sheet.header if normalize_header(name) not in used_keys],
        precision_s=export.precision_s,
    )


def iterate_records(sheet: Sheet) -> Iterator[tuple[Row, Record]]:
    keys = sheet.keys
    for row in sheet.iterate_rows():
        cells = {key: "" if cell is None else str(cell).strip() for key, cell in zip(keys, row.cells, strict=True)}
        if row.problem or any(cells.values()):
            yield row, {key: cell for key, cell in cells.items() if cell}


def get_first_value(record: Record, keys: str) -> str | None:
    """Return the value of the first of the space-separated `keys` that `record` has, or None."""
    return next((record[key] for key in keys.split() if key in record), None)


def _convert_rows(sheet: Sheet, export: ListenExport, optional_keys: list[str], is_local: bool) -> Iterator[Row]:
    for row, record in export.prepare_records(iterate_records(sheet)):
        problem = row.problem or export.get_rejection_reason(record)
        played_ms = _get_milliseconds(record, export.played_ms)
        if export.played_ms and not problem and played_ms < MIN_LISTEN_MS:
            problem = f"{NOT_A_LISTEN}played for under 30 s"
        time = get_first_value(record, export.time) or ""
        if is_local and re.fullmatch("[0-9]{1,10}", time):  # Seconds since 1970 in local time.
            time = str(datetime(1970, 1, 1) + timedelta(seconds=int(time)))
        elif export.is_utc and re.search(r"(?i):\d\d(?: ?[ap]m)?$", time):
            time += " UTC"
        cells = (
            *(get_first_value(record, keys) for keys in (export.artist, export.track)),
            time,
            played_ms if export.is_timed_at_end else None,
            *(get_first_value(record, keys) for keys in optional_keys),
        )
        yield Row(row.line, () if problem else cells, problem)
