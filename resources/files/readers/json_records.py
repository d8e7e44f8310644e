"""JSON and JSON lines. Nested records are flattened, so `{"date": {"uts": 1}}` has the column `date.uts`."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

import orjson

from groundswell.errors import UserError
from resources.files.readers.delimited import MAX_LINE_CHARACTERS
from resources.files.readers.sheets import CHUNK_ROWS, MAX_COLUMNS, KindMismatchError, Row, Sheet, build_chunks

MAX_DOCUMENT_CHARACTERS = 1 << 30
MAX_DEPTH = 4
RECORD_KEYS = ("recenttracks", "payload", "scrobbles", "listens", "entries", "data", "rows")


def read_json(label: str, open_text: Callable[[], TextIO]) -> Sheet:
    """Read JSON or JSON lines as a sheet. The header is the union of the keys in the first `CHUNK_ROWS` records."""
    records = _read_records(label, open_text)
    first_records = list(islice(records, CHUNK_ROWS))
    header = list(dict.fromkeys(key for _, record in first_records for key in record or ()))
    if len(header) > MAX_COLUMNS:
        raise KindMismatchError(
            f"{label} has over {MAX_COLUMNS:,} different keys. Give a list of records with the same keys."
        )
    rows = (
        Row(line_number, [record.get(key) for key in header]) if record else Row(line_number, (), "not a JSON record")
        for line_number, record in chain(first_records, records)
    )
    return Sheet(label, header, build_chunks(rows, len(header)), is_empty_export=not first_records)


def extract_records(
    document: Any, context: dict[str, Any] | None = None, depth: int = 0
) -> Iterator[dict[str, Any] | None]:
    """Yield each flattened record of `document`, or None for an invalid one.

    Fields of the enclosing objects, such as `username`, are added with the prefix `of.`.
    """
    context = context or {}
    if depth > 2 * MAX_DEPTH or not isinstance(document, list | dict):
        yield None
    elif isinstance(document, list):
        for item in document:
            yield from extract_records(item, context, depth + 1)
    elif "track" in document or not {"user", "totalPages"} <= _get_attribute_names(document):
        # A page of last.fm's API has `track`, unless it is empty.
        is_page = "track" in document and "totalPages" in str(document.get("@attr"))
        keys = ("track",) if is_page else RECORD_KEYS
        key = next((key for key in keys if isinstance(document.get(key), list | dict)), None)
        if key is None or (key == "data" and isinstance(document[key], dict)):
            yield context | _flatten_record(document)
        else:
            wrapper_fields = _flatten_record({name: value for name, value in document.items() if name != key}, "of.")
            yield from extract_records(document[key], context | wrapper_fields, depth + 1)


def _get_attribute_names(document: dict[str, Any]) -> set[str]:
    return set(attributes if isinstance(attributes := document.get("@attr"), dict) else document)


def _read_records(label: str, open_text: Callable[[], TextIO]) -> Iterator[tuple[int, dict[str, Any] | None]]:
    with open_text() as text:
        first_lines = [line.rstrip() for _ in range(5) if (line := text.readline(MAX_LINE_CHARACTERS))]
    is_json_lines = (
        len(first_lines) > 1
        and any(line[:1] + line[-1:] == "{}" for line in first_lines)
        and not first_lines[0].endswith(("[", "{", ","))
    )
    with open_text() as text:
        if not is_json_lines:
            content = _check_document_size(label, text.read(MAX_DOCUMENT_CHARACTERS + 1))
            try:
                document = orjson.loads(content)
            except orjson.JSONDecodeError as error:
                raise UserError(f"{label} is not valid JSON: {error}. Download it again.") from None
            yield from enumerate(extract_records(document), 1)
            return
        for line_number, line in enumerate(iter(lambda: text.readline(MAX_DOCUMENT_CHARACTERS + 1), ""), 1):
            try:
                documents = orjson.loads(_check_document_size(label, line)) if line.strip() else []
            except orjson.JSONDecodeError:
                documents = None
            yield from ((line_number, record) for record in extract_records(documents))


def _flatten_record(record: dict[str, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Flatten nested objects to dotted keys. A list is replaced by its first item, such as the lead artist."""
    flat = {}
    for key, value in record.items():
        value = next(iter(value), None) if isinstance(value, list) else value
        if not isinstance(value, dict | list):
            flat[prefix + key] = value
        elif isinstance(value, dict) and depth < MAX_DEPTH:
            flat |= _flatten_record(value, f"{prefix}{key}.", depth + 1)
    return flat


def _check_document_size(label: str, content: str) -> str:
    if len(content) > MAX_DOCUMENT_CHARACTERS:
        raise UserError(f"{label} is past the limit of 1 GiB for one JSON document. Save it as JSON lines.")
    return content
