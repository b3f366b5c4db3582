"""Which parts of a float ONNX graph can run on bytes.

A convolution's output is stored once, as bytes. The normalisations, ReLUs and concatenations that follow are
not computed but collected in a `View`, which the next convolution reads: a ReLU as a clip of the bytes, and a
scale and shift as part of its own weights.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from keras_densenet.serving.onnx_passes import attributes_of


class View(NamedTuple):
    """The float tensor `gain * clip(x, low, high) + offset`, with one of each for every channel.

    Args:
        stored: the tensor of bytes that holds x.
        sources: the outputs of `Quantize` and `Convolve` whose channels make up x.
        can_pad: whether one byte stands for 0 in every channel.
    """

    stored: str
    sources: tuple[str, ...]
    gain: np.ndarray
    offset: np.ndarray
    low: np.ndarray
    high: np.ndarray
    can_pad: bool = False

    def affine(self, scale: np.ndarray | float, shift: np.ndarray | float) -> View:
        return self._replace(gain=self.gain * scale, offset=self.offset * scale + shift, can_pad=False)

    def relu(self) -> View:
        rising, falling = self.gain > 0, self.gain < 0
        zero = -self.offset / np.where(rising | falling, self.gain, 1)
        bounds = np.where(rising, zero, -np.inf), np.where(falling, zero, np.inf)
        offset = np.where(rising | falling, self.offset, np.maximum(self.offset, 0))
        return self._replace(offset=offset, low=np.clip(self.low, *bounds), high=np.clip(self.high, *bounds))


class Quantize(NamedTuple):
    """Stores a float tensor as bytes, with one scale for all channels."""

    input: str
    output: str


class Dequantize(NamedTuple):
    input: str
    view: View


class Convolve(NamedTuple):
    input: str
    view: View
    output: str
    kernel: np.ndarray
    bias: np.ndarray
    attributes: dict[str, Any]


type Operation = onnx.NodeProto | Quantize | Dequantize | Convolve


def bytes_of(name: str) -> str:
    return f"{name}/bytes"


def plan(graph: onnx.GraphProto) -> list[Operation]:
    """The graph's work in order. Whatever has no rule here stays a node in float32."""
    planner = _Planner(graph)
    for node in graph.node:
        planner.add(node)
    for output in graph.output:
        planner.need_float(output.name)
    return planner.operations


def _pads(node: onnx.NodeProto) -> bool:
    attributes = attributes_of(node)
    same = attributes.get("auto_pad", b"").startswith(b"SAME") and max(attributes["kernel_shape"]) > 1
    return same or any(attributes.get("pads", ()))


