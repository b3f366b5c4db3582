"""A dilated DenseNet that answers questions about images."""

from collections.abc import Sequence

import keras
from keras import layers

from keras_densenet.errors import InputError, check_choice, check_integer
from keras_densenet.layers import AppendCoordinates, FeaturesPerQuestion, QuestionFiLM, SubjectFiLM
from keras_densenet.models.densenet import (
    MAX_GROWTH_RATE,
    POOLINGS,
    StageConfig,
    check_image_shape,
    conv,
    dense_stages,
)
from keras_densenet.models.vqa_parts import (
    batch_norm,
    question_inputs,
    question_projection,
    strided_stem,
    with_answer_head,
)
from keras_densenet.utils.types import Tensor

STEM_FILTERS = (16, 32, 32)
FILM_FILTERS = 32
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
    stem_filters: Sequence[int] = STEM_FILTERS,
    conditioning: str = "head",
    subjects: int = 6,
    pooling: str = "avg",
    hidden_units: int = 256,
    question_units: int | None = None,
    l2: float = 0.0,
    labels: Sequence[str] | None = None,
    name: str = "dilated_densenet_vqa",
) -> keras.Model:
    """Build the model of Antoniou et al., "Dilated DenseNets for Relational Reasoning", or a relative.

    It maps `{"image": (B, H, W, C) in 0–255, "questions": (B, Q, question_size)}` to
    probabilities `(B, Q, answers)`, for any B and Q.

    >>> kd.DilatedDenseNetVQA(blocks=(2, 2), growth_rate=8).output_shape
    (None, None, 10)

    Args:
        stem: "plain" is one 3×3 convolution. "strided" is one of stride 2 for each width in
            `stem_filters`, after which each position also gets its coordinates.
        conditioning: where a question first acts. "head": on the pooled features, so the stages
            run once an image. "subject": its first `subjects` entries name its subject, one-hot,
            and the stages run once a subject. "question": the stages run once a question.
        pooling: "avg" or "max", over the last feature map.
        hidden_units: the width of the MLP's hidden layer.
        question_units: the width of a hidden layer that the question passes before the MLP.
        labels: a name for each answer, saved and exported with the model.

    The other arguments are those of `DenseNet`.
    """
    config = StageConfig(blocks, growth_rate, compression, False, dilation_base, dilation_cycle, dropout, l2)
    check_choice("stem", stem, ("plain", "strided"))
    check_choice("conditioning", conditioning, ("head", "subject", "question"))
    check_choice("pooling", pooling, POOLINGS)
    if not isinstance(stem_filters, Sequence) or not stem_filters:
        raise InputError(f"stem_filters must list the stem's widths, as in (16, 32), not {stem_filters!r}.")
    for filters in stem_filters:
        check_integer("each entry of stem_filters", filters, high=MAX_GROWTH_RATE)
    strided = stem == "strided"
    check_image_shape(image_shape, 2 ** (len(blocks) - 1 + strided * len(stem_filters)), strided)
    check_integer("hidden_units", hidden_units)
    if question_units is not None:
        check_integer("question_units", question_units)
    inputs, x = question_inputs(image_shape, question_size)
    questions = inputs["questions"]
    if conditioning == "subject":
        check_integer("subjects", subjects, high=question_size)

    def dense(x: Tensor, units: int, name: str, **options: object) -> Tensor:
        return layers.Dense(units, kernel_regularizer=config.regularizer(), name=name, **options)(x)

    if strided:
        x = AppendCoordinates(name="coordinates")(strided_stem(x, stem_filters, config.regularizer()))
    else:
        x = conv(x, 2 * growth_rate, 3, 1, "stem_conv", config.regularizer())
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
        x = conv(x, FILM_FILTERS if strided else 2 * growth_rate, 1, 1, "film_conv", config.regularizer())
    x = POOLINGS[pooling](name="pool")(dense_stages(x, config)[-1])
    if strided:
        x = batch_norm(x, "pool_norm")

    # A dense layer on [features, question] is a sum of two, and the first needs no question.
    seen = dense(x, hidden_units, "hidden_from_image")
    seen = FeaturesPerQuestion(conditioning, subjects, name="per_question")([seen, questions])
    if question_units:
        asked = dense(questions, question_units, "question_hidden", activation="relu")
        asked = dense(asked, hidden_units, "hidden_from_question", use_bias=False)
    else:
        asked = question_projection(questions, hidden_units, "hidden_from_question", config.regularizer())
    x = layers.ReLU(name="hidden_relu")(layers.Add(name="hidden")([seen, asked]))
    return with_answer_head(inputs, x, answers, labels, name, config.regularizer())
