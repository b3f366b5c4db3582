"""`model.fit` on several devices.

The steps are taken by a replica that is spread over them. The model itself stays on one device and gets
the replica's state after each epoch. So validation, checkpoints and saved files are those of any other run.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_densenet.models.inspection import as_functional
from keras_densenet.training.devices.base import Devices
from keras_densenet.training.state import get_state, set_state


def fit_replica(
    model: keras.Model,
    compile_model: Callable[[keras.Model], None],
    devices: Devices,
    batches: Any,
    callbacks: Sequence[keras.callbacks.Callback],
    verbose: int | str = "auto",
    **fit_options: Any,
) -> None:
    """Train from the leader's weights and optimizer state. The callbacks see `model`."""
    state = devices.arrays_from_leader(get_state(model))
    # JAX insists that every process makes the same initial weights.
    keras.utils.set_random_seed(devices.from_leader(random.getrandbits(32)))
    with devices.scope():
        replica = keras.models.clone_model(as_functional(model), clone_function=devices.replica_of)
        compile_model(replica)
        set_state(replica, state)

    class Relay(keras.callbacks.CallbackList):
        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            with devices.spreading_batches(False):
                set_state(model, get_state(replica))
                super().on_epoch_end(epoch, logs)

    progress = {"verbose": verbose, "epochs": fit_options["epochs"], "steps": fit_options["steps_per_epoch"]}
    relay = Relay(callbacks, add_history=True, add_progbar=verbose != 0, model=model, **progress)
    replica.history = None  # `fit` returns it, and the callback that keeps one serves `model`.
    with devices.spreading_batches(True):
        replica.fit(batches, callbacks=relay, **fit_options)
