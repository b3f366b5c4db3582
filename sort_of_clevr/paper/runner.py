"""Running a protocol: every model for every seed, each as an ordinary run in a folder of its own."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras

from keras_densenet.training import run
from keras_densenet.training.checkpoints import epochs_done
from keras_densenet.training.folders import CHECKPOINTS, claim_folder, has_begun, read_settings
from keras_densenet.training.runner import is_finished, read_results
from keras_densenet.utils.files import read_json
from keras_densenet.utils.types import PathLike
from sort_of_clevr.paper.protocols import Protocol
from sort_of_clevr.paper.table import write_comparison
from sort_of_clevr.presets import Recipe
from sort_of_clevr.task import EVALUATION_BATCH_SIZE, SortOfClevrTask

TIMING_SECONDS = 1.0


def reproduce(
    protocol: Protocol,
    out: PathLike,
    announce: Callable[[int, float], None] = lambda runs, seconds: None,
    callbacks: Callable[[Recipe], Sequence[keras.callbacks.Callback]] = lambda recipe: (),
) -> dict[str, Any]:
    """Train and test every run, and write results.json, results.md and results.png. Returns the first.

    Called again with the same protocol and folder, it resumes after the last finished epoch.

    >>> soc.reproduce(soc.protocol("reduced"), "runs/table")["models"]["cnn-mlp"]["paper"]  # doctest: +SKIP

    Args:
        announce: called before any training, with the number of runs left and the seconds expected.
        callbacks: returns the Keras callbacks for a run.
    """
    folder = Path(out)
    if has_begun(folder) and "per_model" not in read_settings(folder, "reproduce"):
        protocol = replace(protocol, per_model=None)  # In release 0.1.0, all models had one recipe.
    folders = {recipe: folder / recipe.model / f"seed-{recipe.seed}" for recipe in protocol.runs()}
    with claim_folder(folder, "reproduce", asdict(protocol)):
        left = {recipe: own for recipe, own in folders.items() if not is_finished(own)}
        if left:
            announce(len(left), _expected_seconds(left))
        for recipe, own in left.items():
            run(SortOfClevrTask(recipe), own, callbacks=callbacks(recipe), verbose=0)
            keras.utils.clear_session()
        if not (folder / "results.json").exists():
            write_comparison(folder, protocol, [read_results(own) for own in folders.values()])
        return read_json(folder / "results.json")


def _expected_seconds(runs: dict[Recipe, Path]) -> float:
    """An estimate from a few steps of each model on this machine."""
    tasks = {recipe.model: SortOfClevrTask(recipe) for recipe in runs}
    timed = {model: _time_steps(task) for model, task in tasks.items()}
    total = 0.0
    for recipe, own in runs.items():
        (start, step, evaluation), task = timed[recipe.model], tasks[recipe.model]
        epochs = recipe.epochs - epochs_done(own / CHECKPOINTS)
        scenes = epochs * task.settings.validation_scenes + task.settings.test_scenes
        total += start + epochs * task.steps_per_epoch * step + scenes / EVALUATION_BATCH_SIZE * evaluation
    return total


def _time_steps(task: SortOfClevrTask) -> tuple[float, float, float]:
    """The seconds to build and compile, for a training step, and for a batch of validation."""
    began = time.monotonic()
    model = task.build_model()
    task.compile(model, task.settings.learning_rate, task.steps_per_epoch)
    training, validation = (
        next(task.split(name).epoch(0).as_numpy_iterator()) for name in ("train", "validation")
    )
    calls = (lambda: model.train_on_batch(*training), lambda: model.test_on_batch(*validation))
    for call in calls:
        call()
    return time.monotonic() - began, _seconds_per_call(calls[0]), _seconds_per_call(calls[1])


def _seconds_per_call(call: Callable[[], object]) -> float:
    began, count = time.monotonic(), 0
    while (elapsed := time.monotonic() - began) < TIMING_SECONDS:
        call()
        count += 1
    return elapsed / count
