"""Benchmarks crawling listening histories from a fake last.fm on loopback, against pylast's default pagination."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import pylast

import groundswell
from benchmarks.harness import Result, time_call
from groundswell.storage.home import Home
from resources.crawler.runner import get_sources, run_crawl
from resources.lake.transactions import Lake
from resources.normalization import normalize_inputs
from tests.fake_services import KEYS, FakeServices, generate_histories

LISTENER_COUNT, LISTENS_PER_LISTENER = 2, 12_000
REQUESTS_PER_SECOND, LATENCY_S = 4, 0.1  # Low latency favours pylast, whose requests are sequential.


class RateLimitedTransport(httpx2.BaseTransport):
    """Sends pylast's requests to the fake service, under the same rate limit as the crawler."""

    def __init__(self, url: str) -> None:
        self.url, self.client, self.next_request_time = url, httpx2.Client(), 0.0

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        time.sleep(max(self.next_request_time - time.monotonic(), 0))
        self.next_request_time = time.monotonic() + 1 / REQUESTS_PER_SECOND
        return httpx2.Response(200, content=self.client.post(self.url, content=request.read()).content)


def crawl_with_pylast(services: FakeServices) -> None:
    transport = RateLimitedTransport(services.get_url("lastfm"))
    network = pylast.LastFMNetwork(KEYS["LASTFM_API_KEY"], proxy={"https://fake.invalid": transport})
    network.ws_server = ("fake.invalid", "/")
    for user in services.listens:
        assert len(network.get_user(user).get_recent_tracks(limit=None)) == LISTENS_PER_LISTENER


def run_benchmarks() -> Iterator[Result]:
    os.environ.update(KEYS)
    with FakeServices() as services, TemporaryDirectory() as home:
        services.listens, services.latency_s = generate_histories(LISTENER_COUNT, LISTENS_PER_LISTENER), LATENCY_S
        only_listeners = "crawl.countries = []\ncrawl.genres = []\ncrawl.max_tagged_artists = 0\n"
        settings = services.build_settings_toml(requests_per_second=REQUESTS_PER_SECOND) + only_listeners
        Path(home, "groundswell.toml").write_text(f"{settings}crawl.seeds = {list(services.listens)}")
        lake = Lake(Home(Path(home)))
        timing = time_call(lambda: run_crawl(lake, get_sources()["lastfm"]) and normalize_inputs(lake))
        assert len(groundswell.connect(home).sql("FROM listens")) == LISTENER_COUNT * LISTENS_PER_LISTENER
        times = [request.arrived_at for request in services.requests]
        peak_rate = max(sum(start <= at < start + 1 for at in times) for start in times)
        assert peak_rate <= REQUESTS_PER_SECOND, f"{peak_rate} requests arrived within one second"
        listen_count = LISTENER_COUNT * LISTENS_PER_LISTENER
        task = f"Crawl and store {listen_count:,} listens at {REQUESTS_PER_SECOND} requests a second"
        yield Result(task, timing, "pylast, histories only", time_call(lambda: crawl_with_pylast(services)), "10x")
