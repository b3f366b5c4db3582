"""The dense block's arithmetic: a reference in `keras.ops`, and faster kernels for each backend."""

import keras

from keras_densenet.kernels.reference import Kernels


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


_FAST, _REFERENCE = _backend_kernels(), Kernels()


def select_kernels() -> Kernels:
    """The backend's fast kernels where they can run, and otherwise the reference."""
    return _FAST if _FAST.can_run() else _REFERENCE
