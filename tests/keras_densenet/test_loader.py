import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from keras_densenet.data.dataset import Example
from keras_densenet.data.loader import WHOLE, ImageLoader, LoaderSettings, Shard
from keras_densenet.data.resizing import ImageSpec, read_pixels

pytestmark = pytest.mark.once


@pytest.fixture
def batches(tmp_path):
    """Batches of an image whose red is a pixel's column, and whose green is its row."""
    rows, columns = np.mgrid[:200, :200]
    Image.fromarray(np.stack([columns, rows, 0 * rows], -1).astype("uint8")).save(tmp_path / "grid.png")

    def first(count, augment=True, flip=True, first_epoch=0, shard=WHOLE):
        examples = [Example(tmp_path / "grid.png", ("a",))] * 8
        loader = ImageLoader(examples, ["a"], LoaderSettings(50, 4, 0, augment, flip), shard)
        return np.concatenate(
            [images for images, _ in itertools.islice(loader.batches_from(first_epoch), count)]
        )

    return first


def test_crops_cover_half_to_all_of_the_image_and_half_are_flipped(batches):
    images = batches(50)
    widths = (images[:, 25, -1, 0] - images[:, 25, 0, 0]) * 50 / 49
    heights = (images[:, -1, 25, 1] - images[:, 0, 25, 1]) * 50 / 49
    areas, aspects = np.abs(widths) * heights / 200**2, np.abs(widths) / heights
    assert 0.48 < areas.min() < 0.55 and 0.9 < areas.max() < 1.02
    assert 0.73 < aspects.min() < 0.8 and 1.25 < aspects.max() < 1.36
    assert np.ptp(images[:, 0, 0, 1]) > 40 and 0.4 < (widths < 0).mean() < 0.6


def test_flips_and_all_augmentation_can_be_turned_off(batches, tmp_path):
    assert (np.diff(batches(10, flip=False)[..., 0], axis=2) >= 0).all()
    assert (batches(2, augment=False) == read_pixels(tmp_path / "grid.png", ImageSpec((50, 50, 3)))).all()


def test_a_resumed_epoch_and_a_shard_get_the_same_images(batches):
    whole = batches(4)
    assert_array_equal(batches(2, first_epoch=1), whole[8:])
    assert_array_equal(
        batches(4, shard=Shard(1, 2, 2)), whole.reshape(4, 4, 50, 50, 3)[:, 2:].reshape(8, 50, 50, 3)
    )
