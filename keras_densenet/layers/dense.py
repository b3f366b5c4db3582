"""The layers of a dense block. Each reads the block's standardised maps and standardises what it makes."""

from typing import Any

import keras

from keras_densenet.backends import Step, Tensor, kernels
from keras_densenet.layers.common import Shape, register
from keras_densenet.layers.normalization import Activate, Standardize, part_of
from keras_densenet.layers.weights import he_uniform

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


class Composite(Activate):
    """The paper's composite function: scale, shift, ReLU, convolution, dropout, standardisation.

    With `keep_raw`, a last output is the new map before its standardisation.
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
        self.standardize = Standardize(**part_of(self, "standardize"))
        if dropout:
            self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.kernel = self.add_weight(
            name="kernel",
            shape=(self.kernel_size, self.kernel_size, input_shape[-1], self.filters),
            initializer=he_uniform,
            regularizer=keras.regularizers.L2(self.l2) if self.l2 else None,
        )
        self.standardize.build((*input_shape[:-1], self.filters))

    def convolution(self, x: Tensor) -> Step:
        kernel, rate = reachable_taps(self.kernel.value, self.dilation_rate, tuple(x.shape[1:3]))
        return Step("convolve", (kernel,), (rate,))

    def drop(self, x: Tensor, training: bool) -> Tensor:
        if training and self.dropout:
            return kernels().dropout(x, self.dropout, self.seed_generator)
        return x

    def outputs(self, result: Any, raw: Any) -> Any:
        return [result, raw] if self.keep_raw else result

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "dropout", "l2", "keep_raw")
        return super().get_config() | {name: getattr(self, name) for name in names}


@register
class DenseLayer(Composite):
    """Appends `filters` channels to its input with a 3×3 convolution, behind a 1×1 bottleneck if given.

    `room` is the number of channels that the block's later layers will add.
    """

    def __init__(
        self, filters: int, bottleneck_filters: int | None = None, room: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(filters, kernel_size=3, **kwargs)
        self.room = room
        self.bottleneck_filters = bottleneck_filters
        if bottleneck_filters:
            self.bottleneck = Composite(
                bottleneck_filters,
                kernel_size=1,
                dropout=self.dropout,
                l2=self.l2,
                **part_of(self, "bottleneck"),
            )

    def build(self, input_shape: Shape) -> None:
        if self.bottleneck_filters:
            self.bottleneck.build(input_shape)
            input_shape = (*input_shape[:-1], self.bottleneck_filters)
        super().build(input_shape)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        first = self.bottleneck if self.bottleneck_filters else self
        y, x = first.activate(x, first.convolution(x), training, last=False)
        if self.bottleneck_filters:
            y = first.standardize.with_activation(
                first.drop(y, training), self, self.convolution(y), training
            )
        raw = self.drop(y, training)
        return self.outputs(kernels().append(x, self.standardize.call(raw, training), self.room), raw)

    def compute_output_shape(self, input_shape: Shape) -> Shape | list[Shape]:
        *size, channels = input_shape
        return self.outputs((*size, channels + self.filters), (*size, self.filters))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "bottleneck_filters": self.bottleneck_filters,
            "dilation_rate": self.dilation_rate,
            "room": self.room,
        }


@register
class Transition(Composite):
    """Compresses a block to `filters` channels and halves its height and width.

    With `blur_rate`, it keeps its size: every position gets the average that pooling would give there.
    """

    def __init__(self, filters: int, relu: bool = True, blur_rate: int | None = None, **kwargs: Any) -> None:
        super().__init__(filters, kernel_size=1, **kwargs)
        self.relu = relu
        self.blur_rate = blur_rate

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        def activated(then: Step) -> Tensor:
            if self.relu:
                return self.activate(x, then, training)[0]
            return kernels().apply(then, kernels().scale_shift(x, self.scale.value, self.shift.value))

        if self.blur_rate:
            raw = kernels().blur(self.drop(activated(self.convolution(x)), training), self.blur_rate)
        elif training and self.dropout:
            raw = kernels().halve(self.drop(activated(self.convolution(x)), training))
        else:
            # Both steps are linear, so pooling first gives the same for a quarter of the products.
            raw = kernels().apply(self.convolution(x), activated(Step("halve")))
        return self.outputs(self.standardize.call(raw, training), raw)

    def compute_output_shape(self, input_shape: Shape) -> Shape | list[Shape]:
        stride = 1 if self.blur_rate else 2
        shape = (input_shape[0], *(side and side // stride for side in input_shape[1:3]), self.filters)
        return self.outputs(shape, shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"relu": self.relu, "blur_rate": self.blur_rate}
