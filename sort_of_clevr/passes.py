"""Passes over a split, in batches, as tf.data pipelines."""

import math
from abc import ABC, abstractmethod
from typing import TypeAlias

import tensorflow as tf

from keras_densenet.errors import check_choice, check_integer
from keras_densenet.training import MAX_SEED
from keras_densenet.training.devices import reserve_gpus_for_keras
from keras_densenet.training.devices.base import ONE_DEVICE, Devices
from keras_densenet.utils.types import Tensor
from sort_of_clevr.scenes import random_permutations, subkey

Batch: TypeAlias = tuple[dict[str, Tensor], Tensor]

SPLIT_SIZES = {"train": 9800, "validation": 1000, "test": 2000}
MAX_SCENES = 1_000_000
MAX_BATCH_SIZE = 16_384


class Passes(ABC):
    """The order of a split's `count` scenes in each pass. A subclass makes the batches."""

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
        """The images, questions and answers of some `rows` of a batch of scenes.

        `key` decides the batch's symmetries.
        """

    def epoch(self, number: Tensor) -> tf.data.Dataset:
        """One pass over the scenes. Its order and symmetries depend on `number` and the seed alone."""
        return self._batches(tf.data.Dataset.from_tensors(tf.cast(number, tf.int64)), self.steps)

    def epochs_from(self, first: int, devices: Devices = ONE_DEVICE) -> tf.data.Dataset:
        """Passes without end, so that a resumed run sees the batches an unbroken one would.

        Each process makes its own rows of a batch. A pass's last batch is filled up until it divides.
        """
        return self._batches(tf.data.Dataset.counter(first), tf.data.INFINITE_CARDINALITY, devices)

    def next_epoch(self) -> tf.data.Dataset:
        """One pass, and the following one each time that it is iterated."""
        if not (self.shuffle or self.augment):
            return self.epoch(0)
        # tf.data's own reshuffling mixes in the global seed; this counter leaves it to ours.
        with tf.device("CPU"):
            passes = tf.Variable(-1, dtype=tf.int64)
        return self._batches(tf.data.Dataset.range(1).map(lambda _: passes.assign_add(1)), self.steps)

    def _batches(
        self, epochs: tf.data.Dataset, cardinality: int, devices: Devices = ONE_DEVICE
    ) -> tf.data.Dataset:
        plans = epochs.flat_map(lambda epoch: self._plan(epoch, devices))
        batches = plans.map(lambda indices, key: self._batch(indices, key, devices), num_parallel_calls=2)
        return batches.apply(tf.data.experimental.assert_cardinality(cardinality)).prefetch(2)

    def _plan(self, epoch: Tensor, devices: Devices) -> tf.data.Dataset:
        """The scene indices and the random key of each batch."""
        key = subkey(self._epoch_key, epoch)
        order = random_permutations((self.count,), subkey(key, 0)) if self.shuffle else tf.range(self.count)
        order = tf.gather(order, tf.range(devices.rounded_up(self.count)) % self.count)
        return tf.data.Dataset.range(self.steps).map(
            lambda step: (order[step * self.batch_size : (step + 1) * self.batch_size], subkey(key, step + 1))
        )

    def _batch(self, indices: Tensor, key: Tensor, devices: Devices) -> Batch:
        rows = tf.reshape(tf.range(tf.size(indices)), (devices.processes, -1))[devices.process]
        images, questions, answers = self.examples(indices, key, rows)
        inputs = {"image": tf.cast(images, tf.float32), "questions": tf.cast(questions, tf.float32)}
        return inputs, tf.cast(answers, tf.int32)
