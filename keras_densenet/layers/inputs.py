"""Layers without weights that prepare an image."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_densenet.kernels import BACKEND_KERNELS
from keras_densenet.layers.common import register
from keras_densenet.utils.types import Shape, Tensor

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# `preprocess_input` returns values from -2.12 to 2.64.
PREPROCESSED_LIMIT = 2.7
SCALED_TWICE = (
    "This model scales its own input and takes pixels in 0-255, but this batch is already scaled, as by "
    "preprocess_input. Leave preprocess_input out, or build the model with include_preprocessing=False."
)
NEARLY_BLACK = (
    "This model scales its own input and takes pixels in 0-255, but this batch seems to be in 0-1, "
    "so the model sees nearly black images. Do not divide by 255."
)


def imagenet_scaling(
    image: Tensor, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
) -> Tensor:
    """From 0–255 to standard scores. An image with other channels than `mean` gets the average of those."""
    means, stds = np.array(mean), np.array(std)
    if image.shape[-1] != len(mean):
        means, stds = means.mean(keepdims=True), stds.mean(keepdims=True)
    return ops.add(
        ops.multiply(image, (1 / (255 * stds)).astype("float32")), (-means / stds).astype("float32")
    )


def checked_pixels(image: Tensor) -> Tensor:
    """Raise for a batch that `preprocess_input` has already scaled, and warn about one in 0–1."""
    if image.shape[0] == 0:
        return image
    values = ops.stop_gradient(image)
    low, high = ops.min(values), ops.max(values)
    dark = (high <= PREPROCESSED_LIMIT) & (low < high)
    # Resampling an image in 0–1 can overshoot a little below 0.
    scaled = dark & (low < -0.3) & (low >= -PREPROCESSED_LIMIT)
    image = BACKEND_KERNELS.report_if(scaled, SCALED_TWICE, image, fatal=True)
    return BACKEND_KERNELS.report_if(dark & ~scaled, NEARLY_BLACK, image, fatal=False)


@register
class ImagenetScaling(keras.Layer):
    """Scales 0–255 pixels by a mean and standard deviation. It also stores the input half of a model's spec.

    Args:
        image_spec: how image files become this model's pixels, as fields of `ImageSpec`.
    """

    def __init__(
        self,
        gray_as_rgb: bool = False,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        image_spec: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.gray_as_rgb = gray_as_rgb
        self.mean, self.std, self.image_spec = tuple(mean), tuple(std), dict(image_spec or {})

    def call(self, image: Tensor) -> Tensor:
        image = checked_pixels(image)
        # Summing the stem's kernels instead would be wrong at the border, since the channels' means differ.
        if self.gray_as_rgb and image.shape[-1] == 1:
            image = ops.concatenate([image] * 3, axis=-1)
        return imagenet_scaling(image, self.mean, self.std)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], 3) if self.gray_as_rgb and input_shape[-1] == 1 else input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"mean": list(self.mean), "std": list(self.std), "image_spec": {**self.image_spec}}
        return super().get_config() | {"gray_as_rgb": self.gray_as_rgb, **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> keras.Layer:
        # Release 0.1.0 stored no spec, and read every 16-bit file over its full range.
        return super().from_config({"image_spec": {"pixel_range": [0, 2**16]}} | config)


@register
class CheckedRescaling(keras.layers.Rescaling):
    """`Rescaling` of pixels that must be in 0–255."""

    def call(self, inputs: Tensor) -> Tensor:
        return super().call(checked_pixels(inputs))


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
