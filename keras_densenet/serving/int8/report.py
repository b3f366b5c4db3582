"""Comparing an 8-bit export with the float one, on images that it was not calibrated on."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from keras_densenet.classifier.metrics import thresholds_of
from keras_densenet.data.dataset import UNKNOWN
from keras_densenet.errors import ExportError
from keras_densenet.models.spec import ModelSpec
from keras_densenet.serving.int8.samples import Samples
from keras_densenet.serving.sample import Sample, Served

MAX_LOSS, MAX_CHANGED = 0.02, 0.25


@dataclass(frozen=True)
class Int8Report:
    """An 8-bit export beside the float one of the same format, on images that it was not calibrated on.

    Args:
        method: "static" for calibrated ranges. With "dynamic", LiteRT finds them as it runs.
        size: in bytes.
        milliseconds: the median time for one image, on this machine.
        agreement: the share of answers that are the float export's. Each of several labels is an answer.
        expected_loss: the accuracy that the changed answers cost, if the float probabilities are right.
        accuracy: None without labels. Then `why_unlabelled` may say why the data's were not used.
    """

    method: str
    calibration_images: int
    checked_images: int
    size: int
    float_size: int
    milliseconds: float
    float_milliseconds: float
    agreement: float
    expected_loss: float
    accuracy: float | None
    float_accuracy: float | None
    why_unlabelled: str | None = None


def compare(
    spec: ModelSpec,
    samples: Samples,
    load: Callable[[Path], Served],
    path: Path,
    float_path: Path,
    method: str,
) -> Int8Report:
    """Raises `ExportError` if the 8-bit export is much worse."""
    (ours, seconds), (floats, float_seconds) = (
        _probabilities(spec, load(each), samples.held_out) for each in (path, float_path)
    )
    truth = np.concatenate([sample.expected for sample in samples.held_out])
    said: np.ndarray
    float_said: np.ndarray
    if spec.output == "labels":
        thresholds = thresholds_of(spec)
        said, float_said = ours >= thresholds, floats >= thresholds
        # Summed over an image's labels, since most are plainly absent and would hide the others.
        margins = np.abs(floats - thresholds) / np.where(float_said, 1 - thresholds, thresholds).clip(1e-6)
        losses = (margins * (said != float_said)).sum(axis=1).clip(max=1)
        known = truth != UNKNOWN
    else:
        said, float_said = ours.argmax(axis=1), floats.argmax(axis=1)
        losses = floats.max(axis=1) - floats[np.arange(len(floats)), said]
        known = np.ones(len(truth), bool)
    right = [(each == truth)[known].astype(float) for each in (said, float_said)] if known.any() else None
    agreement, images = float((said == float_said).mean()), len(samples.held_out)

    fault = None
    if not np.isfinite(ours).all():
        fault = "its outputs are not finite"
    elif right and _exceeds(right[1] - right[0], MAX_LOSS):
        fault = f"its accuracy is {right[0].mean():.1%}, against {right[1].mean():.1%}"
    elif _exceeds(losses, MAX_LOSS) or _exceeds((said != float_said).ravel(), MAX_CHANGED):
        fault = f"it changes {1 - agreement:.1%} of the answers"
    if fault:
        raise ExportError(
            f"The 8-bit export is much worse than the float one: on {images:,} images, {fault}. "
            "Calibrate on more images, try the other format, or leave out --int8. Nothing was written."
        )
    accuracy, float_accuracy = (float(each.mean()) for each in right) if right else (None, None)
    return Int8Report(
        method,
        len(samples.calibration),
        images,
        path.stat().st_size,
        float_path.stat().st_size,
        1000 * seconds,
        1000 * float_seconds,
        agreement,
        float(losses.mean()),
        accuracy,
        float_accuracy,
    )


def _exceeds(losses: np.ndarray, limit: float) -> bool:
    """By more than a standard error, so that one unlucky image among few decides nothing."""
    return losses.mean() - losses.std() / np.sqrt(max(1, len(losses) - 1)) > limit


def _probabilities(spec: ModelSpec, serve: Served, samples: Sequence[Sample]) -> tuple[np.ndarray, float]:
    """A row for each image or question, and the median seconds for an image."""
    rows, seconds = [], []
    for sample in samples:
        batch, began = sample.batch(), time.perf_counter()
        outputs = serve(batch)
        seconds.append(time.perf_counter() - began)
        rows.append(outputs.reshape(-1, outputs.shape[-1]))
    return keras.ops.convert_to_numpy(spec.probabilities(np.concatenate(rows))), float(np.median(seconds))
