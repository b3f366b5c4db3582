"""What a built or loaded model takes and returns."""

from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_densenet.errors import InputError
from keras_densenet.layers import DenseLayer
from keras_densenet.layers.inputs import imagenet_scaling
from keras_densenet.models.densenet import DEFAULT_IMAGE_SIZE

# At inference, these and the random augmentations leave the pixels' range as it is.
KEEPING_RANGE = (
    keras.layers.InputLayer,
    keras.layers.ZeroPadding2D,
    keras.layers.Resizing,
    keras.layers.CenterCrop,
    keras.layers.Cropping2D,
    keras.layers.GaussianNoise,
    keras.layers.Dropout,
)


def answers_questions(model: keras.Model) -> bool:
    inputs = getattr(model, "input", None)
    return isinstance(inputs, dict) and set(inputs) == {"image", "questions"}


def is_classifier(model: keras.Model) -> bool:
    inputs, outputs = getattr(model, "inputs", ()), getattr(model, "outputs", ())
    return [len(tensor.shape) for tensor in (*inputs, *outputs)] == [4, 2]


def check_classifier(model: keras.Model) -> None:
    # Another library's classifier would run, but on pixels scaled in a way it may not expect.
    if not (is_classifier(model) and any(isinstance(step, DenseLayer) for step in _steps(model))):
        raise InputError(
            f"The model {model.name!r} is not an image classifier built with keras_densenet.DenseNet."
        )


def _steps(model: keras.Model) -> Iterator[keras.Operation]:
    """Layers and bare operations from input to output, with those of nested models in their place."""
    for step in getattr(model, "operations", model.layers):
        yield from _steps(step) if isinstance(step, keras.Model) else [step]


def _last_step(model: keras.Model) -> keras.Operation:
    return list(_steps(model))[-1]


def _leaves_scaling_to_caller(model: keras.Model) -> bool:
    """Whether the pixels reach the stem as they came, as with `include_preprocessing=False`."""
    first = next(
        step
        for step in _steps(model)
        if not (isinstance(step, KEEPING_RANGE) or type(step).__name__.startswith("Rand"))
    )
    return first.name == "stem_conv"


def returns_logits(model: keras.Model) -> bool:
    last = _last_step(model)
    squashed = getattr(last, "activation", None) in (keras.activations.softmax, keras.activations.sigmoid)
    return not (squashed or type(last).__name__ == "Softmax")


def labels_of(model: keras.Model) -> list[str]:
    """The name of each class or answer; its index, if the model was given none."""
    labels = getattr(_last_step(model), "labels", None)
    return list(labels or map(str, range(model.outputs[0].shape[-1])))


def call_on_pixels(call: Callable[[Any], Any], model: keras.Model, inputs: dict[str, Any]) -> Any:
    """Apply a model, through `call`, to an "image" in 0–255 and, if it takes them, "questions"."""
    if answers_questions(model):
        return call(inputs)
    image = inputs["image"]
    return call(imagenet_scaling(image) if _leaves_scaling_to_caller(model) else image)


def is_multi_label(model: keras.Model) -> bool:
    return getattr(_last_step(model), "activation", None) is keras.activations.sigmoid


def image_shape(model: keras.Model) -> tuple[int, ...]:
    """Height, width and channels. A side that is free gets the usual size."""
    image = model.input["image"] if answers_questions(model) else model.inputs[0]
    return tuple(side or DEFAULT_IMAGE_SIZE for side in image.shape[1:])


def as_functional(model: keras.Model) -> keras.Model:
    """The bare graph. Keras's graph tools take no `Sequential`, and fail on a loss that it cannot save."""
    if isinstance(model, keras.Sequential):
        return keras.Model(model.inputs[0], model.outputs[0], name=model.name)
    return keras.Model(model.input, model.output, name=model.name) if model.compiled else model
