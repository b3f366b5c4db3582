"""Gradient checkpointing, as in the memory-efficient DenseNet of Pleiss et al. (2017).

Automatic differentiation saves each layer's concatenated input, before and after its ReLU, which takes
memory quadratic in a block's depth. These custom gradients save only each layer's new feature maps, and
recompute the concatenation, scale, shift and ReLU in the backward pass. A subclass for each backend
supplies `custom_gradient`, and overrides the pieces that it has faster kernels for.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from keras import ops, random

from keras_densenet.kernels.reference import POSITIONS, Kernels, PostOp, Rate, Tensors
from keras_densenet.kernels.steps import EPSILON
from keras_densenet.utils.types import Tensor

type Forward = Callable[..., tuple[Tensors, Tensors]]
type Backward = Callable[..., Tensors]

INT16_VALUES = 2**16


class ConcatTracker(threading.local):
    """Remembers which feature maps the latest concatenation was made of.

    Layers pass each other only the concatenation, so that a model stays a simple chain. An unknown tensor
    is saved whole, which costs memory but changes no result.
    """

    _whole: Tensor = None
    _parts: Tensors = ()

    def take(self, x: Tensor) -> Tensors | None:
        if x is not self._whole:
            return None
        parts, self._whole, self._parts = self._parts, None, ()
        return parts

    def leave(self, x: Tensor, parts: Tensors) -> None:
        self._whole, self._parts = x, parts


CONCATENATIONS = ConcatTracker()


class CheckpointedKernels(Kernels, ABC):
    @abstractmethod
    def custom_gradient(
        self, forward: Forward, backward: Backward, inputs: Tensors, constants: Tensors = ()
    ) -> Tensors:
        """Run `forward(*inputs)`, which returns its outputs and the residuals to save.

        Feature maps among the outputs get gradients, and statistics do not. `backward(*gradients, *residuals,
        *constants)` returns each input's gradient. It must not start before the first gradient has arrived.
        """

    def append(self, x: Tensor, new: Tensor, room: int) -> Tensor:
        whole = super().append(x, new, room)
        if parts := CONCATENATIONS.take(x):
            CONCATENATIONS.leave(whole, (*parts, new))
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
            y, mean, variance, saved = self.batch_norm(x, None, None)
            return (y, mean, variance), (x, *saved)

        def backward(gradient: Tensor, x: Tensor, *saved: Tensor) -> Tensors:
            return self.batch_norm_gradients(gradient, x, None, saved)[:1]

        y, mean, variance = self.custom_gradient(forward, backward, (x,))
        return y, mean, variance

    def activate_in_training(
        self, x: Tensor, scale: Tensor, shift: Tensor, post_op: PostOp, last: bool
    ) -> Tensors:
        weight_count, parts = len(post_op.weights), CONCATENATIONS.take(x) or (x,)

        def forward(x: Tensor, scale: Tensor, shift: Tensor, *weights: Tensor) -> tuple[Tensors, Tensors]:
            y = self.activate(x, scale, shift, post_op._replace(weights=weights))
            return (y, x), (scale, shift, *weights)

        def backward(
            gradient: Tensor, downstream: Tensor, scale: Tensor, shift: Tensor, *rest: Tensor
        ) -> Tensors:
            op, parts = post_op._replace(weights=rest[:weight_count]), rest[weight_count:]
            x = ops.concatenate(list(parts), axis=-1) if len(parts) > 1 else parts[0]
            grad_y, *grad_weights = self._relu_post_op_gradients(
                gradient, self.scale_shift(x, scale, shift), op
            )
            return *self.scale_shift_gradients(grad_y, x, scale, downstream), *grad_weights

        y, x = self.custom_gradient(forward, backward, (x, scale, shift, *post_op.weights), parts)
        if not last:
            CONCATENATIONS.leave(x, parts)
        return y, x

    def standardize_activate(
        self, x: Tensor, scale: Tensor, shift: Tensor, post_op: PostOp
    ) -> tuple[Tensor, Tensor, Tensor]:
        weight_count = len(post_op.weights)

        def forward(x: Tensor, scale: Tensor, shift: Tensor, *weights: Tensor) -> tuple[Tensors, Tensors]:
            y, mean, variance, saved = self.batch_norm(x, scale, shift)
            y = self.apply(post_op._replace(weights=weights), self.relu(y))
            return (y, mean, variance), (x, mean, variance, scale, shift, *weights, *saved)

        def backward(gradient: Tensor, *residuals: Tensor) -> Tensors:
            x, mean, variance, scale, shift, *rest = residuals
            op, saved = post_op._replace(weights=rest[:weight_count]), rest[weight_count:]
            normalized = self.normalize(x, mean, variance, scale, shift)
            grad_y, *grad_weights = self._relu_post_op_gradients(gradient, normalized, op)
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

    def batch_norm(self, x: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensors]:
        """Returns the normalised `x`, its mean and variance, and the residuals."""
        mean, variance = self.moments(x)
        return self.normalize(x, mean, variance, scale, shift), mean, variance, (mean, variance)

    def batch_norm_gradients(self, gradient: Tensor, x: Tensor, scale: Tensor, saved: Tensors) -> Tensors:
        mean, variance = saved
        gain = ops.rsqrt(variance + EPSILON)
        wide, standard = ops.cast(gradient, "float32"), (ops.cast(x, "float32") - mean) * gain
        grad_scale, grad_shift = ops.sum(wide * standard, axis=POSITIONS), ops.sum(wide, axis=POSITIONS)
        factor = gain if scale is None else gain * scale
        grad_x = factor * (wide - self.batch_mean(grad_shift, x) - standard * self.batch_mean(grad_scale, x))
        return ops.cast(grad_x, x.dtype), grad_scale, grad_shift
