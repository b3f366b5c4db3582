"""A SavedModel's `classify_bytes` gives `classify`'s result for a file, or an error."""

import io
import math
import struct
import zlib
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from PIL import Image, PngImagePlugin

import keras_densenet as kd
from keras_densenet.data.resizing import ImageSpec, read_pixels
from keras_densenet.serving.decoding import decode_pixels
from tests.helpers import pixels

pytestmark = pytest.mark.once

PICTURE = Image.fromarray(pixels(5, 6, 3).astype("uint8")).resize((91, 70), Image.Resampling.BICUBIC)
SPEC = ImageSpec((32, 32, 3))
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian, tags[0x010F], tags[0x0112] = endian, "maker", orientation
    return tags


def png(kind, depth, transparency=None):
    """Pillow writes only some of PNG's colour types and depths."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    random, channels = np.random.default_rng(depth), {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[kind]
    rows = b"".join(b"\0" + random.bytes(math.ceil(13 * channels * depth / 8)) for _ in range(9))
    chunks = [chunk(b"IHDR", struct.pack(">IIBBBBB", 13, 9, depth, kind, 0, 0, 0))]
    chunks += [chunk(b"PLTE", random.bytes(3 * 2**depth))] if kind == 3 else []
    chunks += [chunk(b"tRNS", transparency)] if transparency else []
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        [*chunks, chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")]
    )


def readable_files():
    faded, levels = PICTURE.convert("RGBA"), np.asarray(PICTURE.convert("L"), "uint16")
    faded.putalpha(100)
    for format in ("PNG", "JPEG", "BMP", "GIF", "WEBP"):
        yield format, saved(PICTURE, format)
        yield f"gray {format}", saved(PICTURE.convert("L"), format)
    yield "CMYK", saved(PICTURE.convert("CMYK"), "JPEG")
    yield "palette BMP", saved(PICTURE.quantize(200), "BMP")
    yield "GIF with a comment", saved(PICTURE, "GIF", comment="a" * 300, duration=9)
    yield from ((f"faded {format}", saved(faded, format)) for format in ("PNG", "WEBP", "BMP"))
    yield from (
        (f"16 bits × {factor}", saved(Image.fromarray(levels * factor), "PNG")) for factor in (1, 16, 257)
    )
    for kind, depths in {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}.items():
        yield from ((f"PNG type {kind}, {depth} bits", png(kind, depth)) for depth in depths)
    yield from ((f"clear palette, {depth} bits", png(3, depth, b"\0\x80")) for depth in (1, 2, 4, 8))
    yield "clear gray", saved(PICTURE.convert("L"), "PNG", transparency=128)
    for orientation in range(1, 9):
        yield f"turned {orientation}", saved(PICTURE, "JPEG", exif=exif(orientation, "<>"[orientation % 2]))
    yield from ((f"turned {format}", saved(PICTURE, format, exif=exif(6))) for format in ("PNG", "WEBP"))
    yield from ((f"XMP {format}", saved(PICTURE, format, xmp=XMP)) for format in ("JPEG", "WEBP"))
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", XMP.decode())
    yield "XMP PNG", saved(PICTURE, "PNG", pnginfo=text)
    yield "EXIF before XMP", saved(PICTURE, "JPEG", xmp=XMP, exif=exif(3))
    yield (
        "a turned thumbnail",
        saved(PICTURE, "JPEG", comment=saved(PICTURE.resize((8, 8)), "JPEG", exif=exif(6))),
    )


@pytest.fixture(scope="module")
def decode():
    return tf.function(partial(decode_pixels, spec=SPEC), input_signature=[tf.TensorSpec((), tf.string)])


def test_every_readable_file_gives_the_pixels_that_classify_sees(tmp_path, decode):
    wrong = {}
    for name, content in readable_files():
        (tmp_path / "file").write_bytes(content)
        if (error := np.abs(decode(content).numpy() - read_pixels(tmp_path / "file", SPEC)).max()) > 2:
            wrong[name] = error
    assert not wrong


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(PICTURE.quantize(9), "GIF", transparency=1), "GIF"),
        (saved(PICTURE, "GIF", save_all=True, append_images=[PICTURE.rotate(9)]), "animated"),
        (saved(PICTURE, "PNG", save_all=True, append_images=[PICTURE.rotate(9)]), "animated"),
        (saved(PICTURE.convert("1"), "BMP"), "BMP"),
        (png(0, 4, b"\0\1"), "transparent colour"),
        (saved(PICTURE, "TIFF"), "a format other than"),
        (b"", "a format other than"),
        (saved(PICTURE, "JPEG")[:900], "JPEG|jpeg"),
    ],
    ids=range(8),
)
def test_any_other_file_is_an_error(decode, content, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        decode(content)


@pytest.mark.parametrize("resize", ["crop", "pad", "squash"])
def test_each_way_of_resizing_is_pillows(tmp_path, resize):
    spec = ImageSpec((40, 27, 1), resize, interpolation="bilinear" if resize == "squash" else "bicubic")
    PICTURE.save(tmp_path / "a.png")
    assert_allclose(
        decode_pixels(tf.constant(saved(PICTURE, "PNG")), spec), read_pixels(tmp_path / "a.png", spec), atol=2
    )


def test_the_export_gives_the_labels_that_classify_gives(tmp_path, classifier):
    kd.export(classifier, tmp_path / "served")
    files = dict(readable_files())
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    served = tf.saved_model.load(tmp_path / "served")
    found = served.signatures["classify_bytes"](image_bytes=tf.constant(list(files.values())))
    results = kd.classify(classifier, [tmp_path / name for name in files])
    for result, labels, scores in zip(results, found["labels"], found["scores"], strict=True):
        assert labels[0].numpy().decode() == result.predictions[0].label
        assert_allclose(scores, [each.probability for each in result.predictions], atol=5e-3)
