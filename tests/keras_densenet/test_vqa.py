import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_densenet as kd
from keras_densenet.layers import DenseLayer
from tests.helpers import as_numpy, disturb, pixels

WAYS = [("head", "plain"), ("subject", "strided"), ("question", "strided")]


def tiny(conditioning, stem):
    options = {
        "blocks": (2, 1),
        "subjects": 3,
        "hidden_units": 16,
        "conditioning": conditioning,
        "stem": stem,
    }
    return disturb(kd.DilatedDenseNetVQA((20, 24, 2), 7, 4, growth_rate=4, **options))


def inputs(images, count):
    random = np.random.default_rng(1)
    subjects = np.eye(3)[random.integers(3, size=(images, count))]
    questions = np.concatenate([subjects, random.random((images, count, 4))], axis=-1)
    return {"image": pixels(images, 20, 24, 2), "questions": questions.astype("float32")}


@pytest.mark.once
def test_the_default_is_the_papers_model():
    model = kd.DilatedDenseNetVQA()
    dense = [layer for layer in model.layers if isinstance(layer, DenseLayer)]
    assert [layer.dilation_rate for layer in dense] == [1, 2, 4, 8] * 3
    assert {(layer.filters, layer.bottleneck_filters, layer.dropout) for layer in dense} == {(32, None, 0.2)}
    assert model.get_layer("features").output.shape == (None, 18, 18, 64 + 12 * 32)


@pytest.mark.parametrize(("conditioning", "stem"), WAYS)
def test_an_answer_does_not_depend_on_what_else_is_asked(conditioning, stem):
    model, batch = tiny(conditioning, stem), inputs(3, 5)
    together = model.predict_on_batch(batch)
    assert np.abs(together[0, 0] - together[0, 1]).max() > 1e-3
    assert np.abs(together[0] - model.predict_on_batch(batch | {"image": 0 * batch["image"]})[0]).max() > 1e-4
    for image, question in ((0, 0), (1, 4), (2, 2)):
        alone = {"image": batch["image"][[image]], "questions": batch["questions"][[image]][:, [question]]}
        assert_allclose(model.predict_on_batch(alone)[0, 0], together[image, question], atol=1e-5)


@pytest.mark.mainly
@pytest.mark.parametrize(("conditioning", "passes"), [("head", 2), ("subject", 2 * 3), ("question", 2 * 5)])
def test_the_stem_runs_once_an_image_and_the_stages_no_more_than_needed(conditioning, passes):
    model = tiny(conditioning, "plain")
    names = ("stem_conv", "features", "hidden_from_image")
    probe = keras.Model(model.input, [*(model.get_layer(name).output for name in names), model.output])
    assert [len(as_numpy(output)) for output in probe(inputs(2, 5))] == [2, passes, passes, 2]


@pytest.mark.once
@pytest.mark.parametrize(
    "options",
    [{"conditioning": "film"}, {"stem": "big"}, {"answers": 1}, {"subjects": 12, "conditioning": "subject"}],
)
def test_impossible_settings_are_named(options):
    with pytest.raises(kd.InputError, match=next(iter(options))):
        kd.DilatedDenseNetVQA(**options)


def test_a_pair_is_conditioned_on_the_mean_of_its_subjects_in_either_order():
    model, subject = tiny("pair", "strided"), np.eye(4, 3)  # The last row names none.
    pairs = [(0, 2), (2, 0), (1, 3), (1, 2)]
    questions = np.array([[[*subject[a], *subject[b], 0.5] for a, b in pairs]], "float32")
    names = ("film_conv", "film_pairs", "hidden_from_image", "per_question")
    probe = keras.Model(model.input, [model.get_layer(name).output for name in names])
    single, mixed, by_pair, by_question = map(as_numpy, probe(inputs(1, 4) | {"questions": questions}))
    order = [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)]
    assert_allclose(mixed, [(single[a] + single[b]) / 2 for a, b in order], atol=1e-5)
    assert_allclose(by_question[0], by_pair[[2, 2, 3, 4]], atol=1e-5)
    assert np.abs(by_pair[3] - by_pair[4]).max() > 1e-4
