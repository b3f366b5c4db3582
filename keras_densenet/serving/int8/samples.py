"""From a user's data to the images that calibrate an 8-bit export, and others that check it."""

import hashlib
import math
import os
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from keras_densenet.classifier.evaluation import labelled_for
from keras_densenet.data.dataset import Dataset, Example, targets_of
from keras_densenet.data.resizing import read_pixels
from keras_densenet.data.scanning import with_pixel_range
from keras_densenet.data.sources import ImageFiles, read_labelled_images
from keras_densenet.data.tables.options import Columns
from keras_densenet.errors import InputError
from keras_densenet.models.spec import ModelSpec
from keras_densenet.questions.reading import read_questions
from keras_densenet.questions.scoring import label_indices
from keras_densenet.questions.words import token_ids
from keras_densenet.serving.sample import Sample

CALIBRATION_IMAGES, CHECK_IMAGES, FEWEST_IMAGES = 128, 512, 4
MAX_PIXELS = 2**27  # They are all held in memory, so very large images are fewer.
MAX_QUESTIONS = 64
UNLABELLED = np.zeros(0, "int32")


class Samples(NamedTuple):
    """Each sample is one image. What it expects is its true labels or answers, or else `UNLABELLED`."""

    calibration: list[Sample]
    held_out: list[Sample]
    why_unlabelled: str | None = None


def read_samples(spec: ModelSpec, data: Any, columns: Columns | None, positive: str | None) -> Samples:
    if spec.output == "features":
        raise InputError("8 bits are for classifiers and VQA models, whose answers can be checked.")
    is_path = isinstance(data, str | os.PathLike)
    if is_path and not os.path.lexists(data):
        raise InputError(f"{data} does not exist. Name data like that which the model will see.")
    if spec.vocabulary:
        return _divided(spec, *_questions(spec, data, columns))
    if spec.output == "answers":
        if is_path:
            raise InputError("Calibrate this model on batches, as `soc.dataset` or `soc.read_dataset` gives.")
        return _divided(spec, _scenes(data))
    try:
        pools, reason = (_labelled(spec, data, columns, positive) if is_path else None), None
    except InputError as error:
        pools, reason = None, str(error)
    if pools:
        return _divided(spec, *pools)
    files = ImageFiles(data, spec.image, columns)
    images = (Sample({"image": files.read(path)[None]}, UNLABELLED) for path in _shuffled(files.paths))
    return _divided(spec, images)._replace(why_unlabelled=reason)


def _shuffled[Item](items: Sequence[Item]) -> list[Item]:
    return random.Random(0).sample(items, len(items))


def _pools(dataset: Dataset) -> list[list[Example]]:
    """The training split, and that which `evaluate` scores. Either may be missing."""
    return [dataset.splits.get(name, []) for name in dict.fromkeys(["train", dataset.split_to_score(None)])]


def _labelled(
    spec: ModelSpec, data: Any, columns: Columns | None, positive: str | None
) -> list[Iterator[Sample]]:
    dataset = read_labelled_images(data, columns)
    image = with_pixel_range(spec.image, [example.path for _, example in dataset.examples()])

    def samples(named: ModelSpec, examples: list[Example]) -> Iterator[Sample]:
        places = {name: place for place, name in enumerate(named.labels)}
        for example in _shuffled(examples):
            targets = targets_of([example], places)
            truth = targets if spec.output == "labels" else targets.argmax(axis=1)
            yield Sample({"image": read_pixels(example.path, image)[None]}, truth)

    return [samples(*labelled_for(spec, dataset, examples, positive)) for examples in _pools(dataset)]


def _questions(spec: ModelSpec, data: Any, columns: Columns | None) -> list[Iterator[Sample]]:
    table = read_questions(data, columns)
    image, places = with_pixel_range(spec.image, table.paths), {path: i for i, path in enumerate(table.paths)}
    tokens, truths = token_ids(table.texts, spec.vocabulary).astype("int32"), label_indices(table, spec)

    def samples(examples: list[Example]) -> Iterator[Sample]:
        for example in _shuffled(examples):
            rows = table.rows[table.rows["image"] == places[example.path]][:MAX_QUESTIONS]
            inputs = {
                "image": read_pixels(example.path, image)[None],
                "questions": tokens[rows["text"]][None],
            }
            yield Sample(inputs, truths[rows["answer"]])

    return [samples(examples) for examples in _pools(table.images)]


def _scenes(batches: Iterable[Any]) -> Iterator[Sample]:
    for inputs, answers in batches:
        images, questions = np.asarray(inputs["image"]), np.asarray(inputs["questions"], "float32")
        for image, asked, truth in zip(images, questions, np.asarray(answers), strict=True):
            yield Sample({"image": image[None], "questions": asked[None]}, truth)


def _divided(spec: ModelSpec, training: Iterable[Sample], scoring: Iterable[Sample] = ()) -> Samples:
    """No image is used twice, and none of one colour at all: it says nothing about real ones."""
    share = min(1.0, MAX_PIXELS / math.prod(spec.image.shape[:2]) / (CALIBRATION_IMAGES + CHECK_IMAGES))
    to_calibrate, to_check = (max(FEWEST_IMAGES, int(share * n)) for n in (CALIBRATION_IMAGES, CHECK_IMAGES))
    seen: set[bytes] = set()

    def is_new(sample: Sample) -> bool:
        image, count = sample.inputs["image"], len(seen)
        if (image != image[0, 0, 0]).any():
            seen.add(hashlib.sha256(image.tobytes()).digest())
        return len(seen) > count

    held_out = list(islice(filter(is_new, scoring), to_check))
    wanted = to_calibrate + (to_check - len(held_out) if len(held_out) < FEWEST_IMAGES else 0)
    calibration = list(islice(filter(is_new, training), wanted))
    if min(len(calibration), len(held_out)) < FEWEST_IMAGES:
        pool = calibration + held_out
        if len(pool) < 2 * FEWEST_IMAGES:
            raise InputError(
                f"Calibrating and checking needs at least {2 * FEWEST_IMAGES} different images that are not "
                f"blank, and the data has {len(pool)}. Give a few hundred like those that the model will see."
            )
        count = min(to_calibrate, len(pool) // 2)
        calibration, held_out = pool[:count], pool[count:]
    return Samples(calibration, held_out)
