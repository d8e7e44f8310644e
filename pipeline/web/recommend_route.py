"""`/api/recommend/songs`: ranks songs at request time, with the home's stored recommender held in memory."""

import asyncio
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import parse_qs

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from fastapi import FastAPI, Request
from fastapi.responses import Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from groundswell.errors import UserError
from groundswell.inputs.raw import FORGOTTEN
from groundswell.recommend.tables import RECOMMENDER_MODEL
from groundswell.storage.home import Home
from groundswell.storage.manifest import DataFile, Manifest
from resources.lake.parquet import is_intact

if TYPE_CHECKING:
    from groundswell.recommend.recommender import Recommender

MAX_NAMES, MAX_LIMIT = 1000, 1000
_REPEATED = ("liked_song", "exclude_song", "exclude_artist")
_MAX_INLINE_COST = 100  # A request with more names and rows than this is scored off the event loop.

Name = Annotated[str, Field(max_length=1000)]
Names = Annotated[list[Name], Field(max_length=MAX_NAMES)]


class SongRow(BaseModel):
    rank: int
    song: str = Field(description="The song's name or id on the site.")
    artist: str | None
    title: str | None
    reason: str = Field(description="Why, in words for the member. It never names another member.")
    predicted_rating: float | None
    score: float = Field(description="Orders one list. It does not compare between lists.")


class SongsResponse(BaseModel):
    items: list[SongRow]
    total: int = Field(description="Songs ranked: `offset` plus `limit`, and at least `recommend.count`.")
    limit: int
    offset: int
    is_known_member: bool = Field(description="False if the last run did not have the member.")
    unknown_songs: list[str] = Field(description="Liked or excluded songs that the last run did not have.")
    unknown_artists: list[str] = Field(description="Excluded artists that the last run did not have.")
    is_simulated: bool


class ErrorResponse(BaseModel):
    detail: str


_SORT_KEYS = tuple(f"{sign}{name}" for name in SongRow.model_fields for sign in ("", "-"))


class SongsRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    member: Name = Field("", description="The member's name or id. Omit it for a visitor.")
    liked_song: Names = Field(default_factory=list, description="A song liked since the last run. It repeats.")
    exclude_song: Names = Field(default_factory=list, description="A song to leave out. It repeats.")
    exclude_artist: Names = Field(default_factory=list, description="An artist to leave out. It repeats.")
    limit: int = Field(None, ge=1, le=MAX_LIMIT, description="Songs to return. Default: `recommend.count`.")  # type: ignore[assignment]
    offset: int = Field(0, ge=0, le=MAX_LIMIT, description="Songs to skip.")
    sort: Literal[_SORT_KEYS] = Field(None, description="A field to sort by; with a minus before it, largest first.")  # type: ignore[valid-type]


@dataclass(frozen=True)
class LoadedModel:
    recommender: Recommender | None  # None if the home has none.
    files: list[DataFile]
    forgotten_count: int
    is_simulated: bool


