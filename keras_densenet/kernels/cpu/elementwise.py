"""What the kernels do to values on their way into a product and out of it, while they are in the cache.

A feature map is a matrix with a row for each position of the batch, and a column for each channel.
"""

from typing import Any, NamedTuple

import numpy as np

from keras_densenet.kernels.cpu.compiler import inline, kernel, subroutine
from keras_densenet.kernels.cpu.simd import (
    CACHE_LINE,
    LANES,
    Address,
    Vector,
    add_doubles,
    load,
    prefetch,
    splat,
    store,
    uniform,
    where_less,
    widen,
)

# The most channels that a kernel takes from its input at a time.
CHUNK = 32
# The positions that a kernel takes at a time. Every tile's height divides it.
BLOCK = 96

type Activation = tuple[Vector, Vector, Vector, Vector]


class Input(NamedTuple):
    """A concatenation that is never built, read as `max((x - mean) * gain + shift, floor)`."""

    chunks: Any  # A row for each: its address, its row stride, its first channel and its width.
    positions: int
    channels: int
    activation: Address  # Rows of mean, gain, shift and floor. Without a ReLU, the floor is -inf.


class Dropout(NamedTuple):
    """The mask is a hash of each element's index, so the backward pass need not save it."""

    rate: float
    key: int
    other_key: int


class Gradient(NamedTuple):
    """The gradient of a step's output, before the two corrections that `complete_rows` makes."""

    address: Address
    stride: int
    statistics: Address  # Rows of mean, slope and offset. 0 unless the output was normalised by its batch.
    dropout: Dropout


class InputGradient(NamedTuple):
    """Where the gradient of an `Input` goes. `downstream`, unless it is 0, is added to it."""

    address: Address
    downstream: Address
    downstream_stride: int


class Share(NamedTuple):
    """One thread's part of a kernel's work."""

    start: int
    stop: int
    first_chunk: int  # Only the convolutions' backward passes are ever divided by chunks.
    stop_chunk: int
    scratch: Address
    sums: Address  # Two float64 rows, with a column for each channel.


def plain_activation(channels: int) -> np.ndarray:
    """The `activation` of an `Input` that is read as it is."""
    return np.repeat(np.array([[0], [1], [0], [-np.inf]], "float32"), channels, axis=1)


@inline
def chunk_of(x: Input, index: int) -> tuple[Address, int, int, int]:
    return x.chunks[index, 0], x.chunks[index, 1], x.chunks[index, 2], x.chunks[index, 3]


@subroutine
def prefetch_rows(address: Address, stride: int, rows: int, width: int) -> None:
    for row in range(rows):
        for column in range(0, width, CACHE_LINE):
            prefetch(address + row * stride + column)


@inline
def fill_zeros(address: Address, size: int) -> None:
    for offset in range(0, size, LANES):
        store(address + offset, splat(0), size - offset)


@inline
def add_sums(share: Share, channels: int, channel: int, count: int, first: Vector, second: Vector) -> None:
    add_doubles(share.sums + 2 * channel, first, count)
    add_doubles(share.sums + 2 * (channels + channel), second, count)


@inline
def add_moments(moments: tuple[Vector, Vector], value: Vector) -> tuple[Vector, Vector]:
    """Sums of values and of squares, in float64: in float32, a large mean would leave no variance."""
    wide = widen(value)
    return moments[0] + wide, moments[1] + wide * wide


@inline
def activation_of(x: Input, channel: int, count: int) -> Activation:
    at, step = x.activation + channel, x.channels
    return load(at, count), load(at + step, count), load(at + 2 * step, count), load(at + 3 * step, count)


@inline
def activate(value: Vector, activation: Activation) -> Vector:
    mean, gain, shift, floor = activation
    value = (value - mean) * gain + shift
    return where_less(value, floor, floor, value)


@inline
def activate_backward(
    gradient: Vector, value: Vector, activation: Activation, sums: tuple[Vector, Vector]
) -> tuple[Vector, tuple[Vector, Vector]]:
    """The gradient of `value`. Also adds to the sums from which those of shift and scale follow."""
    mean, gain, shift, floor = activation
    centred = value - mean
    gradient = where_less(floor, centred * gain + shift, gradient, splat(0))
    return gradient * gain, (sums[0] + gradient, sums[1] + gradient * centred)


@inline
def store_gradient(
    to: InputGradient, channels: int, position: int, channel: int, value: Vector, count: int
) -> None:
    if to.downstream:
        value = value + load(to.downstream + position * to.downstream_stride + channel, count)
    store(to.address + position * channels + channel, value, count)


@inline
def prefetch_gradient(
    to: InputGradient, channels: int, position: int, rows: int, channel: int, width: int
) -> None:
    prefetch_rows(to.address + position * channels + channel, channels, rows, width)
    if to.downstream:
        prefetch_rows(
            to.downstream + position * to.downstream_stride + channel, to.downstream_stride, rows, width
        )


@inline
def drop(value: Vector, index: int, dropout: Dropout) -> Vector:
    if not dropout.rate:
        return value
    random = uniform(index, dropout.key, dropout.other_key)
    return where_less(random, splat(dropout.rate), splat(0), 1 / (1 - dropout.rate) * value)


@subroutine
def activate_rows(x: Input, chunk: int, start: int, stop: int, target: Address, target_stride: int) -> None:
    address, stride, first, width = chunk_of(x, chunk)
    for c in range(0, width, LANES):
        activation = activation_of(x, first + c, width - c)
        for row in range(start, stop):
            value = activate(load(address + row * stride + c, width - c), activation)
            store(target + (row - start) * target_stride + c, value, width - c)


@subroutine
def complete_rows(
    gradient: Gradient, y: Input, start: int, stop: int, target: Address, target_stride: int
) -> None:
    """Add what reaches `y` through its batch's mean and variance, and apply its dropout mask."""
    for chunk in range(len(y.chunks)):
        address, stride, first, width = chunk_of(y, chunk)
        for c in range(0, width, LANES):
            count, channel = width - c, first + c
            at, valid = gradient.statistics + channel, count if gradient.statistics else 0
            mean, slope = load(at, valid), load(at + y.channels, valid)
            offset = load(at + 2 * y.channels, valid)
            for row in range(start, stop):
                value = load(gradient.address + row * gradient.stride + channel, count)
                if gradient.statistics:
                    value = value + offset + (load(address + row * stride + c, count) - mean) * slope
                value = drop(value, row * y.channels + channel, gradient.dropout)
                store(target + (row - start) * target_stride + channel, value, count)


@kernel
def complete_gradient(share: Share, gradient: Gradient, y: Input, target: Address) -> None:
    for start in range(share.start, share.stop, 8):
        complete_rows(gradient, y, start, min(start + 8, share.stop), target + start * y.channels, y.channels)


@kernel
def sum_moments(share: Share, x: Input) -> None:
    for start in range(share.start, share.stop, BLOCK):
        for chunk in range(len(x.chunks)):
            address, stride, first, width = chunk_of(x, chunk)
            for c in range(0, width, LANES):
                moments = widen(splat(0)), widen(splat(0))
                for row in range(start, min(start + BLOCK, share.stop)):
                    prefetch(address + (row + BLOCK) * stride + c)
                    moments = add_moments(moments, load(address + row * stride + c, width - c))
                add_sums(share, x.channels, first + c, width - c, *moments)
