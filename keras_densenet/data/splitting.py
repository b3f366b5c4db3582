"""Holding out a validation split, and keeping one image or one patient from lying in two splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from keras_densenet.data.dataset import Dataset, Example
from keras_densenet.errors import InputError, as_list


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
        wanted, taken = max(1, round(fraction * sum(len(units[each]) for each in members))), 0
        order = random.permutation(members).tolist()
        # One unit stays for training. One that is far larger than what is wanted is taken last.
        for number in sorted(order, key=lambda each: len(units[each]) > 2 * wanted)[:-1]:
            if not taken or abs(taken + len(units[number]) - wanted) < abs(taken - wanted):
                held_out.add(number)
                taken += len(units[number])
    kept = counts - _label_counts(example for number in held_out for example in units[number])
    for number in sorted(held_out):  # A label that is no unit's rarest may have lost all of its images.
        if not all(kept[label] for label in _label_counts(units[number])):
            held_out.remove(number)
            kept.update(_label_counts(units[number]))
    if not held_out:
        each = "image" if len(units) == len(examples) else "patient, group or set of copies"
        raise InputError(
            f"{dataset.source} has only one {each} in each class, which leaves none for validation."
        )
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
    leaks, relabelled, shared_groups = [], [], set()
    for split, example in dataset.examples():
        for key in filter(None, (example.path.resolve(), pictures[example.path])):
            other_split, other = first_with.setdefault(key, (split, example))
            if other_split != split:
                leaks.append(f"{example.path} ({split}) and {other.path} ({other_split})")
                break
            if other.labels != example.labels and isinstance(key, Path):
                raise InputError(
                    f"{example.path} and {other.path} are one file, in two classes. Remove the link."
                )
            if other.labels != example.labels:
                relabelled.append(f"{example.path} and {other.path}")
        for group in example.groups:
            if first_with.setdefault(group, (split, example))[0] != split:
                shared_groups.add(group)
    if leaks:
        which = "An image is" if len(leaks) == 1 else f"{len(leaks):,} images are"
        raise InputError(
            f"{which} in two splits, which would inflate the scores. Remove one of each pair:{as_list(leaks)}"
        )
    findings = (
        [f"{len(relabelled):,} images have a copy with other labels, such as {relabelled[0]}."]
        if relabelled
        else []
    )
    if shared_groups:
        findings.append(
            f"{len(shared_groups):,} groups are in two splits, such as {min(shared_groups)}. "
            "Scores may be too high."
        )
    return findings
