"""The three splits, generated from a seed."""

import tensorflow as tf

from keras_densenet.errors import check_integer
from keras_densenet.utils.types import Tensor
from sort_of_clevr import scenes as scene_ops
from sort_of_clevr.answers import answer
from sort_of_clevr.passes import SPLIT_SIZES, Passes
from sort_of_clevr.questions import PER_FAMILY, all_questions, question_indices
from sort_of_clevr.rendering import render
from sort_of_clevr.scenes import IMAGE_SIZE, random_scenes


class Split(Passes):
    """One split's scenes and questions, from which `dataset` makes batches. It takes the same arguments."""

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
    ) -> None:
        super().__init__(name, SPLIT_SIZES.get(name, 0) if scenes is None else scenes, batch_size, seed)
        if questions_per_family is not None:
            check_integer("questions_per_family", questions_per_family, high=PER_FAMILY)
        self.augment = self.shuffle if augment is None else augment
        self.scenes = random_scenes(self.count, self._scene_key, image_size)
        self._questions = all_questions(ternary)
        asked = question_indices(self.count, questions_per_family, ternary, self._question_key)
        self._asked = tf.cast(asked, tf.uint8)

    def examples(self, indices: Tensor, key: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scenes = self.scenes.take(indices)
        if self.augment:
            scenes = scene_ops.augment(scenes, key)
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
    non-relational ones first. Training scenes come in a new order on each pass.

    Args:
        split: "train", "validation" or "test".
        scenes: how many; by default 9,800, 1,000 and 2,000.
        augment: show each scene under a new symmetry on each pass; by default, for "train".
        questions_per_family: ask this many fixed random questions of each family, not all 36.
        ternary: add 18 random ternary questions a scene, and make every question 18 wide.
        image_size: the side of an image. Objects keep their size.
    """
    return Split(
        split, batch_size, seed, scenes, augment, questions_per_family, ternary, image_size
    ).next_epoch()
