"""`groundswell track`: adds artists to the roster, with user-supplied and discovered accounts."""

from collections.abc import Sequence
from dataclasses import replace

from groundswell.entities.keys import define_name_macros
from groundswell.errors import UserError
from groundswell.inputs.accounts import SERVICES, match_service_name, match_service_url, parse_account
from groundswell.inputs.tables import ROSTER
from resources.crawler.account_store import StoredAccounts, read_roster_accounts
from resources.crawler.crawl import Crawl
from resources.crawler.lookup import ArtistLookup
from resources.crawler.runner import run_crawl
from resources.crawler.services import musicbrainz
from resources.lake.transactions import Lake
from resources.normalization import normalize_inputs


def track_artists(lake: Lake, artists: Sequence[str], accounts: Sequence[str] = ()) -> list[ArtistLookup]:
    """Add `artists` (names, URLs or ids) to the roster, look them up, and return one lookup for each.

    `accounts` holds URLs or SERVICE=ID pairs, and requires exactly one artist. Only a URL or id that no service
    resolves stays off the roster, as it has no name.
    """
    if accounts and len(artists) > 1:
        raise UserError(
            f"--account requires one artist, but got {len(artists)}. Track the others separately, or import a roster."
        )
    requests = [_parse_artist(text.strip(), dict(map(_parse_account_argument, accounts))) for text in artists]
    lookups: list[ArtistLookup] = []

    def track_all(crawl: Crawl) -> None:
        roster = read_roster_accounts(crawl)
        for name, supplied in requests:
            artist = _find_roster_name(crawl, name)
            lookups.append(ArtistLookup(crawl, artist, roster.get(artist, StoredAccounts()), supplied))
            # Written before any request, so that an interrupted lookup loses neither.
            if artist:
                crawl.write_rows(
                    roster=[(artist,)], accounts=[(artist, *account, True) for account in supplied.items()]
                )

        def look_up_artist(lookup: ArtistLookup) -> bool:
            if not lookup.artist:
                lookup.resolve_artist()
                _name_artist(crawl, lookup, roster)
            return lookup.run()

        crawl.run_tasks(lookups, lambda lookup: crawl.run_and_record([], lambda: look_up_artist(lookup)), "artists")

    crawl = run_crawl(lake, replace(musicbrainz.SOURCE, fetch=track_all))
    normalize_inputs(lake)
    if crawl.abort_error:
        raise UserError(f"The lookup failed. {crawl.message} The next `groundswell crawl` repeats it.")
    return lookups


def _name_artist(crawl: Crawl, lookup: ArtistLookup, roster: dict[str, StoredAccounts]) -> None:
    """Add an artist who was given by URL to the roster, unless a namesake is already on it."""
    if not (identity := lookup.identity) or not identity.name:
        return
    own_names = [name for name, stored in roster.items() if stored.current.get(identity.service) == identity.id]
    artist = own_names[0] if own_names else _find_roster_name(crawl, identity.name)
    stored = roster.get(artist, StoredAccounts())
    if stored.current.get(identity.service, identity.id) != identity.id:
        lookup.name_conflict = artist
        return
    lookup.artist, lookup.stored = artist, stored
    crawl.write_rows(roster=[(artist,)])


def _parse_artist(text: str, supplied_accounts: dict[str, str]) -> tuple[str, dict[str, str]]:
    """Return the name, which is empty for a URL or id, and the accounts."""
    if not text:
        raise UserError("An artist's name is empty.")
    if match_service_url(text) or text.startswith(("spotify:artist:", "http://", "https://")):
        service, account = _parse_account_argument(text)
        return account if service == "lastfm" else "", {service: account} | supplied_accounts
    if mbid := parse_account("musicbrainz", text):
        return "", {"musicbrainz": mbid} | supplied_accounts
    return text, supplied_accounts


def _parse_account_argument(text: str) -> tuple[str, str]:
    """Parse a URL or SERVICE=ID into (service, account)."""
    name, _, value = text.partition("=")
    service = match_service_name(name.lower())
    if not service:
        service, value = match_service_url(text), text
    if text.startswith("spotify:artist:"):
        service = "spotify"
    if not service or not (account := parse_account(service, value.strip())):
        raise UserError(
            f"{text!r} is neither an artist URL nor SERVICE=ID as in deezer=27. Services: {', '.join(SERVICES)}."
        )
    return service, account


def _find_roster_name(crawl: Crawl, name: str) -> str:
    """Return the roster's spelling of `name`, or `name` if it is new."""
    with crawl.lake.begin_transaction() as transaction:
        transaction.read(ROSTER)
        define_name_macros(transaction.db)
        query = "SELECT artist FROM roster WHERE name_key(artist) = name_key($name) ORDER BY artist <> $name, artist"
        match = transaction.db.execute(query, {"name": name}).fetchone() if name else None
    return match[0] if match else name
