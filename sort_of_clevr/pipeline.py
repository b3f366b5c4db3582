"""The tf.data pipeline, and the three splits that it generates from a seed."""

import math
from abc import ABC, abstractmethod

import tensorflow as tf

from keras_densenet.data.loader import WHOLE, Shard
from keras_densenet.errors import check_choice, check_integer
from keras_densenet.training.devices import reserve_gpus_for_keras
from keras_densenet.training.devices.tensorflow_devices import without_autotuning
from keras_densenet.training.task import MAX_SEED
from keras_densenet.utils.types import Tensor
from sort_of_clevr.answers import answer
from sort_of_clevr.questions import PER_FAMILY, all_questions, indices_by_subject, question_indices
from sort_of_clevr.scenes import (
    IMAGE_SIZE,
    augment_scenes,
    random_permutations,
    random_scenes,
    render,
    subkey,
)

type Batch = tuple[dict[str, Tensor], Tensor]

SPLIT_SIZES = {"train": 9800, "validation": 1000, "test": 2000}
MAX_SCENES = 1_000_000
MAX_BATCH_SIZE = 16_384


class SplitPipeline(ABC):
    """Shuffles and batches a split's `count` scenes. A subclass supplies the examples."""

    def __init__(self, name: str, count: int, batch_size: int, seed: int) -> None:
        check_choice("split", name, SPLIT_SIZES)
        check_integer("scenes", count, high=MAX_SCENES)
        check_integer("batch_size", batch_size, high=MAX_BATCH_SIZE)
        check_integer("seed", seed, low=0, high=MAX_SEED)
        reserve_gpus_for_keras()
        key = tf.constant([seed, list(SPLIT_SIZES).index(name)], tf.int64)
        self._scene_key, self._question_key, self._epoch_key = (subkey(key, index) for index in range(3))
        self.count = count
        self.batch_size = batch_size
        self.steps = math.ceil(count / batch_size)
        self.shuffle = name == "train"
        self.augment = False

    @abstractmethod
    def examples(self, indices: Tensor, key: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The images, questions and answers for some `rows` of a batch. `key` seeds the augmentation."""

    def epoch(self, number: Tensor) -> tf.data.Dataset:
        """One epoch. Its order and augmentation depend only on `number` and the seed."""
        return self._batches(tf.data.Dataset.from_tensors(tf.cast(number, tf.int64)), self.steps)

    def batches_from(self, first: int, shard: Shard = WHOLE) -> tf.data.Dataset:
        """Endless epochs, so that a resumed run sees the batches that an uninterrupted one would.

        An epoch's last batch is padded with its first scenes until the shards divide it.
        """
        return self._batches(tf.data.Dataset.counter(first), tf.data.INFINITE_CARDINALITY, shard)

    def next_epoch(self) -> tf.data.Dataset:
        """A dataset of one epoch, which becomes the next epoch each time that it is iterated."""
        if not (self.shuffle or self.augment):
            return self.epoch(0)
        # tf.data's own reshuffling mixes in the global seed; this counter leaves it to ours.
        with tf.device("CPU"):
            counter = tf.Variable(-1, dtype=tf.int64)
        return self._batches(tf.data.Dataset.range(1).map(lambda _: counter.assign_add(1)), self.steps)

    def _batches(self, epochs: tf.data.Dataset, cardinality: int, shard: Shard = WHOLE) -> tf.data.Dataset:
        plans = epochs.flat_map(lambda epoch: self._plan(epoch, shard))
        batches = plans.map(lambda indices, key: self._batch(indices, key, shard), num_parallel_calls=2)
        return without_autotuning(
            batches.apply(tf.data.experimental.assert_cardinality(cardinality)).prefetch(2)
        )

    def _plan(self, epoch: Tensor, shard: Shard) -> tf.data.Dataset:
        """The scene indices and the random key of each batch."""
        key = subkey(self._epoch_key, epoch)
        order = random_permutations((self.count,), subkey(key, 0)) if self.shuffle else tf.range(self.count)
        order = tf.gather(order, tf.range(shard.round_up(self.count)) % self.count)
        return tf.data.Dataset.range(self.steps).map(
            lambda step: (order[step * self.batch_size : (step + 1) * self.batch_size], subkey(key, step + 1))
        )

    def _batch(self, indices: Tensor, key: Tensor, shard: Shard) -> Batch:
        rows = tf.reshape(tf.range(tf.size(indices)), (shard.count, -1))[shard.index]
        images, questions, answers = self.examples(indices, key, rows)
        inputs = {"image": tf.cast(images, tf.float32), "questions": tf.cast(questions, tf.float32)}
        return inputs, tf.cast(answers, tf.int32)


class GeneratedSplit(SplitPipeline):
    """A split whose images and answers are computed from random scenes. See `dataset` and `Recipe`."""

    def __init__(
        self,
        name: str,
        batch_size: int = 64,
        seed: int = 0,
        scenes: int | None = None,
        augment: bool | None = None,
        questions_per_family: int | None = None,
        ternary: bool = False,
        image_size: int = IMAGE_SIZE,
        subjects_per_scene: int | None = None,
    ) -> None:
        super().__init__(name, SPLIT_SIZES.get(name, 0) if scenes is None else scenes, batch_size, seed)
        if questions_per_family is not None:
            check_integer("questions_per_family", questions_per_family, high=PER_FAMILY)
        self.augment = self.shuffle if augment is None else augment
        self.scenes = random_scenes(self.count, self._scene_key, image_size)
        self._questions = all_questions(ternary)
        if subjects_per_scene:
            asked = indices_by_subject(self.count, subjects_per_scene, self._question_key)
        else:
            asked = question_indices(self.count, questions_per_family, ternary, self._question_key)
        self._asked = tf.cast(asked, tf.uint8)

    def examples(self, indices: Tensor, key: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scenes = self.scenes.take(indices)
        if self.augment:
            scenes = augment_scenes(scenes, key)
        scenes, questions = scenes.take(rows), self.questions(tf.gather(indices, rows))
        return render(scenes), questions, answer(scenes, questions)

    def questions(self, indices: Tensor) -> Tensor:
        return tf.gather(self._questions, tf.cast(tf.gather(self._asked, indices), tf.int32))


def dataset(
    split: str,
    batch_size: int = 64,
    seed: int = 0,
    *,
    scenes: int | None = None,
    augment: bool | None = None,
    questions_per_family: int | None = None,
    ternary: bool = False,
    image_size: int = IMAGE_SIZE,
) -> tf.data.Dataset:
    """Batches of `({"image": (B, 75, 75, 3), "questions": (B, Q, 11)}, answers (B, Q))`.

    Images are float32 RGB in 0–255. A scene has equally many questions of each family, the
    non-relational ones first. Training scenes are reshuffled in each epoch.

    >>> inputs, answers = next(iter(soc.dataset("test", batch_size=4)))
    >>> tuple(inputs["image"].shape), tuple(answers.shape)
    ((4, 75, 75, 3), (4, 36))

    Args:
        split: "train", "validation" or "test".
        scenes: how many; by default 9,800, 1,000 and 2,000.
        augment: flip, transpose and recolour each scene at random in each epoch; by default, for "train".
        questions_per_family: ask this many fixed random questions of each family, not all 36.
        ternary: add 18 random ternary questions a scene, and make every question 18 wide.
        image_size: the side of an image. Objects keep their size.
    """
    return GeneratedSplit(
        split, batch_size, seed, scenes, augment, questions_per_family, ternary, image_size
    ).next_epoch()
