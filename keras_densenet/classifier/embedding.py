"""Images as feature vectors, for similarity search and clustering."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_densenet.classifier.prediction import predict_files, readable_rows
from keras_densenet.data.sources import ImageFiles
from keras_densenet.data.tables.options import Columns
from keras_densenet.errors import InputError
from keras_densenet.models.graphs import operations_of, replay
from keras_densenet.models.spec import ModelSpec, spec_of
from keras_densenet.utils.types import PathLike, Tensor


class Embedder(keras.Model):
    """A classifier up to its last layer's input, even if that lies in a nested model; or a headless model."""

    def __init__(self, model: keras.Model, spec: ModelSpec) -> None:
        super().__init__()
        self.model, self.spec, self.built = model, spec, True
        self._head = id([each for each in operations_of(model) if hasattr(each, "kernel")][-1])

    def call(self, images: Tensor) -> Tensor:
        head_inputs: list[Tensor] = []

        def visit(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
            head_inputs.extend(args[:1] if id(operation) == self._head else ())
            return operation(*args, **kwargs)

        output = keras.tree.flatten(replay(self.model, self.spec.model_inputs({"image": images}), visit))[0]
        features = ops.cast(output if self.spec.output == "features" else head_inputs[-1], "float32")
        return ops.mean(features, axis=(1, 2)) if len(features.shape) == 4 else features


def embed(
    model: keras.Model,
    paths: PathLike | Iterable[PathLike],
    scaling: str | None = None,
    columns: Columns | None = None,
) -> np.ndarray:
    """The features (N, F) that a classifier's last layer sees, or that a headless model returns.

    A feature map is averaged over its positions. The arguments and the order of the rows are those of
    `classify`. An unreadable file is an error.

    >>> kd.embed(model, "photos/red").shape
    (4, 6)
    """
    return paths_and_features(model, paths, scaling, columns)[1]


def paths_and_features(
    model: keras.Model, paths: PathLike | Iterable[PathLike], scaling: str | None, columns: Columns | None
) -> tuple[list[str], np.ndarray]:
    spec = spec_of(model, scaling)
    files = ImageFiles(paths, spec.image, columns)
    if spec.output == "answers" or not files.paths:
        raise InputError("embed takes a classifier or a headless model, and at least one image.")
    results = predict_files(Embedder(model, spec).predict_on_batch, spec.image, files.paths, files.read)
    return list(map(str, files.paths)), np.stack(list(readable_rows(results)))
