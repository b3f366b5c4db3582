"""The reference kernels, in `keras.ops`. They run anywhere, and define what every faster kernel computes."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from keras import backend, ops, random

from keras_densenet.errors import InputError
from keras_densenet.kernels.steps import EPSILON, Step, Steps
from keras_densenet.utils.types import Shape, Tensor

type Tensors = Sequence[Tensor]
type Rate = tuple[int, int]

# No feature map is this wide, so every larger rate computes the same, and kernels count in 32 bits.
MAX_RATE = 2**15
POSITIONS = (0, 1, 2)
HIGHER_DERIVATIVES = (
    "The fast dense blocks have first-order, reverse-mode gradients only. For higher derivatives, "
    "call the model inside `with keras_densenet.reference_kernels():`."
)


def widened(x: Tensor) -> Tensor:
    """`x` in float32, unless it is float64."""
    return x if backend.standardize_dtype(x.dtype) == "float64" else ops.cast(x, "float32")


def report(message: str, fatal: bool) -> None:
    if fatal:
        raise InputError(message)
    warnings.warn(message, stacklevel=1)


class PostOp(NamedTuple):
    """The operation after a ReLU: the name of a `Kernels` method, and its arguments after the input."""

    name: str
    weights: Tensors = ()
    options: tuple[Any, ...] = ()


class Outputs(NamedTuple):
    y: Tensor
    statistics: Tensors  # A mean and a variance for each step with batch statistics.
    x: Tensor  # The input, for `append`.


def trim_kernel(kernel: Tensor, rate: int, map_size: Shape) -> tuple[Tensor, tuple[int, int]]:
    """Drop the rows or columns of a dilated kernel that only see padding. Also returns each axis's rate."""
    kept, rates = [], []
    for axis, size in enumerate(map_size):
        centre_only = kernel.shape[axis] == 3 and isinstance(size, int) and rate >= size
        kept.append(slice(1, 2) if centre_only else slice(None))
        rates.append(1 if centre_only else min(rate, MAX_RATE))
    if kept != [slice(None)] * 2:
        kernel = kernel[kept[0], kept[1]]
    return kernel, (rates[0], rates[1])


def _post_op(step: Step, x: Tensor) -> PostOp:
    if step.kernel is None:
        return PostOp(step.operation)
    if step.operation == "convolve_valid":
        return PostOp(step.operation, (step.kernel,), (step.stride,))
    kernel, rate = trim_kernel(step.kernel, step.rate, tuple(x.shape[1:3]))
    return PostOp("convolve", (kernel,), (rate,))


