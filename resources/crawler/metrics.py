"""Fetches today's metric values for each roster artist that has an account on a service."""

from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from itertools import batched

from groundswell.date_range import DateRange
from groundswell.inputs.tables import ARTIST_ACCOUNTS, METRICS, ROSTER
from resources.crawler.crawl import Crawl
from resources.crawler.errors import CrawlAbortedError, CrawlError, ForbiddenError, NotFoundError, RequestRejectedError
from resources.crawler.source import Probe, Session

# Keyed by metric name. None means that the service withholds the value.
type MetricValues = Mapping[str, float | None]
# Keyed by account. A missing key means that the account was not found.
type AccountResults = Mapping[str, MetricValues | CrawlError]
type MetricsRequest = Callable[[Session, list[str]], AccountResults]


def build_probe(request_metrics: MetricsRequest, sample_account: str) -> Probe:
    """Return a probe that requests one account's metrics: a roster artist's, or else `sample_account`."""

    def probe_metrics(session: Session, accounts: Mapping[str, str]) -> None:
        account = accounts.get(session.source.account or "", sample_account)
        result = request_metrics(session, [account]).get(account, NotFoundError("not found"))
        if isinstance(result, CrawlError):
            raise result
        if all(value is None for value in result.values()):
            raise ForbiddenError(f"the service withholds {' and '.join(result)}")

    return probe_metrics


def group_artists_by_account(
    crawl: Crawl, *, skip_fetched_today: bool = False, defaults_to_name: bool = False
) -> dict[str, list[str]]:
    """Map each account on the crawl's service to its roster artists, least recently fetched first.

    The order keeps a quota from excluding the same artists every day. With `defaults_to_name`, the key of an artist
    without an account is their name.
    """
    source = crawl.source
    with crawl.lake.begin_transaction() as transaction:
        transaction.read(ROSTER)
        transaction.read(ARTIST_ACCOUNTS)
        transaction.db.register("recent", transaction.read(METRICS, DateRange(crawl.today - timedelta(60))))
        query = """
            SELECT artist, account, last_fetch_date FROM roster
            LEFT JOIN (FROM artist_accounts WHERE service = $service) USING (artist)
            LEFT JOIN (
                SELECT artist, max(date) AS last_fetch_date FROM recent
                WHERE starts_with(metric, $prefix) GROUP BY artist
            ) USING (artist)
            ORDER BY last_fetch_date NULLS FIRST, artist"""
        parameters = {"service": source.account or source.name, "prefix": f"{source.name}_"}
        roster = transaction.db.execute(query, parameters).fetchall()
    artists: dict[str, list[str]] = {}
    for artist, account, last_fetch_date in roster:
        lacks_account = not account and not defaults_to_name
        is_skipped = skip_fetched_today and last_fetch_date == crawl.today
        crawl.has_current_items |= is_skipped
        if not lacks_account and not is_skipped:
            artists.setdefault(account or artist, []).append(artist)
    return artists


def fetch_metrics(
    crawl: Crawl,
    request_metrics: MetricsRequest,
    batch_size: int = 1,
    *,
    group_key: Callable[[str], object] = lambda _: None,
    is_metered: bool = False,
    artists: Mapping[str, Collection[str]] | None = None,
) -> None:
    """Call `request_metrics` on batches of up to `batch_size` accounts with equal `group_key`, and write the values.

    With `is_metered`, artists that were already fetched today are skipped, because requests are billed or
    quota-limited. `artists` is keyed by account, and defaults to the roster.
    """
    if artists is None:
        artists = group_artists_by_account(crawl, skip_fetched_today=is_metered)
    groups: dict[object, list[str]] = {}
    for account in artists:
        groups.setdefault(group_key(account), []).append(account)
    batches = [list(batch) for group in groups.values() for batch in batched(group, batch_size, strict=False)]

    def fetch_batch(accounts: list[str]) -> bool:
        try:
            results = request_metrics(crawl, accounts)
        except RequestRejectedError:
            if len(accounts) == 1:
                raise
            # Retry individually, so that one invalid id does not fail the entire batch.
            for account in accounts:
                run_batch([account])
            return False
        has_values = [_record_result(crawl, list(artists[account]), results.get(account)) for account in accounts]
        if abort_error := next((result for result in results.values() if isinstance(result, CrawlAbortedError)), None):
            raise abort_error
        return any(has_values)

    def run_batch(accounts: list[str]) -> None:
        crawl.run_and_record(
            [artist for account in accounts for artist in artists[account]], lambda: fetch_batch(accounts)
        )

    crawl.run_tasks(batches, run_batch, "artists")


def _record_result(crawl: Crawl, artists: list[str], result: MetricValues | CrawlError | None) -> bool:
    """Write the values or record the problem, and return whether any value is known."""
    if result is None or isinstance(result, CrawlError):
        crawl.record_problem(artists, result or NotFoundError("not found"))
        return False
    crawl.write_rows(
        metrics=[(crawl.today, artist, *observation) for artist in artists for observation in result.items()]
    )
    if withheld_metrics := [metric for metric, value in result.items() if value is None]:
        crawl.record_problem(artists, NotFoundError(f"the service withholds {' and '.join(withheld_metrics)}"))
    return len(withheld_metrics) < len(result)
