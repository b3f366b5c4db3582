"""A dilated DenseNet for visual question answering (VQA), and the parts that it shares with the baselines."""

from collections.abc import Sequence

import keras
from keras import layers

from keras_densenet.errors import InputError, check_choice, check_integer
from keras_densenet.kernels.steps import EPSILON
from keras_densenet.layers import (
    AppendCoordinates,
    FeaturesPerQuestion,
    LabelledDense,
    MixSubjects,
    NormalizeActivate,
    QuestionFiLM,
    SubjectFiLM,
    SubjectPairs,
)
from keras_densenet.layers.common import full_precision
from keras_densenet.layers.inputs import CheckedRescaling
from keras_densenet.layers.normalization import MOMENTUM
from keras_densenet.models.densenet import (
    MAX_GROWTH_RATE,
    POOLINGS,
    StageConfig,
    check_image_shape,
    conv,
    dense_stages,
)
from keras_densenet.models.graphs import as_functional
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
    pool_norm: bool | None = None,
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
            and the stages run once a subject. "pair": as many more may name a second subject, and
            the stages run once an unordered pair. "question": the stages run once a question.
        pooling: "avg" or "max", over the last feature map.
        pool_norm: batch-normalise the pooled features, which hardly differ from image to image where most
            is background. By default, only with the strided stem.
        hidden_units: the width of the MLP's hidden layer.
        question_units: the width of a hidden layer that the question passes before the MLP.
        labels: a name for each answer, saved and exported with the model.

    The other arguments are those of `DenseNet`.
    """
    config = StageConfig(blocks, growth_rate, compression, False, dilation_base, dilation_cycle, dropout, l2)
    check_choice("stem", stem, ("plain", "strided"))
    check_choice("conditioning", conditioning, ("head", "subject", "pair", "question"))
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
    if conditioning in ("subject", "pair"):
        check_integer("subjects", subjects, high=question_size // (2 if conditioning == "pair" else 1))

    def dense(x: Tensor, units: int, name: str, **options: object) -> Tensor:
        return layers.Dense(units, kernel_regularizer=config.regularizer(), name=name, **options)(x)

    if strided:
        x = AppendCoordinates(name="coordinates")(strided_stem(x, stem_filters, config.regularizer()))
    else:
        x = conv(x, 2 * growth_rate, 3, 1, "stem_conv", config.regularizer())
    if conditioning in ("subject", "pair"):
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
    if conditioning == "pair":
        weights, chosen = SubjectPairs(subjects, name="pairs")(questions)
        x = MixSubjects(name="film_pairs")([x, weights])
    x = POOLINGS[pooling](name="pool")(dense_stages(x, config)[-1])
    if strided if pool_norm is None else pool_norm:
        x = batch_norm(x, "pool_norm")

    # A dense layer on [features, question] is a sum of two, and the first needs no question.
    seen = dense(x, hidden_units, "hidden_from_image")
    if conditioning == "pair":
        seen = FeaturesPerQuestion("subject", name="per_question")([seen, chosen])
    else:
        seen = FeaturesPerQuestion(conditioning, subjects, name="per_question")([seen, questions])
    if question_units:
        asked = dense(questions, question_units, "question_hidden", activation="relu")
        asked = dense(asked, hidden_units, "hidden_from_question", use_bias=False)
    else:
        asked = question_projection(questions, hidden_units, "hidden_from_question", config.regularizer())
    x = layers.ReLU(name="hidden_relu")(layers.Add(name="hidden")([seen, asked]))
    return with_answer_head(inputs, x, answers, labels, name, config.regularizer())


def with_few_pairs(model: keras.Model, limit: int) -> keras.Model:
    """A model conditioned on pairs, with the same weights, for at most `limit` pairs an image."""

    def limited(layer: keras.Layer) -> keras.Layer:
        return (
            SubjectPairs(layer.subjects, limit, name="pairs", dtype=layer.dtype_policy)
            if layer.name == "pairs"
            else layer
        )

    return keras.models.clone_model(as_functional(model), clone_function=limited)


def question_inputs(image_shape: Sequence[int], question_size: int) -> tuple[dict[str, Tensor], Tensor]:
    """Returns the model's inputs, and the scaled image."""
    check_integer("question_size", question_size)
    inputs = {
        "image": keras.Input(tuple(image_shape), name="image"),
        "questions": keras.Input((None, question_size), name="questions"),
    }
    # White becomes zero, so that a white background and the padding look alike.
    return inputs, CheckedRescaling(-1 / 255, 1.0, name="scaling")(inputs["image"])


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
        answers,
        labels,
        activation="softmax",
        kernel_regularizer=regularizer,
        dtype=full_precision(),
        name="answers",
    )
    return keras.Model(inputs, output(hidden), name=name)
