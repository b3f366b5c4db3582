"""Registration and weight creation for all layers.

Initial weights are made in NumPy, since JAX would compile a program for each of a DenseNet's many shapes.
"""

import math
import random
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

register = keras.saving.register_keras_serializable(package="keras_densenet")


def sublayer_options(layer: keras.Layer, name: str) -> dict[str, Any]:
    """The arguments for a sublayer. Keras does not freeze the sublayers of a layer loaded as frozen."""
    return {"name": name, "dtype": layer.dtype_policy, "trainable": layer.trainable}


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
    """He initialisation. Like Keras's, it is seeded from `random`, and so by `set_random_seed`."""
    limit = math.sqrt(6 / math.prod(shape[:-1]))
    return np.random.default_rng(random.getrandbits(64)).uniform(-limit, limit, shape).astype(dtype)


def full_precision() -> str:
    """The dtype for a model's first and last layer: float32 under mixed or half precision."""
    return "float64" if keras.config.dtype_policy().name == "float64" else "float32"


class PartlyFrozen(keras.Layer):
    """A layer whose parts can be frozen separately. Keras itself saves only one flag for a whole layer."""

    def __init__(self, frozen_parts: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._frozen_parts = tuple(frozen_parts)

    def parts(self) -> dict[str, Any]:
        """The weights and sublayers that exist so far, by name."""
        raise NotImplementedError

    def restore_frozen_parts(self) -> None:
        for name in self.parts().keys() & self._frozen_parts:
            self.parts()[name].trainable = False

    def get_config(self) -> dict[str, Any]:
        frozen = [name for name, part in self.parts().items() if self.trainable and not part.trainable]
        return super().get_config() | {"frozen_parts": frozen if self.built else list(self._frozen_parts)}
