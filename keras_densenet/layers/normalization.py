"""Batch normalisation, split in two so that a feature map's statistics are computed only once.

The layer that makes a map standardises it. Each layer that reads it applies its own scale and shift.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_densenet.kernels import select_kernels
from keras_densenet.kernels.reference import PostOp
from keras_densenet.layers.common import PartlyFrozen, channel_weight, register, sublayer_options
from keras_densenet.utils.types import Shape, Tensor

MOMENTUM = 0.9


def update_moving_average(moving: keras.Variable, batch: Tensor, momentum: float) -> None:
    moving.assign(moving.value * momentum + ops.cast(ops.stop_gradient(batch), moving.dtype) * (1 - momentum))


@register
class Standardize(keras.Layer):
    """Batch normalisation without scale or shift. Frozen, it uses its moving statistics."""

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.moving_mean = channel_weight(self, "moving_mean", channels, 0, trainable=False)
        self.moving_variance = channel_weight(self, "moving_variance", channels, 1, trainable=False)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if training and self.trainable:
            return self._update_statistics(*select_kernels(x, self).standardize(x))
        return select_kernels(x, self).normalize(x, self.moving_mean.value, self.moving_variance.value)

    def with_activation(self, x: Tensor, consumer: "Activate", post_op: PostOp, training: bool) -> Tensor:
        """Standardise, then apply `consumer`, fused. For a feature map with a single consumer."""
        affine = consumer.scale.value, consumer.shift.value
        if training and self.trainable:
            return self._update_statistics(*select_kernels(x, self).standardize_activate(x, *affine, post_op))
        x = select_kernels(x, self).normalize(x, self.moving_mean.value, self.moving_variance.value, *affine)
        return select_kernels(x, self).apply(post_op, select_kernels(x, self).relu(x))

    def _update_statistics(self, result: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
            update_moving_average(moving, batch, MOMENTUM)
        return result

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class Activate(PartlyFrozen):
    """A learned scale and shift for each channel of a standardised map, then ReLU."""

    def build(self, input_shape: Shape) -> None:
        self.scale = channel_weight(self, "scale", input_shape[-1], 1)
        self.shift = channel_weight(self, "shift", input_shape[-1], 0)
        self.restore_frozen_parts()

    def parts(self) -> dict[str, Any]:
        names = ("scale", "shift", "kernel", "standardize")
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.activate(x, PostOp("identity"), training)[0]

    def activate(self, x: Tensor, post_op: PostOp, training: bool, last: bool = True) -> Sequence[Tensor]:
        """Returns the result of `post_op`, and the `x` to append to unless this is its `last` consumer."""
        if training:
            return select_kernels(x, self).activate_in_training(
                x, self.scale.value, self.shift.value, post_op, last
            )
        return select_kernels(x, self).activate(x, self.scale.value, self.shift.value, post_op), x

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class NormalizeActivate(Activate):
    """Batch normalisation and ReLU; with `max_pool`, then 3×3 max pooling with stride 2."""

    def __init__(self, max_pool: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_pool = max_pool
        self.standardize = Standardize(**sublayer_options(self, "standardize"))

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.standardize.build(input_shape)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.standardize.with_activation(
            x, self, PostOp("max_pool" if self.max_pool else "identity"), training
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *size, channels = input_shape
        return (
            (batch, *(side and (side + 1) // 2 for side in size), channels) if self.max_pool else input_shape
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"max_pool": self.max_pool}
