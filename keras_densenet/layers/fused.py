"""The dense layer of `keras_densenet.applications`."""

from functools import partial
from typing import Any

import keras

from keras_densenet.kernels import select_kernels
from keras_densenet.kernels.steps import EPSILON, Step
from keras_densenet.layers.common import PartlyFrozen, register, sublayer_options
from keras_densenet.layers.normalization import update_statistics
from keras_densenet.utils.types import Shape, Tensor

KERAS_EPSILON = 1.001e-5
GROWTH_RATE = 32


def _step(norm: keras.Layer, conv: keras.Layer, training: bool) -> Step:
    step = Step(
        "convolve", scale=norm.gamma.value, shift=norm.beta.value, relu=True, kernel=conv.kernel.value
    )
    if training and norm.trainable:
        return step._replace(batch_statistics=True)
    return step._replace(
        mean=norm.moving_mean.value, variance=norm.moving_variance.value + (norm.epsilon - EPSILON)
    )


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
        training = (
            training and self.trainable
        )  # Frozen, it is plain inference, with derivatives of any order.
        steps = [_step(self.norm1, self.conv1, training), _step(self.norm2, self.conv2, training)]
        y, statistics = select_kernels(x, self, training).extend(x, steps, training, self.room)
        update_statistics([self.norm1, self.norm2], statistics)
        return y

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], input_shape[-1] + GROWTH_RATE)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"room": self.room}
