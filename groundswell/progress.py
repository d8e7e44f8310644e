"""Progress bars for long loops. They show only while a command has turned them on, and only on a terminal."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import length_hint

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

_bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextmanager
def enable_bars() -> Iterator[None]:
    if not _bars.console.is_terminal:
        yield
        return
    with _bars:
        yield


@contextmanager
def show_activity(description: str) -> Iterator[None]:
    """An indeterminate bar, for work of unknown length."""
    task = _bars.add_task(escape(description), total=None)
    try:
        yield
    finally:
        _bars.remove_task(task)


def track_items[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    task = _bars.add_task(escape(description), total=total or length_hint(items) or None)
    try:
        for item in items:
            yield item
            _bars.advance(task)
    finally:
        _bars.remove_task(task)
