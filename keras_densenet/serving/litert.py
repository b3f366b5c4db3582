"""LiteRT's .tflite file, in its built-in operations only."""

import contextlib
import io
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_densenet.models.spec import ModelSpec
from keras_densenet.serving.sample import Sample, Served
from keras_densenet.serving.signature import signed_archive

# Calibrated ranges are kept if they change the outputs on so many images by no more than this share.
TRIAL_IMAGES, MAX_ERROR = 32, 0.1


@contextlib.contextmanager
def _converter(model: keras.Model, spec: ModelSpec) -> Iterator[tf.lite.TFLiteConverter]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        signed_archive(model, spec).write_out(scratch, verbose=False)
        yield tf.lite.TFLiteConverter.from_saved_model(scratch)


def write(model: keras.Model, spec: ModelSpec, path: Path) -> None:
    with _converter(model, spec) as converter:
        path.write_bytes(converter.convert())


def write_int8(
    model: keras.Model, spec: ModelSpec, float_path: Path, calibration: Sequence[Sample], path: Path
) -> str:
    """One range for a whole concatenation is too coarse for a deep DenseNet. It then gets none in advance."""

    def batches() -> Iterator[tuple[str, dict[str, np.ndarray]]]:
        most = max(len(sample.expected) for sample in calibration)
        for batch in (sample.batch() for sample in calibration):
            if "questions" in batch:  # The calibrator keeps the first batch's shape.
                batch["questions"] = batch["questions"].take(range(most), axis=1, mode="wrap")
            yield "serving_default", batch

    with _converter(model, spec) as converter, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="tensorflow.lite")  # It calls its own deprecated class.
        converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], batches
        path.write_bytes(converter.convert())
        found, expected = (_outputs(each, calibration[:TRIAL_IMAGES]) for each in (path, float_path))
        if np.linalg.norm(found - expected) <= MAX_ERROR * np.linalg.norm(expected):
            return "static"
        converter.representative_dataset = None
        path.write_bytes(converter.convert())
        return "dynamic"


def _outputs(path: Path, samples: Sequence[Sample]) -> np.ndarray:
    serve = load(path)
    return np.concatenate([serve(sample.batch()).ravel() for sample in samples])


def load(path: Path) -> Served:
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner("serving_default")
    return lambda inputs: next(iter(run(**inputs).values()))
