"""A model's answers to a split's questions, and their scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_densenet.classifier.prediction import BATCH_PIXELS
from keras_densenet.models.spec import ModelSpec
from keras_densenet.questions.batches import Group, as_inputs, scoring_groups
from keras_densenet.questions.dataset import Numbering, Questions, answer_key
from keras_densenet.questions.words import words_in
from keras_densenet.utils.prefetch import prefetch_map

BATCH_QUESTIONS = 256
UNKNOWN_ANSWER = -1


@dataclass(frozen=True)
class Answers:
    """For each of `rows`: the model's answer and the true one as indices into its labels, and their odds."""

    data: Questions
    spec: ModelSpec
    rows: np.ndarray
    said: np.ndarray
    truth: np.ndarray
    probability: np.ndarray
    true_probability: np.ndarray

    @property
    def right(self) -> np.ndarray:
        return self.said == self.truth

    def loss(self) -> float:
        known = self.true_probability[self.truth != UNKNOWN_ANSWER]
        return float(-np.log(np.maximum(known, keras.config.epsilon())).sum() / max(1, len(known)))


def label_indices(data: Questions, spec: ModelSpec) -> np.ndarray:
    """For each of the data's answers, the model's output, or `UNKNOWN_ANSWER`."""
    places = {answer_key(label): place for place, label in enumerate(spec.labels)}
    return np.array([places.get(answer_key(answer), UNKNOWN_ANSWER) for answer in data.answers], "int32")


def predict(
    model: keras.Model,
    spec: ModelSpec,
    data: Questions,
    rows: np.ndarray,
    tokens: np.ndarray,
    load: Callable[[np.ndarray], np.ndarray],
) -> Answers:
    """`model` is `packed`. All batches are padded to one shape, which inference takes no statistics from."""
    images, truth = len(np.unique(rows["image"])), label_indices(data, spec)[rows["answer"]]
    most_images = math.ceil(BATCH_QUESTIONS * images / len(rows))
    most_images = min(most_images, images, max(1, BATCH_PIXELS // math.prod(spec.image.shape[:2])))
    most_questions = min(BATCH_QUESTIONS, math.ceil(most_images * len(rows) / images))

    def prepare(group: Group) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        inputs = as_inputs([group], load, lambda chosen: tokens[rows["text"][chosen]])
        spare_images, spare_rows = (0, most_images - len(group.images)), (0, most_questions - len(group.rows))
        padding = {"image": [spare_images], "questions": [spare_rows], "about": [spare_rows, spare_images]}
        return group.rows, {
            name: np.pad(each, [(0, 0), *padding[name], *[(0, 0)] * each.ndim][: each.ndim])
            for name, each in inputs.items()
        }

    said, odds = np.empty(len(rows), "int32"), np.empty((2, len(rows)), "float32")
    for chosen, inputs in prefetch_map(
        prepare, scoring_groups(rows["image"], most_images, most_questions), 2
    ):
        outputs = model.predict_on_batch(inputs)[0, : len(chosen)]
        said[chosen] = outputs.argmax(axis=1)
        odds[:, chosen] = outputs.max(axis=1), outputs[np.arange(len(chosen)), truth[chosen]]
    return Answers(data, spec, rows, said, truth, *odds)


def commonest_answers(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """For each row of `asked`, the commonest answer to the same text in `known`; for a new text, to any."""
    if not len(known):
        return np.full(len(asked), UNKNOWN_ANSWER)
    best = np.full(max(known["text"].max(), asked["text"].max()) + 1, np.bincount(known["answer"]).argmax())
    width = int(known["answer"].max()) + 1
    pairs, counts = np.unique(known["text"].astype("int64") * width + known["answer"], return_counts=True)
    texts, answers = np.divmod(pairs[np.argsort(-counts, kind="stable")], width)
    _, firsts = np.unique(texts, return_index=True)
    best[texts[firsts]] = answers[firsts]
    return best[asked["text"]]


def score(answers: Answers, training_rows: np.ndarray | None) -> dict[str, Any]:
    """The accuracy, and that of a blind guess from the question alone; in all, and for each type.

    Without training questions to guess from, each half of the images is guessed from the other half.
    """
    texts, known = answers.data.texts, set(answers.spec.vocabulary)
    wordings = Numbering[str]().indices(" ".join(words_in(text)) for text in texts)
    has_new_word = np.array([not known.issuperset(words_in(text)) for text in texts])

    def by_wording(rows: np.ndarray) -> np.ndarray:
        rows = rows.copy()
        rows["text"] = wordings[rows["text"]]
        return rows

    rows = by_wording(answers.rows)
    if training_rows is not None:
        guesses = commonest_answers(by_wording(training_rows), rows)
    else:
        odd = np.unique(rows["image"], return_inverse=True)[1] % 2 == 1
        guesses = np.where(odd, commonest_answers(rows[~odd], rows), commonest_answers(rows[odd], rows))

    def summary(chosen: np.ndarray | slice) -> dict[str, Any]:
        return {
            "accuracy": float(answers.right[chosen].mean()),
            "blind_accuracy": float((guesses[chosen] == rows["answer"][chosen]).mean()),
            "questions": len(guesses[chosen]),
        }

    order = np.argsort(rows["type"], kind="stable")
    kinds, firsts = np.unique(rows["type"][order], return_index=True)
    types = {
        answers.data.types[kind] or "no type": summary(chosen)
        for kind, chosen in zip(kinds, np.split(order, firsts[1:]), strict=True)
    }
    return summary(slice(None)) | {
        "images": len(np.unique(rows["image"])),
        "unknown_answers": int((answers.truth == UNKNOWN_ANSWER).sum()),
        "unknown_words": int(has_new_word[answers.rows["text"]].sum()),
        "types": dict(sorted(types.items())) if any(answers.data.types) else {},
    }
