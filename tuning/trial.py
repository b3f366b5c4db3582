"""One trial, in a process of its own: its memory is given back, and its crash ends nothing else."""

import contextlib
import errno
import os
import shutil
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import keras
from tensorboard.plugins.hparams import api as hparams

from keras_densenet.errors import WriteError, first_line
from keras_densenet.training.checkpoints import best_epoch
from keras_densenet.utils.files import load_model, read_json, save_model, write_json
from keras_densenet.utils.processes import cause_of_exit, child_process, exit_with_parent
from sort_of_clevr import runs
from tuning.settings import Search, trial_folder
from tuning.space import HYPERPARAMETERS

# The exit status of a trial that could not write. That says nothing about its values, so it is no result.
MACHINE_FAULT = 74


def run_trial(folder: Path, trial_id: str, values: dict[str, Any]) -> dict[str, Any]:
    """Train a trial, unless it has finished, and return its result.json."""
    own = trial_folder(folder, trial_id)
    if not (own / "result.json").exists():
        write_json(own / "values.json", values)
        began, log = time.monotonic(), own / "log.txt"
        environment = {"KERAS_BACKEND": keras.backend.backend()}
        with child_process("tuning.trial", (folder, trial_id), log, environment) as process:
            failed = process.wait()
        if failed == MACHINE_FAULT:
            raise WriteError(
                f"Cannot write in {own}: the disk is full or read-only. Mend that, then repeat the command."
            )
        outcome = {"error": cause_of_exit(process, log)} if failed else read_json(own / "outcome.json")
        write_json(
            own / "result.json",
            {"trial": int(trial_id), **_describe(values), **outcome, "seconds": time.monotonic() - began},
        )
    shutil.rmtree(own / "checkpoints", ignore_errors=True)
    for handover in ("values.json", "outcome.json"):
        (own / handover).unlink(missing_ok=True)
    return read_json(own / "result.json")


def _describe(values: dict[str, Any]) -> dict[str, Any]:
    parent = values.get("tuner/trial_id")
    return {name: values[name] for name in HYPERPARAMETERS} | {
        "promoted_from": None if parent is None else int(parent)
    }


def _train(folder: Path, trial_id: str) -> dict[str, Any]:
    own = trial_folder(folder, trial_id)
    values = read_json(own / "values.json")
    recipe = Search.stored_in(folder).recipe.changed(**{name: values[name] for name in HYPERPARAMETERS})
    model = recipe.build_model()
    if "tuner/trial_id" in values:
        model.set_weights(
            load_model(trial_folder(folder, values["tuner/trial_id"]) / "model.keras").get_weights()
        )

    logs = str(folder / "tensorboard" / own.name)
    history = runs.fit(
        model,
        recipe,
        epochs=values.get("tuner/epochs", recipe.epochs),
        initial_epoch=values.get("tuner/initial_epoch", 0),
        checkpoints=own / "checkpoints",
        callbacks=[
            keras.callbacks.TensorBoard(logs, write_graph=False),
            hparams.KerasCallback(logs, {name: values[name] for name in HYPERPARAMETERS}, trial_id=own.name),
        ],
        verbose=2,
    )
    save_model(model, own / "model.keras")
    return {
        "epochs": history[-1]["epoch"],
        "parameters": model.count_params(),
        "validation": runs.validation_scores(best_epoch(history, runs.MONITOR)),
        "history": history,
    }


if __name__ == "__main__":
    exit_with_parent()
    search_folder, own_id = Path(sys.argv[1]), sys.argv[2]
    try:
        write_json(trial_folder(search_folder, own_id) / "outcome.json", _train(search_folder, own_id))
    except Exception as error:
        # TensorBoard's writer reports a full disk in words alone. The log may lie on that disk too.
        unwritable = isinstance(error, OSError) or os.strerror(errno.ENOSPC) in str(error)
        with contextlib.suppress(OSError):
            traceback.print_exc()
            print(first_line(error), file=sys.stderr, flush=True)
        os._exit(MACHINE_FAULT if unwritable else 1)
