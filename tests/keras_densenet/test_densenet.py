import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_densenet as kd
from tests.helpers import as_numpy, disturb, pixels


@pytest.mark.once
@pytest.mark.parametrize(
    ("build", "options", "count"),
    [
        (kd.DenseNet121, {}, 7_978_856),
        (kd.DenseNet161, {}, 28_681_000),
        (kd.DenseNet169, {}, 14_149_480),
        (kd.DenseNet201, {}, 20_013_928),
        (kd.DenseNet264, {}, 33_337_704),
        (kd.DenseNet, {"blocks": (16, 16, 16), "growth_rate": 12, "stem": "small", "classes": 10}, 769_162),
        (kd.DenseNet, {"walkthrough": True}, 123_617_920),
    ],
)
def test_parameter_counts_are_the_published_ones(build, options, count):
    assert sum(np.prod(weight.shape) for weight in build(weights=None, **options).trainable_weights) == count


@pytest.mark.parametrize("shape", [(32, 32, 3), (33, 50, 1), (64, 37, 5)])
def test_a_free_size_gives_what_a_fixed_size_gives(shape):
    free = disturb(kd.DenseNet((1, 1, 1, 1), 2, include_top=False, input_shape=(None, None, shape[2])))
    fixed = kd.DenseNet((1, 1, 1, 1), 2, include_top=False, input_shape=shape)
    fixed.set_weights(free.get_weights())
    features = free.predict_on_batch(pixels(2, *shape))
    assert features.shape[1:] == fixed.output.shape[1:]
    assert features.any()
    assert_allclose(features, fixed.predict_on_batch(pixels(2, *shape)), atol=1e-5)


def test_without_preprocessing_it_takes_what_keras_applications_prepares(classifier):
    options = {"input_shape": (32, 32, 3), "classes": 6, "include_preprocessing": False}
    bare = kd.DenseNet((2, 1), 4, dilation_base=2, **options)
    bare.set_weights(classifier.get_weights())
    prepared = keras.applications.densenet.preprocess_input(pixels(2, 32, 32, 3))
    assert_allclose(as_numpy(bare(prepared)), as_numpy(classifier(pixels(2, 32, 32, 3))), atol=1e-5)


@pytest.mark.mainly
def test_pooling_and_input_tensor():
    image = keras.Input((32, 32, 3))
    maps = disturb(kd.DenseNet((1,), 2, include_top=False, input_tensor=image * 2))
    for pooling, reduce in (("avg", np.mean), ("max", np.max)):
        pooled = kd.DenseNet((1,), 2, include_top=False, pooling=pooling)
        pooled.set_weights(maps.get_weights())
        assert_allclose(
            as_numpy(pooled(pixels(1, 32, 32, 3))),
            reduce(as_numpy(maps(pixels(1, 32, 32, 3) / 2)), (1, 2)),
            rtol=1e-5,
        )


def test_the_walkthrough_form_hands_raw_maps_to_its_head():
    model = kd.DenseNet((1, 1), 2, walkthrough=True, include_top=False)
    last = model.get_layer("stage2_layer1").standardize
    before = as_numpy(model(pixels(2, 32, 32, 3)))
    last.moving_mean.assign(last.moving_mean + 5)
    assert before.min() < 0
    assert_allclose(as_numpy(model(pixels(2, 32, 32, 3))), before)


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"blocks": ()}, "blocks"),
        ({"blocks": (2, 0)}, "blocks"),
        ({"growth_rate": 1.5}, "growth_rate"),
        ({"compression": 0}, "compression"),
        ({"dilation_base": 0}, "dilation_base"),
        ({"dropout": 1}, "dropout"),
        ({"dropout": float("nan")}, "dropout"),
        ({"input_shape": (31, 64, 3)}, "height"),
        ({"input_shape": (3, 224, 224)}, "height"),
        ({"input_shape": (64, 64)}, "channels"),
        ({"pooling": "mean"}, "pooling"),
        ({"blocks": (1,), "labels": ["one"]}, "labels"),
        ({"blocks": (1,), "weights": "imagenet"}, "weights=None"),
        ({"weights": "imagnet"}, "weights must be"),
        ({"weights": "absent.safetensors"}, "does not exist"),
    ],
)
def test_impossible_settings_are_named(options, cause):
    with pytest.raises(kd.InputError, match=cause):
        kd.DenseNet(**options)


def test_channels_first_is_refused_by_builders_and_harmless_to_a_loaded_model(classifier, classifier_file):
    expected = as_numpy(classifier(pixels(1, 32, 32, 3)))
    keras.config.set_image_data_format("channels_first")
    try:
        for build in (kd.DenseNet, kd.DilatedDenseNetVQA):
            with pytest.raises(kd.InputError, match="channels_first"):
                build()
        found = as_numpy(keras.saving.load_model(classifier_file)(pixels(1, 32, 32, 3)))
    finally:
        keras.config.set_image_data_format("channels_last")
    assert_allclose(found, expected, atol=1e-6)
