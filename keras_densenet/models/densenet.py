"""DenseNet, top to bottom: its configuration, stem, dense stages, the builder and the published sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras

from keras_densenet.errors import InputError, check_choice, check_integer, check_number
from keras_densenet.kernels.reference import MAX_RATE
from keras_densenet.layers import (
    Activate,
    Conv2D,
    DenseLayer,
    ImagenetScaling,
    LabelledDense,
    NormalizeActivate,
    Standardize,
    Transition,
)
from keras_densenet.layers import walkthrough as walkthrough_layers
from keras_densenet.layers.common import full_precision
from keras_densenet.models.pretrained import Weights, open_weights
from keras_densenet.utils.types import PathLike, Tensor

DEFAULT_IMAGE_SIZE = 224
IMAGENET_CLASSES = 1000
MAX_GROWTH_RATE = 1024
MAX_DEPTH = 512
POOLINGS = {"avg": keras.layers.GlobalAveragePooling2D, "max": keras.layers.GlobalMaxPooling2D}


@dataclass(frozen=True)
class StageConfig:
    """The settings of the dense stages. `DenseNet` documents each.

    `downsamplings` is the number of transitions that reduce the resolution. The others keep it, and
    dilate the later kernels instead.
    """

    blocks: Sequence[int]
    growth_rate: int
    compression: float
    bottleneck: bool = False
    dilation_base: int = 1
    dilation_cycle: int | None = None
    dropout: float = 0.0
    l2: float = 0.0
    downsamplings: int = MAX_DEPTH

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

    def layer_arguments(self, stage: int, index: int) -> dict[str, Any]:
        """The arguments of a stage's `DenseLayer`. Stages count from 1, and layers from 0."""
        exponent = index % self.dilation_cycle if self.dilation_cycle else index
        return {
            "filters": self.growth_rate,
            "bottleneck_filters": 4 * self.growth_rate if self.bottleneck else None,
            "room": (self.blocks[stage - 1] - 1 - index) * self.growth_rate,
            "dilation_rate": self._stage_rate(stage) * min(int(self.dilation_base) ** exponent, MAX_RATE),
            "dropout": self.dropout,
            "l2": self.l2,
            "name": f"stage{stage}_layer{index + 1}",
        }

    def transition_arguments(self, stage: int, channels: int) -> dict[str, Any]:
        return {
            "filters": max(1, int(self.compression * channels)),
            "blur_rate": self._stage_rate(stage) if stage > self.downsamplings else None,
            "dropout": self.dropout,
            "l2": self.l2,
            "name": f"transition{stage}",
        }

    def _stage_rate(self, stage: int) -> int:
        return 2 ** max(0, stage - 1 - self.downsamplings)

    def regularizer(self) -> keras.Regularizer | None:
        return keras.regularizers.L2(self.l2) if self.l2 else None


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
    """A convolution outside the dense stages, with symmetric padding."""
    padding = "same"
    if stride > 1 and not all(side and side % 2 for side in x.shape[1:3]):
        # On an even side, "same" pads unevenly, and the published weights expect otherwise.
        x, padding = keras.layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x), "valid"
    return Conv2D(
        filters,
        size,
        stride,
        padding,
        use_bias=False,
        kernel_initializer="he_uniform",
        kernel_regularizer=regularizer,
        name=name,
    )(x)


def input_stem(x: Tensor, kind: str, config: StageConfig) -> Tensor:
    if kind == "small":
        return conv(x, 2 * config.growth_rate, 3, 1, "stem_conv", config.regularizer())
    x = conv(x, 2 * config.growth_rate, 7, 2, "stem_conv", config.regularizer())
    return NormalizeActivate(max_pool=True, name="stem_pool")(x)


def dense_stages(x: Tensor, config: StageConfig) -> list[Tensor]:
    """Apply the dense blocks and transitions to the stem's output. Returns each stage's feature map."""
    x, outputs = Standardize(name="stem_standardize")(x), []
    for stage, depth in enumerate(config.blocks, start=1):
        for index in range(depth):
            x = DenseLayer(**config.layer_arguments(stage, index))(x)
        if stage < len(config.blocks):
            outputs.append(x)
            x = Transition(**config.transition_arguments(stage, x.shape[-1]))(x)
    return [*outputs, Activate(name="features")(x)]


