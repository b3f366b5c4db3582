"""ONNX, for ONNX Runtime."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import keras
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx

from keras_densenet.models.spec import ModelSpec
from keras_densenet.serving.int8.rewriting import quantize
from keras_densenet.serving.onnx_passes import tidy
from keras_densenet.serving.sample import Sample, Served
from keras_densenet.serving.signature import input_specs, named_function, word_lists

OPSET = 17


def write(model: keras.Model, spec: ModelSpec, path: Path) -> None:
    specs = list(input_specs(model).values())
    function = tf.function(named_function(model, spec), input_signature=specs, autograph=False)
    proto, _ = tf2onnx.convert.from_function(function, specs, opset=OPSET)
    tidy(proto.graph)
    metadata = {**word_lists(spec), "spec": asdict(spec)}
    onnx.helper.set_model_props(proto, {name: json.dumps(each) for name, each in metadata.items()})
    path.write_bytes(proto.SerializeToString())


def write_int8(
    model: keras.Model, spec: ModelSpec, float_path: Path, calibration: Sequence[Sample], path: Path
) -> str:
    proto = quantize(onnx.load(float_path, "protobuf"), (sample.batch() for sample in calibration))
    path.write_bytes(proto.SerializeToString())
    return "static"


def load(path: Path) -> Served:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]
