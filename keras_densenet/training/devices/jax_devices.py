"""Data parallelism through `keras.distribution`. XLA itself takes statistics over the whole batch."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import keras
import numpy as np
from jax.experimental import multihost_utils

from keras_densenet.errors import DenseNetError, InputError, first_line
from keras_densenet.training.devices.base import Devices
from keras_densenet.utils.processes import parse_address

JOIN_SECONDS = 300
HEARTBEAT_SECONDS = 30
LEAVE_SECONDS = 10


class JaxDevices(Devices):
    def __init__(self, coordinator: str | None, processes: int, process: int) -> None:
        self.processes, self.process = processes, process
        if coordinator:
            self._join(coordinator)
        self.count = jax.device_count()
        self._distribution = keras.distribution.DataParallel(auto_shard_dataset=False)
        # The first exchange opens the connections, and waits only half a minute for a process that is busy.
        with self.reporting_lost_processes():
            self.broadcast_json(None)
            if processes > 1 and len({len(jax.local_devices(index)) for index in range(processes)}) > 1:
                raise InputError("The processes have different numbers of devices. Give each equally many.")

    def _join(self, coordinator: str) -> None:
        host, port = parse_address(coordinator)
        if self.is_chief:
            try:  # JAX would crash on an address that it cannot have.
                family, *_, address = socket.getaddrinfo(host.strip("[]"), port)[0]
                socket.create_server(address, family=family).close()
            except OSError as error:
                raise InputError(
                    f"Cannot listen at {coordinator}: {error.strerror}. "
                    "Name a free port at an address of process 0's machine."
                ) from error
        try:
            jax.distributed.initialize(
                coordinator,
                self.processes,
                self.process,
                cluster_detection_method="deactivate",
                initialization_timeout=JOIN_SECONDS,
                heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
                shutdown_timeout_seconds=LEAVE_SECONDS,
                coordinator_bind_address=coordinator,  # JAX's default is every address of the machine.
            )
        except RuntimeError as error:
            raise DenseNetError(f"Cannot join the job at {coordinator}: {first_line(error)}.") from error

    def scope(self) -> AbstractContextManager[Any]:
        return self._distribution.scope()

    @contextmanager
    def distributing(self, spread: bool) -> Iterator[None]:
        before = keras.distribution.distribution()
        keras.distribution.set_distribution(self._distribution if spread else None)
        try:
            yield
        finally:
            keras.distribution.set_distribution(before)

    def broadcast_arrays(self, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return multihost_utils.broadcast_one_to_all(list(arrays)) if self.processes > 1 else arrays

    @contextmanager
    def reporting_lost_processes(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RuntimeError) as error:
            # JAX has no class of error for this; Gloo and NCCL are the libraries that carry its messages.
            if self.processes == 1 or not any(name in str(error).lower() for name in ("gloo", "nccl")):
                raise
            raise DenseNetError(
                "Another process of this job has died or stopped. Repeat the command in each to resume."
            ) from error
