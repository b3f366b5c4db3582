import contextlib
import csv
import json
import os
import signal
import socket
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path

import keras
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sort_of_clevr as soc
import tuning
from apps.settings import from_file
from keras_densenet import DenseNetError, InputError
from keras_densenet.training.folders import claim_folder
from keras_densenet.utils.files import load_model
from tests.helpers import TINY_RECIPE, contents, start_python, wait_for
from tuning.report import read_trials

RECIPE = soc.recipe(**TINY_RECIPE)
TWO_POINTS = tuning.SearchSpace([4], [1, 2], [0])


def table(folder):
    with (folder / "trials.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.mainly(on="torch")
def test_a_search_writes_its_winner_and_is_not_run_again(tmp_path):
    settings = tuning.Search(RECIPE, TWO_POINTS, max_trials=1)
    best = tuning.search(settings, tmp_path)
    (row,) = table(tmp_path)
    model = load_model(tmp_path / "model.keras")
    assert best["backend"] == keras.backend.backend()
    assert int(row["parameters"]) == model.count_params() and float(row["seconds"]) > 0
    assert best["test"] == soc.evaluate(model, soc.SortOfClevrTask(RECIPE).split("test").epoch(0))
    tuned = soc.recipe(**from_file(soc.Recipe, tmp_path / "best.json"))
    assert (tuned.growth_rate, tuned.blocks, tuned.epochs) == (4, RECIPE.blocks, soc.recipe().epochs)
    trial = json.loads((tmp_path / "trials/0/metrics.json").read_text())
    assert trial["validation"] == best["validation"] and "test" not in trial
    logged = EventAccumulator(str(tmp_path / "tensorboard" / "0" / "validation")).Reload().Tags()
    assert "epoch_relational" in logged["tensors"] + logged["scalars"]

    before = contents(tmp_path)
    assert tuning.search(settings, tmp_path) == best
    for other in (
        replace(settings, space=tuning.SearchSpace()),
        replace(settings, recipe=replace(RECIPE, seed=1)),
    ):
        with pytest.raises(InputError, match="other settings"):
            tuning.search(other, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_after_kill_9_hyperband_resumes_and_promotes_with_weights(tmp_path):
    settings = f"tuning.Search(soc.recipe(**{TINY_RECIPE}), tuning.SearchSpace([4], [2], [0]), 'hyperband')"
    process = start_python(
        "-c", f"import tuning, sort_of_clevr as soc; tuning.search({settings}, {str(tmp_path)!r})"
    )
    try:
        wait_for((tmp_path / "trials" / "1" / "log.txt").exists, process)
    finally:
        process.kill()
        process.communicate()
    first = contents(tmp_path / "trials" / "0")
    tuning.search(tuning.Search(RECIPE, tuning.SearchSpace([4], [2], [0]), "hyperband"), tmp_path)
    assert contents(tmp_path / "trials" / "0") == first
    assert [(row["epochs"], row["promoted_from"]) for row in table(tmp_path)] == [("1", ""), ("2", "0")]
    start, promoted = (result["history"][0]["loss"] for result in read_trials(tmp_path))
    assert promoted < 0.8 * start


@pytest.mark.slow
def test_a_failed_trial_is_recorded_and_if_all_fail_the_first_cause_is_the_error(tmp_path):
    settings = tuning.Search(replace(RECIPE, learning_rate=1e30), TWO_POINTS, "random")
    with pytest.raises(DenseNetError, match=r"All 2 trials .* The first: Training diverged in epoch 1"):
        tuning.search(settings, tmp_path, workers=2)
    assert [(row["status"], row["error"][:17]) for row in table(tmp_path)] == [
        ("failed", "Training diverged")
    ] * 2


@pytest.mark.slow
def test_a_worker_from_outside_joins_a_listening_chief(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = []

    def start_worker(result, done, planned):
        if result is None:
            workers.append(start_python("-m", "apps", "tune", "--join", address, "--out", tmp_path))

    settings = tuning.Search(RECIPE, TWO_POINTS, max_trials=1)
    chief = threading.Thread(
        target=tuning.search, args=(settings, tmp_path, 0, address, start_worker), daemon=True
    )
    chief.start()
    chief.join(120)
    assert workers[0].communicate(timeout=30) == ("The search has ended.\n", "")
    assert json.loads((tmp_path / "best.json").read_text())["trials"] == 1


@pytest.mark.once
def test_a_worker_without_the_chiefs_data_takes_no_trial(tmp_path):
    search = tuning.Search(soc.recipe(data=tmp_path / "data.npz"))
    settings = asdict(search) | {"data_sha256": "0", "space": search.space.as_json()}
    with claim_folder(tmp_path / "search", "tune", settings):
        with pytest.raises(InputError, match=r"data\.npz is not a file"):
            tuning.join("127.0.0.1:1", tmp_path / "search")
        soc.generate(tmp_path / "data.npz", 0, 2, validation_scenes=1, test_scenes=1)
        with pytest.raises(InputError, match="different here"):
            tuning.join("127.0.0.1:1", tmp_path / "search")


@pytest.mark.slow
def test_two_workers_score_each_point_as_an_ordinary_run_does(tmp_path, finished_run):
    tuning.search(tuning.Search(RECIPE, tuning.SearchSpace([4], [1, 3], [0]), "random"), tmp_path, workers=2)
    trials = {trial["dilation_base"]: trial for trial in read_trials(tmp_path)}
    expected = json.loads((finished_run / "metrics.json").read_text())["history"][-1]["loss"]
    assert trials[3]["history"][-1]["loss"] == pytest.approx(expected, abs=1e-3)
    assert trials[1]["history"][-1]["loss"] != trials[3]["history"][-1]["loss"]


def processes_of(module, folder):
    """The process and parent ids of a module's running processes for one search."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if {module, str(folder)} <= set((process / "cmdline").read_text().split("\0")):
                found.append(
                    (int(process.name), int((process / "stat").read_text().rpartition(")")[2].split()[1]))
                )
    return found


def kill_when_a_trial_runs(folder, which):
    def watch():
        deadline = time.monotonic() + 200
        while not (trials := processes_of("tuning.trial", folder)) and time.monotonic() < deadline:
            time.sleep(0.1)
        os.kill(trials[0][("trial", "worker").index(which)], signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


with_processes = [pytest.mark.slow, pytest.mark.once(on="torch")]


@pytest.mark.parametrize("which", [pytest.param(each, marks=with_processes) for each in ("trial", "worker")])
def test_a_killed_trial_is_retried_on_resuming_and_a_killed_workers_at_once(tmp_path, which):
    settings = tuning.Search(RECIPE, TWO_POINTS, max_trials=1)
    kill_when_a_trial_runs(tmp_path, which)
    if which == "trial":
        with pytest.raises(DenseNetError, match="signal 9"):
            tuning.search(settings, tmp_path)
    assert tuning.search(settings, tmp_path, workers=1 if which == "trial" else 2)["trial"] == 0
    assert [row["status"] for row in table(tmp_path)] == ["completed"]


@pytest.mark.slow
@pytest.mark.once(on="torch")
def test_a_worker_whose_chief_dies_ends_and_stops_its_trial(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = ("--out", tmp_path)
    chief = start_python("-m", "apps", "tune", "--listen", address, "--workers", 0, "--epochs", 999, *options)
    try:
        wait_for((tmp_path / "run.json").exists, chief)
        worker = start_python("-m", "apps", "tune", "--join", address, *options)
        wait_for(lambda: processes_of("tuning.trial", tmp_path), worker)
    finally:
        chief.kill()
        chief.communicate()
    assert "No chief answers" in worker.communicate(timeout=60)[1] and not processes_of(
        "tuning.trial", tmp_path
    )
