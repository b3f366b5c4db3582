import re
import sys

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keras_densenet as kd
from keras_densenet.kernels import BACKEND_KERNELS
from tests.helpers import as_numpy, disturb, made_weights, pixels

SIZE = {"blocks": (1, 2, 2, 2), "growth_rate": 4}


@pytest.fixture
def weights(tmp_path):
    return made_weights(tmp_path, **SIZE, classes=5)


@pytest.mark.parametrize(
    ("frozen", "reloaded"),
    [("stage1_layer2", False), pytest.param("stage1_layer1", True, marks=pytest.mark.mainly)],
)
def test_a_frozen_layer_stays_put_and_uses_its_moving_statistics(frozen, reloaded, tmp_path):
    model = disturb(kd.DenseNet((3,), 4, stem="small", classes=3, input_shape=(8, 8, 3)))
    model.get_layer(frozen).trainable = False
    if reloaded:
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
    images, before = pixels(4, 8, 8, 3), {layer.name: layer.get_weights() for layer in model.layers}
    layer = model.get_layer(frozen)
    maps = keras.ops.convert_to_tensor(pixels(4, 8, 8, layer.input.shape[-1]) / 100)
    assert_allclose(*(as_numpy(layer(maps, training=mode)) for mode in (True, False)), atol=1e-5)

    model.compile(keras.optimizers.AdamW(0.1), "sparse_categorical_crossentropy")
    model.fit(images, np.arange(4) % 3, verbose=0)
    for layer in model.layers:
        for old, new in zip(before[layer.name], layer.get_weights(), strict=True):
            assert np.array_equal(old, new) == (layer.name == frozen)


@pytest.mark.mainly
def test_other_classes_get_the_trunk_and_a_new_head(weights):
    whole, other = (kd.DenseNet(**SIZE, weights=weights, classes=classes) for classes in (5, 1000))
    for ours, theirs in zip(other.get_weights()[:-2], whole.get_weights()[:-2], strict=True):
        assert_array_equal(ours, theirs)
    assert other.output.shape == (None, 1000) and other.layers[-1].labels is None


@pytest.mark.parametrize("scaled_inside", [True, False])
def test_one_channel_gives_what_the_gray_image_gives_in_rgb(weights, scaled_inside):
    options = SIZE | {"weights": weights, "include_top": False, "include_preprocessing": scaled_inside}
    gray, rgb = (kd.DenseNet(**options, input_shape=(32, 32, channels)) for channels in (1, 3))
    image = pixels(2, 32, 32, 1) / (1 if scaled_inside else 100)
    assert_allclose(gray.predict_on_batch(image), rgb.predict_on_batch(image.repeat(3, -1)), atol=1e-4)


