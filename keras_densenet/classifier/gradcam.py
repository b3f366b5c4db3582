"""Grad-CAM (Selvaraju et al.): a heat map of the regions that support a class or an answer."""

import itertools
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_densenet.errors import InputError
from keras_densenet.kernels import BACKEND_KERNELS
from keras_densenet.models.graphs import last_feature_layer, operations_of, replay
from keras_densenet.models.spec import ModelSpec, answers_questions, classifier_spec, spec_of
from keras_densenet.utils.plots import figure_at
from keras_densenet.utils.types import PathLike, Tensor


class GradCam(keras.Model):
    """Computes heat maps for a model. It is a model itself, so that `predict_on_batch` compiles it."""

    def __init__(self, model: keras.Model, spec: ModelSpec) -> None:
        if spec.backbones > 1:
            raise InputError(
                f"The model {model.name!r} has {spec.backbones} backbones, and Grad-CAM explains one feature "
                "map. Explain a model with one of them."
            )
        super().__init__()
        self.model, self.spec, self.built = model, spec, True
        operations = list(operations_of(model))
        self._features = id(self.explained_layer(operations))
        self._head = id([each for each in operations if hasattr(each, "kernel")][-1])

    def explained_layer(self, operations: Sequence[keras.Operation]) -> keras.Operation:
        return last_feature_layer(operations)

    def heat(self, maps: Tensor, gradient: Tensor) -> Tensor:
        return ops.sum(ops.mean(gradient, axis=(1, 2), keepdims=True) * maps, axis=-1)

    def heat_maps(self, inputs: dict[str, np.ndarray], indices: Sequence[int]) -> np.ndarray:
        """For an "image" in 0–255 and perhaps "questions", a map for each image's index into the labels."""
        chosen = np.eye(len(self.spec.labels), dtype="float32")[list(indices)]
        # A single logit counts for yes, and against no.
        direction = chosen[:, 1:] - chosen[:, :1] if self.spec.output == "binary" else chosen
        arrays = {name: np.asarray(array, "float32") for name, array in inputs.items()}
        heat = self.predict_on_batch({"inputs": arrays, "direction": direction})
        # With several runs of the stages for an image, only the one that was read has a gradient.
        heat = np.maximum(heat.reshape(len(chosen), -1, *heat.shape[1:]).sum(axis=1), 0)
        return heat / np.maximum(heat.max(axis=(1, 2), keepdims=True), np.finfo("float32").tiny)

    def call(self, batch: dict[str, Any]) -> Tensor:
        inputs, results, count = self.spec.model_inputs(batch["inputs"]), [], 0

        def record(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
            nonlocal count
            results.append(operation(*args, **kwargs))
            count = len(results) if id(operation) == self._features else count
            return results[-1]

        def score(maps: Tensor) -> Tensor:
            known, logits = [maps, *reversed(results[: count - 1])], []

            def resume(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
                if id(operation) == self._head and isinstance(operation, keras.layers.Dense):
                    # The gradient vanishes behind a softmax or sigmoid, so the score is from before it.
                    logits.append(
                        ops.matmul(ops.cast(args[0], "float32"), ops.cast(operation.kernel, "float32"))
                    )
                return known.pop() if known else operation(*args, **kwargs)

            output = keras.tree.flatten(replay(self.model, inputs, resume))[0]
            scores = logits[-1] if logits and logits[-1].shape[-1] == output.shape[-1] else output
            return ops.sum(
                ops.reshape(ops.cast(scores, "float32"), ops.shape(batch["direction"])) * batch["direction"]
            )

        replay(self.model, inputs, record)
        maps = ops.cast(results[count - 1], "float32")
        return self.heat(maps, BACKEND_KERNELS.gradient(score, maps))


class StemSaliency(GradCam):
    """Gradient × activation early in a VQA model, where a position still stands for its own pixels.

    By the last feature map, every position has seen the whole image, and Grad-CAM points anywhere.
    """

    def explained_layer(self, operations: Sequence[keras.Operation]) -> keras.Operation:
        names = ("stem_conv", "stem_norm1", "stem_norm2", "projection_norm")
        early = [each for each in operations if each.name in names]
        return early[-1] if early else last_feature_layer(operations)

    def heat(self, maps: Tensor, gradient: Tensor) -> Tensor:
        background = ops.median(maps, axis=(1, 2), keepdims=True)
        return ops.sum(ops.square(gradient * (maps - background)), axis=-1)


@lru_cache(maxsize=2)
def explainer_for(model: keras.Model, spec: ModelSpec) -> GradCam:
    """Kept between calls, since compiling it takes seconds and a heat map milliseconds."""
    return (StemSaliency if spec.output == "answers" else GradCam)(model, spec)


def grad_cam(
    model: keras.Model,
    images: np.ndarray,
    index: int | str | None = None,
    *,
    questions: np.ndarray | None = None,
    label: str | None = None,
    scaling: str | None = None,
) -> np.ndarray:
    """A heat map (B, h, w) for each image in 0–255, from 0 to 1, at the size of the last feature map.

    >>> kd.grad_cam(model, np.zeros((1, 32, 32, 3)), label="red").shape
    (1, 8, 8)

    Args:
        index, label: the class or answer to explain; by default, each image's most likely one. A model
            with one unit has two: 0 for no, and 1 for yes.
        questions: for a model that answers questions, one for each image, (B, question_size).
        scaling: as for `classify`.
    """
    spec = spec_of(model, scaling) if answers_questions(model) else classifier_spec(model, scaling)
    explainer, inputs = GradCam(model, spec), {"image": np.asarray(images, "float32")}
    if (spec.output == "answers") == (questions is None):
        raise InputError(
            "Give one question an image to a model that answers questions, and none to a classifier."
        )
    if questions is not None:
        inputs["questions"] = np.asarray(questions, "float32").reshape(len(images), 1, -1)
    if (wanted := index if label is None else label) is not None:
        return explainer.heat_maps(inputs, [spec.index_of(wanted)] * len(images))
    scores = ops.convert_to_numpy(spec.probabilities(model.predict_on_batch(spec.model_inputs(inputs))))
    return explainer.heat_maps(inputs, scores.argmax(axis=-1).ravel())


def explain_answer(
    model: keras.Model,
    inputs: dict[str, np.ndarray],
    index: int,
    folder: PathLike,
    image: PathLike,
    caption: str,
) -> str:
    """Draw what one answer about one image depends on. Returns the new file's path."""
    heat = explainer_for(model, spec_of(model)).heat_maps(inputs, [index])[0]
    return str(draw_explanation(folder, Path(image).stem, inputs["image"][0], heat, caption))


def draw_explanation(folder: PathLike, name: str, pixels: np.ndarray, heat: np.ndarray, caption: str) -> Path:
    """Draw an image beside itself under a heat map, as a new file in `folder`."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    path = next(path for each in names if not os.path.lexists(path := Path(folder, f"{each}.png")))
    height, width = pixels.shape[:2]
    with figure_at(path, 7.8, 0.5 + 3.4 * height / width) as figure:
        for axes in (panels := figure.subplots(1, 2)):
            axes.imshow(np.broadcast_to(pixels, (height, width, 3)).astype("uint8"))
            axes.set(xticks=[], yticks=[])
        extent = panels[1].images[0].get_extent()
        shown = panels[1].imshow(
            heat, "inferno", alpha=0.6, vmin=0, vmax=1, extent=extent, interpolation="bicubic"
        )
        figure.colorbar(shown, ax=panels, shrink=0.8, label="support, relative to the strongest")
        figure.suptitle(
            caption if heat.any() else f"{caption}: no region supports it", fontsize=10, wrap=True
        )
    return path
