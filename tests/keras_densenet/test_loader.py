import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import keras_densenet as kd
from keras_densenet.data import loader
from keras_densenet.data.augmentation import augmented
from keras_densenet.data.loader import WHOLE, ImageCache, Shard, shuffled_batches
from keras_densenet.data.resizing import ImageSpec, read_pixels

pytestmark = pytest.mark.once

CROP = ImageSpec((50, 50, 3))


@pytest.fixture
def grid(tmp_path):
    """An image whose red is a pixel's column, whose green is its row, and whose blue is full."""
    rows, columns = np.mgrid[:200, :200]
    Image.fromarray(np.stack([columns, rows, 0 * rows + 255], -1).astype("uint8")).save(tmp_path / "grid.png")
    return tmp_path / "grid.png"


@pytest.fixture
def batches(grid):
    def first(count, flip=True, first_epoch=0, shard=WHOLE, spec=CROP):
        cache = ImageCache(spec)
        loaded = shuffled_batches(
            lambda _, random: augmented(cache.for_training(grid), spec, flip, random),
            np.array,
            8,
            4,
            0,
            first_epoch,
            shard,
        )
        return np.concatenate([images for images, _ in itertools.islice(loaded, count)])

    return first


def test_crops_cover_half_to_all_of_the_image_and_half_are_flipped(batches):
    images = batches(50)
    widths = (images[:, 25, -1, 0] - images[:, 25, 0, 0]) * 50 / 49
    heights = (images[:, -1, 25, 1] - images[:, 0, 25, 1]) * 50 / 49
    areas, aspects = np.abs(widths) * heights / 200**2, np.abs(widths) / heights
    assert 0.48 < areas.min() < 0.55 and 0.9 < areas.max() < 1.02
    assert 0.73 < aspects.min() < 0.8 and 1.25 < aspects.max() < 1.36
    assert np.ptp(images[:, 0, 0, 1]) > 40 and 0.4 < (widths < 0).mean() < 0.6


def test_flips_can_be_turned_off(batches):
    assert (np.diff(batches(10, flip=False)[..., 0], axis=2) >= 0).all()


@pytest.mark.parametrize("resize", ["pad", "squash"])
def test_augmenting_a_whole_image_moves_it_and_cuts_nothing_away(batches, resize):
    images = batches(20, spec=ImageSpec((40, 60, 3), resize))
    for image in images:
        places = image[image[..., 2] > 0][:, :2]
        assert (places.min(axis=0) <= 4).all() and (places.max(axis=0) >= 195).all()
    assert len({image.tobytes() for image in images}) > 25


@pytest.mark.parametrize("resize", ["pad", "squash"])
def test_a_file_is_decoded_once_where_memory_allows_and_gives_the_same_pixels(grid, monkeypatch, resize):
    spec = ImageSpec((40, 60, 3), resize)
    expected, roomy = read_pixels(grid, spec), ImageCache(spec)
    monkeypatch.setattr(loader, "available_memory", lambda: 0)
    full = ImageCache(spec)
    for cache in (roomy, full):
        assert_array_equal(cache.unaugmented(grid), expected)
    grid.unlink()
    assert_array_equal(roomy.unaugmented(grid), expected)
    with pytest.raises(kd.InputError, match="grid"):
        full.unaugmented(grid)


def test_a_resumed_epoch_and_a_shard_get_the_same_images(batches):
    whole = batches(4)
    assert_array_equal(batches(2, first_epoch=1), whole[8:])
    assert_array_equal(
        batches(4, shard=Shard(1, 2, 2)), whole.reshape(4, 4, 50, 50, 3)[:, 2:].reshape(8, 50, 50, 3)
    )
