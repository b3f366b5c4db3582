"""Questions as text inside a TensorFlow graph, split into words as `questions.words` does in Python."""

from collections.abc import Sequence

import tensorflow as tf

from keras_densenet.questions.words import MAX_WORDS, SIGNS
from keras_densenet.utils.types import Tensor


def word_table(vocabulary: Sequence[str]) -> tf.lookup.StaticHashTable:
    """From a word to its id, or to 0."""
    ids = tf.lookup.KeyValueTensorInitializer(list(vocabulary), tf.range(len(vocabulary)))
    return tf.lookup.StaticHashTable(ids, default_value=0)


def tokenize(questions: Tensor, table: tf.lookup.StaticHashTable) -> Tensor:
    """From (B, Q) texts to (B, Q, L) ids. It fails where `ask` refuses, except that "" may pad a batch."""
    text = tf.strings.lower(tf.reshape(questions, (-1,)), encoding="utf-8")
    text = tf.strings.regex_replace(text, rf"[^\pL\pN{SIGNS}]+", " ")
    ids = tf.ragged.map_flat_values(
        table.lookup, tf.strings.split(tf.strings.regex_replace(text, f"[{SIGNS}]", r" \0 "))
    )
    known = tf.ragged.boolean_mask(ids, ids > 0)
    checks = [
        tf.debugging.assert_less(
            ids.row_lengths(),
            tf.maximum(2 * known.row_lengths(), 1),
            "The model has never seen too many of a question's words.",
        ),
        tf.debugging.assert_less_equal(
            ids.row_lengths(),
            tf.constant(MAX_WORDS, tf.int64),
            f"A question has more than {MAX_WORDS} words.",
        ),
    ]
    with tf.control_dependencies(checks):
        padded = tf.pad(known.to_tensor(), [(0, 0), (0, 1)])  # So that L is never 0.
    return tf.reshape(padded, (tf.shape(questions)[0], tf.shape(questions)[1], tf.shape(padded)[1]))
