"""Which artist each spelling refers to.

In order of precedence: the user's aliases, a shared identifier, the lead artist of a joint credit, and the name's key.
"""

import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from groundswell.entities.credits import KNOWN_BANDS, SEPARATOR_PATTERN, CreditSplitter, list_candidate_names
from groundswell.entities.keys import combine_merges, define_name_macros
from groundswell.entities.sql import SITE_SPELLINGS_SQL, SONG_SPELLINGS_SQL
from groundswell.storage.views import quote_literal

# Every spelling of an artist in a raw row. The lowest `priority`, then the earliest, becomes the display name.
ARTIST_MENTIONS_SQL = """
    SELECT same_as AS artist, 0 AS priority, NULL::TIMESTAMP AS first_heard_at, -batch AS batch
    FROM raw_aliases WHERE track IS NULL
    UNION ALL SELECT same_as, 3, NULL, batch FROM raw_aliases
    UNION ALL SELECT artist, 1, NULL, batch FROM raw_roster
    UNION ALL SELECT artist, 2, first_heard_at, batch FROM raw_artist_mentions"""
# Services on which one id is one artist. A label's acts can share a channel or a page.
_IDENTIFYING_SERVICES = ("musicbrainz", "spotify", "deezer")


def define_artist_key(db: DuckDBPyConnection) -> None:
    """Define the macro `artist_key_of(name)`: `name_key`, except that a spelling that the user split is its own key."""
    define_name_macros(db)
    query = f"""
        SELECT artist FROM raw_aliases
        WHERE track IS NULL AND NOT regexp_matches(artist, {quote_literal(SEPARATOR_PATTERN)})
        GROUP BY artist HAVING arg_max(same_as, (batch, same_as)) = artist"""
    names = ", ".join(quote_literal(name) for (name,) in db.execute(query).fetchall())
    key_sql = f"if(name IN ({names}), '=' || name, name_key(name))" if names else "name_key(name)"
    db.execute(f"CREATE OR REPLACE TEMP MACRO artist_key_of(name) AS {key_sql}")


