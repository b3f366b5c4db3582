"""The output layer, which stores the class names."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_densenet.errors import InputError
from keras_densenet.layers.common import register


def check_labels(labels: Sequence[str], count: int) -> None:
    if isinstance(labels, str) or len(labels) != count or not all(isinstance(label, str) for label in labels):
        raise InputError(f"labels must be a list of {count} strings, one for each output.")


@register
class LabelledDense(keras.layers.Dense):
    """A dense layer with a name for each unit, so that the names are saved and exported with it."""

    def __init__(self, units: int, labels: Sequence[str] | None = None, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        if labels is not None:
            check_labels(labels, units)
        self.labels = labels and tuple(labels)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"labels": self.labels and list(self.labels)}
