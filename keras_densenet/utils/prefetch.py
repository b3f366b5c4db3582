"""Prefetching in threads. Pillow releases the GIL while it decodes."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

MAX_THREADS = 8


def prefetch_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """`map`, with at most `ahead` results waiting."""
    pool = ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_THREADS))
    try:
        yield from pool.map(function, items, buffersize=ahead)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
