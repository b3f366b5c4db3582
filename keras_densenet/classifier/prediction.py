"""Classifying image files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import keras
import numpy as np

from keras_densenet.classifier.gradcam import GradCam, draw_explanation
from keras_densenet.data.folders import images_in
from keras_densenet.data.images import read_pixels
from keras_densenet.errors import InputError, check_integer
from keras_densenet.models import inspection
from keras_densenet.utils.prefetch import prefetch_map
from keras_densenet.utils.types import PathLike

# Eight images of 224×224, whose maps suit a CPU's cache.
BATCH_PIXELS = 8 * 224**2
MAX_BATCH_IMAGES = 64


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
    explanation: str | None = None


def classify(
    model: keras.Model, paths: PathLike | Iterable[PathLike], top: int = 5, explain: PathLike | None = None
) -> Iterator[Classification]:
    """Classify image files, and the images below folders, in order. A bad file does not stop the others.

    >>> for result in kd.classify(model, ["photos/red/0.png"], top=2):
    ...     print(result.path, len(result.predictions))
    photos/red/0.png 2

    Args:
        explain: a folder that gets, for each image, a Grad-CAM heat map of its first label.
    """
    inspection.check_classifier(model)
    check_integer("top", top)
    labels, files = inspection.labels_of(model), _files(paths)
    grad_cam = GradCam(model) if explain else None
    for path, (pixels, row) in zip(files, probabilities(model, files), strict=True):
        if isinstance(pixels, InputError):
            yield Classification(str(path), error=str(pixels))
            continue
        best = np.argsort(-row, kind="stable")[:top].tolist()
        result = Classification(
            str(path), [Prediction(index, labels[index], float(row[index])) for index in best]
        )
        if explain and grad_cam:
            heat = grad_cam({"image": pixels[None]}, best[:1])[0]
            caption = f"{labels[best[0]]} ({row[best[0]]:.1%})"
            result.explanation = str(draw_explanation(explain, Path(path).stem, pixels, heat, caption))
        yield result


def _files(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    files: list[PathLike] = []
    for path in paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]:
        # A folder without images stands for itself, and so gets a message.
        files += (list(images_in(Path(path))) if Path(path).is_dir() else []) or [path]
    return files


def probabilities(
    model: keras.Model, files: Sequence[PathLike]
) -> Iterator[tuple[np.ndarray | InputError, np.ndarray]]:
    """For each file, its pixels or the reason why it has none, and the model's probabilities."""
    shape = inspection.image_shape(model)
    if shape[2] not in (1, 3):
        raise InputError(f"The model takes {shape[2]} channels, and image files give 1 or 3.")

    def read(path: PathLike) -> np.ndarray | InputError:
        try:
            return read_pixels(path, shape)
        except InputError as error:
            return error

    # Every batch has the same size, so that the model is compiled once.
    size = max(1, min(BATCH_PIXELS // (shape[0] * shape[1]), MAX_BATCH_IMAGES, len(files)))
    batch, images = np.zeros((size, *shape), "float32"), prefetch_map(read, files, ahead=size)
    while chunk := list(islice(images, size)):
        for slot, pixels in enumerate(chunk):
            batch[slot] = 0 if isinstance(pixels, InputError) else pixels
        scores = inspection.call_on_pixels(model.predict_on_batch, model, {"image": batch})
        if inspection.returns_logits(model):
            scores = keras.ops.convert_to_numpy(keras.ops.softmax(scores))
        yield from zip(chunk, scores, strict=False)
