"""Changes to tf2onnx's graph that keep its result, and let ONNX Runtime run it or run it faster."""

from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def tidy(graph: onnx.GraphProto) -> None:
    _pad_explicitly(graph)
    _pad_while_pooling(graph)
    _scale_after_transposing(graph)
    needed = {name for node in graph.node for name in node.input}
    for constant in [each for each in graph.initializer if each.name not in needed]:
        graph.initializer.remove(constant)


def _pad_explicitly(graph: onnx.GraphProto) -> None:
    """For a free image size, tf2onnx leaves padding to ONNX Runtime, which refuses that with dilation."""
    for node in graph.node:
        attributes = attributes_of(node)
        rates = attributes.get("dilations", [1])
        if node.op_type == "Conv" and attributes.get("auto_pad") == b"SAME_UPPER" and max(rates) > 1:
            pads = [size // 2 * rate for size, rate in zip(attributes["kernel_shape"], rates, strict=True)]
            node.attribute.remove(next(each for each in node.attribute if each.name == "auto_pad"))
            node.attribute.append(helper.make_attribute("pads", 2 * pads))


def _pad_while_pooling(graph: onnx.GraphProto) -> None:
    """After a ReLU, zeros around a map change no maximum, so the padded copy is not needed."""
    for _, pad, pool in _chains(graph, "Relu", "Pad", "MaxPool"):
        widths = _constant(graph, pad.input[-1]).tolist()
        plain = not pad.attribute and attributes_of(pool).keys() == {"kernel_shape", "strides"}
        if plain and widths == [0, 0, 1, 1] * 2:
            pool.input[0] = pad.input[0]
            pool.attribute.append(helper.make_attribute("pads", [1] * 4))
            graph.node.remove(pad)


def _scale_after_transposing(graph: onnx.GraphProto) -> None:
    """ONNX Runtime scales channels-last pixels three numbers at a time, which takes over a millisecond."""
    for multiply, add, transpose in _chains(graph, "Mul", "Add", "Transpose"):
        scale, shift = (_constant(graph, node.input[1]) for node in (multiply, add))
        if scale.shape == shift.shape == (3,) and attributes_of(transpose)["perm"] == [0, 3, 1, 2]:
            result, moved = transpose.output[0], add.output[0]
            names = [f"{result}/zeros", f"{result}/ones"]
            for value, name in enumerate(names):
                graph.initializer.append(numpy_helper.from_array(np.full(3, value, "float32"), name))
            inputs = [moved, multiply.input[1], add.input[1], *names]
            add.CopyFrom(helper.make_node("Transpose", multiply.input[:1], [moved], perm=[0, 3, 1, 2]))
            transpose.CopyFrom(helper.make_node("BatchNormalization", inputs, [result], epsilon=0.0))
            graph.node.remove(multiply)


def _chains(graph: onnx.GraphProto, *kinds: str) -> list[list[onnx.NodeProto]]:
    """Runs of nodes of these kinds, in which each is the next one's first input and is read by no other."""
    readers = Counter(name for node in graph.node for name in node.input)
    makers = {node.output[0]: node for node in graph.node if readers[node.output[0]] == 1}
    chains = [[node] for node in graph.node if node.op_type == kinds[-1]]
    for kind in reversed(kinds[:-1]):
        longer = ([makers[chain[0].input[0]], *chain] for chain in chains if chain[0].input[0] in makers)
        chains = [chain for chain in longer if chain[0].op_type == kind]
    return chains


def _constant(graph: onnx.GraphProto, name: str) -> np.ndarray:
    """Its value, or an empty array for a tensor that is computed."""
    return next((numpy_helper.to_array(each) for each in graph.initializer if each.name == name), np.zeros(0))
