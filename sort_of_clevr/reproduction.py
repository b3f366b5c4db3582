"""Running a protocol: every model for every seed, each as an ordinary run in a folder of its own."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras

from keras_densenet.training import CHECKPOINTS, claim_folder, epochs_done, is_finished, read_results
from keras_densenet.utils.files import read_json
from keras_densenet.utils.types import PathLike
from sort_of_clevr.comparison import write_comparison
from sort_of_clevr.protocols import Protocol
from sort_of_clevr.recipes import EVALUATION_BATCH_SIZE, Recipe
from sort_of_clevr.runs import train

TIMING_SECONDS = 1.0


def reproduce(
    protocol: Protocol,
    out: PathLike,
    announce: Callable[[int, float], None] = lambda runs, seconds: None,
    callbacks: Callable[[Recipe], Sequence[keras.callbacks.Callback]] = lambda recipe: (),
) -> dict[str, Any]:
    """Train and test every run, and write results.json, results.md and results.png. Returns the first.

    Called again with the same protocol and folder, it goes on from the last finished epoch.

    Args:
        announce: called before any training, with the number of runs left and the seconds expected.
        callbacks: gives the callbacks for a run.
    """
    folder = Path(out)
    folders = {run: folder / run.model / f"seed-{run.seed}" for run in protocol.runs()}
    with claim_folder(folder, "reproduce", asdict(protocol)):
        left = {run: own for run, own in folders.items() if not is_finished(own)}
        if left:
            announce(len(left), _expected_seconds(left))
        for run, own in left.items():
            train(run, own, callbacks(run), verbose=0)
            keras.utils.clear_session()
        if not (folder / "results.json").exists():
            write_comparison(folder, protocol, [read_results(own) for own in folders.values()])
        return read_json(folder / "results.json")


def _expected_seconds(runs: dict[Recipe, Path]) -> float:
    """From a few steps of each model on this machine."""
    timed = {model: _time_steps(run) for model, run in {run.model: run for run in runs}.items()}
    total = 0.0
    for run, own in runs.items():
        start, step, evaluation = timed[run.model]
        epochs = run.epochs - epochs_done(own / CHECKPOINTS)
        evaluated = (epochs * run.validation_scenes + run.test_scenes) / EVALUATION_BATCH_SIZE
        total += start + epochs * run.steps_per_epoch * step + evaluated * evaluation
    return total


def _time_steps(recipe: Recipe) -> tuple[float, float, float]:
    """The seconds to build and compile, for a training step, and for a batch of validation."""
    began = time.monotonic()
    model = recipe.build_model()
    recipe.compile(model, recipe.steps_per_epoch)
    training, validation = (
        next(recipe.split(name).epoch(0).as_numpy_iterator()) for name in ("train", "validation")
    )
    calls = (lambda: model.train_on_batch(*training), lambda: model.test_on_batch(*validation))
    for call in calls:
        call()
    return time.monotonic() - began, _seconds_a_call(calls[0]), _seconds_a_call(calls[1])


def _seconds_a_call(call: Callable[[], object]) -> float:
    began, count = time.monotonic(), 0
    while (elapsed := time.monotonic() - began) < TIMING_SECONDS:
        call()
        count += 1
    return elapsed / count
