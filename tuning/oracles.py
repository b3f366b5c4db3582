"""keras-tuner's oracles, with a cap on trials and a state that survives kill -9, locally and over gRPC.

This is the only module that touches keras-tuner's private attributes and modules.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
import keras_tuner
from keras_tuner.engine.trial import Trial
from keras_tuner.src import protos
from keras_tuner.src.distribute.oracle_chief import OracleServicer
from sklearn.exceptions import ConvergenceWarning

from keras_densenet.utils.files import read_json, write_json
from tuning.hypermodel import TaskHyperModel
from tuning.settings import DEFAULT_MAX_TRIALS, MAX_TRIALS, Search

HYPERBAND_FACTOR = 2
BAYESIAN_RANDOM_TRIALS = 4


class DurableOracle(keras_tuner.Oracle):
    """Keeps its whole state in one file, replaced in one step.

    keras-tuner rewrites a file for the oracle and one for each trial in place, so that a kill can
    leave them cut short or at odds.
    """

    file: Path
    space_size: int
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

    def end_trial(self, trial: Trial) -> None:
        super().end_trial(trial)
        if self.on_trial_end:
            self.on_trial_end(trial.trial_id)

    def planned_trials(self) -> int:
        return min(self.max_trials, self.space_size)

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
    def _get_size(self, bracket_num: int, round_num: int) -> int:
        # A round that cannot be filled would end the search before any promotion.
        return min(super()._get_size(bracket_num, round_num), self.space_size)

    def planned_trials(self) -> int:
        planned, untried = 0, self.space_size
        for bracket in reversed(range(self._get_num_brackets())):
            sizes = [self._get_size(bracket, number) for number in range(bracket + 1)]
            planned += sum(sizes) if sizes[0] <= untried else untried
            untried = max(0, untried - sizes[0])
        return min(self.max_trials, planned)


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
        oracle = HyperbandOracle(max_epochs=search.recipe.epochs, factor=HYPERBAND_FACTOR, **options)
    elif search.tuner == "bayesian":
        oracle = BayesianOracle(num_initial_points=BAYESIAN_RANDOM_TRIALS, **options)
    else:
        oracle = RandomOracle(**options)
    oracle.max_trials = search.max_trials or (
        MAX_TRIALS if search.tuner == "hyperband" else DEFAULT_MAX_TRIALS
    )
    oracle.file, oracle.space_size, oracle.verbose = folder / "oracle.json", search.space.size(), 0
    oracle._max_collisions = 20 * oracle.space_size  # The default gives up with values still untried.
    if oracle.file.exists():
        oracle.reload()
    return oracle


def serve_oracle(oracle: DurableOracle, server: grpc.Server) -> Callable[[], bool]:
    """Add keras-tuner's service to a server. Returns a test of whether every worker has been dismissed."""
    service = OracleServicer(oracle)
    protos.get_service_grpc().add_OracleServicer_to_server(service, server)
    return lambda: service.stop_triggered and not oracle.tuner_ids


class RemoteOracle:
    """A chief's oracle. keras-tuner's own client takes its address only from environment variables."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._stub, self._messages = protos.get_service_grpc().OracleStub(channel), protos.get_service()

    def create_trial(self, tuner_id: str) -> Trial:
        return Trial.from_proto(
            self._stub.CreateTrial(self._messages.CreateTrialRequest(tuner_id=tuner_id)).trial
        )

    def update_trial(self, trial_id: str, metrics: dict[str, float]) -> None:
        self._stub.UpdateTrial(self._messages.UpdateTrialRequest(trial_id=trial_id, metrics=metrics))

    def end_trial(self, trial: Trial) -> None:
        self._stub.EndTrial(self._messages.EndTrialRequest(trial=trial.to_proto()))
