"""`track`, `crawl`, `status`, and the schedules and sensors."""

import json
from datetime import date, timedelta

import dagster as dg
import pandas as pd
import pytest

from groundswell.date_range import DateRange
from groundswell.errors import UserError
from pipeline.build import build_definitions
from pipeline.crawl_runner import crawl_sources
from pipeline.instance import open_instance
from resources import webhook
from resources.crawler.crawl import utc_now
from resources.crawler.roster import track_artists
from resources.lake.io_manager import LakeResource
from resources.lake.transactions import Lake
from tests.fake_services import KEYS, FakeResponse, generate_histories, get_artist_accounts


def read_accounts(project):
    return project.sql("FROM artist_accounts").set_index(["artist", "service"]).account.to_dict()


def build_project_definitions(project):
    return build_definitions(LakeResource(home=str(project.home.path)))


def run_request(project, job_name, request):
    job = build_project_definitions(project).resolve_job_def(job_name)
    with open_instance(Lake(project.home)) as instance:
        return job.execute_in_process(
            request.run_config,
            instance=instance,
            partition_key=request.partition_key,
            asset_selection=request.asset_selection,
            raise_on_error=False,
        )


def test_track_crawl_run_builds_timeline_without_api_keys(project, services, monkeypatch):
    for name in KEYS:
        monkeypatch.delenv(name)
    settings = project.home.settings_file
    settings.write_text(settings.read_text().replace("countries = []", 'countries = ["se", "Germany"]'))
    busy_responses = 4 * [FakeResponse("", 503)]
    services.override_response = lambda request: (
        (request.service == "musicbrainz" and busy_responses and busy_responses.pop())
        or (request.service == "wikidata" and FakeResponse("", 403))
    )
    assert project.run_cli("track", "Band 1").returncode == 0
    assert "non-commercial" in project.run_cli("crawl").stderr
    assert project.sql("FROM metrics WHERE metric = 'deezer_fans'").value.item() == 1000
    assert project.sql("FROM charts WHERE service = 'apple' AND day_count = 1").track.nunique() == 3
    services.override_response = lambda _: None
    for arguments in (("track", "Band 2"), ("crawl",), ("run",)):
        result = project.run_cli(*arguments)
        assert result.returncode == 0, result.stderr
    assert set(project.sql("FROM metrics").metric.str.partition("_")[0]) == {"deezer", "listenbrainz", "wikipedia"}
    assert len(project.sql("FROM artist_popularity WHERE artist = 'Band 2' AND gap0 > 0")) > 300
    status = " ".join(project.run_cli("status").stdout.split())
    assert "popularity current" in status and "deezer ok" in status and "lastfm off Set LASTFM_API_KEY" in status


def test_track_never_guesses_a_namesake_and_prefers_supplied_accounts(project, services):
    services.artists["Band 1 (2)"] = 4
    lake = Lake(project.home)
    ambiguous, not_found = track_artists(lake, ["Band 1", "Nobody"])
    assert "no. 1" in ambiguous.problem and "no. 4" in ambiguous.problem and "No artist" in not_found.problem
    assert len(project.sql("FROM roster")) == 2 and not read_accounts(project)
    track_artists(lake, ["Band 1"], ["https://www.deezer.com/en/artist/4", "youtube=@mine"])
    track_artists(lake, [f"https://musicbrainz.org/artist/{get_artist_accounts(2)['musicbrainz']}"])
    accounts = read_accounts(project)
    assert (accounts["Band 1", "wikipedia"], accounts["Band 1", "youtube"]) == ("en:Band/4", "@mine")
    assert (accounts["Band 2", "deezer"], accounts["Band 2", "youtube"]) == ("2", get_artist_accounts(2)["youtube"])
    with pytest.raises(UserError, match="SERVICE=ID"):
        track_artists(lake, ["Band 3"], ["myspace=band"])


