import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sort_of_clevr as soc
import tuning
from tuning.oracles import open_oracle
from tuning.settings import hypermodel_for

pytestmark = pytest.mark.once


def play(search, failing=(), kill_at=None):
    """Drive an oracle with made-up scores. Returns it, and the values of each trial that it ran."""
    with tempfile.TemporaryDirectory() as scratch:
        ran = []
        oracle = open_oracle(search, hypermodel_for(search), Path(scratch))
        while (trial := oracle.create_trial("worker")).status == "RUNNING":
            assert not oracle.is_finished()
            if len(ran) == kill_at:
                oracle, kill_at = open_oracle(search, hypermodel_for(search), Path(scratch)), None
                continue
            values = trial.hyperparameters.values
            trial.status = "FAILED" if len(ran) in failing else "COMPLETED"
            if trial.status == "COMPLETED":
                oracle.update_trial(
                    trial.trial_id, {"val_relational": values["growth_rate"] - values["dropout"]}
                )
            oracle.end_trial(trial)
            ran.append(values)
        assert failing or open_oracle(search, hypermodel_for(search), Path(scratch)).is_finished()
        return oracle, ran


def point(values):
    return values["growth_rate"], values["dilation_base"], values["dropout"]


@settings(max_examples=15)
@given(st.sampled_from(["hyperband", "random"]), st.integers(1, 20), st.integers(1, 5), st.integers(0, 9))
def test_the_cap_holds_and_a_kill_changes_nothing(tuner, cap, epochs, kill_at):
    search = tuning.Search(soc.recipe(epochs=epochs), tuner=tuner, max_trials=cap)
    oracle, ran = play(search)
    assert len(ran) == oracle.planned_trials() <= cap
    assert play(search, kill_at=kill_at)[1] == ran


@pytest.mark.parametrize("tuner", ["bayesian", "hyperband", "random"])
def test_the_preset_goes_first_and_no_point_starts_twice(tuner):
    space = tuning.SearchSpace([8, soc.recipe().growth_rate, 64], [soc.recipe().dilation_base], [0, 0.2])
    _, ran = play(tuning.Search(space=space, tuner=tuner, max_trials=30))
    started = [point(values) for values in ran if "tuner/trial_id" not in values]
    assert started[0] == point(vars(soc.recipe()))
    assert len(set(started)) == len(started) == space.size()


def test_hyperband_promotes_even_in_a_space_of_one():
    _, ran = play(tuning.Search(space=tuning.SearchSpace([8], [2], [0]), tuner="hyperband"))
    assert [(values["tuner/initial_epoch"], values["tuner/epochs"]) for values in ran] == [
        (0, 1),
        (1, 2),
        (2, 4),
    ]


@pytest.mark.parametrize("tuner", ["bayesian", "hyperband", "random"])
def test_many_failures_in_a_row_do_not_end_the_search(tuner):
    oracle, _ = play(
        tuning.Search(tuner=tuner, max_trials=20 if tuner == "hyperband" else 7), failing=range(5)
    )
    assert oracle.get_best_trials()[0].status == "COMPLETED"
