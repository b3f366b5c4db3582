"""Reading a labelled dataset from a tree of folders, in which hidden and system files are skipped."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from keras_densenet.data.dataset import SPLIT_NAMES, Dataset, Example, normalize_label
from keras_densenet.data.images import FORMATS, SUFFIXES
from keras_densenet.data.tables import Columns, read_table
from keras_densenet.errors import InputError
from keras_densenet.utils.types import PathLike

SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "__pycache__", "$RECYCLE.BIN"}


def visible_entries(folder: Path) -> list[Path]:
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
    for entry in visible_entries(folder):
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


def read_labelled_images(data: PathLike, columns: Columns | None = None) -> Dataset:
    source = Path(data)
    if source.is_file():
        return read_table(source, columns or Columns())
    if not source.is_dir():
        raise InputError(
            f"{source} does not exist. Name a folder with a subfolder for each class, or a CSV file."
        )
    if columns not in (None, Columns()):
        raise InputError(f"{source} is a folder, so leave out the options for a CSV file.")
    folders = _subfolders(source)
    named = [(SPLIT_NAMES[each.name.lower()], each) for each in folders if each.name.lower() in SPLIT_NAMES]
    splits = dict(named)
    # Beside "bus" and "car", a folder "train" is a class.
    if "train" not in splits or (len(splits) == 1 and len(folders) > 1):
        return Dataset(source, {"train": _by_class(source)})
    if len(named) > len(splits):
        raise InputError(
            f"{source} has two folders for one split: {', '.join(each.name for _, each in named)}."
        )
    if "test" in splits and not _subfolders(splits["test"]):
        del splits["test"]  # A competition's test images, which have no labels.
    return Dataset(source, {split: _by_class(folder) for split, folder in splits.items()})


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()]


def _by_class(folder: Path) -> list[Example]:
    classes = {each: list(images_in(each)) for each in _subfolders(folder)}
    if not classes:
        raise InputError(f"{folder} has no subfolders. Put each class's images in a subfolder with its name.")
    if empty := [str(each) for each, images in classes.items() if not images]:
        raise InputError(
            f"No images are in {', '.join(empty)}. Each subfolder is a class: fill it or remove it."
        )
    return [
        Example(image, (normalize_label(each.name),)) for each, images in classes.items() for image in images
    ]
