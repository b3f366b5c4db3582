"""The only module that touches private attributes of Keras. The tests of its callers guard each use."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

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
    """Muon with a public method that chooses the weights to orthogonalise. The others get AdamW.

    Keras evaluates the schedule and Adam's bias correction anew for each weight. This does so once a step.
    """

    def uses_muon(self, variable: keras.Variable) -> bool:
        raise NotImplementedError

    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        return not self.uses_muon(variable)

    def _apply_weight_decay(self, variables: Sequence[keras.Variable]) -> None:
        rate = self.learning_rate
        for variable in variables:
            decay = self.weight_decay if self.uses_muon(variable) else self.adam_weight_decay
            if decay and self._use_weight_decay(variable):
                variable.assign(variable.value - variable.value * ops.cast(decay * rate, variable.dtype))

    def _backend_update_step(
        self, gradients: Sequence[Tensor], variables: Sequence[keras.Variable], rate: Tensor
    ) -> None:
        step = ops.cast(self.iterations + 1, "float32")
        correction = ops.sqrt(1 - self.adam_beta_2**step) / (1 - self.adam_beta_1**step)
        for muon, own_rate in ((True, rate), (False, rate * correction)):
            chosen = [index for index, each in enumerate(variables) if self.uses_muon(each) == muon]
            super()._backend_update_step(
                [gradients[index] for index in chosen], [variables[index] for index in chosen], own_rate
            )

    def _adamw_update_step(
        self, gradient: Tensor, variable: Any, corrected_rate: Tensor, m: keras.Variable, v: keras.Variable
    ) -> None:
        # TensorFlow gives an embedding a sparse gradient, which reshaping makes dense.
        gradient = ops.cast(ops.reshape(gradient, m.shape), m.dtype)
        self.assign(m, mean := m.value + (gradient - m.value) * (1 - self.adam_beta_1))
        self.assign(v, square := v.value + (gradient * gradient - v.value) * (1 - self.adam_beta_2))
        self.assign_sub(variable, mean * ops.cast(corrected_rate, m.dtype) / (square**0.5 + self.epsilon))


def adam_moments(optimizer: keras.optimizers.Adam, variable: Any) -> tuple[keras.Variable, keras.Variable]:
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index], optimizer._velocities[index]
