"""Writing a plan as an ONNX graph, in standard operators."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from keras_densenet.serving.int8.calibration import LEVELS, Calibration, calibrate
from keras_densenet.serving.int8.plan import Convolve, Dequantize, Quantize, View, bytes_of, plan
from keras_densenet.serving.int8.weights import LARGEST, round_kernel

ONE, ZERO = np.float32(1), np.uint8(0)
# A clip is left out if it would change no channel by more than this share of the widest one's range.
NEGLIGIBLE = 2e-3
LARGE_MATRIX = 2**16


def quantize(model: onnx.ModelProto, batches: Iterable[dict[str, np.ndarray]]) -> onnx.ModelProto:
    """A copy of a float model whose convolutions run in 8 bits, calibrated on `batches` of its inputs."""
    operations = plan(model.graph)
    writer = _Writer(calibrate(model, operations, batches))
    floats = {name for each in operations if isinstance(each, onnx.NodeProto) for name in each.input}
    matrices = {node.input[1] for node in model.graph.node if node.op_type in ("MatMul", "Gemm")}
    for constant in (each for each in model.graph.initializer if each.name in floats):
        if constant.name in matrices and np.prod(constant.dims) >= LARGE_MATRIX:
            writer.store_matrix(constant)
        else:
            writer.constants.append(constant)
    for operation in operations:
        match operation:
            case Quantize():
                writer.quantize(operation)
            case Dequantize():
                writer.dequantize(operation)
            case Convolve():
                writer.convolve(operation)
            case _:
                writer.nodes.append(operation)
    graph = helper.make_graph(
        writer.nodes, model.graph.name, model.graph.input, model.graph.output, writer.constants
    )
    copy = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    copy.metadata_props.extend(model.metadata_props)
    return copy


def _per_channel(values: np.ndarray, dtype: str) -> np.ndarray:
    return values.astype(dtype).reshape(1, -1, 1, 1)


class _Writer:
    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Append a node, whose inputs are names or arrays. Returns its output's name."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or f"int8/{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, values: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values), f"int8/{len(self.constants)}"))
        return self.constants[-1].name

    def store_matrix(self, constant: onnx.TensorProto) -> None:
        """In 8 bits in the file only: a runtime computes the floats as it loads."""
        matrix = numpy_helper.to_array(constant)
        scale = np.abs(matrix).max(axis=0).clip(1e-12) / LARGEST
        whole = self.node("Cast", np.round(matrix / scale).astype("int8"), to=onnx.TensorProto.FLOAT)
        self.node("Mul", whole, scale, output=constant.name)

    def quantize(self, operation: Quantize) -> None:
        name = operation.output
        step = np.float32(self.calibration.encodings[name].step[0])
        self.node("QuantizeLinear", operation.input, step, self._zero_point(name), output=bytes_of(name))

    def _zero_point(self, name: str) -> np.uint8:
        origin, step = self.calibration.encodings[name]
        return np.uint8(round(-origin[0] / step[0]))

    def dequantize(self, operation: Dequantize) -> None:
        clipped, gain, offset = self._read(operation.input, operation.view)
        scaled = self.node(
            "Mul", self.node("DequantizeLinear", clipped, ONE, ZERO), _per_channel(gain, "float32")
        )
        self.node("Add", scaled, _per_channel(offset, "float32"), output=operation.input)

    def convolve(self, operation: Convolve) -> None:
        name, view, output, kernel, bias, attributes = operation
        clipped, gain, offset = self._read(name, view)
        zero_point = self._zero_point(view.sources[0]) if view.can_pad else ZERO
        offset = offset + gain * zero_point
        mean = np.divide(self.calibration.means[name] - offset, gain, np.zeros_like(gain), where=gain != 0)

        def per_weight(values: np.ndarray) -> np.ndarray:
            groups = attributes.get("group", 1)
            return values.reshape(groups, -1, 1, 1).repeat(len(kernel) // groups, axis=0)

        # From here on, inputs and outputs are counted in bytes.
        origin, step = self.calibration.encodings[output]
        bias = (bias + (kernel * per_weight(offset)).sum(axis=(1, 2, 3)) - origin) / step
        kernel = kernel * per_weight(gain) / step[:, None, None, None]
        whole, scale = round_kernel(kernel, bias)
        # What the rounded weights lose on the average input goes into the bias.
        lost = (kernel - whole * scale[:, None, None, None]) * per_weight(mean.clip(-LEVELS, LEVELS))
        self.node(
            "QLinearConv",
            *(clipped, ONE, zero_point),
            *(whole.astype("int8"), scale.astype("float32"), np.zeros(len(whole), "int8")),
            *(ONE, ZERO, np.round((bias + lost.sum(axis=(1, 2, 3))) / scale).astype("int32")),
            output=bytes_of(output),
            **attributes,
        )

    def _read(self, name: str, view: View) -> tuple[str, np.ndarray, np.ndarray]:
        """Clip a view's bytes. Returns them, and the gain and offset that make floats of them."""
        encodings = [self.calibration.encodings[source] for source in view.sources]
        origin, step = (np.concatenate(part) for part in zip(*encodings, strict=True))
        gain, offset = view.gain * step, view.gain * origin + view.offset
        low, high = np.maximum((view.low - origin) / step, 0), np.minimum((view.high - origin) / step, LEVELS)
        clipped = view.stored
        for kind, exact, end in (("Max", low, 0), ("Min", high, LEVELS)):
            bound = np.round(exact).clip(0, LEVELS)
            if np.abs(gain * (bound - end)).max() > NEGLIGIBLE * LEVELS * np.abs(gain).max():
                clipped = self.node(kind, clipped, _per_channel(bound, "uint8"))
            # Rounding a ReLU's threshold moves its zeros. This keeps the channel's mean.
            offset = offset - gain * (bound - exact) * (1 - self.calibration.nonzero[name])
        return clipped, gain, offset
