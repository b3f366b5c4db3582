"""The training loader: shuffled, augmented batches, read from image files as they are needed."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from keras_densenet.data.dataset import Example, targets_of
from keras_densenet.data.images import read_image
from keras_densenet.data.resizing import ImageSpec, read_pixels
from keras_densenet.utils.prefetch import prefetch_map

Batch: TypeAlias = tuple[np.ndarray, np.ndarray]

# A random crop's area, as a fraction of the largest square, and its aspect ratio.
CROP_AREA = (0.5, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count` equal parts. A whole batch's size must be a multiple of `multiple`."""

    index: int = 0
    count: int = 1
    multiple: int = 1

    def round_up(self, size: int) -> int:
        return size + -size % self.multiple


WHOLE = Shard()


def random_crop(image: Image.Image, size: int, random: np.random.Generator) -> Image.Image:
    side = min(image.size) * math.sqrt(random.uniform(*CROP_AREA))
    stretch = math.exp(random.uniform(*np.log(CROP_ASPECT)) / 2)
    width, height = min(side * stretch, image.width), min(side / stretch, image.height)
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    box = (left, top, min(left + width, image.width), min(top + height, image.height))
    return image.resize((size, size), Image.Resampling.BICUBIC, box)


class LoaderSettings(NamedTuple):
    image_size: int
    batch_size: int
    seed: int
    augment: bool
    flip: bool


class ImageLoader:
    """Batches of images and 0/1 targets. Each epoch depends only on the seed and its number."""

    def __init__(
        self,
        examples: Sequence[Example],
        classes: Sequence[str],
        settings: LoaderSettings,
        shard: Shard = WHOLE,
    ) -> None:
        self._examples, self._settings, self._shard = examples, settings, shard
        self._places = {name: place for place, name in enumerate(classes)}
        self._size = min(settings.batch_size, shard.round_up(len(examples)))
        self.steps = math.ceil(len(examples) / self._size)

    def batches_from(self, first_epoch: int) -> Iterator[Batch]:
        """Endless batches. An epoch's last batch is padded with its first examples, so that none is tiny."""
        rows = self._size // self._shard.count

        def plan() -> Iterator[tuple[int, int, int]]:
            for epoch in itertools.count(first_epoch):
                order = np.random.default_rng([self._settings.seed, epoch]).permutation(len(self._examples))
                for place, index in enumerate(np.resize(order, self.steps * self._size).tolist()):
                    if place % self._size // rows == self._shard.index:
                        yield index, epoch, place

        images = prefetch_map(lambda job: (job[0], self._pixels(*job)), plan(), rows)
        while True:
            indices, pixels = zip(*itertools.islice(images, rows), strict=True)
            examples = [self._examples[index] for index in indices]
            yield np.stack(pixels, dtype="float32"), targets_of(examples, self._places)

    def _pixels(self, index: int, epoch: int, place: int) -> np.ndarray:
        settings = self._settings
        if not settings.augment:
            return read_pixels(
                self._examples[index].path, ImageSpec((settings.image_size, settings.image_size, 3))
            )
        random = np.random.default_rng([settings.seed, epoch, place + 1])
        image = read_image(self._examples[index].path, settings.image_size)
        pixels = np.asarray(random_crop(image, settings.image_size, random))
        return pixels[:, ::-1] if settings.flip and random.random() < 0.5 else pixels
