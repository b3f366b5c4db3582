"""The dilated DenseNet for questions in words: a stem, a question encoder, FiLM and the dense stages."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import keras
from keras import layers, ops

from keras_densenet.data.resizing import ImageSpec
from keras_densenet.layers import (
    AppendCoordinates,
    FeaturesPerQuestion,
    ImagenetScaling,
    MixSubjects,
    NormalizeActivate,
    QuestionFiLM,
    WordEmbedding,
)
from keras_densenet.layers.common import full_precision
from keras_densenet.models.densenet import DenseNet121, StageConfig, conv, dense_stages
from keras_densenet.models.vqa import batch_norm, strided_stem, with_answer_head
from keras_densenet.utils.keras_internals import run_graph
from keras_densenet.utils.types import Tensor

TRUNK = "trunk"
# The stem halves the image at least three times, and until no side is longer than this.
MAX_MAP_SIDE = 16
WORD_UNITS, WORD_WINDOW, WORD_LAYERS = 64, 5, 3
QUESTION_UNITS = 128
PROJECTION_FILTERS = 128
HIDDEN_UNITS = 256


def text_vqa(
    image: ImageSpec,
    vocabulary: Sequence[str],
    answers: Sequence[str],
    config: StageConfig,
    stem_filters: int,
    weights: str | None = None,
) -> keras.Model:
    """From `{"image": (B, H, W, C) in 0–255, "questions": (B, Q, L) token ids}` to `(B, Q, answers)`.

    The stem runs once an image, and the dense stages once a question. With `weights`, the stem is a
    frozen DenseNet-121 up to its third stage.
    """
    inputs = {
        "image": keras.Input(image.shape, name="image"),
        "questions": keras.Input((None, None), dtype="int32", name="questions"),
    }
    stored = {name: value for name, value in asdict(image).items() if name != "shape"}
    if weights:
        x = conv(
            frozen_trunk(image, weights, stored)(inputs["image"]), PROJECTION_FILTERS, 1, 1, "projection"
        )
        x = NormalizeActivate(name="projection_norm")(x)
    else:
        x = ImagenetScaling(image_spec=stored, dtype=full_precision(), name="scaling")(inputs["image"])
        halvings = max(3, math.ceil(math.log2(max(image.shape[:2]) / MAX_MAP_SIDE)))
        x = strided_stem(x, [stem_filters // 2, *[stem_filters] * (halvings - 1)])
    x = AppendCoordinates(name="coordinates")(x)

    question = question_encoder(inputs["questions"], vocabulary)
    large = keras.initializers.RandomNormal(stddev=1.0)
    film = layers.Dense(2 * x.shape[-1], bias_initializer=large, name="film_parameters")(question)
    x = conv(QuestionFiLM(name="film")([x, film]), config.growth_rate, 1, 1, "film_conv")
    x = layers.GlobalMaxPooling2D(name="pool")(dense_stages(x, config)[-1])

    seen = layers.Dense(HIDDEN_UNITS, name="hidden_from_image")(batch_norm(x, "pool_norm"))
    seen = FeaturesPerQuestion("question", name="per_question")([seen, question])
    asked = layers.Dense(HIDDEN_UNITS, use_bias=False, name="hidden_from_question")(question)
    x = layers.ReLU(name="hidden_relu")(layers.Add(name="hidden")([seen, asked]))
    return with_answer_head(inputs, x, len(answers), answers, "text_vqa")


def frozen_trunk(image: ImageSpec, weights: str, stored_spec: dict[str, Any]) -> keras.Model:
    """A model of its own, since its layers have the names of those in the question's stages."""
    whole = DenseNet121(include_top=False, weights=weights, input_shape=image.shape, pyramid=True)
    whole.get_layer("scaling").image_spec |= stored_spec
    trunk = keras.Model(whole.input, whole.output["stage3"], name=TRUNK)
    trunk.trainable = False
    return trunk


def question_encoder(tokens: Tensor, vocabulary: Sequence[str]) -> Tensor:
    """From (B, Q, L) token ids to (B, Q, units): residual convolutions along the words, then their maximum.

    They see word order, as a recurrent layer would, but run in parallel and export to every format.
    Padding is zeroed after each, so the result does not depend on L.
    """
    is_word = ops.expand_dims(ops.cast(ops.greater(tokens, 0), "float32"), -1)
    initializer = keras.initializers.RandomNormal(stddev=1.0)
    x = WordEmbedding(vocabulary, WORD_UNITS, embeddings_initializer=initializer, name="words")(tokens)
    for index in range(1, WORD_LAYERS + 1):
        x = layers.Multiply(name=f"words_mask{index}")([x, is_word])
        context = layers.Conv2D(
            WORD_UNITS, (1, WORD_WINDOW), padding="same", activation="relu", name=f"words_conv{index}"
        )(x)
        x = layers.Add(name=f"words_add{index}")([x, context])
    x = layers.Dense(QUESTION_UNITS, activation="relu", name="words_out")(x)
    return batch_norm(ops.max(layers.Multiply(name="words_mask")([x, is_word]), axis=2), "question_norm")


def packed(model: keras.Model, from_features: bool = False) -> keras.Model:
    """A model with the same weights, whose images need not have equally many questions.

    It takes G groups, one for each device: "image" (G, B, H, W, C), "questions" (G, N, L), and "about"
    (G, N, B), which names each question's image, one-hot. It returns (G, N, answers).

    Args:
        from_features: "image" is the frozen trunk's output.
    """
    shape = tuple((model.get_layer(TRUNK).output if from_features else model.input["image"]).shape[1:])
    inputs = {
        "image": keras.Input((None, *shape), name="image"),
        "questions": keras.Input((None, None), dtype="int32", name="questions"),
        "about": keras.Input((None, None), name="about"),
    }

    def call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if operation.name == TRUNK and from_features:
            return args[0]
        if operation.name != "film":
            return operation(*args, **kwargs)
        maps, film = args[0]
        own_maps = MixSubjects(name="maps_per_question")([maps, inputs["about"]])
        return operation([own_maps, ops.reshape(film, (-1, 1, film.shape[-1]))])

    images = ops.reshape(inputs["image"], (-1, *shape))
    return keras.Model(inputs, run_graph(model, [images, inputs["questions"]], call), name=model.name)
