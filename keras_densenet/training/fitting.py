"""`model.fit`, with what a long run needs: a stop on NaN, resumption and the best epoch's weights."""

import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_densenet.errors import DivergedError
from keras_densenet.training.checkpoints import Checkpoints, Epoch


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


def fit(
    model: keras.Model,
    batches_from: Callable[[int], Any],
    *,
    epochs: int,
    monitor: str,
    initial_epoch: int = 0,
    checkpoints: Path | None = None,
    validation: keras.callbacks.Callback | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **fit_options: Any,
) -> list[Epoch]:
    """Train a compiled model, and leave it with the weights of the epoch with the highest `monitor`.

    Args:
        batches_from: gives the training data for a run that starts at a given epoch.
        checkpoints: a folder that gets every finished epoch. If it holds some, training goes on.
        validation: a callback that adds scores to each epoch's logs, in place of `validation_data`.
        fit_options: passed on to `model.fit`.

    Returns:
        The metrics and the seconds of each epoch, those before an interruption included.
    """
    with tempfile.TemporaryDirectory() as scratch:
        saved = Checkpoints(checkpoints or Path(scratch), monitor)
        first = max(initial_epoch, saved.restore_last(model))
        if first < epochs:
            model.fit(
                batches_from(first),
                initial_epoch=first,
                epochs=epochs,
                callbacks=[StopOnDivergence(), *filter(None, [validation]), saved, *callbacks],
                **{"shuffle": False, **fit_options},
            )
        saved.restore_best(model)
    return saved.history
