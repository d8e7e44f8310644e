"""Account lookups, renames, history gaps, terms, `crawl --check` and webhook formats."""

import time
from datetime import date, timedelta

import pytest
from typer.testing import CliRunner

from groundswell.inputs.accounts import parse_account
from groundswell.inputs.settings import CrawlSettings, ServicesSettings, resolve_service_settings
from pipeline.cli import app
from resources import webhook
from resources.crawler.checks import check_sources
from resources.crawler.roster import track_artists
from resources.crawler.runner import get_sources
from resources.lake.transactions import Lake
from tests.fake_services import FakeResponse, generate_histories, get_artist_accounts


def read_accounts(project):
    return dict(project.sql("SELECT service, account FROM artist_accounts").values)


@pytest.mark.parametrize(
    ("service", "url", "expected"),
    [
        ("facebook", "https://facebook.com/p/Name-100012345/", "100012345"),
        ("facebook", "https://facebook.com/groups/fans", None),
        ("twitter", "https://twitter.com/i/user/2244994945", "2244994945"),
        ("twitter", "https://x.com/intent/user?screen_name=band", "band"),
        ("soundcloud", "https://soundcloud.com/label/sets/album", None),
        ("soundcloud", "https://soundcloud.com/100000", "@100000"),
    ],
)
def test_profile_url_gives_account(service, url, expected):
    assert parse_account(service, url) == expected


def test_commercial_lookup_uses_wikidata_alone(project, services):
    lake = Lake(project.home, ["crawl.is_commercial=true"])
    track_artists(lake, ["Band 2"])
    assert read_accounts(project)["wikipedia"] == "en:Band/2" and not services.get_requests("musicbrainz")
    assert "is_licensed" in get_sources()["deezer"].get_enable_hint(lake.settings)
    track_artists(lake, ["Band 2"], ["deezer=777"])
    assert read_accounts(project) == {"deezer": "777"}


def test_merged_id_namesakes_and_releases(project, services, crawl):
    services.artists["Band 1 (2)"] = 4
    old_mbid, new_mbid = (get_artist_accounts(n)["musicbrainz"] for n in (8, 4))
    services.merged_mbids[old_mbid] = new_mbid
    track_artists(Lake(project.home), [old_mbid])
    assert read_accounts(project)["musicbrainz"] == new_mbid
    assert "several artists" in crawl("lastfm").problems[0].problem and project.sql("FROM metrics").empty
    assert (crawl("releases").row_count, crawl("releases").row_count) == (2, 0)
    assert dict(project.sql("SELECT name, year(date) FROM events").values) == {"Debut": 2020, "Single": 2022}


def test_renamed_article_adds_both_titles(project, services, roster, crawl):
    services.renames[1] = ("New_name", date.today() - timedelta(5))
    crawl("wikipedia", "crawl.history_days=10")
    views = project.sql("FROM metrics WHERE artist = 'Band 1' AND day(date) <> 13")
    assert len(views) >= 9 and (views.value == 1000 + views.date.dt.day).all()
    assert "en:New_name" in set(project.sql("FROM artist_accounts").account)


@pytest.mark.parametrize(("source", "setting"), [("lastfm", "seeds"), ("listenbrainz", "listenbrainz_seeds")])
def test_backdated_listens_and_ended_friendships(project, services, crawl, source, setting, monkeypatch):
    services.listens = generate_histories(1, 4500) | {"Friend": []}
    services.friends = {"User0": ["Friend"], "Friend": ["User0"]}
    crawl(source, f'crawl.{setting}=["User0"]')
    assert len(project.sql("FROM friendships")) == 1
    services.listens["User0"] += [(int(time.time()) - 200 * 86400, "Band 1", "Backdated"), (1, "Undated", "Play")]
    services.friends = {}
    monkeypatch.setattr("resources.crawler.social_crawl.SocialCrawl._is_due", lambda *_: True)
    result = crawl(source, f'crawl.{setting}=["User0"]')
    assert not result.problems and len(project.sql("FROM listens")) == 4501
    assert project.sql("FROM friendships").empty and project.sql("FROM connections").empty


def test_bisection_finds_a_gap_without_fetching_the_history_again(project, services, crawl, monkeypatch):
    services.listens = generate_histories(1, 16_000)
    crawl("lastfm", 'crawl.seeds=["User0"]')
    services.listens["User0"].append((int(time.time()) - 200 * 86400, "Band 1", "Backdated"))
    services.requests.clear()
    monkeypatch.setattr("resources.crawler.social_crawl.SocialCrawl._is_due", lambda *_: True)
    crawl("lastfm", 'crawl.seeds=["User0"]')
    page_sizes = [int(r.params["limit"]) for r in services.requests if r.params["method"] == "user.getRecentTracks"]
    assert len(project.sql("FROM listens")) == 16_001
    assert len(page_sizes) <= 12 and sum(page_sizes) < 4000