class _Planner:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self.makers = {name: node.op_type for node in graph.node for name in node.output}
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.readers[name].append(node)
        self.operations: list[Operation] = []
        self.views: dict[str, View] = {}
        self.floats: set[str] = set()
        self.from_image = {"image"}

    def add(self, node: onnx.NodeProto) -> None:
        if self.from_image & set(node.input) and node.op_type != "Shape":
            self.from_image.update(node.output)
        if node.op_type == "Shape" and node.input[0] in self.views:
            return self._on_bytes(node, [self.views[node.input[0]]], node.output[0])
        if view := self._view_after(node):
            self.views[node.output[0]] = view
            return None
        for name in node.input:
            self.need_float(name)
        self.operations.append(node)
        self.floats.update(node.output)
        if node.op_type == "BatchNormalization" and self._starts_block(node.output[0]):
            self.views[node.output[0]] = self._quantized(node.output[0], len(self.constants[node.input[1]]))
        return None

    def need_float(self, name: str) -> None:
        if name in self.views and name not in self.floats:
            self.operations.append(Dequantize(name, self.views[name]))
            self.floats.add(name)

    def _view_after(self, node: onnx.NodeProto) -> View | None:
        if node.op_type == "Concat":
            return self._concatenated(node)
        names = [name for name in node.input if name not in self.constants]
        if len(names) != 1 or names[0] not in self.from_image:
            return None
        view, constants = (
            self.views.get(names[0]),
            [self.constants[name].astype("float64") for name in node.input if name in self.constants],
        )
        if node.op_type == "Conv" and constants[0].ndim == 4:
            return self._convolved(node, view, *constants)
        match node.op_type:
            case _ if view is None:
                return None
            case "BatchNormalization":
                scale, shift, mean, variance = constants
                scale = scale / np.sqrt(variance + attributes_of(node).get("epsilon", 1e-5))
                return view.affine(scale, shift - mean * scale)
            case "Mul" | "Add" if constants[0].size == 1 or constants[0].shape[-3:] == (len(view.gain), 1, 1):
                values = constants[0].ravel()
                return view.affine(values, 0) if node.op_type == "Mul" else view.affine(1, values)
            case "Relu":
                return self._rectified(node, view)
            case "MaxPool" if (view.gain >= 0).all():
                self._on_bytes(node, [view], bytes_of(node.output[0]))
                return view._replace(stored=bytes_of(node.output[0]))
            case "AveragePool" if not _pads(node) and not attributes_of(node).get("ceil_mode"):
                window = attributes_of(node)
                return self._depthwise(node, view, window["kernel_shape"], window.get("strides", [1, 1]))
        return None

    def _concatenated(self, node: onnx.NodeProto) -> View | None:
        if attributes_of(node)["axis"] != 1 or not all(name in self.views for name in node.input):
            return None
        parts, stored = [self.views[name] for name in node.input], bytes_of(node.output[0])
        self._on_bytes(node, parts, stored)
        rows = [[part.gain, part.offset, part.low, part.high] for part in parts]
        return View(stored, tuple(name for part in parts for name in part.sources), *np.hstack(rows))

    def _convolved(
        self, node: onnx.NodeProto, view: View | None, kernel: np.ndarray, bias: np.ndarray | None = None
    ) -> View:
        name, attributes = node.input[0], attributes_of(node)
        if view is None or (_pads(node) and not view.can_pad):
            self.need_float(name)
            view = self.views[name] = self._quantized(name, kernel.shape[1] * attributes.get("group", 1))
        bias = np.zeros(len(kernel)) if bias is None else bias
        self.operations.append(Convolve(name, view, node.output[0], kernel, bias, attributes))
        return _whole(node.output[0], len(kernel))

    def _rectified(self, node: onnx.NodeProto, view: View) -> View:
        if self.makers.get(node.input[0]) == "Conv" and len(self.readers[node.input[0]]) == 1:
            return view.relu()._replace(can_pad=True)
        if any(reader.op_type == "Conv" and _pads(reader) for reader in self.readers[node.output[0]]):
            # Each channel's zero is at another byte, so a pass of its own brings them all to 0.
            return self._depthwise(node, view, [1, 1], [1, 1]).relu()._replace(can_pad=True)
        return view.relu()

    def _depthwise(self, node: onnx.NodeProto, view: View, window: list[int], strides: list[int]) -> View:
        """Each channel's mean over a window."""
        channels = len(view.gain)
        kernel = np.full((channels, 1, *window), 1 / np.prod(window))
        attributes = {"group": channels, "kernel_shape": window, "strides": strides}
        self.operations.append(
            Convolve(node.input[0], view, node.output[0], kernel, np.zeros(channels), attributes)
        )
        return _whole(node.output[0], channels)

    def _starts_block(self, name: str) -> bool:
        return name in self.from_image and any(
            reader.op_type == "Concat" and "Conv" in map(self.makers.get, reader.input)
            for reader in self.readers[name]
        )

    def _quantized(self, name: str, channels: int) -> View:
        self.operations.append(Quantize(name, output := f"{name}/quantized"))
        return _whole(output, channels)._replace(can_pad=True)

    def _on_bytes(self, node: onnx.NodeProto, inputs: list[View], output: str) -> None:
        stored = [view.stored for view in inputs]
        self.operations.append(helper.make_node(node.op_type, stored, [output], **attributes_of(node)))


def _whole(name: str, channels: int) -> View:
    gain, offset, low, high = (np.full(channels, value) for value in (1.0, 0.0, -np.inf, np.inf))
    return View(bytes_of(name), (name,), gain, offset, low, high)
