"""Questions as vectors."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_densenet.errors import InputError
from keras_densenet.utils.types import Tensor
from sort_of_clevr.scenes import OBJECTS, random_integers, random_permutations, subkey

FAMILIES = {
    "non_relational": ("shape", "left", "top"),
    "relational": ("closest", "furthest", "count"),
    "ternary": ("box", "band", "obtuse"),
}
SUBTYPES = tuple(subtype for family in FAMILIES.values() for subtype in family)
# All that a family of one colour can ask, and so the number of ternary questions that a scene gets.
PER_FAMILY = 3 * OBJECTS
NARROW, WIDE = 11, 18

# For each width: where the one-hot family and the one-hot subtype start.
_FIELDS = {NARROW: (6, 8), WIDE: (12, 15)}


class Question(NamedTuple):
    """Indices into `COLOURS` and `SUBTYPES`, or tensors of them. Only ternary questions use `second`."""

    colour: Tensor
    subtype: Tensor
    second: Tensor = 0


def width(ternary: bool) -> int:
    return WIDE if ternary else NARROW


def families(ternary: bool) -> list[str]:
    return [name for name in FAMILIES if ternary or name != "ternary"]


def is_ternary(subtype: Tensor) -> Tensor:
    return subtype >= SUBTYPES.index("box")


def encode(question: Question, ternary: bool = False) -> np.ndarray:
    family_start, subtype_start = _FIELDS[width(ternary)]
    vector = np.zeros(width(ternary), "float32")
    vector[[question.colour, family_start + question.subtype // 3, subtype_start + question.subtype % 3]] = 1
    if is_ternary(question.subtype):
        vector[OBJECTS + question.second] = 1
    return vector


def decode(questions: Tensor) -> Question:
    questions = tf.cast(questions, tf.float32)
    if questions.shape[-1] not in _FIELDS:
        raise InputError(f"A question is {NARROW} or {WIDE} numbers wide, not {questions.shape[-1]}.")
    family_start, subtype_start = _FIELDS[questions.shape[-1]]
    fields = (
        questions[..., :OBJECTS],
        questions[..., family_start:subtype_start],
        questions[..., subtype_start:],
    )
    colour, family, subtype = (tf.argmax(field, axis=-1, output_type=tf.int32) for field in fields)
    seconds = questions[..., OBJECTS:family_start]
    second = tf.cast(tf.reduce_sum(seconds * np.arange(seconds.shape[-1]), axis=-1), tf.int32)
    decoded = Question(colour, 3 * family + subtype, second)
    if tf.executing_eagerly():
        _check_fields(fields, seconds, decoded)
    return decoded


def _check_fields(fields: tuple[Tensor, ...], seconds: Tensor, decoded: Question) -> None:
    if not all(np.isin(field, (0, 1)).all() and (np.sum(field, axis=-1) == 1).all() for field in fields):
        raise InputError("Each question must name one colour, one family and one subtype, each with a 1.")
    pairs = np.asarray(is_ternary(decoded.subtype))
    named = np.isin(seconds, (0, 1)).all() and np.array_equal(np.sum(seconds, axis=-1), pairs)
    if not named or (pairs & np.equal(decoded.colour, decoded.second)).any():
        raise InputError(
            "A ternary question must name a second, different colour, and no other question may."
        )


def every_question(ternary: bool = False) -> list[Question]:
    """By subtype, then by colour: 36, and 90 ternary ones."""
    single = [Question(colour, subtype) for subtype in range(6) for colour in range(OBJECTS)]
    pairs = list(permutations(range(OBJECTS), 2)) if ternary else []
    return single + [Question(first, subtype, second) for subtype in range(6, 9) for first, second in pairs]


def all_questions(ternary: bool = False) -> np.ndarray:
    """Every possible question as a vector, by subtype and then by colour.

    >>> soc.all_questions().shape, soc.all_questions(ternary=True).shape
    ((36, 11), (126, 18))
    """
    return np.stack([encode(question, ternary) for question in every_question(ternary)])


def question_indices(scenes: int, per_family: int | None, ternary: bool, key: Tensor) -> Tensor:
    """Rows of `all_questions` for each scene: equally many of each family, one family after another.

    They are drawn with replacement. Without `per_family`, the first two families are complete.
    """
    if per_family is None:
        rows = tf.broadcast_to(tf.range(2 * PER_FAMILY), (scenes, 2 * PER_FAMILY))
    else:
        drawn = random_integers((scenes, 2, per_family), key, 0, PER_FAMILY)
        rows = tf.reshape(drawn + PER_FAMILY * tf.range(2)[:, None], (scenes, -1))
    if not ternary:
        return rows
    shape = (scenes, per_family or PER_FAMILY)
    return tf.concat(
        [rows, random_integers(shape, subkey(key, 0), 2 * PER_FAMILY, len(every_question(True)))], 1
    )


def indices_by_subject(scenes: int, subjects: int, key: Tensor) -> Tensor:
    """Rows of the ternary `all_questions` for each scene: all about `subjects` colours and as many pairs."""
    pairs = OBJECTS * (OBJECTS - 1)
    colour, pair = (
        random_permutations((scenes, count), subkey(key, count))[:, :subjects] for count in (OBJECTS, pairs)
    )
    single = [OBJECTS * subtype + colour for subtype in range(6)]
    return tf.concat(single + [2 * PER_FAMILY + pairs * subtype + pair for subtype in range(3)], axis=1)
