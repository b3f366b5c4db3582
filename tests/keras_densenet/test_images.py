import runpy
import struct
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import keras_densenet as kd
from keras_densenet.classifier import prediction
from keras_densenet.data import images
from keras_densenet.data.folders import images_in
from keras_densenet.data.images import read_image
from keras_densenet.data.resizing import ImageSpec, read_pixels, resized
from tests.helpers import pixels

pytestmark = pytest.mark.once

PICTURE = Image.fromarray(pixels(40, 50, 3).astype("uint8"))


def test_crops_are_the_ones_timm_makes(shared):
    golden = np.load(shared / "photos" / "timm_logits.npz")
    for name, crop in zip(golden["names"], golden["crops"], strict=True):
        ours = np.asarray(resized(read_image(shared / "photos" / name), ImageSpec((224, 224, 3))), int)
        assert np.abs(ours - crop).max() <= 1


@given(st.integers(1, 900), st.integers(1, 900), st.integers(32, 99), st.integers(32, 99))
def test_any_picture_gives_a_crop_from_inside_it(width, height, crop_height, crop_width):
    crop = resized(Image.new("RGB", (width, height), (9, 90, 200)), ImageSpec((crop_height, crop_width, 3)))
    assert_array_equal(crop, np.full((crop_height, crop_width, 3), (9, 90, 200)))


def test_files_as_people_save_them_give_the_clean_picture(tmp_path):
    def read(image, name, **options):
        image.save(tmp_path / name, **options)
        return np.asarray(read_image(tmp_path / name))

    exif = Image.Exif()
    exif[0x0112] = 6
    assert_array_equal(read(PICTURE.rotate(90, expand=True), "turned.png", exif=exif), PICTURE)
    assert_array_equal(read(PICTURE.convert("CMYK"), "print.TIFF"), PICTURE)
    assert_array_equal(read(PICTURE, "é [1].jpg", format="WEBP", lossless=True), PICTURE)
    gray = PICTURE.convert("L")
    for name in ("deep.png", "deep.tif"):
        assert_array_equal(read(Image.fromarray(np.asarray(gray, "uint16") * 257), name), gray.convert("RGB"))
    assert_array_equal(read(Image.new("RGBA", (2, 2), (0, 0, 0, 0)), "clear.png"), 255)
    assert_array_equal(read(Image.new("P", (2, 2)), "clear.gif", transparency=0), 255)


@pytest.mark.parametrize(("size", "decoded"), [((3000, 2200), (1100, 1500)), ((3003, 2201), (2201, 3003))])
def test_a_large_jpeg_decoded_at_a_fraction_gives_the_same_crop(tmp_path, size, decoded):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.resize(size, Image.Resampling.BICUBIC).save(tmp_path / "large.jpg", exif=exif)
    assert read_image(tmp_path / "large.jpg", 224).size == decoded
    whole = np.asarray(resized(read_image(tmp_path / "large.jpg"), ImageSpec((224, 224, 3))), int)
    assert np.abs(read_pixels(tmp_path / "large.jpg", ImageSpec((224, 224, 3))) - whole).mean() < 0.5


def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1999)
    PICTURE.save(tmp_path / "big.png")
    with pytest.raises(kd.InputError, match="more than 1,999 pixels"):
        read_image(tmp_path / "big.png")


def test_classify_names_bad_files_and_keeps_order_across_batches(tmp_path, classifier, monkeypatch):
    monkeypatch.setattr(prediction, "MAX_BATCH_IMAGES", 4)
    paths = [tmp_path / f"{index}.png" for index in range(11)]
    for index, path in enumerate(paths):
        Image.fromarray((pixels(40, 50, 3) * index / 10).astype("uint8")).save(path)
    paths[2].write_bytes(paths[2].read_bytes()[:300])
    paths[3].write_text("no image")
    paths[9].unlink()
    for path, result in zip(paths, kd.classify(classifier, paths, top=2), strict=True):
        if path.stem in ("2", "3", "9"):
            assert str(path) in result.error and not result.predictions
            continue
        expected = classifier(np.asarray(resized(read_image(path), ImageSpec((32, 32, 3))))[None])[0].numpy()
        assert [each.index for each in result.predictions] == list(np.argsort(-expected)[:2])
        assert_allclose(result.predictions[0].probability, expected.max(), atol=1e-5)


def test_classify_scales_and_squashes_for_a_model_that_does_not(tmp_path, classifier):
    options = {"classes": 6, "include_preprocessing": False, "classifier_activation": None}
    bare = kd.DenseNet((2, 1), 4, dilation_base=2, input_shape=(32, 32, 3), **options)
    bare.set_weights(classifier.get_weights())
    PICTURE.save(tmp_path / "a.png")
    ours, theirs = (
        next(kd.classify(model, [tmp_path / "a.png"], scaling=scaling)).predictions
        for model, scaling in ((bare, "imagenet"), (classifier, None))
    )
    assert_allclose([p.probability for p in ours], [p.probability for p in theirs], atol=1e-5)


LEVELS = np.asarray(PICTURE.convert("L"), "int32")


