"""Undoing what saving did to a picture of a scene, and refusing a picture of anything else.

A model has seen seven exact colours at one scale. On other pixels it is wrong, and sure of itself.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from keras_densenet.errors import InputError
from sort_of_clevr.scenes import COLOURS, OBJECTS, RADIUS, SHAPES

PALETTE = np.array([*COLOURS.values(), (255, 255, 255)], "uint8")
BACKGROUND = OBJECTS
NEARLY_WHITE = 248
# JPEG and WebP keep brightness for each pixel, and blur colour.
CHROMA_WEIGHT = 0.2
# In levels of 255: how near a colour an object's inside is, and how far from its cleaned self any patch.
INSIDE_TOLERANCE, PATCH_TOLERANCE = 60, 100
# A square that is one pixel too small misses by 21, and could pass for a disc.
MAX_STRAY_PIXELS = 18
# Compression and enlargement stay under 30 in a scene. A white margin shrinks every object.
MAX_STRAY_PIXELS_IN_ALL = 45
# Each inverts another kind of enlargement best.
FILTERS = (Image.Resampling.NEAREST, Image.Resampling.LANCZOS)


def clean_scene(picture: Image.Image, size: int, name: str) -> np.ndarray:
    """The picture without its frame, `size` pixels wide, in exact colours and with exact outlines."""
    picture = _without_frame(picture, name)
    check_square(picture, name)
    candidates = [np.asarray(picture.resize((size, size), each), "float32") for each in FILTERS]
    pixels, colours = min(
        ((each, _nearest_colours(each)) for each in candidates),
        key=lambda pair: np.abs(pair[0] - PALETTE[pair[1]]).mean(),
    )
    if np.abs(_around(pixels - PALETTE[colours], 2).mean(axis=(-2, -1))).max() > PATCH_TOLERANCE:
        raise InputError(
            f"{name} is no Sort-of-CLEVR scene: it has colours other than white, {', '.join(COLOURS)}."
        )
    cleaned, in_all = np.full_like(colours, BACKGROUND), 0
    for index, colour in enumerate(COLOURS):
        if not (colours == index).any():
            raise InputError(f"{name} has no {colour} object, and a scene has one of each colour.")
        outline, stray_pixels = _fit_shape(colours, index)
        in_all += stray_pixels
        if stray_pixels > MAX_STRAY_PIXELS or in_all > MAX_STRAY_PIXELS_IN_ALL:
            raise InputError(
                f"The {colour} in {name} is not one square or disc {2 * RADIUS + 1}/{size} of the picture "
                f"wide, as in this model's scenes. Crop it to the scene, or train with its --image-size."
            )
        cleaned[outline] = index
    return PALETTE[cleaned].astype("float32")


def check_square(picture: Image.Image, name: str) -> None:
    if picture.width != picture.height:
        raise InputError(
            f"{name} is {picture.width}×{picture.height}, and a scene is square. Crop it to one scene."
        )


def _without_frame(picture: Image.Image, name: str) -> Image.Image:
    """Every row and column of a scene shows some background, and those of a frame do not."""
    white = np.asarray(picture.convert("L")) >= NEARLY_WHITE
    if white.mean() < 1 / 3:
        raise InputError(f"{name} is no Sort-of-CLEVR scene: it has no white background.")
    columns, rows = (np.flatnonzero(white.mean(axis=axis) > 0.1).tolist() for axis in (0, 1))
    return picture.crop((columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))


def _around(values: np.ndarray, radius: int) -> np.ndarray:
    """Each pixel's neighbourhood, on two new last axes."""
    padded = np.pad(values, ((radius, radius), (radius, radius), (0, 0)), "edge")
    return sliding_window_view(padded, (2 * radius + 1,) * 2, axis=(0, 1))


def _nearest_colours(pixels: np.ndarray) -> np.ndarray:
    """Indices into `PALETTE`. Blends can look like a third colour, so only those found nearby compete."""
    inside = (
        np.abs(_around(pixels, 2).mean(axis=(-2, -1))[:, :, None] - PALETTE).max(axis=-1) < INSIDE_TOLERANCE
    )
    nearby = _around(inside, 3).any(axis=(-2, -1))
    nearby[..., BACKGROUND] = True
    errors = pixels[:, :, None] - PALETTE
    brightness = errors @ (0.299, 0.587, 0.114)
    chroma = np.square(errors[..., ::2] - brightness[..., None]).sum(axis=-1)
    return np.where(nearby, brightness**2 + CHROMA_WEIGHT**2 * chroma, np.inf).argmin(axis=-1)


def _fit_shape(colours: np.ndarray, index: int) -> tuple[np.ndarray, int]:
    """The mask of the square or disc that fits a colour best, and the number of pixels by which it misses."""
    own, may_hide_it = colours == index, (index < colours) & (colours < BACKGROUND)
    votes = sliding_window_view(np.where(own, 1, np.where(may_hide_it, 0, -1)), SHAPES.shape[1:])
    fits = np.tensordot(votes, SHAPES.astype(int), ((2, 3), (1, 2)))
    top, left, shape = np.unravel_index(fits.argmax(), fits.shape)
    mask = np.zeros_like(own)
    mask[top : top + 2 * RADIUS + 1, left : left + 2 * RADIUS + 1] = SHAPES[shape]
    return mask, int(own.sum() - fits.max())
