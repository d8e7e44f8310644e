"""Recognizes chart exports from Spotify, YouTube and Shazam, and supplies what their columns do not state."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import PurePosixPath

from resources.files.readers.dates import parse_date
from resources.files.readers.sheets import KindMismatchError, ReadOptions, Row, Sheet, build_chunks, normalize_header

SHAZAM_HEADER = ["place", "week", "artist", "track", "rank", "service", "day_count"]
_DATE_PATTERN = r"\d{4}-?\d\d-?\d\d"
# As downloaded, or renamed to a country code and dates.
_FILE_NAME = re.compile(
    r"(?:(?:regional|citytoptrack|viral|songs|artists|videos)-(?P<place>\w+)-"
    r"|(?:^|[-_ ])(?P<code>[a-z]{2}|global)[-_ ])?"
    rf"(?:(?:weekly|daily)[-_ ])?(?P<date>{_DATE_PATTERN})(?:--(?P<end_date>{_DATE_PATTERN}))?"
)
_METADATA_PREFIX = "ofdisplaychartchartmetadatadimensions"


@dataclass(frozen=True)
class ChartExport:
    service: str
    signature_keys: str  # Space-separated normalized headers that identify the export.
    is_dated_by_last_day: bool = True  # Whether the date of a weekly chart is its closing Thursday.
    columns: dict[str, str] = field(default_factory=dict)  # By field name, the headers that are no usual synonyms.


EXPORTS = (
    ChartExport("spotify", "position trackname artist streams url", is_dated_by_last_day=False),
    ChartExport("spotify", "rank uri artistnames trackname"),
    ChartExport(
        "spotify",
        "ofdisplaychartdate chartentrydatacurrentrank",
        columns={
            "rank": "chartentrydatacurrentrank",
            "artist": "trackmetadataartistsname",
            "track": "trackmetadatatrackname",
            "count": "chartentrydatarankingmetricvalue",
            "track_id": "trackmetadatatrackuri",
        },
    ),
    ChartExport("youtube", "rank previousrank artistnames views"),
    ChartExport("youtube", "rank previousrank artistname views"),
)
CHART_EXPORT_KEYS = frozenset(key for export in EXPORTS for key in export.signature_keys.split())


def convert_chart_export(sheet: Sheet, options: ReadOptions) -> Sheet:
    """Give a known export its service, and the place and week in its name or metadata; return others unchanged."""
    keys = set(sheet.keys)
    if _is_shazam_chart(sheet) and sheet.read_lines:
        return parse_shazam_chart(sheet.label, sheet.read_lines(), options.place)
    export = next((export for export in EXPORTS if keys >= set(export.signature_keys.split())), None)
    if export is None:
        return sheet
    file_name = PurePosixPath(sheet.label).name.lower()
    chart_type = next((f" {word}" for word in ("viral", "videos") if f"{word}-" in file_name), "")
    sheet = replace(sheet, columns=export.columns, constants={"service": export.service + chart_type})
    if keys & {"week", "date"}:
        return replace(sheet, is_dated_by_last_day=export.is_dated_by_last_day and "weeksonchart" in keys)
    place, day, day_count = _read_metadata(sheet) if export.columns else _parse_file_name(file_name, keys)
    if day and day_count == 7 and export.is_dated_by_last_day and "--" not in file_name:
        day -= timedelta(days=6)
    constants = sheet.constants | {"place": place or "", "week": str(day or ""), "day_count": str(day_count)}
    return replace(sheet, constants=constants, format=f"{export.service} chart")


def _parse_file_name(file_name: str, keys: set[str]) -> tuple[str | None, date | None, int]:
    """Return the place, the date and the number of days of a chart, as far as `file_name` and `keys` state them."""
    match = _FILE_NAME.search(file_name)
    is_daily = "daysonchart" in keys or "daily" in file_name
    if not match:
        return None, None, 1 if is_daily else 7
    day, end_day = (parse_date(match[name] or "") for name in ("date", "end_date"))
    if day and end_day:
        is_daily = (end_day - day).days <= 1
    return match["place"] or match["code"], day, 1 if is_daily else 7


def _read_metadata(sheet: Sheet) -> tuple[str | None, date | None, int]:
    """Return the place, the date and the number of days of Spotify's chart in JSON."""
    values = {key: next(iter(sheet.peek_values(index)), "") for index, key in enumerate(sheet.keys)}
    place = values.get(f"{_METADATA_PREFIX}city") or values.get(f"{_METADATA_PREFIX}country", "global").lower()
    is_daily = values.get(f"{_METADATA_PREFIX}recurrence") == "DAILY"
    return place, parse_date(values["ofdisplaychartdate"]), 1 if is_daily else 7


def _is_shazam_chart(sheet: Sheet) -> bool:
    keys = [key for key in sheet.keys if key]
    return keys == ["rank", "artist", "title"] and any(map(_parse_shazam_date, sheet.preamble))


def parse_shazam_chart(label: str, lines: Iterable[str], place: str | None) -> Sheet:
    """Parse a Shazam chart, which covers the 7 days before its date. Inner quotes are unescaped, so it is not CSV."""
    lines = [line.strip("\ufeff \r\n") for line in lines]
    header_index = next((n for n, line in enumerate(lines) if normalize_header(line) == "rankartisttitle"), 0)
    day = next(filter(None, map(_parse_shazam_date, lines[:header_index])), None)
    title_match = re.search(r'Top \d+ (.+?)(?: Chart)?[",;\t|]*$', " ".join(lines[:1]))
    name_match = re.search(r"(?i)top[-_ ]?\d+[-_ ]([^\W\d_][^.\d(]*)", PurePosixPath(label).name)
    if not place and title_match:
        place = title_match[1]
    elif not place and name_match:
        place = name_match[1].strip(" -_").replace("-", " ").title()
    if not day:
        raise KindMismatchError(f"{label} has no line with the chart's date.")
    if not place:
        raise KindMismatchError(f"{label} does not say which place it is: give --place.")
    separator = re.escape(next(character for character in lines[header_index] if character in ",;\t|"))
    cell = rf'"(.*?)"|([^"{separator}]*)'
    rows = []
    for line_number, line in enumerate(lines[header_index + 1 :], header_index + 2):
        if entry := re.fullmatch(rf'"?(\d+)"?{separator}(?:{cell}){separator}(?:{cell}){separator}?', line):
            artist, track = (
                text.replace('""', '"') for text in (entry[2] or entry[3] or "", entry[4] or entry[5] or "")
            )
            rows.append(Row(line_number, (place, day - timedelta(7), artist, track, entry[1], "shazam", 7)))
        elif line.strip(",;\t|"):
            rows.append(Row(line_number, (), "not a chart entry"))
    chunks = build_chunks(rows, len(SHAZAM_HEADER))
    return Sheet(label, SHAZAM_HEADER, chunks, constants={"place": place}, format="shazam chart", is_converted=True)


def _parse_shazam_date(line: str) -> date | None:
    return parse_date(line.partition("[")[0])
