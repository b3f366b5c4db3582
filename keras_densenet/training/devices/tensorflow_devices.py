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
