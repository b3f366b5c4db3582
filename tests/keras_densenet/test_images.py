import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import keras_densenet as kd
from keras_densenet.classifier import prediction
from keras_densenet.data import images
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
