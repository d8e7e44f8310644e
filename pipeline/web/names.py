"""Matches typed text to names, regardless of case, accents, punctuation, word order and small typos.

It only finds a name that the home has. `groundswell.entities` decides which spellings are one entity.
"""

import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from anyascii import anyascii
from duckdb import DuckDBPyConnection

from groundswell.entities.gazetteer import find_country_code, get_country_name
from pipeline.web.context import QueryContext

EXACT, PREFIX, PARTIAL, TYPO = range(4)  # The values of `match_tier`, best first.
_NON_ALPHANUMERIC = re.compile(r"[^a-z0-9]+")


@dataclass(frozen=True)
class NameIndex:
    """A table of names in the snapshot's database, built on first use.

    `sql` selects `name`, `detail`, `weight` (larger sorts first), `text` (a spelling to match), `qualifier` (an artist
    that may be typed before or after it), and the URL parameters of the name's page.
    """

    table_name: str
    sql: str

    def create_table(self, db: DuckDBPyConnection) -> None:
        rows = db.sql(self.sql).to_arrow_table()
        for source, target in (("text", "key"), ("qualifier", "qualifier_key")):
            texts = rows[source].cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
            keys = pa.array(map(fold_text, texts.dictionary.to_pylist()), pa.string())
            rows = rows.append_column(target, keys.take(texts.indices))
        db.from_arrow(rows).create(self.table_name)

    def load(self, context: QueryContext) -> str:
        """Create the table if necessary, and return its name."""
        context.snapshot.run_once(self.create_table)
        return self.table_name


def fold_text(text: str) -> str:
    """Return the lower-case ASCII letters and digits of `text`. Text without any, such as "!!!", keeps its symbols."""
    spelled = anyascii(text).lower().replace("&", "and").replace("$", "s")
    return _NON_ALPHANUMERIC.sub("", spelled) or text.strip()


def fold_place(text: str) -> str:
    """As `fold_text`, with a country's code or other name replaced by its full name."""
    code = find_country_code(text)
    return fold_text(get_country_name(code) if code else text)


def build_match_values(text: str) -> dict[str, Any]:
    """Return the values that `build_match_sql` references."""
    key = fold_text(text)
    return {
        "typed_key": key,
        "typed_words": [fold_text(word) for word in text.split() if word.lower() not in ("-", "–", "by")] or [key],
        "max_typos": 0 if len(key) < 4 else 1 if len(key) < 9 else 2,
    }


def build_match_sql(source: str) -> str:
    """Return a query for the matching rows of a `NameIndex` table, with `match_tier` and `typo_count`."""
    spellings = ("key", "qualifier_key || key", "key || qualifier_key")
    distances = ", ".join(
        f"if(abs(strlen({key}) - strlen($typed_key)) <= $max_typos, damerau_levenshtein({key}, $typed_key), 99)"
        for key in spellings
    )
    return f"""FROM (
        SELECT *, CASE
            WHEN $typed_key IN ({", ".join(spellings)}) OR key = 'the' || $typed_key THEN {EXACT}
            WHEN starts_with(key, $typed_key) THEN {PREFIX}
            WHEN list_bool_and([contains(key || ' ' || qualifier_key, word) FOR word IN $typed_words]) THEN {PARTIAL}
            WHEN least({distances}) <= $max_typos THEN {TYPO} END AS match_tier,
            if(match_tier = {TYPO}, least({distances}), 0) AS typo_count
        FROM {source}
    ) WHERE match_tier IS NOT NULL"""
