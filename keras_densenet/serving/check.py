"""Writing an export and comparing it with its model, in a TensorFlow child process if need be."""

import importlib
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_densenet.errors import ExportError
from keras_densenet.utils.files import read_json, save_model
from keras_densenet.utils.processes import cause_of_exit, child_process

TOLERANCE = 1e-4


class Probe(NamedTuple):
    inputs: dict[str, np.ndarray]
    expected: np.ndarray


def write_checked(model: keras.Model, probes: list[Probe], path: Path, format: str, scratch: Path) -> float:
    """Write an export, load it and compare it on the probes. Returns the largest difference."""
    if keras.backend.backend() != "tensorflow":
        return _in_tensorflow_process(model, probes, path, format, scratch)
    module = importlib.import_module(f"{__package__}.{format}")
    module.write(model, path)
    serve, largest = module.load(path), 0.0
    for inputs, expected in probes:
        difference = float(np.abs(serve(inputs) - expected).max())
        # Logits can be large, and then float32 resolves less.
        if not difference <= TOLERANCE * max(1.0, np.abs(expected).max()):
            raise ExportError(
                f"The {format} export differs from the model by {difference:.1e}. Nothing was written."
            )
        largest = max(largest, difference)
    return largest


def _in_tensorflow_process(
    model: keras.Model, probes: list[Probe], path: Path, format: str, scratch: Path
) -> float:
    """A process has one backend, and only TensorFlow's gives plain graphs that every converter reads."""
    save_model(model, scratch / "model.keras")
    for index, (inputs, expected) in enumerate(probes):
        np.savez(scratch / f"probe{index}.npz", allow_pickle=False, expected=expected, **inputs)
    log, environment = scratch / "log", {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}
    with child_process(__package__, (scratch, path.absolute(), format), log, environment) as process:
        if process.wait():
            raise ExportError(f"The {format} export failed: {cause_of_exit(process, log)}")
    return read_json(scratch / "difference.json")
