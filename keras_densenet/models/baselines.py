"""The paper's two baselines. They have the inputs and outputs of `DilatedDenseNetVQA`."""

from collections.abc import Sequence

import keras
from keras import layers

from keras_densenet.errors import check_integer, check_number
from keras_densenet.layers import AppendCoordinates, Conv2D, FeaturesPerQuestion, SumPairs, TotalOverPairs
from keras_densenet.models.densenet import check_image_shape
from keras_densenet.models.vqa import (
    batch_norm,
    question_inputs,
    question_projection,
    strided_stem,
    with_answer_head,
)

CNN_FILTERS = (24, 24, 24, 24)
RELATION_LAYERS = 4
# The pairs grow with the fourth power of an image's side. This many objects are 256×256 pixels.
MAX_OBJECTS = 256
MAX_FADE_STEPS = 2**24  # They are counted in float32.


def CnnMlpVQA(
    image_shape: Sequence[int] = (75, 75, 3),
    question_size: int = 11,
    answers: int = 10,
    dropout: float = 0.5,
    *,
    hidden_units: int = 256,
    labels: Sequence[str] | None = None,
    name: str = "cnn_mlp_vqa",
) -> keras.Model:
    """Build four strided convolutions, and a two-layer MLP on their flattened output and the question.

    >>> kd.CnnMlpVQA(answers=4).output_shape
    (None, None, 4)
    """
    _check(image_shape, hidden_units, dropout)
    inputs, x = question_inputs(image_shape, question_size)
    x = layers.Flatten(name="flatten")(strided_stem(x, CNN_FILTERS))
    seen = layers.Dense(hidden_units, name="hidden_from_image")(x)
    seen = FeaturesPerQuestion("head", name="per_question")([seen, inputs["questions"]])
    asked = question_projection(inputs["questions"], hidden_units, "hidden_from_question")
    x = layers.ReLU(name="hidden_relu")(layers.Add(name="hidden")([seen, asked]))
    return with_answer_head(inputs, layers.Dropout(dropout, name="dropout")(x), answers, labels, name)


def RelationNetworkVQA(
    image_shape: Sequence[int] = (75, 75, 3),
    question_size: int = 11,
    answers: int = 10,
    dropout: float = 0.5,
    *,
    relation_units: int = 256,
    hidden_units: int = 256,
    fade_steps: int = 0,
    labels: Sequence[str] | None = None,
    name: str = "relation_network_vqa",
) -> keras.Model:
    """Build four strided convolutions under the relation module of Santoro et al.

    >>> kd.RelationNetworkVQA(relation_units=64).output_shape
    (None, None, 10)

    Args:
        relation_units: the width of the four layers of g, which sees each pair of positions.
        hidden_units: the width of the two hidden layers of f, which sees the sum over the pairs.
        fade_steps: for so many training steps f sees the maximum over the pairs, fading to their sum.
            Give about a thousand. Without them, the network is slow to find the object that is asked about.
    """
    _check(image_shape, hidden_units, dropout)
    check_integer("relation_units", relation_units)
    check_integer("fade_steps", fade_steps, low=0, high=MAX_FADE_STEPS)
    inputs, x = question_inputs(image_shape, question_size)
    x = AppendCoordinates(name="coordinates")(strided_stem(x, CNN_FILTERS))
    count = x.shape[1] * x.shape[2]
    check_integer("A relation network's objects, one for 16×16 pixels,", count, high=MAX_OBJECTS)
    objects = layers.Reshape((count, x.shape[3]), name="objects")(x)

    # A dense layer on [object, object, question] is a sum of three, none of which needs the pairs.
    terms = [
        layers.Dense(relation_units, name="g1_from_first")(objects),
        layers.Dense(relation_units, use_bias=False, name="g1_from_second")(objects),
        question_projection(inputs["questions"], relation_units, "g1_from_question"),
    ]
    x = layers.ReLU(name="g1_relu")(SumPairs(name="g1")(terms))
    for index in range(2, RELATION_LAYERS + 1):
        # As a 1×1 convolution, a layer gets ConvolutionMuon's updates.
        x = Conv2D(relation_units, 1, activation="relu", kernel_initializer="he_normal", name=f"g{index}")(x)
    # Most pairs are background, so the total hardly differs from image to image until it is normalised.
    x = batch_norm(TotalOverPairs(fade_steps, name="relations")(x), "relations_norm")
    for index in (1, 2):
        x = layers.Dense(hidden_units, activation="relu", name=f"f{index}")(x)
    return with_answer_head(inputs, layers.Dropout(dropout, name="dropout")(x), answers, labels, name)


def _check(image_shape: Sequence[int], hidden_units: int, dropout: float) -> None:
    check_image_shape(image_shape, smallest=1, fixed=True)
    check_integer("hidden_units", hidden_units)
    check_number("dropout", dropout, 0, 1)
