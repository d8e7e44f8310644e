"""Access control and security headers.

A token from the environment is required everywhere. Without one, the server answers only on loopback, and a token that
it generates is required for whatever names listeners or members.
"""

import base64
import os
import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from pathlib import PurePosixPath
from typing import Self
from urllib.parse import quote, unquote, urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from groundswell.errors import UserError
from pipeline.web.context import can_read_people

TOKEN_VARIABLE, RECOMMEND_TOKEN_VARIABLE = "GROUNDSWELL_TOKEN", "GROUNDSWELL_RECOMMEND_TOKEN"
RECOMMEND_PATHS = ("/api/recommend/songs", "/api/recommend/similar-songs")
MIN_TOKEN_LENGTH = 16

_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY.encode()),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


@dataclass(frozen=True)
class AccessPolicy:
    token: str
    is_generated: bool = False
    recommend_token: str | None = None  # Opens only `RECOMMEND_PATHS`.

    @classmethod
    def from_environment(cls, host: str) -> Self:
        """Raise `UserError` if a non-loopback `host` has no token, or if a token is too short."""
        token, recommend_token = (os.environ.get(name) or None for name in (TOKEN_VARIABLE, RECOMMEND_TOKEN_VARIABLE))
        if token is None and not is_loopback(host):
            raise UserError(
                f"--host {host!r} is reachable from other machines, so it needs a token. "
                f"Set {TOKEN_VARIABLE} to {MIN_TOKEN_LENGTH} or more random characters, or leave --host out."
            )
        for name, value in ((TOKEN_VARIABLE, token), (RECOMMEND_TOKEN_VARIABLE, recommend_token)):
            if value is not None and len(value) < MIN_TOKEN_LENGTH:
                raise UserError(
                    f"{name} has {len(value)} characters, which is too easy to guess. "
                    f"Use {MIN_TOKEN_LENGTH} or more random characters."
                )
        if token and token == recommend_token:
            raise UserError(f"{RECOMMEND_TOKEN_VARIABLE} equals {TOKEN_VARIABLE}, so it would open everything.")
        return cls(token or secrets.token_urlsafe(24), is_generated=token is None, recommend_token=recommend_token)


class AuthMiddleware:
    """ASGI middleware that applies an `AccessPolicy`, and adds security headers to each response.

    `personal_paths` are the paths of the routes that name people. They cover `PATH.SUFFIX` and `PATH/…` too.
    """

    def __init__(self, app: ASGIApp, policy: AccessPolicy, personal_paths: Collection[str]) -> None:
        self.app, self.policy, self.personal_paths = app, policy, personal_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = HTTPConnection(scope)
        offered_token = _parse_token(request.headers.get("authorization", "").encode("latin-1"))
        # Browsers send a host's cookies to all of its ports, so each server has its own name for one.
        cookie_name = f"groundswell_token_{scope['server'][1]}"
        is_signed_in = self._is_token(offered_token) or self._is_token(
            unquote(request.cookies.get(cookie_name, "")).encode()
        )
        response = self._check_host(request) or self._sign_in(request, cookie_name)
        if not response and not is_signed_in:
            response = self._check_request(request, offered_token)
        with can_read_people.set(is_signed_in or not self.personal_paths):
            return await (response or self.app)(scope, receive, send_with_headers)

    def _is_token(self, offered_token: bytes) -> bool:
        return secrets.compare_digest(offered_token, self.policy.token.encode())

    def _check_host(self, request: HTTPConnection) -> Response | None:
        """Reject other host names, through which a web page could read the open routes by DNS rebinding."""
        if not self.policy.is_generated or _is_loopback_header(request.headers.get("host", "").encode("latin-1")):
            return None
        detail = f"Address this server as localhost or 127.0.0.1. Under any other name it needs {TOKEN_VARIABLE}."
        return JSONResponse({"detail": detail}, 400)

    def _sign_in(self, request: HTTPConnection, cookie_name: str) -> Response | None:
        """For `/?token=TOKEN`, set a cookie and redirect, so that the token leaves the address bar."""
        if request.scope["path"] != "/" or "token" not in request.query_params:
            return None
        if not self._is_token(request.query_params["token"].encode()):
            return JSONResponse({"detail": "That token is wrong. Use the link that `serve` printed last."}, 401)
        response = RedirectResponse("/", 303)
        response.set_cookie(cookie_name, quote(self.policy.token), httponly=True, samesite="lax")
        return response

    def _check_request(self, request: HTTPConnection, offered_token: bytes) -> Response | None:
        """For a request without the main token, return an error response, or None if it is allowed."""
        path, recommend_token = request.scope["path"], self.policy.recommend_token
        if recommend_token and secrets.compare_digest(offered_token, recommend_token.encode()):
            detail = f"This token opens only {' and '.join(RECOMMEND_PATHS)}."
            return None if path in RECOMMEND_PATHS else JSONResponse({"detail": detail}, 403)
        detail = "Send the token as `Authorization: Bearer TOKEN`, or in a browser as the password, with any name."
        if not self.policy.is_generated:
            challenge = 'Basic realm="Groundswell", charset="UTF-8"'
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": challenge})
        route_path = PurePosixPath(path.partition(".")[0])
        if not any(str(prefix) in self.personal_paths for prefix in (route_path, *route_path.parents)):
            return None
        detail = (
            "This names listeners or members. Sign in with the link that `groundswell serve` printed, "
            "or send its token as `Authorization: Bearer TOKEN`."
        )
        response_type = JSONResponse if path.startswith("/api/") else PlainTextResponse
        content = {"detail": detail} if response_type is JSONResponse else detail
        return response_type(content, 401, {"WWW-Authenticate": "Bearer"})


@lru_cache(64)
def _is_loopback_header(host: bytes) -> bool:
    with suppress(ValueError):
        return b"@" not in host and is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    return False


def _parse_token(authorization: bytes) -> bytes:
    """Return the Bearer token or the Basic password of an `Authorization` header, or b"" if it has neither."""
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials if scheme.lower() == b"bearer" else b""
