"""`model.fit`, with what a long run needs: a stop on NaN, resumption and the best epoch's weights."""

import math
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_densenet.errors import DivergedError
from keras_densenet.training.checkpoints import Checkpoints, Epoch
from keras_densenet.training.devices.base import ONE_DEVICE, Devices
from keras_densenet.training.replicas import fit_replica


class StopOnDivergence(keras.callbacks.Callback):
    """Raises where Keras's `TerminateOnNaN` would return as though training had finished."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            self._stop(f"the loss became {logs['loss']}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # Some ReLU kernels turn NaN into 0, which leaves the loss of a ruined model finite.
        if not all(np.isfinite(weight).all() for weight in self.model.get_weights()):
            self._stop("weights became NaN or infinite")

    def _stop(self, cause: str) -> None:
        raise DivergedError(f"Training diverged in epoch {self._epoch}: {cause}. Try a lower learning rate.")


class Validation(keras.callbacks.Callback):
    """Adds a function's scores of the model to each epoch's logs."""

    def __init__(self, validate: Callable[[keras.Model], dict[str, float]]) -> None:
        super().__init__()
        self._validate = validate

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs |= {f"val_{name}": score for name, score in self._validate(self.model).items()}


def fit(
    model: keras.Model,
    compile_model: Callable[[keras.Model], None],
    batches_from: Callable[[int], Any],
    *,
    epochs: int,
    monitor: str,
    initial_epoch: int = 0,
    checkpoints: Path | None = None,
    validate: Callable[[keras.Model], dict[str, float]] | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    devices: Devices = ONE_DEVICE,
    **fit_options: Any,
) -> list[Epoch]:
    """Compile and train a model, and leave it with the weights of the epoch with the highest `monitor`.

    Args:
        batches_from: gives this process's training data for a run that starts at a given epoch.
        checkpoints: a folder that gets every finished epoch. If it holds some, training goes on.
        validate: scores the model after each epoch, in place of `validation_data`.
        devices: with several processes, only the leader validates, saves, and keeps the best weights.
        fit_options: passed on to `model.fit`.

    Returns:
        The metrics and the seconds of each epoch, those before an interruption included.
    """
    compile_model(model)
    train = model.fit
    if devices.count > 1:
        train = partial(fit_replica, model, compile_model, devices)
        if (data := fit_options.pop("validation_data", None)) is not None:
            validate = partial(keras.Model.evaluate, x=data, verbose=0, return_dict=True)
    with tempfile.TemporaryDirectory() as scratch:
        saved = Checkpoints(checkpoints if checkpoints and devices.leads else Path(scratch), monitor)
        first = devices.from_leader(max(initial_epoch, saved.restore_last(model)))
        leaders = [*([Validation(validate)] if validate else []), saved] if devices.leads else []
        if first < epochs:
            train(
                batches_from(first),
                initial_epoch=first,
                epochs=epochs,
                callbacks=[StopOnDivergence(), *leaders, *callbacks],
                **{"shuffle": False, **fit_options},
            )
        if devices.leads:
            saved.restore_best(model)
    return devices.from_leader(saved.history)
