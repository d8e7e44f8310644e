"""last.fm profiles, friends, artists, tags and charts, from its JSON API."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote_plus

from httpx2 import Response

from resources.crawler.client import Client
from resources.crawler.errors import (
    AuthError,
    CrawlError,
    NotFoundError,
    RateLimitError,
    RequestRejectedError,
    TransientError,
    WrongSubjectError,
    check_status,
    parse_retry_delay_s,
)
from resources.crawler.fields import JsonValue, parse_error_body, parse_json
from resources.crawler.identity import normalize_name
from resources.crawler.metrics import MetricValues

PAGE_SIZE = 500
_AUTH_ERRORS = {4: "authentication failed", 9: "invalid session", 10: "invalid API key", 26: "suspended API key"}
_TRANSIENT_ERRORS = {8: "backend failure", 11: "service offline", 16: "temporary error"}


class PrivateHistoryError(NotFoundError):
    """The listener hides their history."""


class NoSuchPageError(NotFoundError):
    """The list is empty, or the page is past its end."""


def check_response(response: Response) -> None:
    """Raise the error in the body, if any, before checking the status: last.fm sends errors with any status."""
    if b'"error"' in response.content[:1000] and (body := parse_error_body(response)).get("error"):
        raise _classify_error(body["error"].to_count(), body.get("message").to_text(is_optional=True), response)
    check_status(response)


def _classify_error(code: int, detail: str, response: Response) -> CrawlError:
    """`detail` stays out of the error, because it can name a listener."""
    if code in (6, 7):
        return NoSuchPageError("not found") if "no such page" in detail else NotFoundError("not found")
    if code == 17:
        return PrivateHistoryError("private")
    if code == 29:
        return RateLimitError("error 29, rate limit exceeded", parse_retry_delay_s(response))
    if code in _AUTH_ERRORS:
        return AuthError(f"error {code}, {_AUTH_ERRORS[code]}")
    if code in _TRANSIENT_ERRORS:
        return TransientError(f"error {code}, {_TRANSIENT_ERRORS[code]}")
    return RequestRejectedError(f"error {code}")


def list_items(listing: JsonValue, key: str) -> list[JsonValue]:
    """Return the list `key`. last.fm sends a single item as an object, and can omit the list if the total is 0."""
    if not listing.get(key) and not (listing.get("@attr") or listing).get("total").to_optional_count():
        return []
    return [items] if isinstance((items := listing[key]).value, dict) else items.to_list()


class LastfmApi:
    def __init__(self, client: Client, api_key: str) -> None:
        self.client, self.api_key = client, api_key

    def call_method[Parsed](self, method: str, parse: Callable[[JsonValue], Parsed], /, **params: Any) -> Parsed:
        """The parameters are posted, so that the key is in no URL."""
        form = {"method": method, "format": "json", "api_key": self.api_key, **params}
        return self.client.send_request("POST", "", lambda response: parse(parse_json(response)), data=form)

    def fetch_user(self, name: str) -> tuple[str, str | None]:
        """Return the canonical user name and the country, or None if it is unset."""
        return self._fetch_user_info(name, _parse_user)

    def fetch_play_count(self, name: str) -> int:
        return self._fetch_user_info(name, lambda user: user["playcount"].to_count())

    def fetch_friends(self, name: str) -> list[tuple[str, str | None]]:
        """Return (name, country) for each friend."""
        try:
            return list(map(_parse_user, self._iterate_pages("user.getFriends", "friends", "user", user=name)))
        except NoSuchPageError:
            return []

    def fetch_artist_metrics(self, name: str) -> MetricValues:
        return self._fetch_artist_info(name)[1]

    def fetch_artist_tags(self, name: str) -> list[tuple[str, int]]:
        def parse_tags(body: JsonValue) -> list[tuple[str, int]]:
            if returned_name := body["toptags"].get("@attr").get("artist"):
                _verify_artist(returned_name.to_text(), name)
            return [(tag["name"].to_text(), tag["count"].to_count()) for tag in list_items(body["toptags"], "tag")]

        spelling = self._fetch_artist_info(name)[0] if "+" in name else name
        return self.call_method("artist.getTopTags", parse_tags, artist=spelling, autocorrect=0)

    def fetch_top_artists(self, method: str, **params: str) -> list[tuple[str, int | None]]:
        """Return the first 500 artists in rank order as (name, listener count). A tag's list has no counts."""
        artists: dict[str, int | None] = {}
        for artist in self._iterate_pages(method, "topartists", "artist", **params):
            artists.setdefault(artist["name"].to_text(), None if "tag" in params else artist["listeners"].to_count())
            if len(artists) == PAGE_SIZE:
                break
        return [(name, listeners) for name, listeners in artists.items() if name]

    def _fetch_user_info[Parsed](self, name: str, parse: Callable[[JsonValue], Parsed]) -> Parsed:
        def parse_body(body: JsonValue) -> Parsed:
            body["user"]["name"].verify_identifier(name)
            return parse(body["user"])

        return self.call_method("user.getInfo", parse_body, user=name)

    def _fetch_artist_info(self, name: str) -> tuple[str, MetricValues]:
        """Return the spelling of `name` that last.fm resolves, and the artist's metrics.

        last.fm can decode "+" as a space and return a different artist, so such a name is also sent encoded twice.
        """

        def parse_artist(body: JsonValue) -> MetricValues:
            _verify_artist(body["artist"]["name"].to_text(), name)
            stats = body["artist"]["stats"]
            return {"lastfm_listeners": stats["listeners"].to_count(), "lastfm_plays": stats["playcount"].to_count()}

        for spelling in [name, quote_plus(name)] if "+" in name else [name]:
            with suppress(NotFoundError):
                return spelling, self.call_method("artist.getInfo", parse_artist, artist=spelling, autocorrect=0)
        raise NotFoundError("not found")

    def _iterate_pages(self, method: str, listing_key: str, item_key: str, **params: str) -> Iterator[JsonValue]:
        def parse_page(body: JsonValue) -> tuple[list[JsonValue], int]:
            attributes = body[listing_key]["@attr"]
            if "user" in params:
                attributes.get("user").verify_identifier(params["user"])
            return list_items(body[listing_key], item_key), attributes["totalPages"].to_count()

        page, page_count = 1, 1
        while page <= page_count:
            try:
                items, reported_page_count = self.call_method(method, parse_page, limit=PAGE_SIZE, page=page, **params)
            except NotFoundError:
                if page == 1:
                    raise
                items, reported_page_count = [], 0
            if not items and (page > 1 or reported_page_count > 1):
                raise TransientError(f"page {page} of {method} is empty")
            page_count = reported_page_count
            yield from items
            page += 1


def _verify_artist(returned_name: str, requested_name: str) -> None:
    if returned_name == "[unknown]" or returned_name.count("+") < requested_name.count("+"):
        raise NotFoundError("not found")
    if normalize_name(returned_name) != normalize_name(requested_name):
        raise WrongSubjectError("the response is about another artist; give last.fm's spelling as the `lastfm` account")


def _parse_user(user: JsonValue) -> tuple[str, str | None]:
    if not (name := user["name"].to_text()):
        user["name"].reject("is empty")
    country = user.get("country").to_text(is_optional=True)
    return name, None if country in ("", "None") else country