def test_the_files_that_decoders_get_wrong(shared, tmp_path):
    runpy.run_path(str(shared / "cases" / "image_files.py"))["write"](tmp_path)
    wanted = list(tmp_path.glob("*.want.png"))
    assert len(wanted) >= 7
    for want in wanted:
        assert_array_equal(
            read_image(str(want).removesuffix(".want.png")), Image.open(want), err_msg=want.name
        )


def tiff(values):
    """One uncompressed strip of 16-bit samples, since Pillow writes neither signed ones nor colour."""
    height, width, channels = np.atleast_3d(values).shape
    fields = {256: width, 257: height, 258: 16, 259: 1, 262: 2 if channels == 3 else 1, 273: 8, 277: channels}
    fields |= {278: height, 279: values.nbytes, 339: 2 if values.dtype.kind == "i" else 1}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in sorted(fields.items()))
    return (
        b"II*\0"
        + struct.pack("<I", 8 + values.nbytes)
        + values.tobytes()
        + struct.pack("<H", len(fields))
        + entries
        + bytes(4)
    )


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_any_depth_in_16_bits_gives_the_8_bit_picture(tmp_path, bits):
    colour, gray = np.asarray(PICTURE, "int32"), np.dstack([LEVELS] * 3)
    for values, expected in (
        (np.rint(LEVELS * ((2**bits - 1) / 255)).astype("<u2"), gray),
        (((LEVELS << bits - 8) - 2 ** (bits - 1)).astype("<i2"), gray),
        ((colour << bits - 8).astype("<u2"), colour),
    ):
        (tmp_path / "a.tif").write_bytes(tiff(values))
        assert_array_equal(read_image(tmp_path / "a.tif"), expected)


def test_a_set_of_files_shares_one_scale_unless_the_model_has_its_own(tmp_path, classifier):
    for name, levels in (("bright", LEVELS), ("dark", LEVELS // 8)):
        for bits, values in (("8", levels.astype("uint8")), ("12", (16 * levels).astype("uint16"))):
            (tmp_path / bits).mkdir(exist_ok=True)
            Image.fromarray(values).save(tmp_path / bits / f"{name}.png")
    assert_array_equal(*(kd.embed(classifier, tmp_path / bits) for bits in ("8", "12")))
    with pytest.raises(kd.InputError, match="exceed the model's range of 0 to 1023"):
        read_image(tmp_path / "12/bright.png", pixel_range=(0, 1024))


def test_dicom_has_its_rescale_window_and_inversion(tmp_path):
    import pydicom
    from pydicom.data import get_testdata_file

    scan = pydicom.dcmread(get_testdata_file("CT_small.dcm", download=False))
    hounsfield = scan.pixel_array * float(scan.RescaleSlope) + float(scan.RescaleIntercept)
    scan.save_as(tmp_path / "plain")
    assert_array_equal(np.asarray(read_image(tmp_path / "plain"))[..., 0], (hounsfield + 1024) // 16)
    scan.WindowCenter, scan.WindowWidth = [40, 500], [400, 2000]
    expected = np.interp(hounsfield, [-160, 239], [0, 255])
    for kind, levels in (("MONOCHROME2", expected), ("MONOCHROME1", 255 - expected)):
        scan.PhotometricInterpretation = kind
        scan.save_as(tmp_path / "a.dcm")
        assert_allclose(np.asarray(read_image(tmp_path / "a.dcm"))[..., 0], levels, atol=0.51)
    assert len(list(images_in(tmp_path))) == 2
    colour = get_testdata_file("examples_rgb_color.dcm", download=False)
    assert_array_equal(read_image(colour), pydicom.dcmread(colour).pixel_array)
    with pytest.raises(kd.InputError, match="2 frames"):
        read_image(get_testdata_file("SC_rgb_rle_2frame.dcm", download=False))


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png"])
def test_several_pages_are_not_taken_for_the_first(tmp_path, suffix):
    PICTURE.save(tmp_path / f"a.{suffix}", save_all=True, append_images=[PICTURE.rotate(90)])
    with pytest.raises(kd.InputError, match="2 pages"):
        read_image(tmp_path / f"a.{suffix}")


def test_a_mistyped_tag_and_a_damaged_avif_are_one_files_matter_and_no_filter_is_left(tmp_path, classifier):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "abc"
    # The maker's name now stands under the tag for a resolution, which must be a fraction.
    mistyped = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert mistyped != exif.tobytes()
    PICTURE.rotate(90, expand=True).save(tmp_path / "a.png", exif=mistyped)
    assert_array_equal(read_image(tmp_path / "a.png"), PICTURE)
    PICTURE.save(tmp_path / "b.avif")
    (tmp_path / "b.avif").write_bytes((tmp_path / "b.avif").read_bytes()[:-400] + bytes(400))
    (tmp_path / "c.avif").write_bytes((tmp_path / "b.avif").read_bytes()[:300])
    list(kd.classify(classifier, tmp_path))
    filters = list(warnings.filters)
    results = list(kd.classify(classifier, [tmp_path] * 20))
    assert not results[0].error and "c.avif" in results[2].error and warnings.filters == filters
