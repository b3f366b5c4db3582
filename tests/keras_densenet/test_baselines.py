import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_densenet as kd
from tests.helpers import as_numpy, disturb, pixels

BATCH = {"image": pixels(2, 40, 24, 3), "questions": pixels(2, 3, 7, seed=1) / 255}


def dense(model, name, x):
    kernel, bias = model.get_layer(name).get_weights()
    return x @ kernel.reshape(-1, len(bias)) + bias


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def output_of(model, name):
    return as_numpy(keras.Model(model.input["image"], model.get_layer(name).output)(BATCH["image"]))


def test_the_relation_network_is_the_plain_sum_over_all_pairs(tmp_path):
    model = disturb(kd.RelationNetworkVQA((40, 24, 3), 7, 4, relation_units=8, hidden_units=12))
    model.get_layer("relations_norm").moving_variance.assign(np.full(8, 200.0))
    terms = [model.get_layer(f"g1_from_{source}").get_weights() for source in ("first", "second", "question")]
    kernel, bias = np.concatenate([weights[0] for weights in terms]), terms[0][1]

    def plain(objects, question):
        x = np.array([[*first, *second, *question] for first in objects for second in objects])
        x = np.maximum(x @ kernel + bias, 0)
        for name in ("g2", "g3", "g4"):
            x = np.maximum(dense(model, name, x), 0)
        gamma, beta, mean, variance = model.get_layer("relations_norm").get_weights()
        x = gamma * (x.sum(axis=0) - mean) / np.sqrt(variance + 1e-5) + beta
        for name in ("f1", "f2"):
            x = np.maximum(dense(model, name, x), 0)
        return softmax(dense(model, "answers", x))

    places = [(x, y) for y in (-1, 0, 1) for x in (-1, 1)]
    objects = [np.hstack([maps.reshape(6, 24), places]) for maps in output_of(model, "stem_norm4")]
    expected = [[plain(objects[image], each) for each in BATCH["questions"][image]] for image in range(2)]
    model.save(tmp_path / "model.keras")
    assert np.ptp(expected, axis=1).max() > 1e-3
    assert_allclose(
        keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(BATCH), expected, atol=1e-5
    )


def test_in_training_the_total_over_pairs_fades_from_the_maximum_to_the_sum(tmp_path):
    pairs = pixels(2, 3, 5, 4) / 255
    model = keras.Sequential([keras.Input((3, 5, 4)), kd.layers.TotalOverPairs(fade_steps=4)])
    maximum, total = 5 * pairs.max(axis=2), pairs.sum(axis=2)
    assert_allclose(model.predict_on_batch(pairs), total, rtol=1e-5)
    for step, share in enumerate((1, 1, 1, 1 / 8, 0, 0)):
        if step == 3:
            model.save(tmp_path / "model.keras")
            model = keras.saving.load_model(tmp_path / "model.keras")
        assert_allclose(as_numpy(model(pairs, training=True)), total + share * (maximum - total), rtol=1e-5)


def test_the_mlp_is_one_on_the_map_joined_with_the_question():
    model = disturb(kd.CnnMlpVQA((40, 24, 3), 7, 4, hidden_units=12))
    kernel, bias = model.get_layer("hidden_from_image").get_weights()
    kernel = np.concatenate([kernel, *model.get_layer("hidden_from_question").get_weights()])
    joined = np.concatenate([output_of(model, "stem_norm4")[1].ravel(), BATCH["questions"][1, 2]])
    expected = softmax(dense(model, "answers", np.maximum(joined @ kernel + bias, 0)))
    assert_allclose(model.predict_on_batch(BATCH)[1, 2], expected, atol=1e-5)


@pytest.mark.once
def test_an_image_with_too_many_pairs_or_no_fixed_size_is_refused():
    with pytest.raises(kd.InputError, match="objects"):
        kd.RelationNetworkVQA((512, 512, 3))
    with pytest.raises(kd.InputError, match="height"):
        kd.CnnMlpVQA((None, None, 3))
