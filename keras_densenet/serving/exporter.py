"""Export for serving, checked against the source model."""

import importlib
import importlib.util
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_densenet.data.tables.options import Columns
from keras_densenet.errors import DenseNetError, ExportError, InputError, check_choice, first_line
from keras_densenet.models.graphs import as_functional
from keras_densenet.models.spec import ModelSpec, answers_questions, image_shape, spec_of
from keras_densenet.serving.int8.report import Int8Report, compare
from keras_densenet.serving.int8.samples import Samples, read_samples
from keras_densenet.serving.sample import Sample, Served, save_samples
from keras_densenet.utils.files import atomically, check_absent, read_json, save_model
from keras_densenet.utils.processes import cause_of_exit, child_process
from keras_densenet.utils.types import PathLike

# For each format, the modules that its extra installs.
EXPORT_FORMATS = {
    "saved_model": (),
    "onnx": ("onnx", "onnxruntime", "tf2onnx"),
    "litert": ("ai_edge_litert",),
}
TOLERANCE = 1e-4


def export(
    model: keras.Model,
    path: PathLike,
    format: str = "saved_model",
    *,
    scaling: str | None = None,
    int8: bool = False,
    calibrate: Any = None,
    columns: Columns | None = None,
    positive: str | None = None,
) -> float | Int8Report:
    """Write a classifier, a headless trunk or a VQA model for serving, from any backend.

    `path` must be new. It appears only after the float32 export has been loaded again and has matched the
    model within 1e-4. Returns the largest difference seen, or with `int8` an `Int8Report`.

    >>> kd.export(model, "served") < 1e-4
    True

    Args:
        format: "saved_model" (a folder), "onnx" or "litert" (a file each).
        scaling: as for `classify`. The export applies it, so that every export takes pixels in 0–255.
        int8: quantise to 8 bits, as ONNX or LiteRT. A result that is much worse than float32 is refused.
        calibrate: for `int8`, what `classify`, `evaluate` or `evaluate_questions` reads; for a
            Sort-of-CLEVR model, batches of inputs and answers. One part calibrates, and another checks.
        columns, positive: as for `evaluate`.
    """
    check_choice("format", format, EXPORT_FORMATS)
    for module in EXPORT_FORMATS[format]:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"The {format} format needs {module}. Install keras-densenet's `{format}` extra."
            )
    if int8 and format == "saved_model":
        raise InputError("8 bits are for ONNX and LiteRT. Give format (--format) onnx or litert.")
    if int8 != (calibrate is not None):
        raise InputError(
            "Give int8 and calibrate together (--int8 --calibrate DATA): 8 bits need real images."
        )
    spec = spec_of(model, scaling)
    check_absent(path)
    samples = read_samples(spec, calibrate, columns, positive) if int8 else Samples([], [])
    try:
        # A GPU multiplies float32 too coarsely for the check.
        with keras.device("cpu"), tempfile.TemporaryDirectory() as scratch:
            source = _float32_copy(model)
            probes = [_probe(source, spec, images, questions) for images, questions in ((1, 1), (3, 5))]
            with atomically(path) as temporary:
                result = write_checked(source, spec, probes, samples, temporary, format, Path(scratch))
                check_absent(path)
    except DenseNetError, OSError:
        raise
    except Exception as error:  # The converters raise errors of many kinds.
        raise ExportError(
            f"The {format} export failed: {first_line(error, 500)}. Nothing was written."
        ) from error
    return Int8Report(**result | {"why_unlabelled": samples.why_unlabelled}) if int8 else result


def _float32_copy(model: keras.Model) -> keras.Model:
    def in_float32(operation: keras.Operation) -> keras.Operation:
        dtype = {"dtype": "float32"} if isinstance(operation, keras.Layer) else {}
        return type(operation).from_config(operation.get_config() | dtype)

    copy = keras.models.clone_model(as_functional(model), clone_function=in_float32, recursive=True)
    copy.set_weights(model.get_weights())
    return copy


def _probe(model: keras.Model, spec: ModelSpec, images: int, questions: int) -> Sample:
    """Random inputs, and what the model makes of them."""
    random = np.random.default_rng(images)
    pixels = random.uniform(0, 255, (images, *image_shape(model)))
    inputs: dict[str, Any] = {"image": pixels.astype("float32")}
    if spec.vocabulary:
        tokens = random.integers(1, len(spec.vocabulary), (images, questions, 4 + questions), "int32")
        tokens[:, 1:, -3:] = 0
        inputs["questions"] = tokens
    elif answers_questions(model):
        width = model.input["questions"].shape[-1]
        inputs["questions"] = np.eye(width, dtype="float32")[random.integers(width, size=(images, questions))]
    expected = model.predict_on_batch(spec.model_inputs(inputs))
    if not np.isfinite(expected).all():
        raise ExportError(
            "The model's own outputs are not finite, so it is not worth exporting. Train it again."
        )
    return Sample(inputs, expected)


def write_checked(
    model: keras.Model,
    spec: ModelSpec,
    probes: list[Sample],
    samples: Samples,
    path: Path,
    format: str,
    scratch: Path,
) -> Any:
    """Write an export and check it. Returns the largest difference, or for `samples` a report's fields."""
    if keras.backend.backend() != "tensorflow":
        save_model(model, scratch / "model.keras")
        for name, each in (("probes", probes), ("calibration", samples[0]), ("held_out", samples[1])):
            save_samples(scratch / name, each)
        return _in_tensorflow_process(spec, path, format, scratch)
    module = importlib.import_module(f"{__package__}.{format}")
    float_path = scratch / "float32" if samples.calibration else path
    module.write(model, spec, float_path)
    difference = _largest_difference(module.load(float_path), probes, format)
    if not samples.calibration:
        return difference
    method = module.write_int8(model, spec, float_path, samples.calibration, path)
    return asdict(compare(spec, samples, module.load, path, float_path, method))


def _largest_difference(serve: Served, probes: list[Sample], format: str) -> float:
    largest = 0.0
    for inputs, expected in probes:
        difference = float(np.abs(serve(inputs) - expected).max())
        # Logits can be large, and then float32 resolves less.
        if not difference <= TOLERANCE * max(1.0, np.abs(expected).max()):
            raise ExportError(
                f"The {format} export differs from the model by {difference:.1e}. Nothing was written."
            )
        largest = max(largest, difference)
    return largest


def _in_tensorflow_process(spec: ModelSpec, path: Path, format: str, scratch: Path) -> Any:
    """A process has one backend, and only TensorFlow's gives plain graphs that every converter reads."""
    log = scratch / "log"
    environment = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1", "TMPDIR": str(scratch)}
    with child_process(
        __package__, (scratch, path.absolute(), format, spec.scaling), log, environment
    ) as process:
        if process.wait():
            raise ExportError(f"The {format} export failed: {cause_of_exit(process, log)}")
    return read_json(scratch / "result.json")
