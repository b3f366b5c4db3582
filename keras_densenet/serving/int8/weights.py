"""Rounding a convolution's weights to 8 bits."""

import numpy as np

LARGEST = 127
LARGEST_BIAS = 2**30


def round_kernel(kernel: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers for a kernel (outputs, inputs, height, width), and each output's scale.

    Without VNNI, x86 adds the products of two neighbouring input channels in 16 bits, which saturate.
    255 × 128 still fits, so the scale keeps the sum of any two neighbours within 128.
    """
    rows = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    largest = np.abs(np.hstack([rows, rows[:, 1:] + rows[:, :-1]])).max(axis=1)
    scale = np.maximum(largest / LARGEST, np.abs(bias) / LARGEST_BIAS).clip(1e-12)
    return np.round(kernel / scale[:, None, None, None]), scale
