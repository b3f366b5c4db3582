"""Grad-CAM (Selvaraju et al.): a heat map of the regions that support a class or an answer."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_densenet.errors import InputError, check_integer
from keras_densenet.kernels import BACKEND_KERNELS
from keras_densenet.layers import Activate
from keras_densenet.models import inspection
from keras_densenet.utils.keras_internals import latest_call
from keras_densenet.utils.plots import figure_at
from keras_densenet.utils.types import PathLike, Tensor


class GradCam:
    """Splits a model at its last feature map, even where that lies in a nested model."""

    def __init__(self, model: keras.Model) -> None:
        if not inspection.answers_questions(model):
            inspection.check_classifier(model)
        self._model, flat = model, _flattened(model)
        last = [layer for layer in flat.layers if layer.name == "features" or isinstance(layer, Activate)][-1]
        maps = latest_call(last)[1]
        scores, self._kernel = flat.outputs[0], None
        if not inspection.returns_logits(flat):
            # Grad-CAM follows a score from before the softmax, whose gradient does not vanish.
            scores = latest_call(flat.layers[-1])[0]
            self._kernel = getattr(flat.layers[-1], "kernel", None)
        self._asks = inspection.answers_questions(model)
        self._front = keras.Model(flat.input, maps)
        self._head = keras.Model([maps, flat.input["questions"]] if self._asks else maps, scores)

    def __call__(self, inputs: dict[str, np.ndarray], indices: Sequence[int]) -> np.ndarray:
        inputs = {name: np.asarray(array, "float32") for name, array in inputs.items()}
        maps = inspection.call_on_pixels(self._front.predict_on_batch, self._model, inputs)
        chosen = np.eye(self._model.outputs[0].shape[-1], dtype="float32")[list(indices)]
        direction = chosen if self._kernel is None else chosen @ ops.convert_to_numpy(self._kernel).T

        def score(maps: Tensor) -> Tensor:
            given = [maps, ops.convert_to_tensor(inputs["questions"])] if self._asks else maps
            scores = ops.reshape(ops.cast(self._head(given, training=False), "float32"), direction.shape)
            return ops.sum(ops.multiply(scores, direction))

        maps = np.asarray(maps, "float32")
        gradient = ops.convert_to_numpy(BACKEND_KERNELS.gradient(score, ops.convert_to_tensor(maps)))
        heat = (gradient.mean(axis=(1, 2), keepdims=True) * maps).sum(axis=-1)
        # Of an image's several passes through the stages, only the one that was read has a gradient.
        heat = np.maximum(heat.reshape(len(chosen), -1, *heat.shape[1:]).sum(axis=1), 0)
        return heat / np.maximum(heat.max(axis=(1, 2), keepdims=True), np.finfo("float32").tiny)


def grad_cam(
    model: keras.Model, images: np.ndarray, index: int | None = None, *, questions: np.ndarray | None = None
) -> np.ndarray:
    """A map (B, h, w) for each image in 0–255, from 0 to 1, at the size of the last feature map.

    >>> kd.grad_cam(model, np.zeros((1, 32, 32, 3))).shape
    (1, 8, 8)

    Args:
        index: the class or answer to explain; by default, each image's most likely one.
        questions: for a model that answers questions, one an image, (B, question_size).
    """
    explain = GradCam(model)
    if inspection.answers_questions(model) == (questions is None):
        raise InputError(
            "Give one question an image to a model that answers questions, and none to a classifier."
        )
    inputs = {"image": np.asarray(images, "float32")}
    if questions is not None:
        inputs["questions"] = np.asarray(questions, "float32").reshape(len(images), 1, -1)
    if index is None:
        scores = inspection.call_on_pixels(model.predict_on_batch, model, inputs)
        return explain(inputs, scores.argmax(axis=-1).ravel())
    check_integer("index", index, 0, model.outputs[0].shape[-1] - 1)
    return explain(inputs, [index] * len(images))


def _flattened(model: keras.Model) -> keras.Model:
    """A model with the same layers, in which nested models are inlined."""

    def inline(layer: Any, *args: Any, **kwargs: Any) -> Any:
        return layer.call(*args) if isinstance(layer, keras.Model) else layer(*args, **kwargs)

    flat = keras.models.clone_model(inspection.as_functional(model), None, lambda layer: layer, inline)
    return _flattened(flat) if any(isinstance(layer, keras.Model) for layer in flat.layers) else flat


def draw_explanation(folder: PathLike, name: str, pixels: np.ndarray, heat: np.ndarray, caption: str) -> Path:
    """Draw an image beside itself under a heat map, as a new file in `folder`."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    path = next(path for each in names if not os.path.lexists(path := Path(folder, f"{each}.png")))
    height, width = pixels.shape[:2]
    with figure_at(path, 7, 0.5 + 3.4 * height / width) as figure:
        for axes in (panels := figure.subplots(1, 2)):
            axes.imshow(np.broadcast_to(pixels, (height, width, 3)).astype("uint8"))
            axes.set(xticks=[], yticks=[])
        extent = panels[1].images[0].get_extent()
        panels[1].imshow(heat, "inferno", alpha=0.6, vmin=0, vmax=1, extent=extent, interpolation="bicubic")
        figure.suptitle(caption, fontsize=10, wrap=True)
    return path
