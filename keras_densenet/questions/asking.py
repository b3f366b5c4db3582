"""Asking a trained model one question about one image file."""

from typing import NamedTuple

import keras

from keras_densenet.classifier.gradcam import explain_answer
from keras_densenet.data.resizing import read_pixels
from keras_densenet.errors import InputError
from keras_densenet.models.spec import ModelSpec, reads_words, spec_of
from keras_densenet.questions.words import fault_of, token_ids, words_in
from keras_densenet.utils.types import PathLike


class Reply(NamedTuple):
    """`unknown_words` are those of the question that the model has never seen, and left out."""

    answer: str
    probability: float
    explanation: str | None = None
    unknown_words: tuple[str, ...] = ()


def words_spec(model: keras.Model) -> ModelSpec:
    if not reads_words(model):
        raise InputError(
            f"The model {model.name!r} reads no questions in words. Use one trained on a table of them."
        )
    return spec_of(model)


def ask(model: keras.Model, image: PathLike, question: str, explain: PathLike | None = None) -> Reply:
    """The likeliest answer of a model from `train_on_questions`, and its probability.

    A question is refused if the model has never seen half of its words or more.

    >>> _ = kd.train_on_questions("questions.csv", "runs/asked", epochs=1, verbose=0)
    >>> trained = keras.saving.load_model("runs/asked/model.keras")
    >>> kd.ask(trained, "photos/red/0.png", "What colour is it, please?").unknown_words
    ('please',)

    Args:
        explain: a folder that gets a heat map of the places that the answer depends on.
    """
    spec = words_spec(model)
    if fault := fault_of(question):
        raise InputError(f"The question {fault}.")
    words, known = words_in(question), set(spec.vocabulary)
    unknown = [word for word in words if word not in known]
    if 2 * len(unknown) >= len(words):
        raise InputError(
            f"The model has never seen too many of this question's words: "
            f"{', '.join(dict.fromkeys(unknown))}. Word it as its training questions were."
        )
    pixels = read_pixels(image, spec.image)
    tokens = token_ids([question], spec.vocabulary).astype("int32")
    inputs = {"image": pixels[None].astype("float32"), "questions": tokens[None]}
    probabilities = model.predict_on_batch(inputs)[0, 0]
    best = int(probabilities.argmax())
    reply = Reply(spec.labels[best], float(probabilities[best]), None, tuple(dict.fromkeys(unknown)))
    if explain is None:
        return reply
    caption = f"{question}  {reply.answer} ({reply.probability:.1%})"
    return reply._replace(explanation=explain_answer(model, inputs, best, explain, image, caption))
