"""Tests each client against responses recorded from the real services, and against corrupted copies of them."""

import json
from contextlib import closing, suppress
from datetime import date

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groundswell.inputs.settings import ServiceSettings
from resources.crawler.client import Client
from resources.crawler.errors import (
    AuthError,
    CrawlError,
    ForbiddenError,
    NotFoundError,
    ShapeError,
    parse_retry_delay_s,
)
from resources.crawler.fields import JsonValue
from resources.crawler.services import (
    apple,
    deezer,
    facebook,
    lastfm_api,
    listenbrainz,
    musicbrainz_api,
    releases,
    shazam,
    soundcloud,
    spotify,
    twitter,
    wikidata,
    wikipedia,
    youtube,
)
from resources.crawler.services.lastfm_history import parse_recent_tracks
from tests.fake_services import FakeResponse

PARSERS = {
    "facebook/page": lambda body: facebook.parse_page_metrics(body, "20531316728"),
    "soundcloud/user_spec_example": lambda body: soundcloud.parse_user_metrics(body, "permalink", "permalink"),
    "spotify/artist": lambda body: spotify.parse_artist_metrics(body, "0TnOYISbd1XYRBk9myaseg"),
    "x/users": lambda body: twitter.parse_users(body, "username"),
    "youtube/channels": youtube.parse_channels,
    "wikimedia/per_article": wikipedia.parse_daily_views,
    "listenbrainz/listens_2020": listenbrainz.parse_listens,
    "musicbrainz/artist_search": musicbrainz_api.parse_candidates,
    "musicbrainz/artist_url_rels": musicbrainz_api.parse_artist,
    "musicbrainz/release_groups": musicbrainz_api.parse_release_groups,
    "deezer/artist_albums": releases.parse_deezer_albums,
    "apple/most_played_songs": lambda body: apple.parse_chart(body, "US"),
    "wikidata/entity_musician": wikidata.parse_entities,
    "lastfm/recent_nowplaying_extended": parse_recent_tracks,
}


@pytest.fixture(scope="module")
def body(data):
    return lambda name: json.loads((data / "replies" / f"{name}.json").read_bytes())


def test_parsers_extract_recorded_values(body):
    parsed = {name: parse(JsonValue(body(name))) for name, parse in PARSERS.items()}
    assert parsed["facebook/page"]["facebook_fans"] == 214507731
    assert parsed["soundcloud/user_spec_example"] == {"soundcloud_followers": 0}
    assert parsed["spotify/artist"] == {"spotify_followers": 12425030, "spotify_popularity": 85}
    assert parsed["x/users"]["twitterdev"] == {"twitter_followers": 514020, "twitter_listed": 1676}
    google = parsed["youtube/channels"]["UCK8sQmJBp8GCxrOtXWBpyEA"]
    assert google == {"youtube_subscribers": 10700000, "youtube_views": 3331930783}
    assert parsed["wikimedia/per_article"][date(2025, 8, 16)] == 37991
    assert parsed["listenbrainz/listens_2020"][0] == ("SOHN", "Harbour", 1587245842)
    assert parsed["musicbrainz/artist_search"][0].name == "Leonard Cohen"
    artist = parsed["musicbrainz/artist_url_rels"]
    assert artist.description == "US, Group, 1988 to 1994, 90s US grunge band"
    assert (artist.accounts["deezer"], artist.accounts["wikidata"], len(artist.accounts)) == (["415"], ["Q11649"], 9)
    entity = parsed["wikidata/entity_musician"]["Q110877092"].accounts
    assert (entity["twitter"], entity["wikipedia"]) == (["SierraFerrell"], ["en:Sierra_Ferrell"])
    assert parsed["musicbrainz/release_groups"][0][0] == ("Glory", "2016-08-26")
    assert parsed["deezer/artist_albums"][0][0] == ("Random Access Memories", "2013-05-17")
    assert parsed["apple/most_played_songs"][1][0][:3] == ("United States", date(2022, 5, 11), "Future")


def test_deezer_and_shazam(project, services, roster, crawl, data, body):
    services.override_response = lambda request: FakeResponse(
        body("deezer/artist") | {"id": 1} if request.path == "artist/1" else body("deezer/error_800")
    )
    assert crawl("deezer").state == "ok"
    assert project.sql("FROM metrics").value.item() == body("deezer/artist")["nb_fan"]
    rows = shazam.parse_chart(
        httpx2.Response(200, content=(data / "replies/shazam/top50_berlin.csv").read_bytes()), "B"
    )
    assert (len(rows), rows[0][:5]) == (50, ("B", date(2024, 1, 15), "CYRIL", "Stumblin' In", 1))


