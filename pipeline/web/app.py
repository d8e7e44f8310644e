"""The web application: the API and explorer routes, with shared authentication and error handling."""

import socket
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from groundswell.errors import UserError
from groundswell.storage.home import Home
from pipeline.web import schemas
from pipeline.web.api import add_api_routes
from pipeline.web.auth import AccessPolicy, AuthMiddleware
from pipeline.web.explorer import add_explorer_routes, render_error_page
from pipeline.web.queries import UnknownValueError
from pipeline.web.sections import ALL_SECTIONS
from pipeline.web.snapshot import READ_ERRORS, SnapshotProvider, format_read_error

DESCRIPTION = "Read-only results of a Groundswell home. Add `.csv` or `.xlsx` to a route for all of its rows."


def create_app(home: Home, policy: AccessPolicy) -> FastAPI:
    """Create the application for `home`. A simulated home names no real person, so no route of it is personal."""
    # FastAPI's documentation pages load scripts from a CDN, so /api replaces them.
    app = FastAPI(
        title="Groundswell", version=version("groundswell"), description=DESCRIPTION, docs_url=None, redoc_url=None
    )
    snapshots = SnapshotProvider(home)
    add_api_routes(app, snapshots)
    add_explorer_routes(app, snapshots)
    personal_paths = set() if home.read_manifest().is_simulated else _list_personal_paths()
    app.add_middleware(AuthMiddleware, policy=policy, personal_paths=personal_paths)

    def handle_error(request: Request, error: Exception) -> Response:
        status_code, detail = _map_error_to_response(error)
        headers = getattr(error, "headers", None)
        if request.url.path.startswith("/api/") or status_code == 405:
            return JSONResponse({"detail": detail}, status_code, headers)
        return render_error_page(request, snapshots.get_if_current(), status_code, detail)

    for error_type in (UserError, HTTPException, RequestValidationError, ValidationError, *READ_ERRORS):
        app.add_exception_handler(error_type, handle_error)
    return app


def open_socket(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from error


def run_server(app: FastAPI, server_socket: socket.socket) -> None:
    """Serve until interrupted. The access log is off, because URLs contain listener and member names."""
    config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([server_socket])


def _list_personal_paths() -> set[str]:
    paths = set()
    for section in ALL_SECTIONS:
        paths |= {section.get_api_path(query) for query in section.queries if query.is_personal}
        if section.is_personal:
            paths |= {f"/{section.name}", f"/api/{section.name}"}
    return paths


def _map_error_to_response(error: Exception) -> tuple[int, str]:
    """Return the HTTP status code and message for `error`."""
    if isinstance(error, UnknownValueError):
        return 404, str(error)
    if isinstance(error, RequestValidationError | ValidationError):
        return 422, schemas.format_validation_errors(error.errors())
    if isinstance(error, HTTPException):
        details = {
            404: "There is nothing at this URL. /api lists the routes.",
            405: "This server is read-only: use GET.",
        }
        return error.status_code, details.get(error.status_code, error.detail)
    if isinstance(error, READ_ERRORS):
        return 503, format_read_error(error)
    return 503, str(error)
