"""Two workers give the tables that one process gives."""

import os
import time
from datetime import date
from itertools import pairwise

import dagster as dg
import numpy as np
import pandas as pd
import soundfile

from groundswell.audio.demo import ARTISTS, SAMPLE_RATE, synthesise_melody
from groundswell.date_range import DateRange
from groundswell.popularity.demo import simulate_roster
from groundswell.social.simulator import ListeningSimulator
from groundswell.subjects import get_group_name, get_tables
from pipeline.instance import open_instance
from resources.cluster import POSTGRES_PASSWORD
from resources.lake.transactions import Lake
from tests.conftest import wait_until
from tests.fake_services import KEYS, get_artist_accounts


def add_to_both(cluster, project, files):
    for kind, rows in files:
        cluster.import_rows(kind, rows)
        project.import_rows(kind, rows)


def assert_same_tables(cluster, project, subject, headline):
    assert len(project.sql(f"FROM {headline}"))
    for name in (name for name in get_tables() if get_group_name(name) == subject):
        query = f"FROM {name} ORDER BY ALL"
        pd.testing.assert_frame_equal(cluster.sql(query), project.sql(query), check_exact=True, obj=name)


def read_events(cluster, run_count=1):
    """The events of the latest runs."""
    with open_instance(Lake(cluster.home)) as instance:
        assert "Postgres" in type(instance.run_storage).__name__
        return [event for run in instance.get_runs(limit=run_count) for event in instance.all_logs(run.run_id)]


def list_started_steps(cluster, prefix, run_count=1):
    events = read_events(cluster, run_count)
    starts = (event for event in events if event.dagster_event_type == dg.DagsterEventType.STEP_START)
    return [event for event in starts if prefix in event.step_key]


def test_workers_share_the_tracks(cluster, project):
    music, random = project.directory / "music", np.random.default_rng(0)
    music.mkdir()
    for number, artist in enumerate(2 * list(ARTISTS)):
        soundfile.write(music / f"{artist} - Song {number}.wav", synthesise_melody(artist, 7, random), SAMPLE_RATE)
    add_to_both(cluster, project, [("audio", music)])
    command = cluster.start_command("run", "audio")
    command.assert_success()
    assert len({event.step_key for event in list_started_steps(cluster, "audio_models_shard")}) == 4
    project.run("audio")
    assert_same_tables(cluster, project, "audio", "similar_tracks")
    assert "rows in similar_tracks" in command.log


def test_a_backfill_is_split_into_ranges_and_keeps_to_its_days(cluster, project):
    add_to_both(cluster, project, [("metrics", simulate_roster(12, 200, seed=0).to_frame())])
    cluster.start_command("run", "popularity", "--from", "2025-01-10", "--to", "2025-06-20").assert_success()
    assert len({event.step_key for event in list_started_steps(cluster, "artist_popularity_shard")}) == 3
    project.run("popularity", date_range=DateRange(date(2025, 1, 10), date(2025, 6, 20)))
    assert_same_tables(cluster, project, "popularity", "artist_popularity")
    assert cluster.sql("FROM artist_popularity").date.nunique() == 162


def test_crawls_on_two_workers_keep_to_one_rate_limit(cluster):
    cluster.import_rows("roster", pd.DataFrame([{"artist": f"Band {n}"} | get_artist_accounts(n) for n in (1, 2, 3)]))
    rate_setting = "services.deezer.requests_per_second=2"
    with Lake(cluster.home).get_lock("crawl-deezer"):  # Lets both workers go at the same moment.
        commands = [cluster.start_command("crawl", "deezer", "--set", rate_setting) for _ in range(2)]
        wait_until(lambda: len(list_started_steps(cluster, "crawl_deezer", 2)) >= 2, interval_s=0.5)
    for command in commands:
        command.assert_success()
    assert list(cluster.sql("FROM metrics WHERE artist LIKE 'Band _' ORDER BY artist").value) == [1000, 2000, 3000]
    arrival_times = sorted(request.arrived_at for request in cluster.services.get_requests("deezer"))
    assert len(arrival_times) >= 6 and min(later - earlier for earlier, later in pairwise(arrival_times)) > 0.25


def test_a_step_whose_worker_is_killed_runs_again_and_no_password_is_kept(cluster, project):
    simulator = ListeningSimulator(30_000, 200, 1200, frontier_count=50, friendship_count=1500, days=200)
    add_to_both(cluster, project, simulator.write_files(project.directory))
    with Lake(cluster.home).get_lock("build-influence_events"):  # Holds the step until its worker is killed.
        command = cluster.start_command("run", "social", "--set", "social.shuffles=2")
        wait_until(lambda: list_started_steps(cluster, "influence_events_commit"), interval_s=0.5)
        for worker in cluster.workers:
            worker.kill_group()
    time.sleep(cluster.home.load_settings().cluster.redelivery_timeout_s)
    cluster.start_workers(2)
    command.assert_success()
    assert len(list_started_steps(cluster, "influence_events_commit")) >= 2
    project.run("social", settings=["social.shuffles=2"])
    assert_same_tables(cluster, project, "social", "influence_edges")

    history = repr(read_events(cluster))
    stored_bytes = history.encode() + b"".join(
        file.read_bytes() for file in cluster.directory.rglob("*") if file.is_file()
    )
    assert not [secret for secret in (os.environ[POSTGRES_PASSWORD], *KEYS.values()) if secret.encode() in stored_bytes]
