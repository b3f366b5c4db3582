"""Export for serving, checked against the source model."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_densenet.errors import DenseNetError, ExportError, InputError, check_choice, first_line
from keras_densenet.models import inspection
from keras_densenet.serving.check import Probe, write_checked
from keras_densenet.utils.files import atomically, check_absent
from keras_densenet.utils.types import PathLike

# For each format, the modules that its extra installs.
EXPORT_FORMATS = {
    "saved_model": (),
    "onnx": ("onnx", "onnxruntime", "tf2onnx"),
    "litert": ("ai_edge_litert",),
}


def export(model: keras.Model, path: PathLike, format: str = "saved_model") -> float:
    """Write a classifier or a VQA model for serving, in float32, from any backend.

    `path` must be new. It appears only after the export has been loaded again and has matched the
    model within 1e-4. Returns the largest difference seen.

    Args:
        format: "saved_model" (a folder), "onnx" or "litert" (a file each).
    """
    check_choice("format", format, EXPORT_FORMATS)
    for module in EXPORT_FORMATS[format]:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"The {format} format needs {module}. Install keras-densenet's `{format}` extra."
            )
    if not inspection.answers_questions(model):
        inspection.check_classifier(model)
    check_absent(path)
    try:
        # A GPU multiplies float32 too coarsely for the check.
        with keras.device("cpu"), tempfile.TemporaryDirectory() as scratch:
            source = _float32_copy(model)
            probes = [_probe(source, images, questions) for images, questions in ((1, 1), (3, 5))]
            with atomically(path) as draft:
                difference = write_checked(source, probes, draft, format, Path(scratch))
                check_absent(path)
    except (DenseNetError, OSError):
        raise
    except Exception as error:  # The converters raise errors of many kinds.
        raise ExportError(
            f"The {format} export failed: {first_line(error, 500)}. Nothing was written."
        ) from error
    return difference


def _float32_copy(model: keras.Model) -> keras.Model:
    def in_float32(layer: keras.Layer) -> keras.Layer:
        return type(layer).from_config(layer.get_config() | {"dtype": "float32"})

    copy = keras.models.clone_model(
        inspection.as_functional(model), clone_function=in_float32, recursive=True
    )
    copy.set_weights(model.get_weights())
    return copy


def _probe(model: keras.Model, images: int, questions: int) -> Probe:
    """Random inputs, and what the model makes of them."""
    random = np.random.default_rng(images)
    pixels = random.uniform(0, 255, (images, *inspection.image_shape(model)))
    inputs: dict[str, Any] = {"image": pixels.astype("float32")}
    if inspection.answers_questions(model):
        width = model.input["questions"].shape[-1]
        inputs["questions"] = np.eye(width, dtype="float32")[random.integers(width, size=(images, questions))]
    expected = inspection.call_on_pixels(model.predict_on_batch, model, inputs)
    if not np.isfinite(expected).all():
        raise ExportError(
            "The model's own outputs are not finite, so it is not worth exporting. Train it again."
        )
    return Probe(inputs, expected)
