"""The keras-tuner tuner that asks an oracle, its own or a chief's, for trials and runs them."""

import os
import sys
import time
import uuid
from pathlib import Path
from typing import Any
from unittest import mock

import grpc
import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial, TrialStatus

from keras_densenet.errors import InputError
from keras_densenet.training import read_settings
from keras_densenet.utils.addresses import parse_address
from keras_densenet.utils.processes import exit_with_parent
from keras_densenet.utils.types import PathLike
from tuning.hypermodel import OBJECTIVE
from tuning.oracles import open_oracle
from tuning.settings import Search
from tuning.trial import run_trial

CONNECT_SECONDS = 30


class Worker(BaseTuner):
    def __init__(self, oracle: keras_tuner.Oracle, folder: Path) -> None:
        super().__init__(oracle, directory=str(folder), project_name="trials")
        self._folder = folder
        self._was_idle = False

    def pre_create_trial(self) -> None:
        # keras-tuner asks again at once while Hyperband waits for a round to end, which takes a core.
        if self._was_idle:
            time.sleep(0.5)
        self._was_idle = True

    def _try_run_and_update_trial(self, trial: Trial, *args: Any, **kwargs: Any) -> None:
        """Unlike keras-tuner's, this lets an error of the search itself, such as a full disk, end it."""
        self._was_idle = False
        result = run_trial(self._folder, trial.trial_id, trial.hyperparameters.values)
        trial.status = TrialStatus.FAILED if "error" in result else TrialStatus.COMPLETED
        if "error" not in result:
            self.oracle.update_trial(trial.trial_id, {OBJECTIVE.name: result["validation"]["relational"]})

    def save(self) -> None:
        """The oracle saves itself, and a worker has no state."""


def join(address: str, out: PathLike) -> None:
    """Run trials for the chief at "host:port" until its search ends. Both must see the folder `out`."""
    host, port = parse_address(address)
    folder = Path(out)
    settings = Search.stored_in(folder)
    # Without the chief's data, this worker would fail every trial that it is given, or score it wrongly.
    data = settings.recipe.data
    if data and not (
        Path(data).is_file() and settings.recipe.data_digest == read_settings(folder, "tune")["data_sha256"]
    ):
        raise InputError(f"The search reads {data}, which is missing or different here. Copy the chief's.")
    oracle = open_oracle(settings, folder)
    environment = {
        "KERASTUNER_ORACLE_IP": host,
        "KERASTUNER_ORACLE_PORT": str(port),
        "KERASTUNER_TUNER_ID": f"worker-{uuid.uuid4().hex}",
    }
    try:
        with grpc.insecure_channel(address) as channel:
            grpc.channel_ready_future(channel).result(CONNECT_SECONDS)
        with mock.patch.dict(os.environ, environment):  # keras-tuner takes these from nowhere else.
            Worker(oracle, folder).search()
    except (grpc.FutureTimeoutError, grpc.RpcError) as error:
        raise InputError(
            f"No chief answers at {address}. Start the search with --listen, then join it."
        ) from error


if __name__ == "__main__":
    exit_with_parent()
    join(sys.argv[1], sys.argv[2])
