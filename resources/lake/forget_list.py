"""The people whom imports and crawls leave out, stored as salted digests of their names.

A digest is SHA-256(salt || hex(SHA-256(name))). The inner hash is format 1's, so its list converts without the names.
"""

import hashlib
import re
import secrets
from dataclasses import dataclass
from typing import Self

from duckdb import DuckDBPyRelation

from groundswell.storage.views import quote_literal

REDACTED = "(forgotten)"


@dataclass(frozen=True)
class ForgetList:
    salt: str = ""
    name_digests: frozenset[str] = frozenset()
    folded_digests: frozenset[str] = frozenset()  # Of the names in lower case.
    member_digests: frozenset[str] = frozenset()  # Of a site's members, whose audio is left out too.

    @classmethod
    def from_rows(cls, forgotten: DuckDBPyRelation) -> Self:
        """From the `forgotten` table, whose rows share one salt."""
        rows = forgotten.select("salt, name_digest, folded_digest, is_member").fetchall()
        return cls(
            salt=rows[0][0] if rows else _generate_salt(),
            name_digests=frozenset(row[1] for row in rows),
            folded_digests=frozenset(row[2] for row in rows),
            member_digests=frozenset(row[1] for row in rows if row[3]),
        )

    def __bool__(self) -> bool:
        return bool(self.name_digests)

    def __contains__(self, name: str) -> bool:
        return self.hash_name(name) in self.name_digests

    def contains_any_case(self, name: str) -> bool:
        """For services whose user names ignore case."""
        return self.hash_name(name.lower()) in self.folded_digests

    def hash_name(self, name: str) -> str:
        inner_digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
        return hashlib.sha256(f"{self.salt}{inner_digest}".encode()).hexdigest()

    def build_condition(self, column_sql: str, *, only_members: bool = False) -> str:
        """A SQL condition that holds where the column names a forgotten person."""
        digests = ", ".join(map(quote_literal, self.member_digests if only_members else self.name_digests))
        return f"sha256({quote_literal(self.salt)} || sha256({column_sql})) IN ({digests})" if digests else "false"

    def redact_path(self, path: str) -> str:
        """Replace each directory name, file stem and word that is a forgotten name."""
        for token_pattern in (r"[^/]+(?=/)", r"[^/]+(?=\.\w+$)", r"\w+", r"[^\W_]+"):
            path = re.sub(token_pattern, lambda token: REDACTED if self.contains_any_case(token[0]) else token[0], path)
        return path


def add_salt(unsalted_rows: DuckDBPyRelation) -> DuckDBPyRelation:
    """Convert format 1's `forgotten` table."""
    salt = quote_literal(_generate_salt())
    digests = ", ".join(f"sha256({salt} || {column}) AS {column}" for column in ("name_digest", "folded_digest"))
    return unsalted_rows.select(f"{digests}, {salt} AS salt")


def _generate_salt() -> str:
    return secrets.token_hex(16)
