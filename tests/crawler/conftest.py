import pandas as pd
import pytest

from resources.crawler.runner import get_sources, run_crawl
from resources.lake.transactions import Lake
from resources.normalization import normalize_inputs
from tests.fake_services import KEYS, FakeServices, get_artist_accounts


@pytest.fixture
def services(project, monkeypatch):
    """The fake services, with the project's settings and API keys configured for them."""
    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)
    with FakeServices() as fake_services:
        project.home.path.mkdir()
        project.home.settings_file.write_text(
            fake_services.build_settings_toml() + "crawl.countries = []\ncrawl.genres = []\n"
        )
        yield fake_services


@pytest.fixture
def crawl(project, services):
    """Crawl one source without Dagster."""

    def crawl_source(source, *settings, date_range=None):
        lake = Lake(project.home, settings)
        result = run_crawl(lake, get_sources()[source], date_range, ("deezer", "wikipedia"))
        normalize_inputs(lake)
        return result

    return crawl_source


@pytest.fixture
def roster(project, services):
    """A roster of three artists that exist in the fake services, and one that does not."""
    project.import_rows(
        "roster", pd.DataFrame([{"artist": f"Band {n}"} | get_artist_accounts(n) for n in (1, 2, 3, 9)])
    )
