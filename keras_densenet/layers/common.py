"""What all of the package's saved objects and layers share."""

from typing import Any, TypeAlias

import keras

Shape: TypeAlias = tuple[Any, ...]

register = keras.saving.register_keras_serializable(package="keras_densenet")
