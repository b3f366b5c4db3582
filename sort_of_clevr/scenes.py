"""Scenes, which say where six objects stand and which are circles: sampling, augmentation, rendering."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from keras_densenet.errors import InputError, check_integer
from keras_densenet.utils.types import Tensor

COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "orange": (255, 156, 0),
    "gray": (128, 128, 128),
    "yellow": (255, 255, 0),
}
OBJECTS = len(COLOURS)
IMAGE_SIZE = 75
RADIUS = 5
_DY, _DX = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1]
# The pixels of a square and of a disc.
SHAPES = np.stack([np.ones_like(_DX, bool), _DX**2 + _DY**2 <= RADIUS**2])
# In a smaller image, five objects can leave no room for the sixth.
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 48, 512


def check_image_size(size: object) -> None:
    check_integer("image_size", size, MIN_IMAGE_SIZE, MAX_IMAGE_SIZE)


@dataclass
class Scenes:
    """N scenes, objects in colour order: `centres` (N, 6, 2) as x, y, and `is_circle` (N, 6)."""

    centres: Tensor
    is_circle: Tensor
    image_size: int = IMAGE_SIZE

    def __post_init__(self) -> None:
        check_image_size(self.image_size)
        centres, self.is_circle = tf.convert_to_tensor(self.centres), tf.cast(self.is_circle, tf.bool)
        if centres.shape[1:] != (OBJECTS, 2) or not centres.shape[:2].is_compatible_with(
            self.is_circle.shape
        ):
            raise InputError(
                f"Scenes need centres of shape (N, {OBJECTS}, 2) and is_circle of shape (N, {OBJECTS}), "
                f"not {centres.shape} and {self.is_circle.shape}."
            )
        places = range(RADIUS, self.image_size - RADIUS)
        if tf.executing_eagerly() and not np.isin(centres, places).all():
            raise InputError(f"Centres must be whole numbers from {places[0]} to {places[-1]}.")
        self.centres = tf.cast(centres, tf.int32)

    def __len__(self) -> int:
        return int(self.centres.shape[0])

    def take(self, indices: Tensor) -> Scenes:
        return Scenes(tf.gather(self.centres, indices), tf.gather(self.is_circle, indices), self.image_size)


def subkey(key: Tensor, index: Tensor) -> Tensor:
    """An independent stream of random numbers. A key is two int64s."""
    return tf.random.fold_in(key, tf.cast(index, tf.int64), alg="philox")


def random_integers(shape: Tensor, key: Tensor, low: int, high: int) -> Tensor:
    return tf.random.stateless_uniform(shape, key, low, high, tf.int32, alg="philox")


def random_permutations(shape: Tensor, key: Tensor) -> Tensor:
    """Shuffled indices along the last axis."""
    return tf.argsort(random_integers(shape, key, 0, 2**31 - 1), stable=True)


def random_scenes(count: int, key: Tensor, image_size: int = IMAGE_SIZE) -> Scenes:
    """Draw scenes. A smaller `count` gives the first scenes of a larger one."""
    check_image_size(image_size)
    centres = tf.zeros((count, 0, 2), tf.int32)
    for index in range(OBJECTS):
        centres = tf.concat([centres, _free_spot(centres, subkey(key, index), image_size)], axis=1)
    return Scenes(centres, random_integers((count, OBJECTS), subkey(key, OBJECTS), 0, 2), image_size)


def _free_spot(placed: Tensor, key: Tensor, image_size: int) -> Tensor:
    """One more centre a scene, drawn again wherever it is too near those already placed."""

    def draw(attempt: Tensor) -> Tensor:
        return random_integers((placed.shape[0], 1, 2), subkey(key, attempt), RADIUS, image_size - RADIUS)

    def too_near(spot: Tensor) -> Tensor:
        squared = tf.reduce_sum(tf.square(placed - spot), axis=2, keepdims=True)
        return tf.reduce_any(squared < (2 * RADIUS) ** 2, axis=1, keepdims=True)

    return tf.while_loop(
        lambda _, spot: tf.reduce_any(too_near(spot)),
        lambda attempt, spot: (attempt + 1, tf.where(too_near(spot), draw(attempt), spot)),
        (1, draw(0)),
    )[1]


def augment_scenes(scenes: Scenes, key: Tensor) -> Scenes:
    """Randomly flip and transpose each scene, permute its colours and swap its shapes."""
    count = tf.shape(scenes.centres)[0]
    coins = random_integers((count, 1, 4), subkey(key, 0), 0, 2) == 1
    centres = tf.where(coins[..., :2], scenes.image_size - 1 - scenes.centres, scenes.centres)
    centres = tf.where(coins[..., 2:3], centres[..., ::-1], centres)
    is_circle = scenes.is_circle ^ coins[..., 3]
    order = random_permutations((count, OBJECTS), subkey(key, 1))
    return Scenes(
        tf.gather(centres, order, batch_dims=1), tf.gather(is_circle, order, batch_dims=1), scenes.image_size
    )


def _stamps(size: int) -> np.ndarray:
    """A square's and a disc's pixels, as offsets in a flattened image."""
    # A disc paints its centre again for each corner pixel, so both have the same length.
    return np.where(SHAPES, _DY * size + _DX, 0).reshape(2, -1)


def render(scenes: Scenes) -> Tensor:
    """RGB images, (N, size, size, 3) uint8. Later colours paint over earlier ones.

    >>> tuple(soc.render(scenes).shape)
    (1, 75, 75, 3)
    """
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
