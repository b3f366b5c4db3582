"""Reading weights that other libraries saved, as arrays under timm's keys."""

import contextlib
import json
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import keras
import numpy as np

from keras_densenet.kernels.steps import EPSILON
from keras_densenet.models.timm_checkpoints import NORM_PARTS

type Arrays = dict[str, np.ndarray]

STEM_KEY = "features.conv0.weight"
KERAS_BUILDERS: dict[tuple[int, ...], str] = {
    (6, 12, 24, 16): "DenseNet121",
    (6, 12, 32, 32): "DenseNet169",
    (6, 12, 48, 32): "DenseNet201",
}


def read_torch(path: Path) -> Arrays:
    """A state dict, alone or inside a training checkpoint. `weights_only` runs no code from the file."""
    try:
        import torch
    except ImportError:
        raise ValueError("reading it needs torch. Install keras-densenet's `torch` extra") from None
    try:
        content = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # A damaged file can cause any.
        raise ValueError(
            "it is damaged, or holds more than tensors. Save the model's state_dict()"
        ) from error
    nested = content.values() if isinstance(content, dict) else ()
    states = [each for each in (content, *nested) if isinstance(each, dict) and _prefixes(each)]
    if len(states) != 1:
        raise ValueError(f"it holds {len(states)} state dicts of a DenseNet. Save one by itself")
    return {key: value.detach().float().numpy() for key, value in states[0].items() if torch.is_tensor(value)}


def _prefixes(tensors: dict[Any, Any]) -> list[str]:
    return [key.removesuffix(STEM_KEY) for key in map(str, tensors) if key.endswith(STEM_KEY)]


def with_timm_keys(tensors: Arrays) -> Arrays:
    """Drop a prefix such as `module.`, and rename torchvision's old `norm.1` to `norm1`."""
    prefix = next(iter(_prefixes(tensors)), "")
    return {
        re.sub(r"\.(norm|conv)\.([12])\.", r".\1\2.", key.removeprefix(prefix)): value
        for key, value in tensors.items()
    }


class KerasFile(NamedTuple):
    """What a `.keras` or `.h5` file holds. `layers` has the configurations in a `.keras` file, by class."""

    is_ours: bool
    channels: int
    head_sizes: list[int]
    layers: dict[str, dict[str, Any]]


def describe_keras_file(path: Path) -> KerasFile:
    shapes: dict[str, tuple[int, ...]] = {}
    layers, source = {}, path
    with contextlib.ExitStack() as stack:
        if path.suffix.lower() == ".keras":
            archive = stack.enter_context(zipfile.ZipFile(path))
            config = json.loads(archive.read("config.json"))["config"]
            layers = {each["class_name"]: each["config"] for each in config.get("layers", ())}
            source = archive.open("model.weights.h5")  # type: ignore[assignment]
        file = stack.enter_context(h5py.File(source))
        file.visititems(lambda name, item: shapes.update({name: getattr(item, "shape", ())}))
    kernels = [shape for name, shape in shapes.items() if not name.startswith("optimizer")]
    stems = [shape[2] for shape in kernels if len(shape) == 4 and shape[:2] == (7, 7)]
    is_ours = any("dense_layer" in name for name in shapes)
    return KerasFile(
        is_ours, stems[0] if stems else 3, [shape[1] for shape in kernels if len(shape) == 2], layers
    )


def read_keras_applications(path: Path, blocks: Sequence[int], described: KerasFile) -> Arrays:
    """Keras's own loader reads the file, in any of its formats, into Keras's own model."""
    if tuple(blocks) not in KERAS_BUILDERS:
        raise ValueError("they are not this package's, and keras.applications has no DenseNet of this size")
    top = {"classes": described.head_sizes[0]} if len(described.head_sizes) == 1 else {"include_top": False}
    build = getattr(keras.applications, KERAS_BUILDERS[tuple(blocks)])
    model = build(weights=None, input_shape=(32, 32, described.channels), **top)
    model.load_weights(path)
    return tensors_of(model.layers)


def timm_key(keras_name: str) -> str | None:
    """timm's key for a layer with weights in `keras.applications`."""
    if found := re.fullmatch(r"conv(\d)_block(\d+)_(0_bn|1_conv|1_bn|2_conv)", keras_name):
        part = {"0_bn": "norm1", "1_conv": "conv1", "1_bn": "norm2", "2_conv": "conv2"}[found[3]]
        return f"features.denseblock{int(found[1]) - 1}.denselayer{found[2]}.{part}"
    if found := re.fullmatch(r"pool(\d)_(bn|conv)", keras_name):
        return f"features.transition{int(found[1]) - 1}.{'norm' if found[2] == 'bn' else 'conv'}"
    ends = {"conv1_conv": "features.conv0", "conv1_bn": "features.norm0", "bn": "features.norm5"}
    return (ends | {"predictions": "classifier"}).get(keras_name)


def tensors_of(keras_layers: Iterable[keras.Layer]) -> Arrays:
    tensors: Arrays = {}
    for layer in keras_layers:
        if not (key := timm_key(layer.name)):
            continue
        first, *rest = layer.get_weights()
        if isinstance(layer, keras.layers.BatchNormalization):
            # Their epsilon is not quite ours.
            parts = dict(
                zip(NORM_PARTS, [first, *rest[:2], rest[2] + (layer.epsilon - EPSILON)], strict=True)
            )
        else:
            parts = {"weight": first.T, "bias": rest[0]} if rest else {"weight": first.transpose(3, 2, 0, 1)}
        tensors |= {f"{key}.{part}": array for part, array in parts.items()}
    return tensors
