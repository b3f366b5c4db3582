"""ONNX, for ONNX Runtime."""

import json
from dataclasses import asdict
from pathlib import Path

import keras
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx

from keras_densenet.models.spec import ModelSpec
from keras_densenet.serving.signature import Served, input_specs, named_function, word_lists

OPSET = 17


def write(model: keras.Model, spec: ModelSpec, path: Path) -> None:
    specs = list(input_specs(model).values())
    function = tf.function(named_function(model, spec), input_signature=specs, autograph=False)
    proto, _ = tf2onnx.convert.from_function(function, specs, opset=OPSET)
    _pad_explicitly(proto.graph)
    metadata = {**word_lists(spec), "spec": asdict(spec)}
    onnx.helper.set_model_props(proto, {name: json.dumps(each) for name, each in metadata.items()})
    path.write_bytes(proto.SerializeToString())


def _pad_explicitly(graph: onnx.GraphProto) -> None:
    """For a free image size, tf2onnx leaves padding to ONNX Runtime, which refuses that with dilation."""
    for node in graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        rates = attributes.get("dilations", [1])
        if node.op_type == "Conv" and attributes.get("auto_pad") == b"SAME_UPPER" and max(rates) > 1:
            pads = [size // 2 * rate for size, rate in zip(attributes["kernel_shape"], rates, strict=True)]
            node.attribute.remove(next(each for each in node.attribute if each.name == "auto_pad"))
            node.attribute.append(onnx.helper.make_attribute("pads", 2 * pads))


def load(path: Path) -> Served:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]
