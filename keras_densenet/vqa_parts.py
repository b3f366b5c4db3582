"""What every model that answers questions shares: its inputs, a strided stem and its output."""

from collections.abc import Sequence

import keras

from keras_densenet.backends import Tensor
from keras_densenet.backends.portable import EPSILON
from keras_densenet.errors import check_integer
from keras_densenet.layers import LabelledDense, NormalizeActivate
from keras_densenet.layers.normalization import MOMENTUM
from keras_densenet.trunk import conv


def question_inputs(image_shape: Sequence[int], question_size: int) -> tuple[dict[str, Tensor], Tensor]:
    """A model's inputs, and its image scaled."""
    check_integer("question_size", question_size)
    inputs = {
        "image": keras.Input(tuple(image_shape), name="image"),
        "questions": keras.Input((None, question_size), name="questions"),
    }
    # White becomes zero, so that a white background and the padding look alike.
    return inputs, keras.layers.Rescaling(-1 / 255, 1.0, name="scaling")(inputs["image"])


def question_term(
    questions: Tensor, units: int, name: str, regularizer: keras.Regularizer | None = None
) -> Tensor:
    """A question's share of a hidden layer whose other share comes from the image.

    It starts as strong as that share, so that each question opens units of its own from the first step.
    """
    initializer = keras.initializers.RandomNormal(stddev=1.0)
    return keras.layers.Dense(
        units, use_bias=False, kernel_initializer=initializer, kernel_regularizer=regularizer, name=name
    )(questions)


def strided_stem(x: Tensor, widths: Sequence[int], regularizer: keras.Regularizer | None = None) -> Tensor:
    """For each width, a 3×3 convolution of stride 2, batch normalisation and ReLU."""
    for index, filters in enumerate(widths, start=1):
        x = conv(x, filters, 3, 2, f"stem_conv{index}", regularizer)
        x = NormalizeActivate(name=f"stem_norm{index}")(x)
    return x


def normalized(x: Tensor, name: str) -> Tensor:
    """Batch normalisation of vectors, with the dense layers' constants."""
    return keras.layers.BatchNormalization(momentum=MOMENTUM, epsilon=EPSILON, name=name)(x)


def answering_model(
    inputs: dict[str, Tensor],
    hidden: Tensor,
    answers: int,
    labels: Sequence[str] | None,
    name: str,
    regularizer: keras.Regularizer | None = None,
) -> keras.Model:
    check_integer("answers", answers, low=2)
    output = LabelledDense(
        answers, labels, activation="softmax", kernel_regularizer=regularizer, dtype="float32", name="answers"
    )
    return keras.Model(inputs, output(hidden), name=name)
