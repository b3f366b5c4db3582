"""Measuring a float graph's tensors, and choosing the range that each channel's bytes cover."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from keras_densenet.serving.int8.plan import Convolve, Dequantize, Operation, Quantize

LEVELS = 255
# New images exceed the calibration's extremes, and clipping costs more than coarser steps do.
MARGIN = 1.25
# A channel that the calibration images hardly excite still gets this share of its map's median range.
SMALLEST_RANGE = 0.5
# How each statistic is reduced over an image's positions, and then over the images.
REDUCTIONS: dict[str, tuple[str, Callable[..., np.ndarray]]] = {
    "min": ("ReduceMin", np.min),
    "max": ("ReduceMax", np.max),
    "mean": ("ReduceMean", np.mean),
    "nonzero": ("ReduceMean", np.mean),
}


class Encoding(NamedTuple):
    """In each channel, the byte q stands for `origin + step * q`."""

    origin: np.ndarray
    step: np.ndarray


class Calibration(NamedTuple):
    """The encoding of each stored tensor; and of each that is read, its channels' means and nonzero share."""

    encodings: dict[str, Encoding]
    means: dict[str, np.ndarray]
    nonzero: dict[str, np.ndarray]


def calibrate(
    model: onnx.ModelProto, operations: Sequence[Operation], batches: Iterable[dict[str, np.ndarray]]
) -> Calibration:
    stored = [each for each in operations if isinstance(each, Quantize | Convolve)]
    read = [each for each in operations if isinstance(each, Dequantize | Convolve)]
    floats = {each.output: each.input if isinstance(each, Quantize) else each.output for each in stored}
    wanted = {(name, kind) for name in floats.values() for kind in ("min", "max")}
    wanted |= {(each.input, kind) for each in read for kind in ("mean", "nonzero")}
    seen = _measure(model, sorted(wanted), batches)
    channels = {output: len(seen[name, "max"]) for output, name in floats.items()}

    # No reader can tell apart the values beyond all of their clips.
    lows, highs = ({name: np.full(size, end) for name, size in channels.items()} for end in (np.inf, -np.inf))
    for view in (each.view for each in read):
        cuts = np.cumsum([channels[name] for name in view.sources])[:-1]
        for name, low, high in zip(
            view.sources, np.split(view.low, cuts), np.split(view.high, cuts), strict=True
        ):
            lows[name], highs[name] = np.minimum(lows[name], low), np.maximum(highs[name], high)

    encodings = {}
    for each in stored:
        name = floats[each.output]
        low, high = MARGIN * seen[name, "min"].clip(max=0), MARGIN * seen[name, "max"].clip(0)
        if isinstance(each, Quantize):
            encodings[each.output] = _for_all_channels(low, high)
        else:
            encodings[each.output] = _for_each_channel(low, high, lows[each.output], highs[each.output])
    means, nonzero = ({each.input: seen[each.input, kind] for each in read} for kind in ("mean", "nonzero"))
    return Calibration(encodings, means, nonzero)


def _for_all_channels(low: np.ndarray, high: np.ndarray) -> Encoding:
    """With a byte for exactly 0."""
    step = (high.max() - low.min()) / LEVELS or 1.0
    return Encoding(np.full(len(low), step * np.round(low.min() / step)), np.full(len(low), step))


def _for_each_channel(low: np.ndarray, high: np.ndarray, floor: np.ndarray, ceiling: np.ndarray) -> Encoding:
    low = np.maximum(low, np.minimum(floor, high))
    widths = np.maximum(np.minimum(high, ceiling) - low, 0)
    usual = np.median(widths[widths > 0]) if widths.any() else 1.0
    return Encoding(low, np.maximum(widths, SMALLEST_RANGE * usual) / LEVELS)


def _measure(
    model: onnx.ModelProto, wanted: Sequence[tuple[str, str]], batches: Iterable[dict[str, np.ndarray]]
) -> dict[tuple[str, str], np.ndarray]:
    """For each tensor and statistic, a value for each channel. The graph reduces them, so no map is kept."""
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    del probed.graph.output[:]
    for name, kind in wanted:
        output = f"{name}/{kind}"
        if kind == "nonzero":
            probed.graph.node.append(helper.make_node("Sign", [name], [name := f"{name}/sign"]))
        probed.graph.node.append(
            helper.make_node(REDUCTIONS[kind][0], [name], [output], axes=[2, 3], keepdims=0)
        )
        probed.graph.output.append(helper.make_empty_tensor_value_info(output))
    session = onnxruntime.InferenceSession(probed.SerializeToString(), providers=["CPUExecutionProvider"])
    runs = [session.run(None, batch) for batch in batches]
    return {
        (name, kind): REDUCTIONS[kind][1](np.concatenate(rows), axis=0).astype(float)
        for (name, kind), rows in zip(wanted, zip(*runs, strict=True), strict=True)
    }
