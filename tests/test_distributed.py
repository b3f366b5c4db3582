"""Runs on several devices, each in a process of its own, since a backend fixes its devices as it starts."""

import json
import socket
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import keras_densenet as kd
import sort_of_clevr as soc
from keras_densenet.classifier.task import ClassifierTask
from keras_densenet.utils.files import load_model
from tests.helpers import TINY_RECIPE, run_python, start_python, wait_for
from tests.made_questions import TINY_QUESTIONS, made_questions, write_table

BACKEND = keras.backend.backend()
# On one device TensorFlow has fused kernels, which round differently.
CLOSENESS = 0.15 if BACKEND == "tensorflow" else 0.005
FINETUNING = {"image_size": 32, "batch_size": 8, "epochs": 2, "validation_share": 0.25}
VIRTUAL_DEVICES = """
import os, time
import keras
if os.environ.get("TWO_DEVICES"):
    import tensorflow as tf
    cpu, halves = tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(cpu, halves)
"""
PLAIN_DESCENT = f"""{VIRTUAL_DEVICES}
import contextlib
import numpy as np
import keras_densenet as kd
from tests.helpers import pixels

def weights_after_three_steps(scope):
    with scope:
        keras.utils.set_random_seed(0)
        model = kd.DenseNet((1, 1), 4, stem="small", input_shape=(8, 8, 3), classes=3)
        model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
        images = pixels(8, 8, 8, 3) * np.linspace(0.1, 1, 8).reshape(8, 1, 1, 1)  # The two shares differ.
        model.fit(images, np.arange(8) % 3, batch_size=8, epochs=3, shuffle=False, verbose=0)
        return np.concatenate([weight.ravel() for weight in model.get_weights()])

single = weights_after_three_steps(contextlib.nullcontext())
if keras.backend.backend() == "jax":
    engine = keras.distribution.DataParallel()
    assert engine.device_mesh.shape == (2,)
else:
    engine = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
np.testing.assert_allclose(weights_after_three_steps(engine.scope()), single, atol=2e-5)
"""
TINY_COMMAND = f"""{VIRTUAL_DEVICES}
import sort_of_clevr as soc
from apps import cli, progress
from keras_densenet.classifier import settings
soc.presets.PRESETS["quick"] = soc.recipe(**{TINY_RECIPE})
settings.MODELS["densenet121"] = ((1, 1), 4)
if os.environ.get("STALL"):
    progress.TrainingProgress.on_epoch_end = lambda *_: time.sleep(600)
cli.main()
"""


@pytest.fixture
def start():
    started = []

    def command(*arguments, **environment):
        started.append(start_python("-c", TINY_COMMAND, *arguments, "--distribute", **environment))
        return started[-1]

    yield command
    for process in started:
        process.kill()
        process.communicate()


