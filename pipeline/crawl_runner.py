"""`groundswell crawl`: materializes the crawl assets, and reads their outcomes from the lake."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from assets.sources import CRAWL_CHECKS_OP_NAME, get_crawl_key
from groundswell.date_range import ALL_DATES, MIN_DATE, DateRange
from groundswell.errors import UserError
from groundswell.storage.home import Home
from groundswell.storage.views import connect
from pipeline.instance import open_instance
from pipeline.runner import launch_run
from resources.crawler.account_store import ACCOUNT_SOURCE
from resources.crawler.crawl import utc_now
from resources.crawler.runner import select_sources
from resources.lake.transactions import Lake
from resources.normalization import normalize_inputs


@dataclass(frozen=True)
class CrawlSummary:
    source: str
    state: str
    row_count: int
    message: str | None
    problems: list[tuple[str, str]]  # Item and problem.
    was_requested: bool  # False for the account lookup that runs as a dependency.


def crawl_sources(
    home: Home, names: Sequence[str] = (), date_range: DateRange = ALL_DATES, overrides: Sequence[str] = ()
) -> list[CrawlSummary]:
    """Crawl the sources in `names`, or all enabled ones if it is empty, and return one summary per crawl."""
    lake = Lake(home, overrides)
    if home.read_manifest().is_simulated:
        raise UserError(f"{home.path} holds the demo's simulated world. Crawl into another --home.")
    normalize_inputs(lake)
    sources = select_sources(home, lake.settings, names, is_backfill=date_range != ALL_DATES)
    source_names = [source.name for source in sources] + [ACCOUNT_SOURCE for source in sources if source.account]
    keys = {get_crawl_key(name, lake.settings) for name in source_names}
    started_at = utc_now()
    with open_instance(lake) as instance:
        result = launch_run(lake, instance, keys, _resolve_date_range(lake, date_range), overrides)
    result.failures.pop(CRAWL_CHECKS_OP_NAME, None)  # The summaries say which sources failed.
    if result.failures:
        raise UserError("\n".join(result.failures.values()))
    with connect(home.path) as db:
        query = """
            SELECT source, state, row_count, message, (
                SELECT coalesce(list((item, problem) ORDER BY NOT is_failure, item), []) FROM crawl_problems p
                WHERE p.source = c.source AND p.crawled_at = c.crawled_at)
            FROM crawls c WHERE crawled_at >= ? ORDER BY crawled_at"""
        requested_names = {source.name for source in sources}
        return [CrawlSummary(*row, row[0] in requested_names) for row in db.execute(query, [started_at]).fetchall()]  # type: ignore[call-arg]


def _resolve_date_range(lake: Lake, date_range: DateRange) -> DateRange:
    """Close an open end of a backfill: it ends today at the latest, and covers `crawl.history_days` by default."""
    today = utc_now().date()
    if date_range == ALL_DATES:
        return ALL_DATES
    end_date = min(date_range.end_date, today)
    start_date = date_range.start_date
    if start_date == ALL_DATES.start_date:
        start_date = end_date - timedelta(lake.settings.crawl.history_days)
    if max(start_date, MIN_DATE) > end_date:
        raise UserError(
            f"No service has data from {start_date} to {date_range.end_date}. Give dates from {MIN_DATE} to today."
        )
    return DateRange(max(start_date, MIN_DATE), end_date)
