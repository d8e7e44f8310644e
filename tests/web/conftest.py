"""Homes and servers: the demo, a copy with special characters in every name, a cut of real data, and an empty one."""

import shutil
from urllib.parse import urlsplit

import duckdb
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import groundswell
from groundswell.storage.home import Home
from tests.conftest import Project, start_server

SPECIAL_PREFIX = """=<img src=x onerror=alert(1)></script>"'/../\\&#?%2F+{0}$q 夜 שלום """
BROWSER_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser")  # The first takes half the CPU time.
NAME_COLUMNS = {
    *("artist", "neighbor_artist", "track", "title", "album", "song", "similar_song", "place", "leader", "follower"),
    *("listener", "influencer", "member", "key_member", "similar_member", "source", "target", "label", "tag"),
    "other_place",
}


@pytest.fixture(scope="session")
def special_home(demo_home, tmp_path_factory):
    """A copy of the demo's results with `SPECIAL_PREFIX` before every name, which avoids running each subject again."""
    home = Home(tmp_path_factory.mktemp("special") / "home")
    shutil.copytree(demo_home.lake, home.lake)
    with duckdb.connect() as db:
        for file in home.lake.glob("*/*.parquet"):
            rows = db.read_parquet(str(file))
            if names := ", ".join(
                f"if({name} = '', '', $prefix || {name}) AS {name}" for name in NAME_COLUMNS.intersection(rows.columns)
            ):
                renamed = db.sql(
                    f"SELECT * REPLACE ({names}) FROM rows", params={"prefix": SPECIAL_PREFIX}
                ).to_arrow_table()
                db.from_arrow(renamed).to_parquet(str(file))
    return home


@pytest.fixture(scope="session")
def special_prefix():
    return SPECIAL_PREFIX


@pytest.fixture(scope="session")
def demo_client(demo_home):
    with start_server(demo_home) as client:
        yield client


@pytest.fixture(scope="session")
def special_client(special_home):
    with start_server(special_home) as client:
        yield client


@pytest.fixture(scope="session")
def empty_client(tmp_path_factory):
    with start_server(Home(tmp_path_factory.mktemp("empty") / "home")) as client:
        yield client


@pytest.fixture(scope="session")
def real_project(data, tmp_path_factory):
    """Half a year of four countries' top 50, and six stars' page views, up to the release of "Folklore"."""
    project = Project(tmp_path_factory.mktemp("real"))
    charts_sql = f"""FROM '{data}/charts/countries.csv.gz'
        WHERE place IN ('br', 'de', 'gb', 'us') AND week >= '2020-02-01' AND rank <= 50"""
    stars = ("Taylor Swift", "Eminem", "ABBA", "Adele", "Lady Gaga", "Ariana Grande")
    views_sql = f"""FROM '{data}/metrics/wikipedia_daily.csv.gz'
        WHERE artist IN {stars} AND date BETWEEN '2020-01-01' AND '2020-08-05'"""
    with duckdb.connect() as db:
        project.import_rows("charts", db.sql(charts_sql).df())
        project.import_rows("metrics", db.sql(views_sql).df())
    project.import_rows("roster", pd.DataFrame({"artist": ["Taylor Swift", "Eminem"], "genre": ["Pop", "Hip hop"]}))
    project.import_rows("events", pd.DataFrame({"artist": ["Taylor Swift"], "date": "2020-07-24", "name": "Folklore"}))
    project.run("popularity", "trends", "places")
    return project


@pytest.fixture(scope="session")
def real_client(real_project):
    with start_server(real_project.home) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    if not (executable := next(filter(None, map(shutil.which, BROWSER_NAMES)), None)):
        pytest.skip("There is no Chromium on the PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """A browser tab that fails its test on any console error, dialog or non-loopback request."""
    with browser.new_context() as context:
        tab, errors = context.new_page(), []
        tab.on("console", lambda message: message.type == "error" and errors.append((tab.url, message.text)))
        tab.on("pageerror", lambda error: errors.append((tab.url, error.message)))
        tab.on("dialog", lambda dialog: (errors.append((tab.url, "a dialog")), dialog.dismiss()))
        tab.on(
            "request",
            lambda request: urlsplit(request.url).hostname in ("127.0.0.1", None) or errors.append(request.url),
        )
        yield tab
        assert not errors


@pytest.fixture(scope="session")
def db(demo_home):
    with groundswell.connect(demo_home.path) as connection:
        yield connection
