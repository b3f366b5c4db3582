"""A classifier's pictures: the confusion matrix, ROC and precision-recall curves, and its mistakes."""

import heapq
import math
import textwrap
from typing import Any

import numpy as np

from keras_densenet.classifier.metrics import Predictions, auc
from keras_densenet.data.dataset import UNKNOWN, Example
from keras_densenet.data.resizing import read_pixels
from keras_densenet.utils.plots import figure_at
from keras_densenet.utils.types import PathLike

MAX_NAMED_CLASSES = 40
MAX_CURVES = 10
SHEET_ROWS, SHEET_COLUMNS = 4, 6
OUTCOMES = ("found", "missed", "false alarm", "rightly absent")


def draw_confusion(path: PathLike, scores: dict[str, Any], title: str) -> None:
    """A row for each true class, shaded by its shares. With several labels an image, a label's outcomes."""
    counts, multi_label = np.array(scores["confusion"]), "label_accuracy" in scores
    rows = [textwrap.fill(name, 24, max_lines=2) for name in scores["classes"]]
    columns = OUTCOMES if multi_label else rows
    groups = counts.reshape(len(rows), 2 if multi_label else 1, -1)
    shares = (groups / np.maximum(groups.sum(axis=2, keepdims=True), 1)).reshape(counts.shape)
    height, width = (3 + 0.42 * min(side, MAX_NAMED_CLASSES) for side in counts.shape)
    with figure_at(path, width + 1, height) as figure:
        axes = figure.subplots()
        axes.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto")
        axes.set(
            title=title, xlabel="" if multi_label else "predicted", ylabel="label" if multi_label else "true"
        )
        if len(rows) <= MAX_NAMED_CLASSES:
            axes.set_yticks(range(len(rows)), rows)
            axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right", rotation_mode="anchor")
            for row, column in zip(*np.nonzero(counts), strict=True):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(
                    column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8
                )


def draw_roc(path: PathLike, predictions: Predictions, title: str) -> None:
    """Each class against the others. Of many classes, it shows those with the lowest AUC."""
    from sklearn import metrics  # Slow to import.

    scored = (
        (auc(*column), name, column)
        for name, column in zip(predictions.spec.labels, predictions.columns(), strict=True)
    )
    shown = heapq.nsmallest(
        MAX_CURVES, (each for each in scored if each[0] is not None), key=lambda each: each[:2]
    )
    with figure_at(path, 12, 4.6) as figure:
        roc, precision_recall = figure.subplots(1, 2)
        for area, name, column in sorted(shown, key=lambda each: each[1]):
            # matplotlib hides a label that starts with an underscore.
            roc.plot(*metrics.roc_curve(*column)[:2], label=f" {_short(name)} ({area:.3f})")
            precision_recall.step(*metrics.precision_recall_curve(*column)[1::-1], where="post")
        roc.plot([0, 1], [0, 1], ":", color="0.7")
        limits = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
        roc.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate", **limits)
        precision_recall.set(title="Precision and recall", xlabel="recall", ylabel="precision", **limits)
        if shown:
            figure.legend(loc="outside right center", title="Class (AUC)")
        figure.suptitle(
            title
            + f": the {MAX_CURVES} classes with the lowest AUC" * (len(predictions.spec.labels) > MAX_CURVES)
        )


def most_confident_mistakes(predictions: Predictions) -> list[tuple[Example, str]]:
    """The worst examples, each with a caption."""
    labels, thresholds, mistakes = predictions.spec.labels, predictions.thresholds(), []
    rows = (row for block in predictions.row_blocks() for row in zip(*block, strict=True))
    for example, (targets, row) in zip(predictions.examples, rows, strict=True):
        if predictions.multi_label:
            wrong = ((row >= thresholds) != (targets == 1)) & (targets != UNKNOWN)
            index = int(np.argmax(np.where(wrong, np.abs(row - targets), -1)))
            verb = "missed" if targets[index] else "found"
        else:
            index = int(row.argmax())
            wrong, verb = np.array(targets[index] != 1), "said"
        if wrong.any():
            caption = f"{verb} {_short(labels[index])} ({row[index]:.0%})"
            mistakes.append((abs(row[index] - targets[index]), example, caption))
    return [
        each[1:] for each in heapq.nlargest(SHEET_ROWS * SHEET_COLUMNS, mistakes, key=lambda each: each[0])
    ]


def draw_mistakes(path: PathLike, predictions: Predictions, title: str) -> None:
    """The most confident mistakes, as the model saw them. Wrong labels in the data show up here first."""
    mistakes = most_confident_mistakes(predictions)
    rows = math.ceil(len(mistakes) / SHEET_COLUMNS)
    with figure_at(path, 2.1 * SHEET_COLUMNS, 0.5 + 2.75 * rows) as figure:
        figure.suptitle(f"{title}: {'the most confident mistakes' if mistakes else 'no mistakes'}")
        for place, (example, caption) in enumerate(mistakes, start=1):
            axes = figure.add_subplot(rows, SHEET_COLUMNS, place)
            pixels = read_pixels(example.path, predictions.spec.image)
            axes.imshow(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
            name, truth = "/".join(example.path.parts[-2:])[-26:], _short(", ".join(example.labels) or "none")
            axes.set_title(f"{name}\nis {truth}\n{caption}", fontsize=9)
            axes.set(xticks=[], yticks=[])


def _short(text: str, length: int = 18) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
