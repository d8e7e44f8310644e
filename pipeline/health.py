"""The state of the sources and of the daemon, for `status`, the retry sensor and the webhook."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import groupby
from pathlib import Path

import duckdb

from groundswell.inputs.crawls import CRAWLS
from groundswell.settings import Settings
from groundswell.storage.home import Home
from groundswell.storage.views import create_connection, create_views
from resources.crawler import crawl
from resources.crawler.runner import get_sources

MAX_CRAWL_AGE = timedelta(hours=36)  # Beyond this, a daily crawl was missed.
MAX_HEARTBEAT_AGE = timedelta(minutes=5)  # The sensors tick every 30 seconds.


@dataclass(frozen=True)
class SourceHealth:
    name: str
    state: str  # `off`, `not crawled`, `ok`, `partial`, `failed` or `stale`.
    message: str | None = None
    last_attempt_at: datetime | None = None
    last_success_at: datetime | None = None
    missed_days: list[date] = field(default_factory=list)

    @property
    def needs_attention(self) -> bool:
        return self.state in ("failed", "stale")


def list_source_health(home: Home, settings: Settings) -> list[SourceHealth]:
    rows = []
    with create_connection() as db, suppress(duckdb.Error):  # `check` reports a corrupt file.
        create_views(db, home, home.read_manifest(), [CRAWLS])
        rows = db.execute("""
            SELECT source, arg_max((state, message), crawled_at), max(crawled_at),
                max(crawled_at) FILTER (state <> 'failed'),
                min(crawled_at::DATE) FILTER (row_count > 0 OR state = 'failed'),
                coalesce(list(DISTINCT crawled_at::DATE) FILTER (state <> 'failed'), [])
            FROM crawls GROUP BY source""").fetchall()
    crawls, now, results = {name: values for name, *values in rows}, crawl.utc_now(), []
    for name, source in get_sources().items():
        if hint := source.get_enable_hint(settings):
            results.append(SourceHealth(name, "off", hint))
        elif name not in crawls:
            results.append(SourceHealth(name, "not crawled"))
        else:
            (state, message), attempt_at, success_at, first_day, crawled_days = crawls[name]
            if state != "failed" and first_day and attempt_at < now - MAX_CRAWL_AGE:
                state, message = "stale", "Leave `groundswell ui` running, or run `groundswell crawl` daily."
            if source.has_history and success_at and first_day:  # Its next crawl fetches the days before.
                first_day = max(first_day, success_at.date())
            days = (
                [first_day + timedelta(offset) for offset in range((now.date() - first_day).days)] if first_day else []
            )
            missed_days = sorted(set(days) - set(crawled_days))
            results.append(SourceHealth(name, state, message, attempt_at, success_at, missed_days))
    return results


def format_days(days: list[date]) -> str:
    """Sorted days as "2027-01-03, 2027-01-05 to 2027-01-06"."""
    runs = ([day for _, day in run] for _, run in groupby(enumerate(days), lambda pair: pair[1].toordinal() - pair[0]))
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)


def get_heartbeat_path(home: Home) -> Path:
    """A sensor touches this file, so it works under any Dagster deployment."""
    return home.path / ".heartbeat"


def get_daemon_state(home: Home) -> str:
    """`running`, `stopped`, or `not started` if no daemon has ever served this home."""
    path = get_heartbeat_path(home)
    if not path.exists():
        return "not started"
    return "running" if datetime.now() - datetime.fromtimestamp(path.stat().st_mtime) < MAX_HEARTBEAT_AGE else "stopped"
