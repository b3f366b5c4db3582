"""What release 0.1.0 saved still opens, predicts the same and resumes."""

import json
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import keras_densenet as kd
import sort_of_clevr as soc
import tuning
from keras_densenet.classifier import trainer
from keras_densenet.data.resizing import ImageSpec
from keras_densenet.models.spec import spec_of
from tests.helpers import contents, whole
from tests.released import cases


@pytest.fixture
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    for path in tmp_path.glob("train-data-*/*.json"):  # These hold the data set's absolute path.
        path.write_text(path.read_text().replace("FIXTURES", json.dumps(str(tmp_path))[1:-1]))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_same_weights(first, second):
    weights = [keras.saving.load_model(path).get_weights() for path in (first, second)]
    for ours, theirs in zip(*weights, strict=True):
        assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize("name", [*cases.MODELS, "converted", "compiled"])
def test_a_model_and_its_weights_predict_what_they_did(released, name):
    expected = np.load("models/predictions.npz")[name]
    loaded = keras.saving.load_model(f"models/{name}.keras")
    assert_allclose(cases.predict(loaded), expected, atol=1e-4)
    loaded.save("again.keras")
    assert_allclose(cases.predict(keras.saving.load_model("again.keras")), expected, atol=1e-4)
    if name == "compiled":
        assert int(loaded.optimizer.iterations.numpy()) > 0
    for suffix in ("weights.h5", "keras") if name in cases.MODELS else ():
        built = cases.MODELS[name]()
        built.load_weights(f"models/{name}.{suffix}")
        assert_allclose(cases.predict(built), expected, atol=1e-4)


@pytest.mark.once
@pytest.mark.parametrize("name", cases.RUNS)
def test_a_finished_run_is_reported_and_left_alone(released, tiny_weights, name):
    folder = released / f"{name}-finished"
    before = contents(folder)
    results = cases.RUNS[name](folder, [])
    assert results == json.loads(before[folder / ("results.json" if name == "reproduce" else "metrics.json")])
    assert contents(folder) == before


@pytest.mark.mainly(on="torch")
@pytest.mark.parametrize("name", cases.RUNS)
def test_an_unfinished_run_resumes_and_ends_where_the_release_did(released, tiny_weights, monkeypatch, name):
    epochs = []
    monkeypatch.setattr(trainer, "STEPS_FOR_STATISTICS", 0)  # The release never estimated them anew.
    watch = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: epochs.append(epoch))
    cases.RUNS[name](f"{name}-unfinished", [watch])
    assert epochs == [2]
    runs = [next(Path(f"{name}-{state}").rglob("metrics.json")) for state in ("unfinished", "finished")]
    ours, theirs = (json.loads(path.read_text()) for path in runs)
    assert ours.keys() >= theirs.keys() and ours["settings"].items() >= theirs["settings"].items()
    for found, expected in zip(ours["history"], theirs["history"], strict=True):
        assert found | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, abs=0.01)
    assert_same_weights(*(path.with_name("model.keras") for path in runs))


@pytest.mark.once
def test_a_finished_search_is_reported_and_left_alone(released):
    before = contents(released / "tune-finished")
    best = tuning.search(cases.search(), "tune-finished")
    assert best == json.loads(before[released / "tune-finished/best.json"])
    assert contents(released / "tune-finished") == before


@pytest.mark.slow
def test_an_unfinished_search_resumes_within_its_trial(released):
    (kept,) = json.loads(Path("tune-unfinished/trials/2/checkpoints/history.json").read_text())
    best = tuning.search(cases.search(), "tune-unfinished")
    assert json.loads(Path("tune-unfinished/trials/2/result.json").read_text())["history"][0] == kept
    expected = json.loads(Path("tune-finished/best.json").read_text())
    assert best.keys() >= expected.keys() and (best["trial"], best["trials"]) == (expected["trial"], 3)
    assert_same_weights("tune-unfinished/trials/2/model.keras", "tune-finished/trials/2/model.keras")


@pytest.mark.once
def test_a_data_set_reads_as_the_same_seed_generates_it(released):
    generated = soc.dataset("test", seed=1, scenes=4, ternary=True, image_size=48)
    for stored, expected in zip(whole(soc.read_dataset("scenes.npz", "test")), whole(generated), strict=True):
        assert_array_equal(stored, expected)


@pytest.mark.once(on="torch")
def test_a_released_classifier_keeps_its_crop_its_16_bit_range_and_its_validation_split(released):
    model = keras.saving.load_model("finetune-finished/model.keras")
    assert spec_of(model).image == ImageSpec((32, 32, 3), "crop", pixel_range=(0, 65536))
    expected = json.loads(Path("finetune-finished/metrics.json").read_text())["validation"]
    assert kd.evaluate(model, "photos", "validation", run="finetune-finished") == expected | {
        "split": "validation"
    }
