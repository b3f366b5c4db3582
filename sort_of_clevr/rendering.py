"""From scenes to pixels."""

import numpy as np
import tensorflow as tf

from keras_densenet.utils.types import Tensor
from sort_of_clevr.scenes import COLOURS, RADIUS, Scenes


def _stamps(size: int) -> np.ndarray:
    """A square's and a disc's pixels, as offsets in a flattened image."""
    dy, dx = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1].reshape(2, -1)
    square = dy * size + dx
    # A disc paints its centre again for each corner pixel, so both have the same length.
    return np.stack([square, np.where(dx**2 + dy**2 <= RADIUS**2, square, 0)])


def render(scenes: Scenes) -> Tensor:
    """RGB images, (N, size, size, 3) uint8. Later colours paint over earlier ones."""
    count, size = tf.shape(scenes.centres, tf.int64)[0], scenes.image_size
    x, y = tf.unstack(tf.cast(scenes.centres, tf.int64), axis=-1)
    centres = (tf.range(count)[:, None] * size + y) * size + x
    covered = centres[..., None] + tf.gather(_stamps(size), tf.cast(scenes.is_circle, tf.int32))
    pixels = tf.fill((count * size**2, 3), tf.constant(255, tf.uint8))
    for index, colour in enumerate(COLOURS.values()):
        where = tf.reshape(covered[:, index], (-1, 1))
        paint = tf.tile(tf.constant([colour], tf.uint8), (tf.shape(where)[0], 1))
        pixels = tf.tensor_scatter_nd_update(pixels, where, paint)
    return tf.reshape(pixels, (-1, size, size, 3))
