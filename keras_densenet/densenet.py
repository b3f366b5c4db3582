"""DenseNet for image classification, and its published sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_densenet import pretrained
from keras_densenet.backends import Tensor
from keras_densenet.errors import InputError, check_choice, check_integer
from keras_densenet.files import PathLike
from keras_densenet.layers import ImagenetScaling, LabelledDense, NormalizeActivate
from keras_densenet.trunk import POOLINGS, Trunk, check_image_shape, conv, dense_stages

DEFAULT_IMAGE_SIZE = 224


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
    classes: int = 1000,
    classifier_activation: str | None = "softmax",
    include_preprocessing: bool = True,
    labels: Sequence[str] | None = None,
    name: str = "densenet",
) -> keras.Model:
    """Build any member of the family of Huang et al., "Densely Connected Convolutional Networks".

    Args:
        blocks: the number of layers in each dense stage.
        growth_rate: the channels that each layer adds.
        compression: the share of channels that a transition keeps.
        dilation_base: layer i of each stage has the rate `dilation_base ** i`.
        dropout: the rate after every convolution but the stem's.
        bottleneck: put a 1×1 convolution to 4 × `growth_rate` before each 3×3.
        stem: "imagenet" divides height and width by 4; "small" is one 3×3 convolution.
        dilation_cycle: start the dilation exponent again every so many layers.
        l2: the factor of an L2 penalty on the kernels.
        walkthrough: the variant that a common tutorial builds: bottlenecks of 4 × a layer's input
            width, no ReLU in transitions, no final normalisation or ReLU, no classifier bias.
        output_stride: the image's side over the last map's: 8, 16 or 32 for the published sizes. Below
            the usual, the last transitions keep their size and later kernels are dilated to match.
        pyramid: without the top, return each stage's map, as "stage1", "stage2" and so on.
        weights: None, "imagenet", a Hugging Face name such as "timm/densenet121.ra_in1k", a
            .safetensors file with timm's keys, or a .weights.h5 or .keras file of this model. If timm's
            weights have other `classes`, the classifier starts anew.
        pooling: without the top, None for the last feature map, "avg" or "max".
        include_preprocessing: take RGB in 0–255. If false, take what
            `keras.applications.densenet.preprocess_input` returns.
        labels: a name for each class. ImageNet weights bring their own.
    """
    trunk = Trunk(
        blocks, growth_rate, compression, bottleneck, dilation_base, dilation_cycle, dropout, l2, walkthrough
    )
    check_choice("stem", stem, ("imagenet", "small"))
    check_choice("pooling", pooling, (None, *POOLINGS))
    check_integer("classes", classes)
    stem_stride = 4 if stem == "imagenet" else 1
    strides = [stem_stride * 2**halvings for halvings in range(len(trunk.blocks))]
    check_choice("output_stride", output_stride, (None, *strides))
    if pyramid and (include_top or pooling):
        raise InputError("pyramid=True returns maps, so it needs include_top=False and no pooling.")
    if input_tensor is not None:
        if not keras.backend.is_keras_tensor(input_tensor):
            raise InputError("input_tensor must be a symbolic Keras tensor, such as keras.Input returns.")
        input_shape = input_tensor.shape[1:]
    elif input_shape is None:
        side = DEFAULT_IMAGE_SIZE if include_top else None
        input_shape = (side, side, 3)
    check_image_shape(input_shape, trunk.smallest_side(stem_stride))
    weights_file = None if weights is None else pretrained.locate(weights, trunk)
    if weights_file and labels is None and classes == 1000 and pretrained.has_imagenet_head(weights_file):
        labels = pretrained.imagenet_labels()

    if input_tensor is None:
        x = inputs = keras.Input(tuple(input_shape), name="image")
    else:
        x, sources = input_tensor, keras.utils.get_source_inputs(input_tensor)
        inputs = sources[0] if len(sources) == 1 else sources
    if include_preprocessing:
        x = ImagenetScaling(gray_as_rgb=True, dtype="float32", name="scaling")(x)
    if stem == "imagenet":
        x = conv(x, 2 * growth_rate, 7, 2, "stem_conv", trunk.regularizer())
        x = NormalizeActivate(max_pool=True, name="stem_pool")(x)
    else:
        x = conv(x, 2 * growth_rate, 3, 1, "stem_conv", trunk.regularizer())
    stages = dense_stages(x, trunk, strides.index(output_stride or strides[-1]))
    x = {f"stage{number}": maps for number, maps in enumerate(stages, start=1)} if pyramid else stages[-1]
    if include_top or pooling:
        x = POOLINGS["avg" if include_top else str(pooling)](name="pool")(x)
    if include_top:
        x = LabelledDense(
            classes,
            labels,
            activation=classifier_activation,
            use_bias=not walkthrough,
            kernel_regularizer=trunk.regularizer(),
            dtype="float32",
            name="classifier",
        )(x)

    model = keras.Model(inputs, x, name=name)
    if weights_file:
        pretrained.load(model, weights_file)
    return model


def _published(depth: int) -> Callable[..., keras.Model]:
    blocks, growth_rate = pretrained.PUBLISHED_SIZES[depth]

    def build(
        include_top: bool = True,
        weights: PathLike | None = "imagenet",
        input_tensor: Tensor = None,
        input_shape: Sequence[int | None] | None = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: str | None = "softmax",
        include_preprocessing: bool = True,
        name: str = f"densenet{depth}",
        **options: Any,
    ) -> keras.Model:
        return DenseNet(
            blocks,
            growth_rate,
            include_top=include_top,
            weights=weights,
            input_tensor=input_tensor,
            input_shape=input_shape,
            pooling=pooling,
            classes=classes,
            classifier_activation=classifier_activation,
            include_preprocessing=include_preprocessing,
            name=name,
            **options,
        )

    build.__name__ = build.__qualname__ = f"DenseNet{depth}"
    build.__doc__ = f"Build DenseNet-{depth}. `DenseNet` documents the arguments."
    return build


DenseNet121 = _published(121)
DenseNet161 = _published(161)
DenseNet169 = _published(169)
DenseNet201 = _published(201)
DenseNet264 = _published(264)
