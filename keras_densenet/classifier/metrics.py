"""How well a classifier does on labelled files, in all and for each class."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_densenet.classifier.prediction import probabilities
from keras_densenet.data.dataset import Example, check_known, targets_of
from keras_densenet.data.sources import raise_faults, read_listing
from keras_densenet.data.tables import Columns
from keras_densenet.errors import InputError
from keras_densenet.models import inspection
from keras_densenet.utils.types import PathLike

THRESHOLD = 0.5


def evaluate(
    model: keras.Model, data: PathLike, split: str | None = None, columns: Columns | None = None
) -> dict[str, Any]:
    """Score a classifier on a folder or a CSV file, whose classes it must know by name.

    Args:
        split: one of the data's own; by default "test", or else "validation", or else all its images.
    """
    inspection.check_classifier(model)
    listing = read_listing(data, columns)
    split = split or next(name for name in ("test", "validation", "train") if name in listing.splits)
    if split not in listing.splits:
        raise InputError(f"{data} has no {split} split.")
    if listing.multi_label and not inspection.is_multi_label(model):
        raise InputError(
            f"{data} has images with several labels or none, and the model gives each exactly one."
        )
    examples = listing.splits[split]
    check_known(examples, inspection.labels_of(model), f"The images of {data}", "no output in the model")
    return {"split": split if len(listing.splits) > 1 else "all", **score(model, *predict(model, examples))}


def predict(model: keras.Model, examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
    """The 0/1 targets and the model's probabilities, a row for each example."""
    rows, faults = [], []
    for pixels, row in probabilities(model, [example.path for example in examples]):
        rows.append(row)
        if isinstance(pixels, InputError):
            faults.append(str(pixels))
    raise_faults(faults)
    places = {name: place for place, name in enumerate(inspection.labels_of(model))}
    return targets_of(examples, places), np.stack(rows)


def score(model: keras.Model, targets: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """A share that has nothing to count, such as the recall of a class without images, is None."""
    from sklearn import metrics  # Slow to import.

    classes, truth, multi_label = inspection.labels_of(model), targets == 1, inspection.is_multi_label(model)
    said = (
        predicted >= THRESHOLD
        if multi_label
        else predicted.argmax(axis=1)[:, None] == np.arange(len(classes))
    )
    by_class: dict[str, dict[str, Any]] = {}
    for name, has, says, probability in zip(classes, truth.T, said.T, predicted.T, strict=True):
        hits, images, claims = (int(flags.sum()) for flags in (has & says, has, says))
        by_class[name] = {
            "images": images,
            "precision": hits / claims if claims else None,
            "recall": hits / images if images else None,
            "f1": 2 * hits / (images + claims) if images + claims else None,
            "auc": float(metrics.roc_auc_score(has, probability)) if 0 < images < len(has) else None,
        }

    def mean(measure: str) -> float | None:
        values = [each[measure] for each in by_class.values() if each[measure] is not None]
        return float(np.mean(values)) if values else None

    if multi_label:
        overall = {"label_accuracy": float((said == truth).mean()), "mean_f1": mean("f1")}
        confusion = metrics.multilabel_confusion_matrix(truth, said).reshape(-1, 4)[:, ::-1]
    else:
        overall = {"accuracy": float((said & truth).sum() / len(truth)), "balanced_accuracy": mean("recall")}
        confusion = np.zeros((len(classes), len(classes)), int)
        np.add.at(confusion, (truth.argmax(axis=1), said.argmax(axis=1)), 1)
    return {
        **overall,
        "mean_auc": mean("auc"),
        "images": len(truth),
        "classes": by_class,
        "confusion": confusion.tolist(),
    }
