"""Activation followed by pooling. A share is a range of rows: of the output forward, of the input backward.

Average pooling with a window of 1 is the activation alone.
"""

from typing import NamedTuple

from keras_densenet.kernels.cpu.compiler import inline, kernel
from keras_densenet.kernels.cpu.elementwise import (
    Activation,
    Gradient,
    Input,
    InputGradient,
    Share,
    activate,
    activate_backward,
    activate_rows,
    activation_of,
    add_sums,
    chunk_of,
    fill_zeros,
    store_gradient,
)
from keras_densenet.kernels.cpu.simd import (
    LANES,
    Address,
    Vector,
    load,
    maximum,
    prefetch,
    splat,
    store,
    where_less,
    widen,
)


class Pooling(NamedTuple):
    window: int  # 1 or 2 for an average with that stride. 3 for a maximum with stride 2 and padding 1.
    height: int
    width: int
    pooled_height: int
    pooled_width: int


@inline
def _window(pooling: Pooling, index: int, size: int) -> tuple[int, int]:
    """The range of rows, or of columns, that an output reads."""
    if pooling.window == 3:
        return max(0, 2 * index - 1), min(size, 2 * index + 2)
    return pooling.window * index, pooling.window * (index + 1)


@inline
def _pool(
    source: tuple[Address, int, int], activation: Activation, pooling: Pooling, i: int, j: int
) -> Vector:
    """A maximum starts from 0, since it follows a ReLU."""
    (address, stride, count), result = source, splat(0)
    for row in range(*_window(pooling, i, pooling.height)):
        for column in range(*_window(pooling, j, pooling.width)):
            at = address + (row * pooling.width + column) * stride
            prefetch(at + 2 * pooling.width * stride)
            value = activate(load(at, count), activation)
            result = maximum(result, value) if pooling.window == 3 else result + 0.25 * value
    return result


@kernel
def forward(share: Share, x: Input, pooling: Pooling, y: Address, y_stride: int) -> None:
    for line in range(share.start, share.stop):
        image, i = divmod(line, pooling.pooled_height)
        target = y + line * pooling.pooled_width * y_stride
        for chunk in range(len(x.chunks)):
            address, stride, first, width = chunk_of(x, chunk)
            if pooling.window == 1:
                start = line * pooling.width
                activate_rows(x, chunk, start, start + pooling.width, target + first, y_stride)
                continue
            for c in range(0, width, LANES):
                source = address + image * pooling.height * pooling.width * stride + c, stride, width - c
                activation = activation_of(x, first + c, width - c)
                for j in range(pooling.pooled_width):
                    value = _pool(source, activation, pooling, i, j)
                    store(target + j * y_stride + first + c, value, width - c)


@kernel
def average_backward(share: Share, x: Input, pooling: Pooling, gradient: Gradient, to: InputGradient) -> None:
    halvings, weight = pooling.window - 1, splat(1 / (pooling.window * pooling.window))
    for line in range(share.start, share.stop):
        image, i = divmod(line, pooling.height)
        source = (
            gradient.address
            + (image * pooling.pooled_height + (i >> halvings)) * pooling.pooled_width * gradient.stride
        )
        # An odd side's last row or column is in no window.
        pooled = pooling.pooled_width << halvings if i >> halvings < pooling.pooled_height else 0
        for chunk in range(len(x.chunks)):
            address, stride, first, width = chunk_of(x, chunk)
            for c in range(0, width, LANES):
                count, sums = width - c, (splat(0), splat(0))
                activation = activation_of(x, first + c, count)
                for j in range(pooling.width):
                    position, at = (
                        line * pooling.width + j,
                        source + (j >> halvings) * gradient.stride + first + c,
                    )
                    prefetch(address + (position + pooling.width) * stride + c)
                    prefetch(at + pooling.pooled_width * gradient.stride)
                    prefetch(to.address + (position + pooling.width) * x.channels + first + c)
                    value, sums = activate_backward(
                        weight * load(at, count) if j < pooled else splat(0),
                        load(address + position * stride + c, count),
                        activation,
                        sums,
                    )
                    store_gradient(to, x.channels, position, first + c, value, count)
                add_sums(share, x.channels, first + c, count, widen(sums[0]), widen(sums[1]))


@kernel
def route_to_maxima(share: Share, x: Input, pooling: Pooling, gradient: Gradient, target: Address) -> None:
    """Give each window's gradient to the first of its maxima. Windows overlap, so a share is whole images."""
    row_size = pooling.width * x.channels
    for line in range(share.start * pooling.pooled_height, share.stop * pooling.pooled_height):
        image, i = divmod(line, pooling.pooled_height)
        top, bottom = _window(pooling, i, pooling.height)
        to = target + image * pooling.height * row_size
        fill_zeros(to + 2 * i * row_size, (bottom - 2 * i) * row_size)
        for chunk in range(len(x.chunks)):
            address, stride, first, width = chunk_of(x, chunk)
            for c in range(0, width, LANES):
                count, origin = width - c, address + image * pooling.height * pooling.width * stride + c
                activation = activation_of(x, first + c, count)
                for j in range(pooling.pooled_width):
                    best = _pool((origin, stride, count), activation, pooling, i, j)
                    position = line * pooling.pooled_width + j
                    unclaimed = load(gradient.address + position * gradient.stride + first + c, count)
                    for row in range(top, bottom):
                        for column in range(*_window(pooling, j, pooling.width)):
                            value = activate(
                                load(origin + (row * pooling.width + column) * stride, count), activation
                            )
                            at = to + row * row_size + column * x.channels + first + c
                            store(at, load(at, count) + where_less(value, best, splat(0), unclaimed), count)
                            unclaimed = where_less(value, best, unclaimed, splat(0))
