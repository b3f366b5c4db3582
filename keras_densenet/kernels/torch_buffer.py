"""A dense block's concatenations on torch, as ever wider views of one buffer.

Keras holds every layer's output until the model returns, so separate tensors would take memory quadratic
in the block's depth. Only the kernels see the views. Anyone else gets a copy, made when first needed.
"""

from collections.abc import Callable
from typing import Any

import torch

from keras_densenet.kernels.cpu import memory
from keras_densenet.kernels.reference import Tensors
from keras_densenet.utils.types import Tensor

# Unused channels. Rows a power of two apart would compete for the same cache sets.
PADDING = 16
_METADATA = ("shape", "ndim", "dtype", "device", "layout", "is_meta", "is_cpu", "is_cuda", "is_sparse")
_GRAPH = ("requires_grad", "grad_fn", "grad")
# These read no values. Gradients reach the view whether or not the copy is used, so autograd gets the view.
ON_THE_VIEW = {
    *(getattr(torch.Tensor, name).__get__ for name in (*_METADATA, *_GRAPH)),
    *(getattr(torch.Tensor, name) for name in ("size", "dim", "__len__", "register_hook", "retain_grad")),
    torch.autograd.grad,
}


def _empty(like: Tensor, size: tuple[int, ...]) -> Tensor:
    if like.is_cpu and like.dtype == torch.float32:
        return torch.from_numpy(memory.empty(size))
    return like.new_empty(size)


def holds(x: Tensor) -> bool:
    """Whether `x` is a view of a block's buffer."""
    return x.ndim == 4 and hasattr(x.untyped_storage(), "filled")


def write(x: Tensor, new: Tensor, room: int, copy: Callable[[Tensor, Tensor], object]) -> Tensor:
    """The concatenation of `x` and `new`: in the buffer that `x` is a view of, if possible."""
    used, added = x.shape[-1], new.shape[-1]
    storage, size = x.untyped_storage(), (*x.shape[:-1], used + added + room + PADDING)
    # Only one caller may append to a view: the mark says how far its buffer is filled.
    if getattr(storage, "filled", None) == (size, x.stride(), used) and x.storage_offset() == 0:
        buffer = x.new_empty(0).set_(storage, 0, size)
    else:
        buffer = _empty(x, size)
        copy(x, buffer[..., :used])
    copy(new, buffer[..., used : used + added])
    buffer.untyped_storage().filled = (size, buffer.stride(), used + added)
    return buffer[..., : used + added].data


class _Append(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, new: Tensor, room: int) -> Tensor:
        context.widths = x.shape[-1], new.shape[-1]
        return write(x, new, room, lambda source, target: target.copy_(source))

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


def guarded(view: Tensor) -> Concatenation:
    result = view.as_subclass(Concatenation)
    result.shared = view
    return result


def append(x: Tensor, new: Tensor, room: int) -> Tensor:
    return guarded(_Append.apply(for_reading(x), new, room))
