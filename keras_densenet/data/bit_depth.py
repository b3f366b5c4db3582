"""From pixels of more than 8 bits to 8 bits."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

type PixelRange = tuple[int, int]

BIT_DEPTHS = (8, 10, 12, 14, 16)


class DeepImage(NamedTuple):
    """Values (H, W) or (H, W, 3) whose file does not say how many of its bits are in use."""

    values: np.ndarray
    white_is_zero: bool = False

    def extremes(self) -> tuple[float, float]:
        return float(self.values.min()), float(self.values.max())


def range_for(extremes: Iterable[tuple[float, float]]) -> PixelRange | None:
    """The narrowest usual range, such as [0, 4096) or [-1024, 3072), that holds every minimum and maximum."""
    if not (values := [value for pair in extremes for value in pair]):
        return None
    low = -(2 ** math.ceil(math.log2(max(1, -min(values))))) if min(values) < 0 else 0
    needed = int(max(values) - low).bit_length()
    return low, low + 2 ** next((bits for bits in BIT_DEPTHS if bits >= needed), needed)


def to_8_bits(image: DeepImage, pixel_range: PixelRange | None) -> Image.Image:
    """Without a range, the image gets the narrowest that holds its own values."""
    (smallest, largest) = extremes = image.extremes()
    low, high = pixel_range or range_for([extremes]) or (0, 256)
    if smallest < low or largest >= high:
        raise ValueError(
            f"its values, {smallest:g} to {largest:g}, exceed the model's range of {low} to {high - 1}"
        )
    levels = ((image.values.astype("float32") - low) * (256 / (high - low))).astype("uint8")
    return Image.fromarray(255 - levels if image.white_is_zero else levels)
