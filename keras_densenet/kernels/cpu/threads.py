"""Running the shares of a kernel on several threads.

Idle threads sleep, and the caller takes any share that no thread has started, so a busy core delays
nothing. A result depends on the number of shares, but not on the thread that ran each.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue

from keras_densenet.utils.processes import usable_cores


@cache
def thread_count() -> int:
    """The cores that this process may use when it first asks, or fewer if `OMP_NUM_THREADS` says so."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(usable_cores())
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


class Workers:
    """Daemon threads. An executor would refuse work once the main thread has ended."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.count = 0

    def submit(self, jobs: list[Callable[[], None]]) -> None:
        while self.count < len(jobs):
            self.count += 1
            threading.Thread(target=self._serve, name="keras-densenet", daemon=True).start()
        for job in jobs:
            self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            with suppress(Exception):  # The caller then runs that share itself, and gets the error.
                self.jobs.get()()


_workers = Workers()
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=lambda: globals().update(_workers=Workers()))
    os.register_at_fork(after_in_child=thread_count.cache_clear)


def run_shares(run: Callable[[int], None], shares: int) -> None:
    """Call `run(share)` for each share. It returns, or raises, only once no thread is at work on one."""
    locks, waiting = [threading.Lock() for _ in range(shares)], set(range(shares))

    def attempt(share: int) -> None:
        with locks[share]:
            if share in waiting:
                run(share)
                waiting.discard(share)

    try:
        _workers.submit([partial(attempt, share) for share in range(1, shares)])
        for share in range(shares):
            attempt(share)
    finally:  # After Ctrl-C, the arrays must outlive the kernels that write to them.
        for share in range(shares):
            with locks[share]:
                waiting.discard(share)
