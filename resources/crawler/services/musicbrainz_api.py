"""MusicBrainz's artist search, links and release groups."""

import re
from collections import defaultdict
from collections.abc import Iterator

from httpx2 import Response

from groundswell.inputs.accounts import build_account_url, match_service_url, parse_account
from resources.crawler.client import Client
from resources.crawler.errors import NotFoundError, RateLimitError, check_status
from resources.crawler.fields import JsonValue, parse_json
from resources.crawler.identity import Identity
from resources.crawler.source import Session

PAGE_SIZE = 100
MAX_RELEASE_GROUPS = 1000


def check_response(response: Response) -> None:
    # MusicBrainz signals rate limiting and overload with HTTP 503.
    if response.status_code == 503 and "retry-after" not in response.headers:
        raise RateLimitError("HTTP 503")
    check_status(response)


def get_client(session: Session) -> Client:
    return session.get_client("musicbrainz", check_response)


def parse_candidates(body: JsonValue) -> list[Identity]:
    return [_parse_identity(artist, {}) for artist in body["artists"].to_list()]


def parse_artist(body: JsonValue) -> Identity:
    """Return the artist with the accounts of the links that have not ended."""
    accounts = defaultdict(list, musicbrainz=[body["id"].to_text()])
    for relation in body["relations"].to_list():
        url = relation["url"]["resource"].to_text()
        if (
            not relation.get("ended")
            and (service := match_service_url(url))
            and (account := parse_account(service, url))
        ):
            accounts[service].append(account)
    return _parse_identity(body, dict(accounts))


def search_artists(session: Session, name: str) -> list[Identity]:
    phrase = '"' + re.sub(r'(["\\])', r"\\\1", name) + '"'
    query = f"artist:{phrase} OR artistaccent:{phrase} OR alias:{phrase}"
    return get_client(session).get("artist", parse_candidates, query=query, limit=PAGE_SIZE, fmt="json")


def fetch_artist(session: Session, mbid: str) -> Identity:
    """A merged `mbid` redirects to the surviving artist, whose id is returned."""

    def parse_response(response: Response) -> Identity:
        body = parse_json(response)
        if not response.history:
            body["id"].verify_identifier(mbid)
        return parse_artist(body)

    params = {"inc": "url-rels", "fmt": "json"}
    return get_client(session).send_request("GET", f"artist/{mbid}", parse_response, params=params)


def find_mbid_by_account(session: Session, service: str, account: str) -> str | None:
    """Return the id of the only artist that links to the account, or None."""

    def parse_linked_artists(body: JsonValue) -> set[str]:
        relations = body.get("relations").to_list(is_optional=True)
        return {relation["artist"]["id"].to_text() for relation in relations if relation.get("artist")}

    if not (url := build_account_url(service, account)):
        return None
    try:
        mbids = get_client(session).get("url", parse_linked_artists, resource=url, inc="artist-rels", fmt="json")
    except NotFoundError:
        return None
    return mbids.pop() if len(mbids) == 1 else None


def parse_release_groups(body: JsonValue) -> tuple[list[tuple[str, str]], int]:
    """Return (title, date text) of the page's release groups other than compilations, and the total count."""
    releases = [
        (group["title"].to_text(), group["first-release-date"].to_text(is_optional=True))
        for group in body["release-groups"].to_list()
        if "Compilation" not in [kind.value for kind in group.get("secondary-types").to_list(is_optional=True)]
    ]
    return releases, body["release-group-count"].to_count()


def iterate_releases(session: Session, mbid: str) -> Iterator[tuple[str, str]]:
    for offset in range(0, MAX_RELEASE_GROUPS, PAGE_SIZE):
        releases, total = get_client(session).get(
            "release-group", parse_release_groups, artist=mbid, limit=PAGE_SIZE, offset=offset, fmt="json"
        )
        yield from releases
        if offset + PAGE_SIZE >= total:
            return


def _parse_identity(artist: JsonValue, accounts: dict[str, list[str]]) -> Identity:
    begin, end = (artist.get("life-span").get(key).to_text(is_optional=True)[:4] for key in ("begin", "end"))
    years = f"{begin or '?'} to {end}" if end else begin and f"since {begin}"
    country, kind, comment = (
        artist.get(key).to_text(is_optional=True) for key in ("country", "type", "disambiguation")
    )
    return Identity(
        "musicbrainz",
        artist["id"].to_text(),
        artist["name"].to_text(),
        ", ".join(filter(None, (country, kind, years, comment))),
        tuple(alias["name"].to_text() for alias in artist.get("aliases").to_list(is_optional=True)),
        accounts,
    )
