"""The training loop: `model.fit` with validation, checkpoints and a stop on NaN."""

import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_densenet.errors import DivergedError
from keras_densenet.training.checkpoints import Checkpoints, Epoch
from keras_densenet.training.devices.base import ONE_DEVICE, Devices
from keras_densenet.training.devices.replicas import fit_in_place_of, fit_replica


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
    stand_in: keras.Model | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    devices: Devices = ONE_DEVICE,
    **fit_options: Any,
) -> list[Epoch]:
    """Compile and train a model, and leave it with the weights of the epoch with the highest `monitor`.

    Returns the metrics and the seconds of each epoch, including those before an interruption.

    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> options = {"y": np.ones(4), "epochs": 2, "monitor": "epoch", "verbose": 0}
    >>> use_sgd = lambda model: model.compile("sgd", "mse")
    >>> len(kd.training.fit(model, use_sgd, lambda first_epoch: np.ones(4), **options))
    2

    Args:
        batches_from: returns this process's training data, from a given epoch on.
        checkpoints: a folder that gets every finished epoch. If it holds some, training resumes.
        validate: scores the model after each epoch. `validation_data`, if given, replaces it.
        stand_in: a cheaper model with `model`'s trainable weights, which takes the steps in its place.
        devices: with several processes, only the chief validates, saves, and keeps the best weights.
        fit_options: passed on to `model.fit`.
    """
    compile_model(model)
    train = partial(_fit_stand_in, model, compile_model, stand_in) if stand_in else model.fit
    # A head on cached features is not worth distributing.
    if devices.count > 1 and len((stand_in or model).weights) == len(model.weights):
        train = partial(fit_replica, model, stand_in or model, compile_model, devices)
    if (data := fit_options.pop("validation_data", None)) is not None:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data if isinstance(data, tuple) else (data,))
        limits = {name: fit_options.pop(f"validation_{name}", None) for name in ("steps", "batch_size")}
        validate = partial(keras_scores, x=x, y=y, sample_weight=weights, **limits)
    with nullcontext(checkpoints) if checkpoints else tempfile.TemporaryDirectory() as folder:
        saved = Checkpoints(Path(folder), monitor, resume=devices.is_chief)
        first = devices.broadcast_json(max(initial_epoch, saved.restore_last(model)))
        on_chief = [*([Validation(validate)] if validate else []), saved] if devices.is_chief else []
        if first < epochs:
            train(
                batches_from(first),
                initial_epoch=first,
                epochs=epochs,
                callbacks=[StopOnDivergence(), *on_chief, *callbacks],
                **{"shuffle": False, **fit_options},
            )
        if devices.is_chief:
            saved.restore_best(model)
    return devices.broadcast_json(saved.history)


def _fit_stand_in(
    model: keras.Model,
    compile_model: Callable[[keras.Model], None],
    stand_in: keras.Model,
    batches: Any,
    **options: Any,
) -> None:
    """The two share their weights and optimizer, so checkpoints and callbacks see the whole model."""
    compile_model(stand_in)
    stand_in.optimizer = model.optimizer
    fit_in_place_of(model, stand_in, batches, **options)


def keras_scores(model: keras.Model, x: Any, **options: Any) -> dict[str, float]:
    """The loss and the metrics that the model was compiled with."""
    return model.evaluate(x, verbose=0, return_dict=True, **options)
