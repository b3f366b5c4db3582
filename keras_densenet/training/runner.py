"""`run`, through which every task trains: it owns the folder, resuming, devices and metrics.json."""

import platform
import shutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import keras

import keras_densenet
from keras_densenet.errors import InputError
from keras_densenet.training.checkpoints import Epoch, best_epoch
from keras_densenet.training.devices import ONE_DEVICE, Devices
from keras_densenet.training.folders import CHECKPOINTS, claim_folder, differences
from keras_densenet.training.loop import fit
from keras_densenet.training.memory_estimate import check_memory
from keras_densenet.training.task import Task
from keras_densenet.training.tensorboard_log import TensorBoardLog
from keras_densenet.utils.files import read_json, save_model, write_json
from keras_densenet.utils.plots import draw_curves
from keras_densenet.utils.types import PathLike

RESULTS = "metrics.json"


def run(
    task: Task,
    out: PathLike,
    *,
    model: keras.Model | None = None,
    test: bool = True,
    logs: Path | None = None,
    devices: Devices = ONE_DEVICE,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **fit_options: Any,
) -> dict[str, Any]:
    """Train a task in the folder `out`, and return what metrics.json holds.

    Called again with the same task and folder, it resumes after the last finished epoch.

    >>> task = soc.SortOfClevrTask(soc.recipe("quick", epochs=1, train_scenes=16))
    >>> kd.training.run(task, "runs/task", verbose=0)["best_epoch"]
    1

    Args:
        model: the model to train, in place of a new one from the task.
        test: whether to call the task's `report`. A trial must not see the test split.
        logs: the folder for TensorBoard's logs; by default, `out`/tensorboard.
        devices: `keras_densenet.all_devices()`, for data parallelism. Only process 0 writes files.
        fit_options: passed on to `model.fit`. `x` and `validation_data` replace the task's own data.
    """
    folder = Path(out)
    task = task.for_folder(folder)
    identity = task.identity()
    devices.check_batch_size(task.settings.batch_size)
    with devices.reporting_lost_processes():
        if unequal := differences(devices.broadcast_json(identity), identity):
            raise InputError(f"Process 0 has other settings ({unequal}). Give every process the same.")
        if not devices.broadcast_json(is_finished(folder)):
            # Before the folder is made, since either may refuse the settings.
            task.check(folder)
            model = model or task.build_model()
            check_memory(model, min(task.settings.batch_size, task.training_examples), devices.processes)
        with claim_folder(folder, task.kind, identity) if devices.is_chief else nullcontext():
            if not devices.broadcast_json(is_finished(folder)):
                if devices.is_chief:
                    task.start(folder)
                log = TensorBoardLog(logs or folder / "tensorboard", asdict(task.settings))
                fit_options["callbacks"] = [log, *callbacks] if devices.is_chief else callbacks
                history = _train(task, model, folder / CHECKPOINTS, devices, **fit_options)
                if devices.is_chief:
                    _write_results(task, model, folder, history, test)
            if not devices.is_chief:
                return devices.broadcast_json(None)
            shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
            return devices.broadcast_json(read_results(folder))


def _train(
    task: Task,
    model: keras.Model,
    checkpoints: Path,
    devices: Devices,
    x: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    **options: Any,
) -> list[Epoch]:
    """Each phase starts from the best epoch so far, and the best of all is left in the model."""
    history: list[Epoch] = []
    steps = steps_per_epoch or (task.steps_per_epoch if x is None else len(x))
    for phase in task.phases(model, devices.shard):
        if not (epochs := range(max(phase.epochs.start, initial_epoch), phase.epochs.stop)):
            continue
        before = model.get_weights()
        for layer in phase.frozen:
            layer.trainable = False
        history += fit(
            model,
            partial(task.compile, learning_rate=phase.learning_rate, steps=steps * len(epochs)),
            partial(phase.batches or task.batches, shard=devices.shard)
            if x is None
            else lambda first_epoch: x,
            initial_epoch=epochs.start,
            epochs=epochs.stop,
            steps_per_epoch=steps if x is None else steps_per_epoch,
            monitor=f"val_{task.score}",
            validate=phase.validate or task.validate,
            stand_in=phase.stand_in if x is None else None,
            checkpoints=checkpoints / phase.name,
            devices=devices,
            **options,
        )
        for layer in phase.frozen:
            layer.trainable = True
        if best_epoch(history, f"val_{task.score}")["epoch"] <= epochs.start:
            model.set_weights(before)
    return history


def _write_results(task: Task, model: keras.Model, folder: Path, history: list[Epoch], test: bool) -> None:
    best = best_epoch(history, f"val_{task.score}")
    task.finish(model)
    save_model(model, folder / "model.keras")
    draw_curves(folder / "curves.png", history, task.curves, best["epoch"])
    validation = {name[4:]: best[name] for name in best if name.startswith("val_") and name != "val_loss"}
    results = {
        "validation": validation,
        **(task.report(model, folder) if test else {}),
        "best_epoch": best["epoch"],
        "parameters": model.count_params(),
        "training_seconds": sum(epoch["seconds"] for epoch in history),
        "seed": task.settings.seed,
        **provenance(),
        "settings": asdict(task.settings),
        "history": history,
    }
    write_json(folder / RESULTS, results)


def is_finished(folder: Path) -> bool:
    """metrics.json is written last, so it marks a finished run."""
    return (folder / RESULTS).exists()


def read_results(folder: Path) -> dict[str, Any]:
    results = read_json(folder / RESULTS)
    if not isinstance(results, dict) or not results.keys() >= {"validation", "best_epoch", "settings"}:
        raise InputError(f"{folder / RESULTS} is not a run's results. Restore it, or name another folder.")
    return results


def provenance() -> dict[str, Any]:
    """The backend and the versions that a result was obtained with."""
    backend = keras.backend.backend()
    versions = {
        "python": platform.python_version(),
        "keras-densenet": keras_densenet.__version__,
        "keras": keras.version(),
        backend: sys.modules[backend].__version__,
    }
    return {"backend": backend, "versions": versions}