def DenseNet(
    blocks: Sequence[int] = (6, 12, 24, 16),
    growth_rate: int = 32,
    compression: float = 0.5,
    dilation_base: int = 1,
    dropout: float = 0.0,
    *,
    bottleneck: bool = True,
    stem: str = "imagenet",
    dilation_cycle: int | None = None,
    l2: float = 0.0,
    walkthrough: bool = False,
    output_stride: int | None = None,
    pyramid: bool = False,
    include_top: bool = True,
    weights: PathLike | None = None,
    input_tensor: Tensor = None,
    input_shape: Sequence[int | None] | None = None,
    pooling: str | None = None,
    classes: int | None = None,
    classifier_activation: str | None = "softmax",
    include_preprocessing: bool = True,
    labels: Sequence[str] | None = None,
    name: str = "densenet",
) -> keras.Model:
    """Build any member of the family of Huang et al., "Densely Connected Convolutional Networks".

    >>> kd.DenseNet((2, 2), growth_rate=8, input_shape=(32, 32, 3), classes=10).output_shape
    (None, 10)

    Args:
        blocks: the number of layers in each dense stage.
        growth_rate: the channels that each layer adds.
        compression: the fraction of channels that a transition keeps.
        dilation_base: layer i of each stage has the dilation rate `dilation_base ** i`.
        dropout: the rate after every convolution but the stem's.
        bottleneck: put a 1×1 convolution to 4 × `growth_rate` before each 3×3.
        stem: "imagenet" divides height and width by 4; "small" is one 3×3 convolution.
        dilation_cycle: start the dilation exponent again every so many layers.
        l2: the factor of an L2 penalty on the kernels.
        walkthrough: the variant that a common tutorial builds: bottlenecks of 4 × a layer's input
            width, no ReLU in transitions, no final normalisation or ReLU, no classifier bias.
        output_stride: the ratio of input to output resolution: 8, 16 or 32 for the published sizes. Below
            32, the last transitions keep their size and later kernels are dilated to match.
        pyramid: without the top, return each stage's feature map, as "stage1", "stage2" and so on.
        weights: None, "imagenet", a Hugging Face name such as "timm/densenet121.ra_in1k", a
            .safetensors or .pth file from timm or torchvision, or an .h5 or .keras file from this model
            or from `keras.applications`.
        classes: by default the number that the weights have, or 1,000. With another number, the
            classifier is newly initialised. One class is a yes-or-no classifier, with a sigmoid.
        pooling: without the top, None for the last feature map, "avg" or "max".
        include_preprocessing: take RGB in 0–255. If false, take what
            `keras.applications.densenet.preprocess_input` returns.
        labels: a name for each class. ImageNet weights bring their own.
    """
    config = StageConfig(
        blocks, growth_rate, compression, bottleneck, dilation_base, dilation_cycle, dropout, l2
    )
    check_choice("stem", stem, ("imagenet", "small"))
    check_choice("pooling", pooling, (None, *POOLINGS))
    if classes is not None:
        check_integer("classes", classes)
    strides = [(4 if stem == "imagenet" else 1) * 2**stage for stage in range(len(blocks))]
    check_choice("output_stride", output_stride, (None, *strides))
    config = replace(config, downsamplings=strides.index(output_stride or strides[-1]))
    if pyramid and (include_top or pooling):
        raise InputError("pyramid=True returns feature maps, so it needs include_top=False and no pooling.")
    source = None if weights is None else open_weights(weights, blocks, imagenet_weights(blocks, growth_rate))
    if include_top:
        classes, labels = _head_of(source, classes, labels)
    inputs, x = image_input(input_tensor, input_shape, include_top, strides[-1], source)

    if include_preprocessing:
        options = {"gray_as_rgb": not source or source.channels != 1, **(source.scaling if source else {})}
        x = ImagenetScaling(**options, dtype=full_precision(), name="scaling")(x)
    elif source:
        source.warn_if_not_imagenet_scaling()
    x = input_stem(x, stem, config)
    stages = walkthrough_stages(x, config) if walkthrough else dense_stages(x, config)
    x = {f"stage{number}": maps for number, maps in enumerate(stages, start=1)} if pyramid else stages[-1]
    if include_top or pooling:
        x = POOLINGS["avg" if include_top else str(pooling)](name="pool")(x)
    if include_top and classes:
        x = LabelledDense(
            classes,
            labels,
            activation="sigmoid"
            if (classes, classifier_activation) == (1, "softmax")
            else classifier_activation,
            use_bias=not walkthrough,
            kernel_regularizer=config.regularizer(),
            dtype=full_precision(),
            name="classifier",
        )(x)

    model = keras.Model(inputs, x, name=name)
    if source:
        source.load_into(model)
    return model


