"""The manual's commands work, its links lead somewhere, and its reference pages are current."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path
from urllib.parse import quote

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sql
import typer
from starlette.testclient import TestClient
from typer.testing import CliRunner

import groundswell
from groundswell.settings import Settings, iterate_settings
from pipeline import reference
from pipeline.cli import app, sources
from pipeline.web.app import create_app
from pipeline.web.auth import AccessPolicy
from resources.crawler.runner import get_sources as all_sources
from resources.lake.commits import commit_manifest
from tests.fake_services import FakeServices

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(page for page in ROOT.glob("docs/**/*.md") if page.parent.name != "reference")]
# These run until stopped, or take a minute. Here they are only parsed; other tests and `.ci/wheel` run them.
LONG_RUNNING = ("serve", "ui", "demo", "worker")
# In this order, in a home that starts empty, where there is no result to rebuild or to copy.
WRITING_COMMANDS = ("import", "track", "crawl", "merge", "split", "undo", "forget", "publish")
QUICK_HIT_SETTINGS = ("hits.folds=1", "hits.splits=2", "hits.ensemble_epochs=2", "hits.ensemble_songs=100")
TOKEN = "correct-horse-battery"
OTHER_FILE_NAMES = {"metrics": "readings", "connections": "links"}


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def find_commands(page):
    lines = [line for block in find_code_blocks(page, "sh") for line in re.sub(r"\n +", " ", block).splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("groundswell ")]


@pytest.fixture
def working_directory(project, demo_home, monkeypatch):
    """The files that the manual names, and a home that already holds their rows, which saves most work."""
    monkeypatch.chdir(project.directory)
    monkeypatch.setenv("GROUNDSWELL_HOME", str(project.home.path))
    shutil.copytree(demo_home.lake, project.home.lake)
    manifest = project.home.read_manifest().model_copy(update={"is_simulated": False})
    commit_manifest(project.home, manifest)
    for file in demo_home.path.glob("simulated/*/*"):
        if file.suffix in (".csv", ".parquet"):
            duckdb.sql(f"FROM '{file}' LIMIT 300").to_csv(f"{OTHER_FILE_NAMES.get(file.stem, file.stem)}.csv")
    duckdb.sql("FROM 'roster.csv' LIMIT 3").df().to_excel("roster.xlsx", index=False, engine="xlsxwriter")
    Path("releases.csv").write_text("artist,date,name\nBig Thief,2025-06-01,Album\nNirvana (US),2025-06-02,Album\n")
    Path("~").mkdir()
    Path("~/Music").symlink_to(demo_home.path / "simulated/audio")
    with zipfile.ZipFile("my_spotify_data.zip", "w") as archive:
        play = {"endTime": "2025-06-01 10:00", "artistName": "A", "trackName": "B", "msPlayed": 99_000}
        archive.writestr("StreamingHistory0.json", json.dumps([play]))
    with sql.create_engine(f"sqlite:///{project.home.path}/site.db").begin() as site:
        site.exec_driver_sql("CREATE TABLE users AS SELECT 'ann' AS id, 'fan' AS role")
    with FakeServices() as services:
        services.artists = {"Sierra Ferrell": 1, "Big Thief": 2, "Nirvana": 415}
        site_settings = [
            'site.url = "sqlite:///site.db"',
            'site.queries.members = "SELECT id AS member, role FROM users"',
        ]
        lines = [
            demo_home.settings_file.read_text(),
            services.build_settings_toml(),
            *site_settings,
            "crawl.history_days = 3",
        ]
        project.home.settings_file.write_text("\n".join(lines))
        monkeypatch.setenv("HOME", str(Path("~").resolve()))
        yield


def test_the_manuals_commands_work(working_directory, project):
    commands = list(dict.fromkeys(tuple(command) for page in PAGES for command in find_commands(page)))
    assert len(commands) > 40
    artist = project.sql("SELECT min(artist) AS artist FROM artist_popularity").artist.item()
    empty_home = project.directory / "empty"
    shutil.copytree(project.home.path, empty_home, ignore=shutil.ignore_patterns("lake"))
    order = ("run", None, *WRITING_COMMANDS)
    for command in sorted(commands, key=lambda words: order.index(words[0] if words[0] in order else None)):
        name, *arguments = [word.replace("/tmp/", "").replace("Taylor Swift", artist) for word in command]
        if name in LONG_RUNNING:
            typer.main.get_group(app).commands[name].make_context(name, arguments)
        else:
            arguments += ["--home", str(empty_home)] * (name in WRITING_COMMANDS)
            arguments += [f"--set={setting}" for setting in QUICK_HIT_SETTINGS] * ("--set" in arguments)
            result = CliRunner().invoke(app, [name, *arguments], catch_exceptions=False)
            assert result.exit_code == 0, (name, arguments, result.output)


def test_commands_in_running_text_exist():
    commands = typer.main.get_group(app).commands
    mentions = {text for page in PAGES for text in re.findall(r"`groundswell ([a-z][^`]*)`", page.read_text())}
    assert len(mentions) > 10
    for name, *arguments in map(str.split, mentions):
        options = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word for word in arguments if word.startswith("--")} <= options, (name, arguments)


def test_the_import_example_prints_its_summary(project):
    page, path = ROOT / "docs/importing.md", project.directory / "charts.csv"
    path.write_text(find_code_blocks(page, "csv")[0])
    result = CliRunner().invoke(app, ["import", "charts", str(path), "--home", str(project.home.path)])
    assert find_code_blocks(page, "text")[0] in result.output
    assert project.sql("SELECT count(DISTINCT (artist, track)), max(count) FROM charts").values.tolist() == [
        [2, 501020]
    ]


def test_the_site_engineers_requests_work(demo_home):
    text = (ROOT / "docs/guides/site-engineer.md").read_text(encoding="utf-8")
    with groundswell.connect(demo_home.path) as db:
        [(member, song)] = db.sql("SELECT member, song FROM ratings ORDER BY ALL LIMIT 1").fetchall()
    client = TestClient(create_app(demo_home, AccessPolicy(TOKEN)), headers={"Authorization": f"Bearer {TOKEN}"})
    urls = re.findall(r"`(/api/recommend/\S+)`", text)
    assert len(urls) == 5
    for url in urls:
        response = client.get(url.replace("=27", f"={quote(member)}").replace("=311", f"={quote(song)}"))
        assert response.raise_for_status().json()["items"], url


def test_the_example_subject_works(project, tmp_path):
    """Follows docs/extending.md in a copy of the source."""
    page, checkout = ROOT / "docs/extending.md", tmp_path / "checkout"
    for package in ("groundswell", "resources", "assets", "pipeline"):
        shutil.copytree(ROOT / package, checkout / package)
    shutil.copy(ROOT / "dagster.yaml", checkout)
    (checkout / "groundswell/reach").mkdir()
    for name, source in re.findall(
        r"^`(\S+\.py)`[^\n]*\n\n```python\n(.*?)```", page.read_text(), re.DOTALL | re.MULTILINE
    ):
        (checkout / name).write_text(source)
    registry = checkout / "groundswell/subjects.py"
    [entry] = find_code_blocks(page, "text")
    registry.write_text(registry.read_text().replace("    )\n}\n", f"{entry}    )\n}}\n"))
    project.import_rows(
        "listens", pd.DataFrame({"listener": ["a", "b"], "artist": "A", "track": "T", "listened_at": "2024-01-01"})
    )
    for arguments in (("run", "reach"), ("sql", "FROM artist_reach", "--format", "csv")):
        command = [sys.executable, "-m", "pipeline.cli", *project.build_command(*arguments)[1:]]
        output = subprocess.check_output(command, cwd=checkout, text=True)
    assert output == "artist,listener_count\nA,2\n"


def test_the_notebook_example_works(demo_home, monkeypatch):
    monkeypatch.setenv("GROUNDSWELL_HOME", str(demo_home.path))
    exec(find_code_blocks(ROOT / "docs/guides/researcher.md", "python")[0], names := {})
    assert names["scores"].gap0.between(0, 100).all() and len(names["scores"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
        assert (page.parent / target).exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text(encoding="utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    setting_names = [name for name, _, _ in iterate_settings(Settings())]
    for name in re.findall(rf"`((?:{'|'.join(Settings.model_fields)})\.[a-z_.]+)(?: ?=[^`]*)?`", text):
        assert name in setting_names or name.endswith((".md", ".py", ".html", ".csv")), name
    for block in find_code_blocks(page, "toml"):
        Settings.model_validate(tomllib.loads(block))


def test_the_reference_is_current():
    for name, text in reference.render_pages().items():
        assert (ROOT / "docs/reference" / name).read_text(encoding="utf-8") == text, "Run `make docs`."
    assert re.findall(r"\w+", sources.SOURCES_HELP.replace(" or ", " ")) == sorted(all_sources())
