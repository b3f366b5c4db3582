"""A convolution's gradients as matrix products, for where a backend's own kernel is slow."""

import numpy as np
from keras import ops

from keras_densenet.backends.portable import Rate, Tensor


def rows(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, x.shape[-1]))


def offsets(kernel: Tensor, rate: Rate) -> list[tuple[int, int]]:
    """Where each tap reads, down and right of the position that it writes."""
    height, width = kernel.shape[:2]
    return [
        ((row - height // 2) * rate[0], (column - width // 2) * rate[1])
        for row, column in np.ndindex(height, width)
    ]


def convolve_gradients(gradient: Tensor, x: Tensor, kernel: Tensor, rate: Rate) -> tuple[Tensor, Tensor]:
    """The gradient is unfolded rather than the input, because in a DenseNet it has far fewer channels."""
    height, width, channels, filters = kernel.shape
    unfolded = rows(gradient) if height * width == 1 else _unfold(gradient, offsets(kernel, rate))
    to_x = ops.matmul(unfolded, ops.reshape(ops.transpose(kernel, (0, 1, 3, 2)), (-1, channels)))
    to_kernel = ops.reshape(ops.einsum("mc,mf->cf", rows(x), unfolded), (channels, height, width, filters))
    return ops.reshape(to_x, ops.shape(x)), ops.transpose(to_kernel, (1, 2, 0, 3))


def _unfold(gradient: Tensor, taps: list[tuple[int, int]]) -> Tensor:
    """A row for each position, of the gradients that reach it through each tap."""
    height, width = ops.shape(gradient)[1:3]
    reach_down, reach_right = taps[-1]
    padded = ops.pad(gradient, ((0, 0), (reach_down, reach_down), (reach_right, reach_right), (0, 0)))
    corners = [(reach_down - down, reach_right - right) for down, right in taps]
    return rows(ops.concatenate([padded[:, y : y + height, x : x + width] for y, x in corners], axis=-1))
