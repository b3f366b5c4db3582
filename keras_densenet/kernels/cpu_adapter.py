"""What the three backends share in calling the CPU engine. A layer is one call in each direction."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Literal, NamedTuple

import keras
import numpy as np

from keras_densenet.kernels.cpu import memory
from keras_densenet.kernels.reference import Kernels, Outputs, Tensors
from keras_densenet.kernels.steps import TENSOR_FIELDS, Steps, tensors_of, with_tensors
from keras_densenet.utils.types import Shape, Tensor

WEIGHT_FIELDS = ("scale", "shift", "kernel")
# Not the moving statistics, which a later call may have changed by then.
BACKWARD_FIELDS = (*WEIGHT_FIELDS, "seed")
TABLE_ROWS = 6  # engine.py names them.
TRAIN_STEP = keras.Model.train_step.__code__
INFERENCE_STEPS = keras.Model.test_step.__code__, keras.Model.predict_step.__code__
LIBRARIES = ("keras", "keras_densenet", "tensorflow", "jax", "torch", "contextlib")


def callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def in_keras_step() -> bool:
    """Whether Keras's own `fit`, `evaluate` or `predict` is calling, so that no second derivative follows.

    In `fit`, a user's `call` or `compute_loss` on the way here could be taking a gradient penalty.
    """
    through_user_code = False
    for frame in callers():
        if frame.f_code is TRAIN_STEP:
            return not through_user_code
        if frame.f_code in INFERENCE_STEPS:
            return True
        through_user_code |= frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARIES
    return False


class EngineCall(NamedTuple):
    """The engine as two functions between flat lists of tensors, which is what backends can call.

    Forward, `(*parts, *tensors)` give `(*statistics, *tables, *maps)`. Backward, `(*residuals, gradient)`
    give the gradients of the concatenated parts and of the weights.
    """

    steps: Steps  # With True in place of each tensor.
    part_count: int
    appends: bool
    gradients_of: Literal["all", "input", "weights"] = "all"

    @classmethod
    def of(cls, steps: Steps, parts: Tensors, appends: bool) -> EngineCall:
        return cls(tuple(with_tensors(steps, iter(lambda: True, None))), len(parts), appends)

    def unpack(
        self, inputs: Tensors, fields: Sequence[str] = TENSOR_FIELDS
    ) -> tuple[Tensors, Steps, Tensors]:
        """Returns the parts, the steps with their tensors, and the inputs that follow."""
        rest = iter(inputs[self.part_count :])
        return inputs[: self.part_count], with_tensors(self.steps, rest, fields), list(rest)

    def split(self, outputs: Tensors) -> tuple[Tensors, Tensors, Tensors]:
        """Returns the statistics, tables and maps."""
        start = 2 * sum(step.batch_statistics for step in self.steps)
        return outputs[:start], outputs[start : start + len(self.steps)], outputs[start + len(self.steps) :]

    def residuals(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """What the backward pass needs: the parts, weights, seeds, tables and maps.

        The last map is left out unless it is appended, since the layer's caller may then edit it.
        """
        (parts, steps, _), (_, tables, maps) = self.unpack(inputs), self.split(outputs)
        return *parts, *tensors_of(steps, BACKWARD_FIELDS), *tables, *(maps if self.appends else maps[:-1])

    def for_each_tensor(self, grad_weights: Tensors) -> list[Tensor]:
        """The weights' gradients, with None for the moving statistics and seeds between them."""
        grads = tensors_of(with_tensors(self.steps, iter(grad_weights), WEIGHT_FIELDS))
        return [None if each is True else each for each in grads]

    def backward_calls(self) -> list[EngineCall]:
        """A stem's two gradients are separate calls, since an image's is seldom needed."""
        if self.steps[0].operation == "convolve_valid":
            return [self._replace(gradients_of="input"), self._replace(gradients_of="weights")]
        return [self]

    def forward_shapes(self, inputs: Tensors) -> list[Shape]:
        parts, steps, _ = self.unpack(inputs)
        shape, statistics, tables, maps = _concatenated_shape(parts), [], [], []
        for step in steps:
            statistics += [shape[-1:]] * 2 * step.batch_statistics
            tables.append((TABLE_ROWS, shape[-1]))
            maps.append(shape := step.output_shape(shape))
        in_place = self.appends and len(steps) > 1 and steps[-1].only_normalizes()
        return [*statistics, *tables, *(maps[:-1] if in_place else maps)]

    def backward_shapes(self, inputs: Tensors) -> list[Shape]:
        parts, steps, _ = self.unpack(inputs, BACKWARD_FIELDS)
        shapes = [
            _concatenated_shape(parts),
            *(tuple(each.shape) for each in tensors_of(steps, WEIGHT_FIELDS)),
        ]
        return {"all": shapes, "input": shapes[:1], "weights": shapes[1:]}[self.gradients_of]

    def forward(self, inputs: Tensors, outputs: Tensors = ()) -> Tensors:
        """On NumPy arrays. It allocates the `outputs` unless they are given."""
        from keras_densenet.kernels.cpu import engine  # Importing Numba takes a second.

        outputs = outputs or list(map(memory.empty, self.forward_shapes(inputs)))
        (parts, steps, _), (statistics, tables, maps) = self.unpack(inputs), self.split(outputs)
        with np.errstate(all="ignore"):
            engine.forward(steps, parts, maps, tables, statistics)
        return outputs

    def backward(self, inputs: Tensors, outputs: Tensors = ()) -> Tensors:
        from keras_densenet.kernels.cpu import engine, stems

        outputs = outputs or list(map(memory.empty, self.backward_shapes(inputs)))
        parts, steps, (*saved, gradient) = self.unpack(inputs, BACKWARD_FIELDS)
        if self.gradients_of != "all":
            gradient_of = stems.input_gradient if self.gradients_of == "input" else stems.kernel_gradient
            gradient_of(steps[0], parts, gradient, outputs[0])
            return outputs
        tables, maps = saved[: len(steps)], saved[len(steps) :] + [gradient] * (not self.appends)
        grads = with_tensors(self.steps, iter(outputs[1:]), WEIGHT_FIELDS)
        with np.errstate(all="ignore"):
            engine.backward(steps, parts, maps, tables, gradient, outputs[0], grads)
        return outputs


def _concatenated_shape(parts: Tensors) -> Shape:
    return (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))


class EngineAdapter(ABC):
    """Runs a layer's steps in the CPU engine. It has the methods of `Kernels` that layers call."""

    def __init__(self, kernels: Kernels) -> None:
        self.append: Callable[[Tensor, Tensor, int], Tensor] = kernels.append

    @abstractmethod
    def can_run(self, x: Tensor, training: bool) -> bool:
        """Whether a call to Python is right here, given that the backend's own kernels are."""

    @abstractmethod
    def call(self, x: Tensor, steps: Steps, room: int | None, last: bool) -> tuple[Tensor, Tensors]:
        """Returns the output, appended to `x` if `room` is given, and the statistics."""

    def run(self, x: Tensor, steps: Steps, training: bool, last: bool = True) -> Outputs:
        return Outputs(*self.call(x, _with_seeds_drawn(steps), None, last), x)

    def extend(self, x: Tensor, steps: Steps, training: bool, room: int) -> tuple[Tensor, Tensors]:
        return self.call(x, _with_seeds_drawn(steps), room, last=True)


def _with_seeds_drawn(steps: Steps) -> Steps:
    return [step._replace(seed=step.seed.next()) if step.dropout else step for step in steps]
