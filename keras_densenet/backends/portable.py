"""The dense block's arithmetic in `keras.ops`. It defines what every faster kernel must compute."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from keras import ops, random

Tensor: TypeAlias = Any
Tensors: TypeAlias = Sequence[Tensor]
Rate: TypeAlias = tuple[int, int]

EPSILON = 1e-5
POSITIONS = (0, 1, 2)


class Step(NamedTuple):
    """What follows a ReLU: the name of a method of `Kernels`, and its arguments after the map."""

    name: Literal["convolve", "halve", "max_pool", "keep"]
    weights: Tensors = ()
    options: tuple[Any, ...] = ()


class Kernels:
    """Stateless operations on channels-last maps. Scales, shifts and statistics are float32."""

    def can_run(self) -> bool:
        return True

    def convolve(self, x: Tensor, kernel: Tensor, rate: Rate) -> Tensor:
        """A stride-1 convolution that keeps the map's size."""
        return ops.conv(x, kernel, padding="same", dilation_rate=rate, data_format="channels_last")

    def halve(self, x: Tensor) -> Tensor:
        """2×2 average pooling."""
        return ops.average_pool(x, 2, strides=2, data_format="channels_last")

    def blur(self, x: Tensor, rate: int) -> Tensor:
        """`halve` without its stride, on a map whose neighbours stand `rate` apart."""
        x = x + ops.concatenate([x[:, rate:], x[:, -rate:]], axis=1)
        return (x + ops.concatenate([x[:, :, rate:], x[:, :, -rate:]], axis=2)) / 4

    def max_pool(self, x: Tensor) -> Tensor:
        """3×3 max pooling with stride 2, padded equally, of a map without negative values."""
        return ops.max_pool(
            ops.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), 3, strides=2, data_format="channels_last"
        )

    def keep(self, x: Tensor) -> Tensor:
        return x

    def apply(self, step: Step, x: Tensor) -> Tensor:
        return getattr(self, step.name)(x, *step.weights, *step.options)

    def relu(self, x: Tensor) -> Tensor:
        """ReLU of a map that nothing else reads, so that it may be overwritten."""
        return ops.relu(x)

    def scale_shift(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return ops.cast(ops.cast(x, "float32") * scale + shift, x.dtype)

    def normalize(
        self, x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor = None, shift: Tensor = None
    ) -> Tensor:
        """Batch normalisation with given statistics."""
        gain = ops.rsqrt(variance + EPSILON)
        if scale is None:
            return self.scale_shift(x, gain, -mean * gain)
        return self.scale_shift(x, gain * scale, shift - mean * gain * scale)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's mean and biased variance over the batch."""
        wide = ops.cast(x, "float32")
        mean = self.batch_mean(ops.sum(wide, axis=POSITIONS), x)
        return mean, self.batch_mean(ops.sum(ops.square(wide - mean), axis=POSITIONS), x)

    def batch_mean(self, total: Tensor, x: Tensor) -> Tensor:
        """From a sum over the positions of `x` to a mean over the batch, which `x` may be only a share of."""
        return total / ops.cast(math.prod(ops.shape(x)[:-1]), "float32")

    def activate(self, x: Tensor, scale: Tensor, shift: Tensor, then: Step) -> Tensor:
        """Scale, shift, ReLU, and a step."""
        return self.apply(then, self.relu(self.scale_shift(x, scale, shift)))

    def append(self, x: Tensor, new: Tensor, room: int) -> Tensor:
        """Concatenate along the channels. Later calls will append `room` more to the result."""
        return ops.concatenate([x, new], axis=-1)

    def gradient(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """The derivative of a scalar function at `x`."""
        raise NotImplementedError("keras.ops has no gradients, so this needs TensorFlow, JAX or torch.")

    # A training step calls these four, whose gradients a subclass may write by hand.

    def dropout(self, x: Tensor, rate: float, seeds: random.SeedGenerator) -> Tensor:
        return random.dropout(x, rate, seed=seeds)

    def standardize(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each channel at mean 0 and variance 1 over the batch; and the `moments` of `x`."""
        mean, variance = self.moments(x)
        return self.normalize(x, mean, variance), mean, variance

    def activate_in_training(
        self, x: Tensor, scale: Tensor, shift: Tensor, then: Step, last: bool
    ) -> Tensors:
        """`activate`; and `x` again, for `append`, so that all its gradients meet here.

        `last` says that nothing will be appended.
        """
        return self.activate(x, scale, shift, then), x

    def standardize_activate(
        self, x: Tensor, scale: Tensor, shift: Tensor, then: Step
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`standardize`, then `activate`; and the `moments` of `x`."""
        x, mean, variance = self.standardize(x)
        return self.activate(x, scale, shift, then), mean, variance
