"""Predictions as a CSV file."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from keras_densenet.classifier.metrics import MAX_TABULATED_CLASSES, thresholds_of
from keras_densenet.models.spec import ModelSpec
from keras_densenet.utils.files import write_csv
from keras_densenet.utils.types import PathLike

OWN_COLUMNS = ("path", "split", "truth", "predicted")
TOP = 5


def predicted_labels(spec: ModelSpec, row: np.ndarray) -> list[str]:
    if spec.output != "labels":
        return [spec.labels[row.argmax()]]
    return [spec.labels[index] for index in np.flatnonzero(row >= thresholds_of(spec))]


def write_predictions(
    path: PathLike, spec: ModelSpec, columns: Sequence[str], rows: Iterable[tuple[Sequence[str], np.ndarray]]
) -> None:
    """A row is the cells for `columns`, and the probabilities. Of very many classes, five are kept."""
    every = len(spec.labels) <= MAX_TABULATED_CLASSES
    headings = [f"score of {name}" if name in OWN_COLUMNS else name for name in spec.labels]
    if not every:
        headings = [f"{kind} {rank}" for rank in range(1, TOP + 1) for kind in ("label", "score")]

    def scores(row: np.ndarray) -> list[object]:
        if every:
            return [float(f"{value:.6g}") for value in row.tolist()]
        best = sorted(np.argpartition(-row, TOP)[:TOP], key=lambda index: -row[index])
        return [cell for index in best for cell in (spec.labels[index], float(f"{row[index]:.6g}"))]

    body = ([*cells, "|".join(predicted_labels(spec, row)), *scores(row)] for cells, row in rows)
    write_csv(path, itertools.chain([[*columns, "predicted", *headings]], body))
