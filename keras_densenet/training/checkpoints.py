"""Checkpoints of a run's last and best epoch."""

import math
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_densenet.errors import InputError, first_line
from keras_densenet.utils.files import atomically, read_json, write_json

type Epoch = dict[str, Any]

INDEX = "history.json"


def best_epoch(history: list[Epoch], monitor: str) -> Epoch:
    """The epoch with the highest score; among equals, the one trained longest."""
    return max(history, key=lambda epoch: (epoch[monitor], epoch["epoch"]))


def epochs_done(folder: Path) -> int:
    """How many epochs a folder of checkpoints holds."""
    return len(read_json(folder / INDEX)) if (folder / INDEX).exists() else 0


class Checkpoints(keras.callbacks.Callback):
    """Saves weights and optimizer after each epoch.

    Keras's `BackupAndRestore` overwrites in place and forgets the best score. Here each epoch has
    a file of its own, and counts only once history.json, replaced in one step, lists it. It is an
    .npz because HDF5, which `save_weights` writes, crashes the process when the disk fills up.
    """

    def __init__(self, folder: Path, monitor: str, resume: bool = True) -> None:
        super().__init__()
        self._folder = folder
        self._monitor = monitor
        self._index = folder / INDEX
        self.history: list[Epoch] = read_json(self._index) if resume and self._index.exists() else []

    def restore_last(self, model: keras.Model) -> int:
        """Load the last finished epoch, if any, and return the number of epochs done."""
        if not self.history:
            return 0
        self._load(model, self.history[-1])
        return int(self.history[-1]["epoch"])

    def restore_best(self, model: keras.Model) -> None:
        self._load(model, best_epoch(self.history, self._monitor))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._began = time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        record = {"epoch": epoch + 1, "seconds": time.monotonic() - self._began}
        record |= {name: float(value) for name, value in logs.items()}
        best = best_epoch(self.history or [record], self._monitor)[self._monitor]
        if math.isclose(record[self._monitor], best, rel_tol=1e-6):  # Rounding must not decide a tie.
            record[self._monitor] = best
        with atomically(self._file(record)) as temporary:
            np.savez(temporary, *get_state(self.model))
        self.history.append(record)
        write_json(self._index, self.history)
        needed = {self._file(record), self._file(best_epoch(self.history, self._monitor))}
        for stale in set(self._folder.glob("epoch-*.npz")) - needed:
            stale.unlink()

    def _file(self, epoch: Epoch) -> Path:
        return self._folder / f"epoch-{epoch['epoch']}.npz"

    def _load(self, model: keras.Model, epoch: Epoch) -> None:
        try:
            with np.load(self._file(epoch), allow_pickle=False) as arrays:
                set_state(model, list(arrays.values()))
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"The checkpoint {self._file(epoch)} does not load: {first_line(error)}. "
                f"Remove {self._folder} to train from the start."
            ) from error


def get_state(model: keras.Model) -> list[np.ndarray]:
    """The model's and the optimizer's variables, in an order that all backends share."""
    return [variable.numpy() for variable in _variables(model)]


def set_state(model: keras.Model, arrays: Sequence[np.ndarray]) -> None:
    for variable, array in zip(_variables(model), arrays, strict=True):
        variable.assign(array)


def _variables(model: keras.Model) -> list[keras.Variable]:
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    return [*model.weights, *model.optimizer.variables]
