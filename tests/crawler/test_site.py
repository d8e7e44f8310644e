"""Tests snapshots of a site's database. `.ci/run` starts the servers, and exports their URLs."""

import os

import pytest
import sqlalchemy as sql

from groundswell.errors import UserError
from resources.lake.snapshots import accept_snapshot
from resources.lake.transactions import Lake

QUERIES = [
    "site.queries.members=\"SELECT name AS member, role FROM people WHERE name LIKE '%'\"",
    'site.queries.ratings="SELECT name AS member, song, stars AS rating, rated_at FROM stars"',
]
DRIVERS = {"mysql": "mysql+pymysql", "postgresql": "postgresql+psycopg2", "sqlite": "sqlite"}


@pytest.fixture(params=["sqlite", "mysql", "postgresql"])
def site(request, tmp_path, monkeypatch):
    """The `site.url` override for a test database, and a function that executes statements in it."""
    variable = f"GROUNDSWELL_TEST_{request.param.upper()}"
    if request.param != "sqlite" and variable not in os.environ:
        pytest.skip(f"{variable} does not name a database to test with")
    url = sql.make_url(os.environ.get(variable) or f"sqlite:///{tmp_path}/site.db")
    monkeypatch.setenv("GROUNDSWELL_SITE_PASSWORD", url.password or "")
    engine = sql.create_engine(url.set(drivername=DRIVERS[request.param]), poolclass=sql.NullPool)

    def execute_statements(*statements):
        with engine.begin() as connection:
            return [connection.exec_driver_sql(statement).rowcount for statement in statements]

    execute_statements(
        *(f"DROP TABLE IF EXISTS {table}" for table in ("people", "stars")),
        "CREATE TABLE people (name VARCHAR(40), role VARCHAR(10))",
        "CREATE TABLE stars (name VARCHAR(40), song INTEGER, stars DECIMAL(5, 3), rated_at TIMESTAMP NULL)",
        "INSERT INTO people VALUES ('Zoë 🎸', 'Artist'), ('bo', 'fan')",
        "INSERT INTO stars VALUES ('bo', 7, 4.125, '2024-03-01 10:00:00'), ('bo', 8, 2, NULL), ('bo', 9, NULL, NULL)",
    )
    return (
        f'site.url="{sql.URL.create(url.drivername, url.username, None, url.host, url.port, url.database)}"',
        execute_statements,
    )


def test_snapshot_replaces_previous_snapshot(project, crawl, site):
    url, execute_statements = site
    result = crawl("site", url, *QUERIES)
    assert result.state == "ok" and "1 rows of site.queries.ratings were left out" in result.message
    assert project.sql("FROM members ORDER BY role").values.tolist() == [["Zoë 🎸", "artist"], ["bo", "fan"]]
    ratings = project.sql("SELECT song, rating, coalesce(rated_at::TEXT, '') FROM ratings ORDER BY song")
    assert ratings.values.tolist() == [["7", 4.125, "2024-03-01 10:00:00"], ["8", 2, ""]]
    execute_statements("DELETE FROM stars")
    assert "groundswell accept" in crawl("site", url, *QUERIES).message and len(project.sql("FROM ratings")) == 2
    accept_snapshot(Lake(project.home), int(project.sql("FROM site_snapshots WHERE state = 'held'").batch.item()))
    assert project.sql("FROM ratings").empty and list(project.sql("FROM imports").kind).count("members") == 1


def test_queries_are_read_only_and_fail_independently(project, crawl, site):
    url, execute_statements = site
    result = crawl(
        "site", url, 'site.queries.feedback="DELETE FROM stars"', 'site.queries.connections="SELECT 1"', *QUERIES
    )
    assert (result.state, result.failure_count) == ("partial", 2) and len(project.sql("FROM members")) == 2
    assert execute_statements("DELETE FROM stars") == [3]


@pytest.mark.parametrize("site", ["mysql", "postgresql"], indirect=True)
def test_password_is_accepted_only_from_environment(crawl, site, monkeypatch):
    monkeypatch.setenv("GROUNDSWELL_SITE_PASSWORD", "wrong-secret")
    result = crawl("site", site[0], *QUERIES)
    assert (
        result.state == "failed"
        and "GROUNDSWELL_SITE_PASSWORD" in result.message
        and "wrong-secret" not in result.message
    )
    with pytest.raises(UserError, match="remove the password") as error:
        crawl("site", 'site.url="mysql://me:hunter2@127.0.0.1/site"')
    assert "hunter2" not in str(error.value)
