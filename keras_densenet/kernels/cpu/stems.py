"""A stem's convolution on NumPy arrays. Its input is one array, not a concatenation."""

from collections.abc import Sequence

import numpy as np

from keras_densenet.kernels.cpu import strided
from keras_densenet.kernels.cpu.launch import launch
from keras_densenet.kernels.cpu.memory import address
from keras_densenet.kernels.steps import Step


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1))


def _geometry(step: Step, x: np.ndarray, y: np.ndarray) -> tuple[strided.Geometry, int]:
    """Also returns the cost."""
    geometry = strided.Geometry(len(step.kernel), step.stride, *x.shape[1:], *y.shape[1:])
    return geometry, y.size // y.shape[-1] * step.kernel.size


def forward(step: Step, parts: Sequence[np.ndarray], y: np.ndarray) -> None:
    geometry, cost = _geometry(step, x := _joined(parts), y)
    launch(strided.forward, (geometry, *map(address, (x, step.kernel, y))), len(y) * y.shape[1], cost)


def kernel_gradient(step: Step, parts: Sequence[np.ndarray], grad_y: np.ndarray, result: np.ndarray) -> None:
    geometry, cost = _geometry(step, x := _joined(parts), grad_y)
    arguments, lines = (geometry, address(x), address(grad_y)), len(x) * grad_y.shape[1]
    launch(strided.kernel_gradient, arguments, lines, cost, grad_weights=result)


def input_gradient(step: Step, parts: Sequence[np.ndarray], grad_y: np.ndarray, result: np.ndarray) -> None:
    geometry, cost = _geometry(step, result, grad_y)
    arguments = geometry, *map(address, (step.kernel, grad_y, result))
    launch(strided.input_gradient, arguments, len(result), cost, scratch=step.kernel.size)
