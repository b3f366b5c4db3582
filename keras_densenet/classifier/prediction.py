"""Classifying image files."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import keras
import numpy as np

from keras_densenet.classifier.gradcam import draw_explanation, explainer_for
from keras_densenet.classifier.predictions_table import predicted_labels, write_predictions
from keras_densenet.data.resizing import ImageSpec
from keras_densenet.data.scanning import raise_unreadable
from keras_densenet.data.sources import ImageFiles
from keras_densenet.data.tables.options import Columns
from keras_densenet.errors import InputError, check_integer
from keras_densenet.models.spec import ModelSpec, classifier_spec
from keras_densenet.utils.files import check_absent
from keras_densenet.utils.prefetch import prefetch_map
from keras_densenet.utils.types import PathLike

type Reader = Callable[[PathLike], np.ndarray]
type Result = tuple[np.ndarray | InputError, np.ndarray]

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
    """A file's predictions, most likely first, or the reason why it has none.

    For a model with several labels an image, `present` has those that reach their threshold.
    """

    path: str
    predictions: list[Prediction] = field(default_factory=list)
    error: str | None = None
    explanation: str | None = None
    present: list[str] | None = None


def classify(
    model: keras.Model,
    paths: PathLike | Iterable[PathLike],
    top: int = 5,
    explain: PathLike | None = None,
    *,
    scaling: str | None = None,
    label: int | str | None = None,
    columns: Columns | None = None,
) -> Iterator[Classification]:
    """Classify image files, folders of them and tables of them, in order. A bad file stops no other.

    >>> for result in kd.classify(model, ["photos/red/0.png"], top=2):
    ...     print(result.path, len(result.predictions))
    photos/red/0.png 2

    Args:
        explain: a folder that gets a Grad-CAM heat map for each image.
        scaling: for a model that does not scale its own input, what it was trained on: "imagenet" for
            `preprocess_input`, "unit" for 0–1, or "none" for 0–255.
        label: the label that the heat maps explain, or its index; by default, each image's first.
        columns: how to find a table's images, where its content leaves that open.
    """
    check_integer("top", top)
    spec = classifier_spec(model, scaling)
    files = ImageFiles(paths, spec.image, columns)
    wanted = None if label is None else spec.index_of(label)
    explainer = explainer_for(model, spec) if explain else None

    def classified(path: PathLike, pixels: np.ndarray | InputError, row: np.ndarray) -> Classification:
        if isinstance(pixels, InputError):
            return Classification(str(path), error=str(pixels))
        best = np.argsort(-row, kind="stable")[:top].tolist()
        result = Classification(
            str(path), [Prediction(each, spec.labels[each], float(row[each])) for each in best]
        )
        result.present = predicted_labels(spec, row) if spec.output == "labels" else None
        if explain and explainer:
            index = best[0] if wanted is None else wanted
            heat = explainer.heat_maps({"image": pixels[None]}, [index])[0]
            caption = f"{spec.labels[index]} ({row[index]:.1%})"
            result.explanation = str(draw_explanation(explain, Path(path).stem, pixels, heat, caption))
        return result

    return (
        classified(path, *each)
        for path, each in zip(files.paths, probabilities(model, spec, files.paths, files.read), strict=True)
    )


def probabilities(
    model: keras.Model, spec: ModelSpec, files: Sequence[PathLike], read: Reader
) -> Iterator[Result]:
    def predict(images: np.ndarray) -> np.ndarray:
        outputs = model.predict_on_batch(spec.model_inputs({"image": images})).astype("float32")
        return keras.ops.convert_to_numpy(spec.probabilities(outputs))

    return predict_files(predict, spec.image, files, read)


def predict_files(
    predict: Callable[[np.ndarray], np.ndarray],
    spec: ImageSpec,
    files: Sequence[PathLike],
    read: Reader,
    expected_files: int = 0,
) -> Iterator[Result]:
    """For each file, its pixels or the reason why it has none, and its row of what `predict` returns.

    Every batch has the same size, so that the model is compiled once; also over several calls with the
    same `expected_files`.
    """
    if spec.shape[2] not in (1, 3):
        raise InputError(f"The model takes {spec.shape[2]} channels, and image files give 1 or 3.")

    def read_or_fault(path: PathLike) -> np.ndarray | InputError:
        try:
            return read(path)
        except InputError as error:
            return error

    size = max(
        1, min(BATCH_PIXELS // math.prod(spec.shape[:2]), MAX_BATCH_IMAGES, expected_files or len(files))
    )
    batch, images = np.zeros((size, *spec.shape), "float32"), prefetch_map(read_or_fault, files, ahead=size)
    while chunk := list(islice(images, size)):
        for slot, pixels in enumerate(chunk):
            batch[slot] = 0 if isinstance(pixels, InputError) else pixels
        yield from zip(chunk, predict(batch), strict=False)


def readable_rows(results: Iterable[Result]) -> Iterator[np.ndarray]:
    """The rows alone. At their end, it raises an error that lists every unreadable file."""
    faults = []
    for pixels, row in results:
        if isinstance(pixels, InputError):
            faults.append(str(pixels))
        yield row
    raise_unreadable(faults)


def classify_to_table(
    model: keras.Model, paths: Iterable[PathLike], out: PathLike, scaling: str | None, columns: Columns | None
) -> list[str]:
    """Write a new CSV file of predictions. Returns what was wrong with each file that is not in it."""
    check_absent(out)
    spec = classifier_spec(model, scaling)
    files, faults = ImageFiles(paths, spec.image, columns), []

    def rows() -> Iterator[tuple[Sequence[str], np.ndarray]]:
        for path, (pixels, row) in zip(
            files.paths, probabilities(model, spec, files.paths, files.read), strict=True
        ):
            if isinstance(pixels, InputError):
                faults.append(str(pixels))
            else:
                yield [str(path)], row

    write_predictions(out, spec, ["path"], rows())
    return faults
