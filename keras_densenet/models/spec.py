"""A model's spec: what it takes and what its output means.

The first and last layer store their halves of it, so that it is saved in a `.keras` file and survives when
a user wraps the model. What a user's own layers do to the input and the output is measured with a probe.
"""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_densenet.data.resizing import ImageSpec
from keras_densenet.errors import InputError, check_choice, check_integer
from keras_densenet.layers import ImagenetScaling, LabelledDense, Transition, WordEmbedding
from keras_densenet.layers.inputs import imagenet_scaling
from keras_densenet.models.densenet import DEFAULT_IMAGE_SIZE
from keras_densenet.models.graphs import DENSE_LAYERS, has_graph, operations_of, replay
from keras_densenet.utils.types import Tensor

SCALINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "imagenet": imagenet_scaling,
    "unit": lambda image: image / 255,
    "none": lambda image: image,
}
# A network's input usually lies within these bounds, and black and white differ by about 1 or more.
SCALED_LIMIT, SCALED_SPREAD = 5, 0.9


@dataclass(frozen=True)
class ModelSpec:
    """What `classify`, `evaluate`, Grad-CAM and `export` know of a model.

    Args:
        scaling: what the caller must apply to pixels in 0–255, as a key of `SCALINGS`.
        output: "classes" (one of n), "labels" (any of n), "binary" (yes or no), "features" or "answers".
        logits: whether the softmax or sigmoid is left to the caller.
        labels: a name for each column of `probabilities`. A binary model has two: no, then yes.
        thresholds: for "labels", the probability from which each is present.
        backbones: the number of networks that read the image.
        vocabulary: for a model that reads questions as words, the word for each token id.
    """

    image: ImageSpec
    scaling: str
    output: str
    logits: bool = False
    labels: tuple[str, ...] = ()
    thresholds: tuple[float, ...] | None = None
    backbones: int = 1
    vocabulary: tuple[str, ...] = ()

    def model_inputs(self, inputs: dict[str, Tensor]) -> Any:
        """The model's argument, from an "image" in 0–255 and, if it takes them, "questions"."""
        return inputs if self.output == "answers" else SCALINGS[self.scaling](inputs["image"])

    def probabilities(self, outputs: Tensor) -> Tensor:
        """From the model's outputs to a probability for each of `labels`."""
        if self.logits:
            outputs = ops.softmax(outputs) if self.output == "classes" else ops.sigmoid(outputs)
        return ops.concatenate([1 - outputs, outputs], axis=-1) if self.output == "binary" else outputs

    def index_of(self, label: int | str) -> int:
        """The column for a label, or for an index given as a number or as text."""
        found = [index for index, name in enumerate(self.labels) if name.casefold() == str(label).casefold()]
        if isinstance(label, str) and len(found) > 1:
            raise InputError(
                f"Several classes are called {label!r}. Give an index: {found[0]} or {found[1]}."
            )
        if isinstance(label, str) and not found and not label.isdecimal():
            near = "".join(
                f" Did you mean {each!r}?" for each in difflib.get_close_matches(label, self.labels, 1)
            )
            raise InputError(f"The model has no label {label!r}.{near}")
        index = (
            found[0] if isinstance(label, str) and found else int(label) if isinstance(label, str) else label
        )
        check_integer("index", index, 0, len(self.labels) - 1)
        return index


class Probe(NamedTuple):
    """What a model does to a black and a white image, and to known values from its last layer with a kernel.

    Args:
        stem_inputs: for each first convolution, the values (2, channels) that reach it.
        output: the model's output; None if that comes straight from the trunk.
    """

    stem_inputs: list[np.ndarray]
    output: np.ndarray | None

    def leaves_pixels_unchanged(self) -> bool:
        return all(np.allclose(each, [[0], [255]], atol=1) for each in self.stem_inputs)

    def scales_pixels(self) -> bool:
        return all(
            np.abs(each).max() <= SCALED_LIMIT and np.abs(each[1] - each[0]).max() >= SCALED_SPREAD
            for each in self.stem_inputs
        )


def answers_questions(model: keras.Model) -> bool:
    inputs = getattr(model, "input", None)
    return isinstance(inputs, dict) and set(inputs) == {"image", "questions"}


def reads_words(model: keras.Model) -> bool:
    """Whether it takes questions as token ids, where a Sort-of-CLEVR model takes vectors."""
    return answers_questions(model) and bool(spec_of(model).vocabulary)


def reads_vectors(model: keras.Model) -> bool:
    return answers_questions(model) and not reads_words(model)


def image_shape(model: keras.Model) -> tuple[int, ...]:
    """Height, width and channels. A side that is free gets the usual size."""
    image = model.input["image"] if answers_questions(model) else model.inputs[0]
    return tuple(side or DEFAULT_IMAGE_SIZE for side in image.shape[1:])


