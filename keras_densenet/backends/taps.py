"""A convolution's gradients as matrix products, for where a backend's own kernel is slow."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from keras import ops

from keras_densenet.backends.portable import Rate, Tensor


# Rows of a matrix by their indices, without the bounds handling that makes `ops.take` slow.
Gather: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def rows(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, x.shape[-1]))


def offsets(kernel: Tensor, rate: Rate) -> list[tuple[int, int]]:
    """Where each tap reads, down and right of the position that it writes."""
    height, width = kernel.shape[:2]
    return [
        ((row - height // 2) * rate[0], (column - width // 2) * rate[1])
        for row, column in np.ndindex(height, width)
    ]


def convolve_gradients(
    gradient: Tensor, x: Tensor, kernel: Tensor, rate: Rate, gather: Gather
) -> tuple[Tensor, Tensor]:
    """The gradient is unfolded rather than the input, because in a DenseNet it has far fewer channels."""
    height, width, channels, filters = kernel.shape
    unfolded = rows(gradient) if height * width == 1 else _unfold(gradient, offsets(kernel, rate), gather)
    to_x = ops.matmul(unfolded, ops.reshape(ops.transpose(kernel, (0, 1, 3, 2)), (-1, channels)))
    to_kernel = ops.reshape(ops.einsum("mc,mf->cf", rows(x), unfolded), (channels, height, width, filters))
    return ops.reshape(to_x, ops.shape(x)), ops.transpose(to_kernel, (1, 2, 0, 3))


def _unfold(gradient: Tensor, taps: list[tuple[int, int]], gather: Gather) -> Tensor:
    """A row for each position, of the gradients that reach it through each tap."""
    batch, height, width, filters = ops.shape(gradient)
    y, x = np.indices((height, width)).reshape(2, -1, 1) - np.transpose(taps)[:, None]
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    # Each image gets one more position, of zeros, for the taps that fall outside it.
    padded = ops.pad(ops.reshape(gradient, (batch, height * width, filters)), ((0, 0), (0, 1), (0, 0)))
    within_image = np.where(inside, y * width + x, height * width).astype("int32").ravel()
    sources = ops.arange(batch, dtype="int32")[:, None] * (height * width + 1) + within_image
    return ops.reshape(gather(rows(padded), ops.reshape(sources, (-1,))), (-1, len(taps) * filters))
