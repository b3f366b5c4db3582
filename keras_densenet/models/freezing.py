"""Freezing part of a DenseNet."""

import re

import keras

from keras_densenet.errors import InputError
from keras_densenet.layers import Standardize
from keras_densenet.layers.common import PartlyFrozen
from keras_densenet.models.graphs import DENSE_LAYERS, last_feature_layer, operations_of


def freeze(model: keras.Model, through: str | None = None, normalization: bool = False) -> keras.Model:
    """Freeze a DenseNet up to a stage, or its batch normalisation. With neither, freeze its whole trunk.

    It works on nested models and on those of `keras_densenet.applications`, and is saved with the model.
    It never unfreezes: for that, see `unfreeze`. Compile the model afterwards.

    >>> kd.freeze(model, through="stage1", normalization=True).get_layer("stage1_layer1").trainable
    False

    Args:
        through: "stem", "stage1", "stage2" and so on, or a layer's name. It and all before it are frozen.
        normalization: freeze every batch normalisation's statistics, scale and shift.
    """
    layers = [each for each in operations_of(model) if isinstance(each, keras.Layer)]
    places = _places(layers)
    if "stage1" not in places:
        raise InputError(f"The model {model.name!r} holds no DenseNet of this package.")
    if through is not None and through not in places:
        stages = ", ".join(name for name in places if re.fullmatch(r"stem|stage\d+", name))
        raise InputError(f"through must be one of {stages}, or a layer's name, not {through!r}.")
    if through or not normalization:
        names = [layer.name for layer in layers if isinstance(layer, DENSE_LAYERS)]
        if len(set(names)) < len(names):
            raise InputError(f"The model {model.name!r} holds several DenseNets. Freeze each by itself.")
        last = places[through] if through else layers.index(last_feature_layer(layers))
        for layer in layers[: last + 1]:
            layer.trainable = False
    for layer in layers if normalization else ():
        parts = layer.parts() if isinstance(layer, PartlyFrozen) else {"": layer}
        for name, part in parts.items():
            if name.endswith(("scale", "shift")) or isinstance(
                part, Standardize | keras.layers.BatchNormalization
            ):
                part.trainable = False
    return model


def unfreeze(model: keras.Model) -> keras.Model:
    """Make every layer of a model trainable, whichever parts were frozen. Compile the model afterwards.

    `model.trainable = True` is not enough: on TensorFlow, Keras skips it if the flag is already true.

    >>> kd.unfreeze(model).get_layer("stage1_layer1").trainable
    True
    """
    model.trainable = False
    model.trainable = True
    return model


def _places(layers: list[keras.Layer]) -> dict[str, int]:
    """The index of each layer, and of the last layer of the stem and of each stage."""
    places, stage = {layer.name: index for index, layer in enumerate(layers)}, 0
    for index, layer in enumerate(layers):
        if isinstance(layer, DENSE_LAYERS):
            stage += not isinstance(layers[index - 1], DENSE_LAYERS)
            places.setdefault("stem", index - 1)
            places[f"stage{stage}"] = index
    return places
