"""HTTP client for one service, with rate limiting, retries and OAuth token refresh."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import httpx2
from httpx2 import Response
from pyrate_limiter import Limiter, Rate
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from groundswell.inputs.settings import ServiceSettings, TokenServiceSettings
from resources.crawler.errors import (
    AuthError,
    CrawlAbortedError,
    NotFoundError,
    QuotaExhaustedError,
    RateLimitError,
    RequestRejectedError,
    TransientError,
    UnreachableError,
    check_status,
    parse_retry_delay_s,
)
from resources.crawler.fields import JsonValue, parse_json

MAX_RETRY_DELAY_S = 60  # A longer requested delay aborts the crawl.
MAX_RESPONSE_BYTES = 64_000_000
INTERVAL_MARGIN = 1.03  # Allows for network jitter, which can shorten the interval between arrivals.


@dataclass(frozen=True, repr=False)
class OAuthCredentials:
    """OAuth client credentials. `scheme` precedes the token in the Authorization header."""

    id: str
    secret: str
    scheme: str = "Bearer"


class Client:
    """A thread-safe client. The caller holds the source's lock, so the rate limit also holds across processes."""

    def __init__(
        self, service: ServiceSettings, contact: str = "", check_response: Callable[[Response], None] = check_status
    ) -> None:
        self.service, self.check_response = service, check_response
        self.credentials: OAuthCredentials | None = None
        self.http = httpx2.Client(
            headers={"user-agent": f"Groundswell/{version('groundswell')} ({contact or 'open music research'})"},
            timeout=service.timeout_s,
        )
        self.abort_event = threading.Event()
        interval_ms = max(1, round(1000 * INTERVAL_MARGIN / service.requests_per_second))
        self._limiter = Limiter(Rate(1, interval_ms), buffer_ms=1)
        # The previous holder of the source's lock may have just sent a request.
        self._limiter.try_acquire()
        self._suspended_until = 0.0
        self._token = ""
        self._token_lock = threading.Lock()

    def close(self) -> None:
        self.http.close()
        self._limiter.close()

    def get[Parsed](
        self, path: str, parse: Callable[[JsonValue], Parsed], /, *, base_url: str = "", **params: Any
    ) -> Parsed:
        """Send a GET request and return `parse` of its JSON body. A `ShapeError` is retried."""
        return self.send_request("GET", path, lambda response: parse(parse_json(response)), base_url, params=params)

    def send_request[Parsed](
        self, method: str, path: str, parse: Callable[[Response], Parsed], base_url: str = "", **request: Any
    ) -> Parsed:
        """Send a request to `path` under `base_url` or the service URL, with retries, and return `parse(response)`."""
        base_url = base_url or self.service.url
        url = f"{base_url.rstrip('/')}/{path}" if path else base_url
        return self._call_with_retries(lambda: parse(self._send_authorized(method, url, request)))

    def _call_with_retries[Parsed](self, send_once: Callable[[], Parsed]) -> Parsed:
        """Retry `TransientError` with exponential backoff. A persistent `RateLimitError` aborts the crawl."""
        retrying = Retrying(
            retry=retry_if_exception_type(TransientError),
            stop=stop_after_attempt(self.service.tries),
            wait=wait_exponential(multiplier=self.service.first_pause_s, max=MAX_RETRY_DELAY_S),
            sleep=self._sleep_unless_aborted,
            reraise=True,
        )
        try:
            return retrying(send_once)
        except RateLimitError as error:
            raise CrawlAbortedError(f"still rate-limited after tries={self.service.tries} ({error})") from None

    def _send_authorized(self, method: str, url: str, request: dict[str, Any]) -> Response:
        if self.credentials is None:
            return self._send_rate_limited(method, url, self.check_response, request)
        token = self._token or self._refresh_token(self.credentials, "")
        try:
            return self._send_rate_limited(
                method, url, self.check_response, request | {"headers": {"authorization": token}}
            )
        # The token has probably expired. A second `AuthError`, with a new token, propagates.
        except AuthError:
            new_token = self._refresh_token(self.credentials, token)
            return self._send_rate_limited(
                method, url, self.check_response, request | {"headers": {"authorization": new_token}}
            )

    def _refresh_token(self, credentials: OAuthCredentials, expired_token: str) -> str:
        """Refresh the OAuth token only if it still equals `expired_token`, and return the current token.

        Token requests are rate-limited, so concurrent threads must send only one.
        """
        assert isinstance(self.service, TokenServiceSettings)
        with self._token_lock:
            if self._token == expired_token:
                request = {"auth": (credentials.id, credentials.secret), "data": {"grant_type": "client_credentials"}}
                try:
                    response = self._send_rate_limited("POST", self.service.token_url, check_status, request)
                except (RequestRejectedError, NotFoundError) as error:
                    raise AuthError(f"the token request failed: {error}") from None
                token = parse_json(response)["access_token"].to_text()
                self._token = f"{credentials.scheme} {token}"
            return self._token

    def _send_rate_limited(
        self, method: str, url: str, check_response: Callable[[Response], None], request: dict[str, Any]
    ) -> Response:
        self._wait_for_rate_limit()
        response = self._read_response(method, url, request)
        if response.headers.get("x-ratelimit-remaining") == "0":
            self._suspend_requests(min(parse_retry_delay_s(response) or 0, MAX_RETRY_DELAY_S))
        try:
            check_response(response)
        except RateLimitError as error:
            retry_delay_s = 4 * self.service.first_pause_s if error.retry_delay_s is None else error.retry_delay_s
            if retry_delay_s > MAX_RETRY_DELAY_S:
                message = f"the service requires a delay of {retry_delay_s:.0f} s ({error})"
                raise QuotaExhaustedError(message, retry_delay_s) from None
            self._suspend_requests(retry_delay_s)
            raise
        return response

    def _read_response(self, method: str, url: str, request: dict[str, Any]) -> Response:
        """Stream the response. `timeout_s` covers the entire body, so a slow stream cannot block the crawl."""
        deadline, body = time.monotonic() + self.service.timeout_s, bytearray()
        try:
            with self.http.stream(method, url, follow_redirects=method == "GET", **request) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if time.monotonic() > deadline:
                        raise TransientError(f"the response exceeded timeout_s={self.service.timeout_s:g}")
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise RequestRejectedError(
                            f"the response exceeds the limit of {MAX_RESPONSE_BYTES // 10**6} MB"
                        )
        # The exception text can contain the request with its API key, so only the type is reported.
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            raise UnreachableError(f"no response ({type(error).__name__})") from None
        headers = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
        return Response(response.status_code, headers=headers, content=bytes(body), history=response.history)

    def _wait_for_rate_limit(self) -> None:
        while True:
            self._sleep_unless_aborted(self._suspended_until - time.monotonic())
            self._limiter.try_acquire()
            if self._suspended_until <= time.monotonic() and not self.abort_event.is_set():
                return

    def _suspend_requests(self, seconds: float) -> None:
        self._suspended_until = max(self._suspended_until, time.monotonic() + seconds)

    def _sleep_unless_aborted(self, seconds: float) -> None:
        if self.abort_event.wait(max(seconds, 0)):
            raise CrawlAbortedError("the crawl was aborted")
