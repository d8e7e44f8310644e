"""What a social crawl requires of a service, and the values that they exchange."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, time
from typing import NamedTuple, Protocol

from groundswell.date_range import MIN_DATE

# Excludes undated listens, which have timestamps in 1970.
MIN_TIMESTAMP = int(datetime.combine(MIN_DATE, time(), UTC).timestamp())


class TimeWindow(NamedTuple):
    """The half-open interval [start, end), in Unix seconds."""

    start: int
    end: int


class CrawledListen(NamedTuple):
    artist: str
    track: str
    timestamp: int


@dataclass
class ListenPage:
    """The newest listens in a requested time window."""

    listens: list[CrawledListen]
    remaining: TimeWindow | None  # The part of the window that is not fetched yet.
    # A window that returned fewer listens than reported. The next crawl retries it.
    incomplete: TimeWindow | None = None


@dataclass
class ListenerProfile:
    listener: str  # The service's canonical spelling.
    friends: list[str]
    countries: dict[str, str] = field(default_factory=dict)
    # (follower, followed), if the service has directed links.
    follows: list[tuple[str, str]] = field(default_factory=list)


class SocialNetwork(Protocol):
    has_window_counts: bool  # Whether `count_listens` takes one request for any window.

    def fetch_profile(self, listener: str) -> ListenerProfile: ...

    def fetch_page(self, listener: str, window: TimeWindow, *, has_listens: bool) -> ListenPage:
        """Fetch the newest listens in `window`. `has_listens` is true if an earlier page showed it is non-empty."""
        ...

    def fetch_total(self, listener: str) -> int:
        """Fetch the number of listens that the profile states, undated ones included."""
        ...

    def count_listens(self, listener: str, window: TimeWindow) -> int: ...
