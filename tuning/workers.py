"""Workers, which ask an oracle for trials and run them, and the chief, which serves it to them over gRPC."""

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
from keras_densenet.training.devices.sharing import pin_to_cores, share_of_machine
from keras_densenet.utils.processes import cause_of_exit, child_process, exit_with_parent, parse_address
from keras_densenet.utils.types import PathLike
from tuning.oracles import DurableOracle, RemoteOracle, serve_oracle
from tuning.settings import stored_hypermodel
from tuning.trial import run_trial

CONNECT_SECONDS = 30
IDLE_SECONDS = 0.5
LOOPBACK = "127.0.0.1:0"


def run_trials(
    oracle: DurableOracle | RemoteOracle, folder: Path, score: str, name: str | None = None
) -> None:
    """Unlike keras-tuner's loop, this lets an error of the search itself, such as a full disk, end it."""
    name = name or f"worker-{uuid.uuid4().hex}"

    def is_ours() -> bool:
        current = oracle.create_trial(name)
        return (current.trial_id, current.status) == (trial.trial_id, TrialStatus.RUNNING)

    while (trial := oracle.create_trial(name)).status != TrialStatus.STOPPED:
        if trial.status == TrialStatus.IDLE:  # Hyperband is waiting for a round to end.
            time.sleep(IDLE_SECONDS)
            continue
        result = run_trial(folder, trial.trial_id, trial.hyperparameters.values, is_ours)
        if result is None:
            continue
        trial.status = TrialStatus.FAILED if "error" in result else TrialStatus.COMPLETED
        if "error" not in result:
            oracle.update_trial(trial.trial_id, {f"val_{score}": result["validation"][score]})
        oracle.end_trial(trial)


def join(address: str, out: PathLike, name: str | None = None) -> None:
    """Run trials for the chief at "host:port" until its search ends. Both must see the folder `out`.

    >>> tuning.join("chief.example:8470", "/shared/search")  # doctest: +SKIP

    Args:
        name: what the chief knows this worker by; by default, a random name.
    """
    parse_address(address)
    # This reads the data. A worker without the chief's would fail every trial, or score it wrongly.
    score = stored_hypermodel(Path(out)).task.score
    try:
        with grpc.insecure_channel(address) as channel:
            grpc.channel_ready_future(channel).result(CONNECT_SECONDS)
            run_trials(RemoteOracle(channel), Path(out), score, name)
    except (grpc.FutureTimeoutError, grpc.RpcError) as error:
        raise InputError(
            f"No chief answers at {address}. Start or resume the search with --listen, then join it."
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
        own_address, local = f"{'127.0.0.1' if host == '0.0.0.0' else host}:{port}", {}
        for index in range(workers):
            name, (cores, environment) = f"worker{index}", share_of_machine(index, workers)
            environment |= {"KERAS_BACKEND": keras.backend.backend(), "no_grpc_proxy": "127.0.0.1"}
            log = folder / "trials" / f"{name}.txt"
            process = child_process("tuning.workers", (own_address, folder, name), log, environment)
            local[name] = stack.enter_context(process), log
            pin_to_cores(local[name][0].pid, cores)
        while not all_dismissed() or any(worker.poll() is None for worker, _ in local.values()):
            dead = {name: entry for name, entry in local.items() if entry[0].poll()}
            oracle.drop_workers(dead)
            none_left = address == LOOPBACK and len(dead) == workers
            for worker, log in dead.values():
                # One that ends by itself has met a fault, such as a full disk, that the others would too.
                if worker.returncode > 0 or none_left:
                    raise DenseNetError(
                        f"A worker stopped: {cause_of_exit(worker, log)}. Repeat the command to resume."
                    )
            time.sleep(0.2)


if __name__ == "__main__":
    exit_with_parent()
    join(*sys.argv[1:])
