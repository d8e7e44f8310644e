"""Compares each crawled history with the total on the listener's profile, and fetches the listens that it lacks."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from datetime import timedelta

from groundswell.inputs import raw
from resources.crawler.crawl import Crawl
from resources.crawler.errors import NotFoundError
from resources.crawler.journal import read_crawled_rows
from resources.crawler.social_network import MIN_TIMESTAMP, CrawledListen, SocialNetwork, TimeWindow

GAP_TASK = "gap"
RETRY_DAYS = 30  # After this, a gap that could not be filled is searched for again.
MAX_FETCHED_COUNT = 1000  # A window that fits in one page is fetched rather than bisected.
# Exact duplicates and listens without names are counted by the service but never stored, so small gaps are normal.
MAX_MISSING_SHARE = 0.01


@dataclass
class GapState:
    undated_count: int = 0
    missing_count: int = 0  # The profile's dated listens minus ours. It is negative after deletions.
    unfetchable_count: int = 0  # The same difference for the count of the history, after the last search.
    searched_on: str = ""


class GapSearch:
    """`end` is the end of the crawled histories, in Unix seconds."""

    def __init__(self, crawl: Crawl, network: SocialNetwork, end: int, is_at_size_limit: Callable[[], bool]) -> None:
        self.crawl, self.network, self.end, self.is_at_size_limit = crawl, network, end, is_at_size_limit

    def fill_gaps(self, listeners: Collection[str]) -> None:
        if not listeners:
            return
        self.crawl.journal.commit_pages()
        with self.crawl.lake.begin_transaction() as transaction:
            counts = read_crawled_rows(transaction, self.crawl.source.name, raw.RAW_LISTENS).aggregate(
                "listener_id, count(*) AS listen_count"
            )
            named_counts = counts.join(transaction.read(raw.LISTENER_NAMES), "listener_id")
            stored_counts = dict(named_counts.select("listener, listen_count").fetchall())
        self.crawl.run_named_tasks(
            sorted(listeners), lambda listener: self._compare_total(listener, stored_counts.get(listener, 0)), "totals"
        )

    def _compare_total(self, listener: str, stored_count: int) -> None:
        crawl, network = self.crawl, self.network
        previous = GapState(**crawl.states.get((GAP_TASK, listener), {}))
        state, total = GapState(**asdict(previous)), network.fetch_total(listener)
        is_unchanged = total - state.undated_count - stored_count == state.missing_count
        if is_unchanged and state.missing_count <= 0:
            return
        dated_total = total - state.undated_count
        if not is_unchanged:
            state.undated_count = network.count_listens(listener, TimeWindow(1, MIN_TIMESTAMP))
            newer_count = network.count_listens(listener, TimeWindow(self.end, self.end + 365 * 86400))
            dated_total = total - state.undated_count - newer_count
        history = TimeWindow(MIN_TIMESTAMP, self.end)
        history_count = network.count_listens(listener, history) if network.has_window_counts else dated_total
        is_retry_due = state.searched_on < str(crawl.today - timedelta(RETRY_DAYS))
        if history_count - stored_count > (
            min(state.unfetchable_count, 0) if is_retry_due else state.unfetchable_count
        ):
            listens = self._read_stored_listens(listener)
            if network.has_window_counts:
                self._bisect_window(listener, history, history_count, sorted(x.timestamp for x in listens), listens)
            else:
                self._fetch_window(listener, history, listens, history_count - min(state.unfetchable_count, 0))
            if self.is_at_size_limit():
                crawl.write_rows(coverage=[(listener, None, False, self.end)])
                return
            stored_count, state.searched_on = len(listens), str(crawl.today)
        state.unfetchable_count, state.missing_count = history_count - stored_count, dated_total - stored_count
        if state.missing_count > max(previous.missing_count, 0):
            problem = f"the profile counts {state.missing_count:,} listens that the history does not return"
            crawl.record_problem([listener], NotFoundError(problem))
            crawl.notes.append("Some histories have a gap that cannot be filled; `crawl_problems` lists them.")
        is_complete = state.missing_count <= MAX_MISSING_SHARE * total
        crawl.write_rows((GAP_TASK, listener, asdict(state)), coverage=[(listener, None, is_complete, self.end)])

    def _bisect_window(
        self, listener: str, window: TimeWindow, count: int, timestamps: list[int], listens: set[CrawledListen]
    ) -> None:
        """Fetch the parts of `window` whose `count` on the service differs from that of the stored `timestamps`."""
        if count <= 0 or count == len(timestamps) or self.is_at_size_limit():
            return
        middle = timestamps[len(timestamps) // 2] if timestamps else window.start
        index = bisect_left(timestamps, middle)
        if count <= MAX_FETCHED_COUNT or index == 0 or len(timestamps) < MAX_FETCHED_COUNT // 2:
            self._fetch_window(listener, window, listens)
            return
        earlier, later = TimeWindow(window.start, middle), TimeWindow(middle, window.end)
        earlier_count = self.network.count_listens(listener, earlier)
        self._bisect_window(listener, earlier, earlier_count, timestamps[:index], listens)
        self._bisect_window(listener, later, count - earlier_count, timestamps[index:], listens)

    def _fetch_window(
        self, listener: str, window: TimeWindow, listens: set[CrawledListen], target_count: float = float("inf")
    ) -> None:
        """Store the listens of `window`, newest first, and add them to `listens` until it has `target_count`."""
        remaining: TimeWindow | None = window
        while remaining and len(listens) < target_count and not self.is_at_size_limit():
            page = self.network.fetch_page(listener, remaining, has_listens=False)
            if new_listens := {listen for listen in page.listens if listen.artist and listen.track} - listens:
                self.crawl.write_rows(listens=[(listener, *listen) for listen in sorted(new_listens)])
            listens |= new_listens
            remaining = page.remaining

    def _read_stored_listens(self, listener: str) -> set[CrawledListen]:
        with self.crawl.lake.begin_transaction() as transaction:
            transaction.db.register("crawled", read_crawled_rows(transaction, self.crawl.source.name, raw.RAW_LISTENS))
            transaction.read(raw.LISTENER_NAMES)
            transaction.read(raw.SONG_SPELLINGS)
            query = """
                SELECT artist, track, epoch(listened_at)::BIGINT FROM crawled
                JOIN listener_names USING (listener_id) JOIN song_spellings USING (spelling_id) WHERE listener = ?"""
            return {CrawledListen(*row) for row in transaction.db.execute(query, [listener]).fetchall()}
