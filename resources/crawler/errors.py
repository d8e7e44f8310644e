"""Exceptions for unsuccessful service responses, and their mapping from HTTP status codes."""

import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from httpx2 import Response


class CrawlError(Exception):
    """Base class of the errors that a request to a service can raise."""

    @property
    def summary(self) -> str:
        """The text for logs and the webhook. It never names a listener or member."""
        return str(self)


class NotFoundError(CrawlError):
    """The artist or listener does not exist or is private. Recorded as a problem, but not counted as a failure."""


class RequestRejectedError(CrawlError):
    """The request is invalid and is not retried. Other requests may still succeed."""


class ForbiddenError(RequestRejectedError):
    """The service denies access to the requested item."""


class TransientError(CrawlError):
    """A temporary failure. The client retries the request."""


class UnreachableError(TransientError):
    """No response arrived."""


class ShapeError(TransientError):
    """A field of the response is missing or mistyped. It is retried, since proxies also send wrong bodies."""


class WrongSubjectError(TransientError):
    """The response is about another artist, listener or chart than the request."""


class RateLimitError(TransientError):
    """The rate limit was exceeded. The client suspends all requests for `retry_delay_s` seconds, then retries."""

    def __init__(self, message: str, retry_delay_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_delay_s = retry_delay_s


class CrawlAbortedError(CrawlError):
    """Aborts the crawl of the current source."""


class AuthError(CrawlAbortedError):
    """The service rejected the credentials."""


class QuotaExhaustedError(CrawlAbortedError):
    """The quota is exhausted for `retry_delay_s` seconds or, if that is None, until midnight UTC."""

    def __init__(self, message: str, retry_delay_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_delay_s = retry_delay_s


def check_status(response: Response) -> None:
    """Raise the `CrawlError` that matches the status code, unless it is 2xx.

    Sources whose error bodies are more specific inspect the body before calling this.
    """
    status, message = response.status_code, f"HTTP {response.status_code}"
    if status == 429 or (status == 503 and "retry-after" in response.headers):
        raise RateLimitError(message, parse_retry_delay_s(response))
    if status >= 500 or status == 408:
        raise TransientError(message)
    if status == 401:
        raise AuthError(message)
    if status == 402:
        raise QuotaExhaustedError(f"{message}: the credits are used up")
    if status == 403:
        raise ForbiddenError(message)
    # An HTML error page comes from a proxy, not from the service.
    if status in (404, 410) and "html" not in response.headers.get("content-type", ""):
        raise NotFoundError("not found")
    if not response.is_success:
        raise RequestRejectedError(message)


def parse_retry_delay_s(response: Response) -> float | None:
    """Return the delay in seconds from Retry-After or a rate-limit reset header; None if absent or malformed."""
    headers = response.headers
    header_value = headers.get("retry-after") or headers.get("x-ratelimit-reset-in") or ""
    try:
        if not header_value:
            return float(headers["x-rate-limit-reset"]) - time.time()
        if header_value[0].isdigit():
            return float(header_value)
        return (parsedate_to_datetime(header_value) - datetime.now(UTC)).total_seconds()
    except KeyError, ValueError, TypeError:
        return None
