"""Finding the images in a folder, among whatever else people and programs leave there."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from keras_densenet.data.images import FORMATS

# A file with one of these is meant as an image, so a fault in it is reported and not passed over.
SUFFIXES = {
    *(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS),
    *(".heic", ".heif", ".jxl", ".dcm"),
}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "__pycache__", "$RECYCLE.BIN"}


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order of name, without hidden ones."""
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name not in SYSTEM_FOLDERS
    )


def images_in(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The images in a folder and below it."""
    if (real := folder.resolve()) in _above:  # A link to a folder above.
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from images_in(entry, _above | {real})
        elif entry.suffix.lower() in SUFFIXES or _starts_like_an_image(entry):
            yield entry


def _starts_like_an_image(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        Image.open(path, formats=FORMATS).close()
    except Image.DecompressionBombError:
        pass  # An image all the same, whose size `read_image` reports.
    except (OSError, SyntaxError, ValueError):
        return False
    return True
