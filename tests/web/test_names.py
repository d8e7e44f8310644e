"""Search and URLs find a name as people type it."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.testclient import TestClient

from groundswell.entities.places import is_name_of_city
from pipeline.web.app import create_app
from pipeline.web.auth import AccessPolicy
from pipeline.web.names import fold_text

TOKEN = "correct-horse-battery"
SONGS = {
    "Łona": "Błąd",
    "MØ": "Final Song",
    "Moby": "Porcelain",
    "AC/DC": "Thunderstruck",
    "Tyler, The Creator": "EARFQUAKE",
    "Simon & Garfunkel": "The Boxer",
    "The Weeknd": "Blinding Lights",
    "A$AP Rocky": "L$D",
    "!!!": "Must Be the Moon",
    "米津玄師": "Lemon",
    "Mira Vale": "Undertow",
    "Mira Dale": "Overflow",
}


@pytest.fixture(scope="module")
def client(module_project):
    """A home with counts but no ranks, in which nothing has run."""
    rows = [
        (place, "2024-01-05", artist, track, 1000 - index)
        for place in ("gb", "br", "mumbai", "Bangalore", "Munich", "kolkata")
        for index, (artist, track) in enumerate(SONGS.items())
    ]
    module_project.import_rows("charts", pd.DataFrame(rows, columns=["place", "week", "artist", "track", "count"]))
    days = pd.date_range("2024-01-01", periods=9)
    fans = pd.DataFrame({"date": days, "artist": "Moby", "metric": "deezer_fans", "value": [*range(100, 180, 10), 0]})
    module_project.import_rows("metrics", fans)
    application = create_app(module_project.home, AccessPolicy(TOKEN))
    return TestClient(application, headers={"Authorization": f"Bearer {TOKEN}"})


@pytest.mark.parametrize(
    ("text", "kind", "name"),
    [
        ("lona", "artist", "Łona"),
        ("mo", "artist", "MØ"),
        ("acdc", "artist", "AC/DC"),
        ("tyler the creator", "artist", "Tyler, The Creator"),
        ("simon and garfunkel", "artist", "Simon & Garfunkel"),
        ("weeknd", "artist", "The Weeknd"),
        ("the weekend", "artist", "The Weeknd"),
        ("asap rocky", "artist", "A$AP Rocky"),
        ("!!!", "artist", "!!!"),
        ("米津玄師", "artist", "米津玄師"),
        ("blinding lihgts", "song", "Blinding Lights"),
        ("blad", "song", "Błąd"),
        ("moby - porcelain", "song", "Porcelain"),
        ("United Kingdom", "place", "United Kingdom"),
        ("UK", "place", "United Kingdom"),
        ("brasil", "place", "Brazil"),
        ("Bombay", "place", "Mumbai"),
        ("calcutta", "place", "Kolkata"),
        ("bengaluru", "place", "Bangalore"),
        ("München", "place", "Munich"),
    ],
)
def test_search_and_url_find_typed_name(client, text, kind, name):
    first = client.get("/api/search/results", params={"q": text}).json()["items"][0]
    assert (first["kind"], first["name"]) == (kind, name)
    heading = f'<h1 dir="auto">{name.replace("&", "&amp;")}</h1>'
    assert heading in client.get(first["url"]).text
    assert heading in client.get(f"/{kind}", params={"track" if kind == "song" else "name": text}).text


def test_ambiguous_typo_links_to_each_candidate_and_keeps_date(client):
    response = client.get("/artist?name=mira+kale&date=2024-02-01")
    assert response.status_code == 404
    assert all(f"name=Mira+{name}" in response.text for name in ("Vale", "Dale"))
    assert 'name="date" value="2024-02-01"' in response.text


def test_api_folds_spelling_but_rejects_typo(client):
    assert client.get("/api/artist/songs?name=acdc").json()["items"][0]["track"] == "Thunderstruck"
    response = client.get("/api/artist/songs?name=the+weekend")
    assert response.status_code == 404
    assert "Did you mean “The Weeknd”?" in response.json()["detail"]


def test_a_citys_other_name_selects_it_but_not_its_country(client):
    assert client.get("/api/place/chart?name=Bombay").json()["total"] == len(SONGS)
    assert client.get("/api/place/chart?name=London").status_code == 404
    assert is_name_of_city("Londres", "London, GB") and not is_name_of_city("London, CA", "London, GB")
    assert not is_name_of_city("Bombay", "Pune")


def test_title_does_not_resolve_to_another_artists_song(client):
    assert client.get("/song?artist=Moby&track=Lemon").status_code == 404


def test_chart_without_ranks_is_ranked_by_count(client):
    items = client.get("/api/place/chart?name=Brazil").json()["items"]
    assert [(item["rank"], item["artist"]) for item in items] == list(enumerate(SONGS, 1))


def test_false_zero_is_not_reported_as_a_fall(client):
    assert "Deezer fans up 70% in the 7 days to 8 Jan 2024, from 100 to 170." in client.get("/artist?name=moby").text


@given(st.text(st.characters(categories=["Lu", "Ll", "Nd"], max_codepoint=0x17F), min_size=1))
def test_fold_text_ignores_punctuation_and_is_idempotent(text):
    assert fold_text(f" {'.'.join(text)}! ") == fold_text(text) == fold_text(fold_text(text))
