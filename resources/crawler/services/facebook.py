"""Facebook: a Page's `fan_count`, which counts followers on new-style Pages and likes on classic ones.

`talking_about_count` is the closest available substitute for mentions.
"""

import orjson
from httpx2 import Response

from resources.crawler.crawl import Crawl
from resources.crawler.errors import (
    AuthError,
    CrawlError,
    ForbiddenError,
    NotFoundError,
    QuotaExhaustedError,
    RequestRejectedError,
    TransientError,
    check_status,
)
from resources.crawler.fields import JsonValue, parse_error_body, parse_json
from resources.crawler.metrics import AccountResults, MetricValues, build_probe, fetch_metrics, group_artists_by_account
from resources.crawler.source import Session, Source

BATCH_SIZE = 50
FIELDS = "id,username,fan_count,talking_about_count"


def classify_error(error: JsonValue) -> CrawlError:
    """Map a Graph API error object to a `CrawlError`."""
    code = error["code"].to_count()
    if code in (4, 17, 32, 613):
        return QuotaExhaustedError(f"the hourly quota is used up (error {code})", 3600)
    if code in (102, 190):
        return AuthError(f"the token is invalid or has expired (error {code})")
    if code == 803:
        return NotFoundError("not found")
    if code in (10, 100) or 200 <= code < 300:
        return ForbiddenError(f"the app lacks Page Public Metadata Access, or the Page does not exist (error {code})")
    return (TransientError if code in (1, 2) else RequestRejectedError)(f"error {code}")


def check_response(response: Response) -> None:
    if error := parse_error_body(response).get("error"):
        raise classify_error(error)
    check_status(response)


def parse_page_metrics(page: JsonValue, account: str) -> MetricValues:
    if error := page.get("error"):
        raise classify_error(error)
    if account.isdigit():
        page.get("id").verify_identifier(account)
    elif username := page.get("username").to_text(is_optional=True):  # Facebook ignores periods in usernames.
        JsonValue(username.replace(".", ""), "username").verify_identifier(account.replace(".", ""))
    return {
        "facebook_fans": page["fan_count"].to_count(),
        "facebook_mentions": page.get("talking_about_count").to_optional_count(),
    }


def request_metrics(session: Session, accounts: list[str]) -> AccountResults:
    def parse_subresponse(subresponse: JsonValue, account: str) -> MetricValues | CrawlError:
        if not subresponse:
            return TransientError("the batch timed out")
        try:
            return parse_page_metrics(parse_json(Response(200, text=subresponse["body"].to_text())), account)
        except CrawlError as error:
            return error

    def parse_batch(response: Response) -> AccountResults:
        body = parse_json(response)
        if len(subresponses := body.to_list()) != len(accounts):
            body.reject("does not have one item per request")
        return dict(zip(accounts, map(parse_subresponse, subresponses, accounts, strict=True), strict=True))

    subrequests = [{"method": "GET", "relative_url": f"{page}?fields={FIELDS}"} for page in accounts]
    form = {
        "access_token": session.get_secret(),
        "include_headers": "false",
        "batch": orjson.dumps(subrequests).decode(),
    }
    return session.client.send_request("POST", "", parse_batch, data=form)


def crawl_source(crawl: Crawl) -> None:
    """Each Page of a batch counts against the hourly quota."""
    quota = crawl.settings.services.facebook.max_pages_per_hour
    artists = group_artists_by_account(crawl, skip_fetched_today=True)
    fetch_metrics(crawl, request_metrics, BATCH_SIZE, artists=dict(list(artists.items())[:quota]))
    if len(artists) > quota:
        raise QuotaExhaustedError(f"the quota of max_pages_per_hour={quota} is used up", 3600)


SOURCE = Source(
    "facebook",
    "Fans, which are followers on new-style Pages, and mentions.",
    crawl_source,
    check_response,
    secret_variables=("FACEBOOK_ACCESS_TOKEN",),
    account="facebook",
    probes={"facebook": build_probe(request_metrics, "Nirvana")},
)
