"""Contract tests that every source of daily metrics must pass, including under service errors."""

from datetime import date, timedelta
from itertools import count, pairwise

import pandas as pd
import pytest

from groundswell.date_range import DateRange
from resources.crawler.crawl import utc_now
from tests.fake_services import KEYS, FakeResponse, get_artist_accounts

METRICS = {
    "deezer": ["fans"],
    "facebook": ["fans", "mentions"],
    "lastfm": ["listeners", "plays"],
    "listenbrainz": ["listens", "listeners"],
    "soundcloud": ["followers"],
    "spotify": ["followers", "popularity"],
    "twitter": ["followers", "listed"],
    "youtube": ["subscribers", "views"],
}
HTML = [("Content-Type", "text/html")]
FAULTS = [
    FakeResponse({}, 429, [("Retry-After", "0")]),
    FakeResponse("", 500),
    FakeResponse("<html><body>Bad gateway</body></html>", 502, HTML),
    FakeResponse("<html><body>Sign in to the network</body></html>", 200, HTML),
    FakeResponse('{"nb_fan": 1', is_truncated=True),
    FakeResponse({}, delay_s=1.5),
    FakeResponse({}),
    FakeResponse(b"\xff\xfe\x00"),
]
SERVICE_FAULTS = {
    "deezer": [FakeResponse({"error": {"type": "Exception", "message": "Quota limit exceeded", "code": 4}})],
    "facebook": [FakeResponse({"error": {"code": 2}}, 400)],
    "lastfm": [FakeResponse({"error": code, "message": "No"}) for code in (8, 11, 16, 29)],
    "youtube": [FakeResponse({"error": {"errors": [{"reason": "rateLimitExceeded"}]}}, 403)],
}
each_source = pytest.mark.parametrize("source", METRICS)


def get_expected_metrics(source, numbers=(1, 2, 3)):
    return {(f"Band {n}", f"{source}_{name}"): 1000 * n + k for n in numbers for k, name in enumerate(METRICS[source])}


def read_metrics(project):
    return project.sql("FROM metrics").set_index(["artist", "metric"]).value.to_dict()


@pytest.mark.parametrize("source", [*METRICS, "wikipedia", "shazam", "musicbrainz"])
def test_crawl_retries_transient_errors(project, services, crawl, source):
    accounts = {} if source == "musicbrainz" else get_artist_accounts(1)
    project.import_rows("roster", pd.DataFrame([{"artist": "Band 1"} | accounts]))
    faults = [*FAULTS, *SERVICE_FAULTS.get(source, ())]
    settings = ['crawl.cities=["se/lund"]', "crawl.history_days=3", f"services.{source}.timeout_s=1"]
    for pending_faults in (faults[:6], faults[6:]):
        services.override_response = lambda request, pending_faults=pending_faults: (
            pending_faults.pop() if pending_faults and request.service == source else None
        )
        result = crawl(source, *settings, f"services.{source}.tries=10")
        assert (result.state, pending_faults) == ("ok", []), result.message
        assert result.row_count
        if source in METRICS:
            assert read_metrics(project) == get_expected_metrics(source, [1])
        project.undo_crawls()


@each_source
def test_failed_crawl_keeps_observations_and_not_found_is_no_failure(project, services, roster, crawl, source):
    result = crawl(source)
    assert (result.state, [(p.item, p.is_failure) for p in result.problems]) == ("ok", [("Band 9", False)])
    assert set(project.sql("FROM metrics").date.dt.date) == {utc_now().date()}
    services.override_response = lambda _: FakeResponse("", 503)
    assert crawl(source).state == "failed"
    assert read_metrics(project) == get_expected_metrics(source)
    assert project.sql("SELECT last_success_at < last_attempt_at AS ok FROM source_status").ok.item()


@each_source
def test_long_retry_after_starts_cooldown(services, roster, crawl, source, monkeypatch):
    services.override_response = lambda request: (
        request.service == source and FakeResponse({}, 429, [("Retry-After", "7200")])
    )
    result = crawl(source, f"services.{source}.connections=1")
    assert result.state == "failed" and "Nothing is sent before" in result.message
    services.override_response = lambda _: None
    assert crawl(source).message == result.message and len(services.get_requests(source)) == 1
    monkeypatch.setattr("resources.crawler.runner.utc_now", lambda: utc_now() + timedelta(hours=3))
    assert crawl(source).state == "ok"


@pytest.mark.parametrize("key", [key for key in KEYS if not key.endswith("_ID")])
def test_invalid_key_aborts_crawl_and_is_redacted(services, roster, crawl, monkeypatch, key):
    monkeypatch.setenv(key, "wrong-secret")
    result = crawl(key.split("_")[0].lower().replace("x", "twitter"))
    assert result.state == "failed" and key in result.message and "wrong-secret" not in result.message
    assert len(services.requests) <= 4


