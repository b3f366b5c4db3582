"""The true answers, in exact integers."""

import tensorflow as tf

from keras_densenet.errors import InputError
from keras_densenet.utils.types import Tensor
from sort_of_clevr.questions import SUBTYPES, WIDE, Question, decode, is_ternary
from sort_of_clevr.scenes import OBJECTS, Scenes

ANSWERS = ("yes", "no", "square", "circle", "1", "2", "3", "4", "5", "6")
YES, NO, SQUARE, CIRCLE, FIRST_COUNT = range(5)
BAND_PIXELS = 12


def answer_text(index: int, subtype: int) -> str:
    """An answer in words. A ternary question's counts start at zero."""
    return str(index - FIRST_COUNT) if is_ternary(subtype) and index >= FIRST_COUNT else ANSWERS[index]


def possible_answers(subtype: int) -> range:
    """The indices into `ANSWERS` that a question of this subtype can have."""
    if SUBTYPES[subtype] in ("left", "top", "band"):
        return range(YES, NO + 1)
    if SUBTYPES[subtype] in ("shape", "closest", "furthest"):
        return range(SQUARE, CIRCLE + 1)
    return range(FIRST_COUNT, FIRST_COUNT + (OBJECTS - 1 if is_ternary(subtype) else OBJECTS))


def answer_labels(ternary: bool) -> list[str]:
    """A name for each of a model's outputs."""
    return [
        f"{text} (ternary: {index - FIRST_COUNT})" if ternary and index >= FIRST_COUNT else text
        for index, text in enumerate(ANSWERS)
    ]


def answer(scenes: Scenes, questions: Tensor) -> Tensor:
    """Indices into `ANSWERS`, (N, Q), for questions (N, Q, 11 or 18).

    >>> question = soc.parse("what shape is the red object?")
    >>> soc.ANSWERS[soc.answer(scenes, question[None, None])[0, 0]]
    'square'
    """
    questions = tf.convert_to_tensor(questions)
    asked = decode(questions)
    if asked.colour.shape.rank != 2 or not asked.colour.shape[:1].is_compatible_with(
        scenes.centres.shape[:1]
    ):
        raise InputError(f"Questions need the shape (scenes, Q, width), not {tuple(questions.shape)}.")
    by_subtype = [tf.gather(each, asked.colour, batch_dims=1) for each in _about_each_object(scenes)]
    if questions.shape[-1] == WIDE:
        by_subtype += _about_pairs(scenes, asked)
    return tf.gather(tf.stack(by_subtype, axis=-1), asked.subtype, batch_dims=2)


def _about_each_object(scenes: Scenes) -> list[Tensor]:
    """For each subtype of the first two families, the answers (N, colour)."""
    centres = scenes.centres
    shape = tf.where(scenes.is_circle, CIRCLE, SQUARE)
    left, top = tf.unstack(tf.where(2 * centres < scenes.image_size, YES, NO), axis=-1)

    # argmin promises nothing about ties, so the index is part of the score: earlier wins.
    distance = OBJECTS * tf.reduce_sum(tf.square(centres[:, :, None] - centres[:, None]), axis=-1)
    index, itself = tf.range(OBJECTS), tf.eye(OBJECTS, dtype=tf.bool)
    closest = tf.argmin(tf.where(itself, tf.int32.max, distance + index), axis=-1)
    furthest = tf.argmax(distance - index, axis=-1)
    alike = _count(shape[:, :, None] == shape[:, None])
    extremes = [tf.gather(shape, other, batch_dims=1) for other in (closest, furthest)]
    return [shape, left, top, *extremes, FIRST_COUNT + alike - 1]


def _about_pairs(scenes: Scenes, asked: Question) -> list[Tensor]:
    """For each ternary subtype, the answers (N, Q) about the two colours that each question names."""
    first, second = (
        tf.gather(scenes.centres, colour, batch_dims=1)[:, :, None] for colour in (asked.colour, asked.second)
    )
    index = tf.range(OBJECTS)
    others = (index != asked.colour[..., None]) & (index != asked.second[..., None])
    line, from_first, from_second = (
        second - first,
        *(scenes.centres[:, None] - end for end in (first, second)),
    )
    cross = line[..., 0] * from_first[..., 1] - line[..., 1] * from_first[..., 0]

    in_box = tf.reduce_all(from_first * from_second <= 0, axis=-1)
    # The vertical distance from the line is cross / dx.
    in_band = (tf.abs(cross) <= BAND_PIXELS * tf.abs(line[..., 0])) & (line[..., 0] != 0)
    corners = tf.stack([line * from_first, -line * from_second, from_first * from_second])
    obtuse = tf.reduce_any(tf.reduce_sum(corners, axis=-1) <= 0, axis=0) & (cross != 0)
    return [
        FIRST_COUNT + _count(in_box & others),
        tf.where(tf.reduce_any(in_band & others, axis=-1), YES, NO),
        FIRST_COUNT + _count(obtuse & others),
    ]


def _count(flags: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int32), axis=-1)
