"""Initial weights, made in NumPy: JAX would compile a program for each of a DenseNet's many shapes."""

import math
import random
from typing import Any

import keras
import numpy as np


def channel_weight(layer: keras.Layer, name: str, channels: int, value: float, trainable: bool = True) -> Any:
    """One value a channel, kept in float32 under mixed precision."""
    return layer.add_weight(
        name=name,
        shape=(channels,),
        initializer=lambda shape, dtype: np.full(shape, value, dtype),
        trainable=trainable,
        autocast=False,
    )


def he_uniform(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Like Keras's initializers, it takes its seed from `random`, which `set_random_seed` seeds."""
    limit = math.sqrt(6 / math.prod(shape[:-1]))
    return np.random.default_rng(random.getrandbits(64)).uniform(-limit, limit, shape).astype(dtype)
