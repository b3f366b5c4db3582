"""keras-tuner's oracles, with a cap on trials and a state that survives kill -9, locally and over gRPC.

This is the only module that touches keras-tuner's private attributes and modules.
"""

import itertools
import time
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import grpc
import keras_tuner
from keras_tuner.engine.trial import Trial, TrialStatus
from keras_tuner.src import protos
from keras_tuner.src.distribute.oracle_chief import OracleServicer
from sklearn.exceptions import ConvergenceWarning

from keras_densenet.utils.files import read_json, write_json
from tuning.hypermodel import TaskHyperModel
from tuning.settings import DEFAULT_MAX_TRIALS, MAX_TRIALS, Search

HYPERBAND_FACTOR = 2
BAYESIAN_RANDOM_TRIALS = 4
# A worker is heard from every few seconds. Either side gives the other up after a silence this long.
SILENCE_SECONDS = 40


class DurableOracle(keras_tuner.Oracle):
    """Keeps its whole state in one file, replaced in one step.

    keras-tuner rewrites a file for the oracle and one for each trial in place, so that a kill can
    leave them cut short or at odds.
    """

    file: Path
    space_size: float
    last_heard: dict[str, float]
    on_trial_end: Callable[[str], None] | None = None

    def save(self) -> None:
        write_json(
            self.file,
            {"oracle": self.get_state(), "trials": [trial.get_state() for trial in self.trials.values()]},
        )

    def _save_trial(self, trial: Trial) -> None:
        """`save` follows every change that matters, and includes the trials."""

    def reload(self) -> None:
        state = read_json(self.file)
        self.trials = {trial["trial_id"]: Trial.from_state(trial) for trial in state["trials"]}
        self.set_state(state["oracle"])
        self.ongoing_trials: dict[str, Trial] = {}
        self._retry_queue = [
            trial_id for trial_id in reversed(self.start_order) if trial_id not in self.end_order
        ]

    @keras_tuner.synchronized
    def create_trial(self, tuner_id: str) -> Trial:
        """A worker's own trial, if it has one, so this call is also its heartbeat."""
        self.last_heard[tuner_id] = time.monotonic()
        trial = super().create_trial(tuner_id)
        if trial.status == TrialStatus.STOPPED and self.ongoing_trials:
            # It stays, in case another worker dies and leaves its trial.
            self.tuner_ids.add(tuner_id)
            trial.status = TrialStatus.IDLE
        return trial

    @keras_tuner.synchronized
    def drop_workers(self, dead: Collection[str] = ()) -> None:
        """Forget dead and silent workers, and offer their trials to the others."""
        now = time.monotonic()
        for name in {
            *dead,
            *(name for name, heard in self.last_heard.items() if now - heard > SILENCE_SECONDS),
        }:
            self.tuner_ids.discard(name)
            if trial := self.ongoing_trials.pop(name, None):
                self._retry_queue.append(trial.trial_id)

    def retry(self, numbers: Collection[int]) -> None:
        """Offer ended trials again."""
        self.end_order: list[str] = [each for each in self.end_order if int(each) not in numbers]
        self._retry_queue = [each for each in reversed(self.start_order) if each not in self.end_order]
        self.save()

    @keras_tuner.synchronized
    def end_trial(self, trial: Trial) -> None:
        if trial.trial_id in self.end_order:  # From a worker that was given up, and was only slow.
            return
        self._retry_queue = [each for each in self._retry_queue if each != trial.trial_id]
        super().end_trial(trial)
        if self.on_trial_end:
            self.on_trial_end(trial.trial_id)

    def planned_trials(self) -> int:
        return int(min(self.max_trials, self.space_size))

    def is_finished(self) -> bool:
        return not self._retry_queue and len(self.end_order) >= self.planned_trials()

    def _random_values(self) -> dict[str, Any] | None:
        if not self.trials:
            # The task's own values go first, so that a winner has beaten them.
            return {hp.name: hp.default for hp in self.hyperparameters.space}
        return super()._random_values()


class RandomOracle(DurableOracle, keras_tuner.oracles.RandomSearchOracle):
    pass


class BayesianOracle(DurableOracle, keras_tuner.oracles.BayesianOptimizationOracle):
    def populate_space(self, trial_id: str) -> dict[str, Any]:
        # With so few points, the Gaussian process warns about its own fit on every trial.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            proposal = super().populate_space(trial_id)
        # Rounded to the candidates, a proposal can repeat a trial, which would score the same again.
        if proposal["values"] and self._duplicate(proposal["values"]):
            return self._random_populate_space()
        return proposal


