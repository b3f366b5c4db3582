"""A split of a data file, as a tf.data pipeline."""

import numpy as np
import tensorflow as tf

from keras_densenet.errors import InputError, check_choice
from keras_densenet.utils.types import PathLike, Tensor
from sort_of_clevr import scenes as scene_ops
from sort_of_clevr.answers import answer
from sort_of_clevr.archive import CHUNK
from sort_of_clevr.passes import SPLIT_SIZES, Passes
from sort_of_clevr.reading import Examples, read_data
from sort_of_clevr.rendering import render
from sort_of_clevr.scenes import Scenes


def has_true_scenes(part: Examples) -> bool:
    """Whether the scenes give the very images and answers beside them, which someone may have edited."""
    if part.centres is None:
        return False
    for start in range(0, len(part), CHUNK):
        chunk = part[start : start + CHUNK]
        try:
            scenes = Scenes(chunk.centres, chunk.is_circle, part.image_size)
        except InputError:
            return False
        if not np.array_equal(render(scenes), chunk.images):
            return False
        if not np.array_equal(answer(scenes, chunk.questions), chunk.answers):
            return False
    return True


class StoredSplit(Passes):
    """The first `scenes` of a file's split, with its own questions. `augment` needs `has_true_scenes`."""

    def __init__(
        self,
        part: Examples,
        name: str,
        batch_size: int = 64,
        seed: int = 0,
        scenes: int | None = None,
        augment: bool = False,
    ) -> None:
        part = part[:scenes]
        super().__init__(name, len(part), batch_size, seed)
        self.augment = augment
        self._questions = tf.constant(part.questions)
        if augment:
            self._scenes = Scenes(part.centres, part.is_circle, part.image_size)
        else:
            self._images, self._answers = tf.constant(part.images), tf.constant(part.answers)

    def examples(self, indices: Tensor, key: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        own = tf.gather(indices, rows)
        questions = tf.gather(self._questions, own)
        if not self.augment:
            return tf.gather(self._images, own), questions, tf.gather(self._answers, own)
        scenes = scene_ops.augment(self._scenes.take(indices), key).take(rows)
        return render(scenes), questions, answer(scenes, questions)


def read_dataset(path: PathLike, split: str, batch_size: int = 64, seed: int = 0) -> tf.data.Dataset:
    """What `dataset` gives, from our .npz or the common generator's pickle, without symmetries."""
    check_choice("split", split, SPLIT_SIZES)
    return StoredSplit(read_data(path, (split,))[split], split, batch_size, seed).next_epoch()
