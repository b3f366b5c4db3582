"""Direct convolution: a matrix product over a block of positions at a time.

That is all there is to a 1×1 kernel. It also suits a 3×3 kernel so dilated that its outer taps see mostly
padding: after the centre's product, each tap that does reach a position adds a small one, across images.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from keras_densenet.kernels.cpu.compiler import kernel
from keras_densenet.kernels.cpu.elementwise import (
    BLOCK,
    CHUNK,
    Dropout,
    Gradient,
    Input,
    InputGradient,
    Share,
    activate_backward,
    activate_rows,
    activation_of,
    add_moments,
    add_sums,
    chunk_of,
    complete_rows,
    drop,
    fill_zeros,
    prefetch_gradient,
    prefetch_rows,
    store_gradient,
)
from keras_densenet.kernels.cpu.matmul import ROWS, matmul, transpose
from keras_densenet.kernels.cpu.simd import CACHE_LINE, LANES, Address, load, splat, store, widen

# The forward pass multiplies once it has gathered so many channels.
DEPTH = 128
# Rows in scratch memory are padded, so that they do not compete for the same cache sets.
GATHERED_ROW = DEPTH + CHUNK + CACHE_LINE


class Taps(NamedTuple):
    number: int  # 1 or 9.
    pairs: Any  # For an image, a row for each product of an outer tap: the tap, its input and its output.
    unit: int  # The positions in each task of a share: an image's if there are pairs, or else 1.
    block: int


ONE_TAP = Taps(1, np.zeros((0, 3), "int64"), 1, BLOCK)


@lru_cache(64)
def nine_taps(height: int, width: int, rate: int) -> Taps:
    pairs = [
        (3 * down + right, row * width + column, i * width + j)
        for down, right, i, j in np.ndindex(3, 3, height, width)
        if (down, right) != (1, 1)
        and 0 <= (row := i + (down - 1) * rate) < height
        and 0 <= (column := j + (right - 1) * rate) < width
    ]
    return Taps(9, np.array(pairs, "int64").reshape(-1, 3), height * width, ROWS * height * width)


def forward_scratch(taps: Taps) -> int:
    return taps.block * GATHERED_ROW


def backward_scratch(taps: Taps, channels: int, filters: int) -> int:
    return taps.block * (2 * CHUNK + filters + CACHE_LINE) + taps.number * channels * filters


@kernel
def forward(
    share: Share, x: Input, weights: Address, filters: int, dropout: Dropout, y: Address, taps: Taps
) -> None:
    tap_size, end = x.channels * filters, share.stop * taps.unit
    for start in range(share.start * taps.unit, end, taps.block):
        stop, first_chunk, done = min(start + taps.block, end), 0, 0
        for chunk in range(len(x.chunks)):
            _, _, first, width = chunk_of(x, chunk)
            activate_rows(x, chunk, start, stop, share.scratch + first - done, GATHERED_ROW)
            depth = first + width - done
            if depth < DEPTH and chunk + 1 < len(x.chunks):
                continue
            for row in range(start, stop, ROWS):
                # The next block arrives from memory while this one is multiplied.
                for coming in range(first_chunk, chunk + 1):
                    address, stride, _, width = chunk_of(x, coming)
                    prefetch_rows(address + (row + BLOCK) * stride, stride, ROWS, width)
                if start == share.start:  # So do the next weights, a row for each position.
                    prefetch_rows(weights + (done + depth + row - start) * filters, filters, ROWS, filters)
                if not done:
                    prefetch_rows(y + (row + ROWS) * filters, filters, ROWS, filters)
                matmul(
                    (min(ROWS, stop - row), depth, filters),
                    (share.scratch + (row - start) * GATHERED_ROW, GATHERED_ROW, 1),
                    (weights + taps.number // 2 * tap_size + done * filters, filters),
                    (y + row * filters, filters),
                    done > 0,
                )
            for pair in range(len(taps.pairs)):
                tap, source, target = taps.pairs[pair, 0], taps.pairs[pair, 1], taps.pairs[pair, 2]
                matmul(
                    ((stop - start) // taps.unit, depth, filters),
                    (share.scratch + source * GATHERED_ROW, taps.unit * GATHERED_ROW, 1),
                    (weights + tap * tap_size + done * filters, filters),
                    (y + (start + target) * filters, taps.unit * filters),
                    True,
                )
            first_chunk, done = chunk + 1, done + depth
        for c in range(0, filters, LANES):
            moments = widen(splat(0)), widen(splat(0))
            for index in range(start * filters + c, stop * filters, filters):
                value = drop(load(y + index, filters - c), index, dropout)
                if dropout.rate:
                    store(y + index, value, filters - c)
                moments = add_moments(moments, value)
            add_sums(share, filters, c, filters - c, *moments)


@kernel
def backward(
    share: Share,
    grad_weights: Address,
    x: Input,
    weights: Address,
    y: Input,
    gradient: Gradient,
    to: InputGradient,
    taps: Taps,
) -> None:
    filters, grad_y_row = y.channels, y.channels + CACHE_LINE
    tap_size, end = x.channels * filters, share.stop * taps.unit
    centre, active = taps.number // 2 * tap_size, share.scratch
    grad_active = active + taps.block * CHUNK
    grad_y = grad_active + taps.block * CHUNK
    transposed = grad_y + taps.block * grad_y_row
    for chunk in range(share.first_chunk, share.stop_chunk):
        _, _, first, width = chunk_of(x, chunk)
        for at in range(first * filters, taps.number * tap_size, tap_size):
            transpose(weights + at, width, filters, transposed + at)
            if taps.number > 1:
                fill_zeros(grad_weights + at, width * filters)

    for start in range(share.start * taps.unit, end, taps.block):
        stop = min(start + taps.block, end)
        complete_rows(gradient, y, start, stop, grad_y, grad_y_row)
        for chunk in range(share.first_chunk, share.stop_chunk):
            address, stride, first, width = chunk_of(x, chunk)
            for row in range(start, stop, ROWS):
                prefetch_rows(address + row * stride, stride, ROWS, width)
                prefetch_gradient(to, x.channels, row, ROWS, first, width)
                matmul(
                    (min(ROWS, stop - row), filters, width),
                    (grad_y + (row - start) * grad_y_row, grad_y_row, 1),
                    (transposed + centre + first * filters, width),
                    (grad_active + (row - start) * CHUNK, CHUNK),
                    False,
                )
            activate_rows(x, chunk, start, stop, active, CHUNK)
            for c in range(0, filters, CHUNK):
                columns = min(CHUNK, filters - c)
                # Each chunk fetches its part of the next block's gradient.
                ahead, rows = stop + first * BLOCK // x.channels, width * BLOCK // x.channels + 1
                prefetch_rows(gradient.address + ahead * gradient.stride + c, gradient.stride, rows, columns)
                prefetch_rows(y.chunks[0, 0] + ahead * filters + c, filters, rows, columns)
                matmul(
                    (width, stop - start, columns),
                    (active, 1, CHUNK),
                    (grad_y + c, grad_y_row),
                    (grad_weights + centre + first * filters + c, filters),
                    start > share.start * taps.unit,
                )
            for pair in range(len(taps.pairs)):
                at, images = taps.pairs[pair, 0] * tap_size + first * filters, (stop - start) // taps.unit
                source, target = taps.pairs[pair, 1] * CHUNK, grad_y + taps.pairs[pair, 2] * grad_y_row
                inputs, outputs = taps.unit * CHUNK, taps.unit * grad_y_row  # From one image to the next.
                matmul(
                    (images, filters, width),
                    (target, outputs, 1),
                    (transposed + at, width),
                    (grad_active + source, inputs),
                    True,
                )
                matmul(
                    (width, images, filters),
                    (active + source, 1, inputs),
                    (target, outputs),
                    (grad_weights + at, filters),
                    True,
                )
            for c in range(0, width, LANES):
                count, sums = width - c, (splat(0), splat(0))
                activation = activation_of(x, first + c, count)
                for row in range(start, stop):
                    value, sums = activate_backward(
                        load(grad_active + (row - start) * CHUNK + c, count),
                        load(address + row * stride + c, count),
                        activation,
                        sums,
                    )
                    store_gradient(to, x.channels, row, first + c, value, count)
                add_sums(share, x.channels, first + c, count, widen(sums[0]), widen(sums[1]))
