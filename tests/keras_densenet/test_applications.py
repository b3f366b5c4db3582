"""`keras_densenet.applications` against `keras.applications`."""

import re

import keras
import numpy as np
import pytest
from keras.src.applications.densenet import DenseNet as TheirDenseNet
from numpy.testing import assert_allclose

import keras_densenet as kd
from keras_densenet import applications
from tests.helpers import as_numpy, disturb, pixels

BLOCKS = (1, 2, 1, 2)
IMAGES = applications.preprocess_input(pixels(4, 32, 32, 3))


def pair():
    theirs = disturb(TheirDenseNet(list(BLOCKS), False, None, input_shape=(32, 32, 3)))
    image = keras.Input((32, 32, 3))
    ours = keras.Model(image, applications._trunk(image, BLOCKS))
    ours.set_weights(theirs.get_weights())
    return ours, theirs


def test_every_layer_has_its_namesakes_output():
    ours, theirs = pair()
    names = [layer.name for layer in ours.layers if re.match(r"conv|pool|bn|relu", layer.name)]
    assert {"conv1_relu", "pool3_conv", "conv5_block2_concat", "relu"} <= set(names)
    found, expected = (
        keras.Model(model.input, [model.get_layer(name).output for name in names]).predict_on_batch(IMAGES)
        for model in (ours, theirs)
    )
    for name, first, second in zip(names, found, expected, strict=True):
        assert_allclose(first, second, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    "unfrozen",
    [
        pytest.param("", marks=pytest.mark.mainly),
        pytest.param("conv5_block", marks=pytest.mark.mainly(on="jax")),
    ],
)
def test_a_step_changes_the_same_weights_and_statistics_alike(unfrozen, tmp_path):
    # Noise alone would give all images nearly the same last features, and rounding would decide their spread.
    models, images = pair(), applications.preprocess_input(pixels(16, 32, 32, 3) * pixels(16, 1, 1, 3) / 255)
    for model in models:
        for layer in model.layers:
            layer.trainable = unfrozen in layer.name
    models[0].save(tmp_path / "ours.keras")
    ours = keras.saving.load_model(tmp_path / "ours.keras")
    theirs = models[1]
    before = models[1].get_weights()
    assert len(ours.trainable_weights) == len(theirs.trainable_weights) > 0
    for model in (ours, theirs):
        model.compile(keras.optimizers.SGD(1.0), "mse")
        model.train_on_batch(images, pixels(16, *model.output.shape[1:]) / 255)
    for old, found, expected in zip(before, ours.get_weights(), theirs.get_weights(), strict=True):
        # By norm, since rounding can flip a ReLU, which moves a few elements further.
        assert np.linalg.norm(found - expected) <= 0.02 * np.linalg.norm(expected - old)


@pytest.mark.mainly(on="torch")
def test_imagenet_weights_name_the_photos_as_keras_would(shared):
    golden = np.load(shared / "photos" / "timm_logits.npz")
    model = applications.DenseNet121(classifier_activation=None)
    logits = model.predict_on_batch(applications.preprocess_input(golden["crops"].astype("float32")))
    assert_allclose(logits, golden["tv_in1k"], atol=1e-3)
    firsts = [row[0][:2] for row in applications.decode_predictions(logits)]
    assert firsts == [("n02124075", "Egyptian_cat"), ("n07920052", "espresso")]
    assert model.count_params() == 8_062_504
    with pytest.raises(ValueError, match="1000"):
        applications.DenseNet121(classes=3)


@pytest.mark.once(on="torch")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("depth", "name"), [(121, "w.weights.h5"), (121, "w.keras"), (169, "w.h5"), (201, "w.weights.h5")]
)
def test_a_file_saved_from_keras_applications_loads(tmp_path, depth, name):
    options = {"input_shape": (32, 32, 3), "classes": 4, "classifier_activation": None}
    theirs = disturb(getattr(keras.applications, f"DenseNet{depth}")(weights=None, **options))
    (theirs.save_weights if ".weights" in name else theirs.save)(tmp_path / name)
    expected = theirs.predict_on_batch(IMAGES)
    for model in (
        getattr(applications, f"DenseNet{depth}")(weights=tmp_path / name, **options),
        getattr(kd, f"DenseNet{depth}")(weights=tmp_path / name, include_preprocessing=False, **options),
    ):
        assert_allclose(model.predict_on_batch(IMAGES), expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.mainly(on="torch")
def test_it_is_frozen_and_explained_as_our_own_models_are():
    trunk = pair()[0]
    head = keras.layers.Dense(2, "softmax", kernel_initializer=keras.initializers.RandomUniform(0, 1))
    model = keras.Model(trunk.input, head(keras.layers.GlobalAveragePooling2D()(trunk.output)))
    assert kd.grad_cam(model, pixels(1, 32, 32, 3), scaling="imagenet").tolist() == [[[1]]]
    kd.freeze(model, "stage3", normalization=True)
    assert [weight.path.split("/")[-2] for weight in model.trainable_weights[:3]] == [
        "pool4_conv",
        "conv5_block1_1_conv",
        "conv5_block1_2_conv",
    ]


@pytest.mark.mainly
@pytest.mark.parametrize("training", [False, True])
def test_mixed_precision_gives_float32s_features(training):
    def features(policy):
        keras.config.set_dtype_policy(policy)
        try:
            layer = kd.layers.FusedDenseLayer(name="conv2_block1_concat")
            layer.build((None, 4, 4, 8))
        finally:
            keras.config.set_dtype_policy("float32")
        weights[:] = weights or disturb(layer).get_weights()
        layer.set_weights(weights)
        return as_numpy(keras.ops.cast(layer(pixels(2, 4, 4, 8) / 100, training=training), "float32"))

    weights = []
    assert_allclose(features("float32"), features("mixed_bfloat16"), atol=0.08)
