"""Winograd's F(4×4, 3×3): a 3×3 convolution with a quarter of the products (Lavin and Gray, 2016).

In one dimension, 4 outputs of a 3-tap filter `w` read 6 inputs `d`, and take 12 products. Six are enough.

Think of multiplying the polynomial with the 3 coefficients `w` by one with 4 coefficients `p`. The product
has 6, so its values at 6 points determine it: evaluate both factors at those points, multiply the 6 pairs,
and interpolate. With `E3` and `E4` the matrices that evaluate, `L` the one that interpolates, and `*`
elementwise,

    product = L @ ((E3 @ w) * (E4 @ p))

This linear map adds `w[j] * p[i]` to `product[i + j]`. So its transpose adds `w[j] * d[i + j]` to
`outputs[i]`, which is the sliding filter:

    outputs = E4.T @ ((E3 @ w) * (L.T @ d))

In two dimensions each matrix is applied to the columns and then to the rows. A 4×4 tile of outputs then
reads a 6×6 patch, and takes 36 products instead of 144. With many channels, each of the 36 is a matrix
product of (tiles × channels) and (channels × filters), beside which the transforms cost little.

The points are 0, ±P, ±Q and infinity, where a polynomial's value is its leading coefficient. Opposite
points share their even and odd terms, which halves the work. This P and Q give smaller rounding errors
than the usual 1 and 2.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_densenet.kernels.cpu.compiler import inline
from keras_densenet.kernels.cpu.simd import Vector

P, Q = 0.625, 1.5
POINTS = np.array([0, P, -P, Q, -Q])

type Four = tuple[Vector, Vector, Vector, Vector]
type Six = tuple[Vector, Vector, Vector, Vector, Vector, Vector]


def kernel_transform() -> np.ndarray:
    """`E3` for both axes at once, (36, 9). It also holds the denominators of Lagrange's interpolation."""
    denominators = [np.prod(point - POINTS[point != POINTS]) for point in POINTS]
    one_axis = np.vstack([np.vander(POINTS, 3, increasing=True) / np.c_[denominators], [0, 0, 1]])
    return np.kron(one_axis, one_axis).astype("float32")


@inline
def transform_patch(d: Six) -> Six:
    """`L.T @ d`, but for the denominators, which `kernel_transform` has.

    A point's row holds the coefficients of the polynomial that is zero at the other points.
    """
    even_p, odd_p = d[4] - Q * Q * d[2], d[3] - Q * Q * d[1]
    even_q, odd_q = d[4] - P * P * d[2], d[3] - P * P * d[1]
    return (
        d[4] - (P * P + Q * Q) * d[2] + P * P * Q * Q * d[0],
        even_p + P * odd_p,
        even_p - P * odd_p,
        even_q + Q * odd_q,
        even_q - Q * odd_q,
        d[5] - (P * P + Q * Q) * d[3] + P * P * Q * Q * d[1],
    )


@inline
def transform_tile(p: Four) -> Six:
    """`E4 @ p`: a cubic's values at the six points. The kernel's gradient needs it."""
    even_p, odd_p = p[0] + P * P * p[2], p[1] + P * P * p[3]
    even_q, odd_q = p[0] + Q * Q * p[2], p[1] + Q * Q * p[3]
    return p[0], even_p + P * odd_p, even_p - P * odd_p, even_q + Q * odd_q, even_q - Q * odd_q, p[3]


@inline
def transform_products(m: Six) -> Four:
    """`E4.T @ m`: the four outputs."""
    even_p, odd_p, even_q, odd_q = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even_p + even_q,
        P * odd_p + Q * odd_q,
        P * P * even_p + Q * Q * even_q,
        m[5] + P * P * P * odd_p + Q * Q * Q * odd_q,
    )


def _lattice(size: int, rate: int) -> np.ndarray:
    """The order in which to read an axis so that a dilated convolution becomes a plain one. -1 is padding.

    Only positions a multiple of `rate` apart ever meet. Each such set is laid out in turn, with one zero
    between them. Seven positions at rate 3 give `-1, 0 3 6, -1, 1 4, -1, 2 5, -1`, padded to whole tiles.
    """
    order = [index for first in range(min(rate, size)) for index in (-1, *range(first, size, rate))]
    return np.array(order + [-1] * (1 + (1 - len(order)) % 4))


@lru_cache(64)
def patches(height: int, width: int, rate: int) -> np.ndarray:
    """For each tile of an image, the 6×6 positions that it reads, or -1. Its outputs are the inner 4×4."""
    rows, columns = _lattice(height, rate)[:, None], _lattice(width, rate)
    positions = np.where((rows < 0) | (columns < 0), -1, rows * width + columns)
    return sliding_window_view(positions, (6, 6))[::4, ::4].astype("int32", order="C").reshape(-1, 6, 6)
