"""Deezer: fan counts. The API needs no key, and returns errors with HTTP 200."""

from functools import partial

from httpx2 import Response

from resources.crawler.errors import NotFoundError, RateLimitError, RequestRejectedError, TransientError, check_status
from resources.crawler.fields import JsonValue, parse_json
from resources.crawler.metrics import AccountResults, MetricValues, build_probe, fetch_metrics
from resources.crawler.source import Session, Source

QUOTA_CODE, BUSY_CODE, NO_DATA_CODE = 4, 700, 800


def check_response(response: Response) -> None:
    check_status(response)
    if error := parse_json(response).get("error"):
        code = error["code"].to_count()
        message = f"error {code}, {error.get('message').to_text(is_optional=True)}"
        errors_by_code = {
            QUOTA_CODE: RateLimitError(message),
            BUSY_CODE: TransientError(message),
            NO_DATA_CODE: NotFoundError("not found"),
        }
        raise errors_by_code.get(code, RequestRejectedError(message))


def parse_artist_metrics(artist: JsonValue, account: str) -> MetricValues:
    artist["id"].verify_identifier(account)
    return {"deezer_fans": artist["nb_fan"].to_count()}


def request_metrics(session: Session, accounts: list[str]) -> AccountResults:
    [account] = accounts
    return {account: session.client.get(f"artist/{account}", partial(parse_artist_metrics, account=account))}


SOURCE = Source(
    "deezer",
    "Fans.",
    partial(fetch_metrics, request_metrics=request_metrics),
    check_response,
    account="deezer",
    probes={"deezer": build_probe(request_metrics, "27")},
)
