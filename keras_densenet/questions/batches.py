"""Batches of one shape for `packed` models, from images with any number of questions each."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from keras_densenet.data.loader import Shard

type Inputs = dict[str, np.ndarray]


class Visits(NamedTuple):
    """Runs of rows about one image: where each starts, and how many it has."""

    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, images: np.ndarray, most: int) -> Visits:
        """`images` is each row's image, sorted. One with more than `most` rows gets near-equal parts."""
        _, firsts, counts = np.unique(images, return_index=True, return_counts=True)
        parts = -(-counts // most)
        owner = np.repeat(np.arange(len(counts)), parts)
        part = np.arange(len(owner)) - np.repeat(parts.cumsum() - parts, parts)
        starts = firsts[owner] + part * counts[owner] // parts[owner]
        return cls(starts, np.diff(starts, append=len(images)))

    def rows(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of some visits, and for each the place of its visit in `chosen`."""
        slots = np.repeat(np.arange(len(chosen)), sizes := self.sizes[chosen])
        return (self.starts[chosen] - sizes.cumsum() + sizes)[slots] + np.arange(len(slots)), slots


class Group(NamedTuple):
    """What one device gets: its images, its rows, and each row's place among the images."""

    images: np.ndarray
    rows: np.ndarray
    slots: np.ndarray


def training_groups(
    images: np.ndarray, visits: Visits, batch_size: int, seed: int, first_epoch: int, shard: Shard
) -> Iterator[list[Group]]:
    """Endless steps, with no padding: all groups have equally many images, and equally many questions.

    The visits are sorted by size and dealt out like cards, back and forth, so that the groups' totals come
    close. A group above the smallest total leaves a few random questions to other epochs.
    """
    count = len(visits.sizes)
    size = min(batch_size, shard.round_up(count))
    steps, own = math.ceil(count / size), shard.multiple // shard.count
    # Where the batch size does not divide the visits, some come twice.
    deal = (np.arange(steps * size) * count // (steps * size)).reshape(size // shard.multiple, -1)
    deal[1::2] = deal[1::2, ::-1]
    questions = np.sort(visits.sizes)[deal].sum(axis=0).min()
    for epoch in itertools.count(first_epoch):
        random = np.random.default_rng([seed, epoch])
        shuffled = np.lexsort((random.random(len(images), "float32"), images))
        by_size = np.lexsort((random.random(count), visits.sizes))
        for step in random.permutation(by_size[deal].T).reshape(steps, shard.multiple, -1):
            groups = []
            for chosen in step:
                rows, slots = visits.rows(chosen)
                kept = np.sort(random.permutation(len(rows))[:questions])
                groups.append(Group(images[visits.starts[chosen]], shuffled[rows[kept]], slots[kept]))
            yield groups[shard.index * own : (shard.index + 1) * own]


def scoring_groups(images: np.ndarray, most_images: int, most_questions: int) -> Iterator[Group]:
    """Every row once, in order. An image is in one group, unless it has more questions than fit."""
    visits, first = Visits.of(images, most_questions), 0
    while first < len(visits.sizes):
        fitting = np.searchsorted(visits.sizes[first : first + most_images].cumsum(), most_questions, "right")
        chosen = np.arange(first, first := first + int(fitting))
        yield Group(images[visits.starts[chosen]], *visits.rows(chosen))


def as_inputs(
    groups: list[Group],
    load: Callable[[np.ndarray], np.ndarray],
    tokens_of: Callable[[np.ndarray], np.ndarray],
) -> Inputs:
    return {
        "image": np.stack([load(group.images) for group in groups], dtype="float32"),
        "questions": np.stack([tokens_of(group.rows) for group in groups], dtype="int32"),
        "about": np.stack([np.eye(len(group.images), dtype="float32")[group.slots] for group in groups]),
    }
