"""The only module that touches private attributes of Keras. The tests of its callers guard each use."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_densenet.utils.types import Tensor


def producer_of(tensor: Tensor) -> keras.Operation:
    """The layer or operation that made a symbolic tensor."""
    return tensor._keras_history.operation


def run_graph(model: keras.Model, inputs: Sequence[Tensor], call: Callable[..., Any]) -> Any:
    """Replay a functional model on `inputs`, with `call(layer, *args, **kwargs)` in place of each call.

    `keras.models.clone_model` does the same, but only from new inputs of its own.
    """
    return model._run_through_graph(inputs, operation_fn=lambda operation: operation, call_fn=call)


class SelectiveMuon(keras.optimizers.Muon):
    """Muon with a public method that chooses the weights to orthogonalise. The others get AdamW."""

    def uses_muon(self, variable: keras.Variable) -> bool:
        raise NotImplementedError

    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        return not self.uses_muon(variable)


def adam_moments(optimizer: keras.optimizers.Adam, variable: Any) -> tuple[keras.Variable, keras.Variable]:
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index], optimizer._velocities[index]
