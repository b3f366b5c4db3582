"""Random changes to a training image."""

import math

import numpy as np
from PIL import Image

from keras_densenet.data.resizing import INTERPOLATIONS, ImageSpec, as_pixels, fitted_size, resized

# A random crop's area, as a fraction of the largest that has the model's shape, and its change of aspect
# ratio.
CROP_AREA = (0.5, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)
# How often a whole image is shrunk and moved, and the least fraction of its width and height that it keeps.
SHRINK_CHANCE = 0.5
SMALLEST_SCALE = 0.85


def shrunk(image: Image.Image, spec: ImageSpec) -> Image.Image:
    """The smallest version of an image from which `augmented` loses no detail."""
    size = fitted_size(image, spec)
    if spec.resize == "crop":
        scale = max(spec.shape[0] / image.height, spec.shape[1] / image.width) / math.sqrt(
            CROP_AREA[0] * CROP_ASPECT[0]
        )
        size = round(image.width * scale), round(image.height * scale)
    return (
        image.resize(size, INTERPOLATIONS[spec.interpolation])
        if math.prod(size) < math.prod(image.size)
        else image
    )


def augmented(image: Image.Image, spec: ImageSpec, flip: bool, random: np.random.Generator) -> np.ndarray:
    """Only a model that is evaluated on a crop trains on crops. Otherwise nothing is cut away."""
    change = _random_crop if spec.resize == "crop" else _random_shrink
    pixels = as_pixels(change(image, spec, random), spec)
    return pixels[:, ::-1] if flip and random.random() < 0.5 else pixels


def _random_crop(image: Image.Image, spec: ImageSpec, random: np.random.Generator) -> Image.Image:
    rows, columns = spec.shape[:2]
    scale = min(image.height / rows, image.width / columns) * math.sqrt(random.uniform(*CROP_AREA))
    stretch = math.exp(random.uniform(*np.log(CROP_ASPECT)) / 2)
    width, height = min(columns * scale * stretch, image.width), min(rows * scale / stretch, image.height)
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    box = (left, top, min(left + width, image.width), min(top + height, image.height))
    return image.resize((columns, rows), INTERPOLATIONS[spec.interpolation], box)


def _random_shrink(image: Image.Image, spec: ImageSpec, random: np.random.Generator) -> Image.Image:
    if random.random() >= SHRINK_CHANCE:
        return resized(image, spec)
    width, height = (math.ceil(side * random.uniform(SMALLEST_SCALE, 1)) for side in fitted_size(image, spec))
    canvas = Image.new(image.mode, (spec.shape[1], spec.shape[0]))
    corner = int(random.integers(canvas.width - width + 1)), int(random.integers(canvas.height - height + 1))
    canvas.paste(image.resize((width, height), INTERPOLATIONS[spec.interpolation]), corner)
    return canvas