def spec_of(model: keras.Model, scaling: str | None = None) -> ModelSpec:
    """Read a model's spec. `scaling` is needed only for a model that does not scale its own input."""
    check_choice("scaling", scaling, (None, *SCALINGS))
    operations = list(operations_of(model)) if has_graph(model) else []
    heads = [each for each in operations if hasattr(each, "kernel")]
    head = heads[-1] if heads and isinstance(heads[-1], LabelledDense) else None
    stored = [each for each in operations if isinstance(each, ImagenetScaling)]
    stored_spec = stored[0].image_spec if stored else {}
    if answers_questions(model):
        words = next((each.vocabulary for each in operations if isinstance(each, WordEmbedding)), ())
        image, scaling = ImageSpec(image_shape(model), **stored_spec), _caller_scaling(model, True, scaling)
        return ModelSpec(image, scaling, "answers", labels=_labels(model, head), vocabulary=words)
    takes_one_image = operations and [len(tensor.shape) for tensor in model.inputs] == [4]
    if not (
        takes_one_image
        and len(model.outputs) == 1
        and any(isinstance(each, DENSE_LAYERS) for each in operations)
    ):
        raise InputError(f"The model {model.name!r} is not an image classifier built with keras_densenet.")

    probe = probe_model(model)
    # A stored mean and deviation may be unusual, and still settle it.
    scales = probe.scales_pixels() or operations[1:2] == stored[:1]
    image = ImageSpec(image_shape(model), **stored_spec)
    output, logits = _kind_of_output(model, probe.output)
    labels = () if output == "features" else _labels(model, head)
    if output == "binary" and len(labels) == 1:
        labels = (f"not {labels[0]}", labels[0]) if head and head.labels else ("no", "yes")
    scaling = _caller_scaling(model, scales, scaling)
    thresholds = tuple(head.thresholds) if head and head.thresholds else None
    return ModelSpec(image, scaling, output, logits, labels, thresholds, len(probe.stem_inputs))


def classifier_spec(model: keras.Model, scaling: str | None = None) -> ModelSpec:
    spec = spec_of(model, scaling)
    if spec.output == "answers":
        raise InputError(
            f"The model {model.name!r} is not an image classifier: it answers questions. Use `ask`."
        )
    if spec.output == "features":
        raise InputError(
            f"The model {model.name!r} has no classifier head: it returns features. Use `embed`."
        )
    return spec


def _caller_scaling(model: keras.Model, scales_itself: bool, scaling: str | None) -> str:
    if scales_itself and scaling not in (None, "none"):
        raise InputError(f"The model {model.name!r} scales its own input. Leave out scaling (--scaling).")
    if not scales_itself and scaling is None:
        raise InputError(
            f"The model {model.name!r} does not scale pixels itself. Say how it was trained with scaling "
            "(--scaling): imagenet for preprocess_input, unit for 0-1, or none for 0-255."
        )
    return scaling or "none"


def _labels(model: keras.Model, head: LabelledDense | None) -> tuple[str, ...]:
    count = model.outputs[0].shape[-1]
    return tuple(head.labels if head and head.labels and head.units == count else map(str, range(count)))


def _kind_of_output(model: keras.Model, values: np.ndarray | None) -> tuple[str, bool]:
    """The spec's `output` and `logits`, from what became of the probe's values, which lie in ±8."""
    if values is None or values.ndim != 2:
        return "features", False
    single = values.shape[1] == 1
    if single and np.ptp(values) == 0:
        raise InputError(
            f"The model {model.name!r} has a constant output. One unit needs a sigmoid, not a softmax."
        )
    if values.min() < -1.5:
        return "binary" if single else "classes", True
    if values.min() >= 0 and not single and np.allclose(values.sum(axis=1), 1, atol=0.02):
        return "classes", False
    if values.min() > 0 and values.max() <= 1:
        return "binary" if single else "labels", False
    return "features", False


def probe_model(model: keras.Model) -> Probe:
    """The trunk is not computed: from the first convolutions on, only its shapes are followed."""
    operations = list(operations_of(model))
    last = max(
        index for index, each in enumerate(operations) if isinstance(each, (*DENSE_LAYERS, Transition))
    )
    in_trunk, stem_inputs = set(map(id, operations[: last + 1])), []

    def as_array(x: Tensor) -> np.ndarray:
        return ops.convert_to_numpy(ops.cast(x, "float32"))

    def visit(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        known = not any(isinstance(each, keras.KerasTensor) for each in keras.tree.flatten((args, kwargs)))
        if known and not hasattr(operation, "kernel"):
            return operation(*args, **kwargs)
        result = operation.compute_output_spec(*args, **kwargs)
        if not hasattr(operation, "kernel"):
            return result
        if id(operation) in in_trunk:
            if known and len(args[0].shape) == 4:
                stem_inputs.append(as_array(args[0][:, args[0].shape[1] // 2, args[0].shape[2] // 2]))
            return result
        ramp = np.stack([np.linspace(-8, 3, result.shape[-1]), np.linspace(8, -3, result.shape[-1])])
        values = np.broadcast_to(ramp.reshape(2, *[1] * (result.ndim - 2), -1), (2, *result.shape[1:]))
        return getattr(operation, "activation", ops.copy)(ops.convert_to_tensor(values.astype("float32")))

    images = np.ones((2, *image_shape(model)), "float32") * np.array([0, 255], "float32").reshape(2, 1, 1, 1)
    output = keras.tree.flatten(replay(model, ops.convert_to_tensor(images), visit))[0]
    return Probe(stem_inputs, None if isinstance(output, keras.KerasTensor) else as_array(output))
