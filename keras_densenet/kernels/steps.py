"""How a layer tells the kernels what to compute: as a short list of steps."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from keras_densenet.utils.types import Shape, Tensor

EPSILON = 1e-5
TENSOR_FIELDS = ("mean", "variance", "scale", "shift", "kernel", "seed")


class Step(NamedTuple):
    """Normalisation, scale and shift, ReLU, an operation, and dropout, in that order. Each is optional.

    "convolve" is 1×1 or 3×3, keeps the map's size, and alone may have dropout. "average_pool" is 2×2.
    "max_pool" is 3×3 with stride 2, and needs the ReLU. Batch statistics come either alone or with scale,
    shift and ReLU. "convolve_valid" has any size and stride, no padding, and is its layer's only work.
    """

    operation: Literal["identity", "convolve", "convolve_valid", "average_pool", "max_pool"] = "identity"
    batch_statistics: bool = False  # Otherwise `mean` and `variance` normalise, if they are given.
    mean: Tensor = None
    variance: Tensor = None
    scale: Tensor = None
    shift: Tensor = None
    relu: bool = False
    kernel: Tensor = None
    rate: int = 1
    stride: int = 1
    dropout: float = 0.0
    seed: Any = None  # With dropout, a `SeedGenerator`. The CPU engine gets the seed drawn from it.

    def only_normalizes(self) -> bool:
        return self.operation == "identity" and self.scale is None and not self.relu

    def output_shape(self, shape: Shape) -> Shape:
        batch, *size, channels = shape
        if self.operation.endswith("pool"):
            size = [side and (side + (self.operation == "max_pool")) // 2 for side in size]
        elif self.operation == "convolve_valid":
            size = [side and (side - self.kernel.shape[0]) // self.stride + 1 for side in size]
        return batch, *size, channels if self.kernel is None else self.kernel.shape[-1]


type Steps = Sequence[Step]


def tensors_of(steps: Steps, fields: Sequence[str] = TENSOR_FIELDS) -> list[Tensor]:
    return [tensor for step in steps for name in fields if (tensor := getattr(step, name)) is not None]


def with_tensors(steps: Steps, tensors: Iterator[Tensor], fields: Sequence[str] = TENSOR_FIELDS) -> Steps:
    """The inverse of `tensors_of`: the same steps, with the next of `tensors` in place of each of theirs."""
    return [
        step._replace(**{name: next(tensors) for name in fields if getattr(step, name) is not None})
        for step in steps
    ]
