"""Authentication, caching, and responses while the home changes."""

import io
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import orjson
import pandas as pd
import pytest
from starlette.testclient import TestClient

from groundswell.inputs.crawls import CRAWLS
from groundswell.recommend.tables import SIMILAR_MEMBERS
from pipeline.web.app import create_app
from pipeline.web.auth import AccessPolicy
from pipeline.web.cache import RowCache, RowCacheRegistry
from pipeline.web.context import open_context
from pipeline.web.queries import fetch_page
from pipeline.web.report import write_report
from pipeline.web.sections import ALL_SECTIONS, recommend
from pipeline.web.snapshot import Snapshot, SnapshotProvider
from resources.lake.transactions import Lake
from tests.conftest import start_server

TOKEN = "correct-horse-battery"
ENTITY_PATHS = ("/artist", "/song")
SUFFIXES = ("", ".csv", ".xlsx")


def round_trip_json(value):
    return orjson.loads(orjson.dumps(value))


def _list_paths_naming(client, requests, name):
    paths = []
    for path, params in requests:
        response = client.get(path, params=params)
        parts = [response.content]
        if path.endswith(".xlsx") and response.is_success:
            with ZipFile(io.BytesIO(response.content)) as archive:
                parts = list(map(archive.read, archive.namelist()))
        if any(name.encode() in part for part in parts):
            paths.append(path)
    return paths


def make_ratings(members):
    rows = [(name, f"song {(index + step) % 30}", 5) for index, name in enumerate(members) for step in range(4)]
    return pd.DataFrame(rows, columns=["member", "song", "rating"])


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000")),
        *((host, 400) for host in ("example.com", "localhost.example.com", "example.com@localhost", "[", "0.0.0.0")),
    ],
)
def test_the_host_header_is_checked(empty_client, host, status):
    assert {empty_client.get(path, headers={"Host": host}).status_code for path in ("/", "/api/overview/totals")} == {
        status
    }


def test_write_methods_return_405(empty_client):
    for method in ("POST", "PUT", "DELETE"):
        assert empty_client.request(method, "/api/hits/candidates").status_code == 405


@pytest.mark.parametrize(("token", "message"), [("", "needs a token"), ("short", "too easy to guess")])
def test_non_loopback_host_requires_token(project, token, message):
    project.home.path.mkdir()
    process = project.run_cli("serve", "--host", "0.0.0.0", env=os.environ | {"GROUNDSWELL_TOKEN": token}, timeout=60)
    assert process.returncode == 1
    assert message in process.stderr


def test_token_is_required_on_every_route(project):
    with start_server(project.home, os.environ | {"GROUNDSWELL_TOKEN": TOKEN}) as client:
        for path in ("/", "/openapi.json", "/static/layout.css", "/api/hits/candidates.csv"):
            for invalid_header in ("", "Bearer", f"Bearer {TOKEN}x", "Basic !", TOKEN):
                assert client.get(path, headers={"Authorization": invalid_header}).status_code == 401
            assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}", "Host": "music.test"}).is_success
            assert client.get(path, auth=("anyone", TOKEN)).is_success


def test_only_the_generated_token_opens_what_names_people(project):
    times = pd.date_range("2024-01-01", periods=2)
    project.import_rows(
        "listens", pd.DataFrame({"listener": ["zelda", "bob"], "artist": "A", "track": "T", "listened_at": times})
    )
    project.import_rows("friends", pd.DataFrame({"listener": ["zelda"], "friend": ["bob"]}))
    project.run("social", "recommend", settings=["social.shuffles=2"])
    values = {"listener": "zelda", "member": "zelda", "artist": "A", "track": "T", "q": "zel", "name": "A"}
    requests = [
        (path, {parameter.name: values[parameter.name] for parameter in item.parameters if parameter.name in values})
        for section in ALL_SECTIONS
        for item, path in (
            *((page, section.get_page_path(page)) for page in section.pages),
            *((query, section.get_api_path(query) + suffix) for query in section.queries for suffix in SUFFIXES),
        )
    ]
    with start_server(project.home, os.environ | {"GROUNDSWELL_RECOMMEND_TOKEN": TOKEN}) as client:
        token = client.headers.pop("Authorization").removeprefix("Bearer ")
        assert not _list_paths_naming(client, requests, "zelda")
        assert client.get("/artist?name=A").is_success and client.get("/song?track=T").is_success
        assert client.get("/popularity").is_success and client.get("/social").status_code == 401
        site_headers = {"Authorization": f"Bearer {TOKEN}"}
        assert client.get("/api/recommend/songs?member=bob", headers=site_headers).is_success
        assert client.get("/api/recommend/similar-members?member=bob", headers=site_headers).status_code == 403
        assert client.get("/", params={"token": TOKEN}).status_code == 401
        assert client.get("/", params={"token": token}).status_code == 303
        assert "zelda" in client.get("/search?q=zel").text and client.get("/social").is_success
        entity_requests = [request for request in requests if request[0].removeprefix("/api").startswith(ENTITY_PATHS)]
        tables = (f"/api/{name}{suffix}" for name in ("artist/listeners", "song/cascade") for suffix in SUFFIXES)
        assert set(_list_paths_naming(client, entity_requests, "zelda")) == {*ENTITY_PATHS, *tables}


