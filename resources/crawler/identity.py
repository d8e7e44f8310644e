"""An artist as MusicBrainz or Wikidata describes them, and the choice among the accounts that those list."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Identity:
    service: str  # `musicbrainz` or `wikidata`.
    id: str
    name: str
    description: str = ""
    aliases: tuple[str, ...] = ()
    accounts: Mapping[str, list[str]] = field(default_factory=dict)  # By service. Empty for a search result.

    def __str__(self) -> str:
        prefix = "https://musicbrainz.org/artist" if self.service == "musicbrainz" else "https://www.wikidata.org/wiki"
        return f"{self.name}{f' ({self.description})' if self.description else ''}  {prefix}/{self.id}"

    def has_account(self, service: str, account: str) -> bool:
        return account.casefold() in map(str.casefold, self.accounts.get(service, ()))


@dataclass(frozen=True)
class AccountChoice:
    account: str
    reason: str
    alternatives: tuple[str, ...]


def normalize_name(name: str) -> str:
    """Normalize case, whitespace, quotes and hyphens. Unlike a name key it keeps accents, which tell artists apart."""
    return " ".join(unicodedata.normalize("NFKC", name).translate(str.maketrans("’‘“”‐", "''\"\"-")).casefold().split())


def match_name(identities: list[Identity], name: str) -> list[Identity]:
    """Return the identities with this name or, if there are none, with this alias."""
    key = normalize_name(name)
    return [identity for identity in identities if normalize_name(identity.name) == key] or [
        identity for identity in identities if key in map(normalize_name, identity.aliases)
    ]


def choose_accounts(musicbrainz: Identity | None, wikidata: Identity | None) -> dict[str, AccountChoice]:
    """Choose one account per service: one that both list, else Wikidata's best ranked, else MusicBrainz's.

    MusicBrainz orders links by URL, so among its own the handle that spells the artist's name wins, and VEVO loses.
    """
    identities = [identity for identity in (wikidata, musicbrainz) if identity]
    name_letters = {_keep_letters(identity.name) for identity in identities} - {""}

    def choose_account(service: str) -> AccountChoice:
        def get_priority(account: str) -> tuple[int, bool, bool, bool]:
            listed_by = [identity for identity in identities if identity.has_account(service, account)]
            if listed_by[0] is wikidata:
                return len(listed_by), True, True, True
            letters = _keep_letters(account.removeprefix("user/"))
            return 1, False, not letters.endswith("vevo"), letters in name_letters

        accounts = [account for identity in identities for account in identity.accounts.get(service, ())]
        own_ids = [identity.id for identity in identities if identity.service == service]
        chosen = own_ids[0] if own_ids else max(accounts, key=get_priority)
        reason = " and ".join(identity.service for identity in identities if identity.has_account(service, chosen))
        others = {account.casefold(): account for account in accounts if account.casefold() != chosen.casefold()}
        return AccountChoice(chosen, reason, tuple(others.values()))

    services = {service for identity in identities for service, accounts in identity.accounts.items() if accounts}
    return {service: choose_account(service) for service in sorted(services)}


def _keep_letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
