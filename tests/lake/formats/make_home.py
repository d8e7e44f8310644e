"""`python -m tests.lake.formats.make_home` makes the archive of a made-up home in the current format."""

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import pandas as pd

from groundswell.social import ListeningSimulator
from groundswell.storage.manifest import FORMAT_VERSION
from groundswell.subjects import get_tables
from pipeline.crawl_runner import crawl_sources
from resources.lake.erasure import forget_person
from resources.lake.transactions import Lake
from tests.conftest import Project
from tests.fake_services import KEYS, FakeServices, generate_histories

PLAIN_TABLES = {
    "roster": {"artist": ["Band 1", "Band 2", "Nobody"], "genre": ["dub", "folk", "dub"]},
    "aliases": {"artist": ["Bänd 1"], "same_as": ["Band 1"]},
    "places": {"place": ["Sweden"], "region": ["north"], "population": [10_000_000]},
    "members": {"member": ["Zoë", "bo"], "role": ["artist", "fan"]},
    "connections": {"source": ["bo"], "target": ["Zoë"], "kind": ["follow"]},
    "ratings": {"member": ["bo", "bo", "Zoë"], "song": ["a", "b", "a"], "rating": [4, None, 2.5]},
    "feedback": {"member": ["bo"], "song": ["a"], "kind": ["save"]},
}
SETTINGS = ("hits.first_listens = 10", "hits.horizon_days = 60", "hits.top_share = 0.2", "hits.folds = 1")
INPUT_VIEWS = ("listens", "friends", "metrics", "charts", "tags", "artist_accounts", "ratings")


def compute_table_digest(project, name, columns):
    cells = ", ".join(f'"{column}"::VARCHAR' for column in columns)
    return hashlib.sha256(
        project.sql(f"SELECT {cells} FROM {name} ORDER BY ALL").to_csv(header=False).encode()
    ).hexdigest()


def make_home(project):
    os.environ.update(KEYS)
    simulator = ListeningSimulator(
        listen_count=25_000, listener_count=60, song_count=500, frontier_count=20, friendship_count=200
    )
    for kind, path in simulator.write_files(project.directory):
        project.import_rows(kind, path)
    for kind, columns in PLAIN_TABLES.items():
        project.import_rows(kind, pd.DataFrame(columns))
    project.home.settings_file.write_text("\n".join([*SETTINGS, 'crawl.seeds = ["User0"]', ""]))
    project.run("hits")
    with FakeServices() as services:
        services.listens, services.friends = generate_histories(3, 20), {"User0": ["User1", "User2"]}
        small_crawl = ['crawl.countries=["Sweden"]', 'crawl.genres=["dub"]', "crawl.history_days=5"]
        crawl_sources(project.home, overrides=[*services.build_settings_toml().splitlines(), *small_crawl])
    forget_person(Lake(project.home), "User2")
    Lake(project.home).delete_replaced_files()
    names = [name for name, table in get_tables().items() if table.kind != "derived"] + list(INPUT_VIEWS)
    columns = {name: list(project.sql(f"FROM {name} LIMIT 0")) for name in names}
    expected = {
        name: {"columns": column_names, "digest": compute_table_digest(project, name, column_names)}
        for name, column_names in columns.items()
    }
    (project.home.path / "expected.json").write_text(json.dumps(expected, indent=1))
    shutil.rmtree(project.home.dagster)
    for catalog in (project.home.catalog_file, *project.home.lake.glob("catalog.*")):
        catalog.unlink()
    shutil.make_archive(str(Path(__file__).with_name(f"home-{FORMAT_VERSION}")), "xztar", project.home.path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        make_home(Project(Path(directory)))
