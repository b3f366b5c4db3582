"""Batch normalisation in two halves: statistics for a map's producer, scale and shift for its consumers."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_densenet.backends import Step, Tensor, kernels
from keras_densenet.layers.common import Shape, register
from keras_densenet.layers.weights import channel_weight

MOMENTUM = 0.9


def part_of(layer: keras.Layer, name: str) -> dict[str, Any]:
    """The arguments of a layer within `layer`. A layer loaded as frozen does not freeze its parts itself."""
    return {"name": name, "dtype": layer.dtype_policy, "trainable": layer.trainable}


@register
class Standardize(keras.Layer):
    """Batch normalisation without scale or shift. Frozen, it uses its moving statistics."""

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.moving_mean = channel_weight(self, "moving_mean", channels, 0, trainable=False)
        self.moving_variance = channel_weight(self, "moving_variance", channels, 1, trainable=False)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if training and self.trainable:
            return self._recorded(*kernels().standardize(x))
        return kernels().normalize(x, self.moving_mean.value, self.moving_variance.value)

    def with_activation(self, x: Tensor, consumer: "Activate", then: Step, training: bool) -> Tensor:
        """Both halves in one go, for a map that has a single consumer."""
        affine = consumer.scale.value, consumer.shift.value
        if training and self.trainable:
            return self._recorded(*kernels().standardize_activate(x, *affine, then))
        x = kernels().normalize(x, self.moving_mean.value, self.moving_variance.value, *affine)
        return kernels().apply(then, kernels().relu(x))

    def _recorded(self, result: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving.value * MOMENTUM + ops.stop_gradient(batch) * (1 - MOMENTUM))
        return result

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class Activate(keras.Layer):
    """A learned scale and shift for each channel of a standardised map, then ReLU."""

    def build(self, input_shape: Shape) -> None:
        self.scale = channel_weight(self, "scale", input_shape[-1], 1)
        self.shift = channel_weight(self, "shift", input_shape[-1], 0)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.activate(x, Step("keep"), training)[0]

    def activate(self, x: Tensor, then: Step, training: bool, last: bool = True) -> Sequence[Tensor]:
        """The step's result, and the `x` to append to unless this is its `last` consumer."""
        if training:
            return kernels().activate_in_training(x, self.scale.value, self.shift.value, then, last)
        return kernels().activate(x, self.scale.value, self.shift.value, then), x

    def compute_output_shape(self, input_shape: Shape) -> Shape | list[Shape]:
        return input_shape


@register
class NormalizeActivate(Activate):
    """Batch normalisation and ReLU; with `max_pool`, then 3×3 max pooling with stride 2."""

    def __init__(self, max_pool: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_pool = max_pool
        self.standardize = Standardize(**part_of(self, "standardize"))

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.standardize.build(input_shape)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.standardize.with_activation(
            x, self, Step("max_pool" if self.max_pool else "keep"), training
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *size, channels = input_shape
        return (
            (batch, *(side and (side + 1) // 2 for side in size), channels) if self.max_pool else input_shape
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"max_pool": self.max_pool}
