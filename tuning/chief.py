"""Serves an oracle to parallel workers, through keras-tuner's own gRPC service."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import keras
import keras_tuner
from keras_tuner.src import protos
from keras_tuner.src.distribute.oracle_chief import OracleServicer

from keras_densenet.errors import DenseNetError, InputError
from keras_densenet.utils.addresses import parse_address
from keras_densenet.utils.processes import cause_of_exit, child_process

LOOPBACK = "127.0.0.1:0"


def serve(oracle: keras_tuner.Oracle, folder: Path, workers: int, address: str = LOOPBACK) -> None:
    """Listen at `address`, start local workers, and return when the search has ended.

    keras-tuner's own loop around this service waits for ever on a worker that has died, and can
    leave before a slow one has connected.
    """
    host, _ = parse_address(address)
    service = OracleServicer(oracle)
    # gRPC's default would let two chiefs share one port, and their workers mix.
    server = grpc.server(ThreadPoolExecutor(max_workers=1), options=[("grpc.so_reuseport", 0)])
    protos.get_service_grpc().add_OracleServicer_to_server(service, server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError as error:
        raise InputError(
            f"Cannot listen at {address}. Name a free port at an address of this machine."
        ) from error

    with ExitStack() as stack:
        server.start()
        stack.callback(lambda: server.stop(grace=1).wait())
        (folder / "trials").mkdir(exist_ok=True)
        logs = [folder / "trials" / f"worker{index}.txt" for index in range(workers)]
        arguments = (f"{'127.0.0.1' if host == '0.0.0.0' else host}:{port}", folder)
        local = [
            stack.enter_context(child_process("tuning.worker", arguments, log, _environment(workers)))
            for log in logs
        ]
        while (
            not service.stop_triggered or oracle.tuner_ids or any(worker.poll() is None for worker in local)
        ):
            for worker, log in zip(local, logs, strict=True):
                if worker.poll():
                    raise DenseNetError(
                        f"A worker stopped: {cause_of_exit(worker, log)}. Repeat the command to go on."
                    )
            time.sleep(0.2)


def _environment(workers: int) -> dict[str, str]:
    threads = str(max(1, (os.cpu_count() or 1) // max(1, workers)))
    shares = {name: os.environ.get(name, threads) for name in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")}
    return shares | {"KERAS_BACKEND": keras.backend.backend(), "no_grpc_proxy": "127.0.0.1"}
