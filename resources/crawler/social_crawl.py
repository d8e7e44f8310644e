"""A social crawl: breadth-first search over friendships from seed users, then each listener's paginated history."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC
from typing import Any

from groundswell.date_range import get_week_start
from groundswell.inputs import raw
from groundswell.storage.schema import Table
from resources.crawler.crawl import Crawl
from resources.crawler.errors import NotFoundError, TransientError
from resources.crawler.journal import SIZE_TASK, read_crawled_rows
from resources.crawler.social_gaps import GapSearch
from resources.crawler.social_network import MIN_TIMESTAMP, SocialNetwork, TimeWindow
from resources.lake.batches import read_forget_list

LOOKBACK_S = 14 * 24 * 3600  # last.fm accepts listens that are up to 14 days old.


class SocialCrawl:
    def __init__(self, crawl: Crawl, network: SocialNetwork, limit_mb: float = float("inf")) -> None:
        self.crawl, self.network, self.limit_mb = crawl, network, limit_mb
        self.stored_bytes = crawl.states.get((SIZE_TASK, ""), 0)
        self.friends: dict[str, set[str]] = defaultdict(set)
        self.follows: dict[str, set[tuple[str, str]]] = defaultdict(set)  # By the listener at either end.
        self.end = int(crawl.started_at.replace(tzinfo=UTC).timestamp())
        self.complete_listeners: set[str] = set()
        with crawl.lake.begin_transaction() as transaction:
            self.forget_list = read_forget_list(transaction)
            names = dict(transaction.read(raw.LISTENER_NAMES).fetchall())

            def read_current_links(table: Table, columns: str) -> list[tuple[Any, Any]]:
                rows = read_crawled_rows(transaction, crawl.source.name, table)
                links = rows.aggregate(
                    f"{columns}, arg_max(is_ended IS true, (batch, is_ended IS NOT true)) AS has_ended"
                )
                return links.filter("NOT has_ended").select(columns).fetchall()

            for listener_id, friend_id in read_current_links(raw.RAW_FRIENDS, "listener_id, friend_id"):
                self.friends[names[listener_id]].add(names[friend_id])
            for link in read_current_links(raw.RAW_CONNECTIONS, "source, target"):
                for listener in link:
                    self.follows[listener].add(link)

    def crawl_listeners(self, seeds: Sequence[str]) -> None:
        listeners = self._traverse_friends(seeds)
        self.crawl.run_named_tasks(listeners, self._fetch_history, "histories")
        GapSearch(self.crawl, self.network, self.end, self.check_size_limit).fill_gaps(self.complete_listeners)

    def check_size_limit(self) -> bool:
        """Return whether the stored and journaled data has reached `limit_mb`, and add a note to the crawl if so."""
        if is_at_limit := self.stored_bytes + self.crawl.journal.written_bytes >= self.limit_mb * 1e6:
            self.crawl.notes.append(
                f"Stopped at the limit of {self.limit_mb:g} MB. With last.fm's consent, raise crawl.max_lastfm_mb."
            )
        return is_at_limit

    def _is_crawlable(self, listener: str) -> bool:
        """Return False for a listener who was erased with `groundswell forget`."""
        return not self.forget_list.contains_any_case(listener)

    def _traverse_friends(self, seeds: Sequence[str]) -> list[str]:
        """Return up to `crawl.max_listeners` listeners in breadth-first order, fetching the profiles that are due.

        Previously crawled listeners keep their slots, even if others are now closer to the seeds.
        """
        crawl, max_listeners = self.crawl, self.crawl.settings.crawl.max_listeners
        previously_crawled = {item for task, item in crawl.states if task == "friends"}
        free_slots = max_listeners - len(previously_crawled)
        visited: list[str] = []
        seen: set[str] = set()
        frontier = sorted(filter(self._is_crawlable, seeds))
        while frontier:
            admitted: list[str] = []
            for listener in frontier:
                key = listener.lower()
                if key in seen:
                    continue
                seen.add(key)
                if len(visited) + len(admitted) < max_listeners and (
                    key in previously_crawled or free_slots > 0 or listener in seeds
                ):
                    if key not in previously_crawled:
                        free_slots -= 1
                    admitted.append(listener)
                else:
                    crawl.notes.append(
                        f"Stopped at the limit of {max_listeners:,} listeners; crawl.max_listeners raises it."
                    )
            crawl.run_named_tasks(filter(self._is_due, admitted), self._fetch_profile, "friends")
            states = [crawl.states.get(("friends", listener.lower())) for listener in admitted]
            resolved_names = [state["listener"] for state in states if state and state["listener"]]
            visited += resolved_names
            frontier = sorted({friend for listener in resolved_names for friend in self.friends[listener]})
        return visited

    def _is_due(self, listener: str) -> bool:
        """Return whether the profile was not fetched this week.

        Friendship changes force a full rebuild, so are weekly.
        """
        state = self.crawl.states.get(("friends", listener.lower()))
        return not state or state["week"] < str(get_week_start(self.crawl.today))

    def _fetch_profile(self, listener: str) -> None:
        if self.check_size_limit():
            return
        crawl, state = self.crawl, {"week": str(get_week_start(self.crawl.today)), "listener": None}
        try:
            profile = self.network.fetch_profile(listener)
        except NotFoundError:
            crawl.write_rows(("friends", listener.lower(), state))
            raise
        name = profile.listener
        friends = set(filter(self._is_crawlable, profile.friends))
        new_friends = sorted(friends - self.friends[name])
        follows = {link for link in profile.follows if all(map(self._is_crawlable, link))}
        crawl.write_rows(
            ("friends", listener.lower(), state | {"listener": name}),
            friends=[(name, friend, friend not in friends) for friend in sorted(friends ^ self.friends[name])],
            listeners=[
                (user, country) for user, country in profile.countries.items() if user == name or user in new_friends
            ],
            connections=[(*link, "follow", link not in follows) for link in sorted(follows ^ self.follows[name])],
            coverage=[(name, True, None, None), *((friend, None, None, None) for friend in new_friends)],
        )
        self.friends[name] = friends

    def _fetch_history(self, listener: str) -> None:
        """Fetch listens up to the crawl's start time. After each page, checkpoint the windows that remain."""
        crawl = self.crawl
        state = crawl.states.get(("history", listener), {"end": MIN_TIMESTAMP, "windows": []})
        end = self.end
        newest_window = TimeWindow(max(state["end"] - LOOKBACK_S, MIN_TIMESTAMP), end)
        windows = [
            newest_window,
            *(TimeWindow(*pending) for pending in state["windows"] if pending[0] < newest_window.start),
        ]
        incomplete: list[TimeWindow] = []
        while windows and not self.check_size_limit():
            page = self.network.fetch_page(listener, windows[0], has_listens=windows[0] is not newest_window)
            if windows[0] == (MIN_TIMESTAMP, end) and not page.listens and not page.incomplete:
                # Write no checkpoint: an empty history can be a service error, and a retry costs one request.
                crawl.write_rows(coverage=[(listener, None, True, end)])
                self.complete_listeners.add(listener)
                return
            windows.pop(0)
            if page.remaining:
                windows.insert(0, page.remaining)
            if page.incomplete:
                incomplete.append(page.incomplete)
            if unnamed_count := sum(not (listen.artist and listen.track) for listen in page.listens):
                crawl.record_problem(
                    [listener], NotFoundError(f"{unnamed_count} listens have no artist or no track name")
                )
            crawl.write_rows(
                ("history", listener, {"end": end, "windows": [list(window) for window in windows + incomplete]}),
                listens=[(listener, *listen) for listen in page.listens if listen.artist and listen.track],
                coverage=[(listener, None, not windows and not incomplete, end)],
            )
        if incomplete:
            raise TransientError("the service returned fewer listens than its reported total")
        if not windows:
            self.complete_listeners.add(listener)
