"""Arrays of one shape in a temporary file, so that memory does not grow with a dataset."""

import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from keras_densenet.errors import WriteError


class ArrayFile:
    """It is read, not mapped, since a mapped file's pages count as the process's memory."""

    def __init__(self, arrays: Iterable[np.ndarray], count: int, shape: Sequence[int], dtype: str) -> None:
        self._shape, self._dtype = tuple(shape), dtype
        self._bytes = math.prod(shape) * np.dtype(dtype).itemsize
        if count * self._bytes > shutil.disk_usage(folder := tempfile.gettempdir()).free:
            raise WriteError(
                f"The prepared images need {count * self._bytes / 1e9:.1f} GB in {folder}, which has less "
                "free. Set TMPDIR to a larger disk, or use a smaller image size."
            )
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.writelines(array.astype(dtype).tobytes() for array in arrays)

    def read(self, indices: Iterable[int]) -> np.ndarray:
        places = list(map(int, indices))
        arrays = np.empty((len(places), *self._shape), self._dtype)
        with self._lock:
            for place, array in zip(places, arrays, strict=True):
                self._file.seek(place * self._bytes)
                self._file.readinto(array.data)
        return arrays