def _head_of(source: Weights | None, classes: int | None, labels: Sequence[str] | None) -> tuple[int, Any]:
    """The number of classes and their labels. What the caller left out comes from the weights."""
    if source and (classes is None or len(source.head_sizes) > 1):
        classes = source.classes()
    from_source = source.labels if source and source.head_sizes == [classes] else None
    return classes or IMAGENET_CLASSES, from_source if labels is None else labels


def image_input(
    tensor: Tensor,
    shape: Sequence[int | None] | None,
    include_top: bool,
    smallest: int,
    source: Weights | None,
    name: str | None = "image",
) -> tuple[Tensor, Tensor]:
    """The model's inputs and the image tensor, from a builder's `input_tensor` and `input_shape`."""
    if tensor is None:
        size = ((source and source.size) or (DEFAULT_IMAGE_SIZE,) * 2) if include_top else (None, None)
        shape = (*size, source.channels if source else 3) if shape is None else shape
        check_image_shape(shape, smallest)
        return (keras.Input(tuple(shape), name=name),) * 2
    if not keras.backend.is_keras_tensor(tensor):
        raise InputError("input_tensor must be a symbolic Keras tensor, such as keras.Input returns.")
    check_image_shape(tensor.shape[1:], smallest)
    sources = keras.utils.get_source_inputs(tensor)
    return sources[0] if len(sources) == 1 else sources, tensor


def walkthrough_stages(x: Tensor, config: StageConfig) -> list[Tensor]:
    """`dense_stages` for the walkthrough's variant, whose last output is not normalised."""
    x, raw_maps, outputs = Standardize(name="stem_standardize")(x), [x], []
    for stage, depth in enumerate(config.blocks, start=1):
        for index in range(depth):
            wide = {"bottleneck_filters": 4 * x.shape[-1]} if config.bottleneck else {}
            x, raw = walkthrough_layers.DenseLayer(**config.layer_arguments(stage, index) | wide)(x)
            raw_maps.append(raw)
        if stage < len(config.blocks):
            outputs.append(x)
            arguments = config.transition_arguments(stage, x.shape[-1])
            x, *raw_maps = walkthrough_layers.Transition(relu=False, **arguments)(x)
    return [*outputs, keras.layers.Concatenate(name="features")(raw_maps)]


# For each depth, the blocks and the growth rate.
PUBLISHED_SIZES: dict[int, tuple[tuple[int, ...], int]] = {
    121: ((6, 12, 24, 16), 32),
    161: ((6, 12, 36, 24), 48),
    169: ((6, 12, 32, 32), 32),
    201: ((6, 12, 48, 32), 32),
    264: ((6, 12, 64, 48), 32),
}
IMAGENET_WEIGHTS = {PUBLISHED_SIZES[depth]: f"timm/densenet{depth}.tv_in1k" for depth in (121, 161, 169, 201)}


def imagenet_weights(blocks: Sequence[int], growth_rate: int) -> str | None:
    return IMAGENET_WEIGHTS.get((tuple(blocks), growth_rate))


def _published(depth: int) -> Callable[..., keras.Model]:
    def build(
        include_top: bool = True,
        weights: PathLike | None = "imagenet",
        input_tensor: Tensor = None,
        input_shape: Sequence[int | None] | None = None,
        pooling: str | None = None,
        classes: int | None = None,
        classifier_activation: str | None = "softmax",
        include_preprocessing: bool = True,
        name: str = f"densenet{depth}",
        **options: Any,
    ) -> keras.Model:
        named = {key: value for key, value in locals().items() if key not in ("depth", "options")}
        blocks, growth_rate = PUBLISHED_SIZES[depth]
        return DenseNet(blocks, growth_rate, **named, **options)

    build.__name__ = build.__qualname__ = f"DenseNet{depth}"
    build.__doc__ = f"""Build DenseNet-{depth}. `options` are the other arguments of `DenseNet`.

    >>> kd.DenseNet{depth}(weights=None, include_top=False, pooling="avg").name
    'densenet{depth}'
    """
    return build


DenseNet121 = _published(121)
DenseNet161 = _published(161)
DenseNet169 = _published(169)
DenseNet201 = _published(201)
DenseNet264 = _published(264)