@pytest.mark.parametrize(
    ("service", "contact", "max_requests_per_minute"),
    [
        ("wikipedia", "", 10),
        ("wikidata", "", 10),
        ("wikipedia", "me@example.org", 200),
        ("listenbrainz", "", 60),
        ("musicbrainz", "", 60),
        ("lastfm", "", 60),
        ("deezer", "", 600),
    ],
)
def test_default_rates_obey_the_documented_limits(service, contact, max_requests_per_minute):
    settings = resolve_service_settings(CrawlSettings(contact=contact), ServicesSettings(), service)
    assert 60 * settings.requests_per_second <= max_requests_per_minute


def test_a_response_about_another_artist_is_not_stored(project, services, roster, crawl):
    services.override_response = lambda _: FakeResponse({"id": 1, "nb_fan": 5})
    problems = crawl("deezer").problems
    assert project.sql("SELECT artist, value FROM metrics").values.tolist() == [["Band 1", 5]]
    assert len(problems) == 3 and all("not the requested one" in problem.problem for problem in problems)


def test_listenbrainz_histories_need_no_token_when_popularity_does(project, services, roster, crawl):
    services.listens = generate_histories(1, 30)
    services.override_response = lambda request: "popularity" in request.path and FakeResponse({}, 401)
    result = crawl("listenbrainz", 'crawl.listenbrainz_seeds=["User0"]')
    assert len(project.sql("FROM listens")) == 30 and "LISTENBRAINZ_TOKEN" in result.problems[0].problem


def test_facebook_stops_at_its_hourly_quota(project, services, roster, crawl):
    result = crawl("facebook", "services.facebook.max_pages_per_hour=2")
    assert project.sql("FROM metrics").artist.nunique() == 2 and "Nothing is sent before" in result.message


def test_unfillable_gap_is_reported_once(project, services, crawl):
    services.listens = generate_histories(1, 203)
    profile = FakeResponse({"user": {"name": "User0", "playcount": "1500"}})
    services.override_response = lambda request: request.params.get("method") == "user.getInfo" and profile
    first, second = (crawl("lastfm", 'crawl.seeds=["User0"]') for _ in range(2))
    assert "1,297" in first.problems[0].problem and "User0" not in first.message and not second.problems
    assert not project.sql("FROM crawled_listeners").has_all_listens.item()


def test_check_names_changed_field_and_empty_source_fails(project, services, roster, crawl):
    services.override_response = lambda request: request.service == "deezer" and FakeResponse({"id": 1, "fans": 5})
    settings = project.home.load_settings()
    sources = [source for source in get_sources().values() if not source.get_enable_hint(settings)]
    checks = check_sources(project.home, settings, sources)
    [failure] = [check for check in checks if not check.has_passed]
    assert "nb_fan" in failure.message and len(services.requests) <= len(checks) + 3
    services.artists = {}
    assert crawl("listenbrainz").state == "failed"


def test_webhook_formats_keep_names_as_text():
    urls = ("https://hooks.slack.com/s", "https://discord.com/api/webhooks/1/a", "https://a.logic.azure.com/w")
    slack, discord, teams = (
        webhook.build_payload(webhook.detect_format(url), ["@everyone <!here> *x*", "y" * 3000], {}) for url in urls
    )
    assert not slack["mrkdwn"] and "<" not in slack["text"] and "@everyone" not in discord["content"]
    assert len(discord["content"]) == 2000 and discord["allowed_mentions"] == {"parse": []}
    assert teams["attachments"][0]["content"]["body"][0]["inlines"][0]["type"] == "TextRun"


def test_track_prompts_for_contact_once_and_for_a_namesake(project, services, monkeypatch):
    monkeypatch.setattr("pipeline.cli.sources._is_interactive", lambda: True)
    services.artists["Band 1 (2)"] = 4
    home = ["--home", str(project.home.path)]
    result = CliRunner().invoke(app, ["track", "Band 1", *home], input="me@example.org\n2\n", catch_exceptions=False)
    assert "SE, Group, since 1990, no. 4" in result.output and read_accounts(project)["deezer"] == "4"
    assert "me@example.org" in services.requests[-1].headers["user-agent"]
    assert "email" not in CliRunner().invoke(app, ["track", "Band 2", *home], catch_exceptions=False).output
    result = CliRunner().invoke(app, ["crawl", "--check", *home], catch_exceptions=False)
    assert "reachable" in result.output and project.sql("FROM metrics").empty
