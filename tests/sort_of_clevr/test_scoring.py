import numpy as np
import pytest

import keras_densenet as kd
import sort_of_clevr as soc


def test_each_metric_counts_its_own_family():
    truth = np.zeros((2, 4), "int32")
    predicted = np.eye(10, dtype="float32")[[[0, 0, 1, 1], [0, 1, 0, 1]]]
    found = {metric.name: float(metric(truth, predicted)) for metric in soc.metrics()}
    assert found == {"non_relational": 0.75, "relational": 0.25, "combined": 0.5}


def test_ternary_questions_have_their_own_metric_and_are_never_miscounted():
    truth = np.zeros((1, 54), "int32")
    predicted = np.eye(10, dtype="float32")[None, [0] * 18 + [0, 1] * 9 + [1] * 18]
    found = {metric.name: float(metric(truth, predicted)) for metric in soc.metrics(ternary=True)}
    assert found == {"non_relational": 1, "relational": 0.5, "ternary": 0, "combined": 0.5}
    with pytest.raises(kd.InputError, match="ternary=True"):
        soc.metrics()[0](truth, predicted)


def test_evaluate_agrees_with_a_direct_count(trained_vqa):
    inputs, answers = next(soc.dataset("test", 25, scenes=25).as_numpy_iterator())
    right = trained_vqa.predict_on_batch(inputs).argmax(-1) == answers
    subtypes = ("shape", "left", "top", "closest", "furthest", "count")
    expected = dict(zip(subtypes, right.reshape(25, 6, 6).mean((0, 2)), strict=True))
    expected |= {
        "non_relational": right[:, :18].mean(),
        "relational": right[:, 18:].mean(),
        "combined": right.mean(),
    }
    assert soc.evaluate(trained_vqa, soc.dataset("test", 25, scenes=25)) == pytest.approx(expected)


@pytest.mark.once
def test_a_model_for_something_else_is_refused(classifier):
    wide = kd.DilatedDenseNetVQA(question_size=18, blocks=(1,), growth_rate=2)
    large = kd.DilatedDenseNetVQA((80, 80, 3), blocks=(1,), growth_rate=2)
    for model, cause in ((classifier, "answers no questions"), (wide, "18-wide.*11-wide"), (large, "80, 80")):
        with pytest.raises(kd.InputError, match=cause):
            soc.evaluate(model, soc.dataset("test", scenes=1))
