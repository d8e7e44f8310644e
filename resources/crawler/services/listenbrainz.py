"""ListenBrainz: artists' listen and listener counts, and a social crawl. The token is optional."""

import os
from urllib.parse import quote

from httpx2 import Response

from resources.crawler.client import Client
from resources.crawler.crawl import Crawl
from resources.crawler.errors import AuthError, ForbiddenError, check_status
from resources.crawler.fields import JsonValue, parse_json
from resources.crawler.metrics import AccountResults, build_probe, fetch_metrics
from resources.crawler.social_crawl import SocialCrawl
from resources.crawler.social_network import CrawledListen, ListenerProfile, ListenPage, TimeWindow
from resources.crawler.source import Session, Source

BATCH_SIZE = PAGE_SIZE = 1000
LISTENER_SUFFIX = "@listenbrainz"  # The same user name on last.fm can belong to a different person.
FIELDS = {"listenbrainz_listens": "total_listen_count", "listenbrainz_listeners": "total_user_count"}


def check_response(response: Response) -> None:
    if response.status_code == 401:
        raise AuthError("the service requires a valid token. Set LISTENBRAINZ_TOKEN")
    check_status(response)


def parse_popularity(body: JsonValue) -> AccountResults:
    """The counts of an artist that ListenBrainz does not know are null."""
    return {
        artist["artist_mbid"].to_text(): {metric: artist[field].to_optional_count() for metric, field in FIELDS.items()}
        for artist in body.to_list()
        if artist["total_listen_count"].value is not None
    }


def parse_listens(body: JsonValue) -> list[CrawledListen]:
    return [
        CrawledListen(
            metadata["artist_name"].to_text(), metadata["track_name"].to_text(), listen["listened_at"].to_count()
        )
        for listen in body["payload"]["listens"].to_list()
        for metadata in [listen["track_metadata"]]
    ]


class ListenBrainzNetwork:
    has_window_counts = False

    def __init__(self, client: Client) -> None:
        self.client = client

    def fetch_profile(self, listener: str) -> ListenerProfile:
        """Fetch follows in both directions. Mutual followers count as friends."""

        def fetch_names(relation: str) -> set[str]:
            return self.client.get(
                f"{_build_user_path(listener)}/{relation}",
                lambda body: {name.to_text() + LISTENER_SUFFIX for name in body[relation].to_list()},
            )

        following, followers = fetch_names("following"), fetch_names("followers")
        follows = [(listener, other) for other in following] + [(other, listener) for other in followers]
        return ListenerProfile(listener, sorted(following & followers), follows=sorted(follows))

    def fetch_total(self, listener: str) -> int:
        return self.client.get(
            f"{_build_user_path(listener)}/listen-count", lambda body: body["payload"]["count"].to_count()
        )

    def count_listens(self, listener: str, window: TimeWindow) -> int:
        """Page through `window`, since the API has no count for a time range."""
        listens: set[CrawledListen] = set()
        remaining: TimeWindow | None = window
        while remaining:
            page = self.fetch_page(listener, remaining, has_listens=False)
            listens, remaining = listens | set(page.listens), page.remaining
        return len(listens)

    def fetch_page(self, listener: str, window: TimeWindow, *, has_listens: bool) -> ListenPage:
        """Fetch the newest listens in `window`.

        Its start is applied locally, since `min_ts` reverses the page order.
        """

        def parse_page(body: JsonValue) -> list[CrawledListen]:
            body["payload"].get("user_id").verify_identifier(listener.removesuffix(LISTENER_SUFFIX))
            return parse_listens(body)

        listens = self.client.get(
            f"{_build_user_path(listener)}/listens", parse_page, count=PAGE_SIZE, max_ts=window.end
        )
        listens = [listen for listen in listens if listen.timestamp < window.end]
        in_window = [listen for listen in listens if listen.timestamp >= window.start]
        if not in_window or len(in_window) < len(listens):
            return ListenPage(in_window, None, window if has_listens and not in_window else None)
        oldest = min(listen.timestamp for listen in listens)
        # The page boundary may split the listens of the oldest second, so the next window includes that second.
        if oldest + 1 < window.end:
            return ListenPage(in_window, TimeWindow(window.start, oldest + 1))
        if len(listens) < PAGE_SIZE:
            return ListenPage(in_window, None)
        return ListenPage(in_window, TimeWindow(window.start, oldest), incomplete=TimeWindow(oldest, window.end))


def get_authorized_client(session: Session) -> Client:
    if token := os.environ.get("LISTENBRAINZ_TOKEN", "").strip():
        session.client.http.headers["authorization"] = f"Token {token}"
    return session.client


def request_metrics(session: Session, accounts: list[str]) -> AccountResults:
    """A 401 fails these artists without aborting the crawl, because the history endpoints need no token."""
    try:
        return get_authorized_client(session).send_request(
            "POST",
            "popularity/artist",
            lambda response: parse_popularity(parse_json(response)),
            json={"artist_mbids": accounts},
        )
    except AuthError as error:
        return dict.fromkeys(accounts, ForbiddenError(str(error)))


def crawl_source(crawl: Crawl) -> None:
    fetch_metrics(crawl, request_metrics, BATCH_SIZE)
    if seeds := crawl.settings.crawl.listenbrainz_seeds:
        SocialCrawl(crawl, ListenBrainzNetwork(get_authorized_client(crawl))).crawl_listeners(
            [seed.removesuffix(LISTENER_SUFFIX) + LISTENER_SUFFIX for seed in seeds]
        )


def _build_user_path(listener: str) -> str:
    return f"user/{quote(listener.removesuffix(LISTENER_SUFFIX), safe='')}"


SOURCE = Source(
    "listenbrainz",
    "Listens and listeners of artists; histories and follows.",
    crawl_source,
    check_response,
    account="musicbrainz",
    input_assets=("metrics", "listen_events", "friendships", "connections"),
    probes={"listenbrainz": build_probe(request_metrics, "5b11f4ce-a62d-471e-81fc-a69a8278c7da")},
)
