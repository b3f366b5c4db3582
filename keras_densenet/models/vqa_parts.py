"""What the visual question answering (VQA) models share: inputs, a strided stem and the answer head."""

from collections.abc import Sequence

import keras

from keras_densenet.errors import check_integer
from keras_densenet.kernels.reference import EPSILON
from keras_densenet.layers import LabelledDense, NormalizeActivate
from keras_densenet.layers.normalization import MOMENTUM
from keras_densenet.models.densenet import conv
from keras_densenet.utils.types import Tensor


def question_inputs(image_shape: Sequence[int], question_size: int) -> tuple[dict[str, Tensor], Tensor]:
    """Returns the model's inputs, and the scaled image."""
    check_integer("question_size", question_size)
    inputs = {
        "image": keras.Input(tuple(image_shape), name="image"),
        "questions": keras.Input((None, question_size), name="questions"),
    }
    # White becomes zero, so that a white background and the padding look alike.
    return inputs, keras.layers.Rescaling(-1 / 255, 1.0, name="scaling")(inputs["image"])


def question_projection(
    questions: Tensor, units: int, name: str, regularizer: keras.Regularizer | None = None
) -> Tensor:
    """Project questions into a hidden layer, where they are added to the image's features.

    Its initial weights are large, so that each question activates units of its own from the first step.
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


def batch_norm(x: Tensor, name: str) -> Tensor:
    """Batch normalisation of vectors, with the dense layers' constants."""
    return keras.layers.BatchNormalization(momentum=MOMENTUM, epsilon=EPSILON, name=name)(x)


def with_answer_head(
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
