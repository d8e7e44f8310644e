"""last.fm listening histories. Pagination is by timestamp, so added or deleted listens cannot shift the pages."""

from dataclasses import dataclass

from resources.crawler.errors import NotFoundError, RequestRejectedError, TransientError, WrongSubjectError
from resources.crawler.fields import JsonValue
from resources.crawler.services.lastfm_api import LastfmApi, PrivateHistoryError, list_items
from resources.crawler.social_network import CrawledListen, ListenPage, TimeWindow

LARGE_PAGE_SIZE, DOCUMENTED_PAGE_SIZE = 1000, 200


@dataclass(frozen=True)
class RecentTracks:
    user: str
    listens: list[CrawledListen]
    total: int
    page_size: int


class IncompletePageError(TransientError):
    def __init__(self, tracks: RecentTracks) -> None:
        super().__init__("the service returned fewer listens than its reported total")
        self.tracks = tracks


def parse_recent_tracks(body: JsonValue) -> RecentTracks:
    """Parse a `user.getRecentTracks` body.

    A single track is an object rather than a list. The now-playing track has no date, and is skipped.
    """
    recent = body["recenttracks"]
    attributes = recent.get("@attr") or recent
    listens = [
        CrawledListen(
            (row["artist"].get("name") or row["artist"]["#text"]).to_text(),
            row["name"].to_text(),
            row["date"]["uts"].to_count(),
        )
        for row in list_items(recent, "track")
        if row.get("@attr").get("nowplaying").value != "true"
    ]
    return RecentTracks(
        attributes["user"].to_text(), listens, attributes["total"].to_count(), attributes["perPage"].to_count()
    )


class HistoryClient:
    has_window_counts = True

    def __init__(self, api: LastfmApi) -> None:
        self.api = api
        self.needs_small_pages: set[str] = set()

    def fetch_total(self, listener: str) -> int:
        return self.api.fetch_play_count(listener)

    def count_listens(self, listener: str, window: TimeWindow) -> int:
        return self._request_page(listener, window, 1, has_listens=False, page_size=1)[0].total

    def fetch_page(self, listener: str, window: TimeWindow, *, has_listens: bool) -> ListenPage:
        """Fetch the newest listens in `window`. `has_listens` is true if the window is known to be non-empty."""
        tracks, is_complete = self._request_page(listener, window, 1, has_listens)
        listens = tracks.listens
        if is_complete and len(listens) >= tracks.total:
            return ListenPage(listens, None)
        if not listens:
            return ListenPage([], None, incomplete=window)
        oldest = min(listen.timestamp for listen in listens)
        # The page boundary may split the listens of the oldest second, so the next window includes that second.
        if oldest + 1 < window.end:
            return ListenPage(
                listens, TimeWindow(window.start, oldest + 1), None if is_complete else TimeWindow(oldest, window.end)
            )
        if not is_complete:
            return ListenPage(listens, None, incomplete=window)
        return self._fetch_single_second(listener, window, tracks)

    def _fetch_single_second(self, listener: str, window: TimeWindow, first_page: RecentTracks) -> ListenPage:
        """Fetch the last second of `window` by page number, when it fills an entire page, as after a bulk upload."""
        second = TimeWindow(window.end - 1, window.end)
        listens: list[CrawledListen] = []
        page_number, total, is_complete = 0, 1, True
        while is_complete and len(listens) < total:
            page_number += 1
            tracks, is_complete = self._request_page(listener, second, page_number, True, first_page.page_size)
            listens, total = listens + tracks.listens, tracks.total
        remaining = TimeWindow(window.start, second.start) if first_page.total > total else None
        return ListenPage(listens, remaining, None if is_complete else second)

    def _request_page(
        self, listener: str, window: TimeWindow, page_number: int, has_listens: bool, page_size: int | None = None
    ) -> tuple[RecentTracks, bool]:
        """Return one page, and whether it has as many listens as the reported total implies."""

        def parse_page(body: JsonValue) -> RecentTracks:
            tracks = parse_recent_tracks(body)
            is_in_window = all(window.start <= listen.timestamp < window.end for listen in tracks.listens)
            if tracks.user.lower() != listener.lower() or not is_in_window:
                raise WrongSubjectError("the response is for a different listener or time window")
            expected_count = min(tracks.page_size, tracks.total - (page_number - 1) * tracks.page_size)
            if len(tracks.listens) < expected_count or (has_listens and not tracks.listens):
                raise IncompletePageError(tracks)
            return tracks

        limit = page_size or (DOCUMENTED_PAGE_SIZE if listener in self.needs_small_pages else LARGE_PAGE_SIZE)
        params = {"user": listener, "from": window.start, "to": window.end, "limit": limit, "page": page_number}
        try:
            return self.api.call_method("user.getRecentTracks", parse_page, **params), True
        except IncompletePageError as error:
            return error.tracks, False
        except (TransientError, RequestRejectedError, NotFoundError) as error:
            # Fall back to the documented page size: large pages can overload the service, which may also stop accepting
            # them.
            if page_size or limit == DOCUMENTED_PAGE_SIZE or isinstance(error, PrivateHistoryError):
                raise
            self.needs_small_pages.add(listener)
            return self._request_page(listener, window, page_number, has_listens)
