"""Erases a person from the lake's tables. `resources.home_erasure` covers the home's other files."""

import re
from dataclasses import dataclass

import pyarrow as pa

from groundswell.errors import UserError
from groundswell.inputs import raw
from groundswell.inputs.crawls import CRAWL_CHECKPOINTS
from groundswell.storage.manifest import Manifest
from groundswell.storage.schema import Table
from groundswell.storage.views import quote_identifier, quote_literal
from groundswell.subjects import get_group_name, get_tables
from resources.crawler.journal import Journal
from resources.home_erasure import erase_from_home_files
from resources.lake.batches import read_forget_list
from resources.lake.files import get_table_name
from resources.lake.forget_list import REDACTED
from resources.lake.locks import hold_writers_lock
from resources.lake.transactions import Lake, Transaction
from resources.normalization import normalize_inputs

MAX_NEAR_MATCHES = 5
_NO_LISTENER_ID = -1


@dataclass(frozen=True)
class ErasureResult:
    raw_row_count: int
    notes: list[str]  # What was deleted or changed outside the lake.
    dropped_subjects: list[str]  # Those whose results were dropped, and need a run.


@dataclass(frozen=True)
class _Person:
    name: str
    listener_id: int
    is_member: bool


def forget_person(lake: Lake, name: str, *, allows_unknown: bool = False) -> ErasureResult:
    """Erase the listener or member `name` from every file of the home, and add them to the forget list.

    It waits for running imports, crawls and runs. Results that could owe anything to listeners or members are dropped.
    Repeating the call completes an interrupted one. With `allows_unknown`, a name can be blocked in advance.
    """
    if not (name := name.strip()):
        raise UserError("The name is empty. Give it as `listens` or `members` spells it.")
    with hold_writers_lock(lake.home, is_exclusive=True), lake.defer_catalog_refresh():
        for journal_path in lake.home.journals.glob("*.jsonl"):  # Left by killed crawls.
            Journal(lake, journal_path.stem).commit_pages()
        with lake.begin_transaction() as transaction:
            person = _find_person(transaction, name, allows_unknown=allows_unknown)
            raw_row_count = _erase_stored_rows(transaction, person)
            changes_audio = any(change.table is raw.RAW_AUDIO for change in transaction.changes)
            personal_names = _find_personal_tables(transaction.manifest, includes_audio=changes_audio)
            affected_tables = [table for table in get_tables().values() if table.name in personal_names]
            transaction.builds = dict.fromkeys(table for table in affected_tables if table.kind != "raw")
            transaction.discarded_lost_files = [
                file for file in transaction.manifest.lost_files if get_table_name(file.path) in personal_names
            ]
            transaction.commit()
        normalize_inputs(lake)
        dropped_subjects = _drop_results(lake, affected_tables)
        lake.delete_replaced_files()
        notes = erase_from_home_files(lake.home, name, personal_names)
    return ErasureResult(raw_row_count, notes, dropped_subjects)


def _find_person(transaction: Transaction, name: str, *, allows_unknown: bool) -> _Person:
    """Raise, with near matches, unless `name` is an exact match, is already forgotten, or `allows_unknown`."""
    queries = [
        f"SELECT {quote_identifier(column.name)} AS name, {table is not raw.LISTENER_NAMES} AS is_member "
        f"FROM ({transaction.read(table).sql_query()})"
        for table in get_tables().values()
        for column in table.columns
        if table.kind == "raw" and column.is_personal and column.type == "VARCHAR"
    ]
    db = transaction.db
    db.execute(f"CREATE TEMP TABLE people AS SELECT DISTINCT * FROM ({' UNION ALL '.join(queries)})")
    roles = [is_member for (is_member,) in db.execute("SELECT is_member FROM people WHERE name = ?", [name]).fetchall()]
    if not roles and not allows_unknown and name not in read_forget_list(transaction):
        query = """
            SELECT DISTINCT name, jaro_winkler_similarity(lower(name), lower(?)) AS similarity FROM people
            WHERE similarity > 0.8 ORDER BY similarity DESC, name LIMIT ?"""
        near_matches = [repr(match) for match, _ in db.execute(query, [name, MAX_NEAR_MATCHES]).fetchall()]
        hint = f" Near matches: {', '.join(near_matches)}." if near_matches else ""
        raise UserError(
            f"There is no listener or member {name!r}, so nothing was erased.{hint} "
            "To block the name in advance, add --block."
        )
    listener_ids = db.execute("SELECT listener_id FROM listener_names WHERE listener = ?", [name]).fetchall()
    return _Person(name, listener_ids[0][0] if listener_ids else _NO_LISTENER_ID, is_member=any(roles) or not roles)


