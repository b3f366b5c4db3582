import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_densenet as kd
from tests.helpers import disturb, pixels


def scaled(heat):
    heat = np.maximum(heat, 0)
    assert heat.max() > 0
    return heat / np.maximum(heat.max(axis=(-1, -2), keepdims=True), 1e-30)


def features_of(model, inputs):
    return keras.Model(model.input, model.get_layer("features").output).predict_on_batch(inputs)


@pytest.mark.parametrize("nested", [False, True])
def test_over_average_pooling_it_is_the_class_activation_map(nested):
    trunk = disturb(kd.DenseNet((2, 1), 4, include_top=False, pooling="avg", input_shape=(32, 48, 3)))
    head = keras.layers.Dense(3, "softmax", kernel_initializer=keras.initializers.RandomUniform(-0.3, 1))
    model = (
        keras.Sequential([keras.Input((32, 48, 3)), trunk, head])
        if nested
        else keras.Model(trunk.input, head(trunk.output))
    )
    images = pixels(2, 32, 48, 3)
    by_class = features_of(trunk, images) @ head.get_weights()[0]
    likeliest = model.predict_on_batch(images).argmax(-1)
    assert_allclose(kd.grad_cam(model, images), scaled(by_class[[0, 1], :, :, likeliest]), atol=1e-4)
    other = by_class.max(axis=(0, 1, 2)).argsort()[-2]
    assert_allclose(kd.grad_cam(model, images, other), scaled(by_class[..., other]), atol=1e-4)


def test_a_question_is_explained_on_its_own_subjects_map():
    options = {"blocks": (1,), "subjects": 3, "hidden_units": 16, "conditioning": "subject"}
    model = disturb(kd.DilatedDenseNetVQA((6, 8, 3), 4, 5, growth_rate=4, **options))
    inputs = {"image": pixels(1, 6, 8, 3), "questions": np.array([[[0, 0, 1, 0.5]]], "float32")}
    hidden = keras.Model(model.input, model.get_layer("hidden").output).predict_on_batch(inputs)[0, 0]
    first, second = (model.get_layer(name).get_weights()[0] for name in ("hidden_from_image", "answers"))
    by_answer = features_of(model, inputs)[2] @ (first * (hidden > 0)) @ second
    answer = by_answer.max(axis=(0, 1)).argmax()
    heat = kd.grad_cam(model, inputs["image"], answer, questions=inputs["questions"][0])
    assert_allclose(heat[0], scaled(by_answer[..., answer]), atol=1e-4)
