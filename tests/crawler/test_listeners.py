"""Tests of the last.fm and ListenBrainz social crawls."""

import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from resources.lake.erasure import forget_person
from resources.lake.transactions import Lake
from tests.conftest import Project
from tests.fake_services import FakeResponse, generate_histories, make_lastfm_error

SEED = 'crawl.seeds=["user0"]'
NOW, DAY = int(time.time()), 86400


def read_stored_listens(project):
    return sorted(project.sql("SELECT listener, epoch(listened_at)::INT, artist, track FROM listens").values.tolist())


def get_expected_listens(services, suffix="", users=None):
    return sorted([user + suffix, *listen] for user in users or services.listens for listen in services.listens[user])


def is_history_request(request):
    return request.params.get("method") == "user.getRecentTracks"


def test_friends_are_crawled_breadth_first_up_to_max_listeners(project, services, crawl):
    services.listens = generate_histories(70, 3)
    services.friends = {"User0": ["User1", "User2", "Deleted"], "User1": [f"User{n}" for n in range(3, 70)]}
    services.private = {"User2"}
    result = crawl("lastfm", SEED, "crawl.max_listeners=5")
    assert result.state == "ok" and "crawl.max_listeners" in result.message
    assert {p.item: p.problem for p in result.problems} == {"Deleted": "not found", "User2": "private"}
    assert read_stored_listens(project) == get_expected_listens(services, users=["User0", "User1", "User10"])
    assert len(project.sql("FROM friendships")) == 70
    coverage = project.sql("FROM crawled_listeners").set_index("listener")
    assert set(coverage.index[coverage.has_all_listens.fillna(False)]) == {"User0", "User1", "User10"}
    assert coverage.has_all_friends.sum() == 4 and set(project.sql("FROM listeners").country) == {"Sweden"}
    assert set(project.sql("FROM tags").artist) == {listen[2] for listen in read_stored_listens(project)}
    crawl("lastfm", SEED, "crawl.max_listeners=6")
    assert read_stored_listens(project) == get_expected_listens(services, users=["User0", "User1", "User10", "User11"])
    assert len(services.get_requests("lastfm", method="user.getFriends", user="User0")) == 1


def test_a_later_crawl_fetches_only_new_and_late_listens(project, services, crawl):
    services.listens = generate_histories(1, 2500)
    crawl("lastfm", SEED)
    services.listens["User0"] += [(NOW - 13 * DAY, "Band 1", "Late"), (NOW - 50, "Band 1", "New")]
    services.requests.clear()
    crawl("lastfm", SEED)
    assert read_stored_listens(project) == get_expected_listens(services) and len(services.requests) == 2
    assert len(project.sql("FROM raw_listens")) == 2502


def test_shifting_pages_and_bulk_uploads_lose_no_listens(project, services, crawl):
    services.listens = generate_histories(1, 2500)
    listens = services.listens["User0"]
    listens += [(NOW - 90 * DAY, "Bulk", f"Upload {n}") for n in range(2300)]
    expected = get_expected_listens(services)
    listens += [(1, "Undated", "Play")]

    def delete_newest_listens(request):
        if is_history_request(request) and len(services.get_requests("lastfm", method="user.getRecentTracks")) > 1:
            services.listens["User0"] = services.get_listens_newest_first("User0")[3:]

    services.override_response = delete_newest_listens
    assert crawl("lastfm", SEED).state == "ok" and read_stored_listens(project) == expected


def test_chart_outage_loses_no_listens(project, services, crawl):
    services.listens = generate_histories(1, 5)
    services.override_response = lambda request: "country" in request.params and FakeResponse("", 500)
    assert crawl("lastfm", SEED, f"crawl.countries={list('ABCDEFGHIJKL')}").state == "partial"
    assert read_stored_listens(project) == get_expected_listens(services)


def test_failing_large_pages_fall_back_to_documented_size(project, services, crawl):
    services.listens = generate_histories(1, 700)
    services.override_response = lambda r: (
        r.params.get("limit") == "1000" and make_lastfm_error(r, 8, "Operation failed", 500)
    )
    assert crawl("lastfm", SEED).state == "ok" and read_stored_listens(project) == get_expected_listens(services)


@pytest.mark.parametrize("defect", ["empty", "short", "another user", "down"])
def test_incomplete_history_is_flagged_and_completed_later(project, services, crawl, defect):
    services.listens, pages = generate_histories(1, 2500), count()

    def corrupt_page(request):
        if not is_history_request(request) or not next(pages):
            return None
        recent = services.handle_lastfm(request).body["recenttracks"]
        if defect == "empty":
            recent = {"@attr": recent["@attr"] | {"total": "0", "totalPages": "0"}, "track": []}
        elif defect == "short":
            del recent["track"][5:9]
        elif defect == "another user":
            recent["@attr"]["user"] = "Other"
        return FakeResponse("", 500) if defect == "down" else FakeResponse({"recenttracks": recent})

    services.override_response = corrupt_page
    assert crawl("lastfm", SEED).state == "partial"
    assert not project.sql("FROM crawled_listeners").has_all_listens.item()
    services.override_response = lambda _: None
    assert crawl("lastfm", SEED).state == "ok" and read_stored_listens(project) == get_expected_listens(services)
    assert project.sql("FROM crawled_listeners").has_all_listens.item()


