"""Workers, which ask an oracle for trials and run them, and the chief, which serves it to them over gRPC."""

import os
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import keras
from keras_tuner.engine.trial import TrialStatus

from keras_densenet.errors import DenseNetError, InputError
from keras_densenet.utils.processes import cause_of_exit, child_process, exit_with_parent, parse_address
from keras_densenet.utils.types import PathLike
from tuning.oracles import DurableOracle, RemoteOracle, serve_oracle
from tuning.settings import stored_hypermodel
from tuning.trial import run_trial

CONNECT_SECONDS = 30
IDLE_SECONDS = 0.5
LOOPBACK = "127.0.0.1:0"


def run_trials(oracle: DurableOracle | RemoteOracle, folder: Path, score: str) -> None:
    """Unlike keras-tuner's loop, this lets an error of the search itself, such as a full disk, end it."""
    name = f"worker-{uuid.uuid4().hex}"
    while (trial := oracle.create_trial(name)).status != TrialStatus.STOPPED:
        if trial.status == TrialStatus.IDLE:  # Hyperband is waiting for a round to end.
            time.sleep(IDLE_SECONDS)
            continue
        result = run_trial(folder, trial.trial_id, trial.hyperparameters.values)
        trial.status = TrialStatus.FAILED if "error" in result else TrialStatus.COMPLETED
        if "error" not in result:
            oracle.update_trial(trial.trial_id, {f"val_{score}": result["validation"][score]})
        oracle.end_trial(trial)


def join(address: str, out: PathLike) -> None:
    """Run trials for the chief at "host:port" until its search ends. Both must see the folder `out`.

    >>> tuning.join("chief.example:8470", "/shared/search")  # doctest: +SKIP
    """
    parse_address(address)
    # This reads the data. A worker without the chief's would fail every trial, or score it wrongly.
    score = stored_hypermodel(Path(out)).task.score
    try:
        with grpc.insecure_channel(address) as channel:
            grpc.channel_ready_future(channel).result(CONNECT_SECONDS)
            run_trials(RemoteOracle(channel), Path(out), score)
    except (grpc.FutureTimeoutError, grpc.RpcError) as error:
        raise InputError(
            f"No chief answers at {address}. Start the search with --listen, then join it."
        ) from error


def serve(oracle: DurableOracle, folder: Path, workers: int, address: str = LOOPBACK) -> None:
    """Listen at `address`, start local workers, and return when the search has ended.

    keras-tuner's own loop around this service waits for ever on a worker that has died, and can
    leave before a slow one has connected.
    """
    host, _ = parse_address(address)
    # gRPC's default would let two chiefs share one port, and their workers mix.
    server = grpc.server(ThreadPoolExecutor(max_workers=1), options=[("grpc.so_reuseport", 0)])
    all_dismissed = serve_oracle(oracle, server)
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
            stack.enter_context(child_process("tuning.workers", arguments, log, _environment(workers)))
            for log in logs
        ]
        while not all_dismissed() or any(worker.poll() is None for worker in local):
            for worker, log in zip(local, logs, strict=True):
                if worker.poll():
                    raise DenseNetError(
                        f"A worker stopped: {cause_of_exit(worker, log)}. Repeat the command to resume."
                    )
            time.sleep(0.2)


def _environment(workers: int) -> dict[str, str]:
    threads = str(max(1, (os.cpu_count() or 1) // max(1, workers)))
    shares = {name: os.environ.get(name, threads) for name in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")}
    return shares | {"KERAS_BACKEND": keras.backend.backend(), "no_grpc_proxy": "127.0.0.1"}


if __name__ == "__main__":
    exit_with_parent()
    join(sys.argv[1], sys.argv[2])