def test_crawl_looks_up_roster_accounts_once(project, services):
    project.import_rows("roster", pd.DataFrame({"artist": ["Band 1", "Band 2", "Nobody"], "deezer": [None, "3", None]}))
    for _ in range(2):
        crawl_sources(project.home, ["deezer"])
    assert list(project.sql("FROM metrics ORDER BY artist").value) == [1000, 3000]
    assert len(services.get_requests("musicbrainz")) == 3


def test_backfill_crawls_only_sources_with_history(project, services, roster):
    crawl_sources(project.home, date_range=DateRange(date(2021, 3, 1), date(2021, 3, 2)))
    assert project.materialize(partitions=("2021-03-03", "2021-03-03")).success
    assert project.sql("SELECT DISTINCT metric, day(date) FROM metrics ORDER BY ALL").values.tolist() == [
        ["wikipedia_views", day] for day in (1, 2, 3)
    ]
    with pytest.raises(UserError, match="has no history"):
        crawl_sources(project.home, ["deezer"], DateRange(date(2021, 3, 1)))


def test_failing_source_blocks_no_other_and_secrets_are_not_stored(project, services, roster):
    services.listens = generate_histories(1, 20)
    with project.home.settings_file.open("a") as settings:
        settings.write('crawl.seeds = ["User0"]\ncrawl.history_days = 5\n')
    error_with_key = {"error": {"message": f"Bad key {KEYS['YOUTUBE_API_KEY']}", "errors": [{"reason": "keyInvalid"}]}}
    services.override_response = lambda request: request.service == "youtube" and FakeResponse(error_with_key, 400)
    daily_schedule = build_project_definitions(project).resolve_schedule_def("every_day")
    result = run_request(project, "daily", daily_schedule(dg.build_schedule_context()))
    failed = [check.asset_key.path[0] for check in result.get_asset_check_evaluations() if not check.passed]
    assert failed == ["crawl_youtube"]
    assert [event.step_key for event in result.get_step_failure_events()] == ["check_crawls"]
    backfill = project.materialize(
        "crawl_youtube", "crawl_wikipedia", partitions=2 * [str(date.today() - timedelta(2))]
    )
    assert backfill.success and [check.passed for check in backfill.get_asset_check_evaluations()] == [True, False]
    assert project.sql("SELECT max(metric_count) AS n FROM artist_popularity").n.item() >= 9
    process = project.run_cli("crawl", "youtube", "lastfm")
    assert process.returncode == 1 and "YOUTUBE_API_KEY" in process.stderr and "lastfm: ok" in process.stderr
    files = [file for file in project.home.path.rglob("*") if file.is_file()]
    texts = [process.stderr.encode(), *(file.read_bytes() for file in files)]
    texts += [project.sql("FROM read_parquet(?)", str(f)).to_csv().encode() for f in files if f.suffix == ".parquet"]
    assert any(b"Bad key" in text for text in texts) and not any(b"secret-" in text for text in texts)


def test_breakout_alert_is_posted_once(project, services, monkeypatch):
    days = [utc_now().date() - timedelta(n) for n in range(119, -1, -1)]
    fans = [10_000 + 10 * n + n % 3 + 900 * max(n - 116, 0) for n in range(120)]
    project.import_rows(
        "metrics", pd.DataFrame({"date": days, "artist": "<!here>", "metric": "deezer_fans", "value": fans})
    )
    project.run("popularity")
    breakouts = build_project_definitions(project).resolve_sensor_def("breakouts")
    assert isinstance(breakouts(), dg.SkipReason)
    monkeypatch.setenv(webhook.URL_VARIABLE, services.get_url("hook") + "?token=secret-hook")
    services.override_response = lambda _: FakeResponse("", 403)
    with pytest.raises(UserError, match="HTTP 403"):
        webhook.send_alerts(Lake(project.home))
    services.override_response = lambda _: FakeResponse("ok")
    assert run_request(project, "send_alerts", breakouts()).success
    message = json.loads(services.requests[-1].body)
    assert [alert["artist"] for alert in message["alerts"]] == ["<!here>"] and "&lt;!here&gt;" in message["text"]
    assert services.requests[-1].params["token"] == "secret-hook"
    assert isinstance(breakouts(), dg.SkipReason)
