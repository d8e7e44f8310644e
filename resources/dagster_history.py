"""Removes personal data from the SQLite files of a home's Dagster history.

Dagster has no API that edits an event, so this rewrites the stored JSON. It depends on no table or column name.
"""

import json
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import Any

from groundswell.storage.home import Home
from groundswell.storage.views import quote_identifier
from resources.lake.forget_list import REDACTED

# Metadata of format 1 that could show a person's name, titles or listen times.
_PERSONAL_LABELS = ("preview", "examples")
_IMAGE_PREFIX = "data:image/"
# The fields of serialized events that hold our messages. Every other field is Dagster's own, or an asset's name.
_TEXT_FIELDS = ("message", "user_message", "description", "text", "skip_message", "skip_reason")


def remove_personal_metadata(home: Home) -> None:
    """Remove the previews, check examples and plots that a home of format 1 stored."""

    def is_personal(entry: Any) -> bool:
        is_metadata_entry = isinstance(entry, dict) and "label" in entry
        return is_metadata_entry and (entry["label"] in _PERSONAL_LABELS or _IMAGE_PREFIX in json.dumps(entry))

    def drop_entries(fields: dict[str, Any]) -> dict[str, Any]:
        return {
            key: [entry for entry in value if not is_personal(entry)] if isinstance(value, list) else value
            for key, value in fields.items()
        }

    _rewrite_history(home, [_IMAGE_PREFIX, *(f'"{label}"' for label in _PERSONAL_LABELS)], drop_entries)


def redact_name(home: Home, name: str) -> None:
    """Replace `name` in messages. It can get there as part of the name of a refused inbox file."""
    word_pattern = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])")

    def redact_fields(fields: dict[str, Any]) -> dict[str, Any]:
        return {
            key: word_pattern.sub(REDACTED, value) if key in _TEXT_FIELDS and isinstance(value, str) else value
            for key, value in fields.items()
        }

    _rewrite_history(home, [name, json.dumps(name)[1:-1]], redact_fields)


def _rewrite_history(home: Home, substrings: list[str], transform: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Apply `transform` to every object of each JSON value that contains one of `substrings`."""

    def rewrite_json(text: str) -> str:
        return json.dumps(json.loads(text, object_hook=transform), sort_keys=True)

    for path in home.dagster.rglob("*.db"):
        with closing(sqlite3.connect(path, timeout=60, autocommit=True)) as database:
            database.create_function("rewrite_json", 1, rewrite_json)
            columns = database.execute("""
                SELECT tables.name, columns.name FROM sqlite_schema tables, pragma_table_info(tables.name) columns
                WHERE tables.type = 'table' AND columns.type = 'TEXT'""").fetchall()
            for table, column in (map(quote_identifier, names) for names in columns):
                contains_any = " OR ".join([f"instr({column}, ?)"] * len(substrings))
                condition = f"({contains_any}) AND json_valid({column})"
                database.execute(f"UPDATE {table} SET {column} = rewrite_json({column}) WHERE {condition}", substrings)
            if database.total_changes:  # The old values remain in free pages and in the write-ahead log until this.
                database.execute("VACUUM")
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
