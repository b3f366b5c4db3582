"""Training on pairs of colours."""

from dataclasses import asdict

import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_densenet as kd
import sort_of_clevr as soc
from keras_densenet.training.folders import write_manifest
from keras_densenet.utils.files import load_model
from tests.helpers import TINY_RECIPE, as_numpy, disturb


def tiny_task(**changes):
    return soc.SortOfClevrTask(soc.recipe(**TINY_RECIPE, ternary=True, **changes))


@pytest.mark.once
def test_ternary_questions_get_pairs_unless_told_otherwise():
    assert [soc.recipe(ternary=each).conditioning for each in (False, True)] == ["subject", "pair"]
    earlier = soc.recipe(ternary=True, conditioning="subject")
    assert earlier == soc.recipe().changed(ternary=True)
    with pytest.raises(kd.InputError, match="--ternary"):
        soc.recipe(conditioning="pair")


@pytest.mark.once
@pytest.mark.parametrize("given", [{"ternary": True}, {"model": "cnn-rn"}, {"ternary": True, "epochs": 7}])
def test_a_run_that_the_release_began_keeps_its_recipe(given, tmp_path):
    earlier = asdict(soc.recipe(seed=3).changed(**given))
    added = ("subjects_per_scene", "fade_share")
    write_manifest(tmp_path, "train", {name: earlier[name] for name in earlier.keys() - added})
    (tmp_path / "metrics.json").touch()
    resumed = soc.SortOfClevrTask(soc.recipe(seed=3, **given)).for_folder(tmp_path)
    assert asdict(resumed.settings) == earlier and resumed.score == "relational"


def test_the_model_that_takes_the_steps_gives_the_whole_models_answers_from_four_pairs():
    task = tiny_task()
    model = disturb(task.build_model())
    (phase,), (inputs, _) = task.phases(model), next(task.split("train").epoch(0).as_numpy_iterator())
    assert phase.stand_in.get_layer("pairs").output[0].shape == (None, 4, 6)
    assert [id(weight) for weight in phase.stand_in.weights] == [id(weight) for weight in model.weights]
    assert_allclose(as_numpy(phase.stand_in(inputs)), as_numpy(model(inputs)), atol=1e-5)


@pytest.mark.mainly
def test_a_ternary_run_saves_a_model_that_answers_any_pair(tmp_path):
    results = kd.training.run(tiny_task(), tmp_path, verbose=0)
    model = load_model(tmp_path / "model.keras")
    assert model.get_layer("pairs").limit is None
    assert results["test"] == soc.evaluate(model, soc.dataset("test", 25, scenes=25, ternary=True))
    assert np.less(*(epoch["loss"] for epoch in reversed(results["history"])))