class ModelProvider:
    """Follows the home's stored recommender.

    The first request after a run loads the new model, while concurrent requests use the previous one. After `forget`,
    every request waits, because the previous model holds the erased member.
    """

    def __init__(self, home: Home) -> None:
        self._home, self._manifest_path = home, home.manifest_file
        self._loaded = LoadedModel(None, [], 0, is_simulated=False)
        self._loaded_version: tuple[int, ...] | None = None
        self._manifest_version: tuple[int, ...] | None = None
        self._manifest = Manifest()
        self._load_lock = asyncio.Lock()

    async def get_model(self) -> LoadedModel:
        version = self._get_manifest_version()
        if version == self._loaded_version:
            return self._loaded
        if version != self._manifest_version:
            self._manifest, self._manifest_version = self._home.read_manifest(), version
        is_usable = self._loaded.recommender and self._loaded.forgotten_count == self._manifest.count_rows(
            FORGOTTEN.name
        )
        if self._load_lock.locked() and is_usable:
            return self._loaded
        async with self._load_lock:
            if self._manifest_version != self._loaded_version:
                manifest, loading_version = self._manifest, self._manifest_version
                self._loaded = await run_in_threadpool(self._load_model, manifest)
                self._loaded_version = loading_version
            return self._loaded

    def _get_manifest_version(self) -> tuple[int, ...]:
        try:
            stat = self._manifest_path.stat()
        except FileNotFoundError:
            return ()
        return stat.st_ino, stat.st_mtime_ns, stat.st_size

    def _load_model(self, manifest: Manifest) -> LoadedModel:
        files = manifest.get_state(RECOMMENDER_MODEL).files
        recommender = self._loaded.recommender if files == self._loaded.files else self._read_recommender(files)
        return LoadedModel(recommender, files, manifest.count_rows(FORGOTTEN.name), manifest.is_simulated)

    def _read_recommender(self, files: list[DataFile]) -> Recommender | None:
        if not files:
            return None
        from groundswell.recommend.recommender import Recommender  # numba and SciPy would slow the server's start.

        if not all(is_intact(self._home.lake, file) for file in files):
            raise UserError("A file of recommender_model is corrupt or missing. `groundswell run` rebuilds it.")
        tables = (pq.read_table(self._home.lake / file.path, use_threads=False) for file in files)
        parts = sorted(
            ((part.as_py(), data.as_buffer()) for table in tables for part, data in zip(*table.columns, strict=True)),
            key=itemgetter(0),
        )
        stream = pa.BufferOutputStream()
        for _, data in parts:
            stream.write(data)
        recommender = Recommender.from_bytes(stream.getvalue())
        recommender.warm_up()
        return recommender


def add_songs_route(app: FastAPI, path: str, home: Home) -> None:
    models = ModelProvider(home)
    parameters = [
        {"name": name, "in": "query", "required": False, "description": schema.pop("description"), "schema": schema}
        for name, schema in SongsRequest.model_json_schema()["properties"].items()
    ]
    for parameter in parameters:
        parameter["schema"].pop("default", None)

    @app.get(
        path,
        tags=["recommend"],
        summary="Recommended songs",
        operation_id="recommend_songs",
        openapi_extra={"parameters": parameters},
        response_model=SongsResponse,
        responses={code: {"model": ErrorResponse} for code in (404, 422, 503)},
    )
    async def get_songs(http_request: Request) -> Response:
        """Best first. Never a song that the member has, has just liked or excludes. A new member gets a list too."""
        request, model = _parse_request(http_request.scope["query_string"]), await models.get_model()
        if model.recommender is None:
            detail = "The home has no recommender. Run `groundswell run recommend`."
            return Response(orjson.dumps({"detail": detail}), 404, media_type="application/json")
        name_count = len(request.liked_song) + len(request.exclude_song) + 10 * len(request.exclude_artist)
        if name_count + request.offset + (request.limit or 0) > _MAX_INLINE_COST:
            body = await run_in_threadpool(_build_response_body, model.recommender, request)
        else:
            body = _build_response_body(model.recommender, request)
        return Response(orjson.dumps(body | {"is_simulated": model.is_simulated}), media_type="application/json")


def _parse_request(query_string: bytes) -> SongsRequest:
    """FastAPI's own parsing of a query model inspects every field on each request, and costs more than the scoring."""
    values = parse_qs(query_string.decode(errors="replace"), keep_blank_values=True)
    return SongsRequest.model_validate(
        {name: items if name in _REPEATED else items[-1] for name, items in values.items()}
    )


def _build_response_body(recommender: Recommender, request: SongsRequest) -> dict[str, Any]:
    limit = request.limit or recommender.count
    result = recommender.recommend(
        request.member,
        liked_songs=request.liked_song,
        exclude_songs=request.exclude_song,
        exclude_artists=request.exclude_artist,
        limit=max(request.offset + limit, recommender.count),
    )
    items = result.items
    if request.sort:
        key = request.sort.lstrip("-")
        with_value = [item for item in items if item[key] is not None]
        without_value = [item for item in items if item[key] is None]
        items = sorted(with_value, key=itemgetter(key), reverse=request.sort.startswith("-")) + without_value
    page = {"items": items[request.offset : request.offset + limit], "total": len(items)}
    return result._asdict() | page | {"limit": limit, "offset": request.offset}
