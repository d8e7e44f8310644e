"""`Crawl`, the state of one crawl of a source."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any, NoReturn

from groundswell import progress
from groundswell.date_range import DateRange
from resources.crawler.errors import AuthError, CrawlAbortedError, CrawlError, NotFoundError
from resources.crawler.journal import CrawlCheckpoint, Journal, read_checkpoints
from resources.crawler.source import Session, Source
from resources.lake.transactions import Lake

MAX_SERVICE_FAILURES = 3  # A source that calls several services then goes on without this one.
MAX_CONSECUTIVE_FAILURES = 10  # The service is then assumed to be down.


def utc_now() -> datetime:
    """Return the current UTC time as a naive datetime."""
    return datetime.now(UTC).replace(tzinfo=None)


@dataclass(frozen=True)
class CrawlProblem:
    """An item that returned no data. `is_failure` is false if the item does not exist or is private."""

    item: str
    is_failure: bool
    problem: str


class Crawl(Session):
    """The journal, counters and problems of one crawl of `source`. Shared between worker threads.

    `date_range` holds the dates to backfill, or None for a regular crawl. `required_account_services` are the services
    whose account ids the other sources of this run require.
    """

    def __init__(
        self, lake: Lake, source: Source, date_range: DateRange | None, required_account_services: Collection[str]
    ) -> None:
        super().__init__(lake.home, lake.settings, source)
        self.lake, self.date_range, self.required_account_services = lake, date_range, required_account_services
        self.started_at = utc_now()
        self.row_count = 0
        self.success_count = 0  # Tasks that returned data.
        self.has_current_items = False  # Whether items were skipped because their data is already stored.
        self.problems: list[CrawlProblem] = []
        self.notes: list[str] = []  # Written to Dagster's log and the webhook, so they must not name a listener.
        self.abort_error: CrawlError | None = None
        self._summary_counts: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}  # By `is_failure`.
        self._consecutive_failures = 0
        self._service_errors: dict[str, list[CrawlError]] = {}

    @property
    def today(self) -> date:
        """The current UTC date. Not cached, because a crawl can run past midnight."""
        return utc_now().date()

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.lake, self.source.name)

    @cached_property
    def states(self) -> dict[tuple[str, str], Any]:
        """The state of the latest checkpoint, keyed by (task, item)."""
        with self.lake.begin_transaction() as transaction:
            return read_checkpoints(transaction, self.source.name)

    def write_rows(self, *checkpoints: CrawlCheckpoint, **rows: Any) -> None:
        """Write `rows`, keyed by the kinds in `journal.COLUMNS`, and their `checkpoints` as one journal entry."""
        with self._lock:
            self.states.update({(task, item): state for task, item, state in checkpoints})
            self.journal.write(rows, checkpoints)
            self.row_count += sum(len(kind_rows) for kind, kind_rows in rows.items() if kind != "coverage")

    def run_tasks[Item](self, items: Iterable[Item], task: Callable[[Item], object], progress_label: str) -> None:
        """Call `task` on each item in a thread pool. An exception cancels the remaining items and propagates."""
        items = list(items)
        if not items:
            return
        service = getattr(self.settings.services, self.source.service_names[0])
        with ThreadPoolExecutor(service.connections) as pool:
            try:
                for _ in progress.track_items(
                    pool.map(task, items), f"{self.source.name}: {progress_label}", len(items)
                ):
                    pass
            except BaseException:
                self._abort_clients()
                pool.shutdown(cancel_futures=True)
                raise

    def run_named_tasks(self, names: Iterable[str], task: Callable[[str], object], progress_label: str) -> None:
        """Call `task` on each name in a thread pool, recording each outcome with `run_and_record`."""
        self.run_tasks(names, lambda name: self.run_and_record([name], lambda: task(name)), progress_label)

    def run_and_record(self, items: Sequence[str], task: Callable[[], object]) -> None:
        """Call `task` and record its outcome for `items`. Of the `CrawlError`s, only `CrawlAbortedError` propagates.

        A task returns False if it got no data, and has recorded the problems itself.
        """
        has_data = has_failed = False
        try:
            has_data = task() is not False
        except CrawlAbortedError as error:
            self._abort_crawl(error)
        except CrawlError as error:
            self.record_problem(items, error)
            has_failed = not isinstance(error, NotFoundError)
        with self._lock:
            self.success_count += has_data
            self._consecutive_failures = self._consecutive_failures + 1 if has_failed else 0
            if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
                self._abort_crawl(
                    CrawlAbortedError(
                        f"the service seems to be down after {MAX_CONSECUTIVE_FAILURES} consecutive failures"
                    )
                )

    def call_service[Result](self, service: str, request: Callable[[], Result]) -> Result:
        """Call one of a source's several services. Its errors never abort the crawl, and a failing one is skipped."""
        errors = self._service_errors.setdefault(service, [])
        if len(errors) >= MAX_SERVICE_FAILURES or (errors and isinstance(errors[-1], CrawlAbortedError)):
            raise CrawlError(f"{service}: {errors[-1]}")
        try:
            result = request()
        except NotFoundError:
            raise
        except CrawlError as error:
            errors.append(error)
            raise CrawlError(f"{service}: {error}") from None
        errors.clear()
        return result

    def record_problem(self, items: Sequence[str], error: CrawlError) -> None:
        message, is_failure = self.redact_secrets(str(error)), not isinstance(error, NotFoundError)
        with self._lock:
            self.problems += [CrawlProblem(item, is_failure, message) for item in items]
            self._summary_counts[is_failure][self.redact_secrets(error.summary).rstrip(".")] += len(items)

    @property
    def failure_count(self) -> int:
        return sum(problem.is_failure for problem in self.problems)

    @property
    def state(self) -> str:
        """`ok`; `partial` if there were both errors and results; `failed` if there was work and no result."""
        if not self.abort_error and not self.failure_count:
            return "failed" if self.problems and not (self.success_count or self.has_current_items) else "ok"
        has_results = self.row_count or self.success_count
        return "partial" if has_results and not isinstance(self.abort_error, AuthError) else "failed"

    @property
    def message(self) -> str:
        """A summary of the abort reason, the failures and the notes; empty if there are none."""
        parts = [f"Stopped: {self.redact_secrets(str(self.abort_error)).rstrip('.')}."] if self.abort_error else []
        if isinstance(self.abort_error, AuthError) and self.source.secret_variables:
            parts.append(f"Check {' and '.join(self.source.secret_variables)}.")
        if failures := self._summary_counts[True]:
            parts.append(f"{failures.total():,} failed, most often with: {failures.most_common(1)[0][0]}.")
        elif not self.abort_error and self.state == "failed":
            parts.append(f"No item gave data, most often with: {self._summary_counts[False].most_common(1)[0][0]}.")
        return " ".join([*parts, *dict.fromkeys(self.notes)])

    def _abort_crawl(self, error: CrawlAbortedError) -> NoReturn:
        self.abort_error = self.abort_error or error
        self._abort_clients()
        raise error

    def _abort_clients(self) -> None:
        for client in list(self.clients.values()):
            client.abort_event.set()
