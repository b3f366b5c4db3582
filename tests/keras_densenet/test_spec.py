"""What a model takes and means is read or measured, and never guessed."""

import warnings

import keras
import numpy as np
import pytest
from keras import layers
from keras.applications.densenet import preprocess_input

import keras_densenet as kd
from keras_densenet.models.spec import spec_of
from tests.helpers import as_numpy, disturb, pixels

SHAPE = (16, 16, 3)


def trunk(scaled=True, name="densenet"):
    options = {"include_top": False, "pooling": "avg", "input_shape": SHAPE, "name": name}
    return disturb(kd.DenseNet((1,), 2, include_preprocessing=scaled, **options))


def wrapped(*after, before=(), scaled=True):
    x = image = keras.Input(SHAPE)
    for operation in (*before, trunk(scaled), *after):
        x = operation(x)
    return keras.Model(image, x)


@pytest.mark.mainly(on="torch")
@pytest.mark.parametrize(
    ("head", "output", "logits"),
    [
        (lambda: [layers.Dense(3, "softmax")], "classes", False),
        (lambda: [layers.Dense(2), lambda x: keras.ops.softmax(x / 2)], "classes", False),
        (lambda: [layers.Dense(3), layers.Dropout(0.5)], "classes", True),
        (lambda: [layers.Dense(3, "log_softmax")], "classes", True),
        (lambda: [layers.Dense(2, kernel_initializer="zeros"), keras.ops.sigmoid], "labels", False),
        (lambda: [layers.Dense(1)], "binary", True),
        (lambda: [layers.Dense(1), layers.Activation("sigmoid")], "binary", False),
        (lambda: [], "features", False),
        (lambda: [layers.BatchNormalization()], "features", False),
        (lambda: [layers.Dense(4, "relu")], "features", False),
        (lambda: [layers.Dense(4), layers.UnitNormalization()], "features", False),
    ],
)
def test_the_kind_of_output_is_measured(head, output, logits):
    spec = spec_of(wrapped(*head()))
    assert (spec.output, spec.logits) == (output, logits)


@pytest.mark.mainly(on="torch")
@pytest.mark.parametrize(
    ("before", "settled"),
    [
        (lambda: [], False),
        (
            lambda: [layers.RandomFlip(), layers.RandomBrightness(0.5), layers.Identity(), lambda x: x * 1],
            False,
        ),
        (lambda: [layers.Normalization(mean=0.5, variance=0.05)], False),  # It was made for pixels in 0–1.
        (lambda: [layers.Rescaling(1 / 255)], True),
        (lambda: [layers.RandomFlip(), preprocess_input], True),
    ],
)
def test_scaling_is_measured_and_otherwise_asked_for(before, settled):
    model = wrapped(layers.Dense(2), before=before(), scaled=False)
    assert spec_of(model, None if settled else "unit").scaling == ("none" if settled else "unit")
    with pytest.raises(kd.InputError, match="--scaling"):
        spec_of(model, "unit" if settled else None)


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_one_unit_says_yes_or_no(photo_folder, activation):
    head = layers.Dense(
        1, activation, kernel_initializer="zeros", bias_initializer=keras.initializers.Constant(-4.2)
    )
    model = wrapped(head)
    found = {each.label: each.probability for each in next(kd.classify(model, photo_folder)).predictions}
    assert found == pytest.approx({"no": 0.98523, "yes": 0.01477}, abs=1e-5)
    with pytest.raises(kd.InputError, match="--positive"):
        kd.evaluate(model, photo_folder)
    assert kd.evaluate(model, photo_folder, positive="red")["confusion"] == [[8, 0], [16, 0]]

    head.kernel.assign(np.ones(head.kernel.shape))
    yes, no = (kd.grad_cam(model, pixels(1, *SHAPE), label=label) for label in ("yes", "no"))
    assert yes.max() == 1 and no.max() == 0


@pytest.mark.once
def test_a_builders_one_class_has_a_sigmoid_and_its_label_means_yes(photo_folder):
    model = kd.DenseNet((1,), 2, input_shape=SHAPE, classes=1, labels=["red"])
    assert spec_of(model).labels == ("not red", "red") and not spec_of(model).logits
    assert list(kd.evaluate(model, photo_folder)["classes"]) == ["$blue^$", "red"]
    with pytest.raises(kd.InputError, match="needs a sigmoid"):
        spec_of(wrapped(layers.Dense(1, "softmax")))


@pytest.mark.once
def test_a_headless_model_is_not_classified_and_two_backbones_are_not_explained(photo_folder):
    with pytest.raises(kd.InputError, match="no classifier head"):
        kd.classify(trunk(), photo_folder)
    image = keras.Input(SHAPE)
    both = layers.Concatenate()([trunk(name=name)(image) for name in "ab"])
    model = keras.Model(image, layers.Dense(2, "softmax")(both))
    assert len(next(kd.classify(model, photo_folder)).predictions) == 2
    with pytest.raises(kd.InputError, match="2 backbones"):
        kd.grad_cam(model, pixels(1, *SHAPE))


@pytest.mark.parametrize("way", ["call", "predict", "fit"])
def test_pixels_that_are_scaled_already_stop_the_model_and_those_in_0_to_1_get_a_warning(way):
    model, images = wrapped(layers.Dense(2)), pixels(2, *SHAPE)
    model.compile("sgd", "mse")
    run = {
        "call": lambda x: as_numpy(model(x)),
        "predict": lambda x: model.predict(x, verbose=0),
        "fit": lambda x: model.fit(x, np.eye(2), verbose=0),
    }[way]
    with warnings.catch_warnings(record=True, action="always") as caught:
        for harmless in (images, 0 * images, images - 20, images / 20):
            run(harmless)
        assert not [each for each in caught if "0-255" in str(each.message)]
        run(images / 255)
        assert [each for each in caught if "Do not divide by 255" in str(each.message)]
    with pytest.raises(Exception, match="Leave preprocess_input out"):
        run(preprocess_input(images.copy()))


@pytest.mark.mainly
def test_a_question_model_checks_its_pixels_too():
    model = kd.DilatedDenseNetVQA((8, 8, 3), growth_rate=2, blocks=(1,))
    with pytest.raises(Exception, match="Leave preprocess_input out"):
        as_numpy(model({"image": preprocess_input(pixels(1, 8, 8, 3)), "questions": np.zeros((1, 1, 11))}))
