"""last.fm: artist metrics, listeners, tags and weekly charts."""

from datetime import timedelta

import pycountry

from groundswell.date_range import get_week_start
from groundswell.entities.gazetteer import find_country_code
from groundswell.inputs import raw
from groundswell.inputs.tables import ROSTER
from resources.crawler.account_store import list_shared_names
from resources.crawler.crawl import Crawl
from resources.crawler.errors import NotFoundError
from resources.crawler.journal import read_crawled_rows
from resources.crawler.metrics import AccountResults, build_probe, fetch_metrics, group_artists_by_account
from resources.crawler.services.lastfm_api import LastfmApi, check_response
from resources.crawler.services.lastfm_history import HistoryClient
from resources.crawler.social_crawl import SocialCrawl
from resources.crawler.social_network import ListenerProfile
from resources.crawler.source import Session, Source

TAGS_TTL_DAYS = 91


class LastfmNetwork(HistoryClient):
    def fetch_profile(self, listener: str) -> ListenerProfile:
        name, country = self.api.fetch_user(listener)
        friends = dict(self.api.fetch_friends(name))
        countries = {user: user_country for user, user_country in (friends | {name: country}).items() if user_country}
        return ListenerProfile(name, list(friends), countries)


def request_metrics(session: Session, accounts: list[str]) -> AccountResults:
    return {accounts[0]: LastfmApi(session.client, session.get_secret()).fetch_artist_metrics(accounts[0])}


def _select_artists(crawl: Crawl) -> dict[str, list[str]]:
    """Map last.fm's names to roster artists, except names that several artists share, as last.fm adds those up."""
    shared_names, artists = list_shared_names(crawl), {}
    for account, names in group_artists_by_account(crawl, defaults_to_name=True).items():
        if unique_names := [name for name in names if name not in shared_names]:
            artists[account] = unique_names
    if shared_names:
        problem = "several artists have this name, and last.fm adds them up. To accept that, give the `lastfm` account"
        crawl.record_problem(sorted(shared_names), NotFoundError(problem))
        crawl.has_current_items = True  # Skipping them is no failure of the source.
    return artists


def _get_iso_name(country: str) -> str:
    """last.fm takes the ISO 3166 name of a country, and no code."""
    code = find_country_code(country) if len(country) <= 3 else None
    return iso_country.name if code and (iso_country := pycountry.countries.get(alpha_2=code)) else country


def crawl_source(crawl: Crawl) -> None:
    api = LastfmApi(crawl.client, crawl.get_secret())
    fetch_metrics(crawl, request_metrics, artists=_select_artists(crawl))
    social = SocialCrawl(crawl, LastfmNetwork(api), crawl.settings.crawl.max_lastfm_mb)
    social.crawl_listeners(crawl.settings.crawl.seeds)
    _fetch_tags(crawl, api, social)
    # Fetched last, so that an outage of the chart endpoints cannot abort the other tasks.
    _fetch_charts(crawl, api)


def _fetch_charts(crawl: Crawl, api: LastfmApi) -> None:
    """Fetch country and genre charts once a week. They are undated, and are assigned to the previous week."""
    week = get_week_start(crawl.today) - timedelta(7)

    def select_due(task: str, names: list[str]) -> list[str]:
        due_names = [name for name in names if crawl.states.get((task, name), "") < str(week)]
        crawl.has_current_items |= len(due_names) < len(names)
        return due_names

    def fetch_country(country: str) -> None:
        top_artists = enumerate(api.fetch_top_artists("geo.getTopArtists", country=_get_iso_name(country)), 1)
        rows = [
            (country, week, artist, None, rank, listeners, "lastfm", None) for rank, (artist, listeners) in top_artists
        ]
        if not rows:
            raise NotFoundError("the chart is empty")
        crawl.write_rows(("chart", country, str(week)), charts=rows)

    def fetch_genre(tag: str) -> None:
        if not (top_artists := api.fetch_top_artists("tag.getTopArtists", tag=tag)):
            raise NotFoundError("no artist has this tag")
        crawl.write_rows(
            ("genre", tag, str(week)), genres=[(tag, artist, rank) for rank, (artist, _) in enumerate(top_artists, 1)]
        )

    crawl.run_named_tasks(select_due("chart", crawl.settings.crawl.countries), fetch_country, "countries")
    crawl.run_named_tasks(select_due("genre", crawl.settings.crawl.genres), fetch_genre, "genres")


def _fetch_tags(crawl: Crawl, api: LastfmApi, social: SocialCrawl) -> None:
    """Fetch missing or expired artist tags, but only in a new week or after new listeners were crawled.

    Tags apply to all dates, so each change forces a full rebuild of the dependent tables.
    """
    refresh_key = [str(get_week_start(crawl.today)), sum(task == "history" for task, _ in crawl.states)]
    if crawl.states.get(("all tags", "")) == refresh_key:
        return
    expiry_date = str(crawl.today - timedelta(TAGS_TTL_DAYS))

    def fetch_artist_tags(artist: str) -> None:
        if social.check_size_limit():
            return
        checkpoint = ("tags", artist, str(crawl.today))
        try:
            crawl.write_rows(checkpoint, tags=[(artist, *tag) for tag in api.fetch_artist_tags(artist) if all(tag)])
        except NotFoundError:
            crawl.write_rows(checkpoint)

    initial_failure_count = crawl.failure_count
    due_artists = [
        artist for artist in _select_artists_to_tag(crawl) if crawl.states.get(("tags", artist), "") < expiry_date
    ]
    crawl.run_named_tasks(due_artists, fetch_artist_tags, "tags")
    if crawl.failure_count == initial_failure_count and not social.check_size_limit():
        crawl.write_rows(("all tags", "", refresh_key))


def _select_artists_to_tag(crawl: Crawl) -> list[str]:
    """Return the roster artists and the `crawl.max_tagged_artists` most played artists, sorted by name."""
    crawl.journal.commit_pages()
    with crawl.lake.begin_transaction() as transaction:
        transaction.db.register("crawled", read_crawled_rows(transaction, crawl.source.name, raw.RAW_LISTENS))
        transaction.read(raw.SONG_SPELLINGS)
        transaction.read(ROSTER)
        query = """
            FROM roster UNION (
                SELECT artist FROM (SELECT spelling_id, count(*) AS listens FROM crawled GROUP BY ALL)
                JOIN song_spellings USING (spelling_id) GROUP BY artist ORDER BY sum(listens) DESC, artist LIMIT ?
            ) ORDER BY artist"""
        artists = transaction.db.execute(query, [crawl.settings.crawl.max_tagged_artists]).fetchall()
    return [artist for (artist,) in artists]


SOURCE = Source(
    "lastfm",
    "Listeners and plays of artists; weekly charts; friends, histories and tags.",
    crawl_source,
    check_response,
    secret_variables=("LASTFM_API_KEY",),
    input_assets=("metrics", "charts", "listen_events", "friendships", "tags"),
    account="lastfm",
    probes={"lastfm": build_probe(request_metrics, "Nirvana")},
)
