"""Reading whatever a user names: a tree of folders, a table, or single files."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_densenet.data.dataset import Dataset, in_spelling_of
from keras_densenet.data.folders import images_in, read_folders
from keras_densenet.data.images import is_image
from keras_densenet.data.names import split_word
from keras_densenet.data.resizing import ImageSpec, read_pixels
from keras_densenet.data.scanning import with_pixel_range
from keras_densenet.data.tables.options import Columns
from keras_densenet.data.tables.reading import TABLE_SUFFIXES, files_in_table, neighbours_of, read_table
from keras_densenet.errors import InputError
from keras_densenet.utils.types import PathLike


def read_labelled_images(data: PathLike, columns: Columns | None = None) -> Dataset:
    """A train.csv without splits gets them from a val.csv or test.csv beside it."""
    source, columns = Path(data), columns or Columns()
    if columns.question or columns.answer or columns.type:
        raise InputError("The columns of questions, answers and types are not for a classifier.")
    if source.is_file():
        dataset = read_table(source, columns)
        wants_splits = split_word(source.stem) == "train" and set(dataset.splits) == {"train"}
        return _with_neighbours(dataset, columns) if wants_splits and not columns.split else dataset
    if not source.is_dir():
        raise InputError(
            f"{source} does not exist. Name a folder with a subfolder for each class, or a CSV file."
        )
    if columns != Columns():
        raise InputError(f"{source} is a folder, so leave out the options for a CSV file.")
    return read_folders(source)


def _with_neighbours(dataset: Dataset, columns: Columns) -> Dataset:
    for split, table in neighbours_of(dataset.source):
        same_labels = replace(columns, labels=dataset.columns["labels"], multi_label=dataset.multi_label)
        try:
            neighbour = read_table(table, same_labels)
            examples = in_spelling_of(dataset.classes, (example for _, example in neighbour.examples()))
            if neighbour.multi_label > dataset.multi_label or not any(each.labels for each in examples):
                raise InputError(f"{table} does not have labels of the same kind.")
        except InputError as error:  # A competition's test table has no labels.
            dataset.notes.append(f"Left out a table. {error}")
            continue
        dataset.splits.setdefault(split, []).extend(examples)
        dataset.notes.append(f"The {split} split is from {table}. To leave it out, give --split-column none.")
    return dataset


class ImageFiles:
    """The files that are named, that lie below the folders, and that the tables list.

    If the model has no range for 16-bit files, a folder or a table gets one for all of its files, and a file
    that is named gets its own.
    """

    def __init__(
        self, sources: PathLike | Iterable[PathLike], spec: ImageSpec, columns: Columns | None = None
    ) -> None:
        self.paths: list[PathLike] = []
        self._specs: dict[PathLike, ImageSpec] = {}
        for source in (
            sources if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
        ):
            path, found = Path(source), []
            if path.suffix.lower() in TABLE_SUFFIXES and path.is_file() and not is_image(path):
                found = files_in_table(path, columns or Columns())
            elif path.is_dir():
                found = list(images_in(path))
            # A folder without images stands for itself, and so gets a message.
            self.paths += found or [source]
            self._specs |= dict.fromkeys(found, with_pixel_range(spec, found)) if found else {source: spec}

    def read(self, path: PathLike) -> np.ndarray:
        return read_pixels(path, self._specs[path])