def _erase_stored_rows(transaction: Transaction, person: _Person) -> int:
    """Stage the changes to raw and record tables, and return the count of raw rows that named the person."""
    db = transaction.db
    transaction.read(raw.RAW_LISTENS)
    db.execute(f"CREATE TEMP TABLE own_listens AS FROM raw_listens WHERE listener_id = {person.listener_id}")
    _restate_mentions(transaction, person)
    raw_row_count = 0
    for table in get_tables().values():
        if table.kind != "derived":
            removed_count = _rewrite_matching_files(
                transaction, table, _build_row_condition(table, person), _build_redactions(table, person)
            )
            raw_row_count += removed_count if table.kind == "raw" and table is not raw.SONG_SPELLINGS else 0
    for dictionary in (raw.LISTENER_NAMES, raw.SONG_SPELLINGS):
        [(max_id,)] = (
            transaction.read(dictionary).aggregate(f"coalesce(max({dictionary.columns[0].name}), -1)").fetchall()
        )
        transaction.next_ids[dictionary.name] = max(max_id + 1, transaction.manifest.next_ids.get(dictionary.name, 0))
    forget_list = read_forget_list(transaction)
    if person.name not in forget_list:
        entry = {
            "name_digest": forget_list.hash_name(person.name),
            "folded_digest": forget_list.hash_name(person.name.lower()),
            "salt": forget_list.salt,
            "is_member": person.is_member,
        }
        transaction.append_rows(raw.FORGOTTEN, pa.Table.from_pylist([entry]))
    return raw_row_count


def _restate_mentions(transaction: Transaction, person: _Person) -> None:
    """Recompute the song and artist mentions of the person's batches from the other rows of those batches.

    Defines `orphan_spellings`: the spellings that nobody else played, including those of undone batches.
    """
    db = transaction.db
    for table in (raw.RAW_SONG_MENTIONS, raw.SONG_SPELLINGS):
        transaction.read(table)
    has_audio = len(transaction.read(raw.RAW_AUDIO)) > 0 and person.is_member
    own_audio = f"UNION SELECT batch FROM raw_audio WHERE {_build_row_condition(raw.RAW_AUDIO, person)}"
    other_artist_queries = [
        f"SELECT batch, artist, NULL FROM ({transaction.read(table).sql_query()}) "
        f"WHERE NOT ({_build_row_condition(table, person)})"
        for table in get_tables().values()
        if table.kind == "raw" and {"batch", "artist"} <= set(table.column_names)
        if table is not raw.RAW_ARTIST_MENTIONS
    ]
    db.execute(f"""
        CREATE TEMP TABLE own_batches AS SELECT DISTINCT batch FROM own_listens {own_audio if has_audio else ""};
        CREATE TEMP TABLE song_mentions AS
        SELECT batch, spelling_id, min(listened_at) AS first_heard_at
        FROM raw_listens SEMI JOIN own_batches USING (batch) WHERE listener_id <> {person.listener_id} GROUP BY ALL;
        CREATE TEMP TABLE kept_songs AS
        SELECT batch, artist, track FROM song_mentions JOIN song_spellings USING (spelling_id)
        UNION SELECT batch, artist, title FROM raw_audio WHERE NOT {_build_row_condition(raw.RAW_AUDIO, person)};
        CREATE TEMP TABLE artist_mentions AS
        SELECT batch, artist, min(first_heard_at) AS first_heard_at FROM (
            SELECT batch, artist, first_heard_at FROM song_mentions JOIN song_spellings USING (spelling_id)
            UNION ALL {" UNION ALL ".join(other_artist_queries)}
        ) SEMI JOIN own_batches USING (batch) WHERE artist IS NOT NULL GROUP BY ALL;
        CREATE TEMP TABLE orphan_spellings AS
        FROM song_spellings ANTI JOIN song_mentions USING (spelling_id)
        ANTI JOIN (FROM raw_song_mentions ANTI JOIN own_batches USING (batch)) USING (spelling_id);
    """)
    batches = [batch for (batch,) in db.execute("FROM own_batches").fetchall()]
    for table, restated in ((raw.RAW_SONG_MENTIONS, "song_mentions"), (raw.RAW_ARTIST_MENTIONS, "artist_mentions")):
        if files := [file for file in transaction.list_files(table) if any(map(file.may_contain_batch, batches))]:
            kept_rows = transaction.read_files(table, files).filter("batch NOT IN (FROM own_batches)")
            transaction.rewrite_files(table, files, kept_rows.union(db.table(restated)))


