"""The layers of a dense block. Each reads standardised feature maps, and standardises those it makes."""

from typing import Any

import keras

from keras_densenet.kernels import REFERENCE, select_kernels
from keras_densenet.kernels.steps import Step
from keras_densenet.layers.common import he_uniform, register, sublayer_options
from keras_densenet.layers.normalization import Activate, Standardize, run_steps, update_statistics
from keras_densenet.utils.types import Shape, Tensor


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

    def convolved(self, step: Step, training: bool) -> Step:
        """`step`, with this layer's convolution and dropout."""
        step = step._replace(operation="convolve", kernel=self.kernel.value, rate=self.dilation_rate)
        return (
            step._replace(dropout=self.dropout, seed=self.seed_generator)
            if training and self.dropout
            else step
        )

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

    def composites(self) -> list[Composite]:
        return [self.bottleneck, self] if self.bottleneck_filters else [self]

    def steps(self, training: bool) -> list[Step]:
        """Each composite function's standardisation starts the step after its convolution."""
        steps = [Step()]
        for composite in self.composites():
            steps[-1] = composite.convolved(composite.activated(steps[-1]), training)
            steps.append(composite.standardize.step(training))
        return steps

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        y, statistics = select_kernels(x, self, training).extend(x, self.steps(training), training, self.room)
        update_statistics([composite.standardize for composite in self.composites()], statistics)
        return y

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

    def steps(self, training: bool) -> list[Step]:
        """Up to the standardisation, and without the pooling that has stride 1."""
        activation = self.activated(Step())._replace(relu=self.relu)
        if self.blur_rate:
            return [self.convolved(activation, training)]
        if training and self.dropout:
            return [self.convolved(activation, training), Step("average_pool")]
        # Both operations are linear, so pooling first gives the same for a quarter of the products.
        return [activation._replace(operation="average_pool"), self.convolved(Step(), training)]

    def compress(self, x: Tensor, training: bool) -> Tensor:
        y = run_steps(self, x, self.steps(training), [], training)
        return REFERENCE.average_pool_unstrided(y, self.blur_rate) if self.blur_rate else y

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.standardize.call(self.compress(x, training), training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        stride = 1 if self.blur_rate else 2
        return (input_shape[0], *(side and side // stride for side in input_shape[1:3]), self.filters)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"relu": self.relu, "blur_rate": self.blur_rate}
