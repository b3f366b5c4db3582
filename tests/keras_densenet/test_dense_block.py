import contextlib

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import keras_densenet as kd
from keras_densenet.kernels.reference import trim_kernel
from keras_densenet.layers import DenseLayer
from tests.helpers import as_numpy, pixels
from tests.keras_densenet.plain_densenet import plain_copy

SMALL = {"stem": "small", "classes": 3, "classifier_activation": None, "include_preprocessing": False}
IMAGES, TARGETS = pixels(4, 9, 6, 3) / 100 - 1, pixels(4, 3) / 255


def rates(model):
    return [layer.dilation_rate for layer in model.layers if isinstance(layer, DenseLayer)]


@pytest.mark.parametrize(("bottleneck", "base"), [(True, 1), (False, 2)])
def test_outputs_gradients_and_inference_equal_a_plain_densenet(bottleneck, base):
    model = kd.DenseNet((4, 2), 4, 0.5, base, bottleneck=bottleneck, input_shape=(9, 6, 3), **SMALL)
    for weight in model.trainable_weights:
        weight.assign(as_numpy(weight) + np.random.normal(0, 0.2, weight.shape))
    plain, pairs = plain_copy(model)
    assert len(pairs) == len(model.trainable_weights)
    before = [as_numpy(ours) for ours, _ in pairs]
    rate = 0.02
    for each in (model, plain):
        each.compile(keras.optimizers.SGD(rate), "mse")

    # The loss shows the outputs in training, and a step of plain SGD shows the gradients.
    assert_allclose(model.train_on_batch(IMAGES, TARGETS), plain.train_on_batch(IMAGES, TARGETS), rtol=1e-5)
    for old, (ours, theirs) in zip(before, pairs, strict=True):
        expected = (old - as_numpy(theirs)) / rate
        assert np.abs(expected).max() > 1e-4
        assert_allclose((old - as_numpy(ours)) / rate, expected, atol=2e-5, rtol=1e-3, err_msg=ours.path)

    for step in range(5):
        for each in (model, plain):
            each.train_on_batch(IMAGES * (1 + step / 5), TARGETS)
    assert_allclose(model.predict_on_batch(IMAGES), plain.predict_on_batch(IMAGES), atol=1e-4, rtol=1e-4)


def test_dropout_acts_in_training_only():
    dropping, steady = (
        kd.DenseNet((1, 1), 4, dropout=rate, input_shape=(9, 6, 3), **SMALL) for rate in (0.5, 0)
    )
    dropping.set_weights(steady.get_weights())
    assert_array_equal(as_numpy(dropping(IMAGES)), as_numpy(steady(IMAGES)))
    first, second = (as_numpy(dropping(IMAGES, training=True)) for _ in range(2))
    assert np.abs(first - second).max() > 1e-3


@pytest.mark.once
def test_dropout_draws_anew_in_each_step_under_xla():
    model = kd.DenseNet((1,), 3, dropout=0.5, input_shape=(9, 6, 3), **SMALL)
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=True)
    history = model.fit(IMAGES, TARGETS, epochs=3, shuffle=False, verbose=0).history
    assert len(set(history["loss"])) == 3


def test_mixed_precision_trains_as_float32_does_and_keeps_float32_weights():
    def losses(policy):
        keras.utils.set_random_seed(0)
        keras.config.set_dtype_policy(policy)
        try:
            model = kd.DenseNet((2, 1), 4, dilation_base=2, input_shape=(9, 6, 3), **SMALL)
        finally:
            keras.config.set_dtype_policy("float32")
        assert {weight.dtype for weight in model.weights} == {"float32"}
        model.compile(keras.optimizers.SGD(0.05), "mse")
        return [float(model.train_on_batch(IMAGES, TARGETS)) for _ in range(4)]

    mixed = losses("mixed_bfloat16")
    assert mixed[-1] < mixed[0]
    assert_allclose(mixed, losses("float32"), rtol=0.05)


@pytest.mark.once
def test_rates_grow_within_a_stage_and_start_again():
    assert rates(kd.DenseNet((4, 2), 2, dilation_base=3)) == [1, 3, 9, 27, 1, 3]
    assert rates(kd.DenseNet((5,), 2, dilation_base=2, dilation_cycle=3)) == [1, 2, 4, 1, 2]


def test_an_enormous_rate_trains_on_images_of_free_size():
    model = kd.DenseNet((3,), 2, dilation_base=10**9, bottleneck=False, input_shape=(None, None, 3), **SMALL)
    kernel = model.get_layer("stage1_layer3").kernel
    before = as_numpy(kernel)
    model.compile("sgd", "mse")
    for images in (IMAGES, IMAGES[:, :7, :5], IMAGES[:, :5, :4]):
        model.train_on_batch(images, TARGETS)
    assert_array_equal((as_numpy(kernel) != before).any(axis=(2, 3)), [[0, 0, 0], [0, 1, 0], [0, 0, 0]])


@pytest.mark.once
def test_a_graph_for_free_sizes_takes_the_steps_of_one_for_a_fixed_size():
    import tensorflow as tf

    def losses(size):
        keras.utils.set_random_seed(0)
        model = kd.DenseNet((3, 1), 2, dilation_base=7, input_shape=(*size, 3), **SMALL)
        model.compile(keras.optimizers.SGD(0.5), "mse")
        specs = tf.TensorSpec((None, *size, 3)), tf.TensorSpec((None, 3))
        data = tf.data.Dataset.from_generator(lambda: [(IMAGES, TARGETS)], output_signature=specs).repeat()
        return model.fit(data, epochs=3, steps_per_epoch=1, shuffle=False, verbose=0).history["loss"]

    assert_allclose(losses((None, None)), losses((9, 6)), rtol=1e-4)


@pytest.mark.mainly
@given(st.integers(1, 6), st.integers(1, 6), st.integers(1, 8))
def test_dropping_unreachable_kernel_rows_changes_nothing(height, width, rate):
    x, kernel = pixels(1, height, width, 2) / 255, pixels(3, 3, 2, 2) / 255
    cropped, cropped_rate = trim_kernel(kernel, rate, (height, width))
    assert cropped.shape[:2] == (1 if rate >= height else 3, 1 if rate >= width else 3)
    assert_allclose(
        as_numpy(keras.ops.conv(x, cropped, padding="same", dilation_rate=cropped_rate)),
        as_numpy(keras.ops.conv(x, kernel, padding="same", dilation_rate=rate)),
        atol=1e-5,
    )


@pytest.mark.skipif(keras.backend.backend() == "jax", reason="JAX always compiles")
@pytest.mark.slow
def test_jit_compile_gives_the_same_steps():
    stance = contextlib.nullcontext()
    if keras.backend.backend() == "torch":
        import torch

        stance = torch.compiler.set_stance(force_backend="aot_eager")  # Needs no C++ compiler.

    def losses(jit_compile):
        keras.utils.set_random_seed(0)
        model = kd.DenseNet((2, 1), 2, dilation_base=3, input_shape=(16, 16, 3), classes=3)
        model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=jit_compile)
        assert model.jit_compile == jit_compile
        return [float(model.train_on_batch(pixels(4, 16, 16, 3), TARGETS)) for _ in range(3)]

    expected = losses(False)
    with stance:
        assert_allclose(losses(True), expected, rtol=1e-4)
