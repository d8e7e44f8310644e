"""Resolves one artist on MusicBrainz and Wikidata, and stores their accounts. Either service suffices.

An account that the user gave identifies the artist. The name does so only if there is none, and it is unique.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from resources.crawler.account_store import LOOKUP_TASK, StoredAccounts
from resources.crawler.crawl import Crawl
from resources.crawler.errors import CrawlError, NotFoundError
from resources.crawler.identity import AccountChoice, Identity, choose_accounts, match_name
from resources.crawler.services import musicbrainz_api, wikidata

MAX_LISTED_CANDIDATES = 10
ID_SERVICES = ("musicbrainz", "wikidata")
# An artist has one profile on these, so a given one that differs from the found one means another artist.
_SINGLE_PROFILE_SERVICES = (*ID_SERVICES, "deezer", "spotify", "wikipedia")


@dataclass
class ArtistLookup:
    crawl: Crawl
    artist: str  # Empty until a URL or id has been resolved to a name.
    stored: StoredAccounts
    supplied: dict[str, str] = field(default_factory=dict)  # Accounts given just now, and not stored yet.
    musicbrainz_artist: Identity | None = None
    wikidata_item: Identity | None = None
    namesakes: list[Identity] = field(default_factory=list)  # All artists of this name, including this one.
    errors: dict[str, CrawlError] = field(default_factory=dict)  # By service. The next crawl repeats the lookup.
    accounts: dict[str, str] = field(default_factory=dict)  # In force after the lookup.
    name_conflict: str | None = None  # The roster's namesake of an artist who was given by URL.

    @property
    def identity(self) -> Identity | None:
        return self.musicbrainz_artist or self.wikidata_item

    @property
    def given(self) -> dict[str, str]:
        return self.supplied | {
            service: account for service, account in self.stored.given.items() if service not in self.supplied
        }

    @cached_property
    def choices(self) -> dict[str, AccountChoice]:
        return choose_accounts(self.musicbrainz_artist, self.wikidata_item)

    @property
    def is_ambiguous(self) -> bool:
        return not self.identity and len(self.namesakes) > 1

    @property
    def problem(self) -> str | None:
        """Why the artist is unresolved, unless a service's error explains it."""
        if self.is_ambiguous:
            candidates = "".join(f"\n  {candidate}" for candidate in self.namesakes[:MAX_LISTED_CANDIDATES])
            return (
                f"{len(self.namesakes)} artists have this name. Select one with `track NAME --account URL`.{candidates}"
            )
        if self.identity or self.errors:
            return None
        subject = "the given accounts" if self._select_identifying(self.given) else "this name"
        return f"No artist was found for {subject}. Add accounts with `groundswell track NAME --account URL`."

    def run(self) -> bool:
        """Resolve the artist, store the accounts, record the problems, and return whether a service answered."""
        if self.artist and not self.identity:
            self.resolve_artist()
        if self.artist and self.identity and not self.namesakes:
            self.namesakes = self._search_namesakes()
        item = self.artist or next(iter(self.supplied.values()))
        for error in self.errors.values():
            self.crawl.record_problem([item], error)
        if self.problem:
            self.crawl.record_problem([item], NotFoundError(self.problem))
        if self.artist:
            self._write_accounts()
        return bool(self.identity or self.namesakes or not self.errors)

    def resolve_artist(self) -> None:
        self._resolve_accounts(self._select_identifying(self.supplied or self.given))
        if not self.identity and not self._is_correction():
            self._resolve_accounts({key: account for key, account in self.stored.current.items() if key in ID_SERVICES})
        if not self.identity and self.artist and not self._select_identifying(self.stored.current | self.supplied):
            self.namesakes = self._search_namesakes() or self._search_wikidata()
            if len(self.namesakes) == 1 and self.namesakes[0].service == "musicbrainz":
                self._fetch_musicbrainz(self.namesakes[0].id)
            elif len(self.namesakes) == 1:
                self.wikidata_item = self.namesakes[0]
        # Each of the two services can hold the artist's id on the other.
        if self.wikidata_item and not self.musicbrainz_artist:
            self._fetch_musicbrainz(next(iter(self.wikidata_item.accounts["musicbrainz"]), None))
        elif self.musicbrainz_artist and not self.wikidata_item:
            linked_ids = self.musicbrainz_artist.accounts.get("wikidata", [])
            self._fetch_wikidata(self.given.get("wikidata") or next(iter(linked_ids), None))
        elif not self.identity and len(self.namesakes) == 1:  # MusicBrainz failed after its search.
            self._find_on_wikidata({"musicbrainz": self.namesakes[0].id})

    def _resolve_accounts(self, accounts: dict[str, str]) -> None:
        def find_mbid() -> str | None:
            mbids = (musicbrainz_api.find_mbid_by_account(self.crawl, *account) for account in accounts.items())
            return next(filter(None, mbids), None)

        if not accounts:
            return
        if "musicbrainz" in accounts or "wikidata" not in accounts:
            self._fetch_musicbrainz(accounts.get("musicbrainz") or self._call_service("musicbrainz", find_mbid))
        if not self.musicbrainz_artist:
            self._find_on_wikidata(accounts)

    def _find_on_wikidata(self, accounts: dict[str, str]) -> None:
        def find_by_account() -> Identity | None:
            items = (wikidata.find_by_account(self.crawl, *account) for account in accounts.items())
            return next(filter(None, items), None)

        if "wikidata" in accounts:
            self._fetch_wikidata(accounts["wikidata"])
            return
        matches = [
            item for item in self._search_wikidata() if any(item.has_account(*pair) for pair in accounts.items())
        ]
        self.wikidata_item = matches[0] if len(matches) == 1 else self._call_service("wikidata", find_by_account)

    def _search_namesakes(self) -> list[Identity]:
        if not self.crawl.is_permitted("musicbrainz"):
            return self._search_wikidata()
        results = self._call_service("musicbrainz", lambda: musicbrainz_api.search_artists(self.crawl, self.artist))
        return match_name(results or [], self.artist)

    def _search_wikidata(self) -> list[Identity]:
        if not self.artist:
            return []
        items = self._call_service("wikidata", lambda: wikidata.search_artists(self.crawl, self.artist)) or []
        return match_name(items, self.artist) or items

    def _fetch_musicbrainz(self, mbid: str | None) -> None:
        if mbid:
            self.musicbrainz_artist = self._call_service(
                "musicbrainz", lambda: musicbrainz_api.fetch_artist(self.crawl, mbid)
            )

    def _fetch_wikidata(self, entity_id: str | None) -> None:
        if entity_id:
            self.wikidata_item = self._call_service("wikidata", lambda: wikidata.fetch_entity(self.crawl, entity_id))

    def _call_service[Result](self, service: str, request: Callable[[], Result]) -> Result | None:
        """Return None if `service` is not permitted, has failed during this lookup, or does not know the item."""
        if self.crawl.is_permitted(service) and service not in self.errors:
            try:
                with suppress(NotFoundError):
                    return self.crawl.call_service(service, request)
            except CrawlError as error:
                self.errors[service] = error
        return None

    @staticmethod
    def _select_identifying(accounts: dict[str, str]) -> dict[str, str]:
        """A last.fm account is a name, which namesakes share."""
        return {service: account for service, account in accounts.items() if service != "lastfm"}

    def _is_correction(self) -> bool:
        """Return whether an account given since the last lookup contradicts the artist that was found then."""
        previous_given = self.crawl.states.get((LOOKUP_TASK, self.artist), {}).get("given", {})
        earlier = self.stored.found | previous_given
        return any(
            service in _SINGLE_PROFILE_SERVICES and earlier.get(service, account) != account
            for service, account in self.given.items()
        )

    def _write_accounts(self) -> None:
        """After a complete lookup or a change of artist, the found accounts replace the earlier ones."""
        earlier, given = self.stored.found, self.given
        found = {service: choice.account for service, choice in self.choices.items()}
        has_other_id = any(found[key] != earlier[key] for key in ID_SERVICES if key in found and key in earlier)
        is_replacement = self._is_correction() or has_other_id or (self.identity and not self.errors)
        if not is_replacement:
            found |= earlier
        # A given id that MusicBrainz has merged is replaced by the surviving one.
        if self.musicbrainz_artist and "musicbrainz" in given:
            given["musicbrainz"] = self.musicbrainz_artist.id
        rows = [
            (self.artist, service, accounts.get(service, ""), is_given)
            for is_given, accounts, stored in ((True, given, self.stored.given), (False, found, earlier))
            for service in sorted(accounts.keys() | stored.keys())
            if accounts.get(service) != stored.get(service)
        ]
        previous = self.crawl.states.get((LOOKUP_TASK, self.artist), {})
        state = {
            "date": str(self.crawl.today),
            "given": given,
            "is_complete": not self.errors,
            "is_name_shared": len(self.namesakes) > 1 or bool(self.errors and previous.get("is_name_shared")),
        }
        self.accounts = found | given
        self.crawl.write_rows((LOOKUP_TASK, self.artist, state), accounts=rows)