@pytest.mark.parametrize(
    ("name", "count", "artist"),
    [("recent", 1, "Tame Impala"), ("recent_single_object_2014", 1, "Rick James"), ("recent_empty_2014", 0, None)],
)
def test_recent_tracks_parses_list_object_and_empty_bodies(body, name, count, artist):
    listens = parse_recent_tracks(JsonValue(body(f"lastfm/{name}"))).listens
    assert [listen.artist for listen in listens] == [artist] * count


def test_now_playing_track_is_skipped(body):
    response = body("lastfm/recent_nowplaying_extended")
    listens = parse_recent_tracks(JsonValue(response)).listens
    assert len(listens) == len(response["recenttracks"]["track"]) - 1 and all(listen.artist for listen in listens)


@pytest.mark.parametrize(
    ("check_response", "file", "status", "expected_error"),
    [
        (deezer.check_response, "deezer/error_800.json", 200, NotFoundError),
        (facebook.check_response, "facebook/error_100.json", 400, ForbiddenError),
        (youtube.check_response, "youtube/error_key_invalid.json", 400, AuthError),
        (youtube.check_response, "youtube/error_403.json", 403, AuthError),
        (lastfm_api.check_response, "lastfm/error_17_private.json", 403, NotFoundError),
        (lastfm_api.check_response, "lastfm/error_6_artist.json", 200, NotFoundError),
        (lastfm_api.check_response, "lastfm/error_6_no_friends.json", 400, NotFoundError),
    ],
)
def test_recorded_errors_raise_matching_exception(data, check_response, file, status, expected_error):
    with pytest.raises(expected_error):
        check_response(httpx2.Response(status, content=(data / "replies" / file).read_bytes()))


def test_lastfm_api_reads_recorded_responses(services, body):
    with closing(
        Client(ServiceSettings(url=services.get_url("lastfm"), requests_per_second=1000), "", lastfm_api.check_response)
    ) as client:

        def make_api(name):
            services.override_response = lambda _: FakeResponse(body(f"lastfm/{name}"))
            return lastfm_api.LastfmApi(client, "key")

        assert make_api("user_info").fetch_user("USER_A") == ("user_a", "United Kingdom")
        assert make_api("user_info").fetch_play_count("user_a") == 138223
        assert make_api("artist_top_tags").fetch_artist_tags("Audioslave")[0] == ("rock", 100)
        assert make_api("tag_top_artists_empty").fetch_top_artists("tag.getTopArtists", tag="x") == []
        counts = make_api("artist_info").fetch_artist_metrics(body("lastfm/artist_info")["artist"]["name"])
        assert 0 < counts["lastfm_listeners"] < counts["lastfm_plays"]
        with pytest.raises(NotFoundError):
            make_api("artist_info_unknown").fetch_artist_metrics("Nobody")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize("name", PARSERS)
@given(choices=st.data())
def test_corrupt_response_parses_or_raises_retryable_error(body, name, choices):
    parse = PARSERS[name]
    expected = parse(JsonValue(body(name)))
    assert expected  # The intact body must parse, so a parser that always raises fails here.

    parent = root = {"body": body(name)}
    key = "body"
    while parent[key] and isinstance(parent[key], dict | list) and choices.draw(st.integers(0, 4)):
        parent = parent[key]
        key = choices.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
    parent[key] = choices.draw(JSON)
    try:
        result = parse(JsonValue(root["body"]))
    except CrawlError:  # Any other exception would abort the crawl.
        assert root["body"] != body(name)
    else:
        assert isinstance(result, type(expected) | CrawlError)


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (12, 12), ("12", 12), (None, None), ("", None)])
def test_parse_count_accepts_valid_values(value, expected):
    assert JsonValue(value).to_optional_count() == expected


@pytest.mark.parametrize("value", [-1, "-1", "nan", float("inf"), True, "many", [1]])
def test_parse_count_rejects_invalid_values(value):
    with pytest.raises(ShapeError, match=r"`stats\.fans`"):
        JsonValue({"stats": {"fans": value}})["stats"]["fans"].to_count()


@given(JSON | st.floats() | st.sampled_from(["nan", "-1", "12"]))
def test_parse_count_never_returns_invalid_count(value):
    with suppress(ShapeError):
        assert 0 <= JsonValue(value).to_count() == float(value) < float("inf")


def test_retry_delay_is_parsed_from_each_header_format():
    def parse_header(name, value):
        return parse_retry_delay_s(httpx2.Response(429, headers={name: value}))

    assert (
        parse_header("Retry-After", "120"),
        parse_header("X-RateLimit-Reset-In", "3"),
        parse_header("Retry-After", "x"),
    ) == (
        120,
        3,
        None,
    )
    assert parse_header("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT") == pytest.approx(
        parse_header("x-rate-limit-reset", "4102444800")
    )
