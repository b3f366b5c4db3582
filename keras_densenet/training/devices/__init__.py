"""Data parallelism over several devices and machines."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_densenet.errors import InputError, check_integer
from keras_densenet.training.devices.base import ONE_DEVICE, Devices

__all__ = [
    "ONE_DEVICE",
    "Devices",
    "all_devices",
    "for_backend",
    "is_out_of_memory",
    "reserve_gpus_for_keras",
]

MAX_PROCESSES = 4096


def all_devices(coordinator: str | None = None, processes: int = 1, process_id: int = 0) -> Devices:
    """Find every available device, for a run's `devices` argument. Call it before any model is built.

    >>> kd.all_devices().count  # doctest: +SKIP
    2

    Args:
        coordinator: on JAX, for a job of several `processes`, the host:port at which process 0 listens.
    """
    check_integer("processes", processes, high=MAX_PROCESSES)
    check_integer("process_id", process_id, low=0, high=processes - 1)
    if (coordinator is None) != (processes == 1):
        raise InputError("A job of several processes needs both a coordinator and the number of processes.")
    if keras.backend.backend() == "jax":
        from keras_densenet.training.devices.jax_devices import JaxDevices

        return JaxDevices(coordinator, processes, process_id)
    if keras.backend.backend() != "tensorflow":
        raise InputError(
            f"On {keras.backend.backend()}, Keras would normalise each device's shard of a batch by itself, "
            "which changes the result. To distribute, use the backend jax or tensorflow."
        )
    if coordinator:
        raise InputError(
            "TensorFlow distributes over one machine's devices. For several, use the backend jax."
        )
    from keras_densenet.training.devices.tensorflow_devices import TensorFlowDevices

    return TensorFlowDevices()


def is_out_of_memory(error: BaseException) -> bool:
    """JAX, and torch on a CPU, have no exception class for it, so this also reads the message."""
    words = (
        "ResourceExhaustedError",
        "RESOURCE_EXHAUSTED",
        "OutOfMemoryError",
        "Out of memory",
        "can't allocate memory",
    )
    return isinstance(error, MemoryError) or any(each in f"{type(error).__name__} {error}" for each in words)


def reserve_gpus_for_keras() -> None:
    """Keep TensorFlow, when it only runs tf.data for another backend, from taking the GPUs' memory."""
    if keras.backend.backend() != "tensorflow":
        import tensorflow as tf

        # Raised once TensorFlow has started, and then the user's choice stands.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices([], "GPU")


def for_backend(make_batches: Callable[[], Iterator[Any]]) -> Any:
    """A generator function's equally shaped batches, in the form that `model.fit` takes fastest."""
    if keras.backend.backend() != "tensorflow":
        return make_batches()
    from keras_densenet.training.devices.tensorflow_devices import without_autotuning

    return without_autotuning(make_batches)
