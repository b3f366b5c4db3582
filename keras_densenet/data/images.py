"""Decoding one image file into the picture that a person sees in it."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from keras_densenet.data.bit_depth import DeepImage, PixelRange, to_8_bits
from keras_densenet.data.dicom import is_dicom, read_dicom
from keras_densenet.errors import InputError, first_line
from keras_densenet.utils.types import PathLike

MAX_PIXELS = 150_000_000
# A reduced decoding keeps this many times the pixels needed along a side, and never fewer than these.
DRAFT_MARGIN, SMALLEST_DRAFT = 3, 512
# Pillow hands some other formats, such as EPS, to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
# A file with one of these is meant as an image, so a fault in it is reported and not skipped.
SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS}
SUFFIXES |= {".heic", ".heif", ".jxl", ".dcm", ".dicom"}
ORIENTATIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
OTHER_BYTE = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}


def read_image(
    path: PathLike, needed_side: int | None = None, pixel_range: PixelRange | None = None
) -> Image.Image:
    """An upright 8-bit RGB image, with anything transparent laid over white.

    Args:
        needed_side: if it will be scaled down to this, a far larger JPEG is decoded at a half, quarter or
            eighth.
        pixel_range: the values that become black and white, for a file of more than 8 bits.
    """
    image = decode(path, needed_side)
    with _naming(path):
        return to_8_bits(image, pixel_range).convert("RGB") if isinstance(image, DeepImage) else image


def decode(path: PathLike, needed_side: int | None = None) -> Image.Image | DeepImage:
    """As `read_image`, but a file of more than 8 bits keeps its values."""
    with _naming(path):
        if is_dicom(path) or Path(path).suffix.lower() in (".dcm", ".dicom"):
            scan = read_dicom(path)
            return scan if isinstance(scan, DeepImage) else scan.convert("RGB")
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if (pages := _pages(image)) > 1:
                raise ValueError(f"it has {pages} pages or frames. Save each as an image of its own")
            if needed_side:
                # A fraction that does not divide both sides would move the crop.
                fewest, divisor = max(DRAFT_MARGIN * needed_side, SMALLEST_DRAFT), math.gcd(*image.size, 8)
                image.draft(None, (max(fewest, image.width // divisor), max(fewest, image.height // divisor)))
            if _raw_mode(image) in OTHER_BYTE:
                return _deep_colour(image, path)
            return _deep_gray(image) if image.mode.startswith(("I", "F")) else _over_white(_upright(image))


def may_be_deep(path: PathLike) -> bool:
    """From its header alone, whether a file may have more than 8 bits. `decode` reports a damaged one."""
    with contextlib.suppress(Exception):
        if is_dicom(path):
            return True
        with Image.open(path, formats=FORMATS) as image:
            return image.mode.startswith("I") or _raw_mode(image) in OTHER_BYTE
    return False


def is_image(path: Path) -> bool:
    """By its suffix, or else by its first bytes."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        if not (path.is_file() and path.name != "DICOMDIR"):
            return False
        if not is_dicom(path):
            Image.open(path, formats=FORMATS).close()
    except Exception as error:  # Pillow's plugins raise errors of many kinds.
        return isinstance(error, Image.DecompressionBombError)
    return True


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels. Scale it down first.") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{path} is not an image in a known format ({', '.join(FORMATS)}, DICOM)."
        ) from error
    except Exception as error:  # A damaged file can cause any.
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"Cannot read the image {path}: {cause}.") from error


def _pages(image: Any) -> int:
    """A camera's JPEG and a TIFF may hold previews, which are no pages."""
    if image.format == "MPO":
        return 1
    pages = getattr(image, "n_frames", 1)
    if image.format == "TIFF" and pages > 1:
        pages_of: Iterable[Any] = ImageSequence.Iterator(image)
        pages = sum(not page.tag_v2.get(Tag.NewSubfileType, 0) & 1 for page in pages_of)
        image.seek(0)
        if image.tag_v2.get(Tag.NewSubfileType, 0) & 1:
            raise ValueError("its first page is only a preview. Save the image by itself")
    return pages


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` writes the EXIF out again, and so fails on any tag of the wrong type."""
    image.load()
    orientation = image.getexif().get(Tag.Orientation, 1)
    if not isinstance(orientation, int):
        raise ValueError(f"its EXIF orientation is {orientation!r}, and not a number from 1 to 8")
    return image.transpose(ORIENTATIONS[orientation]) if orientation in ORIENTATIONS else image


def _over_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _deep_gray(image: Any) -> Image.Image | DeepImage:
    tags = image.tag_v2 if image.format == "TIFF" else {}
    bits, white_is_zero = tags.get(Tag.BitsPerSample, (16,))[0], tags.get(Tag.PhotometricInterpretation) == 0
    if image.mode == "F" or bits > 16:
        raise ValueError("32-bit pixels have no fixed range, so save it with 8 or 16 bits")
    deep = DeepImage(np.asarray(_upright(image)), white_is_zero)
    return deep if bits == 16 else to_8_bits(deep, (0, 2**bits)).convert("RGB")


def _raw_mode(image: Any) -> str | None:
    arguments = image.tile[0].args if image.tile and image.format in ("PNG", "TIFF") else None
    return arguments[0] if isinstance(arguments, tuple) else arguments


def _deep_colour(image: Image.Image, path: PathLike) -> DeepImage:
    """Pillow keeps only each sample's high byte. Told the other byte order, it keeps the low one."""
    swapped = OTHER_BYTE[str(_raw_mode(image))]
    with Image.open(path, formats=FORMATS) as again:
        again.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in again.tile
        ]
        return DeepImage(np.asarray(_upright(image), "uint16") << 8 | np.asarray(_upright(again)))
