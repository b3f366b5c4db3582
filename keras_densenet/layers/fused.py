"""The dense layer of `keras_densenet.applications`."""

from functools import partial
from typing import Any

import keras
from keras import ops

from keras_densenet.kernels import select_kernels
from keras_densenet.kernels.reference import PostOp
from keras_densenet.layers.common import PartlyFrozen, register, sublayer_options
from keras_densenet.layers.normalization import update_moving_average
from keras_densenet.utils.types import Shape, Tensor

KERAS_EPSILON = 1.001e-5
GROWTH_RATE = 32


def _as_scale_and_shift(norm: keras.Layer) -> tuple[Tensor, Tensor]:
    """A batch normalisation with its moving statistics."""
    scale = norm.gamma.value * ops.rsqrt(norm.moving_variance.value + norm.epsilon)
    negated_mean = -norm.moving_mean.value  # A copy, since a training call updates the mean in place.
    return scale, norm.beta.value + negated_mean * scale


@register
class FusedDenseLayer(PartlyFrozen):
    """The layers from `convN_blockM_0_bn` to `convN_blockM_concat` of `keras.applications`, as one.

    It holds the same four layers with weights, and has the same output and training behaviour. It runs
    them through the fused kernels, which keep no normalised or rectified map for the backward pass.

    Args:
        room: the number of channels that the block's later layers will add.
    """

    def __init__(self, room: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.room = room

        def options(part: str) -> dict[str, Any]:
            return sublayer_options(self, f"{self.name.removesuffix('_concat')}_{part}")

        convolution = partial(keras.layers.Conv2D, padding="same", use_bias=False)
        self.norm1 = keras.layers.BatchNormalization(epsilon=KERAS_EPSILON, **options("0_bn"))
        self.conv1 = convolution(4 * GROWTH_RATE, 1, **options("1_conv"))
        self.norm2 = keras.layers.BatchNormalization(epsilon=KERAS_EPSILON, **options("1_bn"))
        self.conv2 = convolution(GROWTH_RATE, 3, **options("2_conv"))
        self.restore_frozen_parts()

    def parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("norm1", "conv1", "norm2", "conv2")}

    def build(self, input_shape: Shape) -> None:
        inner_shape = (*input_shape[:-1], 4 * GROWTH_RATE)
        for part, shape in zip(self.parts().values(), [input_shape] * 2 + [inner_shape] * 2, strict=True):
            part.build(shape)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        kernels = select_kernels(x, self)
        if training and self.trainable:
            y = self._composite(self._composite(x, self.norm1, self.conv1), self.norm2, self.conv2)
        else:  # With fixed statistics, the second normalisation folds into the first convolution.
            scale, shift = _as_scale_and_shift(self.norm2)
            matrix = ops.cast(self.conv1.kernel.value[0, 0], scale.dtype) * scale
            bottleneck = PostOp("dense_relu", (ops.cast(matrix, self.compute_dtype), shift))
            y = kernels.activate(x, *_as_scale_and_shift(self.norm1), bottleneck)
            y = kernels.convolve(y, self.conv2.kernel.value, (1, 1))
        return kernels.append(x, y, self.room)

    def _composite(self, x: Tensor, norm: keras.Layer, conv: keras.Layer) -> Tensor:
        kernels, post_op = select_kernels(x, self), PostOp("convolve", (conv.kernel.value,), ((1, 1),))
        if not norm.trainable:
            return kernels.activate_in_training(x, *_as_scale_and_shift(norm), post_op, last=True)[0]
        y, mean, variance = kernels.standardize_activate(x, norm.gamma.value, norm.beta.value, post_op)
        update_moving_average(norm.moving_mean, mean, norm.momentum)
        update_moving_average(norm.moving_variance, variance, norm.momentum)
        return y

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], input_shape[-1] + GROWTH_RATE)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"room": self.room}
