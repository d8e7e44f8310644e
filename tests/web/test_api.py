"""The API's responses, compared with the DuckDB views and NetworkX."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import schemathesis

from pipeline.web.queries import resolve_parameters
from pipeline.web.sections import ALL_SECTIONS
from pipeline.web.snapshot import Snapshot
from pipeline.web.specs import REQUIRED

ROUTES = {section.get_api_path(query): query for section in ALL_SECTIONS for query in section.queries}
POPULARITY_ROUTES_WITHOUT_DEMO_ROWS = [f"/api/popularity/{name}" for name in ("notes", "spikes", "artist-effects")]


def fetch_items(client, route, **parameters):
    response = client.get(f"/api/{route}", params={"limit": 1000, **parameters})
    assert response.status_code == 200, response.text
    return pd.DataFrame(response.json()["items"])


def fetch_scalar(db, query):
    return db.execute(query).fetchall()[0][0]


def test_every_route_has_typed_rows_and_a_download_of_them(demo_client, demo_home):
    snapshot, schema = Snapshot(demo_home), schemathesis.openapi.from_dict(demo_client.get("/openapi.json").json())
    without_rows = set()
    for route, query in ROUTES.items():
        names = resolve_parameters(
            snapshot, [parameter for parameter in query.parameters if parameter.default is REQUIRED], {}
        )
        response = demo_client.get(route, params=names | {"sort": f"-{query.column_names[-1]}"})
        assert response.status_code == 200, route
        schema[route]["GET"].validate_response(response)
        header, *rows = csv.reader(io.StringIO(demo_client.get(f"{route}.csv", params=names).text))
        assert (header, len(rows)) == (query.column_names, response.json()["total"]), route
        assert response.json()["is_simulated"]
        if not rows:
            without_rows.add(route)
    # No one artist or song of the demo has data in every subject.
    without_rows = {route for route in without_rows if not route.startswith(("/api/artist/", "/api/song/"))}
    assert without_rows <= {"/api/audio/problems", "/api/places/next-places", *POPULARITY_ROUTES_WITHOUT_DEMO_ROWS}


def test_empty_home_returns_no_rows_or_404(empty_client):
    for route, query in ROUTES.items():
        names = {parameter.name: "x" for parameter in query.parameters if parameter.default is REQUIRED}
        response = empty_client.get(route, params=names)
        assert response.status_code == (404 if names else 200), route
        assert names or response.json()["total"] == 0 or route.startswith("/api/overview"), route


def test_schemathesis_finds_no_server_error(demo_client, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = f"--phases fuzzing --mode all --max-examples 3 --seed 0 --checks {checks} --generation-database none"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{demo_client.base_url}/openapi.json",
        *options.split(),
    ]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("recommend/similar-members?member=Ada.Amp", 404, "Did you mean “ada.amp”?"),
        ("popularity/leaderboard?date=2031-01-01", 404, "Did you mean “2025-06-29”?"),
        ("community/top?kind=pokes", 404, "Choose from follow"),
        ("popularity/nothing", 404, "/api lists the routes"),
        ("recommend/similar-members", 422, "The parameter member is missing."),
        ("community/top?mesure=degree", 422, "There is no parameter mesure"),
        ("community/top?measure=fame", 422, "'pagerank', 'degree'"),
        ("popularity/movers?days=8", 422, "7, 28 or 90"),
        ("popularity/leaderboard?date=yesterday", 422, "The parameter date is wrong"),
        ("hits/candidates?sort=1;DROP", 422, "The parameter sort is wrong"),
        ("hits/candidates?limit=1001", 422, "1000"),
    ],
)
def test_invalid_request_returns_status_and_cause(demo_client, path, status, message):
    response = demo_client.get(f"/api/{path}")
    assert response.status_code == status
    assert message in response.json()["detail"]


def test_pages_of_tied_rows_neither_overlap_nor_leave_gaps(demo_client, db):
    pages = [
        fetch_items(demo_client, "social/influencers", sort="friend_degree", limit=400, offset=offset)
        for offset in range(0, 4000, 400)
    ]
    actual = pd.concat(pages)
    assert actual.friend_degree.is_monotonic_increasing
    assert sorted(actual.listener) == sorted(db.sql("FROM listener_features WHERE influence_degree > 0").df().listener)


def test_the_leaderboard_ranks_a_group_on_a_day(demo_client, db):
    actual = fetch_items(demo_client, "popularity/leaderboard", date="2025-05-01", group="stage: developing")
    scores = db.sql("FROM artist_popularity WHERE date = '2025-05-01'").df().merge(db.sql("FROM roster_groups").df())
    expected = scores[scores.label == "developing"].sort_values("popularity_index", ascending=False)
    assert list(actual.artist) == list(expected.artist)
    assert list(actual["rank"]) == list(range(1, len(expected) + 1))
    assert list(actual.overall_rank) == list(expected["rank"])


def test_an_earlier_day_has_its_own_movers_causes_and_polygon(demo_client, db):
    artist, day = db.execute("SELECT artist, date + 4 FROM breakout_alerts ORDER BY date LIMIT 1").fetchall()[0]
    movers = fetch_items(demo_client, "popularity/movers", date=str(day))
    assert set(movers.date) == {str(day)}
    assert artist in list(movers.artist[:3])
    causes = fetch_items(demo_client, "popularity/causes", artist=artist, date=str(day))
    assert causes.change.sum() == pytest.approx(movers.set_index("artist").change[artist])
    polygon = fetch_items(demo_client, "popularity/polygon", artist=artist, date=str(day))
    stored = db.execute("SELECT aap FROM artist_popularity WHERE artist = ? AND date = ?", [artist, day]).fetchall()
    assert 100 * polygon.scaled.mean() == pytest.approx(stored[0][0])
    assert set(fetch_items(demo_client, "popularity/movers").date) == {"2025-06-29"}


def test_the_first_day_has_no_movers_yet(demo_client, db):
    first = fetch_scalar(db, "SELECT min(date) FROM artist_popularity")
    assert fetch_items(demo_client, "popularity/movers", date=str(first)).empty
    for page in ("", "/movers", "/artist"):
        assert demo_client.get(f"/popularity{page}?date={first}").status_code == 200


@pytest.mark.parametrize("radius", [1, 2])
def test_ego_graph_matches_networkx(demo_client, db, radius):
    graph = nx.DiGraph(db.execute("SELECT source, target FROM member_links WHERE kind = 'message'").fetchall())
    member = max(sorted(graph), key=graph.degree)
    expected = nx.ego_graph(graph, member, radius, undirected=True)
    parameters = {"member": member, "kind": "message", "radius": radius}
    directed, undirected = (
        fetch_items(demo_client, "community/ego", **parameters, direction=direction)
        for direction in ("directed", "undirected")
    )
    assert set(zip(directed.source, directed.target, strict=True)) == set(expected.edges)
    assert len(undirected) == expected.to_undirected().number_of_edges()
    steps = fetch_items(demo_client, "community/ego-members", **parameters).set_index("member").steps
    assert dict(steps) == nx.single_source_shortest_path_length(graph.to_undirected(), member, radius)


def test_top_fans_and_their_ranks_agree_with_the_centralities(demo_client, db):
    fans = db.sql("FROM centralities WHERE kind = 'follow' AND role = 'fan' ORDER BY degree DESC, member").df()
    top = fetch_items(demo_client, "community/top", kind="follow", role="fan", measure="degree", limit=3)
    assert list(top.member) == list(fans.member[:3])
    ranks = fetch_items(demo_client, "community/ranks", member=top.member[0]).set_index(["kind", "measure"])
    assert list(ranks.loc[("follow", "degree"), ["rank", "role_size"]]) == [1, len(fans)]


def test_a_neighborhood_adds_up_to_the_listeners_measures(demo_client, db):
    listener = fetch_items(demo_client, "social/influencers").iloc[0]
    friends = fetch_items(demo_client, "social/neighborhood", listener=listener.listener)
    assert len(friends) == listener.friend_degree
    assert friends.songs_passed_on.sum() == listener.influence_degree
    assert friends.songs_picked_up.sum() == listener.times_influenced


def test_activation_gram_matches_stored_bytes(demo_client, db):
    path, stored = db.execute("SELECT path, activations FROM audio_models ORDER BY path LIMIT 1").fetchall()[0]
    actual = pd.read_csv(io.StringIO(demo_client.get("/api/audio/activation-gram.csv", params={"path": path}).text))
    assert list(-actual.fit) == list(np.frombuffer(stored, np.uint8))


def test_search_ignores_case_and_accents_and_leads_to_pages(demo_client, db):
    actual = fetch_items(demo_client, "search/results", q="ÁDA.amp")
    assert set(actual.subject[actual.name == "ada.amp"]) == {"community", "recommend"}
    artist, track = db.execute("SELECT artist, track FROM songs LIMIT 1").fetchall()[0]
    assert fetch_items(demo_client, "search/results", q=f"{artist} {track}", kind="song").name[0] == track
    assert fetch_items(demo_client, "search/results", q="%").empty


def test_entity_pages_show_listeners_and_sound(demo_client, db):
    artist, track = db.execute("SELECT artist, track FROM hit_predictions ORDER BY song_id LIMIT 1").fetchall()[0]
    expected = db.execute("FROM listener_songs WHERE artist = ?", [artist]).df()
    listeners = fetch_items(demo_client, "artist/listeners", name=artist).set_index("listener").listen_count
    assert dict(listeners) == dict(expected.groupby("listener").listen_count.sum())
    reach = fetch_items(demo_client, "song/reach", artist=artist, track=track)
    assert reach.listener_count[0] == (expected.track == track).sum()
    assert "likely to become a hit" in demo_client.get("/song", params={"artist": artist, "track": track}).text

    path, artist, title = db.execute("SELECT path, artist, title FROM modelled_tracks ORDER BY path").fetchall()[0]
    similar = fetch_items(demo_client, "song/sound-alikes", artist=artist, track=title)
    assert list(similar.neighbor_path) == list(fetch_items(demo_client, "audio/similar", path=path).neighbor_path)
    assert path in list(fetch_items(demo_client, "artist/recordings", name=artist).path)
    assert title in list(fetch_items(demo_client, "search/results", q=artist, kind="recording").name)


def test_only_imported_audio_can_be_fetched(demo_client, demo_home, db):
    path = Path(fetch_scalar(db, "SELECT min(path) FROM audio_files"))
    full_response = demo_client.get("/api/audio/file", params={"path": str(path)})
    assert (full_response.content, full_response.headers["content-type"]) == (path.read_bytes(), "audio/wav")
    partial_response = demo_client.get("/api/audio/file", params={"path": str(path)}, headers={"Range": "bytes=4-7"})
    assert (partial_response.status_code, partial_response.content) == (206, full_response.content[4:8])
    for other in (demo_home.settings_file, path.with_name("manifest.csv"), path / ".." / ".." / ".." / "report.html"):
        assert demo_client.get("/api/audio/file", params={"path": str(other)}).status_code == 404
