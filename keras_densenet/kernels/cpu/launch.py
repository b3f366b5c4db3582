"""Calling a compiled kernel from Python: its input, its shares and their scratch memory."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from keras_densenet.kernels.cpu import memory
from keras_densenet.kernels.cpu.elementwise import CHUNK, Input, Share
from keras_densenet.kernels.cpu.memory import address
from keras_densenet.kernels.cpu.threads import run_shares, thread_count

# Waking a thread takes about as long as so many multiply-adds.
WAKE_COST = 3_000_000
# An element that goes to memory and back costs about as much as so many.
ELEMENT_COST = 40

# Sets of scratch arrays that no kernel is using. The latest is used first, since it may still be in cache.
_idle_scratch: list[dict[int, np.ndarray]] = []


def stride_of(maps: np.ndarray) -> int:
    """The distance from one position to the next. NumPy's stride is arbitrary along an axis of length 1."""
    return maps.shape[-1] if maps.flags.c_contiguous else maps.strides[-2] // 4


def input_of(parts: Sequence[np.ndarray], activation: np.ndarray | None = None) -> Input:
    """The concatenation of `parts`. The caller must keep them, and `activation`, alive."""
    cells: list[int] = []
    channels = 0
    for part in parts:
        start, stride, width = address(part), stride_of(part), part.shape[-1]
        for c in range(0, width, CHUNK):
            cells += start + c, stride, channels + c, min(CHUNK, width - c)
        channels += width
    chunks, positions = np.array(cells, "int64").reshape(-1, 4), part.size // width
    return Input(chunks, positions, channels, 0 if activation is None else address(activation))


def _divide(tasks: int, cost: int) -> list[int]:
    """The shares' bounds. The caller's comes first, and is larger by what it can do while the others wake."""
    wanted = min(tasks, cost // WAKE_COST)
    shares = min(wanted, thread_count()) if wanted > 1 else 1
    lead = min(tasks * WAKE_COST // max(cost, 1), tasks - shares)
    return [0, *(tasks - (tasks - lead) * others // shares for others in reversed(range(shares)))]


def launch(
    kernel: Callable[..., None],
    arguments: Sequence[Any],
    tasks: int,
    cost: int,
    channels: int = 0,
    scratch: int = 0,
    grad_weights: np.ndarray | None = None,
    x: Input | None = None,
) -> np.ndarray:
    """Run `kernel(share, *arguments)` on shares of `range(tasks)`. Returns its two sums for each channel.

    Args:
        cost: the work in multiply-adds, which decides how many threads are worth waking.
        x: the input of a kernel that reads its share's range of chunks.
        scratch: the floats of scratch memory that each share needs.
        grad_weights: receives the sum of what the shares write to the address that they get after `share`.
    """
    chunks = 0 if x is None else len(x.chunks)
    # On small maps, preparing the weights dominates. If shares are chunks, no two repeat that work.
    by_chunks = x is not None and 0 < tasks <= 2 * x.channels and chunks >= 2 * thread_count()
    ranges = list(pairwise(_divide(chunks if by_chunks else tasks, cost)))
    totals = [np.zeros((2, channels)) for _ in ranges]
    try:
        arrays = _idle_scratch.pop()
    except IndexError:
        arrays = {}
    calls, partials = [], []
    for share, bounds in enumerate(ranges):
        if share not in arrays or arrays[share].size < scratch:
            arrays[share] = memory.empty((scratch,))
        work = (0, tasks, *bounds) if by_chunks else (*bounds, 0, chunks)
        call: list[Any] = [Share(*work, address(arrays[share]), address(totals[share]))]
        if grad_weights is not None:
            if share and not by_chunks:
                partials.append(memory.empty(grad_weights.shape))
            call.append(address(partials[-1] if partials else grad_weights))
        calls.append((*call, *arguments))
    if len(calls) > 1:
        run_shares(lambda share: kernel(*calls[share]), len(calls))
    elif tasks:
        kernel(*calls[0])
    _idle_scratch.append(arrays)
    if grad_weights is not None and not tasks:
        grad_weights[:] = 0
    for partial in partials:
        grad_weights += partial
    return reduce(np.add, totals)
