"""The JSON API: a typed, paginated route for each query, and a route for imported audio files."""

from pathlib import Path
from typing import Annotated, Any

import fastapi
import orjson
from fastapi import FastAPI
from fastapi.responses import FileResponse, Response
from starlette.concurrency import run_in_threadpool

from pipeline.web import schemas
from pipeline.web.cache import RowCacheRegistry
from pipeline.web.context import open_context
from pipeline.web.downloads import add_download_route
from pipeline.web.queries import Row, UnknownValueError, fetch_page, resolve_parameters
from pipeline.web.sections import ALL_SECTIONS
from pipeline.web.snapshot import Snapshot, SnapshotProvider
from pipeline.web.specs import Query, Section

ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    404: {"model": schemas.Problem, "description": "The home has no results for a name that was given."},
    422: {"model": schemas.Problem, "description": "A parameter is missing, unknown or wrong."},
}
_AUDIO_MEDIA_TYPES = {
    **{f".{name}": f"audio/{name}" for name in ("aac", "aiff", "flac", "ogg", "wav")},
    **{".aif": "audio/aiff", ".m4a": "audio/mp4", ".mp3": "audio/mpeg", ".oga": "audio/ogg", ".opus": "audio/ogg"},
}


def add_api_routes(app: FastAPI, snapshots: SnapshotProvider) -> None:
    @app.get("/api/health", name="health", tags=["overview"], summary="Whether the server is up")
    async def get_health() -> dict[str, bool]:
        return {"is_up": True}

    caches = RowCacheRegistry()
    routes = [(section, query) for section in ALL_SECTIONS for query in section.queries]
    # Starlette matches routes in order, so register the cached, most requested ones first.
    for section, query in sorted(routes, key=lambda pair: not (pair[1].cached_table or pair[1].add_json_route)):
        if query.add_json_route:
            query.add_json_route(app, section.get_api_path(query), snapshots.home)
        else:
            _add_json_route(app, snapshots, caches, section, query)
    add_download_route(app, snapshots)

    @app.get(
        "/api/audio/file",
        name="audio_file",
        tags=["audio"],
        response_class=FileResponse,
        responses=ERROR_RESPONSES,
        summary="A recording",
    )
    def get_audio_file(
        path: Annotated[schemas.Name, fastapi.Query(description="As `tracks` gives it.")],
    ) -> FileResponse:
        """Only a file that was imported, and that proved to be audio."""
        with open_context(snapshots.get_latest(), {"path": path}) as context:
            if not context.fetch_all("SELECT 1 FROM modelled_tracks WHERE path = $path"):
                raise UnknownValueError(
                    f"path={path!r} is not an imported and analysed audio file. /api/audio/tracks lists them."
                )
        if not Path(path).is_file():
            raise UnknownValueError(f"path={path!r} no longer exists. Import the file from its new location.")
        # Always set the media type, so that a browser never renders the file as HTML.
        return FileResponse(
            path, media_type=_AUDIO_MEDIA_TYPES.get(Path(path).suffix.lower(), "application/octet-stream")
        )


def _add_json_route(
    app: FastAPI, snapshots: SnapshotProvider, caches: RowCacheRegistry, section: Section, query: Query
) -> None:
    def read_from_cache(request_params: Any) -> Response | None:
        snapshot = snapshots.get_if_current()
        if snapshot is None or (cache := caches.get_if_ready(snapshot, query)) is None:
            return None
        page = cache.get_page(
            getattr(request_params, query.parameters[0].name), request_params.limit, request_params.offset
        )
        return _build_json_response(*page, request_params, snapshot) if page else None

    def read_from_lake(request_params: Any) -> Response:
        snapshot = snapshots.get_latest()
        with open_context(snapshot, resolve_parameters(snapshot, query.parameters, vars(request_params))) as context:
            rows = fetch_page(context, query, request_params.sort, request_params.limit, request_params.offset)
        return _build_json_response(rows.items, rows.total, request_params, snapshot)

    async def get_rows(request_params: Any) -> Response:
        if query.cached_table and not request_params.sort and (response := read_from_cache(request_params)):
            return response
        return await run_in_threadpool(read_from_lake, request_params)

    get_rows.__annotations__["request_params"] = Annotated[schemas.build_api_params(query), fastapi.Query()]
    app.get(
        section.get_api_path(query),
        tags=[section.name],
        summary=query.title,
        description=query.description,
        operation_id=f"{section.name}_{query.name}".replace("-", "_"),
        response_model=schemas.build_response_model(section.name, query),
        responses=ERROR_RESPONSES,
    )(get_rows)


def _build_json_response(
    items: list[Row] | orjson.Fragment, total: int, request_params: Any, snapshot: Snapshot
) -> Response:
    pagination = {"total": total, "limit": request_params.limit, "offset": request_params.offset}
    body = {"items": items, **pagination, "is_simulated": snapshot.manifest.is_simulated}
    return Response(orjson.dumps(body, option=orjson.OPT_NAIVE_UTC | orjson.OPT_UTC_Z), media_type="application/json")
