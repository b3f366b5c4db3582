"""The stems' convolutions, which have a stride or very few channels, on an input that is already padded.

What one row of the kernel reads is contiguous in memory. So an image row is a matrix as it stands, with
rows that overlap, and nothing needs to be gathered.
"""

from typing import NamedTuple

from keras_densenet.kernels.cpu.compiler import inline, kernel
from keras_densenet.kernels.cpu.elementwise import Share, fill_zeros
from keras_densenet.kernels.cpu.matmul import matmul, transpose
from keras_densenet.kernels.cpu.simd import Address


class Geometry(NamedTuple):
    size: int
    stride: int
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    filters: int


@inline
def _input_row(g: Geometry, line: int, k: int) -> int:
    """Where the row starts that kernel row `k` reads for a row of the output."""
    image, i = divmod(line, g.out_height)
    return (image * g.height + i * g.stride + k) * g.width * g.channels


@kernel
def forward(share: Share, g: Geometry, x: Address, weights: Address, y: Address) -> None:
    """A share is a range of the output's rows."""
    run = g.size * g.channels
    for line in range(share.start, share.stop):
        for k in range(g.size):
            matmul(
                (g.out_width, run, g.filters),
                (x + _input_row(g, line, k), g.stride * g.channels, 1),
                (weights + k * run * g.filters, g.filters),
                (y + line * g.out_width * g.filters, g.filters),
                k > 0,
            )


@kernel
def kernel_gradient(share: Share, grad_weights: Address, g: Geometry, x: Address, grad_y: Address) -> None:
    run = g.size * g.channels
    for line in range(share.start, share.stop):
        for k in range(g.size):
            matmul(
                (run, g.out_width, g.filters),
                (x + _input_row(g, line, k), 1, g.stride * g.channels),
                (grad_y + line * g.out_width * g.filters, g.filters),
                (grad_weights + k * run * g.filters, g.filters),
                line > share.start,
            )


@kernel
def input_gradient(share: Share, g: Geometry, weights: Address, grad_y: Address, grad_x: Address) -> None:
    """Neighbouring rows add to the same inputs, so a share is a range of images."""
    run, image_size = g.size * g.channels, g.height * g.width * g.channels
    transpose(weights, g.size * run, g.filters, share.scratch)
    for image in range(share.start, share.stop):
        fill_zeros(grad_x + image * image_size, image_size)
        for line in range(image * g.out_height, (image + 1) * g.out_height):
            for k in range(g.size):
                matmul(
                    (g.out_width, g.filters, run),
                    (grad_y + line * g.out_width * g.filters, g.filters, 1),
                    (share.scratch + k * run, g.size * run),
                    (grad_x + _input_row(g, line, k), g.stride * g.channels),
                    True,
                )
