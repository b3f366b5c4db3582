"""Each operation of a step, forward and backward: which kernel runs it, and how its work is divided."""

from typing import Any

import numpy as np

from keras_densenet.kernels.cpu import direct, elementwise, memory, pooling, spatial, winograd
from keras_densenet.kernels.cpu.elementwise import BLOCK, Dropout, Gradient, Input, InputGradient
from keras_densenet.kernels.cpu.launch import ELEMENT_COST, input_of, launch, stride_of
from keras_densenet.kernels.cpu.memory import address
from keras_densenet.kernels.steps import Step
from keras_densenet.utils.types import Shape

NO_DROPOUT = Dropout(0.0, 0, 0)
KERNEL_TRANSFORM = winograd.kernel_transform()
MAX_DIRECT_POSITIONS = 144  # Of an image, so that a block of images fits the cache.
WINDOWS = {"identity": 1, "average_pool": 2, "max_pool": 3}


def dropout_of(step: Step) -> Dropout:
    if not step.dropout:
        return NO_DROPOUT
    keys = np.random.SeedSequence((step.seed.astype("int64") % 2**32).tolist()).generate_state(2)
    return Dropout(float(step.dropout), *keys.tolist())


def _memory_cost(x: Input) -> int:
    return ELEMENT_COST * x.positions * x.channels


def _taps(step: Step, shape: Shape) -> direct.Taps | None:
    """For a direct convolution. None if Winograd's method takes fewer products."""
    _, height, width, _ = shape
    if len(step.kernel) == 1 or step.rate >= max(height, width):
        return direct.ONE_TAP
    if height * width > MAX_DIRECT_POSITIONS:
        return None
    taps = direct.nine_taps(height, width, step.rate)
    # The outer taps' products are small, and run at about half the speed.
    return taps if taps.unit + 2 * len(taps.pairs) < winograd.patches(height, width, step.rate).size else None


def _used_taps(kernel: np.ndarray, taps: direct.Taps) -> np.ndarray:
    return kernel[1, 1] if len(kernel) == 3 and taps.number == 1 else kernel


def _direct_cost(taps: direct.Taps, x: Input, filters: int) -> int:
    products = x.positions + 2 * len(taps.pairs) * x.positions // taps.unit
    return products * x.channels * filters + _memory_cost(x)


def _tiling(step: Step, shape: Shape) -> tuple[spatial.Tiling, int]:
    """Also returns the number of tiles."""
    batch, height, width, _ = shape
    patches = winograd.patches(height, width, step.rate)
    return spatial.Tiling(patches, height * width, address(KERNEL_TRANSFORM)), batch * len(patches)


def _pooling(step: Step, shape: Shape) -> pooling.Pooling:
    _, height, width, _ = shape
    if step.operation == "identity" and height * width <= 2 * BLOCK:  # Longer rows have less overhead.
        return pooling.Pooling(1, 1, height * width, 1, height * width)
    return pooling.Pooling(WINDOWS[step.operation], height, width, *step.output_shape(shape)[1:3])


def sum_moments(x: Input) -> np.ndarray:
    return launch(elementwise.sum_moments, (x,), x.positions, _memory_cost(x) // 2, x.channels)


def forward(step: Step, x: Input, shape: Shape, y: np.ndarray) -> np.ndarray | None:
    """Writes `y`. A convolution also returns the sums of its values and of their squares."""
    if step.kernel is None:
        sizes = _pooling(step, shape)
        arguments: tuple[Any, ...] = x, sizes, address(y), stride_of(y)
        launch(pooling.forward, arguments, len(y) * sizes.pooled_height, _memory_cost(x))
        return None
    filters = y.shape[-1]
    rest = filters, dropout_of(step), address(y)
    if taps := _taps(step, shape):
        arguments = x, address(_used_taps(step.kernel, taps)), *rest, taps
        cost, scratch = _direct_cost(taps, x, filters), direct.forward_scratch(taps)
        return launch(direct.forward, arguments, x.positions // taps.unit, cost, filters, scratch)
    tiling, tiles = _tiling(step, shape)
    cost, scratch = spatial.cost(tiles, x.channels, filters), spatial.forward_scratch(x.channels, filters)
    return launch(spatial.forward, (x, address(step.kernel), *rest, tiling), tiles, cost, filters, scratch)


def copy(source: np.ndarray, target: np.ndarray) -> None:
    """From a feature map to a range of another's channels."""
    unchanged = elementwise.plain_activation(source.shape[-1])
    forward(Step(), input_of([source], unchanged), source.shape, target)


def complete_gradient(gradient: Gradient, y: Input, target: np.ndarray) -> None:
    """`target` may be the array that `gradient` describes."""
    launch(elementwise.complete_gradient, (gradient, y, address(target)), y.positions, _memory_cost(y))


def backward(
    step: Step,
    x: Input,
    shape: Shape,
    y: Input,
    gradient: Gradient,
    to: InputGradient,
    grad_kernel: np.ndarray | None,
) -> np.ndarray:
    """Writes the gradients of `x` and the kernel. Returns the sums that `activate_backward` takes."""
    if grad_kernel is not None and (taps := _taps(step, shape)):
        if (used := _used_taps(grad_kernel, taps)) is not grad_kernel:
            grad_kernel[:] = 0
        arguments = x, address(_used_taps(step.kernel, taps)), y, gradient, to, taps
        tasks, cost = x.positions // taps.unit, 2 * _direct_cost(taps, x, y.channels)
        scratch = direct.backward_scratch(taps, x.channels, y.channels)
        return launch(direct.backward, arguments, tasks, cost, x.channels, scratch, used, x)

    # Only the direct convolution completes a gradient as it reads it.
    if gradient.statistics or gradient.dropout.rate or grad_kernel is not None:
        grad_y = memory.empty((y.positions, y.channels))
        complete_gradient(gradient, y, grad_y)
        gradient = Gradient(address(grad_y), y.channels, 0, NO_DROPOUT)
    if grad_kernel is None:
        return _pooling_backward(_pooling(step, shape), x, shape[0], gradient, to)

    (tiling, tiles), unchanged = _tiling(step, shape), elementwise.plain_activation(y.channels)
    sums = launch(
        spatial.backward,
        (x, address(step.kernel), input_of([grad_y], unchanged), to, tiling),
        tiles,
        2 * spatial.cost(tiles, x.channels, y.channels),
        x.channels,
        spatial.backward_scratch(x.channels, y.channels),
        grad_kernel,
        x,
    )
    # Adam would scale the rounding errors in weights that see only padding up to whole steps.
    if step.rate >= shape[1]:
        grad_kernel[::2] = 0
    if step.rate >= shape[2]:
        grad_kernel[:, ::2] = 0
    return sums


def _pooling_backward(
    sizes: pooling.Pooling, x: Input, batch: int, gradient: Gradient, to: InputGradient
) -> np.ndarray:
    if sizes.window == WINDOWS["max_pool"]:
        launch(pooling.route_to_maxima, (x, sizes, gradient, to.address), batch, _memory_cost(x))
        gradient = Gradient(to.address, x.channels, 0, NO_DROPOUT)
        sizes = pooling.Pooling(1, sizes.height, sizes.width, sizes.height, sizes.width)
    return launch(
        pooling.average_backward, (x, sizes, gradient, to), batch * sizes.height, _memory_cost(x), x.channels
    )