def test_a_smaller_output_stride_fills_in_between_the_usual_features(weights, tmp_path):
    options, image = SIZE | {"weights": weights, "include_top": False}, pixels(1, 64, 96, 3)
    usual = kd.DenseNet(**options).predict_on_batch(image)
    for stride in (8, 16):
        kd.DenseNet(**options, output_stride=stride).save(tmp_path / f"{stride}.keras")
        dense = keras.saving.load_model(tmp_path / f"{stride}.keras").predict_on_batch(image)
        assert dense.shape[1:3] == (64 // stride, 96 // stride)
        assert_allclose(dense[:, :: 32 // stride, :: 32 // stride], usual, atol=1e-4)


@pytest.mark.mainly(on="torch")
def test_a_pyramid_has_each_stages_map_and_trains_through_all(weights):
    options = SIZE | {"weights": weights, "include_top": False, "output_stride": 16}
    images = pixels(2, 32, 32, 3)
    pyramid = kd.DenseNet(**options, pyramid=True, input_shape=(32, 32, 3))
    maps = pyramid.predict_on_batch(images)
    assert {name: each.shape[1:] for name, each in maps.items()} == {
        "stage1": (8, 8, 12),
        "stage2": (4, 4, 14),
        "stage3": (2, 2, 15),
        "stage4": (2, 2, 15),
    }
    assert_allclose(maps["stage4"], kd.DenseNet(**options).predict_on_batch(images), atol=1e-5)
    pyramid.compile(keras.optimizers.Adam(0.01), dict.fromkeys(maps, "mse"))
    losses = [pyramid.train_on_batch(images, maps, return_dict=True)["loss"] for _ in range(4)]
    assert losses[-1] < losses[0]


def their_densenet(**options):
    from keras.src.applications.densenet import DenseNet

    return disturb(DenseNet([1, 2, 1, 1], weights=None, input_shape=(32, 32, 3), **options))


def with_a_head_of_its_own():
    base = their_densenet(include_top=False)
    return keras.Model(base.input, keras.layers.Dense(3)(keras.layers.Flatten()(base.output)))


def nested_and_frozen():
    base = their_densenet(include_top=False, pooling="avg")
    base.trainable = False
    return keras.Sequential(
        [keras.Input((32, 32, 3)), base, keras.layers.Dropout(0.5), keras.layers.Dense(3)]
    )


def scaling_inside():
    image = keras.Input((32, 32, 3))
    base = their_densenet(include_top=False, pooling="max")
    return keras.Model(image, keras.layers.Dense(3)(base(image / 2 - 1, training=False)))


@pytest.mark.parametrize(
    "build",
    [
        nested_and_frozen,
        pytest.param(lambda: their_densenet(classes=4), marks=pytest.mark.mainly),
        pytest.param(with_a_head_of_its_own, marks=pytest.mark.mainly),
        pytest.param(scaling_inside, marks=pytest.mark.mainly),
    ],
)
def test_a_keras_applications_model_converts_with_its_predictions(build, tmp_path):
    theirs, images = build(), pixels(2, 32, 32, 3, seed=5)
    preprocessed = keras.applications.densenet.preprocess_input(images.copy())
    expected = theirs.predict_on_batch(preprocessed)
    kd.from_keras_applications(theirs).save(tmp_path / "ours.keras")
    ours = keras.saving.load_model(tmp_path / "ours.keras")
    assert_allclose(ours.predict_on_batch(preprocessed), expected, atol=1e-4, rtol=1e-4)
    assert len(ours.trainable_weights) == len(theirs.trainable_weights)
    if build is nested_and_frozen:
        raw = kd.from_keras_applications(theirs, include_preprocessing=True)
        assert_allclose(raw.predict_on_batch(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.mainly
def test_what_would_not_convert_faithfully_is_refused(classifier):
    altered, tapped = their_densenet(include_top=False), their_densenet(include_top=False)
    altered.get_layer("conv1_relu").activation = keras.activations.tanh
    inside = tapped.get_layer("pool2_relu").output
    tapped = keras.Model(tapped.input, [tapped.output, keras.layers.Flatten()(inside)])
    for model, cause in ((classifier, "holds no DenseNet"), (altered, "altered"), (tapped, "inside")):
        with pytest.raises(kd.InputError, match=cause):
            kd.from_keras_applications(model)


@pytest.mark.parametrize("scaling", ["the builder's", "the caller's", "the user's own"])
def test_a_wrapped_classifier_keeps_its_labels_and_gets_its_pixels_scaled_once(
    classifier, photo_folder, scaling
):
    options = {"input_shape": (32, 32, 3), "classes": 6, "labels": classifier.layers[-1].labels}
    inner = kd.DenseNet((2, 1), 4, 0.5, 2, include_preprocessing=scaling == "the builder's", **options)
    inner.set_weights(classifier.get_weights())
    own = [kd.layers.ImagenetScaling()] if scaling == "the user's own" else []
    wrapped = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.RandomFlip(), *own, inner])
    found, expected = (
        {
            each.label: each.probability
            for each in next(kd.classify(model, photo_folder, scaling=given)).predictions
        }
        for model, given in ((wrapped, "imagenet" if scaling == "the caller's" else None), (classifier, None))
    )
    assert found == pytest.approx(expected, abs=1e-5)


def changed_by_training(model, images=None):
    """The paths of the weights that a step changes, as "layer/…/weight"."""
    before = {weight.path: as_numpy(weight).copy() for weight in model.weights}
    images = pixels(4, *model.inputs[0].shape[1:]) / (1 if images is None else images)
    model.compile(keras.optimizers.Adam(0.1), "mse")
    model.train_on_batch(images, pixels(4, *model.outputs[0].shape[1:]) / 255)
    return {each.path for each in model.weights if not np.array_equal(before[each.path], as_numpy(each))}


@pytest.mark.mainly(on="torch")
@pytest.mark.parametrize(
    ("options", "trains"),
    [
        ({"through": "stage1"}, r"transition1|stage2|features|classifier"),
        ({"normalization": True}, r".*/(kernel|bias)"),
        ({"through": "transition1", "normalization": True}, r"(stage2|classifier).*/(kernel|bias)"),
        ({}, r"classifier"),
    ],
)
def test_freeze_holds_through_saving_and_nesting(tmp_path, options, trains):
    inner = disturb(kd.DenseNet((2, 1), 4, input_shape=(16, 16, 3), classes=3))
    kd.freeze(keras.Sequential([keras.Input((16, 16, 3)), inner]), **options).save(tmp_path / "model.keras")
    for model in (inner, keras.saving.load_model(tmp_path / "model.keras"), keras.models.clone_model(inner)):
        assert changed_by_training(model) == {
            each.path for each in model.weights if re.match(trains, each.path)
        }
    assert len(changed_by_training(kd.unfreeze(inner))) == len(inner.weights)
    with pytest.raises(kd.InputError, match="stage1, stage2"):
        kd.freeze(inner, "stage3")


@pytest.mark.mainly(on="torch")
@pytest.mark.parametrize("habit", ["isinstance", "training=False"])
def test_conversion_keeps_frozen_normalisation_frozen(tmp_path, habit):
    base, image = their_densenet(include_top=False, pooling="avg"), keras.Input((32, 32, 3))
    for layer in base.layers:
        layer.trainable = habit != "isinstance" or not isinstance(layer, keras.layers.BatchNormalization)
    theirs = keras.Model(image, base(image, **({} if habit == "isinstance" else {"training": False})))
    kd.from_keras_applications(theirs).save(tmp_path / "ours.keras")
    ours, images = keras.saving.load_model(tmp_path / "ours.keras"), pixels(4, 32, 32, 3) / 100
    assert_allclose(*(as_numpy(each(images, training=True)) for each in (ours, theirs)), atol=1e-3)
    changed = [changed_by_training(model, 100) for model in (ours, theirs)]
    assert len(changed[0]) == len(changed[1]) and not [path for path in changed[0] if "moving" in path]


@pytest.mark.mainly(on="torch")
def test_conversion_refuses_to_scale_twice():
    image = keras.Input((32, 32, 3))
    features = their_densenet(include_top=False)(keras.applications.densenet.preprocess_input(image))
    with pytest.raises(kd.InputError, match="twice"):
        kd.from_keras_applications(keras.Model(image, features), include_preprocessing=True)


def test_tf32_is_off_for_a_check_and_restored_afterwards():
    backend = sys.modules[keras.backend.backend()]
    allowed = {
        "tensorflow": lambda: backend.config.experimental.tensor_float_32_execution_enabled(),
        "jax": lambda: backend.config.jax_default_matmul_precision != "highest",
        "torch": lambda: backend.backends.cudnn.allow_tf32,
    }[backend.__name__]
    with BACKEND_KERNELS.exact_float32():
        assert not allowed()
    assert allowed()
