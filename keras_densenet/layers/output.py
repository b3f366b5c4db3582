"""The output layer, which stores the class names."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_densenet.errors import InputError
from keras_densenet.layers.common import register


def check_labels(labels: Sequence[str], count: int) -> None:
    # One unit says yes or no, so it may name both answers.
    counts = (1, 2) if count == 1 else (count,)
    if (
        isinstance(labels, str)
        or len(labels) not in counts
        or not all(isinstance(label, str) for label in labels)
    ):
        raise InputError(f"labels must be a list of {count} strings, one for each output.")


@register
class LabelledDense(keras.layers.Dense):
    """A dense layer that stores the output half of a model's spec: a label and a threshold for each unit."""

    def __init__(
        self,
        units: int,
        labels: Sequence[str] | None = None,
        thresholds: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, **kwargs)
        if labels is not None:
            check_labels(labels, units)
        self.labels = labels and tuple(labels)
        self.thresholds = thresholds and tuple(thresholds)

    def get_config(self) -> dict[str, Any]:
        stored = {"labels": self.labels, "thresholds": self.thresholds}
        return super().get_config() | {name: values and list(values) for name, values in stored.items()}
