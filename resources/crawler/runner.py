"""Runs a source's crawl under its lock, and records the outcome."""

import pkgutil
import traceback
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from datetime import datetime, time, timedelta
from functools import cache
from importlib import import_module
from pathlib import Path

import pyarrow as pa

from groundswell import progress
from groundswell.date_range import DateRange
from groundswell.errors import UserError
from groundswell.inputs.crawls import CRAWL_PROBLEMS, CRAWLS
from groundswell.inputs.settings import NON_COMMERCIAL_SERVICES
from groundswell.settings import Settings
from groundswell.storage.home import Home
from resources.crawler import services as package
from resources.crawler.crawl import Crawl, utc_now
from resources.crawler.errors import CrawlAbortedError, QuotaExhaustedError
from resources.crawler.source import Source
from resources.lake.transactions import Lake

SOURCE_ALIASES = {"x": "twitter", "last.fm": "lastfm", "wikimedia": "wikipedia", "wikidata": "musicbrainz"}
MAX_COOLDOWN_S = 2 * 24 * 3600
COOLDOWN_TASK = "rest"  # The task name of cooldown checkpoints in stored files.


@cache
def get_sources() -> dict[str, Source]:
    """Return the `SOURCE` of each module in `resources.crawler.services`, keyed by name."""
    modules = [import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__)]
    return {module.SOURCE.name: module.SOURCE for module in modules if hasattr(module, "SOURCE")}


def select_sources(home: Home, settings: Settings, names: Sequence[str], *, is_backfill: bool = False) -> list[Source]:
    """Return the sources in `names`, or those of the default crawl if it is empty. Raise if a named one is off."""

    def get_skip_reason(source: Source) -> str | None:
        if is_backfill and not source.has_history:
            return f"{source.name} has no history, so it accepts no --from or --to."
        if hint := source.get_enable_hint(settings):
            return f"{source.name} is off. {hint}"
        return None

    requested_sources = []
    for name in names:
        if (source := get_sources().get(SOURCE_ALIASES.get(name.lower(), name.lower()))) is None:
            raise UserError(f"There is no source {name!r}. Choose from {', '.join(get_sources())}.")
        if reason := get_skip_reason(source):
            raise UserError(reason)
        requested_sources.append(source)
    has_roster = home.read_manifest().count_rows("roster") > 0
    return requested_sources or [
        source
        for source in get_sources().values()
        if not get_skip_reason(source) and (has_roster or not source.needs_roster)
    ]


def run_crawl(
    lake: Lake, source: Source, date_range: DateRange | None = None, required_account_services: Collection[str] = ()
) -> Crawl:
    """Crawl `source`, commit the fetched rows even after an error, and return the finished `Crawl`.

    `date_range` selects dates to backfill. The caller must run `normalize_inputs` afterwards.
    """
    if lake.home.read_manifest().is_simulated:
        raise UserError(f"{lake.home.path} holds the demo's simulated world. Crawl into another --home.")
    with progress.show_activity(source.name), lake.get_lock(f"crawl-{source.name}"), lake.defer_catalog_refresh():
        crawl = Crawl(lake, source, date_range, required_account_services)
        crawl.journal.commit_pages()
        try:
            _fetch_unless_in_cooldown(crawl)
        except CrawlAbortedError as error:
            crawl.abort_error = crawl.abort_error or error
            if isinstance(crawl.abort_error, QuotaExhaustedError):
                _start_cooldown(crawl, crawl.abort_error)
        # A bug in one source must not prevent the other sources from being crawled.
        except Exception as error:
            crawl.abort_error = CrawlAbortedError(_describe_exception(error))
        finally:
            crawl.close()
            crawl.journal.commit_pages()
        _record_outcome(crawl)
    return crawl


def describe_terms(settings: Settings, sources: Iterable[Source]) -> str | None:
    """Return one line that names the non-commercial services of `sources`, while `crawl.is_commercial` is unset."""
    names = {name for source in sources for name in source.service_names} & set(NON_COMMERCIAL_SERVICES)
    unlicensed = sorted(name for name in names if not getattr(settings.services, name).is_licensed)
    if settings.crawl.is_commercial is not None or not unlicensed:
        return None
    return (
        f"Free for non-commercial use only: {', '.join(unlicensed)}. "
        "Set crawl.is_commercial to true to skip them, or to false to hide this line."
    )


def _describe_exception(error: Exception) -> str:
    """Return the type and location of an unexpected exception. Its text is omitted, as it could name a listener."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    detail = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
    return f"{type(error).__name__}{detail} in {frame.name} at {Path(frame.filename).name}:{frame.lineno}"


def _get_service_url(crawl: Crawl) -> str:
    service = getattr(crawl.settings.services, crawl.source.name, None)
    return service.url if service else ""


def _fetch_unless_in_cooldown(crawl: Crawl) -> None:
    cooldown_end, reason = crawl.states.get((COOLDOWN_TASK, _get_service_url(crawl)), ("", ""))
    if cooldown_end > utc_now().isoformat():
        raise CrawlAbortedError(reason)
    crawl.source.fetch(crawl)


def _start_cooldown(crawl: Crawl, quota_error: QuotaExhaustedError) -> None:
    """Store a checkpoint that blocks requests to the service until its quota resets."""
    now = utc_now()
    midnight = datetime.combine(now.date() + timedelta(days=1), time())
    cooldown_end = (
        now + timedelta(seconds=min(quota_error.retry_delay_s, MAX_COOLDOWN_S))
        if quota_error.retry_delay_s
        else midnight
    )
    crawl.abort_error = CrawlAbortedError(
        crawl.redact_secrets(f"{quota_error}. Nothing is sent before {cooldown_end:%Y-%m-%d %H:%M} UTC")
    )
    crawl.write_rows((COOLDOWN_TASK, _get_service_url(crawl), (cooldown_end.isoformat(), str(crawl.abort_error))))


def _record_outcome(crawl: Crawl) -> None:
    crawl_key = {"source": crawl.source.name, "crawled_at": crawl.started_at}
    outcome = {
        "state": crawl.state,
        "row_count": crawl.row_count,
        "failure_count": crawl.failure_count,
        "message": crawl.message or None,
    }
    with crawl.lake.begin_transaction() as transaction:
        transaction.append_rows(CRAWLS, pa.Table.from_pylist([crawl_key | outcome]))
        transaction.append_rows(CRAWL_PROBLEMS, pa.Table.from_pylist([crawl_key | asdict(p) for p in crawl.problems]))
        transaction.commit()
