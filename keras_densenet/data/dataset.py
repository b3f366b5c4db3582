"""A labelled image dataset, and its training, validation and test splits."""

import hashlib
import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_densenet.errors import InputError

MAX_CLASSES = 25_000
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Example(NamedTuple):
    path: Path
    labels: tuple[str, ...]


def normalize_label(text: str) -> str:
    """Strip and normalise to NFC, since macOS stores an accent as a character of its own."""
    return unicodedata.normalize("NFC", text.strip())


@dataclass
class Dataset:
    """The examples of each split. Data without splits is all "train"."""

    source: Path
    splits: dict[str, list[Example]]
    multi_label: bool = False

    @cached_property
    def classes(self) -> list[str]:
        return sorted({label for example in self.splits.get("train", ()) for label in example.labels})

    def check_classes(self) -> None:
        if len(self.classes) < 2:
            found = f"only the class {self.classes[0]!r}" if self.classes else "no class"
            raise InputError(f"{self.source} has {found} to train on, and a classifier needs two or more.")
        if len(self.classes) > MAX_CLASSES:
            raise InputError(f"{self.source} has more than {MAX_CLASSES:,} classes. Are those its labels?")
        spellings: dict[str, str] = {}
        for name in self.classes:
            if (other := spellings.setdefault(name.casefold(), name)) != name:
                raise InputError(f"{self.source} has both {other!r} and {name!r}. Spell a class one way.")
        for split, examples in self.splits.items():
            check_known(examples, self.classes, f"The {split} images of {self.source}", "no training image")

    def with_validation(self, share: float, seed: int) -> "Dataset":
        """Unless there is a validation split, take one from each class of the training split."""
        if "validation" in self.splits:
            return self
        examples = self.splits["train"]
        counts = Counter(label for example in examples for label in example.labels)
        # An image with several labels counts for its rarest, which is the hardest to share out.
        groups = defaultdict(list)
        for index, example in enumerate(examples):
            groups[min(example.labels, key=counts.__getitem__, default="")].append(index)
        random, held_out = np.random.default_rng(seed), set()
        for _, members in sorted(groups.items()):
            count = min(max(1, round(share * len(members))), len(members) - 1)
            held_out.update(random.permutation(members)[:count].tolist())
        kept = counts - Counter(label for index in held_out for label in examples[index].labels)
        for index in sorted(held_out):  # A label that is no image's rarest may have lost all of its images.
            if not all(kept[label] for label in examples[index].labels):
                held_out.remove(index)
                kept.update(examples[index].labels)
        if not held_out:
            raise InputError(f"{self.source} has one image a class, which leaves none for validation.")
        parts = {
            name: [example for index, example in enumerate(examples) if (index in held_out) == wanted]
            for name, wanted in (("train", False), ("validation", True))
        }
        return Dataset(self.source, self.splits | parts, self.multi_label)

    def digest(self) -> str:
        """A hash of the files' names, sizes and labels. Moving the whole dataset does not change it."""
        digest = hashlib.sha256()
        for split, examples in sorted(self.splits.items()):
            for path, labels in examples:
                digest.update(json.dumps([split, path.name, path.stat().st_size, labels]).encode())
        return digest.hexdigest()


def check_known(examples: Iterable[Example], classes: Sequence[str], whose: str, lack: str) -> None:
    if unknown := sorted({label for example in examples for label in example.labels} - set(classes)):
        raise InputError(f"{whose} have the class {unknown[0]!r}, for which there is {lack}.")


def targets_of(examples: Sequence[Example], places: dict[str, int]) -> np.ndarray:
    """The multi-hot targets, one row for each example."""
    targets = np.zeros((len(examples), len(places)), "float32")
    for row, example in zip(targets, examples, strict=True):
        row[[places[label] for label in example.labels]] = 1
    return targets
