"""A drop-in for `keras.applications.densenet`: change the import, and nothing else.

The models have the same inputs, weights, outputs and training behaviour. The stem, the transitions and the
head are Keras's own layers. Each dense layer is one fused layer, under the name of its concatenation.
"""

from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import layers
from keras.applications.densenet import preprocess_input

from keras_densenet.errors import InputError
from keras_densenet.kernels.steps import EPSILON
from keras_densenet.layers import FusedDenseLayer
from keras_densenet.layers.fused import GROWTH_RATE, KERAS_EPSILON
from keras_densenet.layers.output import LabelledDense
from keras_densenet.models.checkpoint_files import timm_key
from keras_densenet.models.densenet import (
    IMAGENET_CLASSES,
    POOLINGS,
    PUBLISHED_SIZES,
    image_input,
    imagenet_weights,
)
from keras_densenet.models.pretrained import imagenet_labels, open_weights
from keras_densenet.models.timm_checkpoints import NORM_PARTS, TimmCheckpoint
from keras_densenet.utils.types import PathLike, Tensor

__all__ = ["DenseNet121", "DenseNet169", "DenseNet201", "decode_predictions", "preprocess_input"]

SMALLEST_SIDE = 32


def _normalize(x: Tensor, prefix: str) -> Tensor:
    x = layers.BatchNormalization(epsilon=KERAS_EPSILON, name=f"{prefix}bn")(x)
    return layers.Activation("relu", name=f"{prefix}relu")(x)


def _trunk(x: Tensor, blocks: Sequence[int]) -> Tensor:
    x = layers.Conv2D(2 * GROWTH_RATE, 7, 2, use_bias=False, name="conv1_conv")(layers.ZeroPadding2D(3)(x))
    x = _normalize(x, "conv1_")
    x = layers.MaxPooling2D(3, 2, name="pool1")(layers.ZeroPadding2D(1)(x))
    for stage, depth in enumerate(blocks, start=2):
        for index in range(1, depth + 1):
            x = FusedDenseLayer((depth - index) * GROWTH_RATE, name=f"conv{stage}_block{index}_concat")(x)
        if stage <= len(blocks):
            x = _normalize(x, f"pool{stage}_")
            x = layers.Conv2D(x.shape[-1] // 2, 1, use_bias=False, name=f"pool{stage}_conv")(x)
            x = layers.AveragePooling2D(2, name=f"pool{stage}_pool")(x)
    return _normalize(x, "")


def _load_tensors(model: keras.Model, tensors: dict[str, np.ndarray]) -> None:
    checkpoint = TimmCheckpoint(tensors)
    for outer in model.layers:
        for layer in outer.parts().values() if isinstance(outer, FusedDenseLayer) else [outer]:
            if (key := timm_key(layer.name)) is None:
                continue
            if isinstance(layer, layers.BatchNormalization):
                *others, variance = (
                    checkpoint.take(f"{key}.{part}", tuple(layer.gamma.shape)) for part in NORM_PARTS
                )
                layer.set_weights([*others, variance - (layer.epsilon - EPSILON)])
            elif isinstance(layer, layers.Conv2D):
                checkpoint.load_kernel(key, layer.kernel)
            else:
                checkpoint.load_head(layer)
    checkpoint.check_all_used()


def _builder(depth: int) -> Callable[..., keras.Model]:
    blocks = PUBLISHED_SIZES[depth][0]

    def build(
        include_top: bool = True,
        weights: PathLike | None = "imagenet",
        input_tensor: Tensor = None,
        input_shape: Sequence[int | None] | None = None,
        pooling: str | None = None,
        classes: int = IMAGENET_CLASSES,
        classifier_activation: str | None = "softmax",
        name: str = f"densenet{depth}",
    ) -> keras.Model:
        source = (
            None if weights is None else open_weights(weights, blocks, imagenet_weights(blocks, GROWTH_RATE))
        )
        if source and include_top and source.classes() != classes:
            raise InputError(
                f"With these weights and include_top=True, `classes` must be {source.classes()}."
            )
        inputs, x = image_input(input_tensor, input_shape, include_top, SMALLEST_SIDE, source, name=None)
        x = _trunk(x, blocks)
        if kind := "avg" if include_top else pooling if pooling in POOLINGS else None:
            x = POOLINGS[kind](name=f"{kind}_pool")(x)
        if include_top:
            labels = source.labels if source else None
            x = LabelledDense(classes, labels, activation=classifier_activation, name="predictions")(x)
        model = keras.Model(inputs, x, name=name)
        if source:
            source.warn_if_not_imagenet_scaling()
            source.load_into(model, _load_tensors)
        return model

    build.__name__ = build.__qualname__ = f"DenseNet{depth}"
    build.__doc__ = f"""Build `keras.applications.DenseNet{depth}`, with the same arguments.

    >>> kd.applications.DenseNet{depth}(weights=None, include_top=False).layers[-1].name
    'relu'
    """
    return build


DenseNet121 = _builder(121)
DenseNet169 = _builder(169)
DenseNet201 = _builder(201)


def decode_predictions(preds: Tensor, top: int = 5) -> list[list[tuple[str, str, float]]]:
    """For each row of ImageNet scores, its `top` classes as (WordNet id, name, score). It needs no download.

    >>> kd.applications.decode_predictions(np.eye(1000)[[285]], top=1)[0][0][:2]
    ('n02124075', 'Egyptian_cat')
    """
    scores = keras.ops.convert_to_numpy(preds)
    if scores.ndim != 2 or scores.shape[1] != IMAGENET_CLASSES:
        raise InputError(f"decode_predictions takes an array of shape (samples, 1000), not {scores.shape}.")
    ids, names = imagenet_labels("synsets"), [name.replace(" ", "_") for name in imagenet_labels()]
    return [[(ids[i], names[i], row[i]) for i in row.argsort()[::-1][:top]] for row in scores]
