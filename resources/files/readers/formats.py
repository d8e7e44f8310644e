"""Detects a file's format from its content, not its suffix, and reads it as sheets."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

import charset_normalizer
import pyarrow as pa
import python_calamine
from pyarrow import parquet

from groundswell.errors import UserError
from resources.files.readers.archives import InputFile
from resources.files.readers.delimited import read_delimited
from resources.files.readers.json_records import read_json
from resources.files.readers.sheets import (
    HEADER_SEARCH_ROWS,
    KindMismatchError,
    ReadOptions,
    Row,
    Sheet,
    build_chunks,
    build_numbered_chunk,
    score_header,
)

ENCODING_SAMPLE_BYTES = 32 << 20

# The database of lastfm-data-downloader, the hit-song paper's crawler.
DOWNLOADER_QUERIES = {
    "listens": """
        SELECT u.name AS listener, a.name AS artist, s.name AS track, l.time AS uts FROM listens l
        LEFT JOIN users u ON u.id_nb = l.user LEFT JOIN songs s ON s.id_nb = CAST(l.song AS INTEGER)
        LEFT JOIN artists a ON a.id_nb = s.artist""",
    "friends": """
        SELECT a.name AS listener, b.name AS friend FROM friendships
        LEFT JOIN users a ON a.id_nb = user1 LEFT JOIN users b ON b.id_nb = user2 WHERE 0 NOT IN (user1, user2)""",
    "tags": """
        SELECT a.name AS artist, tag, weight FROM tags LEFT JOIN artists a ON a.id_nb = artist WHERE tag <> 'NONE'""",
    "listeners": "SELECT name AS listener, nullif(country, 'None') AS country FROM users",
}

# The exceptions raised for a corrupt file, some only when its rows are read.
CORRUPTION_ERRORS = (pa.ArrowException, python_calamine.CalamineError, sqlite3.Error, UnicodeError)

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_sheets(file: InputFile, known_headers: Mapping[str, str], options: ReadOptions) -> Iterator[Sheet]:
    """Yield the sheets of a Parquet, spreadsheet, SQLite, JSON or delimited file."""
    with file.path.open("rb") as stream:
        sample = stream.read(ENCODING_SAMPLE_BYTES) + stream.readline(1 << 20)
    if not sample.strip():
        raise KindMismatchError(f"{file.label} is empty. Export it again.")
    if sample.startswith(b"PAR1"):
        yield _read_parquet(file)
    elif sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        yield from _read_workbook(file, known_headers)
    elif sample.startswith(b"SQLite format 3\0"):
        yield from _read_downloader_database(file)
    else:
        encoding = options.encoding or _detect_encoding(file, sample)
        open_text = partial(file.path.open, encoding=encoding, errors="surrogateescape")
        with open_text() as text:
            prefix = "".join(text.read(200).split())
        if prefix.startswith(("{", "[{", "[]", "[[")):
            yield read_json(file.label, open_text)
        else:
            sheet = read_delimited(file.label, open_text, known_headers)
            sheet.read_lines = lambda: file.path.read_text(encoding).splitlines()
            yield sheet


def _detect_encoding(file: InputFile, sample: bytes) -> str:
    matches = charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS, threshold=10)
    # Prefer UTF-8: charset_normalizer can rank Windows-1252 first for valid UTF-8 with a rare character.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        raise KindMismatchError(
            f"{file.label} is not a table or text that can be read. If it is text, give --encoding."
        )
    # Windows-1252 decodes any bytes, so it would garble the valid lines of a UTF-8 file that has an invalid one.
    has_utf_8 = match.encoding == "cp1252" and not sample.decode(errors="ignore").isascii()
    return "utf_8_sig" if has_utf_8 or match.encoding == "utf_8" else match.encoding


def _read_parquet(file: InputFile) -> Sheet:
    # Pre-buffering would keep all the data read so far in memory.
    source = parquet.ParquetFile(file.path, pre_buffer=False)

    def read_chunks() -> Iterator[pa.Table]:
        line = 1
        for batch in source.iter_batches(1 << 20):
            yield build_numbered_chunk(pa.table(batch), line)
            line += len(batch)

    return Sheet(file.label, source.schema_arrow.names, read_chunks())


def _read_workbook(file: InputFile, known_headers: Mapping[str, str]) -> Iterator[Sheet]:
    with file.path.open("rb") as stream:
        workbook = python_calamine.CalamineWorkbook.from_filelike(stream)
    for metadata in workbook.sheets_metadata:
        name = metadata.name
        rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        if rows:
            header_index = max(
                range(min(len(rows), HEADER_SEARCH_ROWS)), key=lambda n: score_header(rows[n], known_headers)
            )
            body = (
                Row(line_number, cells) for line_number, cells in enumerate(rows[header_index + 1 :], header_index + 2)
            )
            label = file.label if len(workbook.sheet_names) == 1 else f"{file.label} [{name}]"
            preamble = [" ".join(map(str, cells)) for cells in rows[:header_index]]
            yield Sheet(
                label,
                [str(cell).strip() for cell in rows[header_index]],
                build_chunks(body, len(rows[header_index])),
                preamble,
                is_hidden=metadata.visible != python_calamine.SheetVisibleEnum.Visible,
            )


def _read_downloader_database(file: InputFile) -> Iterator[Sheet]:
    with closing(
        sqlite3.connect(f"{Path(file.path).resolve().as_uri()}?mode=ro", uri=True, check_same_thread=False)
    ) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if not {"users", "artists", "songs", "listens"} <= tables:
            raise KindMismatchError(
                f"{file.label} is not from lastfm-data-downloader. Read it with `groundswell crawl site`."
            )
        for kind, query in DOWNLOADER_QUERIES.items():
            if {"friends": "friendships", "listeners": "users"}.get(kind, kind) in tables:
                cursor = database.execute(query)
                header = [column[0] for column in cursor.description]
                rows = (Row(line_number, cells) for line_number, cells in enumerate(cursor, 1))
                yield Sheet(f"{file.label} [{kind}]", header, build_chunks(rows, len(header)), kind=kind)


def build_corruption_error(file: InputFile, error: Exception) -> UserError:
    return UserError(f"{file.label} is corrupt: {str(error).splitlines()[0]}. Export or download it again.")
