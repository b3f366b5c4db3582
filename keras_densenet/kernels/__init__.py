"""The dense block's arithmetic: a reference in `keras.ops`, and faster kernels for each backend."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import keras

from keras_densenet.errors import InputError
from keras_densenet.kernels.reference import Kernels
from keras_densenet.utils.types import Tensor

ENVIRONMENT_VARIABLE = "KERAS_DENSENET_KERNELS"
FAST_DTYPES = ("float32", "bfloat16", "float16")


def _backend_kernels() -> Kernels:
    if keras.backend.backend() == "tensorflow":
        from keras_densenet.kernels.tensorflow_kernels import TensorFlowKernels

        return TensorFlowKernels()
    if keras.backend.backend() == "jax":
        from keras_densenet.kernels.jax_kernels import JaxKernels

        return JaxKernels()
    if keras.backend.backend() == "torch":
        from keras_densenet.kernels.torch_kernels import TorchKernels

        return TorchKernels()
    return Kernels()


BACKEND_KERNELS, _REFERENCE = _backend_kernels(), Kernels()
# Not thread-local: a distribution strategy traces a model in threads of its own.
_open_contexts: list[None] = []


@contextmanager
def reference_kernels() -> Iterator[None]:
    """Run the dense blocks in plain `keras.ops`, with automatic gradients of any order.

    That is slower, and takes memory quadratic in a block's depth. A compiled function keeps the kernels
    that it was traced with. `KERAS_DENSENET_KERNELS=reference` does the same for a whole process.

    >>> with kd.reference_kernels():
    ...     tuple(model(np.zeros((1, 32, 32, 3)), training=True).shape)
    (1, 2)
    """
    _open_contexts.append(None)
    try:
        yield
    finally:
        _open_contexts.pop()


def select_kernels(x: Tensor, layer: keras.Layer) -> Kernels:
    """The backend's fast kernels, if they are known to be right for this call. Otherwise the reference."""
    setting = os.environ.get(ENVIRONMENT_VARIABLE, "")
    if setting not in ("", "reference"):
        raise InputError(f"{ENVIRONMENT_VARIABLE} must be 'reference' or unset, not {setting!r}.")
    usual_types = (
        layer.variable_dtype == "float32" and keras.backend.standardize_dtype(x.dtype) in FAST_DTYPES
    )
    fast = usual_types and not (setting or _open_contexts) and BACKEND_KERNELS.can_run(x)
    return BACKEND_KERNELS if fast else _REFERENCE