def two_processes(start, *arguments, out, **followers_environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = ("--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2)
    return [
        start(*arguments, *job, "--out", out),
        start(*arguments, *job, "--out", f"{out}-unused", "--process-id", 1, **followers_environment),
    ]


def finish(process):
    messages = process.communicate(timeout=300)[1]
    assert process.returncode == 0, messages
    return messages


def assert_same_run(folder, single, untrained, closeness=CLOSENESS):
    """Adam and Muon blow up rounding errors, so the measure is how far the weights have come."""
    models = [load_model(folder / "model.keras"), load_model(single / "model.keras"), untrained]
    for kind in ("trainable_weights", "non_trainable_weights"):
        ours, theirs, start = (
            np.concatenate([weight.numpy().ravel() for weight in getattr(model, kind)]) for model in models
        )
        assert np.linalg.norm(ours - theirs) < closeness * np.linalg.norm(theirs - start), kind
    histories = [json.loads((each / "metrics.json").read_text())["history"] for each in (folder, single)]
    losses = [[(epoch["loss"], epoch["val_loss"]) for epoch in history] for history in histories]
    assert_allclose(*losses, rtol=closeness / 5)
    assert not Path(f"{folder}-unused").exists()


@pytest.mark.skipif(BACKEND == "torch", reason="refused")
@pytest.mark.slow
def test_two_devices_train_as_one_does(start, tmp_path, finished_run):
    process = start("train", "--out", tmp_path, TWO_DEVICES="1", JAX_NUM_CPU_DEVICES="2")
    assert "among 2 devices" in finish(process)
    assert_same_run(tmp_path, finished_run, soc.SortOfClevrTask(soc.recipe(**TINY_RECIPE)).build_model())


@pytest.mark.skipif(BACKEND == "torch", reason="refused")
@pytest.mark.slow
def test_a_stand_ins_steps_are_shared_out_too(start, tmp_path):
    options = ("--ternary", "--epochs", 2, "--set", "validation_scenes=25", "--out", tmp_path / "run")
    process = start("train", *options, TWO_DEVICES="1", JAX_NUM_CPU_DEVICES="2")
    task = soc.SortOfClevrTask(soc.recipe(**TINY_RECIPE, ternary=True))
    kd.training.run(task, tmp_path / "single", test=False, verbose=0)
    assert "among 2 devices" in finish(process)
    # On one device, rounding alone puts this run 4% from the same with the reference kernels.
    assert_same_run(tmp_path / "run", tmp_path / "single", task.build_model(), closeness=0.15)


@pytest.mark.skipif(BACKEND == "torch", reason="refused")
@pytest.mark.slow
def test_under_a_users_own_engine_plain_descent_gives_one_devices_weights_and_statistics():
    process = run_python("-c", PLAIN_DESCENT, TWO_DEVICES="1", JAX_NUM_CPU_DEVICES="2")
    assert process.returncode == 0, process.stderr


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX spans processes")
@pytest.mark.slow
def test_a_killed_process_ends_the_job_which_then_resumes_and_ends_as_one_device_does(
    start, tmp_path, finished_run
):
    leader, follower = two_processes(start, "train", out=tmp_path / "run", STALL="1")
    wait_for((tmp_path / "run" / "checkpoints" / "history.json").exists, leader)
    follower.kill()
    messages = leader.communicate(timeout=120)[1]
    assert leader.returncode == 1 and "has died" in messages and "Traceback" not in messages

    for process in two_processes(start, "train", out=tmp_path / "run"):
        assert "Resuming after epoch 1" in finish(process)
    assert_same_run(
        tmp_path / "run", finished_run, soc.SortOfClevrTask(soc.recipe(**TINY_RECIPE)).build_model()
    )


@pytest.mark.skipif(BACKEND == "torch", reason="refused")
@pytest.mark.slow
def test_finetuning_is_shared_out_too(start, tmp_path, photo_folder, tiny_weights):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in FINETUNING.items()]
    command, out = ("finetune", photo_folder, "--weights", tiny_weights, *options), tmp_path / "run"
    if BACKEND == "jax":
        processes = two_processes(start, *command, out=out)
    else:
        processes = [start(*command, "--out", out, TWO_DEVICES="1")]
    kd.finetune(photo_folder, tmp_path / "single", weights=tiny_weights, verbose=0, **FINETUNING)
    for process in processes:
        assert "among 2 devices" in finish(process)
    untrained = ClassifierTask(photo_folder, kd.Finetuning(weights=tiny_weights, **FINETUNING)).build_model()
    assert_same_run(out, tmp_path / "single", untrained)


@pytest.mark.skipif(BACKEND != "torch", reason="the others distribute")
def test_torch_names_the_backends_that_distribute():
    with pytest.raises(kd.InputError, match="jax or tensorflow"):
        kd.all_devices()


@pytest.mark.skipif(BACKEND == "torch", reason="refused")
@pytest.mark.slow
def test_two_devices_each_pair_questions_with_their_own_images(start, tmp_path):
    settings = [f"--set={name}={value}" for name, value in TINY_QUESTIONS.items()]
    options = ("--data", write_table(tmp_path, made_questions(tmp_path)), "--out", tmp_path / "run")
    assert "among 2 devices" in finish(
        start("train", *options, *settings, TWO_DEVICES="1", JAX_NUM_CPU_DEVICES="2")
    )
    results = json.loads((tmp_path / "run/metrics.json").read_text())
    # With one device's questions paired wrongly, a quarter of the training answers would be wrong.
    assert results["history"][-1]["accuracy"] > 0.85 and results["test"]["accuracy"] == 1
