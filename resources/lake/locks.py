"""The lake's locks. All are `flock` locks, so they hold between threads and processes, and end with their holder.

Every writer holds the writers' lock in shared mode, outside any other lock. `forget` and `check --repair` hold it
exclusively, so that no run, crawl or import overlaps them.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from filelock import BaseFileLock, FileLock

from groundswell.storage.home import Home

_exclusively_locked_home: ContextVar[Home | None] = ContextVar("exclusively_locked_home", default=None)


def get_file_lock(home: Home, name: str) -> BaseFileLock:
    return FileLock(_get_lock_path(home, name), poll_interval=0.01)


@contextmanager
def hold_writers_lock(home: Home, *, is_exclusive: bool = False) -> Iterator[None]:
    """Block until the lock is free. The exclusive holder may take it again, in either mode."""
    if _exclusively_locked_home.get() == home:
        yield
        return
    with _get_lock_path(home, "writers").open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH)
        if is_exclusive:
            with _exclusively_locked_home.set(home):
                yield
        else:
            yield


def _get_lock_path(home: Home, name: str) -> Path:
    directory = home.lake / ".locks"
    directory.mkdir(exist_ok=True)
    return directory / name
