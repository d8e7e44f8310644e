"""The roster's release dates, as events: from MusicBrainz, and from Deezer for the titles that it lacks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta

from groundswell.date_range import MIN_DATE
from resources.crawler.account_store import read_roster_accounts
from resources.crawler.crawl import Crawl
from resources.crawler.errors import CrawlError, NotFoundError
from resources.crawler.fields import JsonValue
from resources.crawler.identity import normalize_name
from resources.crawler.services import deezer, musicbrainz_api
from resources.crawler.source import Session, Source

TTL_DAYS = 7
DEEZER_PAGE_SIZE, MAX_DEEZER_PAGES = 100, 40


def parse_deezer_albums(body: JsonValue) -> tuple[list[tuple[str, str]], int]:
    """Return (title, date text) of the albums other than compilations, and the page's size; 0 on the last page."""
    albums = body["data"].to_list()
    releases = [
        (album["title"].to_text(), album["release_date"].to_text())
        for album in albums
        if album.get("record_type").value != "compile"
    ]
    return releases, len(albums) if body.get("next") else 0


def iterate_deezer_releases(session: Session, account: str) -> Iterator[tuple[str, str]]:
    client, index = session.get_client("deezer", deezer.check_response), 0
    for _ in range(MAX_DEEZER_PAGES):
        releases, page_size = client.get(
            f"artist/{account}/albums", parse_deezer_albums, limit=DEEZER_PAGE_SIZE, index=index
        )
        yield from releases
        if not page_size:
            return
        index += page_size


# MusicBrainz comes first: it has the first release date, where Deezer can have that of a reissue.
_ITERATORS = {"musicbrainz": musicbrainz_api.iterate_releases, "deezer": iterate_deezer_releases}


def select_dated_releases(releases: Iterable[tuple[str, str]], today: date) -> list[tuple[date, str]]:
    """Return (date, title) in date order. A bare year or month is no event, and a future date can still change."""
    dated_releases = set()
    for title, date_text in releases:
        with suppress(ValueError):
            if title.strip() and MIN_DATE <= (day := date.fromisoformat(date_text)) <= today:
                dated_releases.add((day, title))
    return sorted(dated_releases)


def crawl_source(crawl: Crawl) -> None:
    roster = read_roster_accounts(crawl)
    services = [service for service in _ITERATORS if crawl.is_permitted(service)]

    def fetch_artist(artist: str) -> bool:
        accounts, has_data = roster[artist].current, False
        for service in (service for service in services if service in accounts):
            try:
                _fetch_releases(crawl, artist, service, accounts[service])
                has_data = True
            except CrawlError as error:
                crawl.record_problem([artist], error)
        return has_data

    # These sources' locks keep the combined request rate within each service's limit.
    with crawl.lake.get_lock("crawl-musicbrainz"), crawl.lake.get_lock("crawl-deezer"):
        crawl.run_named_tasks(roster, fetch_artist, "artists")


def _fetch_releases(crawl: Crawl, artist: str, service: str, account: str) -> None:
    """Store the releases that are new. A title that the other service gave is skipped, as their dates can differ."""
    state = crawl.states.get((service, artist), {})
    if state.get("account") == account and state["date"] > str(crawl.today - timedelta(TTL_DAYS)):
        return
    stored = {tuple(release) for release in state.get("releases", ())}
    other_titles = {
        title
        for other_service in _ITERATORS.keys() - {service}
        for _, title in crawl.states.get((other_service, artist), {}).get("releases", ())
    }
    new_state = {"account": account, "date": str(crawl.today)}
    try:
        releases = crawl.call_service(service, lambda: list(_ITERATORS[service](crawl, account)))
    except NotFoundError:
        crawl.write_rows((service, artist, new_state | {"releases": sorted(stored)}))
        raise
    rows = []
    for day, title in select_dated_releases(releases, crawl.today):
        if (key := (str(day), normalize_name(title))) not in stored and key[1] not in other_titles:
            stored.add(key)
            rows.append((artist, day, title, "release"))
    crawl.write_rows((service, artist, new_state | {"releases": sorted(stored)}), events=rows)


SOURCE = Source(
    "releases",
    "The release dates of the roster's artists, from MusicBrainz and Deezer.",
    crawl_source,
    account="musicbrainz",
    input_assets=("events",),
    services=tuple(_ITERATORS),
)
