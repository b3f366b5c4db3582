"""The picture of a confusion matrix."""

import textwrap
from typing import Any

import numpy as np

from keras_densenet.utils.plots import figure_at
from keras_densenet.utils.types import PathLike

MAX_NAMED_CLASSES = 40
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
