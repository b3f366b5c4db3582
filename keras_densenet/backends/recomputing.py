"""Hand-written gradients that keep little and compute the cheap steps again.

Automatic differentiation would keep each layer's concatenated input, before and after its ReLU, which
grows with the square of a block's depth. These keep only the maps that the layers made. Each backend
supplies `with_gradient`, and replaces the pieces that it has faster kernels for.
"""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from keras import ops, random

from keras_densenet.backends.portable import EPSILON, POSITIONS, Kernels, Rate, Step, Tensor, Tensors

Forward: TypeAlias = Callable[..., tuple[Tensors, Tensors]]
Backward: TypeAlias = Callable[..., Tensors]

# Maps of this many numbers stay in a CPU's cache from one operation to the next.
SLICE_NUMBERS = 2_000_000
INT16_VALUES = 2**16


def images_per_slice(x: Tensor, channels: int) -> int:
    """The largest divisor of the batch whose maps, `channels` wide, suit the cache."""
    batch, fitting = x.shape[0], max(1, SLICE_NUMBERS // (math.prod(x.shape[1:3]) * channels))
    return next((count for count in range(min(batch, fitting), 0, -1) if batch % count == 0), batch)


class Trail(threading.local):
    """The latest concatenation of a training step, and the maps that it is made of.

    Layers hand each other the concatenation alone, which keeps a model a simple chain. A tensor that
    the trail does not know counts as its own only part, which costs memory but changes no result.
    """

    _whole: Tensor = None
    _parts: Tensors = ()

    def take(self, x: Tensor) -> Tensors | None:
        parts = self._parts if x is self._whole else None
        self._whole, self._parts = None, ()
        return parts

    def leave(self, x: Tensor, parts: Tensors) -> None:
        self._whole, self._parts = x, parts


class RecomputingKernels(Kernels, ABC):
    trail = Trail()

    @abstractmethod
    def with_gradient(
        self, forward: Forward, backward: Backward, inputs: Tensors, constants: Tensors = ()
    ) -> Tensors:
        """Run `forward(*inputs)`, which returns its outputs and the tensors to keep.

        Outputs that are maps have gradients; statistics have none. `backward(*gradients, *kept, *constants)`
        returns the gradient of each input, and must not start before the first gradient is there.
        """

    def in_slices(
        self, function: Callable[..., Tensors], maps: Tensors, like: Tensor, channels: int
    ) -> Tensors:
        """`function(*maps)`, perhaps a few images at a time. It returns a map, then sums over the images.

        The largest map that it makes has the size of `like`, and `channels`. A map may be None.
        """
        return function(*maps)

    def activate(self, x: Tensor, scale: Tensor, shift: Tensor, then: Step) -> Tensor:
        whole = super().activate
        return self.in_slices(lambda x: (whole(x, scale, shift, then),), (x,), x, x.shape[-1])[0]

    def append(self, x: Tensor, new: Tensor, room: int) -> Tensor:
        whole = super().append(x, new, room)
        if parts := self.trail.take(x):
            self.trail.leave(whole, (*parts, new))
        return whole

    def dropout(self, x: Tensor, rate: float, seeds: random.SeedGenerator) -> Tensor:
        # Drawing is most of dropout's cost, and 16 bits a number meet any rate to within 0.00002.
        dropped = min(round(rate * INT16_VALUES), INT16_VALUES - 1)
        stays = self.random_int16(x, seeds)[..., : x.shape[-1]] >= dropped - INT16_VALUES // 2

        def masked(x: Tensor, stays: Tensor) -> Tensors:
            return (self.mask(x, stays, INT16_VALUES / (INT16_VALUES - dropped)),)

        return self.with_gradient(lambda x: (masked(x, stays), (stays,)), masked, (x,))[0]

    def standardize(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        def forward(x: Tensor) -> tuple[Tensors, Tensors]:
            y, mean, variance, saved = self.batch_norm(x, None, None, lambda y: y)
            return (y, mean, variance), (x, *saved)

        def backward(gradient: Tensor, x: Tensor, *saved: Tensor) -> Tensors:
            return self.batch_norm_gradients(gradient, x, None, saved)[:1]

        y, mean, variance = self.with_gradient(forward, backward, (x,))
        return y, mean, variance

    def activate_in_training(
        self, x: Tensor, scale: Tensor, shift: Tensor, then: Step, last: bool
    ) -> Tensors:
        channels, weight_count, parts = x.shape[-1], len(then.weights), self.trail.take(x) or (x,)

        def forward(x: Tensor, scale: Tensor, shift: Tensor, *weights: Tensor) -> tuple[Tensors, Tensors]:
            y = self.activate(x, scale, shift, then._replace(weights=weights))
            return (y, x), (scale, shift, *weights)

        def backward(
            gradient: Tensor, from_later: Tensor, scale: Tensor, shift: Tensor, *rest: Tensor
        ) -> Tensors:
            step, parts = then._replace(weights=rest[:weight_count]), rest[weight_count:]

            def gradients(gradient: Tensor, from_later: Tensor, *parts: Tensor) -> Tensors:
                x = ops.concatenate(list(parts), axis=-1) if len(parts) > 1 else parts[0]
                to_y, *to_weights = self._relu_step_gradients(
                    gradient, self.scale_shift(x, scale, shift), step
                )
                return *self.scale_shift_gradients(to_y, x, scale, from_later), *to_weights

            return self.in_slices(gradients, (gradient, from_later, *parts), parts[0], channels)

        y, x = self.with_gradient(forward, backward, (x, scale, shift, *then.weights), parts)
        if not last:
            self.trail.leave(x, parts)
        return y, x

    def standardize_activate(
        self, x: Tensor, scale: Tensor, shift: Tensor, then: Step
    ) -> tuple[Tensor, Tensor, Tensor]:
        weight_count = len(then.weights)

        def forward(x: Tensor, scale: Tensor, shift: Tensor, *weights: Tensor) -> tuple[Tensors, Tensors]:
            step = then._replace(weights=weights)
            y, mean, variance, saved = self.batch_norm(
                x, scale, shift, lambda y: self.apply(step, self.relu(y))
            )
            return (y, mean, variance), (x, mean, variance, scale, shift, *weights, *saved)

        def backward(gradient: Tensor, *kept: Tensor) -> Tensors:
            x, mean, variance, scale, shift, *rest = kept
            step, saved = then._replace(weights=rest[:weight_count]), rest[weight_count:]

            def gradients(x: Tensor, gradient: Tensor) -> Tensors:
                return self._relu_step_gradients(
                    gradient, self.normalize(x, mean, variance, scale, shift), step
                )

            to_y, *to_weights = self.in_slices(gradients, (x, gradient), x, 2 * x.shape[-1])
            return *self.batch_norm_gradients(to_y, x, scale, saved), *to_weights

        y, mean, variance = self.with_gradient(forward, backward, (x, scale, shift, *then.weights))
        return y, mean, variance

    def _relu_step_gradients(self, gradient: Tensor, y: Tensor, step: Step) -> Tensors:
        active = self.relu(y)
        step_gradients = getattr(self, f"{step.name}_gradients")
        to_active, *to_weights = step_gradients(gradient, active, *step.weights, *step.options)
        return self.relu_gradient(to_active, active), *to_weights

    # The pieces. A method named for gradients returns a new tensor for each that its namesake takes.

    @abstractmethod
    def random_int16(self, like: Tensor, seeds: random.SeedGenerator) -> Tensor:
        """A map of uniform random bits, with the size of `like` and at least its channels."""

    def mask(self, x: Tensor, stays: Tensor, gain: float) -> Tensor:
        return x * (ops.cast(stays, x.dtype) * gain)

    @abstractmethod
    def convolve_gradients(self, gradient: Tensor, x: Tensor, kernel: Tensor, rate: Rate) -> Tensors: ...

    @abstractmethod
    def max_pool_gradients(self, gradient: Tensor, x: Tensor) -> Tensors: ...

    @abstractmethod
    def halve_gradients(self, gradient: Tensor, x: Tensor) -> Tensors: ...

    def keep_gradients(self, gradient: Tensor, x: Tensor) -> Tensors:
        return (ops.copy(gradient),)

    def relu_gradient(self, gradient: Tensor, active: Tensor) -> Tensor:
        return ops.where(active > 0, gradient, 0)

    def scale_shift_gradients(
        self, gradient: Tensor, x: Tensor, scale: Tensor, from_later: Tensor
    ) -> Tensors:
        """`from_later`, unless it is None, is added to the gradient of `x`."""
        wide = ops.cast(gradient, "float32")
        to_x = ops.cast(wide * scale, x.dtype)
        to_scale = ops.sum(wide * ops.cast(x, "float32"), axis=POSITIONS)
        return to_x if from_later is None else to_x + from_later, to_scale, ops.sum(wide, axis=POSITIONS)

    def batch_norm(
        self, x: Tensor, scale: Tensor, shift: Tensor, finish: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor, Tensors]:
        """`finish` of the normalised map, the `moments` of `x`, and what `batch_norm_gradients` needs."""
        mean, variance = self.moments(x)
        if scale is None:  # Nothing follows that slices would keep in the cache.
            return finish(self.normalize(x, mean, variance)), mean, variance, (mean, variance)
        (y,) = self.in_slices(
            lambda x: (finish(self.normalize(x, mean, variance, scale, shift)),), (x,), x, 2 * x.shape[-1]
        )
        return y, mean, variance, (mean, variance)

    def batch_norm_gradients(self, gradient: Tensor, x: Tensor, scale: Tensor, saved: Tensors) -> Tensors:
        mean, variance = saved
        gain = ops.rsqrt(variance + EPSILON)
        wide, standard = ops.cast(gradient, "float32"), (ops.cast(x, "float32") - mean) * gain
        to_scale, to_shift = ops.sum(wide * standard, axis=POSITIONS), ops.sum(wide, axis=POSITIONS)
        factor = gain if scale is None else gain * scale
        to_x = factor * (wide - self.batch_mean(to_shift, x) - standard * self.batch_mean(to_scale, x))
        return ops.cast(to_x, x.dtype), to_scale, to_shift
