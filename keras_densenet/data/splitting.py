"""Holding out a validation split, and keeping one image or one patient from lying in two splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from keras_densenet.data.dataset import Dataset, Example
from keras_densenet.errors import InputError


def with_validation(
    dataset: Dataset, fraction: float, seed: int, pictures: Mapping[Path, str | None]
) -> Dataset:
    """Unless there is a validation split, take one from each class of the training split.

    Images that share a group, or a hash in `pictures`, stay together.
    """
    if "validation" in dataset.splits:
        return dataset
    examples = dataset.splits["train"]
    units, counts = _units(examples, pictures), _label_counts(examples)
    # A unit with several labels counts for its rarest, which is the hardest to share out.
    strata = defaultdict(list)
    for number, unit in enumerate(units):
        strata[min(_label_counts(unit), key=counts.__getitem__, default="")].append(number)
    random, held_out = np.random.default_rng(seed), set()
    for _, members in sorted(strata.items()):
        count = min(max(1, round(fraction * len(members))), len(members) - 1)
        held_out.update(random.permutation(members)[:count].tolist())
    kept = counts - _label_counts(example for number in held_out for example in units[number])
    for number in sorted(held_out):  # A label that is no unit's rarest may have lost all of its images.
        if not all(kept[label] for label in _label_counts(units[number])):
            held_out.remove(number)
            kept.update(_label_counts(units[number]))
    if not held_out:
        each = "image" if len(units) == len(examples) else "patient, group or set of copies"
        raise InputError(f"{dataset.source} has one {each} a class, which leaves none for validation.")
    chosen = {example.path for number in held_out for example in units[number]}
    parts = {
        name: [example for example in examples if (example.path in chosen) == wanted]
        for name, wanted in (("train", False), ("validation", True))
    }
    return replace(dataset, splits=dataset.splits | parts)


def _label_counts(examples: Iterable[Example]) -> Counter[str]:
    return Counter(label for example in examples for label in example.labels)


def _units(examples: Sequence[Example], pictures: Mapping[Path, str | None]) -> list[list[Example]]:
    """The sets of examples that must not be parted, in order of their first."""
    joined, first_with, units = DisjointSet(range(len(examples))), dict[str, int](), defaultdict(list)
    for index, example in enumerate(examples):
        for key in filter(None, (*example.groups, pictures.get(example.path))):
            joined.merge(first_with.setdefault(key, index), index)
    for index, example in enumerate(examples):
        units[joined[index]].append(example)
    return list(units.values())


def check_no_leak(dataset: Dataset, pictures: Mapping[Path, str | None]) -> list[str]:
    """Refuse an image that is in two splits, or is linked into two classes. Returns lesser findings."""
    first_with: dict[object, tuple[str, Example]] = {}
    relabelled, shared_groups = [], set()
    for split, example in dataset.examples():
        for key in filter(None, (example.path.resolve(), pictures[example.path])):
            other_split, other = first_with.setdefault(key, (split, example))
            if other_split != split:
                raise InputError(
                    f"{example.path}, in the {split} split, is the same image as {other.path}, in the "
                    f"{other_split} split. Remove one of them, or the scores will be too high."
                )
            if other.labels != example.labels and isinstance(key, Path):
                raise InputError(
                    f"{example.path} and {other.path} are one file, in two classes. Remove the link."
                )
            if other.labels != example.labels:
                relabelled.append(f"{example.path} and {other.path}")
        for group in example.groups:
            if first_with.setdefault(group, (split, example))[0] != split:
                shared_groups.add(group)
    findings = (
        [f"{len(relabelled):,} images have a copy with other labels, such as {relabelled[0]}."]
        if relabelled
        else []
    )
    if shared_groups:
        findings.append(
            f"Your splits part {len(shared_groups):,} groups, such as {min(shared_groups)}. "
            "Scores may be too high."
        )
    return findings
