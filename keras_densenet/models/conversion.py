"""Converting a model that holds a `keras.applications` DenseNet, trained or not."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_densenet.errors import InputError
from keras_densenet.kernels import BACKEND_KERNELS
from keras_densenet.layers import Activate, DenseLayer, ImagenetScaling, Standardize, Transition
from keras_densenet.layers.common import PartlyFrozen
from keras_densenet.models.checkpoint_files import tensors_of, timm_key
from keras_densenet.models.densenet import DenseNet
from keras_densenet.models.graphs import as_functional
from keras_densenet.models.spec import image_shape, probe_model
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
    source = as_functional(model)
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

    if include_preprocessing and not probe_model(keras.Model(scaled, outputs)).leaves_pixels_unchanged():
        raise InputError(
            f"The model {model.name!r} scales its input, and include_preprocessing would do it twice."
        )
    pixels = np.random.default_rng(0).uniform(0, 255, (1, *image_shape(source))).astype("float32")
    preprocessed = keras.applications.densenet.preprocess_input(pixels.copy())
    with BACKEND_KERNELS.exact_float32():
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


def _convert(model: keras.Model, x: Tensor, inference_only: bool = False) -> Any:
    """Run a functional model's graph on `x`, with our trunk for theirs and copies of the other layers."""
    padding = None  # The trunk's first layer, which has no name of its own.
    if any(layer.name == FIRST_LAYER for layer in model.layers):
        padding = producer_of(model.get_layer(FIRST_LAYER).input)
    copies: dict[str, Any] = {}

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if layer is padding:
            return _Inside(_our_trunk(model, args[0], inference_only))
        if inside := [each for each in keras.tree.flatten(args) if isinstance(each, _Inside)]:
            if not (re.fullmatch(TRUNK_NAMES, layer.name) or isinstance(layer, keras.layers.ZeroPadding2D)):
                raise InputError(f"{layer.name} reads the inside of the DenseNet. See `pyramid` for that.")
            return inside[0].features if layer.name == LAST_LAYER else inside[0]
        if isinstance(layer, keras.Model) and _holds_densenet(layer):
            called_for_inference = inference_only or kwargs.get("training") is False
            return _convert(as_functional(layer), keras.tree.flatten(args)[0], called_for_inference)
        if inference_only and isinstance(layer, keras.layers.Dropout | keras.layers.BatchNormalization):
            kwargs["training"] = False
        if not getattr(layer, "weights", None):
            return layer(*args, **kwargs)
        copy = copies.setdefault(layer.name, type(layer).from_config(layer.get_config()))
        result = copy(*args, **kwargs)
        copy.set_weights(layer.get_weights())
        return result

    return run_graph(model, [x], call)


def _our_trunk(source: keras.Model, x: Tensor, inference_only: bool) -> Tensor:
    concatenations = (re.fullmatch(r"conv(\d)_block\d+_concat", layer.name) for layer in source.layers)
    blocks = list(Counter(found[1] for found in concatenations if found).values())
    trunk = DenseNet(blocks, include_top=False, input_tensor=x, include_preprocessing=False)
    theirs = {key: layer for layer in source.layers if (key := timm_key(layer.name)) and key != "classifier"}
    load_timm(trunk, tensors_of(theirs.values()))
    _copy_frozen(trunk, {key.removeprefix("features."): layer.trainable for key, layer in theirs.items()})
    if inference_only:
        for layer in trunk.layers:
            parts = layer.parts().values() if isinstance(layer, PartlyFrozen) else [layer]
            for part in parts:
                part.trainable &= not isinstance(part, Standardize)
    return trunk.output


def _copy_frozen(trunk: keras.Model, trainable: dict[str, bool]) -> None:
    """A map's statistics serve all that read it, so they freeze if any of their normalisations is frozen."""
    later_norms_train = True

    def copy_norm(key: str, consumer: Activate) -> bool:
        consumer.scale.trainable = consumer.shift.trainable = trainable[key]
        return trainable[key]

    for layer in reversed(trunk.layers):
        key = layer.name.replace("stage", "denseblock").replace("_layer", ".denselayer")
        if isinstance(layer, DenseLayer):
            inner = layer.bottleneck
            layer.standardize.trainable = later_norms_train
            inner.standardize.trainable = copy_norm(f"{key}.norm2", layer)
            later_norms_train &= copy_norm(f"{key}.norm1", inner)
            inner.kernel.trainable = trainable[f"{key}.conv1"]
            layer.kernel.trainable = trainable[f"{key}.conv2"]
        elif isinstance(layer, Transition):
            layer.standardize.trainable, layer.kernel.trainable = later_norms_train, trainable[f"{key}.conv"]
            later_norms_train = copy_norm(f"{key}.norm", layer)
        elif key == "features":
            later_norms_train = copy_norm("norm5", layer)
        elif key == "stem_pool":
            layer.standardize.trainable = copy_norm("norm0", layer)
        elif key in ("stem_standardize", "stem_conv"):
            layer.trainable = trainable["conv0"] if key == "stem_conv" else later_norms_train
        if isinstance(layer, PartlyFrozen) and not layer.trainable_weights:
            layer.trainable = False
