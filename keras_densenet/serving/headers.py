"""Reading the structure of an encoded image in TensorFlow operations. Its decoders ignore all metadata."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_densenet.utils.types import Tensor

EXIF_PREFIX = b"Exif\0\0"
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
ORIENTATION_TAG, SHORT = 0x0112, 3


def cut(data: Tensor, start: Tensor, length: Tensor) -> Tensor:
    """`data[start : start + length]`, which like Python's is short or empty past the end."""
    size = tf.strings.length(data)
    start = tf.where(start < 0, size, tf.minimum(start, size))
    return tf.strings.substr(data, start, tf.clip_by_value(length, 0, size - start))


def integer(data: Tensor, start: Tensor, size: int, big_endian: Tensor = False) -> Tensor:
    digits = tf.cast(tf.io.decode_raw(cut(data, start, size), tf.uint8, fixed_length=size), tf.int64)
    weights = tf.constant([256**place for place in range(size)], tf.int64)
    return tf.cast(tf.reduce_sum(digits * tf.where(big_endian, weights[::-1], weights)), tf.int32)


def starts_with(data: Tensor, prefix: bytes) -> Tensor:
    return cut(data, 0, len(prefix)) == prefix


def refusing(condition: Tensor, cause: str, value: Tensor) -> Tensor:
    """`value`, unless `condition` fails the request."""
    message = f"classify_bytes cannot read {cause}. Decode the image yourself, and call serving_default."
    with tf.control_dependencies([tf.debugging.Assert(~condition, [message])]):
        return tf.identity(value)


def _find(data: Tensor, start: int, chunk_at: Callable[[Tensor], Any], name: bytes, prefix: bytes) -> Tensor:
    """The rest of the first chunk with a name and a prefix, or "". `chunk_at` gives name, body and end."""

    def step(position: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
        own_name, body, end = chunk_at(position)
        matches = (own_name == name) & starts_with(body, prefix)
        return tf.maximum(end, position + 1), tf.where(matches, cut(body, len(prefix), 2**31 - 1), b"")

    size = tf.strings.length(data)
    return tf.while_loop(lambda position, found: (position < size) & (found == b""), step, (start, b""))[1]


def png_chunk(data: Tensor, name: bytes, prefix: bytes = b"") -> Tensor:
    def chunk_at(position: Tensor) -> Any:
        size = integer(data, position, 4, True)
        return cut(data, position + 4, 4), cut(data, position + 8, size), position + size + 12

    return _find(data, 8, chunk_at, name, prefix)


def webp_chunk(data: Tensor, name: bytes) -> Tensor:
    def chunk_at(position: Tensor) -> Any:
        size = integer(data, position + 4, 4)
        return cut(data, position, 4), cut(data, position + 8, size), position + 8 + size + size % 2

    return _find(data, 12, chunk_at, name, b"")


def jpeg_segment(data: Tensor, prefix: bytes) -> Tensor:
    """The APP1 segment with a prefix. A thumbnail's own segments lie inside another, and are not seen."""

    def chunk_at(position: Tensor) -> Any:
        marker, size = cut(data, position, 2), integer(data, position + 2, 2, True)
        is_filler = ~starts_with(marker, b"\xff") | (marker == b"\xff\xff") | (marker == b"\xff\0")
        end = tf.where(marker == b"\xff\xda", tf.strings.length(data), position + 2 + size)
        return marker, cut(data, position + 4, size - 2), tf.where(is_filler, position + 1, end)

    return _find(data, 2, chunk_at, b"\xff\xe1", prefix)


def orientation(exif: Tensor, xmp: Tensor) -> Tensor:
    """The main image's orientation tag, from EXIF or else from XMP, as Pillow reads it; or 0."""
    exif = tf.where(starts_with(exif, EXIF_PREFIX), cut(exif, len(EXIF_PREFIX), 2**31 - 1), exif)
    big = starts_with(exif, b"MM")
    directory = integer(exif, 4, 4, big)
    count = tf.where(big | starts_with(exif, b"II"), integer(exif, directory, 2, big), 0)

    def step(index: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
        entry = directory + 2 + 12 * index
        matches = integer(exif, entry, 2, big) == ORIENTATION_TAG
        mistyped = (integer(exif, entry + 2, 2, big) != SHORT) | (integer(exif, entry + 4, 4, big) != 1)
        value = refusing(
            matches & mistyped, "an orientation tag of the wrong type", integer(exif, entry + 8, 2, big)
        )
        return index + 1, tf.where(matches, value, found)

    from_exif = tf.while_loop(lambda index, _: index < count, step, (0, -1))[1]
    pattern = r'(?s)^.*?tiff:Orientation(?:="|>)([0-9]).*$'
    text = tf.strings.unicode_transcode(xmp, "UTF-8", "UTF-8")
    digit = tf.where(
        tf.strings.regex_full_match(text, pattern), tf.strings.regex_replace(text, pattern, r"\1"), b"0"
    )
    return tf.where(from_exif >= 0, from_exif, tf.strings.to_number(digit, tf.int32))
