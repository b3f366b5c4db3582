"""Finding, downloading and opening what a builder's `weights` argument names."""

import re
import warnings
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors
import safetensors.numpy

from keras_densenet.data.resizing import ImageSpec
from keras_densenet.errors import InputError, first_line
from keras_densenet.layers.inputs import IMAGENET_MEAN, IMAGENET_STD
from keras_densenet.models.checkpoint_files import (
    STEM_KEY,
    describe_keras_file,
    read_keras_applications,
    read_torch,
    with_timm_keys,
)
from keras_densenet.models.timm_checkpoints import load_timm
from keras_densenet.utils.files import read_json
from keras_densenet.utils.types import PathLike

TORCH_SUFFIXES = (".pth", ".pt", ".tar", ".bin")
KERAS_SUFFIXES = (".h5", ".keras")
READING_ERRORS = (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile, safetensors.SafetensorError)


def imagenet_labels(kind: str = "labels") -> list[str]:
    """ImageNet's class names, or with "synsets" their WordNet ids."""
    return resources.files(__package__).joinpath(f"imagenet_{kind}.txt").read_text("utf-8").splitlines()


@dataclass
class Weights:
    """An opened file of weights, and what it says about its model.

    Args:
        tensors: under timm's keys; None for a file that this package saved, which Keras loads.
        head_sizes: the units of each dense layer in its head.
        sequential_head: whether its head was a `torch.nn.Sequential`, whose activation is not stored.
        scaling: arguments of `ImagenetScaling`.
    """

    path: Path
    tensors: dict[str, np.ndarray] | None
    channels: int
    head_sizes: list[int]
    sequential_head: bool = False
    labels: list[str] | None = None
    size: tuple[int, ...] | None = None
    scaling: dict[str, Any] = field(default_factory=dict)

    def classes(self) -> int:
        if len(self.head_sizes) != 1:
            found = f"a head of {len(self.head_sizes)} layers" if self.head_sizes else "no classifier"
            raise InputError(f"{self.path} has {found}. Pass include_top=False, and add a head of your own.")
        return self.head_sizes[0]

    def warn_if_not_imagenet_scaling(self) -> None:
        mean, std = self.scaling.get("mean", IMAGENET_MEAN), self.scaling.get("std", IMAGENET_STD)
        if not np.allclose([np.resize(mean, 3), np.resize(std, 3)], [IMAGENET_MEAN, IMAGENET_STD], atol=1e-4):
            message = (
                f"{self.path} expects pixels in 0-1 with mean {mean} and std {std}, not preprocess_input's."
            )
            warnings.warn(message, stacklevel=3)

    def load_into(self, model: keras.Model, load_tensors: Callable[..., None] = load_timm) -> None:
        try:
            model.load_weights(self.path) if self.tensors is None else load_tensors(model, self.tensors)
        except READING_ERRORS as error:
            raise InputError(
                f"The weights in {self.path} do not load into {model.name}: {first_line(error)}."
            ) from error


def open_weights(weights: PathLike, blocks: Sequence[int], imagenet_name: str | None) -> Weights:
    path, config = _locate(weights, imagenet_name)
    try:
        if path.suffix.lower() in KERAS_SUFFIXES:
            return _from_keras(path, blocks)
        tensors = (
            read_torch(path) if path.suffix.lower() in TORCH_SUFFIXES else safetensors.numpy.load_file(path)
        )
        return _from_timm(path, with_timm_keys(tensors), read_json(config) if config else {})
    except READING_ERRORS as error:
        raise InputError(f"Cannot read the weights in {path}: {first_line(error)}.") from error


def _from_keras(path: Path, blocks: Sequence[int]) -> Weights:
    described = describe_keras_file(path)
    tensors = None if described.is_ours else read_keras_applications(path, blocks, described)
    stored = described.layers.get("ImagenetScaling", {})
    scaling: dict[str, Any] = {name: stored[name] for name in ("mean", "std", "image_spec") if name in stored}
    labels = described.layers.get("LabelledDense", {}).get("labels")
    return Weights(path, tensors, described.channels, described.head_sizes, labels=labels, scaling=scaling)


def _from_timm(path: Path, tensors: dict[str, np.ndarray], config: dict[str, Any]) -> Weights:
    heads = [key.removesuffix(".weight") for key in tensors if re.fullmatch(r"classifier.*\.weight", key)]
    sizes = [len(tensors[f"{key}.weight"]) for key in heads]
    if len(heads) == 1:
        tensors = {key.replace(heads[0], "classifier"): value for key, value in tensors.items()}
    channels = tensors[STEM_KEY].shape[1] if STEM_KEY in tensors else 3
    settings = config.get("pretrained_cfg", config)
    scaling = {name: settings[name] for name in ("mean", "std") if name in settings}
    names = {"crop_pct": "crop_fraction", "interpolation": "interpolation"}
    scaling["image_spec"] = {ours: settings[theirs] for theirs, ours in names.items() if theirs in settings}
    if (mode := settings.get("crop_mode", "center")) != "center":
        raise ValueError(f"its config.json has crop_mode {mode!r}, and only 'center' is supported")
    ImageSpec((), **scaling["image_spec"])  # It checks the values.
    labels = config.get("label_names") or (imagenet_labels() if sizes == [1000] else None)
    size = tuple(settings["input_size"][1:]) if "input_size" in settings else None
    return Weights(path, tensors, channels, sizes, heads != ["classifier"], labels, size, scaling)


def _locate(weights: PathLike, imagenet_name: str | None) -> tuple[Path, Path | None]:
    """The file of weights, downloaded if need be, and the config.json that goes with it, if any."""
    if weights == "imagenet":
        if imagenet_name is None:
            raise InputError(
                "ImageNet weights exist for DenseNet-121, 161, 169 and 201 only. "
                "Pass weights=None, or --weights none."
            )
        return _download(imagenet_name, "model.safetensors"), None  # Our defaults are its configuration.
    path = Path(weights)
    if path.suffix.lower() in (".safetensors", *TORCH_SUFFIXES, *KERAS_SUFFIXES):
        if not path.is_file():
            raise InputError(f"The weights file {path} does not exist.")
        config = path.with_name("config.json")
        from_hub = path.name in ("model.safetensors", "pytorch_model.bin") and config.is_file()
        return path, config if from_hub else None
    if isinstance(weights, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", weights) and not path.exists():
        return _download(weights, "model.safetensors"), _download_config(weights)
    raise InputError(
        f"weights must be None, 'imagenet', a Hugging Face name such as 'timm/densenet121.ra_in1k', "
        f"or a .safetensors, .pth, .h5 or .keras file, not {str(weights)!r}."
    )


def _download_config(name: str) -> Path | None:
    """None if the hub says that there is none. If it cannot be reached, the scaling would be a guess."""
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        return _download(name, "config.json")
    except ConnectionError as error:
        if isinstance(error.__cause__, EntryNotFoundError) and not isinstance(
            error.__cause__, LocalEntryNotFoundError
        ):
            return None
        raise


def _download(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, file)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
    except Exception as error:  # The hub's client raises its own, its HTTP library's and the system's.
        raise ConnectionError(
            f"Cannot download {name} from the Hugging Face hub ({file}: {first_line(error).split('. ')[0]}). "
            "Check the name and the network, or give a local model.safetensors as the weights."
        ) from error
