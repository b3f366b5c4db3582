"""Listing a data set that is a tree of folders or a table."""

from collections.abc import Sequence
from pathlib import Path

from keras_densenet.data.dataset import SPLIT_NAMES, Example, Listing, label_of
from keras_densenet.data.folders import images_in, visible
from keras_densenet.data.images import read_image
from keras_densenet.data.tables import Columns, read_table
from keras_densenet.errors import InputError
from keras_densenet.utils.prefetch import map_ahead
from keras_densenet.utils.types import PathLike


def read_listing(data: PathLike, columns: Columns | None = None) -> Listing:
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
        return Listing(source, {"train": _by_class(source)})
    if len(named) > len(splits):
        raise InputError(
            f"{source} has two folders for one split: {', '.join(each.name for _, each in named)}."
        )
    if "test" in splits and not _subfolders(splits["test"]):
        del splits["test"]  # A competition's test images, which have no labels.
    return Listing(source, {split: _by_class(folder) for split, folder in splits.items()})


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible(folder) if entry.is_dir()]


def _by_class(folder: Path) -> list[Example]:
    classes = {each: list(images_in(each)) for each in _subfolders(folder)}
    if not classes:
        raise InputError(f"{folder} has no subfolders. Put each class's images in a subfolder with its name.")
    if empty := [str(each) for each, images in classes.items() if not images]:
        raise InputError(
            f"No images are in {', '.join(empty)}. Each subfolder is a class: fill it or remove it."
        )
    return [Example(image, (label_of(each.name),)) for each, images in classes.items() for image in images]


def check_readable(examples: Sequence[Example], smallest: int) -> None:
    """Decode every file, so that none can stop a run after an hour."""

    def fault(example: Example) -> str | None:
        try:
            read_image(example.path, smallest)
        except InputError as error:
            return str(error)
        return None

    raise_faults([each for each in map_ahead(fault, examples, ahead=64) if each])


def raise_faults(faults: Sequence[str]) -> None:
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise InputError(
            f"Repair or remove {'this image' if len(faults) == 1 else f'these {len(faults)} images'}:{listed}"
        )