class HyperbandOracle(DurableOracle, keras_tuner.oracles.HyperbandOracle):
    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """keras-tuner promotes only while enough trials have completed, so a failure would cost a round."""
        for bracket in self._brackets:
            number, rounds = bracket["bracket_num"], bracket["rounds"]
            if len(rounds[0]) < self._get_size(number, 0):
                continue
            for index, (past, current) in enumerate(itertools.pairwise(rounds), start=1):
                if not all(each["id"] in self.end_order for each in past):
                    break
                promoted = {each["past_id"] for each in current}
                left = [self.trials[each["id"]] for each in past if each["id"] not in promoted]
                left = [trial for trial in left if trial.status == TrialStatus.COMPLETED]
                if left and len(current) < self._get_size(number, index):
                    best = max(left, key=lambda trial: trial.score)
                    current.append({"past_id": best.trial_id, "id": trial_id})
                    budget = {
                        "tuner/initial_epoch": self._get_epochs(number, index - 1),
                        "tuner/epochs": self._get_epochs(number, index),
                    }
                    place = {"tuner/trial_id": best.trial_id, "tuner/bracket": number, "tuner/round": index}
                    return {
                        "status": TrialStatus.RUNNING,
                        "values": best.hyperparameters.values | budget | place,
                    }
        return super().populate_space(trial_id)

    def _get_size(self, bracket_num: int, round_num: int) -> int:
        # A round that cannot be filled would end the search before any promotion.
        return int(min(super()._get_size(bracket_num, round_num), self.space_size))

    def planned_trials(self) -> int:
        planned, untried = 0.0, self.space_size
        for bracket in reversed(range(self._get_num_brackets())):
            sizes = [self._get_size(bracket, number) for number in range(bracket + 1)]
            planned += sum(sizes) if sizes[0] <= untried else untried
            untried = max(0, untried - sizes[0])
        return int(min(self.max_trials, planned))


def open_oracle(search: Search, hypermodel: TaskHyperModel, folder: Path) -> DurableOracle:
    """The search's oracle, with the state that the folder holds, if any."""
    space = keras_tuner.HyperParameters()
    hypermodel.declare_hyperparameters(space)
    options = {
        "objective": hypermodel.objective,
        "hyperparameters": space,
        "seed": search.recipe.seed % 2**31 + 1,  # keras-tuner takes 0 for no seed.
        "max_consecutive_failed_trials": MAX_TRIALS + 1,
    }
    oracle: DurableOracle
    if search.tuner == "hyperband":
        oracle = HyperbandOracle(
            max_epochs=hypermodel.task.settings.epochs, factor=HYPERBAND_FACTOR, **options
        )
    elif search.tuner == "bayesian":
        oracle = BayesianOracle(num_initial_points=BAYESIAN_RANDOM_TRIALS, **options)
    else:
        oracle = RandomOracle(**options)
    oracle.max_trials = search.max_trials or (
        MAX_TRIALS if search.tuner == "hyperband" else DEFAULT_MAX_TRIALS
    )
    oracle.file, oracle.space_size, oracle.verbose = folder / "oracle.json", hypermodel.space.size(), 0
    oracle.last_heard = {}
    oracle._max_collisions = 20 * min(
        oracle.space_size, MAX_TRIALS
    )  # The default gives up with values still untried.
    if oracle.file.exists():
        oracle.reload()
    return oracle


def serve_oracle(oracle: DurableOracle, server: grpc.Server) -> Callable[[], bool]:
    """Add keras-tuner's service to a server. Returns a test of whether all workers are done."""
    service = OracleServicer(oracle)
    protos.get_service_grpc().add_OracleServicer_to_server(service, server)
    return lambda: service.stop_triggered and not oracle.tuner_ids


class RemoteOracle:
    """A chief's oracle. keras-tuner's own client takes its address only from environment variables."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._stub, self._messages = protos.get_service_grpc().OracleStub(channel), protos.get_service()

    def create_trial(self, tuner_id: str) -> Trial:
        return Trial.from_proto(
            self._stub.CreateTrial(
                self._messages.CreateTrialRequest(tuner_id=tuner_id), SILENCE_SECONDS
            ).trial
        )

    def update_trial(self, trial_id: str, metrics: dict[str, float]) -> None:
        self._stub.UpdateTrial(
            self._messages.UpdateTrialRequest(trial_id=trial_id, metrics=metrics), SILENCE_SECONDS
        )

    def end_trial(self, trial: Trial) -> None:
        self._stub.EndTrial(self._messages.EndTrialRequest(trial=trial.to_proto()), SILENCE_SECONDS)
