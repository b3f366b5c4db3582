"""A convolution's gradients by im2col and matrix products, for where a backend's own kernel is slow."""

import numpy as np
from keras import ops

from keras_densenet.kernels.reference import Rate
from keras_densenet.utils.types import Tensor


def rows(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, x.shape[-1]))


def offsets(kernel: Tensor, rate: Rate) -> list[tuple[int, int]]:
    """The (row, column) offset at which each kernel element reads its input."""
    height, width = kernel.shape[:2]
    return [
        ((row - height // 2) * rate[0], (column - width // 2) * rate[1])
        for row, column in np.ndindex(height, width)
    ]


def convolve_gradients(gradient: Tensor, x: Tensor, kernel: Tensor, rate: Rate) -> tuple[Tensor, Tensor]:
    """im2col is applied to the gradient, which in a DenseNet has far fewer channels than the input."""
    height, width, channels, filters = kernel.shape
    unfolded = rows(gradient) if height * width == 1 else _im2col(gradient, offsets(kernel, rate))
    grad_x = ops.matmul(unfolded, ops.reshape(ops.transpose(kernel, (0, 1, 3, 2)), (-1, channels)))
    grad_kernel = ops.reshape(ops.einsum("mc,mf->cf", rows(x), unfolded), (channels, height, width, filters))
    return ops.reshape(grad_x, ops.shape(x)), ops.transpose(grad_kernel, (1, 2, 0, 3))


def _im2col(gradient: Tensor, shifts: list[tuple[int, int]]) -> Tensor:
    """One row for each position, holding the gradients that reach it through each kernel element."""
    height, width = ops.shape(gradient)[1:3]
    reach_down, reach_right = shifts[-1]
    padded = ops.pad(gradient, ((0, 0), (reach_down, reach_down), (reach_right, reach_right), (0, 0)))
    corners = [(reach_down - down, reach_right - right) for down, right in shifts]
    return rows(ops.concatenate([padded[:, y : y + height, x : x + width] for y, x in corners], axis=-1))
