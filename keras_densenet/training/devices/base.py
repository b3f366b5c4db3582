"""Where a run trains. The base class is one device, and a backend's subclass is all that it can reach."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import keras
import numpy as np

from keras_densenet.data.loader import Shard
from keras_densenet.errors import InputError


class Devices:
    """`count` devices in all, in `processes` processes, of which this is number `process`."""

    count = 1
    processes = 1
    process = 0

    @property
    def is_chief(self) -> bool:
        """Whether this is the process that validates and writes files."""
        return self.process == 0

    def check_batch_size(self, size: int) -> None:
        if size % self.count:
            raise InputError(
                f"A batch of {size} does not divide among {self.count} devices. "
                f"Make the batch size a multiple of {self.count}."
            )

    @property
    def shard(self) -> Shard:
        return Shard(self.process, self.processes, self.count)

    def scope(self) -> AbstractContextManager[Any]:
        """A model built and compiled inside is copied to every device."""
        return nullcontext()

    def distributing(self, spread: bool) -> AbstractContextManager[Any]:
        """Tells the backend whether the models that run inside were built in `scope`."""
        return nullcontext()

    def replica_of(self, layer: keras.Layer) -> keras.Layer:
        return type(layer).from_config(layer.get_config())

    def broadcast_arrays(self, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Every process calls this with arrays of the same shapes, and gets the chief's."""
        return arrays

    def broadcast_json(self, content: Any) -> Any:
        """Every process calls this, and gets the chief's `content`, through JSON."""
        text = np.frombuffer(json.dumps(content).encode(), "uint8")
        (length,) = self.broadcast_arrays([np.array(len(text), "int32")])
        return json.loads(self.broadcast_arrays([np.resize(text, int(length))])[0].tobytes())

    @contextmanager
    def reporting_lost_processes(self) -> Iterator[None]:
        yield


ONE_DEVICE = Devices()
