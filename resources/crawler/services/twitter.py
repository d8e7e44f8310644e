"""X (named Twitter, as in the GAP paper): follower and list counts. The API bills per user returned."""

from groundswell.inputs.accounts import is_numeric_id
from resources.crawler.crawl import Crawl
from resources.crawler.errors import CrawlError, NotFoundError, TransientError
from resources.crawler.fields import JsonValue
from resources.crawler.metrics import AccountResults, MetricValues, build_probe, fetch_metrics
from resources.crawler.source import Session, Source

BATCH_SIZE = 100
FIELDS = {"twitter_followers": "followers_count", "twitter_listed": "listed_count"}


def parse_users(body: JsonValue, key_field: str) -> dict[str, MetricValues | CrawlError]:
    """Return metrics or an error per user, keyed by lowercase `key_field`. A response can contain both."""
    results: dict[str, MetricValues | CrawlError] = {}
    for error in body.get("errors").to_list(is_optional=True):
        is_not_found = error["type"].to_text().endswith(("resource-not-found", "resource-unavailable", "for-resource"))
        error_type = NotFoundError if is_not_found else TransientError
        results[error["value"].to_text().lower()] = error_type(error["title"].to_text())
    for user in (body.get("data") if results else body["data"]).to_list(is_optional=True):
        results[user[key_field].to_text().lower()] = {
            metric: user["public_metrics"][field].to_count() for metric, field in FIELDS.items()
        }
    return results


def request_metrics(session: Session, accounts: list[str]) -> AccountResults:
    session.client.http.headers["authorization"] = f"Bearer {session.get_secret()}"
    path, key_field = ("users", "id") if is_numeric_id(accounts[0]) else ("users/by", "username")
    keys = {account: account.removeprefix("@") for account in accounts}
    params = {f"{key_field}s": ",".join(keys.values()), "user.fields": "public_metrics"}
    results = session.client.get(path, lambda body: parse_users(body, key_field), **params)
    return {account: results[key.lower()] for account, key in keys.items() if key.lower() in results}


def crawl_source(crawl: Crawl) -> None:
    fetch_metrics(crawl, request_metrics, BATCH_SIZE, group_key=is_numeric_id, is_metered=True)


SOURCE = Source(
    "twitter",
    "Followers and lists on X.",
    crawl_source,
    secret_variables=("X_BEARER_TOKEN",),
    account="twitter",
    probes={"twitter": build_probe(request_metrics, "Nirvana")},
)