def _build_row_condition(table: Table, person: _Person) -> str:
    """A SQL condition for the rows of a raw or record table that must be removed."""
    name = quote_literal(person.name)
    conditions = [
        f"{quote_identifier(column.name)} = {name if column.type == 'VARCHAR' else person.listener_id}"
        for column in table.columns
        if column.is_personal
    ]
    if table is CRAWL_CHECKPOINTS:  # Some tasks key a listener in lower case.
        conditions.append(f"item = {quote_literal(person.name.lower())}")
    elif table is raw.SONG_SPELLINGS:
        conditions.append("spelling_id IN (SELECT spelling_id FROM orphan_spellings)")
    elif table is raw.RAW_SONG_IDENTIFIERS:
        is_kept = "(batch, artist, track) IN (SELECT (batch, artist, track) FROM kept_songs)"
        conditions.append(f"batch IN (FROM own_batches) AND NOT {is_kept}")
    elif table is raw.RAW_AUDIO and person.is_member:
        conditions.append(f"artist = {name} OR list_contains(string_split(path, '/')[-3:-2], {name})")
    return f"coalesce({' OR '.join(conditions)}, false)" if conditions else "false"


def _build_redactions(table: Table, person: _Person) -> dict[str, str]:
    """By column, the SQL for its value without the person: free text loses the name, and a listen time its time."""
    word_pattern = quote_literal(rf"(?i)(^|[^\pL\pN]){re.escape(person.name)}([^\pL\pN]|$)")
    redactions = {}
    for column in table.columns:
        name = quote_identifier(column.name)
        if column.may_mention_person:
            redactions[name] = rf"regexp_replace({name}, {word_pattern}, '\1{REDACTED}\2', 'g')"
        elif column.is_listen_time:
            redactions[name] = f"if({name} IN (SELECT listened_at FROM own_listens), date_trunc('day', {name}), {name})"
    if table is raw.IMPORTS:  # The origin of a crawl is the name of a source.
        redactions['"origin"'] = f"""if(contains(origin, '/'), {redactions['"origin"']}, origin)"""
    return redactions


def _rewrite_matching_files(transaction: Transaction, table: Table, condition: str, redactions: dict[str, str]) -> int:
    """Rewrite the files that `condition` or `redactions` would change, and return the count of removed rows."""
    if condition == "false" and not redactions:
        return 0
    is_changed = " OR ".join([condition, *(f"{value} <> {name}" for name, value in redactions.items())])
    replacements = ", ".join(f"{value} AS {name}" for name, value in redactions.items())
    select_list = f"* REPLACE ({replacements})" if replacements else "*"
    removed_count = 0
    for file in transaction.list_files(table):
        rows = transaction.read_files(table, [file])
        if len(rows.filter(is_changed)):
            removed_count += len(rows.filter(condition))
            transaction.rewrite_files(table, [file], rows.filter(f"NOT {condition}").select(select_list))
    return removed_count


def _find_personal_tables(manifest: Manifest, *, includes_audio: bool) -> set[str]:
    """The tables that can hold a person's name, titles or times, and all that are computed from them."""
    names = {table.name for table in get_tables().values() if any(column.is_personal for column in table.columns)}
    names |= {raw.SONG_SPELLINGS.name, raw.RAW_SONG_MENTIONS.name, raw.RAW_SONG_IDENTIFIERS.name}
    names |= {raw.RAW_AUDIO.name} if includes_audio else set()
    pending = {name: manifest.get_state(table).build for name, table in get_tables().items() if table.kind == "derived"}
    # A table without a build record has unknown inputs.
    while dependents := {name for name, build in pending.items() if not build or names & set(build.inputs)} - names:
        names |= dependents
    return names & set(manifest.tables)


def _drop_results(lake: Lake, tables: list[Table]) -> list[str]:
    """Empty the subjects' derived tables among `tables`, and return those subjects."""
    with lake.begin_transaction() as transaction:
        results = [
            table
            for table in tables
            if table.kind == "derived" and get_group_name(table.name) != "inputs" and transaction.list_files(table)
        ]
        for table in results:
            transaction.drop_files(table, lambda _: True)
        if results:
            transaction.commit()
    return list(dict.fromkeys(get_group_name(table.name) for table in results))