@pytest.mark.parametrize(
    ("source", "response"),
    [
        ("youtube", FakeResponse({"error": {"errors": [{"reason": "quotaExceeded"}]}}, 403)),
        ("spotify", FakeResponse({"error": {"status": 429, "reason": "QUOTA_EXCEEDED"}}, 429)),
        ("facebook", FakeResponse([{"code": 403, "body": '{"error": {"code": 4}}'}] * 4)),
        ("twitter", FakeResponse({"title": "CreditsDepleted"}, 402)),
    ],
)
def test_exhausted_quota_prevents_further_requests(services, roster, crawl, source, response):
    services.override_response = lambda request: request.service == source and response
    assert "used up" in crawl(source).message
    assert crawl(source).state == "failed" and len(services.get_requests(source)) == 1


@pytest.mark.parametrize("source", ["spotify", "soundcloud"])
def test_expired_token_is_refreshed_once(project, services, roster, crawl, source):
    calls = count()
    services.override_response = lambda request: (
        request.service == source and next(calls) == 0 and services.tokens.clear()
    )
    assert crawl(source).state == "ok"
    assert read_metrics(project) == get_expected_metrics(source) and len(services.get_requests("token")) == 2


def test_withheld_metrics_are_null_not_zero(project, services, roster, crawl):
    services.is_restricted = True
    assert "withholds spotify_followers" in {p.item: p.problem for p in crawl("spotify").problems}["Band 1"]
    crawl("youtube")
    non_null_metrics = project.sql("SELECT DISTINCT metric FROM metrics WHERE value IS NOT NULL").metric
    assert list(non_null_metrics) == ["youtube_views"]


def test_failing_artist_does_not_affect_others(project, services, roster, crawl):
    project.import_rows("roster", pd.DataFrame({"artist": ["Band 2"], "spotify": ["tooshort"], "youtube": ["@band2"]}))
    services.override_response = lambda request: request.path == "artist/2" and FakeResponse("", 500)
    assert (crawl("deezer").state, crawl("spotify").state, crawl("youtube").state) == ("partial", "ok", "ok")
    expected = (
        get_expected_metrics("deezer", [1, 3])
        | get_expected_metrics("spotify", [1, 3])
        | get_expected_metrics("youtube")
    )
    assert read_metrics(project) == expected


def test_large_roster_is_batched_and_outage_aborts_crawl(project, services, crawl):
    services.artists = {f"Band {n}": n for n in range(1, 121)}
    project.import_rows(
        "roster", pd.DataFrame([{"artist": name} | get_artist_accounts(n) for name, n in services.artists.items()])
    )
    for source, requests in {"spotify": 3, "youtube": 3, "facebook": 3, "twitter": 2, "listenbrainz": 1}.items():
        assert (crawl(source).row_count, len(services.get_requests(source))) == (240, requests)
    # X bills per user, so a second crawl on one day fetches nothing.
    assert (crawl("twitter").row_count, crawl("twitter").state) == (0, "ok")
    services.override_response = lambda _: FakeResponse("", 500)
    assert "seems to be down" in crawl("deezer").message and len(services.get_requests("deezer")) < 4 * 20


def test_plus_in_name_resolves_to_correct_artist(project, services, crawl):
    services.artists["Ann + Bo"] = 7
    project.import_rows("roster", pd.DataFrame({"artist": ["Ann + Bo"]}))
    crawl("lastfm")
    assert read_metrics(project)["Ann + Bo", "lastfm_listeners"] == 7000


def test_page_views_backfill_and_then_fetch_only_new_days(project, services, roster, crawl):
    crawl("wikipedia", date_range=DateRange(date(2020, 2, 11), date(2020, 2, 14)))
    assert list(project.sql("FROM metrics WHERE artist = 'Band 2' ORDER BY date").value) == [2011, 2012, 0, 2014]
    crawl("wikipedia", "crawl.history_days=40")
    days = project.sql("FROM metrics WHERE artist = 'Band 2' AND year(date) > 2020 ORDER BY date").date
    assert len(days) >= 39 and all((b - a).days == 1 for a, b in pairwise(days))
    assert crawl("wikipedia", "crawl.history_days=40").row_count == 0


def test_charts_are_fetched_once_a_week(project, services, crawl):
    settings = ['crawl.countries=["Sweden"]', 'crawl.genres=["dub"]', 'crawl.cities=["United States/new-york-city"]']
    for expected in ((1000, 2), (0, 0)):
        assert (crawl("lastfm", *settings).row_count, crawl("shazam", *settings).row_count) == expected
    assert services.get_requests("shazam")[0].path == "top-50/united-states/new-york-city"
    top = project.sql("SELECT place, artist, track, count FROM charts WHERE rank = 1 ORDER BY place")
    assert top.astype(object).fillna("").to_numpy().tolist() == [
        ["New York City", "Band 1", 'A "B" side', ""],
        ["Sweden", "Top 1", "", 899],
    ]
    assert project.sql("SELECT max(rank) AS n FROM tag_artists WHERE tag = 'dub'").n.item() == 500
