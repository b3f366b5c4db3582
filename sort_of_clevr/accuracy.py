"""Accuracy by family while training, and by subtype afterwards."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_densenet.backends import Tensor
from keras_densenet.errors import InputError, check_choice
from keras_densenet.inspection import answers_questions
from sort_of_clevr.questions import ANSWERS, FAMILIES, QUESTION_SIZE, SUBTYPES, decode
from sort_of_clevr.scenes import IMAGE_SIZE


@keras.saving.register_keras_serializable(package="sort_of_clevr")
class FamilyAccuracy(keras.metrics.SparseCategoricalAccuracy):
    """Accuracy on one family of questions.

    A Keras metric never sees the questions, so it goes by their place, as `dataset` lays them
    out: the first half of each scene's questions is non-relational, the second relational.
    """

    def __init__(self, name: str, dtype: Any = None) -> None:
        check_choice("name", name, FAMILIES)
        super().__init__(name=name, dtype=dtype)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Any:
        def share(values: Tensor) -> Tensor:
            return ops.split(values, len(FAMILIES), axis=1)[list(FAMILIES).index(self.name)]

        if sample_weight is not None and len(sample_weight.shape) > 1:
            sample_weight = share(sample_weight)
        return super().update_state(share(y_true), share(y_pred), sample_weight)


def metrics() -> list[keras.Metric]:
    """Non-relational, relational and combined accuracy, for `model.compile`."""
    return [*map(FamilyAccuracy, FAMILIES), keras.metrics.SparseCategoricalAccuracy(name="combined")]


def check_model(model: keras.Model) -> None:
    """Refuse a model that does not take Sort-of-CLEVR's images and questions."""
    if not answers_questions(model):
        raise InputError(
            f"The model {model.name!r} answers no questions. Use a model.keras that `train` wrote."
        )
    image, width, answers = (
        model.input["image"].shape[1:],
        model.input["questions"].shape[-1],
        model.output.shape[-1],
    )
    fits = tf.TensorShape(image).is_compatible_with((IMAGE_SIZE, IMAGE_SIZE, 3))
    if not fits or (width, answers) != (QUESTION_SIZE, len(ANSWERS)):
        raise InputError(
            f"The model has images of shape {image}, {width}-wide questions and {answers} answers; "
            f"Sort-of-CLEVR has {(IMAGE_SIZE, IMAGE_SIZE, 3)}, {QUESTION_SIZE} and {len(ANSWERS)}. "
            "Use a model that `train` wrote."
        )


def evaluate(model: keras.Model, data: tf.data.Dataset) -> dict[str, float]:
    """The share of right answers for each family, for both combined, and for each subtype asked."""
    check_model(model)
    asked, right = np.zeros((2, len(SUBTYPES)))
    for inputs, answers in data.as_numpy_iterator():
        subtypes = decode(inputs["questions"])[1].numpy()
        correct = model.predict_on_batch(inputs).argmax(axis=-1) == answers
        asked += np.bincount(subtypes.ravel(), minlength=len(SUBTYPES))
        right += np.bincount(subtypes[correct], minlength=len(SUBTYPES))
    groups = {**FAMILIES, "combined": SUBTYPES, **{subtype: (subtype,) for subtype in SUBTYPES}}
    members = {name: np.isin(SUBTYPES, group) for name, group in groups.items()}
    return {
        name: float(right[mask].sum() / asked[mask].sum())
        for name, mask in members.items()
        if asked[mask].any()
    }
