"""One trial, in a process of its own, so that its memory is freed and its crash ends nothing else."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import keras_tuner

from keras_densenet.errors import WriteError, first_line
from keras_densenet.training.devices import is_out_of_memory
from keras_densenet.training.folders import CHECKPOINTS, write_manifest
from keras_densenet.training.runner import read_results
from keras_densenet.utils.files import load_model, read_json, write_json
from keras_densenet.utils.processes import ENDED_BY_SIGNAL, cause_of_exit, child_process, exit_with_parent
from tuning.settings import stored_hypermodel
from tuning.space import decoded

# The exit status of a trial that could not write. That says nothing about its values, so it is no result.
MACHINE_FAULT = 74
OUT_OF_MEMORY = "the trial ran out of memory"
HEARTBEAT_SECONDS = 3


def trial_folder(folder: Path, trial_id: str | int) -> Path:
    return folder / "trials" / str(int(trial_id))


def run_trial(
    folder: Path, trial_id: str, values: dict[str, Any], is_ours: Callable[[], bool]
) -> dict[str, Any] | None:
    """Train a trial, unless it has finished, and return its result.json.

    `is_ours` is asked every few seconds. If it says no, the trial is stopped, and the result is None.
    """
    own = trial_folder(folder, trial_id)
    if not (own / "result.json").exists():
        write_json(own / "values.json", values)
        began, log = time.monotonic(), own / "log.txt"
        environment = {"KERAS_BACKEND": keras.backend.backend()}
        if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():  # As the commands do.
            environment |= {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "3000"}
        with child_process("tuning.trial", (folder, trial_id), log, environment) as process:
            while process.poll() is None:
                if not is_ours():
                    return None
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(HEARTBEAT_SECONDS)
        failed = process.returncode
        if failed == MACHINE_FAULT:
            raise WriteError(
                f"Cannot write in {own}: the disk is full or read-only. Fix that, then repeat the command."
            )
        parent = values.get("tuner/trial_id")
        result = {
            "trial": int(trial_id),
            **{name: decoded(value) for name, value in values.items() if not name.startswith("tuner/")},
            "promoted_from": None if parent is None else int(parent),
            **({"error": cause_of_exit(process, log)} if failed else _outcome(read_results(own))),
            "seconds": time.monotonic() - began,
        }
        write_json(own / "result.json", result)
    result = read_json(own / "result.json")
    if not was_killed(result):
        shutil.rmtree(own / CHECKPOINTS, ignore_errors=True)
    (own / "values.json").unlink(missing_ok=True)
    return result


def was_killed(result: dict[str, Any]) -> bool:
    """Whether a signal or a lack of memory ended a trial, which says nothing about its values."""
    return result.get("error", "").startswith((ENDED_BY_SIGNAL, OUT_OF_MEMORY))


def _outcome(results: dict[str, Any]) -> dict[str, Any]:
    kept = {name: results[name] for name in ("parameters", "validation", "history")}
    return {"epochs": results["history"][-1]["epoch"], **kept}


def _train(folder: Path, trial_id: str) -> None:
    own = trial_folder(folder, trial_id)
    hypermodel = stored_hypermodel(folder)
    hp = keras_tuner.HyperParameters()
    hp.values = read_json(own / "values.json")
    model, epochs = hypermodel.build(hp), hp.values.get("tuner/epochs")
    if parent := hp.values.get("tuner/trial_id"):
        model.set_weights(load_model(trial_folder(folder, parent) / "model.keras").get_weights())
    # The folder already holds this trial's log and values, for which `run` would refuse it.
    task = hypermodel.task_for(hp, epochs)
    write_manifest(own, task.kind, task.identity())
    options = {"initial_epoch": hp.values.get("tuner/initial_epoch", 0), "verbose": 2}
    hypermodel.fit(hp, model, epochs=epochs, out=own, logs=folder / "tensorboard" / own.name, **options)


if __name__ == "__main__":
    exit_with_parent()
    try:
        _train(Path(sys.argv[1]), sys.argv[2])
    except Exception as error:
        with contextlib.suppress(OSError):  # The log may lie on a full disk too.
            traceback.print_exc()
            print(
                OUT_OF_MEMORY if is_out_of_memory(error) else first_line(error), file=sys.stderr, flush=True
            )
        os._exit(MACHINE_FAULT if isinstance(error, OSError) else 1)
