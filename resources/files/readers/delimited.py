"""Parses delimited text. Arrow parses well-formed blocks; a block with a malformed line is parsed line by line."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TextIO

import pyarrow as pa
from pyarrow import csv as arrow_csv

from groundswell.errors import UserError
from resources.files.readers.sheets import (
    HEADER_SEARCH_ROWS,
    Row,
    Sheet,
    build_chunks,
    build_numbered_chunk,
    score_header,
)

SEPARATORS = ",;\t|"
BLOCK_CHARACTERS = 16 << 20
MAX_LINE_CHARACTERS = 1 << 20
MAX_LINES_PER_RECORD = 20

# Exports without a header: the pattern of a line, the separator and the column names.
HEADERLESS_FORMATS = (
    (
        r"(?:[^\t]*\t){5}[LS]\t\d+(?:\t.*)?",
        "\t",
        ["artist", "album", "track", "number", "length", "l_or_s", "uts", "mbid"],
    ),
    (  # Last.fm 1K.
        r"[^\t]+\t\d{4}-\d\d-\d\dT[^\t]+(?:\t[0-9a-f-]*\t[^\t]*){2}",
        "\t",
        ["listener", "listened_at", "artist_mbid", "artist", "track_mbid", "track"],
    ),
    (r'.*,.*,.*,"?\d\d [A-Z][a-z]{2} \d{4},? \d\d:\d\d"?', ",", ["artist", "album", "track", "scrobbled_or_playing"]),
)

csv.field_size_limit(MAX_LINE_CHARACTERS * MAX_LINES_PER_RECORD)


def read_delimited(label: str, open_text: Callable[[], TextIO], known_headers: Mapping[str, str]) -> Sheet:
    """Detect the header and separator: the pair, within the first 50 lines, that matches the most `known_headers`."""
    with open_text() as text:
        first_lines = [
            _check_line_length(label, text.readline(MAX_LINE_CHARACTERS + 1)) for _ in range(HEADER_SEARCH_ROWS)
        ]
    first_lines = [line.rstrip("\n").encode(errors="replace").decode() for line in first_lines]
    candidates = [
        (header_index, delimiter, _split_line(line, delimiter))
        for header_index, line in enumerate(first_lines)
        for delimiter in SEPARATORS
    ]

    def rank_candidate(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int, int]:
        line_index, _, cells = candidate
        return score_header(cells, known_headers), bool(cells), -line_index, len(cells)

    header_index, separator, header = max(candidates, key=rank_candidate)
    skip_line_count = header_index + 1
    # Rockbox's column line is a comment, and its names do not identify the format.
    if score_header(header, known_headers) < 3 or header[0].startswith("#ARTIST"):
        for pattern, delimiter, names in HEADERLESS_FORMATS:
            if any(line.count(delimiter) < 20 and re.fullmatch(pattern, line) for line in first_lines):
                separator, header = delimiter, names
                header_index = skip_line_count = next(
                    n for n, line in enumerate(first_lines) if not re.match("#[A-Z]+/|#ARTIST\t", line)
                )
    chunks = _read_chunks(label, open_text, skip_line_count, separator, len(header))
    return Sheet(label, [name.strip() for name in header], chunks, first_lines[:header_index], separator)


def _read_chunks(
    label: str, open_text: Callable[[], TextIO], skip_line_count: int, separator: str, column_count: int
) -> Iterator[pa.Table]:
    with open_text() as text:
        for _ in range(skip_line_count):
            text.readline()
        line = skip_line_count + 1
        while block := text.read(BLOCK_CHARACTERS):
            block += _check_line_length(label, text.readline(MAX_LINE_CHARACTERS + 1))
            if '"' in block and block.count('"') % 2:
                block += _read_until_quote_closes(label, text)
            for start in range(0, len(block) - MAX_LINE_CHARACTERS, MAX_LINE_CHARACTERS // 2):
                if block.find("\n", start, start + MAX_LINE_CHARACTERS) < 0:
                    _check_line_length(label, block)
            line_count = block.count("\n")
            if not block.endswith("\n"):
                line_count += 1
            cells = _parse_block_with_arrow(block, separator, column_count)
            if cells is not None and len(cells) == line_count:
                yield build_numbered_chunk(cells, line)
            else:
                yield from build_chunks(_parse_lines(block.split("\n"), line, separator, column_count), column_count)
            line += line_count


def _parse_block_with_arrow(block: str, separator: str, column_count: int) -> pa.Table | None:
    """Parse `block` into string columns, or return None if it is malformed."""
    if '"' in block and (f'{separator} "' in block or block.count('"') % 2):
        return None
    names = [str(index) for index in range(column_count)]
    try:
        return arrow_csv.read_csv(
            pa.py_buffer(block.encode()),
            arrow_csv.ReadOptions(column_names=names, block_size=4 << 20),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid, UnicodeEncodeError:
        return None


def _parse_lines(lines: list[str], first_line: int, separator: str, column_count: int) -> Iterator[Row]:
    """Parse one record at a time. An unclosed quote rejects only its own line."""
    index = 0
    while index < len(lines):
        line, consumed_lines, problem = lines[index], 1, None
        cells = _split_line(line, separator) if '"' in line else line.split(separator)
        if cells and cells[-1].endswith("\n"):
            reader = csv.reader(
                (text + "\n" for text in lines[index : index + MAX_LINES_PER_RECORD]),
                delimiter=separator,
                skipinitialspace=True,
                strict=True,
            )
            try:
                cells, consumed_lines = next(reader), reader.line_num
                problem = "a quote is never closed" if len(cells) != column_count else None
            except csv.Error:
                problem = "a quote is never closed"
        if not problem and any(cell.strip() for cell in cells[column_count:]):
            problem = "more fields than the header has"
        if not problem and re.search("[\udc80-\udcff]", "".join(cells)):
            problem = "not in the text encoding of the other lines; see --encoding"
        yield Row(first_line + index, () if problem else cells, problem)
        index += 1 if problem else consumed_lines


def _split_line(line: str, separator: str) -> list[str]:
    """Split one line into cells. The last cell ends in a newline if its quote is unclosed."""
    return next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))


def _read_until_quote_closes(label: str, text: TextIO) -> str:
    rest = ""
    for line in islice(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), MAX_LINES_PER_RECORD):
        rest += _check_line_length(label, line)
        if rest.count('"') % 2:
            break
    return rest


def _check_line_length(label: str, line: str) -> str:
    if len(line) > MAX_LINE_CHARACTERS:
        raise UserError(f"{label} has a line past the limit of {MAX_LINE_CHARACTERS:,} characters. Is it a table?")
    return line
