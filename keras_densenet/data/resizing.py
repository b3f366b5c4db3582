"""Fitting an image to a model's input."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from keras_densenet.data.bit_depth import PixelRange
from keras_densenet.data.images import read_image
from keras_densenet.errors import check_choice, check_number
from keras_densenet.utils.types import PathLike

RESIZE_MODES = ("pad", "squash", "crop")
INTERPOLATIONS = {"bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}


@dataclass(frozen=True)
class ImageSpec:
    """How an image file becomes a model's pixels. The defaults are ImageNet's evaluation crop.

    Args:
        shape: height, width and channels.
        resize: "crop" enlarges until `shape` is `crop_fraction` of the image, and takes the centre. "pad"
            fits the whole image in, on black. "squash" fits it in by changing its aspect ratio.
        pixel_range: for files of more than 8 bits, the values that become black and white.
    """

    shape: tuple[int, ...]
    resize: str = "crop"
    crop_fraction: float = 0.875
    interpolation: str = "bicubic"
    pixel_range: PixelRange | None = None

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "pixel_range", self.pixel_range and tuple(self.pixel_range)
        )  # JSON gives a list.
        check_choice("resize", self.resize, RESIZE_MODES)
        check_number("crop_fraction", self.crop_fraction, 0, 1, "(]")
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)


def read_pixels(path: PathLike, spec: ImageSpec) -> np.ndarray:
    """A file's pixels as uint8, of the shape `spec.shape`."""
    image = resized(read_image(path, max(spec.shape[:2]), spec.pixel_range), spec)
    return as_pixels(image, spec)


def as_pixels(image: Image.Image, spec: ImageSpec) -> np.ndarray:
    return np.atleast_3d(np.asarray(image.convert("L") if spec.shape[2] == 1 else image))


def fitted_size(image: Image.Image, spec: ImageSpec) -> tuple[int, int]:
    """The width and height of the whole image inside the model's input."""
    height, width = spec.shape[:2]
    if spec.resize == "squash":
        return width, height
    scale = min(height / image.height, width / image.width)
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))


def resized(image: Image.Image, spec: ImageSpec) -> Image.Image:
    (height, width), resample = spec.shape[:2], INTERPOLATIONS[spec.interpolation]
    if spec.resize != "crop":
        inner = image.resize(fitted_size(image, spec), resample)
        canvas = Image.new(image.mode, (width, height))
        canvas.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
        return canvas
    scale = max(
        int(height / spec.crop_fraction) / image.height, int(width / spec.crop_fraction) / image.width
    )
    full_width, full_height = (int(side * scale + 1e-6) for side in image.size)
    left, top = round((full_width - width) / 2), round((full_height - height) / 2)
    # Resizing only the part that is kept makes a panorama cost no more than a square.
    x_step, y_step = image.width / full_width, image.height / full_height
    box = (left * x_step, top * y_step, (left + width) * x_step, (top + height) * y_step)
    return image.resize((width, height), resample, box)
