"""Classifying image files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import keras
import numpy as np

from keras_densenet.classifier.gradcam import GradCam, draw_explanation
from keras_densenet.data.folders import images_in
from keras_densenet.data.resizing import read_pixels
from keras_densenet.errors import InputError, check_integer
from keras_densenet.models.spec import ModelSpec, classifier_spec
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
    model: keras.Model,
    paths: PathLike | Iterable[PathLike],
    top: int = 5,
    explain: PathLike | None = None,
    *,
    scaling: str | None = None,
    label: str | None = None,
) -> Iterator[Classification]:
    """Classify image files, and the images below folders, in order. A bad file does not stop the others.

    >>> for result in kd.classify(model, ["photos/red/0.png"], top=2):
    ...     print(result.path, len(result.predictions))
    photos/red/0.png 2

    Args:
        explain: a folder that gets a Grad-CAM heat map for each image.
        scaling: for a model that does not scale its own input, what it was trained on: "imagenet" for
            `preprocess_input`, "unit" for 0–1, or "none" for 0–255.
        label: the label that the heat maps explain; by default, each image's first.
    """
    check_integer("top", top)
    spec, files = classifier_spec(model, scaling), _files(paths)
    wanted = None if label is None else spec.index_of(label)
    explainer = GradCam(model, spec) if explain else None

    def classified(path: PathLike, pixels: np.ndarray | InputError, row: np.ndarray) -> Classification:
        if isinstance(pixels, InputError):
            return Classification(str(path), error=str(pixels))
        best = np.argsort(-row, kind="stable")[:top].tolist()
        result = Classification(
            str(path), [Prediction(each, spec.labels[each], float(row[each])) for each in best]
        )
        if explain and explainer:
            index = best[0] if wanted is None else wanted
            heat = explainer.heat_maps({"image": pixels[None]}, [index])[0]
            caption = f"{spec.labels[index]} ({row[index]:.1%})"
            result.explanation = str(draw_explanation(explain, Path(path).stem, pixels, heat, caption))
        return result

    return (
        classified(path, *each) for path, each in zip(files, probabilities(model, spec, files), strict=True)
    )


def _files(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    files: list[PathLike] = []
    for path in paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]:
        # A folder without images stands for itself, and so gets a message.
        files += (list(images_in(Path(path))) if Path(path).is_dir() else []) or [path]
    return files


def probabilities(
    model: keras.Model, spec: ModelSpec, files: Sequence[PathLike]
) -> Iterator[tuple[np.ndarray | InputError, np.ndarray]]:
    """For each file, its pixels or the reason why it has none, and the model's probabilities."""
    shape = spec.image.shape
    if shape[2] not in (1, 3):
        raise InputError(f"The model takes {shape[2]} channels, and image files give 1 or 3.")

    def read(path: PathLike) -> np.ndarray | InputError:
        try:
            return read_pixels(path, spec.image)
        except InputError as error:
            return error

    # Every batch has the same size, so that the model is compiled once.
    size = max(1, min(BATCH_PIXELS // (shape[0] * shape[1]), MAX_BATCH_IMAGES, len(files)))
    batch, images = np.zeros((size, *shape), "float32"), prefetch_map(read, files, ahead=size)
    while chunk := list(islice(images, size)):
        for slot, pixels in enumerate(chunk):
            batch[slot] = 0 if isinstance(pixels, InputError) else pixels
        outputs = model.predict_on_batch(spec.model_inputs({"image": batch})).astype("float32")
        scores = keras.ops.convert_to_numpy(spec.probabilities(outputs))
        yield from zip(chunk, scores, strict=False)
