"""The three splits, as tf.data pipelines."""

import math

import tensorflow as tf

from keras_densenet.backends import Tensor, reserve_gpus_for_keras
from keras_densenet.errors import check_choice, check_integer
from sort_of_clevr import scenes as scene_ops
from sort_of_clevr.questions import all_questions, answer, random_question_indices
from sort_of_clevr.rendering import render
from sort_of_clevr.scenes import Scenes, random_permutations, random_scenes, subkey

SPLIT_SIZES = {"train": 9800, "validation": 1000, "test": 2000}
MAX_SCENES = 1_000_000
MAX_BATCH_SIZE = 16_384
MAX_SEED = 2**32 - 1


class Split:
    """One split's scenes and questions, from which `dataset` makes batches. It takes the same arguments."""

    def __init__(
        self,
        name: str,
        batch_size: int = 64,
        seed: int = 0,
        scenes: int | None = None,
        augment: bool | None = None,
        questions_per_family: int | None = None,
    ) -> None:
        check_choice("split", name, SPLIT_SIZES)
        count = SPLIT_SIZES[name] if scenes is None else scenes
        check_integer("scenes", count, high=MAX_SCENES)
        check_integer("batch_size", batch_size, high=MAX_BATCH_SIZE)
        check_integer("seed", seed, low=0, high=MAX_SEED)
        reserve_gpus_for_keras()
        key = tf.constant([seed, list(SPLIT_SIZES).index(name)], tf.int64)
        scene_key, question_key, self._epoch_key = (subkey(key, index) for index in range(3))

        self.batch_size = batch_size
        self.steps = math.ceil(count / batch_size)
        self.shuffle = name == "train"
        self.augment = self.shuffle if augment is None else augment
        self.scenes = random_scenes(count, scene_key)
        self._asked = None
        if questions_per_family is not None:
            check_integer("questions_per_family", questions_per_family, high=100)
            self._asked = random_question_indices(count, questions_per_family, question_key)

    def epoch(self, number: Tensor) -> tf.data.Dataset:
        """One pass over the scenes. Its order and symmetries depend on `number` and the seed alone."""
        return self._batches(tf.data.Dataset.from_tensors(tf.cast(number, tf.int64)), self.steps)

    def epochs_from(self, first: int) -> tf.data.Dataset:
        """Passes without end, so that a resumed run sees the batches an unbroken one would."""
        return self._batches(tf.data.Dataset.counter(first), tf.data.INFINITE_CARDINALITY)

    def next_epoch(self) -> tf.data.Dataset:
        """One pass, and the following one each time that it is iterated."""
        if not (self.shuffle or self.augment):
            return self.epoch(0)
        # tf.data's own reshuffling mixes in the global seed; this counter leaves it to ours.
        with tf.device("CPU"):
            passes = tf.Variable(-1, dtype=tf.int64)
        return self._batches(tf.data.Dataset.range(1).map(lambda _: passes.assign_add(1)), self.steps)

    def _batches(self, epochs: tf.data.Dataset, cardinality: int) -> tf.data.Dataset:
        batches = epochs.flat_map(self._plan).map(self._batch, num_parallel_calls=2)
        return batches.apply(tf.data.experimental.assert_cardinality(cardinality)).prefetch(2)

    def _plan(self, epoch: Tensor) -> tf.data.Dataset:
        """The scene indices and the random key of each batch."""
        key, count = subkey(self._epoch_key, epoch), len(self.scenes)
        order = random_permutations((count,), subkey(key, 0)) if self.shuffle else tf.range(count)
        return tf.data.Dataset.range(self.steps).map(
            lambda step: (order[step * self.batch_size : (step + 1) * self.batch_size], subkey(key, step + 1))
        )

    def _batch(self, indices: Tensor, key: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        scenes: Scenes = self.scenes.take(indices)
        if self.augment:
            scenes = scene_ops.augment(scenes, key)
        if self._asked is None:
            questions = tf.tile(all_questions()[None], (tf.shape(indices)[0], 1, 1))
        else:
            questions = tf.gather(all_questions(), tf.gather(self._asked, indices))
        return {"image": tf.cast(render(scenes), tf.float32), "questions": questions}, answer(
            scenes, questions
        )


def dataset(
    split: str,
    batch_size: int = 64,
    seed: int = 0,
    *,
    scenes: int | None = None,
    augment: bool | None = None,
    questions_per_family: int | None = None,
) -> tf.data.Dataset:
    """Batches of `({"image": (B, 75, 75, 3), "questions": (B, Q, 11)}, answers (B, Q))`.

    Images are float32 RGB in 0–255. The first half of a scene's questions is non-relational.
    Training scenes come in a new order on each pass.

    Args:
        split: "train", "validation" or "test".
        scenes: how many; by default 9,800, 1,000 and 2,000.
        augment: show each scene under a new symmetry on each pass; by default, for "train".
        questions_per_family: ask this many fixed random questions of each family, not all 36.
    """
    return Split(split, batch_size, seed, scenes, augment, questions_per_family).next_epoch()
