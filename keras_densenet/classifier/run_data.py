"""A run's images: read, checked and split, and recognised again when the run resumes.

The run's images.json lists each image's split, labels, uncertain labels and hash.
"""

import contextlib
import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from keras_densenet.classifier.settings import Finetuning
from keras_densenet.data.bit_depth import PixelRange, range_for
from keras_densenet.data.dataset import Dataset
from keras_densenet.data.scanning import FileInfo, scan_files
from keras_densenet.data.sources import read_labelled_images
from keras_densenet.data.splitting import check_no_leak, with_validation
from keras_densenet.data.tables.options import Columns
from keras_densenet.errors import InputError
from keras_densenet.training.folders import IMAGE_LIST, read_settings
from keras_densenet.training.runner import is_finished
from keras_densenet.utils.files import read_json
from keras_densenet.utils.types import PathLike

type ImageList = dict[str, list[Any]]

# The fraction of its images that an unfinished run may lose, as when unreadable ones are removed.
MAX_LOST = 0.1
# The split of an image that has been removed. Its entry stays, since the run's hash covers it.
REMOVED = "removed"


@dataclass(frozen=True)
class RunData:
    """`as_read` is the data as the user split it, and `dataset` also has its validation split."""

    as_read: Dataset
    dataset: Dataset
    files: Mapping[Path, FileInfo]
    images: ImageList
    pixel_range: PixelRange | None
    is_format_1: bool = False

    @classmethod
    def read(cls, data: PathLike, settings: Finetuning, columns: Columns | None) -> RunData:
        as_read = read_labelled_images(data, columns)
        as_read.check_classes()
        files = scan_files([each.path for _, each in as_read.examples()], max(settings.height_and_width))
        pictures = {path: info.picture for path, info in files.items()}
        as_read.notes += check_no_leak(as_read, pictures)
        dataset = with_validation(as_read, settings.validation_share, settings.seed, pictures)
        images = {
            dataset.name_of(each.path): [
                split,
                list(each.labels),
                list(each.unknown),
                files[each.path].digest,
            ]
            for split, each in dataset.examples()
        }
        pixel_range = range_for(info.extremes for info in files.values() if info.extremes)
        return cls(as_read, dataset, files, images, pixel_range)

    def digest(self) -> str:
        if self.is_format_1:
            return format_1_digest(self.dataset)
        without_splits = {name: entry[1:] for name, entry in self.images.items()}
        return hashlib.sha256(json.dumps(without_splits, sort_keys=True).encode()).hexdigest()

    def as_in_run(self, folder: Path) -> RunData:
        """With the splits that the run began with, also after an unreadable image has been removed."""
        stored = read_json(folder / IMAGE_LIST)
        if change := self._first_change(stored, may_lose=not is_finished(folder)):
            raise InputError(
                f"{folder} holds a run on other images: {change}. Restore them, or name another folder."
            )
        dataset = with_splits(self.as_read, stored)
        classes = {label for entry in stored.values() for label in entry[1]}
        if set(dataset.classes) != classes or "validation" not in dataset.splits:
            raise InputError(
                f"The images that are gone were all that {folder} had of a class or a split. "
                "Name another folder."
            )
        images = {
            name: entry if name in self.images else [REMOVED, *entry[1:]] for name, entry in stored.items()
        }
        return replace(self, dataset=dataset, images=images)

    def as_in_format_1(self, settings: Finetuning) -> RunData:
        """Release 0.1.0 read every 16-bit file over its full range."""
        dataset = format_1_split(self.as_read, settings.validation_share, settings.seed)
        return replace(self, dataset=dataset, pixel_range=(0, 2**16), is_format_1=True)

    def _first_change(self, stored: ImageList, may_lose: bool) -> str | None:
        automatic = set() if "validation" in self.as_read.splits else {"train", "validation"}
        for name, (split, *content) in self.images.items():
            if name not in stored or stored[name][0] == REMOVED:
                return f"{name} is new"
            if split != stored[name][0] and not {split, stored[name][0]} <= automatic:
                return f"{name} is in another split"
            if content != stored[name][1:]:
                return f"the {'content' if content[-1] != stored[name][-1] else 'labels'} of {name} changed"
        lost = sorted(name for name in stored.keys() - self.images.keys() if stored[name][0] != REMOVED)
        return f"{lost[0]} is gone" if len(lost) > may_lose * max(1, MAX_LOST * len(stored)) else None


def format_1_digest(dataset: Dataset) -> str:
    """What release 0.1.0 stored in place of a list: a hash of names, sizes and labels."""
    digest = hashlib.sha256()
    for split, examples in sorted(dataset.splits.items()):
        for path, labels, *_ in examples:
            digest.update(json.dumps([split, path.name, path.stat().st_size, labels]).encode())
    return digest.hexdigest()


def with_splits(dataset: Dataset, stored: ImageList) -> Dataset:
    """The examples that a run had, each in the split that it had there."""
    splits = defaultdict(list)
    for _, example in dataset.examples():
        if (entry := stored.get(dataset.name_of(example.path))) and entry[0] != REMOVED:
            splits[entry[0]].append(example)
    return replace(dataset, splits=dict(splits))


def with_splits_of_run(dataset: Dataset, folder: Path) -> Dataset | None:
    """The dataset as a `finetune` run split it. None if the folder has no run, or one on other images."""
    if (folder / IMAGE_LIST).is_file():
        own = with_splits(dataset, read_json(folder / IMAGE_LIST))
        return own if len(list(own.examples())) == len(list(dataset.examples())) else None
    with contextlib.suppress(InputError):
        stored = read_settings(folder, "finetune")
        own = format_1_split(dataset, stored["validation_share"], stored["seed"])
        return own if format_1_digest(own) == stored["data_sha256"] else None
    return None


def format_1_split(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """Release 0.1.0 knew nothing of groups or copies."""
    splits = {
        name: [example._replace(groups=()) for example in each] for name, each in dataset.splits.items()
    }
    return with_validation(replace(dataset, splits=splits), fraction, seed, {})
