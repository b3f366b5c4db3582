"""`images.read_image` and `images.centre_crop` as TensorFlow operations, for use inside an export."""

import tensorflow as tf

from keras_densenet.data.images import CROP_FRACTION
from keras_densenet.utils.types import Tensor

# How an EXIF orientation entry starts, in each byte order. Its value is the next byte.
ORIENTATION_ENTRIES = (b"\x01\x12\x00\x03\x00\x00\x00\x01\x00", b"\x12\x01\x03\x00\x01\x00\x00\x00")


def decode_and_crop(encoded: Tensor, shape: tuple[int, ...]) -> Tensor:
    """An encoded image as float32 pixels in 0–255, of the shape (height, width, 1 or 3)."""
    pixels = _crop(_upright(_decode(encoded), _orientation(encoded)), *shape[:2])
    return tf.ensure_shape(tf.image.rgb_to_grayscale(pixels) if shape[2] == 1 else pixels, shape)


def _decode(encoded: Tensor) -> Tensor:
    def jpeg() -> Tensor:
        return tf.cast(tf.io.decode_jpeg(encoded, 3, dct_method="INTEGER_ACCURATE"), tf.float32)

    def other() -> Tensor:
        is_png = tf.strings.substr(encoded, 0, 4) == b"\x89PNG"
        pixels = tf.cond(
            is_png,
            lambda: tf.io.decode_png(encoded, 4),
            lambda: tf.io.decode_image(encoded, expand_animations=False),
        )
        pixels = tf.cast(pixels, tf.float32)
        channels = tf.shape(pixels)[2]
        opacity = tf.cond(channels == 4, lambda: pixels[..., 3:] / 255, lambda: tf.ones_like(pixels[..., :1]))
        return tf.gather(pixels, tf.minimum([0, 1, 2], channels - 1), axis=2) * opacity + 255 * (1 - opacity)

    return tf.ensure_shape(tf.cond(tf.io.is_jpeg(encoded), jpeg, other), (None, None, 3))


def _orientation(encoded: Tensor) -> Tensor:
    """The file's first orientation tag, or 0. TensorFlow's decoders ignore the tag."""
    rests = [tf.strings.split(encoded, entry, maxsplit=1) for entry in ORIENTATION_ENTRIES]
    rest = tf.concat([rests[0][1:], rests[1][1:], [b""]], axis=0)[0]
    return tf.cast(tf.io.decode_raw(rest, tf.uint8, fixed_length=1)[0], tf.int32)


def _upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    def among(*values: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, values))

    turned = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(pixels, (1, 0, 2)), lambda: pixels)
    flipped_axes = tf.boolean_mask([0, 1], [among(3, 4, 7, 8), among(2, 3, 6, 7)])
    return tf.reverse(turned, flipped_axes)


def _crop(pixels: Tensor, height: int, width: int) -> Tensor:
    size, wanted = tf.cast(tf.shape(pixels)[:2], tf.float64), tf.constant([height, width], tf.float64)
    full = tf.floor(size * tf.reduce_max(tf.floor(wanted / CROP_FRACTION) / size) + 1e-6)
    resized = tf.raw_ops.ScaleAndTranslate(
        images=pixels[None],
        size=(height, width),
        scale=tf.cast(full / size, tf.float32),
        translation=tf.cast(-tf.round((full - wanted) / 2), tf.float32),
        kernel_type="keyscubic",
    )
    return tf.clip_by_value(resized[0], 0, 255)
