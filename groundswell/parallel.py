"""Thread pools for work that releases the GIL: compiled kernels, NumPy and DuckDB."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from groundswell import progress

MAX_THREAD_COUNT = 8  # Each thread holds its own working arrays, so more would cost memory.
THREAD_COUNT = min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], description: str = ""
) -> list[Result]:
    """The results, in the order of `items`. With a `description`, a progress bar shows."""
    items = list(items)
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        results = pool.map(function, items)
        return list(progress.track_items(results, description, len(items)) if description else results)


def map_ahead[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Apply `function` on another thread, one item ahead of the caller. `items` is iterated on the caller's thread."""
    with ThreadPoolExecutor(1) as pool:
        yield from pool.map(function, items, buffersize=1)


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Compute the next item on another thread while the caller uses the current one. An item of None ends them."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item
