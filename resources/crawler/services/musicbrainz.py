"""The source that looks up the roster's accounts, on MusicBrainz and Wikidata."""

from datetime import timedelta

from groundswell.date_range import DateRange
from groundswell.inputs.crawls import CRAWLS
from groundswell.inputs.tables import METRICS
from resources.crawler.account_store import ACCOUNT_SOURCE, LOOKUP_TASK, read_roster_accounts
from resources.crawler.crawl import Crawl
from resources.crawler.lookup import ArtistLookup
from resources.crawler.services import musicbrainz_api, wikidata
from resources.crawler.source import Source

LOOKUP_TTL_DAYS = 30
SAMPLE_MBID, SAMPLE_ENTITY = "5b11f4ce-a62d-471e-81fc-a69a8278c7da", "Q11649"


def crawl_source(crawl: Crawl) -> None:
    """Look up the artists whose last lookup is incomplete or outdated, or who lack a required account."""
    roster, lapse_dates = read_roster_accounts(crawl), _read_lapse_dates(crawl)
    expiry_date = str(crawl.today - timedelta(LOOKUP_TTL_DAYS))

    def is_due(artist: str) -> bool:
        accounts, state = roster[artist], crawl.states.get((LOOKUP_TASK, artist))
        lacks_account = any(service not in accounts.current for service in crawl.required_account_services)
        if not state:
            return lacks_account or bool(accounts.found) or artist in lapse_dates
        is_outdated = state["date"] <= max(expiry_date, lapse_dates.get(artist, "")) or state["given"] != accounts.given
        return is_outdated or not state["is_complete"]

    crawl.run_named_tasks(
        filter(is_due, roster), lambda artist: ArtistLookup(crawl, artist, roster[artist]).run(), "accounts"
    )


def _read_lapse_dates(crawl: Crawl) -> dict[str, str]:
    """Return the last date of each artist whom ListenBrainz has stopped counting, as it does when an id is merged."""
    with crawl.lake.begin_transaction() as transaction:
        transaction.db.register("recent", transaction.read(METRICS, DateRange(crawl.today - timedelta(7))))
        query = """
            SELECT artist, max(date)::TEXT FROM recent WHERE metric = 'listenbrainz_listens' GROUP BY artist
            HAVING max(date) < (SELECT max(crawled_at)::DATE FROM crawls WHERE source = 'listenbrainz')"""
        transaction.read(CRAWLS)
        return dict(transaction.db.execute(query).fetchall())


SOURCE = Source(
    ACCOUNT_SOURCE,
    "The accounts of the roster's artists, with Wikidata.",
    crawl_source,
    input_assets=("metrics", "roster"),
    services=("musicbrainz", "wikidata"),
    probes={
        "musicbrainz": lambda session, accounts: musicbrainz_api.fetch_artist(
            session, accounts.get("musicbrainz", SAMPLE_MBID)
        ),
        "wikidata": lambda session, accounts: wikidata.fetch_entity(session, accounts.get("wikidata", SAMPLE_ENTITY)),
    },
)
