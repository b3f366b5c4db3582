"""Converting a model that holds a `keras.applications` DenseNet, trained or not."""

import re
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_densenet.errors import InputError
from keras_densenet.kernels.reference import EPSILON
from keras_densenet.layers import ImagenetScaling
from keras_densenet.models import inspection
from keras_densenet.models.densenet import DenseNet
from keras_densenet.models.timm_checkpoints import load_timm
from keras_densenet.utils.keras_internals import producer_of, run_graph
from keras_densenet.utils.types import Tensor

FIRST_LAYER, LAST_LAYER = "conv1_conv", "relu"
TRUNK_NAMES = r"conv\d_.*|pool\d.*|bn|relu"
TOLERANCE = 1e-3


@dataclass
class _Inside:
    """Stands for every tensor within their trunk, until its last layer hands over our features."""

    features: Tensor


def from_keras_applications(model: keras.Model, include_preprocessing: bool = False) -> keras.Model:
    """A copy of a model in which each `keras.applications` DenseNet, nested or not, is ours.

    The layers around it stay, and so does what is frozen. The copy is checked against the model.

    >>> theirs = keras.applications.DenseNet121(weights=None, input_shape=(32, 32, 3), classes=3)
    >>> kd.from_keras_applications(theirs).output_shape
    (None, 3)

    Args:
        include_preprocessing: take RGB in 0–255 where the model took what `preprocess_input` returns.
    """
    source = inspection.as_functional(model)
    if not _holds_densenet(source):
        raise InputError(f"The model {model.name!r} holds no DenseNet from keras.applications.")
    if len(source.inputs) > 1:
        raise InputError(
            f"The model {model.name!r} has several inputs. Convert the DenseNet in it by itself."
        )
    image = keras.Input(source.inputs[0].shape[1:], name="image")
    scaled = ImagenetScaling(dtype="float32", name="scaling")(image) if include_preprocessing else image
    outputs = _convert(source, scaled)
    if any(isinstance(each, _Inside) for each in keras.tree.flatten(outputs)):
        raise InputError(
            f"The model {model.name!r} returns the inside of its DenseNet. See `pyramid` for that."
        )
    converted = keras.Model(image, outputs, name=model.name)

    pixels = np.random.default_rng(0).uniform(0, 255, (1, *inspection.image_shape(source))).astype("float32")
    preprocessed = keras.applications.densenet.preprocess_input(pixels.copy())
    ours = converted.predict_on_batch(pixels if include_preprocessing else preprocessed)
    theirs = source.predict_on_batch(preprocessed)
    for found, expected in zip(keras.tree.flatten(ours), keras.tree.flatten(theirs), strict=True):
        half_precision = source.layers[-1].compute_dtype != "float32" or source.compute_dtype != "float32"
        bound = TOLERANCE * (50 if half_precision else 1) * max(1.0, float(np.abs(expected).max()))
        if not np.abs(found - expected).max() <= bound:
            raise InputError(
                f"The DenseNet in {model.name!r} has been altered, so ours would predict otherwise."
            )
    return converted


def _holds_densenet(model: keras.Model) -> bool:
    return any(
        layer.name == "conv2_block1_0_bn" or (isinstance(layer, keras.Model) and _holds_densenet(layer))
        for layer in model.layers
    )


def _convert(model: keras.Model, x: Tensor) -> Any:
    """Run a functional model's graph on `x`, with our trunk for theirs and copies of the other layers."""
    padding = None  # The trunk's first layer, which has no name of its own.
    if any(layer.name == FIRST_LAYER for layer in model.layers):
        padding = producer_of(model.get_layer(FIRST_LAYER).input)
    copies: dict[str, Any] = {}

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if layer is padding:
            return _Inside(_our_trunk(model, args[0]))
        if inside := [each for each in keras.tree.flatten(args) if isinstance(each, _Inside)]:
            if not (re.fullmatch(TRUNK_NAMES, layer.name) or isinstance(layer, keras.layers.ZeroPadding2D)):
                raise InputError(f"{layer.name} reads the inside of the DenseNet. See `pyramid` for that.")
            return inside[0].features if layer.name == LAST_LAYER else inside[0]
        if isinstance(layer, keras.Model) and _holds_densenet(layer):
            return _convert(inspection.as_functional(layer), keras.tree.flatten(args)[0])
        if not getattr(layer, "weights", None):
            return layer(*args, **kwargs)
        copy = copies.setdefault(layer.name, type(layer).from_config(layer.get_config()))
        result = copy(*args, **kwargs)
        copy.set_weights(layer.get_weights())
        return result

    return run_graph(model, [x], call)


def _our_trunk(source: keras.Model, x: Tensor) -> Tensor:
    stages = [
        found[1]
        for layer in source.layers
        if (found := re.fullmatch(r"conv(\d)_block\d+_concat", layer.name))
    ]
    blocks = [stages.count(stage) for stage in sorted(set(stages))]
    trunk = DenseNet(blocks, include_top=False, input_tensor=x, include_preprocessing=False)
    tensors: dict[str, np.ndarray] = {}
    for layer in source.layers:
        if place := _place_of(layer.name):
            key, ours = place
            tensors |= {f"features.{key}.{part}": array for part, array in _as_timm(layer).items()}
            trunk.get_layer(ours).trainable = layer.trainable
    trunk.get_layer("stem_standardize").trainable = trunk.get_layer("stem_pool").trainable
    load_timm(trunk, tensors)
    return trunk.output


def _place_of(name: str) -> tuple[str, str] | None:
    """For one of their layers with weights, timm's key and the name of our layer."""
    if found := re.fullmatch(r"conv(\d)_block(\d+)_(0_bn|1_conv|1_bn|2_conv)", name):
        stage, part = (
            int(found[1]) - 1,
            {"0_bn": "norm1", "1_conv": "conv1", "1_bn": "norm2", "2_conv": "conv2"},
        )
        return f"denseblock{stage}.denselayer{found[2]}.{part[found[3]]}", f"stage{stage}_layer{found[2]}"
    if found := re.fullmatch(r"pool(\d)_(bn|conv)", name):
        transition = f"transition{int(found[1]) - 1}"
        return f"{transition}.{'norm' if found[2] == 'bn' else 'conv'}", transition
    ends = {
        FIRST_LAYER: ("conv0", "stem_conv"),
        "conv1_bn": ("norm0", "stem_pool"),
        "bn": ("norm5", "features"),
    }
    return ends.get(name)


def _as_timm(layer: keras.Layer) -> dict[str, np.ndarray]:
    if isinstance(layer, keras.layers.Conv2D):
        return {"weight": layer.get_weights()[0].transpose(3, 2, 0, 1)}
    gamma, beta, mean, variance = layer.get_weights()
    # Their epsilon is not quite ours.
    return {
        "weight": gamma,
        "bias": beta,
        "running_mean": mean,
        "running_var": variance + (layer.epsilon - EPSILON),
    }
