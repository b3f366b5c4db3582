"""A labelled image dataset, and its training, validation and test splits."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_densenet.data.names import label_key, two_spellings
from keras_densenet.errors import InputError

MAX_CLASSES = 25_000
SPLITS = ("train", "validation", "test")
UNKNOWN = -1


class Example(NamedTuple):
    """An image. `unknown` has its uncertain labels, and `groups` its patient and the like."""

    path: Path
    labels: tuple[str, ...]
    unknown: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


@dataclass
class Dataset:
    """The examples of each split. Data without splits is all "train".

    Args:
        columns: for a table, the headings that were used for each purpose, and those that were left out.
        notes: what else a user should know of how it was read.
    """

    source: Path
    splits: dict[str, list[Example]]
    multi_label: bool = False
    columns: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def classes(self) -> list[str]:
        return sorted({label for example in self.splits.get("train", ()) for label in example.labels})

    def examples(self) -> Iterator[tuple[str, Example]]:
        return ((split, example) for split in SPLITS for example in self.splits.get(split, ()))

    def split_to_score(self, wanted: str | None) -> str:
        """By default the test split, or else the validation split, or else all images."""
        split = wanted or next(name for name in reversed(SPLITS) if name in self.splits)
        if not self.splits.get(split):
            raise InputError(
                f"{self.source} has no {split} split, and the model's run did not hold one out of it."
            )
        return split

    def name_of(self, path: Path) -> str:
        """A file's path within the dataset, which stays the same when the whole dataset moves."""
        root = self.source if self.source.is_dir() else self.source.parent
        return Path(os.path.relpath(path, root)).as_posix()

    def check_classes(self) -> None:
        if len(self.classes) < 2:
            found = f"only the class {self.classes[0]!r}" if self.classes else "no class"
            raise InputError(f"{self.source} has {found} to train on, and a classifier needs two or more.")
        if len(self.classes) > MAX_CLASSES:
            raise InputError(f"{self.source} has more than {MAX_CLASSES:,} classes. Are those its labels?")
        if pair := two_spellings(
            Counter(label for _, example in self.examples() for label in example.labels)
        ):
            where = next(example.path for _, example in self.examples() if pair[1] in example.labels)
            raise InputError(
                f"{self.source} has both {pair[0]!r} and {pair[1]!r}, as for {where}. "
                "Spell a class one way, or give the two more distinct names."
            )
        for split, examples in self.splits.items():
            check_known(examples, self.classes, f"The {split} images of {self.source}", "no training image")


def check_known(examples: Iterable[Example], classes: Sequence[str], whose: str, lack: str) -> None:
    if unknown := sorted({label for example in examples for label in example.labels} - set(classes)):
        raise InputError(f"{whose} have the class {unknown[0]!r}, for which there is {lack}.")


def targets_of(examples: Sequence[Example], places: Mapping[str, int]) -> np.ndarray:
    """A row for each example and a column for each label in `places`: 1, 0 or `UNKNOWN`."""
    targets = np.zeros((len(examples), len(places)), "float32")
    for row, example in enumerate(examples):
        for labels, value in ((example.labels, 1), (example.unknown, UNKNOWN)):
            for label in labels:
                if label in places:
                    targets[row, places[label]] = value
    return targets


def in_spelling_of(classes: Sequence[str], examples: Iterable[Example]) -> list[Example]:
    """The examples, with a label such as 1.0 written as `classes` writes it."""
    spelling = {label_key(name): name for name in classes} | {name: name for name in classes}

    def respelt(label: str) -> str:
        return spelling.get(label) or spelling.get(label_key(label), label)

    return [example._replace(labels=tuple(map(respelt, example.labels))) for example in examples]
