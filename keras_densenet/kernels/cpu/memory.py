"""Arrays whose memory is used again once they are dropped.

A training step allocates and frees several times its peak memory. Fresh pages from the system must be
mapped and cleared, which takes about as long as the kernel that fills them.
"""

import bisect
import ctypes
import math
import mmap
import os
import sys
import threading
import weakref
from collections import deque
from functools import cache

import numpy as np

ALIGNMENT = 64  # In bytes. TensorFlow copies an array that is not aligned to it.
# In bytes. The system's allocator keeps smaller arrays by itself.
MIN_POOLED = 2**15
# In bytes. Pages that are never written take no memory.
REGION = 2**28
HUGE_PAGE = 2**21


def address(array: np.ndarray) -> int:
    """Where an array starts, in float32 elements."""
    # NumPy's ABI puts this pointer first. `array.ctypes.data` would take a third of a small layer's time.
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value // 4


def _aligned(size: int) -> np.ndarray:
    memory = np.empty(size + ALIGNMENT, "uint8")
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


class Pool:
    """A first-fit allocator over large regions, which it keeps until the process ends."""

    def __init__(self) -> None:
        self.regions: list[memoryview] = []
        self.free: list[tuple[int, int, int]] = []  # Region, start and stop, in order.
        # A finalizer can run in any thread, even inside `take`, so it only appends here.
        self.dropped: deque[tuple[int, int, int]] = deque()
        self.lock = threading.Lock()

    def take(self, size: int) -> np.ndarray:
        padded = -(-size // ALIGNMENT) * ALIGNMENT
        with self.lock:
            while self.dropped:
                self._merge(*self.dropped.popleft())
            index = next((i for i, (_, start, stop) in enumerate(self.free) if stop - start >= padded), -1)
            if index < 0:
                self.regions.append(_aligned(max(REGION, padded)).data)
                self.free.append((len(self.regions) - 1, 0, len(self.regions[-1])))
            region, start, stop = self.free.pop(index)
            if start + padded < stop:
                bisect.insort(self.free, (region, start + padded, stop))
        # Its base is no array, so every view of it refers to it, and keeps it alive.
        array = np.frombuffer(self.regions[region], "float32", size // 4, start)
        weakref.finalize(array, self.dropped.append, (region, start, start + padded)).atexit = False
        return array

    def _merge(self, region: int, start: int, stop: int) -> None:
        index = bisect.bisect(self.free, (region, start))
        if index < len(self.free) and self.free[index][:2] == (region, stop):
            stop = self.free.pop(index)[2]
        if index and self.free[index - 1][::2] == (region, start):
            index -= 1
            start = self.free.pop(index)[1]
        self.free.insert(index, (region, start, stop))


_pool = Pool()
if hasattr(os, "register_at_fork"):  # Another thread may hold the lock.
    os.register_at_fork(after_in_child=lambda: globals().update(_pool=Pool()))


def empty(shape: tuple[int, ...]) -> np.ndarray:
    size = 4 * math.prod(shape)
    return np.empty(shape, "float32") if size < MIN_POOLED else _pool.take(size).reshape(shape)


def advise_huge_pages(array: np.ndarray) -> None:
    """For fresh memory from elsewhere. Linux then maps it in far fewer steps, as NumPy has it do."""
    if sys.platform == "linux" and array.nbytes >= MIN_POOLED:
        start = array.ctypes.data // HUGE_PAGE * HUGE_PAGE
        length = array.ctypes.data + array.nbytes + HUGE_PAGE - start
        _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
