"""Decoding image files, and resizing them for a model."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from keras_densenet.errors import InputError, first_line
from keras_densenet.utils.prefetch import prefetch_map
from keras_densenet.utils.types import PathLike

MAX_PIXELS = 150_000_000
BIT_DEPTHS = (8, 10, 12, 14, 16)
# A reduced decoding keeps this many times the pixels needed along a side, and never fewer than these.
DRAFT_MARGIN, SMALLEST_DRAFT = 3, 512
# Pillow hands some other formats, such as EPS, to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
# A file with one of these is meant as an image, so a fault in it is reported and not passed over.
SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS}
SUFFIXES |= {".heic", ".heif", ".jxl", ".dcm"}


def read_image(path: PathLike, needed_side: int | None = None) -> Image.Image:
    """An upright 8-bit RGB image, with anything transparent laid over white.

    If it is to be scaled down to `needed_side`, a far larger JPEG is decoded at a half, quarter or eighth.
    """
    too_large = f"{path} has more than {MAX_PIXELS:,} pixels. Scale it down first."
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if needed_side:
                # A fraction that does not divide both sides would move the crop.
                fewest, divisor = max(DRAFT_MARGIN * needed_side, SMALLEST_DRAFT), math.gcd(*image.size, 8)
                image.draft(None, (max(fewest, image.width // divisor), max(fewest, image.height // divisor)))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _as_rgb(image)
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not an image in a known format ({', '.join(FORMATS)}).") from error
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"Cannot read the image {path}: {cause}.") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if (image.mode.startswith("I") and image.format != "TIFF") or image.mode.startswith("I;16"):
        # Pillow would clip 16-bit values at 255.
        values = np.asarray(image)
        bits = next(each for each in BIT_DEPTHS if values.max() < 2**each)
        image = Image.fromarray((values >> (bits - 8)).astype("uint8"))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no fixed range, so save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def check_readable(paths: Sequence[Path], smallest: int) -> None:
    """Decode every file before training, so that none can stop a run after an hour."""

    def fault(path: Path) -> str | None:
        try:
            read_image(path, smallest)
        except InputError as error:
            return str(error)
        return None

    raise_unreadable([each for each in prefetch_map(fault, paths, ahead=64) if each])


def raise_unreadable(faults: Sequence[str]) -> None:
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise InputError(
            f"Repair or remove {'this image' if len(faults) == 1 else f'these {len(faults)} images'}:{listed}"
        )
