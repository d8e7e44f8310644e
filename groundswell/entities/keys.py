"""The keys by which names are compared, as DuckDB macros.

Case, spacing, commas and quotes never distinguish names; nor, in titles, do edition suffixes and featured artists.
Accents, other punctuation, remixes, live versions and parts do.
"""

from duckdb import DuckDBPyConnection

from groundswell.storage.views import quote_literal

_EDITION = (
    r"(?:\d{4} )?(?:digital(?:ly)? )?re-?master(?:ed)?(?: \d{4})?(?: version)?"
    r"|(?:radio|single|album) (?:edit|version)|(?:mono|stereo|explicit|clean|deluxe)(?: version| edition)?"
    r"|bonus track"
)
_FEATURING = r"(?:feat\.?|ft\.|featuring) "
_SUFFIX = rf"(?i) *[(\[](?:{_EDITION}|{_FEATURING}[^()\[\]]+)[)\]]| +[-–] +(?:{_EDITION}) *$"
# A credit outside brackets runs to the end, unless a remix or part follows it.
_BARE_CREDIT = r"(?i) +(?:- )?(?:feat\.|ft\.) [^()\[\]-]+$"
_IGNORED = "[,'\"`´‘’“”]"


def define_name_macros(db: DuckDBPyConnection) -> None:
    """Define `name_key(name)`, `plain_title(title)` and `title_key(title)`."""
    db.execute(rf"""
        CREATE OR REPLACE TEMP MACRO name_key(name) AS coalesce(
            nullif(trim(regexp_replace(
                regexp_replace(lower(nfc_normalize(name)), {quote_literal(_IGNORED)}, '', 'g'),
                '[\s\p{{Z}}]{{2,}}|[^\P{{Z}} ]', ' ', 'g')), ''),
            name);
        CREATE OR REPLACE TEMP MACRO plain_title(title) AS
            CASE WHEN regexp_matches(title, '[-–.(\[]') THEN coalesce(
                nullif(trim(regexp_replace(
                    regexp_replace(title, {quote_literal(_SUFFIX)}, '', 'g'), {quote_literal(_BARE_CREDIT)}, '')), ''),
                title)
            ELSE title END;
        CREATE OR REPLACE TEMP MACRO title_key(title) AS name_key(plain_title(title));
    """)


def combine_merges[Key: (str, tuple[str, str])](
    alias_links: dict[Key, Key], identifier_groups: list[list[Key]]
) -> dict[Key, Key]:
    """Each merged key's final target. A key that has an alias, even to itself, leaves its identifier's group."""
    groups = [[key for key in group if key not in alias_links] for group in identifier_groups]
    return _follow_chains(_link_groups([group for group in groups if group]) | alias_links)


def _follow_chains[Key: (str, tuple[str, str])](links: dict[Key, Key]) -> dict[Key, Key]:
    """Follow each chain of merges to its end. A loop ends at its smallest key."""
    targets = {}
    for start in links:
        chain = [start]
        while (next_key := links.get(chain[-1], chain[-1])) not in chain:
            chain.append(next_key)
        targets[start] = min(chain[chain.index(next_key) :])
    return targets


def _link_groups[Key: (str, tuple[str, str])](groups: list[list[Key]]) -> dict[Key, Key]:
    """Map each key to the smallest key that a chain of overlapping `groups` connects it to (union-find)."""
    parents: dict[Key, Key] = {}
    for group in groups:
        roots = set()
        for key in group:
            while key in parents:
                key = parents[key]
            roots.add(key)
        parents |= dict.fromkeys(roots - {min(roots)}, min(roots))
    return _follow_chains(parents)
