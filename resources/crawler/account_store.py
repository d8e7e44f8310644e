"""Reads each artist's given and found accounts, and the checkpoint of their last lookup."""

from collections import defaultdict
from dataclasses import dataclass, field

from groundswell.entities.sql import resolve_artists
from groundswell.entities.tables import ARTIST_NAMES
from groundswell.inputs import raw
from groundswell.inputs.tables import ROSTER
from resources.crawler.crawl import Crawl
from resources.crawler.journal import read_checkpoints

ACCOUNT_SOURCE = "musicbrainz"  # The source that looks up account ids for the other sources.
LOOKUP_TASK = "lookup"


@dataclass
class StoredAccounts:
    """Keyed by service. A given account wins over a found one."""

    given: dict[str, str] = field(default_factory=dict)
    found: dict[str, str] = field(default_factory=dict)

    @property
    def current(self) -> dict[str, str]:
        return self.found | self.given


def read_roster_accounts(crawl: Crawl) -> dict[str, StoredAccounts]:
    """Return the accounts of each roster artist, keyed by display name."""
    accounts: dict[str, StoredAccounts] = defaultdict(StoredAccounts)
    with crawl.lake.begin_transaction() as transaction:
        transaction.read(raw.RAW_ACCOUNTS)
        transaction.read(ARTIST_NAMES)
        query = f"""
            SELECT artist, service, is_given, arg_max(account, (batch, account))
            FROM {resolve_artists("raw_accounts")} GROUP BY ALL ORDER BY ALL"""
        for artist, service, is_given, account in transaction.db.execute(query).fetchall():
            if account:
                (accounts[artist].given if is_given else accounts[artist].found)[service] = account
        return {artist: accounts[artist] for (artist,) in transaction.read(ROSTER).order("artist").fetchall()}


def list_shared_names(crawl: Crawl) -> set[str]:
    """Return the roster artists who have a namesake, except those whose last.fm account the user gave."""
    with crawl.lake.begin_transaction() as transaction:
        states = read_checkpoints(transaction, ACCOUNT_SOURCE)
    return {
        artist
        for artist, accounts in read_roster_accounts(crawl).items()
        if states.get((LOOKUP_TASK, artist), {}).get("is_name_shared") and "lastfm" not in accounts.given
    }
