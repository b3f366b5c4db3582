"""Accuracy by family while training, and by subtype afterwards."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_densenet.errors import InputError, check_choice
from keras_densenet.models.spec import answers_questions, reads_words
from keras_densenet.utils.types import Tensor
from sort_of_clevr.answers import ANSWERS
from sort_of_clevr.questions import FAMILIES, NARROW, PER_FAMILY, SUBTYPES, WIDE, decode, families
from sort_of_clevr.scenes import IMAGE_SIZE


@keras.saving.register_keras_serializable(package="sort_of_clevr")
class FamilyAccuracy(keras.metrics.SparseCategoricalAccuracy):
    """Accuracy on one family of questions.

    A Keras metric never sees the questions, so it goes by their place, as `dataset` lays them
    out: a scene's questions come in two equal parts, or three with `ternary`, one a family.
    """

    def __init__(self, name: str, dtype: Any = None, ternary: bool = False) -> None:
        check_choice("name", name, families(ternary))
        super().__init__(name=name, dtype=dtype)
        self.ternary = ternary

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Any:
        names = families(self.ternary)
        if y_true.shape[1] == 3 * PER_FAMILY and not self.ternary:
            raise InputError("These scenes have ternary questions. Compile with metrics(ternary=True).")

        def share(values: Tensor) -> Tensor:
            return ops.split(values, len(names), axis=1)[names.index(self.name)]

        if sample_weight is not None and len(sample_weight.shape) > 1:
            sample_weight = share(sample_weight)
        return super().update_state(share(y_true), share(y_pred), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"ternary": self.ternary}


def metrics(ternary: bool = False) -> list[keras.Metric]:
    """The accuracy on each family of questions and on all combined, for `model.compile`.

    >>> [metric.name for metric in soc.metrics()]
    ['non_relational', 'relational', 'combined']
    """
    by_family = [FamilyAccuracy(name, ternary=ternary) for name in families(ternary)]
    return [*by_family, keras.metrics.SparseCategoricalAccuracy(name="combined")]


def data_settings_of(model: keras.Model) -> dict[str, Any]:
    """The `ternary` and `image_size` of the data that a model takes. Refuses a model for another task."""
    if not answers_questions(model):
        raise InputError(
            f"The model {model.name!r} answers no questions. Use a model.keras that `train` wrote."
        )
    if reads_words(model):
        raise InputError(f"The model {model.name!r} reads words. Use `kd.ask` or `kd.evaluate_questions`.")
    image = tuple(model.input["image"].shape[1:])
    width = model.input["questions"].shape[-1]
    answers = model.output.shape[-1]
    if image != (image[0], image[0], 3) or width not in (NARROW, WIDE) or answers != len(ANSWERS):
        raise InputError(
            f"The model has images of shape {image}, {width}-wide questions and {answers} answers; "
            f"Sort-of-CLEVR has square RGB images, {NARROW} or {WIDE}, and {len(ANSWERS)}. "
            "Use a model that `train` wrote."
        )
    return {"ternary": width == WIDE, "image_size": image[0] or IMAGE_SIZE}


def check_fit(model: keras.Model, data: tf.data.Dataset) -> None:
    data_settings_of(model)
    inputs = data.element_spec[0]
    ours, theirs = model.input["questions"].shape[-1], inputs["questions"].shape[-1]
    if ours != theirs:
        raise InputError(
            f"The model takes {ours}-wide questions, and the data has {theirs}-wide ones. "
            f"They are {WIDE} wide with ternary questions and {NARROW} without. Train on data of this kind."
        )
    ours, theirs = tuple(model.input["image"].shape[1:]), inputs["image"].shape[1:]
    if not theirs.is_compatible_with(ours):
        raise InputError(f"The model takes images of shape {ours}, and the data has {tuple(theirs)}.")


def evaluate(model: keras.Model, data: tf.data.Dataset) -> dict[str, float]:
    """The accuracy for each family of questions, for all combined, and for each subtype asked.

    >>> soc.evaluate(soc.pretrained_model(), soc.dataset("test", scenes=8))["non_relational"]
    1.0
    """
    check_fit(model, data)
    asked, right = np.zeros((2, len(SUBTYPES)))
    for inputs, answers in data.as_numpy_iterator():
        subtypes = decode(inputs["questions"]).subtype.numpy()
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
