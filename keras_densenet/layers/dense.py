"""The layers of a dense block. Each reads standardised feature maps, and standardises those it makes."""

from typing import Any

import keras

from keras_densenet.kernels import select_kernels
from keras_densenet.kernels.reference import PostOp
from keras_densenet.layers.common import he_uniform, register, sublayer_options
from keras_densenet.layers.normalization import Activate, Standardize
from keras_densenet.utils.types import Shape, Tensor

# No feature map is this wide, so every larger rate computes the same, and kernels count in 32 bits.
MAX_RATE = 2**15


def trim_kernel(kernel: Tensor, rate: int, map_size: Shape) -> tuple[Tensor, tuple[int, int]]:
    """Drop the rows or columns of a dilated kernel that only see padding. Also returns each axis's rate."""
    kept, rates = [], []
    for axis, size in enumerate(map_size):
        centre_only = kernel.shape[axis] == 3 and isinstance(size, int) and rate >= size
        kept.append(slice(1, 2) if centre_only else slice(None))
        rates.append(1 if centre_only else min(rate, MAX_RATE))
    if kept != [slice(None)] * 2:
        kernel = kernel[kept[0], kept[1]]
    return kernel, (rates[0], rates[1])


class Composite(Activate):
    """The paper's composite function: scale, shift, ReLU, convolution, dropout, standardisation."""

    def __init__(
        self,
        filters: int,
        kernel_size: int,
        dilation_rate: int = 1,
        dropout: float = 0.0,
        l2: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.kernel_size = kernel_size
        self.dilation_rate = dilation_rate
        self.dropout = dropout
        self.l2 = l2
        self.standardize = Standardize(**sublayer_options(self, "standardize"))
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
        self.restore_frozen_parts()

    def convolution(self, x: Tensor) -> PostOp:
        kernel, rate = trim_kernel(self.kernel.value, self.dilation_rate, tuple(x.shape[1:3]))
        return PostOp("convolve", (kernel,), (rate,))

    def drop(self, x: Tensor, training: bool) -> Tensor:
        if training and self.dropout:
            return select_kernels(x, self).dropout(x, self.dropout, self.seed_generator)
        return x

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"filters": self.filters, "dropout": self.dropout, "l2": self.l2}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> keras.Layer:
        # Release 0.1.0 saved the walkthrough's layers as these, with a flag.
        config = dict(config)
        if config.pop("keep_raw", False):
            return keras.saving.get_registered_object(f"keras_densenet>Walkthrough{cls.__name__}")(**config)
        return cls(**config)


@register
class DenseLayer(Composite):
    """Appends `filters` channels to its input with a 3×3 convolution, after a 1×1 bottleneck if given.

    `room` is the number of channels that the block's later layers will add, so that a backend can
    allocate the block's buffer once.
    """

    def __init__(
        self, filters: int, bottleneck_filters: int | None = None, room: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(filters, kernel_size=3, **kwargs)
        self.room = room
        self.bottleneck_filters = bottleneck_filters
        if bottleneck_filters:
            options = sublayer_options(self, "bottleneck")
            self.bottleneck = Composite(bottleneck_filters, 1, dropout=self.dropout, l2=self.l2, **options)

    def build(self, input_shape: Shape) -> None:
        if self.bottleneck_filters:
            self.bottleneck.build(input_shape)
            input_shape = (*input_shape[:-1], self.bottleneck_filters)
        super().build(input_shape)

    def parts(self) -> dict[str, Any]:
        inner = self.bottleneck.parts() if self.bottleneck_filters else {}
        return {f"bottleneck.{name}": part for name, part in inner.items()} | super().parts()

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.append(*self.convolve(x, training), training)

    def convolve(self, x: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """Returns the input to append to, and the new feature maps."""
        first = self.bottleneck if self.bottleneck_filters else self
        y, x = first.activate(x, first.convolution(x), training, last=False)
        if self.bottleneck_filters:
            y = first.drop(y, training)
            y = first.standardize.with_activation(y, self, self.convolution(y), training)
        return x, self.drop(y, training)

    def append(self, x: Tensor, new: Tensor, training: bool) -> Tensor:
        return select_kernels(x, self).append(x, self.standardize.call(new, training), self.room)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], input_shape[-1] + self.filters)

    def get_config(self) -> dict[str, Any]:
        names = ("bottleneck_filters", "dilation_rate", "room")
        return super().get_config() | {name: getattr(self, name) for name in names}


@register
class Transition(Composite):
    """Compresses a block to `filters` channels, and halves its height and width by average pooling.

    With `blur_rate`, the pooling has stride 1 and that dilation, so the size is kept.
    """

    def __init__(self, filters: int, relu: bool = True, blur_rate: int | None = None, **kwargs: Any) -> None:
        super().__init__(filters, kernel_size=1, **kwargs)
        self.relu = relu
        self.blur_rate = blur_rate

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.standardize.call(self.compress(x, training), training)

    def compress(self, x: Tensor, training: bool) -> Tensor:
        kernels = select_kernels(x, self)

        def activated(post_op: PostOp) -> Tensor:
            if self.relu:
                return self.activate(x, post_op, training)[0]
            return kernels.apply(post_op, kernels.scale_shift(x, self.scale.value, self.shift.value))

        if not (self.blur_rate or (training and self.dropout)):
            # Both operations are linear, so pooling first gives the same for a quarter of the products.
            return kernels.apply(self.convolution(x), activated(PostOp("average_pool")))
        y = self.drop(activated(self.convolution(x)), training)
        return (
            kernels.average_pool_unstrided(y, self.blur_rate) if self.blur_rate else kernels.average_pool(y)
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        stride = 1 if self.blur_rate else 2
        return (input_shape[0], *(side and side // stride for side in input_shape[1:3]), self.filters)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"relu": self.relu, "blur_rate": self.blur_rate}
