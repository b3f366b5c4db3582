"""Batch normalisation, split in two so that a feature map's statistics are computed only once.

The layer that makes a map standardises it. Each layer that reads it applies its own scale and shift.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_densenet.kernels import select_kernels
from keras_densenet.kernels.reference import Tensors
from keras_densenet.kernels.steps import Step, Steps
from keras_densenet.layers.common import PartlyFrozen, channel_weight, register, sublayer_options
from keras_densenet.utils.types import Shape, Tensor

MOMENTUM = 0.9


def update_statistics(norms: Sequence[keras.Layer], statistics: Tensors) -> None:
    """Move the moving averages of those `norms` that are not frozen towards a batch's mean and variance."""
    batch = iter(statistics)
    for norm in norms:
        if statistics and norm.trainable:
            for moving in (norm.moving_mean, norm.moving_variance):
                value = ops.cast(ops.stop_gradient(next(batch)), moving.dtype)
                moving.assign(moving.value * norm.momentum + value * (1 - norm.momentum))


def run_steps(
    layer: keras.Layer, x: Tensor, steps: Steps, norms: Sequence[keras.Layer], training: bool
) -> Tensor:
    """Apply a layer's steps, and update the `norms` that they normalise by."""
    y, statistics, _ = select_kernels(x, layer, training).run(x, steps, training)
    update_statistics(norms, statistics)
    return y


@register
class Standardize(keras.Layer):
    """Batch normalisation without scale or shift. Frozen, it uses its moving statistics."""

    momentum = MOMENTUM

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.moving_mean = channel_weight(self, "moving_mean", channels, 0, trainable=False)
        self.moving_variance = channel_weight(self, "moving_variance", channels, 1, trainable=False)

    def step(self, training: bool) -> Step:
        if training and self.trainable:
            return Step(batch_statistics=True)
        return Step(mean=self.moving_mean.value, variance=self.moving_variance.value)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return run_steps(self, x, [self.step(training)], [self], training)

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

    def activated(self, step: Step) -> Step:
        """`step`, with this layer's scale, shift and ReLU."""
        return step._replace(scale=self.scale.value, shift=self.shift.value, relu=True)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return run_steps(self, x, [self.activated(Step())], [], training)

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
        step = self.standardize.step(training)._replace(operation="max_pool" if self.max_pool else "identity")
        return run_steps(self, x, [self.activated(step)], [self.standardize], training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *size, channels = input_shape
        return (
            (batch, *(side and (side + 1) // 2 for side in size), channels) if self.max_pool else input_shape
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"max_pool": self.max_pool}
