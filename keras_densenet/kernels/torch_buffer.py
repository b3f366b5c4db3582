"""A dense block's concatenations on torch, as ever wider views of one buffer.

Keras holds every layer's output until the model returns, so separate tensors would take memory quadratic
in the block's depth. Only the kernels see the views. Anyone else gets a copy, made when first needed.
"""

import math
from typing import Any

import numpy as np
import torch

from keras_densenet.kernels.reference import Tensors
from keras_densenet.utils.types import Tensor

CACHE_LINE = 64
_METADATA = ("shape", "ndim", "dtype", "device", "layout", "is_meta", "is_cpu", "is_cuda", "is_sparse")
_GRAPH = ("requires_grad", "grad_fn", "grad")
# These read no values. Gradients reach the view whether or not the copy is used, so autograd gets the view.
ON_THE_VIEW = {
    *(getattr(torch.Tensor, name).__get__ for name in (*_METADATA, *_GRAPH)),
    *(getattr(torch.Tensor, name) for name in ("size", "dim", "__len__", "register_hook", "retain_grad")),
    torch.autograd.grad,
}


def empty(like: Tensor, size: tuple[int, ...]) -> Tensor:
    """NumPy asks the system for huge pages. torch does not, and pays for it in page faults."""
    if not like.is_cpu:
        return like.new_empty(size)
    length = math.prod(size) * like.element_size()
    memory = np.empty(length + CACHE_LINE, "uint8")
    start = -memory.ctypes.data % CACHE_LINE
    return torch.from_numpy(memory[start : start + length]).view(like.dtype).view(size)


class _Append(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, new: Tensor, room: int) -> Tensor:
        context.widths = used, added = x.shape[-1], new.shape[-1]
        storage, size = x.untyped_storage(), (*x.shape[:-1], used + added + room)
        # Only one caller may append to a view: the mark says how far its buffer is filled.
        if getattr(storage, "filled", None) == (size, x.stride(), used) and x.storage_offset() == 0:
            buffer = x.new_empty(0).set_(storage, 0, size)
        else:
            buffer = empty(x, size)
            buffer[..., :used] = x
        buffer[..., used : used + added] = new
        buffer.untyped_storage().filled = (size, buffer.stride(), used + added)
        return buffer[..., : used + added].data

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensors:
        return *gradient.split(context.widths, -1), None


class Concatenation(torch.Tensor):
    """A dense layer's output. Any torch function that reads or writes it gets a private copy instead."""

    shared: Tensor
    private: Tensor = None

    def own(self) -> Tensor:
        if self.private is None:
            with torch.enable_grad():
                self.private = self.shared.clone(memory_format=torch.contiguous_format)
        return self.private

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def replaced(value: Any) -> Any:
            if isinstance(value, Concatenation):
                return value.shared if function in ON_THE_VIEW else value.own()
            if type(value) in (tuple, list):
                return type(value)(map(replaced, value))
            return value

        return function(*replaced(args), **{name: replaced(each) for name, each in (kwargs or {}).items()})


def for_reading(x: Tensor) -> Tensor:
    """The plain tensor behind `x`, without a copy. An existing copy counts, since it may be edited."""
    if not isinstance(x, Concatenation):
        return x
    return x.shared if x.private is None else x.private


def append(x: Tensor, new: Tensor, room: int) -> Tensor:
    shared = _Append.apply(for_reading(x), new, room)
    result = shared.as_subclass(Concatenation)
    result.shared = shared
    return result
