"""The layers of a dense block. Each reads a list of standardised maps and returns a new one."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_densenet.backends import Tensor, kernels
from keras_densenet.layers.normalization import Shape, Standardize, channel_weight, register

# No map is this wide, so every larger rate computes the same, and kernels count in 32 bits.
MAX_RATE = 2**15


def reachable_taps(kernel: Tensor, rate: int, map_size: Shape) -> tuple[Tensor, tuple[int, int]]:
    """The kernel without the taps that only ever see padding, and its rate along each axis."""
    taps, rates = [], []
    for axis, size in enumerate(map_size):
        centre_only = kernel.shape[axis] == 3 and isinstance(size, int) and rate >= size
        taps.append(slice(1, 2) if centre_only else slice(None))
        rates.append(1 if centre_only else min(rate, MAX_RATE))
    if taps != [slice(None)] * 2:
        kernel = kernel[taps[0], taps[1]]
    return kernel, (rates[0], rates[1])


class Composite(keras.Layer):
    """The paper's composite function: scale, shift, ReLU, convolution, dropout, standardisation.

    With `keep_raw` it returns the map both after and before its standardisation.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int,
        dilation_rate: int = 1,
        dropout: float = 0.0,
        l2: float = 0.0,
        keep_raw: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.kernel_size = kernel_size
        self.dilation_rate = dilation_rate
        self.dropout = dropout
        self.l2 = l2
        self.keep_raw = keep_raw
        self.standardize = Standardize(dtype=self.dtype_policy, name="standardize")
        if dropout:
            self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: Sequence[Shape]) -> None:
        channels = sum(shape[-1] for shape in input_shape)
        self.scale = channel_weight(self, "scale", channels, "ones")
        self.shift = channel_weight(self, "shift", channels, "zeros")
        self.kernel = self.add_weight(
            name="kernel",
            shape=(self.kernel_size, self.kernel_size, channels, self.filters),
            initializer="he_uniform",
            regularizer=keras.regularizers.L2(self.l2) if self.l2 else None,
        )
        self.standardize.build((*input_shape[0][:-1], self.filters))

    def call(self, features: Sequence[Tensor], training: bool = False) -> Tensor:
        raw = self.transform(features, training)
        standardized = self.standardize.call(raw, training)
        return [standardized, raw] if self.keep_raw else standardized

    def transform(self, features: Sequence[Tensor], training: bool) -> Tensor:
        kernel, rate = reachable_taps(self.kernel.value, self.dilation_rate, tuple(features[0].shape[1:3]))
        scale, shift = self.scale.value, self.shift.value
        if training:
            return self.drop(kernels.activate_convolve(features, scale, shift, kernel, rate))
        return kernels.convolve(kernels.activate(features, scale, shift), kernel, rate)

    def drop(self, x: Tensor) -> Tensor:
        return keras.random.dropout(x, self.dropout, seed=self.seed_generator) if self.dropout else x

    def output_size(self, size: Shape) -> Shape:
        return size

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape | list[Shape]:
        batch, height, width, _ = input_shape[0]
        shape = (batch, *self.output_size((height, width)), self.filters)
        return [shape, shape] if self.keep_raw else shape

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "dropout", "l2", "keep_raw")
        return super().get_config() | {name: getattr(self, name) for name in names}


@register
class DenseLayer(Composite):
    """Adds `filters` channels to a block with a 3×3 convolution, behind a 1×1 bottleneck if given."""

    def __init__(self, filters: int, bottleneck_filters: int | None = None, **kwargs: Any) -> None:
        super().__init__(filters, kernel_size=3, **kwargs)
        self.bottleneck_filters = bottleneck_filters
        if bottleneck_filters:
            self.bottleneck = Composite(
                bottleneck_filters,
                kernel_size=1,
                dropout=self.dropout,
                l2=self.l2,
                dtype=self.dtype_policy,
                name="bottleneck",
            )

    def build(self, input_shape: Sequence[Shape]) -> None:
        if self.bottleneck_filters:
            self.bottleneck.build(input_shape)
            input_shape = [(*input_shape[0][:-1], self.bottleneck_filters)]
        super().build(input_shape)

    def transform(self, features: Sequence[Tensor], training: bool) -> Tensor:
        if self.bottleneck_filters:
            features = [self.bottleneck.call(features, training)]
        return super().transform(features, training)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "bottleneck_filters": self.bottleneck_filters,
            "dilation_rate": self.dilation_rate,
        }


@register
class Transition(Composite):
    """Compresses a block to `filters` channels and halves its height and width."""

    def __init__(self, filters: int, relu: bool = True, **kwargs: Any) -> None:
        super().__init__(filters, kernel_size=1, **kwargs)
        self.relu = relu

    def transform(self, features: Sequence[Tensor], training: bool) -> Tensor:
        scale, shift, kernel = self.scale.value, self.shift.value, self.kernel.value
        if self.relu:
            x = kernels.activate(features, scale, shift)
        else:
            x = kernels.scale_shift(ops.concatenate(features, axis=-1), scale, shift)
        if training and self.dropout:
            return kernels.halve(self.drop(kernels.convolve(x, kernel, (1, 1))))
        # Both steps are linear, so pooling first gives the same for a quarter of the products.
        return kernels.convolve(kernels.halve(x), kernel, (1, 1))

    def output_size(self, size: Shape) -> Shape:
        return tuple(side and side // 2 for side in size)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"relu": self.relu}
