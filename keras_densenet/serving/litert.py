"""LiteRT's .tflite file, in its built-in operations only."""

import contextlib
import io
import tempfile
from pathlib import Path

import keras
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_densenet.models.spec import ModelSpec
from keras_densenet.serving.signature import Served, signed_archive


def write(model: keras.Model, spec: ModelSpec, path: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        signed_archive(model, spec).write_out(scratch, verbose=False)
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(scratch).convert())


def load(path: Path) -> Served:
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner("serving_default")
    return lambda inputs: next(iter(run(**inputs).values()))
