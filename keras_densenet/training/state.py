"""All that training changes in a compiled model, as arrays in an order that every backend shares."""

from collections.abc import Sequence

import keras
import numpy as np


def get_state(model: keras.Model) -> list[np.ndarray]:
    return [variable.numpy() for variable in _variables(model)]


def set_state(model: keras.Model, arrays: Sequence[np.ndarray]) -> None:
    for variable, array in zip(_variables(model), arrays, strict=True):
        variable.assign(array)


def _variables(model: keras.Model) -> list[keras.Variable]:
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    return [*model.weights, *model.optimizer.variables]
