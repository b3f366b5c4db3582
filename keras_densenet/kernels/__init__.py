"""The dense block's arithmetic: a reference in `keras.ops`, a CPU engine, and kernels for each backend."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import keras

from keras_densenet.errors import InputError
from keras_densenet.kernels.cpu_adapter import EngineAdapter
from keras_densenet.kernels.reference import Kernels
from keras_densenet.utils.types import Tensor

ENVIRONMENT_VARIABLE = "KERAS_DENSENET_KERNELS"
FAST_DTYPES = ("float32", "bfloat16", "float16")


def _for_backend() -> tuple[Kernels, EngineAdapter | None]:
    """The backend's own kernels, and its way to call the CPU engine."""
    kernels: Kernels
    if keras.backend.backend() == "tensorflow":
        from keras_densenet.kernels.tensorflow_adapter import TensorFlowAdapter
        from keras_densenet.kernels.tensorflow_kernels import TensorFlowKernels

        return (kernels := TensorFlowKernels()), TensorFlowAdapter(kernels)
    if keras.backend.backend() == "jax":
        from keras_densenet.kernels.jax_adapter import JaxAdapter
        from keras_densenet.kernels.jax_kernels import JaxKernels

        return (kernels := JaxKernels()), JaxAdapter(kernels)
    if keras.backend.backend() == "torch":
        from keras_densenet.kernels.torch_adapter import TorchAdapter
        from keras_densenet.kernels.torch_kernels import TorchKernels

        return (kernels := TorchKernels()), TorchAdapter(kernels)
    return Kernels(), None


BACKEND_KERNELS, CPU_ENGINE = _for_backend()
REFERENCE = Kernels()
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


def select_kernels(x: Tensor, layer: keras.Layer, training: bool) -> Kernels | EngineAdapter:
    """The CPU engine, else the backend's kernels, if known to be right for this call. Else the reference."""
    setting = os.environ.get(ENVIRONMENT_VARIABLE, "")
    if setting not in ("", "reference"):
        raise InputError(f"{ENVIRONMENT_VARIABLE} must be 'reference' or unset, not {setting!r}.")
    dtype = keras.backend.standardize_dtype(x.dtype)
    usual_types = layer.variable_dtype == "float32" and dtype in FAST_DTYPES
    if setting or _open_contexts or not usual_types or not BACKEND_KERNELS.can_run(x):
        return REFERENCE
    float_map = dtype == layer.compute_dtype == "float32" and len(x.shape) == 4
    compiles = os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"
    if CPU_ENGINE and float_map and compiles and CPU_ENGINE.can_run(x, training):
        return CPU_ENGINE
    return BACKEND_KERNELS
