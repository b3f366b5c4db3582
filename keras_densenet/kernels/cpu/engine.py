"""A layer's steps, forward and backward, on NumPy arrays.

The input is a list of feature maps, the parts of a concatenation that is never built. Each step is one
pass over its input: normalisation, ReLU, dropout and the next step's statistics happen while the values
are in the cache. The forward pass saves each step's output, and the backward pass recomputes the rest.

The caller provides the arrays that are written. All are float32 and C-contiguous, but a feature map that is
only read may be a range of another's channels.
"""

from collections.abc import Sequence

import numpy as np

from keras_densenet.errors import InputError
from keras_densenet.kernels.cpu import memory, operations, stems
from keras_densenet.kernels.cpu.elementwise import Gradient, Input, InputGradient
from keras_densenet.kernels.cpu.launch import input_of
from keras_densenet.kernels.cpu.memory import address
from keras_densenet.kernels.steps import EPSILON, Step, Steps
from keras_densenet.utils.types import Shape

type Arrays = Sequence[np.ndarray]

# The rows of a step's table: an `Input`'s activation, 1 / standard deviation, and the error of rounding
# the mean to float32. Left out, that error would be multiplied by the mean in a kernel's gradient.
MEAN, GAIN, SHIFT, FLOOR, INVERSE_STD, MEAN_ERROR = range(6)
_UNCHANGED = np.array([[0], [1], [0], [-np.inf], [1], [0]], "float32")


def forward(steps: Steps, parts: Arrays, maps: Arrays, tables: Arrays, statistics: Arrays) -> None:
    """Write each step's output and table, and a mean and a variance for each step with batch statistics.

    With one map fewer than steps, the last step only normalises, and does so in place.
    """
    if steps[0].operation == "convolve_valid":
        _check(steps[0], _shape_of(parts), maps[0])
        tables[0][:] = 0
        stems.forward(steps[0], parts, maps[0])
        return
    shape, sums, remaining = _shape_of(parts), None, iter(statistics)
    for step, y, table in zip(steps, (*maps, maps[-1]), tables, strict=False):
        _check(step, shape, y)
        x = input_of(parts, table)
        if step.batch_statistics:
            mean, variance = _moments(operations.sum_moments(x) if sums is None else sums, x.positions)
            next(remaining)[:], next(remaining)[:] = mean, variance
            step = step._replace(mean=mean, variance=variance)
        _fill_table(step, table)
        sums = operations.forward(step, x, shape, y)
        parts, shape = [y], y.shape


def backward(
    steps: Steps,
    parts: Arrays,
    maps: Arrays,
    tables: Arrays,
    grad_y: np.ndarray,
    grad_x: np.ndarray,
    grads: Steps,
) -> None:
    """Write the gradient of the concatenated `parts`, and those of the weights into the fields of `grads`.

    If the output was appended to the input, `grad_y` is the gradient of the whole concatenation.
    """
    width = grad_y.shape[-1]
    passed_on = width - maps[-1].shape[-1]
    gradient = Gradient(address(grad_y) + passed_on, width, 0, operations.NO_DROPOUT)
    inputs, outputs, in_use = [parts, *([y] for y in maps)], [*maps, maps[-1]], []
    for index, step in reversed(list(enumerate(steps))):
        table, shape, grad = tables[index], _shape_of(inputs[index]), grads[index]
        if index == len(maps):
            # Its input was overwritten by its output, which is the input already normalised.
            table = table.copy()
            table[MEAN], table[MEAN_ERROR], table[INVERSE_STD] = 0, 0, 1
        x, y = input_of(inputs[index], table), input_of([outputs[index]])
        result = memory.empty(shape) if index else grad_x
        to = InputGradient(address(result), address(grad_y) if passed_on and not index else 0, width)
        gradient = gradient._replace(dropout=operations.dropout_of(step))
        grad_shift, weighted = operations.backward(step, x, shape, y, gradient, to, grad.kernel)
        grad_scale = (weighted - table[MEAN_ERROR] * grad_shift) * table[INVERSE_STD]
        if step.scale is not None:
            grad.scale[:], grad.shift[:] = grad_scale, grad_shift
        # The step before adds the correction as it reads the gradient. Addresses keep no array alive.
        in_use = (
            [result, _correction(table, grad_scale, grad_shift, x)] if step.batch_statistics else [result]
        )
        statistics = address(in_use[1]) if step.batch_statistics else 0
        gradient = Gradient(address(result), x.channels, statistics, operations.NO_DROPOUT)
    if gradient.statistics:
        operations.complete_gradient(gradient, x, grad_x)


def _check(step: Step, shape: Shape, y: np.ndarray) -> None:
    """The kernels check no bounds or types, so this does."""
    if 0 in y.shape[1:]:
        raise InputError("The images are too small for this model: its pooling leaves nothing of them.")
    if step.kernel is not None and (step.kernel.dtype, step.kernel.shape[2]) != (np.float32, shape[-1]):
        kernel = f"{step.kernel.dtype} kernel of shape {step.kernel.shape}"
        raise InputError(f"A {kernel} does not fit a float32 map of shape {shape}.")


def _shape_of(parts: Arrays) -> Shape:
    return (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))


def _moments(sums: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    mean, mean_square = sums / count
    return mean, np.maximum(mean_square - mean * mean, 0)


def _fill_table(step: Step, table: np.ndarray) -> None:
    table[:] = _UNCHANGED
    if step.mean is not None:
        table[MEAN] = step.mean
        table[GAIN] = table[INVERSE_STD] = (step.variance + EPSILON) ** -0.5
    if step.scale is not None:
        table[GAIN] *= step.scale
        table[SHIFT] = step.shift
    if step.batch_statistics:
        table[MEAN_ERROR] = step.mean - table[MEAN]
        table[SHIFT] -= table[GAIN] * table[MEAN_ERROR]
    if step.relu:
        table[FLOOR] = 0


def _correction(table: np.ndarray, grad_scale: np.ndarray, grad_shift: np.ndarray, x: Input) -> np.ndarray:
    """What an input receives through its batch's mean and variance: `offset + slope * (x - mean)`."""
    factor = table[GAIN] / -x.positions
    slope = factor * table[INVERSE_STD] * grad_scale
    return np.array([table[MEAN], slope, factor * grad_shift - slope * table[MEAN_ERROR]], "float32")
