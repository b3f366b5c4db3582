"""The dense stages and transitions under every model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras

from keras_densenet.backends import Tensor
from keras_densenet.errors import InputError, check_integer, check_number
from keras_densenet.layers import Activate, DenseLayer, Standardize, Transition
from keras_densenet.layers.dense import MAX_RATE

MAX_GROWTH_RATE = 1024
MAX_DEPTH = 512
POOLINGS = {"avg": keras.layers.GlobalAveragePooling2D, "max": keras.layers.GlobalMaxPooling2D}


@dataclass(frozen=True)
class Trunk:
    """The settings of a network's dense stages. `DenseNet` documents each."""

    blocks: Sequence[int]
    growth_rate: int
    compression: float
    bottleneck: bool = False
    dilation_base: int = 1
    dilation_cycle: int | None = None
    dropout: float = 0.0
    l2: float = 0.0
    walkthrough: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.blocks, Sequence) or not self.blocks:
            raise InputError(
                f"blocks must list the layers of each stage, as in (6, 12), not {self.blocks!r}."
            )
        for depth in self.blocks:
            check_integer("each entry of blocks", depth, high=MAX_DEPTH)
        check_integer("growth_rate", self.growth_rate, high=MAX_GROWTH_RATE)
        check_number("compression", self.compression, 0, 1, "(]")
        check_integer("dilation_base", self.dilation_base)
        if self.dilation_cycle is not None:
            check_integer("dilation_cycle", self.dilation_cycle)
        check_number("dropout", self.dropout, 0, 1)
        check_number("l2", self.l2, 0, 1)

    def dilation_rate(self, layer: int) -> int:
        exponent = layer % self.dilation_cycle if self.dilation_cycle else layer
        return min(int(self.dilation_base) ** exponent, MAX_RATE)

    def bottleneck_filters(self, input_channels: int) -> int | None:
        if not self.bottleneck:
            return None
        return 4 * (input_channels if self.walkthrough else self.growth_rate)

    def regularizer(self) -> keras.Regularizer | None:
        return keras.regularizers.L2(self.l2) if self.l2 else None

    def layer_options(self) -> dict[str, Any]:
        # The walkthrough has no final normalisation, so its head reads the maps as they were made.
        return {"dropout": self.dropout, "l2": self.l2, "keep_raw": self.walkthrough}

    def smallest_side(self, stem_stride: int) -> int:
        return stem_stride * 2 ** (len(self.blocks) - 1)


def check_image_shape(shape: Sequence[Any], smallest: int, fixed: bool = False) -> None:
    if keras.config.image_data_format() != "channels_last":
        raise InputError(
            "keras-densenet takes channels-last images, but Keras is set to channels_first. "
            "Call keras.config.set_image_data_format('channels_last')."
        )
    if len(shape) != 3:
        raise InputError(f"An image's shape is (height, width, channels), not {tuple(shape)}.")
    check_integer("The number of image channels", shape[2])
    for name, side in (("height", shape[0]), ("width", shape[1])):
        if side is not None or fixed:
            check_integer(f"The image {name} in (height, width, channels)", side, low=smallest)


def conv(
    x: Tensor, filters: int, size: int, stride: int, name: str, regularizer: keras.Regularizer | None = None
) -> Tensor:
    """A convolution outside the dense stages, padded equally on every side."""
    padding = "same"
    if stride > 1 and not all(side and side % 2 for side in x.shape[1:3]):
        # On an even side, "same" pads unevenly, and the published weights expect otherwise.
        x, padding = keras.layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x), "valid"
    return keras.layers.Conv2D(
        filters,
        size,
        stride,
        padding,
        use_bias=False,
        kernel_initializer="he_uniform",
        kernel_regularizer=regularizer,
        name=name,
    )(x)


def dense_stages(x: Tensor, trunk: Trunk, halvings: int | None = None) -> list[Tensor]:
    """From a stem's output to each stage's, of which the last is the network's last feature map.

    After the first `halvings` transitions, the others keep the map's size and spread the later kernels.
    """
    x, raw = Standardize(name="stem_standardize")(x), [x]
    outputs, spread = [], 1
    for stage, depth in enumerate(trunk.blocks, start=1):
        x, new_raw = dense_stage(x, depth, spread, trunk, name=f"stage{stage}")
        if stage < len(trunk.blocks):
            outputs.append(x)
            halves = halvings is None or stage <= halvings
            x, *raw = transition(x, None if halves else spread, trunk, name=f"transition{stage}")
            spread *= 1 if halves else 2
    if trunk.walkthrough:
        return [*outputs, keras.layers.Concatenate(name="features")(raw + new_raw)]
    return [*outputs, Activate(name="features")(x)]


def dense_stage(x: Tensor, depth: int, spread: int, trunk: Trunk, name: str) -> tuple[Tensor, list[Tensor]]:
    """The concatenation of a stage's standardised maps and, for the walkthrough, its new maps raw."""
    raw_maps = []
    for index in range(depth):
        layer = DenseLayer(
            trunk.growth_rate,
            trunk.bottleneck_filters(x.shape[-1]),
            room=(depth - 1 - index) * trunk.growth_rate,
            dilation_rate=spread * trunk.dilation_rate(index),
            name=f"{name}_layer{index + 1}",
            **trunk.layer_options(),
        )
        x, *raw = keras.tree.flatten(layer(x))
        raw_maps += raw
    return x, raw_maps


def transition(x: Tensor, blur_rate: int | None, trunk: Trunk, name: str) -> list[Tensor]:
    filters = max(1, int(trunk.compression * x.shape[-1]))
    layer = Transition(filters, not trunk.walkthrough, blur_rate, name=name, **trunk.layer_options())
    return keras.tree.flatten(layer(x))
