"""A dilated DenseNet that answers questions about images."""

from collections.abc import Sequence

import keras
from keras import layers

from keras_densenet.backends import Tensor
from keras_densenet.errors import check_choice, check_integer
from keras_densenet.layers import (
    AppendCoordinates,
    FeaturesPerQuestion,
    LabelledDense,
    NormalizeActivate,
    QuestionFiLM,
    SubjectFiLM,
)
from keras_densenet.trunk import Trunk, conv, dense_stages

STRIDED_STEM_FILTERS = (16, 32, 32)
FILM_HIDDEN_UNITS = 64


def DilatedDenseNetVQA(
    image_shape: Sequence[int] = (75, 75, 3),
    question_size: int = 11,
    answers: int = 10,
    growth_rate: int = 32,
    dilation_base: int = 2,
    dropout: float = 0.2,
    *,
    blocks: Sequence[int] = (4, 4, 4),
    compression: float = 1.0,
    dilation_cycle: int | None = None,
    stem: str = "plain",
    conditioning: str = "head",
    subjects: int = 6,
    hidden_units: int = 256,
    question_units: int | None = None,
    l2: float = 0.0,
    labels: Sequence[str] | None = None,
    name: str = "dilated_densenet_vqa",
) -> keras.Model:
    """Build the model of Antoniou et al., "Dilated DenseNets for Relational Reasoning", or a relative.

    It maps `{"image": (B, H, W, C) in 0–255, "questions": (B, Q, question_size)}` to
    probabilities `(B, Q, answers)`, for any B and Q.

    Args:
        stem: "plain" is one 3×3 convolution. "strided" is three of stride 2, after which each
            position also gets its coordinates.
        conditioning: where a question first acts. "head": on the pooled features, so the stages
            run once an image. "subject": its first `subjects` entries name its subject, one-hot,
            and the stages run once a subject. "question": the stages run once a question.
        hidden_units: the width of the MLP's hidden layer.
        question_units: the width of a hidden layer that the question passes before the MLP.
        labels: a name for each answer, saved and exported with the model.

    The other arguments are those of `DenseNet`.
    """
    trunk = Trunk(blocks, growth_rate, compression, False, dilation_base, dilation_cycle, dropout, l2)
    check_choice("stem", stem, ("plain", "strided"))
    check_choice("conditioning", conditioning, ("head", "subject", "question"))
    trunk.check_image_shape(image_shape, stem_stride=8 if stem == "strided" else 1)
    for setting, value in (("question_size", question_size), ("hidden_units", hidden_units)):
        check_integer(setting, value)
    check_integer("answers", answers, low=2)
    if question_units is not None:
        check_integer("question_units", question_units)
    if conditioning == "subject":
        check_integer("subjects", subjects, high=question_size)
    if stem == "strided":
        for side in image_shape[:2]:
            check_integer("With the strided stem, each side of image_shape", side)

    def dense(x: Tensor, units: int, name: str, **options: object) -> Tensor:
        return layers.Dense(units, kernel_regularizer=trunk.regularizer(), name=name, **options)(x)

    image = keras.Input(tuple(image_shape), name="image")
    questions = keras.Input((None, question_size), name="questions")

    # White becomes zero, so that a white background and the padding look alike.
    x = layers.Rescaling(-1 / 255, 1.0, name="scaling")(image)
    x = strided_stem(x, trunk) if stem == "strided" else conv(x, 2 * growth_rate, 3, 1, trunk, "stem_conv")
    if conditioning == "subject":
        x = SubjectFiLM(subjects, name="film")(x)
    elif conditioning == "question":
        hidden = dense(questions, FILM_HIDDEN_UNITS, "film_hidden", activation="relu")
        film = dense(
            hidden,
            2 * x.shape[-1],
            "film_parameters",
            bias_initializer=keras.initializers.RandomNormal(stddev=1.0),
        )
        x = QuestionFiLM(name="film")([x, film])
    if conditioning != "head":
        x = conv(x, STRIDED_STEM_FILTERS[-1] if stem == "strided" else x.shape[-1], 1, 1, trunk, "film_conv")
    x = layers.GlobalAveragePooling2D(name="pool")(dense_stages(x, trunk))
    if stem == "strided":
        x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name="pool_norm")(x)

    # A dense layer on [features, question] is a sum of two, and the first needs no question.
    seen = dense(x, hidden_units, "hidden_from_image")
    seen = FeaturesPerQuestion(conditioning, subjects, name="per_question")([seen, questions])
    asked = (
        dense(questions, question_units, "question_hidden", activation="relu")
        if question_units
        else questions
    )
    asked = dense(asked, hidden_units, "hidden_from_question", use_bias=False)
    x = layers.ReLU(name="hidden_relu")(layers.Add(name="hidden")([seen, asked]))
    probabilities = LabelledDense(
        answers,
        labels,
        activation="softmax",
        kernel_regularizer=trunk.regularizer(),
        dtype="float32",
        name="answers",
    )(x)
    return keras.Model({"image": image, "questions": questions}, probabilities, name=name)


def strided_stem(x: Tensor, trunk: Trunk) -> Tensor:
    for index, filters in enumerate(STRIDED_STEM_FILTERS, start=1):
        x = NormalizeActivate(name=f"stem_norm{index}")(conv(x, filters, 3, 2, trunk, f"stem_conv{index}"))
    return AppendCoordinates(name="coordinates")(x)
