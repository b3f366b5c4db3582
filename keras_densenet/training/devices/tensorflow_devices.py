"""Data parallelism through `tf.distribute.MirroredStrategy`."""

from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from keras_densenet.training.devices.base import Devices


class TensorFlowDevices(Devices):
    def __init__(self) -> None:
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        self.count = len(devices)
        self._strategy = tf.distribute.MirroredStrategy(devices)

    def scope(self) -> AbstractContextManager[Any]:
        return self._strategy.scope()

    def replica_of(self, layer: keras.Layer) -> keras.Layer:
        # The model itself cannot have this setting, since the other backends would not load it.
        if isinstance(layer, keras.layers.BatchNormalization):
            return type(layer).from_config(layer.get_config() | {"synchronized": True})
        return super().replica_of(layer)


def without_autotuning(data: Any) -> tf.data.Dataset:
    """Closing an autotuned iterator waits for its tuning thread, which sleeps for up to a minute.

    Keras would autotune a generator, so a generator function becomes a dataset here. Its batches must have
    one shape. Each iterator starts anew, since under a strategy Keras looks at a batch before it trains.
    """
    if not isinstance(data, tf.data.Dataset):
        first = next(data())
        signature = keras.tree.map_structure(lambda array: tf.TensorSpec(array.shape, array.dtype), first)
        data = tf.data.Dataset.from_generator(data, output_signature=signature).prefetch(2)
    options = tf.data.Options()
    options.autotune.enabled = False
    return data.with_options(options)
