"""`read_pixels` in TensorFlow operations, for an export. A file that it would read otherwise is refused."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from keras_densenet.data.bit_depth import BIT_DEPTHS, PixelRange
from keras_densenet.data.resizing import ImageSpec
from keras_densenet.serving import headers
from keras_densenet.serving.headers import cut, integer, refusing, starts_with
from keras_densenet.utils.types import Tensor

KERNELS = {"bicubic": "keyscubic", "bilinear": "triangle"}
PNG_PALETTE = 3  # Lower colour types are gray and RGB, and higher ones have alpha.
BGR_MASKS = b"".join(mask.to_bytes(4, "little") for mask in (0xFF0000, 0xFF00, 0xFF))


def decode_pixels(encoded: Tensor, spec: ImageSpec) -> Tensor:
    """An encoded image as float32 pixels in 0–255, of the shape `spec.shape`."""
    decoders: dict[bytes, Callable[..., Any]] = {
        b"\xff\xd8\xff": _jpeg,
        b"\x89PNG": partial(_png, pixel_range=spec.pixel_range),
        b"RIFF": _webp,
        b"GIF8": _gif,
        b"BM": _bmp,
    }
    matches = tf.stack([starts_with(encoded, magic) for magic in decoders])
    index = refusing(
        ~tf.reduce_any(matches),
        "a format other than JPEG, PNG, WebP, GIF and BMP",
        tf.argmax(matches, output_type=tf.int32),
    )
    pixels, orientation = tf.switch_case(index, [partial(decoder, encoded) for decoder in decoders.values()])
    pixels = _resized(_upright(tf.ensure_shape(pixels, (None, None, 3)), orientation), spec)
    return tf.ensure_shape(
        tf.round(tf.image.rgb_to_grayscale(pixels)) if spec.shape[2] == 1 else pixels, spec.shape
    )


def _over_white(pixels: Tensor) -> Tensor:
    """From RGB or RGBA to float32 RGB."""
    pixels = tf.cast(pixels, tf.float32)
    opacity = tf.reduce_min(pixels[..., 3:] / 255, axis=-1, keepdims=True)
    opacity = tf.minimum(opacity, 1)  # Without a fourth channel, it is infinite.
    return tf.round(pixels[..., :3] * opacity + 255 * (1 - opacity))


def _jpeg(data: Tensor) -> tuple[Tensor, Tensor]:
    metadata = (headers.jpeg_segment(data, prefix) for prefix in (headers.EXIF_PREFIX, headers.XMP_PREFIX))
    return _over_white(tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE")), headers.orientation(
        *metadata
    )


def _png(data: Tensor, pixel_range: PixelRange | None) -> tuple[Tensor, Tensor]:
    depth, kind = integer(data, 24, 1), integer(data, 25, 1)
    keyed = headers.png_chunk(data, b"tRNS") != b""
    data = refusing(
        keyed & (kind != PNG_PALETTE) & (depth != 8), "a transparent colour at this bit depth", data
    )
    data = refusing(integer(headers.png_chunk(data, b"acTL"), 0, 4, True) > 0, "an animated PNG", data)
    # Pillow also finds an orientation in these, which are compressed or in hexadecimal.
    xmp = headers.png_chunk(data, b"iTXt", b"XML:com.adobe.xmp\0")
    hidden = [headers.png_chunk(data, name, b"Raw profile type exif") for name in (b"tEXt", b"zTXt", b"iTXt")]
    hidden += [headers.png_chunk(data, name, b"XML:com.adobe.xmp") for name in (b"tEXt", b"zTXt")]
    unreadable = starts_with(xmp, b"\1") | tf.reduce_any(tf.stack(hidden) != b"")
    data = refusing(unreadable, "a PNG with its EXIF or XMP in a text chunk", data)

    def deep() -> Tensor:
        values = tf.cast(tf.io.decode_png(data, 3, tf.uint16), tf.float32)
        ends = tf.constant([2.0**bits for bits in BIT_DEPTHS])
        low, high = pixel_range or (0, tf.reduce_min(ends[ends > tf.reduce_max(values)]))
        values = refusing(tf.reduce_max(values) >= high, "values beyond the model's pixel range", values)
        return tf.floor((values - low) * (256 / (high - low)))

    def usual() -> Tensor:
        # Asked for alpha where a file of under 8 bits has none, TensorFlow fills it with 1, 3 or 15.
        has_alpha = keyed | (kind > PNG_PALETTE)
        return _over_white(
            tf.cond(has_alpha, lambda: tf.io.decode_png(data, 4), lambda: tf.io.decode_png(data, 3))
        )

    pixels = tf.cond((depth == 16) & (kind < PNG_PALETTE), deep, usual)
    return pixels, headers.orientation(headers.png_chunk(data, b"eXIf"), xmp)


def _webp(data: Tensor) -> tuple[Tensor, Tensor]:
    data = refusing(headers.webp_chunk(data, b"ANIM") != b"", "an animated WebP", data)
    metadata = (headers.webp_chunk(data, name) for name in (b"EXIF", b"XMP "))
    return _over_white(tf.io.decode_image(data, expand_animations=False)), headers.orientation(*metadata)


def _gif(data: Tensor) -> tuple[Tensor, Tensor]:
    def skip_extension(position: Tensor, transparent: Tensor) -> tuple[Tensor, Tensor]:
        transparent |= (integer(data, position + 1, 1) == 0xF9) & (integer(data, position + 3, 1) % 2 == 1)
        (end,) = tf.while_loop(
            lambda at: integer(data, at, 1) > 0, lambda at: (at + 1 + integer(data, at, 1),), (position + 2,)
        )
        return end + 1, transparent

    flags = integer(data, 10, 1)
    start = 13 + tf.where(flags >= 128, 3 * 2 ** (flags % 8 + 1), 0)
    frame, transparent = tf.while_loop(lambda at, _: cut(data, at, 1) == b"!", skip_extension, (start, False))
    fills_canvas = cut(data, frame, 9) == tf.strings.join([b",\0\0\0\0", cut(data, 6, 4)])
    data = refusing(transparent | ~fills_canvas, "a GIF whose first frame is transparent or partial", data)
    frames = tf.io.decode_gif(data)
    return _over_white(refusing(tf.shape(frames)[0] > 1, "an animated GIF", frames)[0]), tf.constant(0)


def _bmp(data: Tensor) -> tuple[Tensor, Tensor]:
    """TensorFlow's own decoder takes a palette's indices for gray levels."""
    start, header, width, height = (integer(data, offset, 4) for offset in (10, 14, 18, 22))
    depth, compression = integer(data, 28, 2), integer(data, 30, 4)
    # Bit fields are read only in the usual order: blue, green, red, and alpha or nothing.
    has_alpha = (compression == 3) & (header >= 56) & (cut(data, 66, 4) == b"\0\0\0\xff")
    usual_fields = (compression == 3) & (depth == 32) & (cut(data, 54, 12) == BGR_MASKS)
    plain = (compression == 0) & tf.reduce_any(tf.equal(depth, [8, 24, 32]))
    usual = (header >= 40) & (start >= 14 + header) & (plain | usual_fields)
    data = refusing(~usual, "a BMP that is compressed, or not of 8, 24 or 32 bits", data)
    rows, stride = tf.abs(height), (width * depth + 31) // 32 * 4
    values = tf.reshape(tf.io.decode_raw(cut(data, start, rows * stride), tf.uint8), (rows, stride))
    values = tf.reshape(values[:, : width * depth // 8], (rows, width, -1))

    def from_palette() -> Tensor:
        palette = tf.io.decode_raw(cut(data, 14 + header, start - 14 - header), tf.uint8, fixed_length=1024)
        return tf.gather(tf.reshape(palette, (256, 4)), tf.cast(values[..., 0], tf.int32))

    pixels = tf.cond(depth == 8, from_palette, lambda: values)
    pixels = tf.gather(pixels, tf.constant([2, 1, 0, 3])[: 3 + tf.cast(has_alpha, tf.int32)], axis=2)
    return _over_white(tf.cond(height > 0, lambda: pixels[::-1], lambda: pixels)), tf.constant(0)


def _upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    def among(*values: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, values))

    turned = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(pixels, (1, 0, 2)), lambda: pixels)
    flipped_axes = tf.boolean_mask([0, 1], [among(3, 4, 7, 8), among(2, 3, 6, 7)])
    return tf.reverse(turned, flipped_axes)


def _resized(pixels: Tensor, spec: ImageSpec) -> Tensor:
    size, wanted = tf.cast(tf.shape(pixels)[:2], tf.float64), tf.constant(spec.shape[:2], tf.float64)
    full = kept = wanted
    if spec.resize == "crop":
        full = tf.floor(size * tf.reduce_max(tf.floor(wanted / spec.crop_fraction) / size) + 1e-6)
    elif spec.resize == "pad":
        full = kept = tf.maximum(tf.round(size * tf.reduce_min(wanted / size)), 1)
    # Like Pillow, this resizes the rows and then the columns, and rounds to 8 bits after each.
    for axes in ([False, True], [True, False]):
        resized = tf.raw_ops.ScaleAndTranslate(
            images=pixels[None],
            size=tf.where(axes, tf.cast(kept, tf.int32), tf.shape(pixels)[:2]),
            scale=tf.where(axes, tf.cast(full / size, tf.float32), 1.0),
            translation=tf.where(axes, tf.cast(-tf.round((full - kept) / 2), tf.float32), 0.0),
            kernel_type=KERNELS[spec.interpolation],
        )
        pixels = tf.round(tf.clip_by_value(resized[0], 0, 255))
    return tf.image.resize_with_crop_or_pad(pixels, *spec.shape[:2])
