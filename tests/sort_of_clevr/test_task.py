import json

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_densenet as kd
import sort_of_clevr as soc
from keras_densenet.training.optimizers import ConvolutionMuon
from keras_densenet.utils.files import load_model
from tests.helpers import TINY_RECIPE, as_numpy, contents, start_python, wait_for

STALLS_IN_EPOCH_TWO = f"""
import sys, time, keras, sort_of_clevr as soc
stall = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: time.sleep(600 * epoch))
soc.train(soc.recipe(**{TINY_RECIPE}), sys.argv[1], [stall], verbose=0)
"""


def test_a_run_reports_its_best_epoch_and_the_model_that_it_saved(finished_run, trained_vqa):
    results = json.loads((finished_run / "metrics.json").read_text())
    assert {path.name for path in finished_run.glob("[!.]*")} == {
        "run.json",
        "model.keras",
        "metrics.json",
        "curves.png",
        "samples.png",
        "tensorboard",
    }
    assert results["backend"] == keras.backend.backend()
    assert soc.Recipe(**results["settings"]) == soc.recipe(**TINY_RECIPE)
    assert results["history"][1]["loss"] < results["history"][0]["loss"]
    assert results["test"] == soc.evaluate(trained_vqa, soc.dataset("test", 25, scenes=25))
    validation = soc.evaluate(trained_vqa, soc.dataset("validation", 25, scenes=25))["relational"]
    assert validation == pytest.approx(max(epoch["val_relational"] for epoch in results["history"]))


@pytest.mark.slow
def test_after_kill_9_a_run_ends_where_an_unbroken_one_does(tmp_path, trained_vqa):
    process = start_python("-c", STALLS_IN_EPOCH_TWO, tmp_path)
    try:
        wait_for((tmp_path / "checkpoints" / "history.json").exists, process)
    finally:
        process.kill()
        process.communicate()
    epochs = []
    seen = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epochs.append(epoch))
    soc.train(soc.recipe(**TINY_RECIPE), tmp_path, [seen], verbose=0)
    assert epochs == [1]
    for resumed, unbroken in zip(
        load_model(tmp_path / "model.keras").get_weights(), trained_vqa.get_weights(), strict=True
    ):
        assert_allclose(resumed, unbroken, atol=1e-3)


@pytest.mark.once
def test_a_finished_run_is_reported_again_and_left_alone(finished_run):
    before = contents(finished_run)
    assert soc.train(soc.recipe(**TINY_RECIPE), finished_run) == json.loads(
        before[finished_run / "metrics.json"]
    )
    assert contents(finished_run) == before


@pytest.mark.mainly(on="torch")
def test_a_ruinous_learning_rate_is_reported(tmp_path):
    with pytest.raises(kd.DivergedError):
        soc.train(soc.recipe(**TINY_RECIPE, learning_rate=1e30), tmp_path, verbose=0)
    assert not (tmp_path / "model.keras").exists()


@pytest.mark.mainly
def test_the_paper_preset_has_the_papers_schedule_and_decay():
    task = soc.SortOfClevrTask(soc.recipe("paper"))
    model = task.build_model()
    task.compile(model, task.settings.learning_rate, steps=1000)
    rates = []
    for step in (0, 500, 1000):
        model.optimizer.iterations.assign(step)
        rates.append(float(model.optimizer.learning_rate))
    assert_allclose(rates, [1e-3, (1e-3 + 1e-5) / 2, 1e-5], rtol=1e-4)
    assert not isinstance(model.optimizer, ConvolutionMuon) and model.optimizer.weight_decay is None
    squares = sum(np.square(as_numpy(weight)).sum() for weight in model.weights if weight.name == "kernel")
    assert float(sum(model.losses)) == pytest.approx(4e-5 / 2 * squares, rel=1e-4)


def test_tensorboard_reads_every_epochs_scores_and_the_settings(finished_run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    history = json.loads((finished_run / "metrics.json").read_text())["history"]
    for split, prefix in (("train", ""), ("validation", "val_")):
        logged = (
            EventAccumulator(str(finished_run / "tensorboard" / split)).Reload().Scalars("epoch_relational")
        )
        assert [each.step for each in logged] == [0, 1]
        assert_allclose(
            [each.value for each in logged], [each[f"{prefix}relational"] for each in history], 1e-6
        )
    (content,) = (
        EventAccumulator(str(finished_run / "tensorboard")).Reload().PluginTagToContent("hparams").values()
    )
    assert metadata.parse_session_start_info_plugin_data(content).hparams["growth_rate"].number_value == 4
