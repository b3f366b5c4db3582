"""Reading a pickle of numeric arrays and plain containers, and of nothing else.

NumPy's own constructors are not on offer either: from raw bytes they can make an array of pointers.
"""

import pickle
import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np


class _Dtype:
    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"[biuf][1248]", code):
            raise pickle.UnpicklingError(f"it holds an array of type {code!r}, and only numbers are read")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """What stands for an array in the result. `np.asarray` gives the array."""

    __slots__ = ("values",)

    def __init__(self, *placeholders: object) -> None:
        self.values = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        self.values = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


def _from_buffer(
    data: bytes | str, dtype: _Dtype, shape: tuple[int, ...], order: Any, axes: tuple[int, ...] | None = None
) -> np.ndarray:
    """With protocol 5, an array in neither C nor Fortran order is stored with the `axes` that restore it."""
    values = np.frombuffer(_as_bytes(data) if isinstance(data, str) else data, dtype.dtype)
    return values.reshape(shape).transpose(axes) if axes else values.reshape(shape, order=order)


def _as_bytes(text: str, *encoding: object) -> bytes:
    """Protocol 2 and Python 2 store bytes as Latin-1 text."""
    return text.encode("latin-1")


def _scalar(dtype: _Dtype, data: bytes | str) -> object:
    return _from_buffer(data, dtype, (), "C").item()


_STAND_INS: dict[str, Callable[..., object]] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy._core.multiarray._reconstruct": _Array,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _as_bytes,
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module}.{name}".replace("numpy.core.", "numpy._core."))
        if stand_in is None:
            raise pickle.UnpicklingError(
                f"it names {module}.{name}, and only arrays and plain containers are read"
            )
        # A new function each time, since a pickle can set attributes on whatever it is given.
        return lambda *arguments: stand_in(*arguments)


def load_arrays(file: IO[bytes]) -> Any:
    return _ArrayUnpickler(file, encoding="latin-1").load()
