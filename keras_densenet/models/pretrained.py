"""Finding, downloading and loading the file that a builder's `weights` argument names."""

import contextlib
import re
import zipfile
from importlib import resources
from pathlib import Path

import keras
import safetensors
import safetensors.numpy

from keras_densenet.errors import InputError, first_line
from keras_densenet.models.timm_checkpoints import load_timm
from keras_densenet.utils.types import PathLike

WEIGHT_SUFFIXES = (".safetensors", ".h5", ".keras")


def imagenet_labels() -> list[str]:
    return resources.files(__package__).joinpath("imagenet_labels.txt").read_text("utf-8").splitlines()


def locate(weights: PathLike, imagenet_name: str | None) -> Path:
    """The local file for a builder's `weights` argument, downloaded if need be."""
    if weights == "imagenet":
        if imagenet_name is None:
            raise InputError(
                "ImageNet weights exist for DenseNet-121, 161, 169 and 201 only. "
                "Pass weights=None, or --weights none."
            )
        return _download(imagenet_name)
    path = Path(weights)
    if path.suffix.lower() in WEIGHT_SUFFIXES:
        if not path.is_file():
            raise InputError(f"The weights file {path} does not exist.")
        return path
    if isinstance(weights, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", weights) and not path.exists():
        return _download(weights)
    raise InputError(
        f"weights must be None, 'imagenet', a Hugging Face name such as 'timm/densenet121.ra_in1k', "
        f"or a .safetensors, .weights.h5 or .keras file, not {str(weights)!r}."
    )


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, "model.safetensors")
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # The hub's client raises its own, its HTTP library's and the system's.
        raise ConnectionError(
            f"Cannot download {name} from the Hugging Face hub ({first_line(error).split('. ')[0]}). "
            "Check the name and the network, or give a local model.safetensors as the weights."
        ) from error


def has_imagenet_head(path: Path) -> bool:
    """Whether a file is timm's and has 1,000 classes. `load` reports a damaged one."""
    with contextlib.suppress(safetensors.SafetensorError), safetensors.safe_open(path, "numpy") as tensors:
        return tensors.get_slice("classifier.bias").get_shape() == [1000]
    return False


def load(model: keras.Model, path: Path) -> None:
    try:
        if path.suffix.lower() == ".safetensors":
            load_timm(model, safetensors.numpy.load_file(path))
        else:
            model.load_weights(path)
    except (OSError, ValueError, TypeError, zipfile.BadZipFile, safetensors.SafetensorError) as error:
        raise InputError(
            f"The weights in {path} do not load into {model.name}: {first_line(error)}."
        ) from error
