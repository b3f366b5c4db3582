"""Layers without weights that prepare an image."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_densenet.layers.common import register
from keras_densenet.utils.types import Shape, Tensor

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def imagenet_scaling(image: Tensor) -> Tensor:
    """From 0–255 to what ImageNet weights expect. Images that are not RGB get RGB's average."""
    mean, std = np.array(IMAGENET_MEAN), np.array(IMAGENET_STD)
    if image.shape[-1] != 3:
        mean, std = mean.mean(keepdims=True), std.mean(keepdims=True)
    return ops.add(ops.multiply(image, (1 / (255 * std)).astype("float32")), (-mean / std).astype("float32"))


@register
class ImagenetScaling(keras.Layer):
    """Scales 0–255 pixels for ImageNet weights. Unlike `Rescaling`, it ignores Keras's data format."""

    def __init__(self, gray_as_rgb: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gray_as_rgb = gray_as_rgb

    def call(self, image: Tensor) -> Tensor:
        # Summing the stem's kernels instead would be wrong at the border, since the channels' means differ.
        if self.gray_as_rgb and image.shape[-1] == 1:
            image = ops.concatenate([image] * 3, axis=-1)
        return imagenet_scaling(image)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], 3) if self.gray_as_rgb and input_shape[-1] == 1 else input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"gray_as_rgb": self.gray_as_rgb}


@register
class AppendCoordinates(keras.Layer):
    """Appends each position's x and y, from -1 to 1, as two channels."""

    def call(self, maps: Tensor) -> Tensor:
        height, width = maps.shape[1:3]
        grid = np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), axis=-1)
        coordinates = ops.cast(ops.convert_to_tensor(grid[None], "float32"), maps.dtype)
        return ops.concatenate(
            [maps, ops.broadcast_to(coordinates, (ops.shape(maps)[0], height, width, 2))], axis=-1
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], input_shape[-1] + 2)
