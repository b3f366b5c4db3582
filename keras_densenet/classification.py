"""From image files to their most likely labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import keras
import numpy as np

from keras_densenet import inspection
from keras_densenet.densenet import DEFAULT_IMAGE_SIZE
from keras_densenet.errors import InputError, check_integer
from keras_densenet.files import PathLike
from keras_densenet.images import centre_crop, read_image

BATCH_SIZE = 8


@dataclass
class Prediction:
    index: int
    label: str
    probability: float


@dataclass
class Classification:
    """A file's predictions, most likely first, or the reason why it has none."""

    path: str
    predictions: list[Prediction] = field(default_factory=list)
    error: str | None = None


def classify(model: keras.Model, paths: Sequence[PathLike], top: int = 5) -> Iterator[Classification]:
    """Classify image files in order, a batch at a time. An unreadable file does not stop the others."""
    inspection.check_classifier(model)
    check_integer("top", top)
    labels = inspection.labels_of(model)
    height, width, channels = (size or DEFAULT_IMAGE_SIZE for size in model.inputs[0].shape[1:])
    if channels not in (1, 3):
        raise InputError(f"The model takes {channels} channels, and image files give 1 or 3.")

    # Every batch has the same size, so that the model is compiled once.
    pixels = np.zeros((min(BATCH_SIZE, len(paths)), height, width, channels), "float32")
    for start in range(0, len(paths), BATCH_SIZE):
        results = [Classification(str(path)) for path in paths[start : start + BATCH_SIZE]]
        for slot, result in enumerate(results):
            try:
                image = centre_crop(read_image(result.path), height, width)
                pixels[slot] = np.atleast_3d(np.asarray(image.convert("L") if channels == 1 else image))
            except InputError as error:
                result.error = str(error)
        for result, row in zip(results, _probabilities(model, pixels), strict=False):
            if result.error is None:
                best = np.argsort(-row, kind="stable")[:top].tolist()
                result.predictions = [Prediction(index, labels[index], float(row[index])) for index in best]
            yield result


def _probabilities(model: keras.Model, pixels: np.ndarray) -> np.ndarray:
    scores = inspection.call_on_pixels(model.predict_on_batch, model, {"image": pixels})
    return (
        keras.ops.convert_to_numpy(keras.ops.softmax(scores)) if inspection.returns_logits(model) else scores
    )
