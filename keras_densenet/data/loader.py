"""The training loader: shuffled, augmented batches, read from image files as they are needed."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from keras_densenet.data.augmentation import shrunk
from keras_densenet.data.images import read_image
from keras_densenet.data.resizing import ImageSpec, as_pixels, read_pixels, resized
from keras_densenet.utils.memory import available_memory
from keras_densenet.utils.prefetch import prefetch_map
from keras_densenet.utils.types import PathLike

# The fraction of the free memory that decoded images may take.
CACHE_FRACTION = 0.25


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count` equal parts. A whole batch's size must be a multiple of `multiple`."""

    index: int = 0
    count: int = 1
    multiple: int = 1

    def round_up(self, size: int) -> int:
        return size + -size % self.multiple


WHOLE = Shard()


class ImageCache:
    """Decodes and shrinks each file once, for as many files as the memory allows."""

    def __init__(self, spec: ImageSpec) -> None:
        self.spec = spec
        self._arrays: dict[tuple[PathLike, bool], np.ndarray] = {}
        self._bytes_left = CACHE_FRACTION * available_memory()

    def for_evaluation(self, path: PathLike) -> np.ndarray:
        return self._kept((path, False), lambda: read_pixels(path, self.spec))

    def for_training(self, path: PathLike) -> Image.Image:
        def read() -> np.ndarray:
            return np.asarray(
                shrunk(read_image(path, max(self.spec.shape[:2]), self.spec.pixel_range), self.spec)
            )

        return Image.fromarray(self._kept((path, True), read))

    def unaugmented(self, path: PathLike) -> np.ndarray:
        return as_pixels(resized(self.for_training(path), self.spec), self.spec)

    def _kept(self, key: tuple[PathLike, bool], read: Callable[[], np.ndarray]) -> np.ndarray:
        if (array := self._arrays.get(key)) is None:
            array = read()
            if array.nbytes <= self._bytes_left:
                self._arrays[key], self._bytes_left = array, self._bytes_left - array.nbytes
        return array


def shuffled_batches(
    load: Callable[[int, np.random.Generator], np.ndarray],
    targets: Callable[[Sequence[int]], np.ndarray],
    count: int,
    batch_size: int,
    seed: int,
    first_epoch: int = 0,
    shard: Shard = WHOLE,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Endless batches of `count` examples. Each epoch depends only on the seed and its number.

    An epoch's last batch is padded with its first examples, so that none is tiny.
    """
    size = min(batch_size, shard.round_up(count))
    rows = size // shard.count

    def plan() -> Iterator[tuple[int, list[int]]]:
        for epoch in itertools.count(first_epoch):
            order = np.random.default_rng([seed, epoch]).permutation(count)
            for place, index in enumerate(np.resize(order, size * math.ceil(count / size)).tolist()):
                if place % size // rows == shard.index:
                    yield index, [seed, epoch, place + 1]

    loaded = prefetch_map(lambda job: (job[0], load(job[0], np.random.default_rng(job[1]))), plan(), rows)
    while True:
        indices, arrays = zip(*itertools.islice(loaded, rows), strict=True)
        yield np.stack(arrays, dtype="float32"), targets(indices)
