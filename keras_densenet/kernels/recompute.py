"""Gradient checkpointing, as in the memory-efficient DenseNet of Pleiss et al. (2017).

Automatic differentiation saves each layer's concatenated input, before and after its ReLU, which takes
memory quadratic in a block's depth. These custom gradients save only each layer's new feature maps, and
recompute the concatenation, scale, shift and ReLU in the backward pass. A subclass for each backend
supplies `custom_gradient`, and overrides the pieces that it has faster kernels for.
"""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from keras import ops, random

from keras_densenet.kernels.reference import EPSILON, POSITIONS, Kernels, PostOp, Rate, Tensors
from keras_densenet.utils.types import Tensor

Forward: TypeAlias = Callable[..., tuple[Tensors, Tensors]]
Backward: TypeAlias = Callable[..., Tensors]

# Feature maps of this many elements stay in a CPU's cache from one operation to the next.
CHUNK_ELEMENTS = 2_000_000
INT16_VALUES = 2**16


def images_per_chunk(x: Tensor, channels: int) -> int:
    """The largest divisor of the batch size at which maps `channels` wide fit the CPU's cache."""
    batch, fitting = x.shape[0], max(1, CHUNK_ELEMENTS // (math.prod(x.shape[1:3]) * channels))
    return next((count for count in range(min(batch, fitting), 0, -1) if batch % count == 0), batch)


class ConcatTracker(threading.local):
    """Remembers which feature maps the latest concatenation was made of.

    Layers pass each other only the concatenation, so that a model stays a simple chain. An unknown tensor
    is saved whole, which costs memory but changes no result.
    """

    _whole: Tensor = None
    _parts: Tensors = ()

    def take(self, x: Tensor) -> Tensors | None:
        parts = self._parts if x is self._whole else None
        self._whole, self._parts = None, ()
        return parts

    def leave(self, x: Tensor, parts: Tensors) -> None:
        self._whole, self._parts = x, parts


class CheckpointedKernels(Kernels, ABC):
    concat_tracker = ConcatTracker()

    @abstractmethod
    def custom_gradient(
        self, forward: Forward, backward: Backward, inputs: Tensors, constants: Tensors = ()
    ) -> Tensors:
        """Run `forward(*inputs)`, which returns its outputs and the residuals to save.

        Feature maps among the outputs get gradients, and statistics do not. `backward(*gradients, *residuals,
        *constants)` returns each input's gradient. It must not start before the first gradient has arrived.
        """

    def in_chunks(
        self, function: Callable[..., Tensors], maps: Tensors, like: Tensor, channels: int
    ) -> Tensors:
        """Call `function(*maps)`, perhaps a few images at a time, to stay in the CPU's cache.

        `function` returns a feature map, then sums over the images. Its largest intermediate has the height
        and width of `like`, and `channels` channels. An entry of `maps` may be None.
        """
        return function(*maps)

    def activate(self, x: Tensor, scale: Tensor, shift: Tensor, post_op: PostOp) -> Tensor:
        whole = super().activate
        return self.in_chunks(lambda x: (whole(x, scale, shift, post_op),), (x,), x, x.shape[-1])[0]

    def append(self, x: Tensor, new: Tensor, room: int) -> Tensor:
        whole = super().append(x, new, room)
        if parts := self.concat_tracker.take(x):
            self.concat_tracker.leave(whole, (*parts, new))
        return whole

    def dropout(self, x: Tensor, rate: float, seeds: random.SeedGenerator) -> Tensor:
        # Drawing is most of dropout's cost, and 16 bits a number meet any rate to within 0.00002.
        dropped = min(round(rate * INT16_VALUES), INT16_VALUES - 1)
        keep_mask = self.random_int16(x, seeds)[..., : x.shape[-1]] >= dropped - INT16_VALUES // 2

        def masked(x: Tensor, keep_mask: Tensor) -> Tensors:
            return (self.mask(x, keep_mask, INT16_VALUES / (INT16_VALUES - dropped)),)

        return self.custom_gradient(lambda x: (masked(x, keep_mask), (keep_mask,)), masked, (x,))[0]

    def standardize(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        def forward(x: Tensor) -> tuple[Tensors, Tensors]:
            y, mean, variance, saved = self.batch_norm(x, None, None, lambda y: y)
            return (y, mean, variance), (x, *saved)

        def backward(gradient: Tensor, x: Tensor, *saved: Tensor) -> Tensors:
            return self.batch_norm_gradients(gradient, x, None, saved)[:1]

        y, mean, variance = self.custom_gradient(forward, backward, (x,))
        return y, mean, variance

    def activate_in_training(
        self, x: Tensor, scale: Tensor, shift: Tensor, post_op: PostOp, last: bool
    ) -> Tensors:
        channels, weight_count, parts = x.shape[-1], len(post_op.weights), self.concat_tracker.take(x) or (x,)

        def forward(x: Tensor, scale: Tensor, shift: Tensor, *weights: Tensor) -> tuple[Tensors, Tensors]:
            y = self.activate(x, scale, shift, post_op._replace(weights=weights))
            return (y, x), (scale, shift, *weights)

        def backward(
            gradient: Tensor, downstream: Tensor, scale: Tensor, shift: Tensor, *rest: Tensor
        ) -> Tensors:
            op, parts = post_op._replace(weights=rest[:weight_count]), rest[weight_count:]

            def gradients(gradient: Tensor, downstream: Tensor, *parts: Tensor) -> Tensors:
                x = ops.concatenate(list(parts), axis=-1) if len(parts) > 1 else parts[0]
                grad_y, *grad_weights = self._relu_post_op_gradients(
                    gradient, self.scale_shift(x, scale, shift), op
                )
                return *self.scale_shift_gradients(grad_y, x, scale, downstream), *grad_weights

            return self.in_chunks(gradients, (gradient, downstream, *parts), parts[0], channels)

        y, x = self.custom_gradient(forward, backward, (x, scale, shift, *post_op.weights), parts)
        if not last:
            self.concat_tracker.leave(x, parts)
        return y, x

    def standardize_activate(
        self, x: Tensor, scale: Tensor, shift: Tensor, post_op: PostOp
    ) -> tuple[Tensor, Tensor, Tensor]:
        weight_count = len(post_op.weights)

        def forward(x: Tensor, scale: Tensor, shift: Tensor, *weights: Tensor) -> tuple[Tensors, Tensors]:
            op = post_op._replace(weights=weights)
            y, mean, variance, saved = self.batch_norm(
                x, scale, shift, lambda y: self.apply(op, self.relu(y))
            )
            return (y, mean, variance), (x, mean, variance, scale, shift, *weights, *saved)

        def backward(gradient: Tensor, *residuals: Tensor) -> Tensors:
            x, mean, variance, scale, shift, *rest = residuals
            op, saved = post_op._replace(weights=rest[:weight_count]), rest[weight_count:]

            def gradients(x: Tensor, gradient: Tensor) -> Tensors:
                return self._relu_post_op_gradients(
                    gradient, self.normalize(x, mean, variance, scale, shift), op
                )

            grad_y, *grad_weights = self.in_chunks(gradients, (x, gradient), x, 2 * x.shape[-1])
            return *self.batch_norm_gradients(grad_y, x, scale, saved), *grad_weights

        y, mean, variance = self.custom_gradient(forward, backward, (x, scale, shift, *post_op.weights))
        return y, mean, variance

    def _relu_post_op_gradients(self, gradient: Tensor, y: Tensor, post_op: PostOp) -> Tensors:
        active = self.relu(y)
        post_op_gradients = getattr(self, f"{post_op.name}_gradients")
        grad_active, *grad_weights = post_op_gradients(gradient, active, *post_op.weights, *post_op.options)
        return self.relu_gradient(grad_active, active), *grad_weights

    # The pieces. `NAME_gradients` returns a new gradient tensor for each tensor that `NAME` takes.

    @abstractmethod
    def random_int16(self, like: Tensor, seeds: random.SeedGenerator) -> Tensor:
        """A map of uniform random bits, with the size of `like` and at least its channels."""

    def mask(self, x: Tensor, keep_mask: Tensor, gain: float) -> Tensor:
        return x * (ops.cast(keep_mask, x.dtype) * gain)

    @abstractmethod
    def convolve_gradients(self, gradient: Tensor, x: Tensor, kernel: Tensor, rate: Rate) -> Tensors: ...

    @abstractmethod
    def max_pool_gradients(self, gradient: Tensor, x: Tensor) -> Tensors: ...

    @abstractmethod
    def average_pool_gradients(self, gradient: Tensor, x: Tensor) -> Tensors: ...

    def identity_gradients(self, gradient: Tensor, x: Tensor) -> Tensors:
        return (ops.copy(gradient),)

    def relu_gradient(self, gradient: Tensor, active: Tensor) -> Tensor:
        return ops.where(active > 0, gradient, 0)

    def scale_shift_gradients(
        self, gradient: Tensor, x: Tensor, scale: Tensor, downstream: Tensor
    ) -> Tensors:
        """`downstream`, unless it is None, is added to the gradient of `x`."""
        wide = ops.cast(gradient, "float32")
        grad_x = ops.cast(wide * scale, x.dtype)
        grad_scale = ops.sum(wide * ops.cast(x, "float32"), axis=POSITIONS)
        return (
            grad_x if downstream is None else grad_x + downstream,
            grad_scale,
            ops.sum(wide, axis=POSITIONS),
        )

    def batch_norm(
        self, x: Tensor, scale: Tensor, shift: Tensor, finish: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor, Tensors]:
        """Returns `finish` of the normalised `x`, its mean and variance, and the residuals."""
        mean, variance = self.moments(x)
        if scale is None:  # Nothing follows that chunks would keep in the cache.
            return finish(self.normalize(x, mean, variance)), mean, variance, (mean, variance)
        (y,) = self.in_chunks(
            lambda x: (finish(self.normalize(x, mean, variance, scale, shift)),), (x,), x, 2 * x.shape[-1]
        )
        return y, mean, variance, (mean, variance)

    def batch_norm_gradients(self, gradient: Tensor, x: Tensor, scale: Tensor, saved: Tensors) -> Tensors:
        mean, variance = saved
        gain = ops.rsqrt(variance + EPSILON)
        wide, standard = ops.cast(gradient, "float32"), (ops.cast(x, "float32") - mean) * gain
        grad_scale, grad_shift = ops.sum(wide * standard, axis=POSITIONS), ops.sum(wide, axis=POSITIONS)
        factor = gain if scale is None else gain * scale
        grad_x = factor * (wide - self.batch_mean(grad_shift, x) - standard * self.batch_mean(grad_scale, x))
        return ops.cast(grad_x, x.dtype), grad_scale, grad_shift
