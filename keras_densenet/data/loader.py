"""Batches of images, read from their files as they are needed."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from PIL import Image

from keras_densenet.classifier.settings import Finetuning
from keras_densenet.data.dataset import Example, targets_of
from keras_densenet.data.images import read_image, read_pixels
from keras_densenet.training.devices.base import ONE_DEVICE, Devices
from keras_densenet.utils.prefetch import map_ahead

Batch: TypeAlias = tuple[np.ndarray, np.ndarray]

# A random crop's share of the largest square, and its width over its height.
CROP_AREA = (0.5, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)


def random_crop(image: Image.Image, size: int, random: np.random.Generator) -> Image.Image:
    side = min(image.size) * math.sqrt(random.uniform(*CROP_AREA))
    stretch = math.exp(random.uniform(*np.log(CROP_ASPECT)) / 2)
    width, height = min(side * stretch, image.width), min(side / stretch, image.height)
    left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
    box = (left, top, min(left + width, image.width), min(top + height, image.height))
    return image.resize((size, size), Image.Resampling.BICUBIC, box)


class Batches:
    """The training images and 0/1 targets. Each pass depends on the seed and its number alone."""

    def __init__(
        self,
        examples: Sequence[Example],
        classes: Sequence[str],
        settings: Finetuning,
        devices: Devices = ONE_DEVICE,
    ) -> None:
        self._examples, self._settings, self._devices = examples, settings, devices
        self._places = {name: place for place, name in enumerate(classes)}
        self._size = min(settings.batch_size, devices.rounded_up(len(examples)))
        self.steps = math.ceil(len(examples) / self._size)

    def epochs_from(self, first_epoch: int) -> Iterator[Batch]:
        """Passes without end. A pass's last batch is filled up from its first, so that none is tiny.

        Each process reads its own rows of a batch.
        """
        rows = self._size // self._devices.processes

        def plan() -> Iterator[tuple[int, int, int]]:
            for epoch in itertools.count(first_epoch):
                order = np.random.default_rng([self._settings.seed, epoch]).permutation(len(self._examples))
                for place, index in enumerate(np.resize(order, self.steps * self._size).tolist()):
                    if place % self._size // rows == self._devices.process:
                        yield index, epoch, place

        images = map_ahead(lambda job: (job[0], self._pixels(*job)), plan(), rows)
        while True:
            indices, pixels = zip(*itertools.islice(images, rows), strict=True)
            examples = [self._examples[index] for index in indices]
            yield np.stack(pixels, dtype="float32"), targets_of(examples, self._places)

    def _pixels(self, index: int, epoch: int, place: int) -> np.ndarray:
        settings = self._settings
        if not settings.augment:
            return read_pixels(self._examples[index].path, (settings.image_size, settings.image_size, 3))
        random = np.random.default_rng([settings.seed, epoch, place + 1])
        image = read_image(self._examples[index].path, settings.image_size)
        pixels = np.asarray(random_crop(image, settings.image_size, random))
        return pixels[:, ::-1] if settings.flip and random.random() < 0.5 else pixels
