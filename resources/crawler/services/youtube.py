"""YouTube: a channel's subscribers and views."""

import re

from httpx2 import Response

from resources.crawler.crawl import Crawl
from resources.crawler.errors import AuthError, QuotaExhaustedError, RateLimitError, check_status
from resources.crawler.fields import JsonValue, parse_error_body
from resources.crawler.metrics import AccountResults, MetricValues, build_probe, fetch_metrics
from resources.crawler.source import Session, Source

BATCH_SIZE = 50


def check_response(response: Response) -> None:
    if response.status_code in (400, 403) and (error := parse_error_body(response).get("error")):
        parts = [part for key in ("errors", "details") for part in error.get(key).to_list(is_optional=True)]
        reasons = {part.get("reason").to_text(is_optional=True) for part in parts}
        if reasons & {"quotaExceeded", "dailyLimitExceeded"}:
            raise QuotaExhaustedError("the daily quota is used up")
        if reasons & {"rateLimitExceeded", "userRateLimitExceeded"}:
            raise RateLimitError("rateLimitExceeded")
        if reasons & {"keyInvalid", "keyExpired", "API_KEY_INVALID"} or (
            response.status_code == 403 and "channelForbidden" not in reasons
        ):
            raise AuthError(f"{error['message'].to_text()} ({', '.join(sorted(filter(None, reasons)))})")
    check_status(response)


def parse_channels(body: JsonValue) -> dict[str, MetricValues]:
    """Return metrics keyed by channel id. A response without channels has no `items` key."""
    if body["kind"].to_text() != "youtube#channelListResponse":
        body["kind"].reject("is not a channel list")
    has_results = bool(body.get("pageInfo").get("totalResults").to_optional_count())
    metrics_by_channel: dict[str, MetricValues] = {}
    for channel in (body["items"] if has_results else body.get("items")).to_list(is_optional=True):
        counts = channel["statistics"]
        metrics_by_channel[channel["id"].to_text()] = {
            "youtube_subscribers": None
            if counts.get("hiddenSubscriberCount")
            else counts["subscriberCount"].to_count(),
            "youtube_views": counts["viewCount"].to_count(),
        }
    return metrics_by_channel


def request_metrics(session: Session, accounts: list[str]) -> AccountResults:
    client, first_account = session.client, accounts[0]
    # As a URL parameter, the key would appear in the request log.
    client.http.headers["x-goog-api-key"] = session.get_secret()
    if _is_id(first_account):
        return client.get("channels", parse_channels, part="statistics", id=",".join(accounts))
    key = "forUsername" if first_account.startswith("user/") else "forHandle"
    channels = client.get("channels", parse_channels, part="statistics", **{key: first_account.removeprefix("user/")})
    return dict(zip(accounts, channels.values(), strict=False))


def crawl_source(crawl: Crawl) -> None:
    fetch_metrics(crawl, request_metrics, BATCH_SIZE, group_key=lambda account: _is_id(account) or account)


def _is_id(account: str) -> bool:
    return re.fullmatch(r"UC[\w-]{22}", account) is not None


SOURCE = Source(
    "youtube",
    "Subscribers and views.",
    crawl_source,
    check_response,
    secret_variables=("YOUTUBE_API_KEY",),
    account="youtube",
    probes={"youtube": build_probe(request_metrics, "@youtube")},
)
