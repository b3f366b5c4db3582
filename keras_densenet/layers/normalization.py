"""Batch normalisation in two halves: statistics for a map's producer, scale and shift for its consumers."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import keras
from keras import ops

from keras_densenet.backends import EPSILON, Tensor, kernels

Shape: TypeAlias = tuple[Any, ...]

MOMENTUM = 0.9

register = keras.saving.register_keras_serializable(package="keras_densenet")


def channel_weight(layer: keras.Layer, name: str, channels: int, initializer: str, **options: Any) -> Any:
    """One value a channel, kept in float32 under mixed precision."""
    return layer.add_weight(name=name, shape=(channels,), initializer=initializer, autocast=False, **options)


@register
class Standardize(keras.Layer):
    """Batch normalisation without scale or shift. Frozen, it uses its moving statistics."""

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[-1]
        self.moving_mean = channel_weight(self, "moving_mean", channels, "zeros", trainable=False)
        self.moving_variance = channel_weight(self, "moving_variance", channels, "ones", trainable=False)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if not (training and self.trainable):
            scale = ops.rsqrt(self.moving_variance + EPSILON)
            return kernels.scale_shift(x, scale, -self.moving_mean * scale)
        x, mean, variance = kernels.standardize(x)
        for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * MOMENTUM + ops.stop_gradient(batch) * (1 - MOMENTUM))
        return x

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class Activate(keras.Layer):
    """Concatenates a list of standardised maps, then applies a learned scale and shift, and ReLU."""

    def build(self, input_shape: Sequence[Shape]) -> None:
        channels = sum(shape[-1] for shape in input_shape)
        self.scale = channel_weight(self, "scale", channels, "ones")
        self.shift = channel_weight(self, "shift", channels, "zeros")

    def call(self, features: Sequence[Tensor]) -> Tensor:
        return kernels.activate(features, self.scale.value, self.shift.value)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return (*input_shape[0][:-1], sum(shape[-1] for shape in input_shape))
