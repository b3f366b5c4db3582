"""Scoring a trained classifier on labelled images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_densenet.classifier.metrics import Predictions, score
from keras_densenet.classifier.prediction import probabilities, readable_rows
from keras_densenet.classifier.run_data import with_splits_of_run
from keras_densenet.data.dataset import Dataset, Example, check_known, in_spelling_of
from keras_densenet.data.resizing import read_pixels
from keras_densenet.data.scanning import with_pixel_range
from keras_densenet.data.sources import read_labelled_images
from keras_densenet.data.tables.options import Columns
from keras_densenet.errors import InputError
from keras_densenet.models.spec import ModelSpec, classifier_spec
from keras_densenet.utils.types import PathLike

NO_AND_YES = {("0", "1"), ("no", "yes"), ("false", "true"), ("negative", "positive")}


def evaluate(
    model: keras.Model,
    data: PathLike,
    split: str | None = None,
    columns: Columns | None = None,
    *,
    scaling: str | None = None,
    positive: str | None = None,
    run: PathLike | None = None,
) -> dict[str, Any]:
    """Score a classifier on a folder or a CSV file, whose classes it must know by name.

    >>> kd.evaluate(model, "photos")["classes"]["red"]["images"]
    4

    Args:
        split: by default "test", or else "validation", or else all images.
        scaling: as for `classify`.
        positive: for a model with one unit, the class that it says yes to, where the names leave that open.
        run: the folder of the run that trained the model. It gives the splits that `finetune` made itself.
    """
    spec, dataset = classifier_spec(model, scaling), read_labelled_images(data, columns)
    if (
        run
        and split
        and "validation" not in dataset.splits
        and split != "test"
        and (own := with_splits_of_run(dataset, Path(run)))
    ):
        dataset = own
    split = dataset.split_to_score(split)
    spec, examples = labelled_for(spec, dataset, dataset.splits[split], positive)
    paths = [example.path for example in examples]
    rows = readable_rows(
        probabilities(model, spec, paths, partial(read_pixels, spec=with_pixel_range(spec.image, paths)))
    )
    return {"split": split if len(dataset.splits) > 1 else "all", **score(Predictions(spec, examples, rows))}


def labelled_for(
    spec: ModelSpec, dataset: Dataset, examples: Sequence[Example], positive: str | None
) -> tuple[ModelSpec, list[Example]]:
    """The spec and a dataset's examples, with the same names for their labels."""
    if dataset.multi_label and spec.output != "labels":
        raise InputError(
            f"{dataset.source} has images with several labels or none, and the model gives each exactly one."
        )
    examples = in_spelling_of(spec.labels, examples)
    if spec.output == "labels" and len(headings := dataset.columns.get("labels", ())) > 1:
        # The table says nothing about a label that it has no column for.
        absent = tuple(label for label in spec.labels if label not in headings)
        examples = [example._replace(unknown=example.unknown + absent) for example in examples]
    if spec.output == "binary":
        spec = replace(spec, labels=_binary_labels(spec, examples, positive))
    check_known(examples, spec.labels, f"The images of {dataset.source}", "no output in the model")
    return spec, examples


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