def resolve_artists(db: DuckDBPyConnection) -> tuple[DuckDBPyRelation, DuckDBPyRelation]:
    """Return the rows of `artist_names` and of `artist_credits`."""
    define_artist_key(db)
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE mentions AS
        SELECT artist AS spelling, min((priority, coalesce(first_heard_at, 'infinity'), batch)) AS precedence FROM (
            {ARTIST_MENTIONS_SQL} UNION ALL SELECT artist, 4, NULL, batch FROM ({SITE_SPELLINGS_SQL})
        ) WHERE artist IS NOT NULL GROUP BY artist""")
    db.register("credits", _split_credits(db))
    db.register("merges", _find_merges(db))
    db.execute("""
        CREATE OR REPLACE TEMP TABLE resolved AS
        WITH spellings AS (
            SELECT spelling, min(precedence) AS precedence FROM (
                FROM mentions UNION ALL SELECT artist, (5, 'infinity'::TIMESTAMP, position::INTEGER) FROM credits
            ) GROUP BY spelling
        ), keyed AS MATERIALIZED (
            SELECT spelling, precedence, lead_reason, lead IS NOT NULL AS is_credit, key,
                coalesce(target, key) AS entity_key, merge_reason
            FROM (
                SELECT *, artist_key_of(coalesce(lead, spelling)) AS key FROM spellings LEFT JOIN (
                    SELECT credit AS spelling, artist AS lead, reason AS lead_reason FROM credits WHERE position = 1
                ) USING (spelling)
            ) LEFT JOIN merges USING (key)
        )
        SELECT spelling, coalesce(merge_reason, 'joint credit: ' || lead_reason, 'spelling') AS reason,
            first(spelling) OVER (
                PARTITION BY entity_key ORDER BY is_credit, entity_key <> key, precedence, spelling) AS artist
        FROM keyed WHERE entity_key IN (SELECT entity_key FROM keyed GROUP BY ALL HAVING count(*) > 1)""")
    return db.sql("FROM resolved WHERE artist <> spelling"), db.sql("""
        SELECT credit, position, coalesce(r.artist, c.artist) AS artist
        FROM credits c LEFT JOIN resolved r ON r.spelling = c.artist""")


def _split_credits(db: DuckDBPyConnection) -> pd.DataFrame:
    """One row per joint credit and credited artist: credit, position from 1, artist and reason."""
    query = "SELECT spelling FROM mentions WHERE regexp_matches(spelling, ?)"
    candidates = [spelling for (spelling,) in db.execute(query, [SEPARATOR_PATTERN]).fetchall()]
    rows = []
    if candidates:
        splitter = _load_evidence(db, candidates)
        for spelling in candidates:
            if credit := splitter.split_credit(spelling):
                rows += [(spelling, index, artist, credit.reason) for index, artist in enumerate(credit.artists, 1)]
    columns = {"credit": "string", "position": "int32", "artist": "string", "reason": "string"}
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)


def _load_evidence(db: DuckDBPyConnection, candidates: list[str]) -> CreditSplitter:
    names = {name for credit in candidates for name in list_candidate_names(credit)}.union(KNOWN_BANDS)
    db.register("candidate_names", pd.DataFrame({"name": list(names)}, dtype="string"))
    db.execute("""
        CREATE OR REPLACE TEMP TABLE candidate_keys AS SELECT name, name_key(name) AS key FROM candidate_names;
        CREATE OR REPLACE TEMP TABLE relevant_spellings AS
        SELECT spelling AS artist, name_key(spelling) AS key FROM mentions
        WHERE key IN (SELECT key FROM candidate_keys)""")
    keys = dict(db.execute("FROM candidate_keys").fetchall())
    # Titles count by key, so that the evidence is the same however the files spell them.
    song_counts = db.execute(f"""
        SELECT coalesce(min(artist) FILTER (artist IN (SELECT name FROM candidate_keys)), min(artist)), key,
            greatest(count(DISTINCT title_key(track)), 1)
        FROM relevant_spellings LEFT JOIN (FROM ({SONG_SPELLINGS_SQL}) SEMI JOIN relevant_spellings USING (artist))
        USING (artist) GROUP BY key""").fetchall()
    kept_keys = db.execute("""
        SELECT name_key(unnest([artist, same_as])) FROM raw_aliases WHERE track IS NULL
        UNION SELECT name_key(artist) FROM raw_roster""").fetchall()
    act_keys = db.execute("""
        SELECT DISTINCT key FROM raw_artist_mentions JOIN relevant_spellings USING (artist)
        WHERE batch IN (SELECT batch FROM imports WHERE kind IN ('metrics', 'events'))""").fetchall()
    splitter = CreditSplitter(keys.__getitem__, {key for (key,) in kept_keys}, {key for (key,) in act_keys})
    candidate_set = set(candidates)
    splitter.add_credits({name: count for name, _, count in song_counts if name in candidate_set})
    splitter.song_counts.update({key: count for name, key, count in song_counts if name not in candidate_set})
    return splitter


def _find_merges(db: DuckDBPyConnection) -> pd.DataFrame:
    """Each merged key, its target key and the reason. The latest alias of a key wins, also over an identifier."""
    alias_links = dict(
        db.execute("""
        SELECT artist_key_of(artist), artist_key_of(same_as) FROM raw_aliases WHERE track IS NULL
        ORDER BY batch, artist, same_as""").fetchall()
    )
    groups = db.execute(f"""
        SELECT list(DISTINCT key) FROM (
            SELECT artist_key_of(artist) AS key, service, arg_max(account, (batch, account)) AS account
            FROM raw_accounts WHERE is_given AND service IN {_IDENTIFYING_SERVICES} GROUP BY key, service
        ) GROUP BY service, account HAVING count(*) > 1""").fetchall()
    targets = combine_merges(alias_links, [group for (group,) in groups])
    rows = [
        (key, target, "alias" if key in alias_links else "identifier")
        for key, target in targets.items()
        if key != target
    ]
    return pd.DataFrame(rows, columns=["key", "target", "merge_reason"], dtype="string")
