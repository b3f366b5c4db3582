"""What a built or loaded model takes and returns."""

from collections.abc import Callable
from typing import Any

import keras

from keras_densenet.densenet import DEFAULT_IMAGE_SIZE
from keras_densenet.errors import InputError
from keras_densenet.layers import DenseLayer
from keras_densenet.layers.inputs import PREPROCESSED_INPUT, imagenet_scaling


def answers_questions(model: keras.Model) -> bool:
    inputs = getattr(model, "input", None)
    return isinstance(inputs, dict) and set(inputs) == {"image", "questions"}


def is_classifier(model: keras.Model) -> bool:
    inputs, outputs = getattr(model, "inputs", ()), getattr(model, "outputs", ())
    return [len(tensor.shape) for tensor in (*inputs, *outputs)] == [4, 2]


def check_classifier(model: keras.Model) -> None:
    # Another library's classifier would run, but on pixels scaled in a way it may not expect.
    if not (is_classifier(model) and _is_densenet(model)):
        raise InputError(
            f"The model {model.name!r} is not an image classifier built with keras_densenet.DenseNet."
        )


def _is_densenet(model: keras.Model) -> bool:
    return any(
        isinstance(layer, DenseLayer) or (isinstance(layer, keras.Model) and _is_densenet(layer))
        for layer in model.layers
    )


def returns_logits(model: keras.Model) -> bool:
    last = model.layers[-1]
    squashed = getattr(last, "activation", None) in (keras.activations.softmax, keras.activations.sigmoid)
    return not (squashed or isinstance(last, keras.layers.Softmax))


def labels_of(model: keras.Model) -> list[str]:
    """The name of each class or answer; its index, if the model was given none."""
    labels = getattr(model.layers[-1], "labels", None)
    return list(labels or map(str, range(model.outputs[0].shape[-1])))


def call_on_pixels(call: Callable[[Any], Any], model: keras.Model, inputs: dict[str, Any]) -> Any:
    """Apply a model, through `call`, to an "image" in 0–255 and, if it takes them, "questions"."""
    if answers_questions(model):
        return call(inputs)
    image = inputs["image"]
    return call(imagenet_scaling(image) if model.inputs[0].name == PREPROCESSED_INPUT else image)


def is_multi_label(model: keras.Model) -> bool:
    return getattr(model.layers[-1], "activation", None) is keras.activations.sigmoid


def image_shape(model: keras.Model) -> tuple[int, ...]:
    """Height, width and channels. A side that is free gets the usual size."""
    image = model.input["image"] if answers_questions(model) else model.inputs[0]
    return tuple(side or DEFAULT_IMAGE_SIZE for side in image.shape[1:])


def as_functional(model: keras.Model) -> keras.Model:
    """The bare graph. Keras's graph tools take no `Sequential`, and fail on a loss that it cannot save."""
    if isinstance(model, keras.Sequential):
        return keras.Model(model.inputs[0], model.outputs[0], name=model.name)
    return keras.Model(model.input, model.output, name=model.name) if model.compiled else model
