"""ONNX, for ONNX Runtime."""

import json
from pathlib import Path

import keras
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx

from keras_densenet.models import inspection
from keras_densenet.serving.signature import Served, input_specs, named_function

OPSET = 17


def write(model: keras.Model, path: Path) -> None:
    specs = list(input_specs(model).values())
    function = tf.function(named_function(model), input_signature=specs, autograph=False)
    proto, _ = tf2onnx.convert.from_function(function, specs, opset=OPSET)
    onnx.helper.set_model_props(proto, {"labels": json.dumps(inspection.labels_of(model))})
    path.write_bytes(proto.SerializeToString())


def load(path: Path) -> Served:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]
