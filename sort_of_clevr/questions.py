"""Questions as vectors, and their true answers."""

import numpy as np
import tensorflow as tf

from keras_densenet.backends import Tensor
from keras_densenet.errors import InputError
from sort_of_clevr.scenes import IMAGE_SIZE, OBJECTS, Scenes, random_integers

FAMILIES = {
    "non_relational": ("shape", "left", "top"),
    "relational": ("closest", "furthest", "count"),
}
SUBTYPES = tuple(subtype for family in FAMILIES.values() for subtype in family)
ANSWERS = ("yes", "no", "square", "circle", "1", "2", "3", "4", "5", "6")
QUESTION_SIZE = 11

# For each question width: where the one-hot family and the one-hot subtype start.
_FIELDS = {11: (6, 8), 18: (12, 15)}


def encode(colour: int, subtype: int) -> np.ndarray:
    """The 11-wide vector for a colour's index and an index into `SUBTYPES`."""
    family_start, subtype_start = _FIELDS[QUESTION_SIZE]
    question = np.zeros(QUESTION_SIZE, "float32")
    question[[colour, family_start + subtype // 3, subtype_start + subtype % 3]] = 1
    return question


def decode(questions: Tensor) -> tuple[Tensor, Tensor]:
    """Each question's colour, and its index into `SUBTYPES`."""
    questions = tf.cast(questions, tf.float32)
    if questions.shape[-1] not in _FIELDS:
        raise InputError(f"A question is 11 or 18 numbers wide, not {questions.shape[-1]}.")
    family_start, subtype_start = _FIELDS[questions.shape[-1]]
    fields = (
        questions[..., :OBJECTS],
        questions[..., family_start : family_start + len(FAMILIES)],
        questions[..., subtype_start:],
    )
    if tf.executing_eagerly() and not all(np.all(np.count_nonzero(field, axis=-1) == 1) for field in fields):
        raise InputError(
            "Each question must name one colour, one subtype, and the non-relational or relational family."
        )
    colour, family, subtype = (tf.argmax(field, axis=-1, output_type=tf.int32) for field in fields)
    return colour, 3 * family + subtype


def all_questions() -> np.ndarray:
    """The 36 questions, (36, 11): the non-relational half first, by subtype, then by colour."""
    return np.stack(
        [encode(colour, subtype) for subtype in range(len(SUBTYPES)) for colour in range(OBJECTS)]
    )


def random_question_indices(scenes: int, per_family: int, key: Tensor) -> Tensor:
    """Rows of `all_questions()` for each scene, drawn with replacement, non-relational first."""
    family_size = 3 * OBJECTS
    drawn = random_integers((scenes, len(FAMILIES), per_family), key, 0, family_size)
    return tf.reshape(drawn + family_size * tf.range(len(FAMILIES))[:, None], (scenes, -1))


def answer(scenes: Scenes, questions: Tensor) -> Tensor:
    """Indices into `ANSWERS`, (N, Q), for questions (N, Q, 11 or 18)."""
    colour, subtype = decode(questions)
    if colour.shape.rank != 2 or not colour.shape[:1].is_compatible_with(scenes.centres.shape[:1]):
        raise InputError(f"Questions need the shape (scenes, Q, width), not {tuple(questions.shape)}.")
    table = tf.reshape(_answer_table(scenes), (-1, len(SUBTYPES) * OBJECTS))
    return tf.gather(table, subtype * OBJECTS + colour, batch_dims=1)


def _answer_table(scenes: Scenes) -> Tensor:
    """Every answer of every scene, (N, subtype, colour)."""
    centres = scenes.centres
    shape = tf.where(scenes.is_circle, ANSWERS.index("circle"), ANSWERS.index("square"))
    left, top = tf.unstack(
        tf.where(2 * centres < IMAGE_SIZE, ANSWERS.index("yes"), ANSWERS.index("no")), axis=-1
    )

    # argmin promises nothing about ties, so the index is part of the score: earlier wins.
    distance = OBJECTS * tf.reduce_sum(tf.square(centres[:, :, None] - centres[:, None]), axis=-1)
    index, itself = tf.range(OBJECTS), tf.eye(OBJECTS, dtype=tf.bool)
    closest = tf.argmin(tf.where(itself, tf.int32.max, distance + index), axis=-1)
    furthest = tf.argmax(distance - index, axis=-1)
    alike = tf.reduce_sum(tf.cast(shape[:, :, None] == shape[:, None], tf.int32), axis=-1)
    relational = [
        tf.gather(shape, closest, batch_dims=1),
        tf.gather(shape, furthest, batch_dims=1),
        ANSWERS.index("1") + alike - 1,
    ]
    return tf.stack([shape, left, top, *relational], axis=1)
