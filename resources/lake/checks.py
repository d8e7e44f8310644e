"""Checks generated from a table's declaration, and run on staged rows before they are committed."""

from dataclasses import dataclass

import numpy as np
from duckdb import DuckDBPyRelation

from groundswell.storage.schema import Rule, Table
from groundswell.storage.views import quote_identifier

SCHEMA_RULE_NAME = "as_declared"
MAX_EXAMPLES = 5


@dataclass(frozen=True)
class CheckResult:
    table: Table
    rule: Rule
    bad_row_count: int
    examples: str = ""


def get_rules(table: Table) -> list[Rule]:
    """The rule that the table's columns and key imply, then its own. The writer's casts enforce the types."""
    conditions = [f"{quote_identifier(column.name)} IS NOT NULL" for column in table.columns if not column.nullable]
    uniqueness = f" Rows are unique by {', '.join(table.key)}." if table.key else ""
    description = f"Required columns are filled.{uniqueness}"
    return [Rule(SCHEMA_RULE_NAME, description, " AND ".join(conditions) or "true"), *table.rules]


def run_checks(table: Table, rows: DuckDBPyRelation, *, shows_examples: bool) -> list[CheckResult]:
    """One result per rule. Set `shows_examples` only for a table that holds nothing personal."""
    results, key = [], ", ".join(map(quote_identifier, table.key))
    for rule in get_rules(table):
        bad_rows = rows.filter(f"NOT ({rule.condition})")
        bad_row_count = len(bad_rows)
        if not bad_row_count and key and rule.name == SCHEMA_RULE_NAME and _has_equal_hashes(rows, key):
            bad_rows = rows.aggregate(f"{key}, count(*) AS copies", key).filter("copies > 1")
            bad_row_count = len(bad_rows)
        examples = bad_rows.limit(MAX_EXAMPLES).df().to_string(index=False) if bad_row_count and shows_examples else ""
        results.append(CheckResult(table, rule, bad_row_count, examples))
    return results


def _has_equal_hashes(rows: DuckDBPyRelation, key: str) -> bool:
    """Whether two rows may have the same `key`. Sorting hashes takes a fraction of a GROUP BY's time and memory."""
    hashes = rows.select(f"hash({key}) AS key_hash").fetchnumpy()["key_hash"]
    hashes.sort()
    return bool(np.any(hashes[1:] == hashes[:-1]))