def test_port_in_use_gives_one_line_error(project, empty_client):
    project.home.path.mkdir()
    process = project.run_cli("serve", "--port", empty_client.base_url.port, timeout=60)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "Try another --port" in process.stderr


def test_cache_and_lake_return_same_rows(demo_home):
    snapshot = Snapshot(demo_home)
    for query in (query for section in ALL_SECTIONS for query in section.queries if query.cached_table):
        cache = RowCache.from_query(snapshot, query)
        names = list(cache.entries)
        for name in (names[0], names[len(names) // 2], names[-1]):
            with open_context(snapshot, {query.parameters[0].name: name}) as context:
                for limit, offset in ((1000, 0), (3, 2), (5, 1000)):
                    rows = fetch_page(context, query, None, limit, offset)
                    assert round_trip_json(cache.get_page(name, limit, offset)) == round_trip_json(
                        (rows.items, rows.total)
                    )


def test_page_beyond_cached_rows_is_a_cache_miss(demo_home, monkeypatch):
    monkeypatch.setattr("pipeline.web.cache.MAX_ROWS_PER_KEY", 5)
    cache = RowCache.from_query(Snapshot(demo_home), recommend.SIMILAR_MEMBERS)
    rows, total = round_trip_json(cache.get_page("ada.amp", 3, 2))
    assert ([row["rank"] for row in rows], total) == ([3, 4, 5], 10)
    assert cache.get_page("ada.amp", 3, 3) is None


def test_server_responds_during_run_and_then_serves_new_results(project, special_prefix):
    new_member, members = f"{special_prefix}newcomer", [f"member {number}" for number in range(30)]

    def get_songs(member):
        return client.get("/api/recommend/songs", params={"member": member})

    with start_server(project.home) as client, ThreadPoolExecutor() as pool:
        assert "groundswell import ratings" in client.get("/recommend").text
        project.import_rows("ratings", make_ratings(members))
        assert "There is data" in client.get("/recommend").text
        assert client.get("/api/community/ranks", params={"member": "member 3"}).json()["total"] == 0
        project.run("recommend")
        assert "/community/member?member=member+3" in client.get("/recommend", params={"member": "member 3"}).text
        project.import_rows("ratings", make_ratings([new_member]))
        assert not get_songs(new_member).json()["is_known_member"]
        assert "stale" in {row["status"] for row in client.get("/api/overview/subjects").json()["items"]}
        assert "have changed since these results" in client.get("/recommend").text

        run, totals = pool.submit(project.run, "recommend"), []
        while not run.done():
            totals.append(get_songs("member 3").json()["total"])
            time.sleep(0.02)
        run.result()
        assert set(totals) == {10}
        stored = project.sql("SELECT song FROM recommendations WHERE member = ? ORDER BY rank", new_member)
        assert [row["song"] for row in get_songs(new_member).json()["items"]] == list(stored.song) != []

        subprocess.run(project.build_command("forget", "member 3"), check=True)
        assert not get_songs("member 3").json()["is_known_member"]


def test_cache_is_invalidated_when_files_change(project, demo_home):
    shutil.copytree(demo_home.lake, project.home.lake)
    snapshots, caches = SnapshotProvider(project.home), RowCacheRegistry()

    def wait_for_cache():
        for _ in range(600):
            if cache := caches.get_if_ready(snapshots.get_latest(), recommend.SIMILAR_MEMBERS):
                return cache
            time.sleep(0.1)
        raise TimeoutError

    assert "ada.amp" in wait_for_cache().entries
    with Lake(project.home).begin_transaction() as transaction:
        transaction.replace_rows(SIMILAR_MEMBERS, transaction.read(SIMILAR_MEMBERS).filter("member <> 'ada.amp'"))
        transaction.commit()
    assert "ada.amp" not in wait_for_cache().entries


def test_corrupt_file_returns_503_only_for_its_routes(project, demo_home):
    shutil.copytree(demo_home.lake, project.home.lake)
    next(project.home.lake.glob("similar_songs/*.parquet")).write_bytes(b"torn")
    with TestClient(
        create_app(project.home, AccessPolicy(TOKEN)), headers={"Authorization": f"Bearer {TOKEN}"}
    ) as client:
        broken = client.get("/api/recommend/similar-songs", params={"song": "Amber Anchor"})
        assert broken.status_code == 503
        assert "`groundswell run` rebuilds it" in broken.json()["detail"]
        assert client.get("/api/recommend/songs", params={"member": "ada.amp"}).is_success


def test_a_failed_crawl_shows_with_its_last_success(project):
    now = pd.Timestamp.now("UTC").tz_localize(None)
    crawls = {"source": "deezer", "crawled_at": [now - pd.Timedelta(days=3), now], "state": ["ok", "failed"]}
    with Lake(project.home).begin_transaction() as transaction:
        transaction.append_rows(
            CRAWLS, pd.DataFrame(crawls).assign(row_count=0, failure_count=1, message="ada timed out")
        )
        transaction.commit()
    client = TestClient(create_app(project.home, AccessPolicy(TOKEN)), headers={"Authorization": f"Bearer {TOKEN}"})
    (source,) = client.get("/api/overview/sources").json()["items"]
    assert (source["source"], source["status"], source["days_ago"]) == ("deezer", "failed", 3)
    assert "ada timed out" in client.get("/").text
    report = write_report(project.home).read_text(encoding="utf-8")
    assert "failed" in report
    assert "ada timed out" not in report
