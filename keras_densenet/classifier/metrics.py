"""A classifier's scores: accuracy, precision, recall, F1, AUC, the confusion matrix and thresholds."""

import itertools
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import h5py
import numpy as np

from keras_densenet.data.dataset import UNKNOWN, Example, targets_of
from keras_densenet.models.spec import ModelSpec

THRESHOLD = 0.5
# Probabilities are handled this many at a time. More than a few blocks of them go to a temporary file.
BLOCK_ELEMENTS = 2**23
# With more classes, a matrix of them all gives way to a list of its entries.
MAX_TABULATED_CLASSES = 1000


def thresholds_of(spec: ModelSpec) -> np.ndarray:
    return np.array(spec.thresholds or [THRESHOLD] * len(spec.labels), "float32")


class Predictions:
    """A model's probabilities for labelled examples: a row for each example, and a column for each label."""

    def __init__(self, spec: ModelSpec, examples: Sequence[Example], rows: Iterable[np.ndarray]) -> None:
        self.spec, self.examples, self.multi_label = spec, examples, spec.output == "labels"
        shape, step = (len(examples), len(spec.labels)), max(1, BLOCK_ELEMENTS // len(spec.labels))
        if math.prod(shape) <= 4 * BLOCK_ELEMENTS:
            self.values = np.empty(shape, "float32")
        else:
            file = h5py.File(tempfile.TemporaryFile(), "w")  # noqa: SIM115
            self.values = file.create_dataset(
                "values", shape, "float32", chunks=(min(step, shape[0], 256), min(shape[1], 256))
            )
        self._row_ranges = [slice(start, start + step) for start in range(0, len(examples), step)]
        rows = iter(rows)
        for part in self._row_ranges:
            self.values[part] = np.stack(list(itertools.islice(rows, step)))
        next(rows, None)  # Lets a generator end, and raise what it has found.

    def thresholds(self) -> np.ndarray:
        return thresholds_of(self.spec)

    def row_blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The targets and probabilities of some examples at a time."""
        places = {name: place for place, name in enumerate(self.spec.labels)}
        return ((targets_of(self.examples[part], places), self.values[part]) for part in self._row_ranges)

    def columns(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each label, whether each example has it, and its probability. Uncertain ones are left out."""
        step = max(1, BLOCK_ELEMENTS // len(self.examples))
        for start in range(0, len(self.spec.labels), step):
            places = {name: place for place, name in enumerate(self.spec.labels[start : start + step])}
            block = np.ascontiguousarray(self.values[:, start : start + step].T)
            for targets, values in zip(
                np.ascontiguousarray(targets_of(self.examples, places).T), block, strict=False
            ):
                yield targets[targets != UNKNOWN] == 1, values[targets != UNKNOWN]


def auc(has: np.ndarray, values: np.ndarray) -> float | None:
    """The chance that an image with the label scores above one without it, by the Mann-Whitney statistic."""
    if has.all() or not has.any():
        return None
    without = np.sort(values[~has])
    below = sum(np.searchsorted(without, values[has], side).sum() for side in ("left", "right")) / 2
    return float(below / (has.sum() * len(without)))


def score(predictions: Predictions) -> dict[str, Any]:
    """Overall and per-class scores. An undefined one, such as the recall of an absent class, is None."""
    labels, columns = predictions.spec.labels, predictions.columns()
    if predictions.multi_label:
        outcomes, aucs = [], []
        for (has, values), threshold in zip(columns, predictions.thresholds(), strict=True):
            says = values >= threshold
            outcomes.append(
                [int(each.sum()) for each in (has & says, has & ~says, ~has & says, ~has & ~says)]
            )
            aucs.append(auc(has, values))
        hits, misses, false_alarms, rejections = np.array(outcomes).T
        images, claims, confusion = hits + misses, hits + false_alarms, {"confusion": outcomes}
    else:
        aucs = [auc(*column) for column in columns]
        truth, said = np.concatenate(
            [np.argmax(block, axis=-1) for block in predictions.row_blocks()], axis=1
        )
        hits, images, claims = (
            np.bincount(each, minlength=len(labels)) for each in (truth[truth == said], truth, said)
        )
        confusion = _confusion(truth, said, len(labels))

    def ratio(part: float, whole: float) -> float | None:
        return float(part / whole) if whole else None

    by_class: dict[str, dict[str, Any]] = {
        name: {
            "images": int(count),
            "precision": ratio(hit, claim),
            "recall": ratio(hit, count),
            "f1": ratio(2 * hit, count + claim),
            "auc": area,
        }
        for name, hit, count, claim, area in zip(labels, hits, images, claims, aucs, strict=True)
    }

    def mean(measure: str) -> float | None:
        values = [each[measure] for each in by_class.values() if each[measure] is not None]
        return ratio(sum(values), len(values))

    if predictions.multi_label:
        overall = {
            "label_accuracy": ratio((hits + rejections).sum(), int(np.sum(outcomes))),
            "mean_f1": mean("f1"),
        }
    else:
        overall = {"accuracy": ratio(hits.sum(), images.sum()), "balanced_accuracy": mean("recall")}
    return {
        **overall,
        "mean_auc": mean("auc"),
        "images": len(predictions.examples),
        "classes": by_class,
        **confusion,
    }


def _confusion(truth: np.ndarray, said: np.ndarray, classes: int) -> dict[str, Any]:
    if classes <= MAX_TABULATED_CLASSES:
        return {
            "confusion": np.bincount(truth * classes + said, minlength=classes**2)
            .reshape(classes, -1)
            .tolist()
        }
    pairs = Counter(zip(truth.tolist(), said.tolist(), strict=True))
    return {"confusion_entries": [[*pair, count] for pair, count in sorted(pairs.items())]}


def best_thresholds(predictions: Predictions) -> list[float]:
    """For each label, the threshold with the highest F1, halfway between two probabilities."""
    thresholds = []
    for has, values in predictions.columns():
        if has.all() or not has.any():
            thresholds.append(THRESHOLD)
            continue
        levels = np.unique(values)
        hits, claims = (len(each) - np.searchsorted(np.sort(each), levels) for each in (values[has], values))
        best = int(np.argmax(hits / (claims + has.sum())))
        middle = (levels[best] + (levels[best - 1] if best else 0)) / 2
        thresholds.append(float(middle if not best or middle > levels[best - 1] else levels[best]))
    return thresholds