class Kernels:
    """Stateless operations on channels-last feature maps. Statistics have at least float32's precision."""

    def can_run(self, x: Tensor) -> bool:
        """Whether these kernels are right for the device of `x` and the backend's current mode."""
        return True

    def run(self, x: Tensor, steps: Steps, training: bool, last: bool = True) -> Outputs:
        """Apply the steps to `x`. `last` says that nothing will be appended to it."""
        y, statistics = x, list[Tensor]()
        for index, step in enumerate(steps):
            post_op, scale, shift = _post_op(step, y), step.scale, step.shift
            if step.batch_statistics:
                y, *moments = (
                    self.standardize_activate(y, scale, shift, post_op) if step.relu else self.standardize(y)
                )
                statistics += moments
            elif step.relu and training:
                if step.mean is not None:
                    # The negation is a copy, which a later update of the moving mean leaves alone.
                    scale = scale * ops.rsqrt(step.variance + EPSILON)
                    shift = shift + -step.mean * scale
                y, passed = self.activate_in_training(y, scale, shift, post_op, last or index > 0)
                x = x if index else passed
            else:
                if step.mean is not None:
                    y = self.normalize(y, step.mean, step.variance, scale, shift)
                elif scale is not None:
                    y = self.scale_shift(y, scale, shift)
                y = self.apply(post_op, self.relu(y) if step.relu else y)
            if step.dropout:
                y = self.dropout(y, step.dropout, step.seed)
        return Outputs(y, statistics, x)

    def extend(self, x: Tensor, steps: Steps, training: bool, room: int) -> tuple[Tensor, Tensors]:
        """`run`, then `append`. Also returns the statistics."""
        y, statistics, x = self.run(x, steps, training, last=False)
        return self.append(x, y, room), statistics

    def convolve(self, x: Tensor, kernel: Tensor, rate: Rate) -> Tensor:
        """A stride-1 convolution that keeps the map's size."""
        return ops.conv(x, kernel, padding="same", dilation_rate=rate, data_format="channels_last")

    def convolve_valid(self, x: Tensor, kernel: Tensor, stride: int) -> Tensor:
        return ops.conv(x, kernel, stride, "valid", data_format="channels_last")

    def average_pool(self, x: Tensor) -> Tensor:
        """2×2 average pooling."""
        return ops.average_pool(x, 2, strides=2, data_format="channels_last")

    def average_pool_unstrided(self, x: Tensor, rate: int) -> Tensor:
        """2×2 average pooling with stride 1 and dilation `rate`. It keeps the size."""
        x = x + ops.concatenate([x[:, rate:], x[:, -rate:]], axis=1)
        return (x + ops.concatenate([x[:, :, rate:], x[:, :, -rate:]], axis=2)) / 4

    def max_pool(self, x: Tensor) -> Tensor:
        """3×3 max pooling with stride 2 and symmetric padding. The input must not be negative."""
        return ops.max_pool(
            ops.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), 3, strides=2, data_format="channels_last"
        )

    def identity(self, x: Tensor) -> Tensor:
        return x

    def apply(self, post_op: PostOp, x: Tensor) -> Tensor:
        return getattr(self, post_op.name)(x, *post_op.weights, *post_op.options)

    def relu(self, x: Tensor) -> Tensor:
        """ReLU. A subclass may work in place, so nothing else may read `x`."""
        return ops.relu(x)

    def scale_shift(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return ops.cast(widened(x) * widened(scale) + widened(shift), x.dtype)

    def normalize(
        self, x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor = None, shift: Tensor = None
    ) -> Tensor:
        """Batch normalisation with given statistics."""
        mean, gain = widened(mean), ops.rsqrt(widened(variance) + EPSILON)
        if scale is None:
            return self.scale_shift(x, gain, -mean * gain)
        gain = gain * widened(scale)
        return self.scale_shift(x, gain, widened(shift) - mean * gain)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's mean and biased variance over the batch."""
        wide = widened(x)
        mean = self.batch_mean(ops.sum(wide, axis=POSITIONS), x)
        return mean, self.batch_mean(ops.sum(ops.square(wide - mean), axis=POSITIONS), x)

    def batch_mean(self, total: Tensor, x: Tensor) -> Tensor:
        """Turn a sum over the positions of `x` into a mean over the batch, across all replicas."""
        return total / ops.cast(math.prod(ops.shape(x)[:-1]), total.dtype)

    def activate(self, x: Tensor, scale: Tensor, shift: Tensor, post_op: PostOp) -> Tensor:
        """Scale, shift, ReLU, then `post_op`."""
        return self.apply(post_op, self.relu(self.scale_shift(x, scale, shift)))

    def append(self, x: Tensor, new: Tensor, room: int) -> Tensor:
        """Concatenate along the channels. Later calls will append `room` more to the result."""
        return ops.concatenate([x, new], axis=-1)

    def gradient(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """The derivative of a scalar function at `x`."""
        raise NotImplementedError("keras.ops has no gradients, so this needs TensorFlow, JAX or torch.")

    def exact_float32(self) -> AbstractContextManager[Any]:
        """Inside, a GPU does not round float32 products to TF32."""
        return nullcontext()

    def report_if(self, condition: Tensor, message: str, x: Tensor, fatal: bool) -> Tensor:
        """Raise or warn if the scalar `condition` is true at run time. Use the returned `x`."""
        if condition:
            report(message, fatal)
        return x

    # A training step calls these four, whose gradients a subclass may write by hand.

    def dropout(self, x: Tensor, rate: float, seeds: random.SeedGenerator) -> Tensor:
        return random.dropout(x, rate, seed=seeds)

    def standardize(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Normalise each channel with the batch's statistics. Returns the result, mean and variance."""
        mean, variance = self.moments(x)
        return self.normalize(x, mean, variance), mean, variance

    def activate_in_training(
        self, x: Tensor, scale: Tensor, shift: Tensor, post_op: PostOp, last: bool
    ) -> Tensors:
        """`activate` for a training step. Returns its result, and `x` to be passed to `append`.

        Passing `x` through lets its gradients be summed in one place. `last` says that nothing is appended.
        """
        return self.activate(x, scale, shift, post_op), x

    def standardize_activate(
        self, x: Tensor, scale: Tensor, shift: Tensor, post_op: PostOp
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`standardize`, then `activate`. Returns the result, mean and variance."""
        x, mean, variance = self.standardize(x)
        return self.activate(x, scale, shift, post_op), mean, variance
