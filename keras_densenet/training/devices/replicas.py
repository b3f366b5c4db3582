"""`model.fit` on several devices.

A distributed copy of the model takes the steps. The model itself stays on one device, and gets the copy's
state after each epoch. So validation, checkpoints and saved files are the same as in any other run.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import keras

from keras_densenet.models.graphs import as_functional
from keras_densenet.training.checkpoints import get_state, set_state
from keras_densenet.training.devices.base import Devices


def fit_replica(
    model: keras.Model,
    template: keras.Model,
    compile_model: Callable[[keras.Model], None],
    devices: Devices,
    batches: Any,
    **fit_options: Any,
) -> None:
    """Train a copy of `template` from the chief's weights and optimizer state. The callbacks see `model`."""
    state = devices.broadcast_arrays(get_state(model))
    # JAX insists that every process makes the same initial weights.
    keras.utils.set_random_seed(devices.broadcast_json(random.getrandbits(32)))
    with devices.scope():
        replica = keras.models.clone_model(as_functional(template), clone_function=devices.replica_of)
        compile_model(replica)
        set_state(replica, state)

    @contextmanager
    def synchronized() -> Iterator[None]:
        with devices.distributing(False):
            set_state(model, get_state(replica))
            yield
            state = devices.broadcast_arrays(get_state(model))  # Validation may re-estimate statistics.
        set_state(replica, state)

    with devices.distributing(True):
        fit_in_place_of(model, replica, batches, around_epoch_end=synchronized, **fit_options)


def fit_in_place_of(
    model: keras.Model,
    stand_in: keras.Model,
    batches: Any,
    callbacks: Sequence[keras.callbacks.Callback],
    verbose: int | str = "auto",
    around_epoch_end: Callable[[], AbstractContextManager[None]] = nullcontext,
    **fit_options: Any,
) -> None:
    """`stand_in.fit`, with callbacks that see `model`."""

    class Relay(keras.callbacks.CallbackList):
        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            with around_epoch_end():
                super().on_epoch_end(epoch, logs)

    progress = {"verbose": verbose, "epochs": fit_options["epochs"], "steps": fit_options["steps_per_epoch"]}
    relay = Relay(callbacks, add_history=True, add_progbar=verbose != 0, model=model, **progress)
    stand_in.history = None  # `fit` returns it, and the callback that keeps one serves `model`.
    stand_in.fit(batches, callbacks=relay, **fit_options)
