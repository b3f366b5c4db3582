"""A classifier's loss and scores: accuracy, precision, recall, F1, AUC and the confusion matrix."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_densenet.classifier.prediction import probabilities
from keras_densenet.data.dataset import Dataset, Example, check_known, targets_of
from keras_densenet.data.folders import read_labelled_images
from keras_densenet.data.images import raise_unreadable
from keras_densenet.data.tables import Columns
from keras_densenet.errors import InputError
from keras_densenet.models.spec import ModelSpec, classifier_spec, spec_of
from keras_densenet.utils.types import PathLike, Tensor

THRESHOLD = 0.5
NO_AND_YES = {("0", "1"), ("no", "yes"), ("false", "true"), ("negative", "positive")}


def evaluate(
    model: keras.Model,
    data: PathLike,
    split: str | None = None,
    columns: Columns | None = None,
    *,
    scaling: str | None = None,
    positive: str | None = None,
) -> dict[str, Any]:
    """Score a classifier on a folder or a CSV file, whose classes it must know by name.

    >>> kd.evaluate(model, "photos")["classes"]["red"]["images"]
    4

    Args:
        split: one of the data's own; by default "test", or else "validation", or else all its images.
        scaling: as for `classify`.
        positive: for a model with one unit, the class that it says yes to, where the names leave that open.
    """
    spec = classifier_spec(model, scaling)
    dataset = read_labelled_images(data, columns)
    split = split or next(name for name in ("test", "validation", "train") if name in dataset.splits)
    if split not in dataset.splits:
        raise InputError(f"{data} has no {split} split.")
    if dataset.multi_label and spec.output != "labels":
        raise InputError(
            f"{data} has images with several labels or none, and the model gives each exactly one."
        )
    examples = dataset.splits[split]
    if spec.output == "binary":
        spec = replace(spec, labels=_binary_labels(spec, examples, positive))
    check_known(examples, spec.labels, f"The images of {data}", "no output in the model")
    return {
        "split": split if len(dataset.splits) > 1 else "all",
        **score(spec, *predict(model, spec, examples)),
    }


def _binary_labels(spec: ModelSpec, examples: Sequence[Example], positive: str | None) -> tuple[str, ...]:
    """The data's names for a yes-or-no model's two answers."""
    found = sorted({label for example in examples for label in example.labels})
    if positive is None and (set(found) <= set(spec.labels) or len(found) > 2):
        return spec.labels
    yes = [name for name in found if name == (positive or spec.labels[1])]
    if positive is None and tuple(name.casefold() for name in found) in NO_AND_YES:
        yes = found[1:]
    if not yes:
        raise InputError(
            f"The model says yes or no. Name the class that yes means with --positive: {' or '.join(found)}."
        )
    return next((name for name in found if name not in yes), spec.labels[0]), yes[0]


def predict(
    model: keras.Model, spec: ModelSpec, examples: Sequence[Example]
) -> tuple[np.ndarray, np.ndarray]:
    """The 0/1 targets and the model's probabilities, a row for each example."""
    rows, faults = [], []
    for pixels, row in probabilities(model, spec, [example.path for example in examples]):
        rows.append(row)
        if isinstance(pixels, InputError):
            faults.append(str(pixels))
    raise_unreadable(faults)
    places = {name: place for place, name in enumerate(spec.labels)}
    return targets_of(examples, places), np.stack(rows)


def score(spec: ModelSpec, targets: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Overall and per-class scores. An undefined one, such as the recall of an absent class, is None."""
    from sklearn import metrics  # Slow to import.

    classes, truth, multi_label = spec.labels, targets == 1, spec.output == "labels"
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


class Objective:
    def __init__(self, dataset: Dataset, class_weights: bool) -> None:
        self._dataset = dataset
        train = dataset.splits["train"]
        counts = Counter(label for example in train for label in example.labels)
        having = np.array([counts[name] for name in dataset.classes], "float32")
        self._present = self._absent = np.ones_like(having)
        if class_weights and dataset.multi_label:
            self._present, self._absent = (
                len(train) / (2 * np.maximum(each, 1)) for each in (having, len(train) - having)
            )
        elif class_weights:
            self._present = len(train) / (len(having) * having)

        self.accuracy = "label_accuracy" if dataset.multi_label else "accuracy"
        self.score = "balanced_accuracy" if class_weights else "accuracy"
        if dataset.multi_label:
            self.score = "mean_auc"

    def loss(self, targets: Tensor, predicted: Tensor) -> Tensor:
        if not self._dataset.multi_label:
            return (
                ops.categorical_crossentropy(targets, predicted)
                * ops.matmul(targets, self._present[:, None])[:, 0]
            )
        weights = ops.where(targets > 0, self._present, self._absent)
        return ops.mean(weights * ops.binary_crossentropy(targets, predicted), axis=-1)

    def metric(self) -> keras.Metric:
        kind = (
            keras.metrics.BinaryAccuracy if self._dataset.multi_label else keras.metrics.CategoricalAccuracy
        )
        return kind(name=self.accuracy)

    def validate(self, model: keras.Model) -> dict[str, float]:
        """Keras's metrics have no mean recall, and their AUC counts a label without images as 0."""
        spec = spec_of(model)
        targets, predicted = predict(model, spec, self._dataset.splits["validation"])
        loss = float(ops.mean(self.loss(*map(ops.convert_to_tensor, (targets, predicted)))))
        scores = score(spec, targets, predicted)
        # Where no label is both present and absent, an AUC is chance.
        return {"loss": loss, "mean_auc": 0.5} | {
            name: value for name, value in scores.items() if isinstance(value, float)
        }