def test_size_limit_stops_crawl_and_can_be_raised(project, services, crawl):
    services.listens = generate_histories(1, 6000)
    result = crawl("lastfm", SEED, "crawl.max_lastfm_mb=0.1")
    assert (
        result.state == "ok"
        and "crawl.max_lastfm_mb" in result.message
        and 0 < len(read_stored_listens(project)) < 4000
    )
    assert crawl("lastfm", SEED, "crawl.max_lastfm_mb=0.05").row_count == 0
    crawl("lastfm", SEED)
    assert read_stored_listens(project) == get_expected_listens(services)


def test_listenbrainz_friends_follow_each_other(project, services, crawl):
    services.listens = generate_histories(3, 2100)
    services.friends = {"User0": ["User1", "User2"], "User1": ["User0"]}
    for _ in range(2):
        assert crawl("listenbrainz", 'crawl.listenbrainz_seeds=["User0"]').state == "ok"
        assert read_stored_listens(project) == get_expected_listens(services, "@listenbrainz", ["User0", "User1"])
    assert (len(project.sql("FROM friendships")), len(project.sql("FROM connections"))) == (1, 3)


def test_a_forgotten_listener_is_not_fetched_or_kept(project, services, crawl):
    services.listens, services.friends = generate_histories(2, 5), {"User0": ["User1"], "User1": ["User0"]}
    crawl("lastfm", SEED)
    forget_person(Lake(project.home), "User1")
    project.undo_crawls()
    services.requests.clear()
    crawl("lastfm", 'crawl.seeds=["user0", "USER1"]')
    assert read_stored_listens(project) == get_expected_listens(services, users=["User0"])
    assert {request.params.get("user", "user0").lower() for request in services.requests} == {"user0"}


def test_forget_removes_listener_from_crawl_records(project, services, crawl):
    services.listens, services.friends = generate_histories(2, 5), {"User0": ["User1"]}
    services.private = {"User1"}
    crawl("lastfm", SEED)
    forget_person(Lake(project.home), "User1")
    files = [str(file) for file in project.home.lake.glob("*/*.parquet")]
    assert not any("user1" in project.sql("FROM read_parquet(?)", file).to_csv().lower() for file in files)


def test_rate_limit_holds_across_threads_and_crawls(project, services, crawl):
    services.listens, services.friends = generate_histories(8, 3), {"User0": [f"User{n}" for n in range(1, 8)]}
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: crawl("lastfm", SEED, "services.lastfm.requests_per_second=20"), range(3)))
    times = [request.arrived_at for request in services.requests]
    # Load can delay single requests, but the mean rate can never exceed the limit.
    assert len(times) > 40 and (len(times) - 1) / (max(times) - min(times)) <= 20


def test_killed_and_resumed_crawl_equals_uninterrupted_crawl(project, services, crawl, tmp_path):
    rng = random.Random(1)
    services.listens = generate_histories(8, 2200)
    services.friends = {user: rng.sample(sorted(services.listens), 3) for user in services.listens}
    settings = [SEED, "crawl.max_listeners=6"]
    interrupted = Project(tmp_path / "disturbed")
    interrupted.home.path.mkdir(parents=True)
    interrupted.home.settings_file.write_text("\n".join([project.home.settings_file.read_text(), *settings]))
    crawl("lastfm", *settings)
    for kill_at_request in (rng.randint(4, 9), rng.randint(8, 14), rng.randint(8, 12)):
        calls, kill_point_reached = count(1), threading.Event()

        def stall_at_kill_point(_, calls=calls, kill_at_request=kill_at_request, kill_point_reached=kill_point_reached):
            if next(calls) < kill_at_request:
                return None
            kill_point_reached.set()
            return FakeResponse(delay_s=1)

        services.override_response = stall_at_kill_point
        with subprocess.Popen(interrupted.build_command("crawl", "lastfm"), stderr=subprocess.DEVNULL) as process:
            while not kill_point_reached.wait(0.1):
                assert process.poll() is None
            process.kill()
        with (interrupted.home.journals / "lastfm.jsonl").open("ab") as journal:
            journal.write(b'\n{"rows": {"listens": [["cut')
    services.override_response = lambda _: None
    assert interrupted.run_cli("crawl", "lastfm").returncode == 0
    for view in ("listens", "friends", "tags", "listeners", "crawled_listeners"):
        query = f"SELECT COLUMNS(lambda c: c NOT LIKE '%_id' AND c <> 'crawled_until') FROM {view} ORDER BY ALL"
        assert len(project.sql(query)) and interrupted.sql(query).equals(project.sql(query))
    assert not list(interrupted.home.journals.iterdir())
