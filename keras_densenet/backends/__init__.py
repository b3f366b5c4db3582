"""The only code that names a backend. Everything else uses `keras.ops` and `kernels`."""

import contextlib

import keras

from keras_densenet.backends.portable import Kernels, Step, Tensor

__all__ = ["Step", "Tensor", "kernels", "reserve_gpus_for_keras"]


def _fastest_kernels() -> Kernels:
    if keras.backend.backend() == "tensorflow":
        from keras_densenet.backends.tensorflow_kernels import TensorFlowKernels

        return TensorFlowKernels()
    if keras.backend.backend() == "jax":
        from keras_densenet.backends.jax_kernels import JaxKernels

        return JaxKernels()
    if keras.backend.backend() == "torch":
        from keras_densenet.backends.torch_kernels import TorchKernels

        return TorchKernels()
    return Kernels()


_FASTEST, _PORTABLE = _fastest_kernels(), Kernels()


def kernels() -> Kernels:
    return _FASTEST if _FASTEST.can_run() else _PORTABLE


def reserve_gpus_for_keras() -> None:
    """Keep TensorFlow, when it only runs tf.data for another backend, from taking the GPUs' memory."""
    if keras.backend.backend() != "tensorflow":
        import tensorflow as tf

        # Raised once TensorFlow has started, and then the user's choice stands.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")
