"""Where a run trains. The base class is one device; a backend's subclass is all that it can reach."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import keras
import numpy as np

from keras_densenet.errors import InputError


class Devices:
    """`count` devices in all, in `processes` processes, of which this is number `process`."""

    count = 1
    processes = 1
    process = 0

    @property
    def leads(self) -> bool:
        """Whether this is the process that validates and writes files."""
        return self.process == 0

    def check_batch_size(self, size: int) -> None:
        if size % self.count:
            raise InputError(
                f"A batch of {size} does not divide among {self.count} devices. "
                f"Make the batch size a multiple of {self.count}."
            )

    def rounded_up(self, size: int) -> int:
        """The least batch of at least that size that the devices can share."""
        return size + -size % self.count

    def scope(self) -> AbstractContextManager[Any]:
        """A model built and compiled inside is copied to every device."""
        return nullcontext()

    def spreading_batches(self, spread: bool) -> AbstractContextManager[Any]:
        """Says whether the models that run inside are ones from `scope`."""
        return nullcontext()

    def replica_of(self, layer: keras.Layer) -> keras.Layer:
        return type(layer).from_config(layer.get_config())

    def arrays_from_leader(self, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Every process calls this with arrays of the same shapes, and gets the leader's."""
        return arrays

    def from_leader(self, content: Any) -> Any:
        """Every process calls this, and gets what the leader gave, as JSON carries it."""
        text = np.frombuffer(json.dumps(content).encode(), "uint8")
        (length,) = self.arrays_from_leader([np.array(len(text), "int32")])
        return json.loads(self.arrays_from_leader([np.resize(text, int(length))])[0].tobytes())

    @contextmanager
    def reporting_lost_processes(self) -> Iterator[None]:
        yield


ONE_DEVICE = Devices()
